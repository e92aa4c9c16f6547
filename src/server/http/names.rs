//! From what a person typed to an account or a list, and from accounts to their handles.

use axum::{Json, response::IntoResponse};
use futures_util::future::{OptionFuture, join_all};
use serde_json::json;

use super::{Api, Call, Reply, error::ApiError, request::Query};
use crate::{
    graph::{Did, Flags, ListUri, Subject},
    source::accounts::handles::Identity,
    typed::{Name, Typed},
};

const MOST_NAMED: usize = 100;

impl Api {
    /// The account or the list that a parameter names, if it is given.
    pub(super) async fn subject(
        &self,
        query: &Query<'_>,
        field: &'static str,
    ) -> Result<Option<Subject>, ApiError> {
        let Some(Typed { account, list }) = query.optional(field)? else { return Ok(None) };
        let did = match account {
            Name::Did(did) => did,
            Name::Handle(handle) => {
                let handles = self
                    .handles
                    .as_ref()
                    .ok_or_else(|| ApiError::turned_off("handles", "--directory"))?;
                let unknown = format!(
                    "no account was found with the handle {handle}. Check its spelling, or paste the account's DID"
                );
                let did = handles.did_of(&handle).await;
                let did = did.map_err(|cause| {
                    ApiError::unavailable(format!("could not look up {handle}: {cause}; try again"))
                })?;
                did.ok_or_else(|| ApiError::invalid(field, unknown))?
            }
        };
        Ok(Some(match list {
            Some(rkey) => Subject::List(ListUri::new(&did, &rkey)),
            None => Subject::Account(did),
        }))
    }

    /// A list or a post stands for its author.
    pub(super) async fn account(
        &self,
        query: &Query<'_>,
        field: &'static str,
    ) -> Result<Option<Did>, ApiError> {
        Ok(self.subject(query, field).await?.map(|subject| match subject {
            Subject::Account(did) => did,
            Subject::List(list) => list.owner(),
        }))
    }

    pub(super) async fn list(&self, query: &Query<'_>) -> Result<Option<ListUri>, ApiError> {
        match self.subject(query, "list").await? {
            Some(Subject::Account(_)) => Err(ApiError::invalid(
                "list",
                "that is an account. Paste a list's bsky.app link, or its at:// URI",
            )),
            Some(Subject::List(list)) => Ok(Some(list)),
            None => Ok(None),
        }
    }
}

pub fn given<T>(field: &str, value: Option<T>) -> Result<T, ApiError> {
    value.ok_or_else(|| ApiError::invalid(field, "missing"))
}

/// The DID, and the list if any, behind a handle, a link, or whatever else names an account.
#[utoipa::path(get, path = "/v1/resolve", params(("handle" = String, Query)), responses((status = 200, body = Object)),
    security(("token" = ["check"]), ("token" = ["investigate"])))]
pub async fn resolve(Call { api, head, .. }: Call) -> Reply {
    let reply = match given("handle", api.subject(&Query::of(&head.uri), "handle").await?)? {
        Subject::Account(did) => json!({"did": did}),
        Subject::List(list) => json!({"did": list.owner(), "list": list}),
    };
    Ok(Json(reply).into_response())
}

/// Up to 100 accounts' statuses, and their handles where those can be verified.
#[utoipa::path(get, path = "/v1/names", params(("did" = Vec<String>, Query)), responses((status = 200, body = Object)),
    security(("token" = ["check"]), ("token" = ["investigate"])))]
pub async fn names(Call { api, head, .. }: Call) -> Reply {
    let dids: Vec<Did> = Query::of(&head.uri).list("did")?;
    if dids.len() > MOST_NAMED {
        return Err(ApiError::too_large("100 accounts"));
    }
    let statuses = api.sieve.enter(Flags::NONE.into()).await?.statuses(&dids).await?;
    let identify =
        |did| OptionFuture::from(api.handles.as_ref().map(|handles| handles.identity_of(did)));
    let identities = join_all(dids.iter().map(identify)).await;
    let rows = dids.iter().zip(statuses).zip(identities).map(|((did, status), identity)| {
        let mut row = json!({"did": did, "handle": null, "status": status.name()});
        match identity {
            Some(Ok(Identity::Account(_, handle))) => row["handle"] = json!(handle),
            Some(Err(_)) => row["lookupFailed"] = json!(true),
            Some(Ok(Identity::Nobody)) | None => {}
        }
        row
    });
    Ok(Json(json!({"accounts": Vec::from_iter(rows)})).into_response())
}
