//! Whole repositories, from a PDS or a relay.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use futures_util::TryStreamExt;
use reqwest::Method;
use serde::Deserialize;
use tokio_util::io::StreamReader;

use super::{
    file::repo::{self, Repo},
    xrpc,
    xrpc::{Refusal, Remote},
};
use crate::graph::{Did, Event, Micros, Status};

#[derive(Deserialize)]
struct Listing {
    cursor: Option<String>,
    repos: Vec<Listed>,
}

#[derive(Deserialize)]
pub struct Listed {
    pub did: Did,
    active: Option<bool>,
    status: Option<String>,
}

impl Listed {
    pub fn active(did: &Did) -> Self {
        Self { did: did.clone(), active: Some(true), status: None }
    }

    /// Some hosts serve an inactive account's repository all the same, which shows nothing of the
    /// account. It is taken as the refusal that others give. One that is merely throttled is no such case.
    pub fn refusal(&self) -> Option<Fetched> {
        let status: Status = self.status.as_deref().unwrap_or("deactivated").parse().ok()?;
        (self.active == Some(false) && status != Status::Active)
            .then(|| Fetched::Unserved { error: status.name().into() })
    }
}

/// Serves repositories: a host that the operator named, or an account's own.
#[async_trait]
pub trait Repositories: Send + Sync {
    async fn get_repo(&self, did: &Did) -> Result<Repo>;

    /// What the host says of the account, if it says anything.
    async fn status(&self, did: &Did) -> Option<Listed>;
}

#[async_trait]
impl Repositories for Remote {
    async fn status(&self, did: &Did) -> Option<Listed> {
        let request = self
            .request(Method::GET, "/xrpc/com.atproto.sync.getRepoStatus")
            .query(&[("did", did)]);
        xrpc::json(self.send_once(request).await.ok()?).await.ok()
    }
    async fn get_repo(&self, did: &Did) -> Result<Repo> {
        let request =
            self.request(Method::GET, "/xrpc/com.atproto.sync.getRepo").query(&[("did", did)]);
        let body = self.send(request).await?.bytes_stream().map_err(std::io::Error::other);
        repo::read(StreamReader::new(body)).await
    }
}

/// What a host says of a repository.
pub enum Fetched {
    Whole(Repo),
    /// It is inactive there, or gone. It may be served by another host, or later.
    Unserved {
        error: String,
    },
}

/// The records are dated by when they were `asked` for. `listed` is what the host has said already.
pub async fn fetch_repo(
    host: &dyn Repositories,
    did: &Did,
    listed: Option<&Listed>,
    asked: Micros,
) -> Result<Fetched> {
    let refusal = match listed {
        Some(listed) => listed.refusal(),
        None => host.status(did).await.and_then(|status| status.refusal()),
    };
    if let Some(refusal) = refusal {
        return Ok(refusal);
    }
    let mut repo = match host.get_repo(did).await {
        Ok(repo) => repo,
        Err(error) => return unserved(&error).ok_or(error),
    };
    ensure!(repo.did == *did, "the host sent the repository of {}", repo.did);
    for event in &mut repo.decoded.events {
        if let Event::Record { record, .. } = event {
            record.seen = asked;
        }
    }
    Ok(Fetched::Whole(repo))
}

/// The host's word that the account is inactive or gone, if that is what its refusal says.
pub fn unserved(error: &anyhow::Error) -> Option<Fetched> {
    let reply: serde_json::Value =
        serde_json::from_str(&error.downcast_ref::<Refusal>()?.body).ok()?;
    let error = reply["error"].as_str()?;
    ["RepoDeactivated", "RepoSuspended", "RepoTakendown", "RepoNotFound"]
        .contains(&error)
        .then(|| Fetched::Unserved { error: error.into() })
}

pub async fn list_repos(service: &Remote) -> Result<BTreeMap<Did, Listed>> {
    let (mut dids, mut cursor) = (BTreeMap::new(), None);
    loop {
        let request = service.request(Method::GET, "/xrpc/com.atproto.sync.listRepos");
        let request = request.query(&[("limit", Some("1000")), ("cursor", cursor.as_deref())]);
        let page: Listing =
            service.json(request).await.context("could not list the host's repositories")?;
        dids.extend(page.repos.into_iter().map(|listed| (listed.did.clone(), listed)));
        if page.cursor.as_deref().is_none_or(str::is_empty) {
            return Ok(dids);
        }
        ensure!(page.cursor != cursor, "the host's listing does not advance");
        cursor = page.cursor;
    }
}
