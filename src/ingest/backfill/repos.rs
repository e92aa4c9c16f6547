//! Backfill by `getRepo`: named accounts, or every account on a PDS.

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use reqwest::Method;
use serde::Deserialize;
use tokio_util::io::StreamReader;

use super::Bookmark;
use crate::{
    graph::{Account, Did, Event, Micros, Status},
    ingest::import::Tally,
    source::{
        Sink,
        file::repo::{self, Repo},
        xrpc::{Refusal, Service},
    },
};

const FETCHES_IN_FLIGHT: usize = 4;

#[derive(Deserialize)]
struct Listing {
    cursor: Option<String>,
    repos: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    did: Did,
}

/// A repository that is served now shows that its account is active, and that its records have
/// outlived any earlier deletion.
pub async fn fetch_repo(service: &Service, did: &Did) -> Result<Repo> {
    let asked = Micros::now();
    let request =
        service.request(Method::GET, "/xrpc/com.atproto.sync.getRepo").query(&[("did", did)]);
    let body = service.send(request).await?.bytes_stream().map_err(std::io::Error::other);
    let mut repo = repo::read(StreamReader::new(body)).await?;
    ensure!(repo.did == *did, "the host sent the repository of {}", repo.did);
    for event in &mut repo.decoded.events {
        match event {
            Event::Record { record, .. } => record.seen = asked,
            Event::Account { account, .. } => account.status_time = asked,
            _ => {}
        }
    }
    Ok(repo)
}

/// Stores a repository's records, and then sweeps its older ones. Returns how many it has.
pub async fn commit_repo(sink: &dyn Sink, repo: Repo) -> Result<u64> {
    for events in repo.decoded.events.chunks(sink.batch_events()) {
        sink.commit(events.to_vec()).await?;
    }
    Ok(repo.decoded.events.len() as u64 - 1)
}

/// Loads `named`, or with none of those every repository that the host lists.
pub async fn backfill(
    service: &Service,
    named: Vec<Did>,
    sink: &dyn Sink,
    bar: &ProgressBar,
    tally: &mut Tally,
) -> Result<()> {
    let is_whole_host = named.is_empty();
    let mut dids = if is_whole_host { list_repos(service).await? } else { named };
    dids.sort();
    dids.dedup();
    let what = match is_whole_host {
        true => "repos".into(),
        false => format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&postcard::to_stdvec(&dids)?)),
    };
    let bookmark = Bookmark::open(sink, service, &what).await?;
    let done = dids.partition_point(|did| **did <= *bookmark.place);
    bar.set_length(dids.len() as u64);
    bar.set_position(done as u64);
    bar.reset_eta();

    let fetches =
        stream::iter(&dids[done..]).map(async |did| (did, fetch_repo(service, did).await));
    let mut fetches = fetches.buffered(FETCHES_IN_FLIGHT);
    let mut failures = 0;
    while let Some((did, fetched)) = fetches.next().await {
        let mut events = Vec::new();
        match fetched {
            Ok(mut repo) => {
                repo.decoded.refused.drain(..).for_each(|cause| tally.refuse(cause));
                tally.loaded += commit_repo(sink, repo).await?;
            }
            Err(error) => match inactive_status(&error).filter(|_| is_whole_host) {
                Some(status) => {
                    tally.irrelevant += 1;
                    // The earliest time, so that any real account event outranks this.
                    let account = Account::with_status(status, Micros(1));
                    events.push(Event::Account { did: did.clone(), account });
                }
                None => {
                    bar.suspend(|| tracing::error!(%did, "could not load a repository: {error:#}"));
                    failures += 1;
                }
            },
        }
        // The bookmark stops at the first failure, so that the next run tries that account again.
        events.extend((failures == 0).then(|| bookmark.at(did)));
        sink.commit(events).await?;
        bar.inc(1);
    }
    ensure!(
        failures == 0,
        "{failures} repositories could not be loaded; run the same command to try them again"
    );
    sink.commit(vec![bookmark.finished(is_whole_host)]).await
}

/// A host does not serve the repositories of inactive accounts.
fn inactive_status(error: &anyhow::Error) -> Option<Status> {
    let reply: serde_json::Value =
        serde_json::from_str(&error.downcast_ref::<Refusal>()?.body).ok()?;
    match reply["error"].as_str()? {
        "RepoDeactivated" => Some(Status::Deactivated),
        "RepoSuspended" => Some(Status::Suspended),
        "RepoTakendown" => Some(Status::Takendown),
        _ => None,
    }
}

async fn list_repos(service: &Service) -> Result<Vec<Did>> {
    let (mut dids, mut cursor) = (Vec::new(), None);
    loop {
        let request = service.request(Method::GET, "/xrpc/com.atproto.sync.listRepos");
        let request = request.query(&[("limit", Some("1000")), ("cursor", cursor.as_deref())]);
        let page: Listing =
            service.json(request).await.context("could not list the host's repositories")?;
        dids.extend(page.repos.into_iter().map(|listed| listed.did));
        if page.cursor.as_deref().is_none_or(str::is_empty) {
            return Ok(dids);
        }
        ensure!(page.cursor != cursor, "the host's listing does not advance");
        cursor = page.cursor;
    }
}
