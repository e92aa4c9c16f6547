//! A directory and one server of accounts, for what the real ones of `scripts/interop` will not do on cue.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
};

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use futures_util::FutureExt;
use reqwest::StatusCode;
use serde_json::{Value, json};

use super::{
    car_at,
    http::{Call, Upstream, document},
    rev,
};

#[derive(Default)]
pub struct Truth {
    /// Each record, as the event that made it.
    pub records: Vec<Value>,
    pub inactive: Vec<String>,
    /// Accounts that the directory places on other servers, or with `None` does not know.
    pub elsewhere: HashMap<String, Option<String>>,
    pub is_down: bool,
    /// By DID and method: the status and body that the server gives in place of the truth.
    pub lies: HashMap<(String, &'static str), (u16, Value)>,
    pub has_get_repo: bool,
    /// What `getRepo` serves in place of the repository.
    pub cars: HashMap<String, Vec<u8>>,
    /// Whether each listed value is wrapped as `{uri, cid, value}`.
    pub wraps_values: bool,
    /// The DID and the collection or method of each call to the server.
    pub calls: Vec<(String, String)>,
}

pub struct Servers {
    truth: Arc<Mutex<Truth>>,
    pub directory: Upstream,
    pub server: Upstream,
}

impl Servers {
    pub async fn new(records: impl IntoIterator<Item = Value>) -> Self {
        let truth =
            Arc::new(Mutex::new(Truth { records: Vec::from_iter(records), ..Truth::default() }));
        let (served, listed) = (truth.clone(), truth.clone());
        let server =
            Upstream::new(None, move |call| serve(&mut served.lock().unwrap(), &call)).await;
        let url = server.url.clone();
        let directory = Upstream::new(None, move |Call { method: did, .. }| {
            match listed.lock().unwrap().elsewhere.get(&did) {
                Some(None) => (
                    StatusCode::NOT_FOUND,
                    Json(json!({"message": format!("DID not registered: {did}")})),
                )
                    .into_response(),
                place => {
                    document(&did, place.and_then(Option::as_ref).unwrap_or(&url)).into_response()
                }
            }
        })
        .await;
        Self { truth, directory, server }
    }

    pub fn truth(&self) -> MutexGuard<'_, Truth> {
        self.truth.lock().unwrap()
    }

    /// Those of an instance on demand that refuses what it does not know.
    pub fn flags(&self) -> Vec<&str> {
        vec!["--on-demand", "--strict", "--quiet-stream", "--directory", &self.directory.url]
    }
}

/// Its pages are short, and it is not the reference, so only a page with no cursor ends a listing.
pub fn serve(truth: &mut Truth, Call { method, query, headers, .. }: &Call) -> Response {
    assert!(headers["user-agent"].to_str().unwrap().starts_with("blocksieve/"));
    if method == "listRepos" {
        let mut revs = std::collections::BTreeMap::new();
        revs.extend(
            truth.records.iter().map(|event| (event["did"].as_str(), &event["commit"]["rev"])),
        );
        let repos = revs.iter().map(|(did, rev)| json!({"did": did, "rev": rev, "active": true}));
        return Json(json!({"repos": Vec::from_iter(repos)})).into_response();
    }
    let did = query.get("repo").or(query.get("did")).unwrap();
    truth.calls.push((did.clone(), query.get("collection").unwrap_or(method).clone()));
    let is_active = !truth.inactive.contains(did);
    let own = Vec::from_iter(truth.records.iter().filter(|event| event["did"] == **did).cloned());
    let revs = own.iter().filter_map(|event| event["commit"]["rev"].as_str());
    let rev = revs.max().map_or(rev(0), Into::into);
    let lie = truth.lies.iter().find(|((of, to), _)| of == did && ["*", method].contains(to));
    if let Some((_, (status, body))) = lie {
        return (StatusCode::from_u16(*status).unwrap(), Json(body)).into_response();
    }
    match &**method {
        _ if truth.is_down => StatusCode::BAD_GATEWAY.into_response(),
        "getRepoStatus" if is_active => {
            Json(json!({"did": did, "active": true, "rev": rev})).into_response()
        }
        "getRepoStatus" => {
            Json(json!({"did": did, "active": false, "status": "deactivated"})).into_response()
        }
        "getRepo" if truth.cars.contains_key(did) => truth.cars[did].clone().into_response(),
        "getRepo" if is_active && truth.has_get_repo => {
            car_at(did, &rev, &own).now_or_never().unwrap().into_response()
        }
        "listRecords" if is_active => {
            let commits = own.iter().map(|event| &event["commit"]);
            let skipped = query.get("cursor").map_or(0, |cursor| cursor.parse().unwrap());
            let page = commits
                .filter(|commit| commit["collection"] == query["collection"])
                .skip(skipped)
                .take(50);
            let listed = |commit: &Value| json!({"uri": format!("at://{did}/{}/{}", query["collection"], commit["rkey"].as_str().unwrap()), "value": commit["record"]});
            let mut records = Vec::from_iter(page.map(listed));
            if truth.wraps_values {
                records.iter_mut().for_each(|record| record["value"] = record.clone());
            }
            Json(json!({"cursor": (!records.is_empty()).then(|| (skipped + records.len()).to_string()), "records": records})).into_response()
        }
        _ => (StatusCode::BAD_REQUEST, Json(json!({"error": "InvalidRequest"}))).into_response(),
    }
}
