//! Backfill by `getRepo`: named accounts, or every account on a PDS.

use std::sync::Arc;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream};
use indicatif::ProgressBar;

use super::bookmark::Bookmark;
use crate::{
    graph::{Did, Event, Micros, Resync},
    ingest::{Tally, resyncs::outcome},
    source::{
        Sink,
        accounts::{Host, Internet, Place, Trouble, Turn, Web},
        address::is_private,
        repos::{Fetched, Listed, fetch_repo, list_repos},
        xrpc::{Elsewhere, Remote},
    },
};

const FETCHES_IN_FLIGHT: usize = 4;
/// Their resyncs are begun in one write.
const REPOS_AT_ONCE: usize = 32;
const ATTEMPTS_AT_A_RATE_LIMIT: usize = 3;

/// A relay answers with a redirect to whichever server the account names. Anyone can name any, so that
/// one gets the guard and the limits of any stranger's.
async fn fetch_or_follow(
    (service, web): (&Remote, &Arc<dyn Web>),
    did: &Did,
    listed: Option<&Listed>,
    asked: Micros,
) -> Result<Fetched> {
    let Elsewhere(to) = match fetch_repo(service, did, listed, asked).await {
        Err(error) => error.downcast()?,
        fetched => return fetched,
    };
    let place = Place { url: to.join("/")?, may_be_private: is_private(service.url()).await };
    let host = Host { place, web: web.clone(), pace: Arc::default() };
    for _ in 0..ATTEMPTS_AT_A_RATE_LIMIT {
        let fetched = fetch_repo(&host, did, Some(&Listed::active(did)), asked).await;
        match (fetched.as_ref().map_err(Trouble::of), host.pace.turn(true)) {
            (Err(Trouble::RateLimited), Turn::At(turn)) => tokio::time::sleep_until(turn).await,
            _ => return fetched,
        }
    }
    Err(Trouble::RateLimited.into())
}

/// Loads `named`, or with none of those every repository that the host lists.
pub async fn backfill(
    (service, has_mutes): (&Remote, bool),
    named: Vec<Did>,
    sink: &dyn Sink,
    bar: &ProgressBar,
    tally: &mut Tally,
) -> Result<()> {
    let is_whole_host = named.is_empty();
    let listed = if is_whole_host { list_repos(service).await? } else { Default::default() };
    let mut dids = Vec::from_iter(listed.keys().cloned().chain(named));
    dids.sort();
    dids.dedup();
    let what = match is_whole_host {
        true => "repos".into(),
        false => format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&postcard::to_stdvec(&dids)?)),
    };
    let bookmark = Bookmark::open(&sink.notes().await?, service, &what);
    bookmark.announce();
    let done = dids.partition_point(|did| **did <= *bookmark.place);
    bar.set_length(dids.len() as u64);
    bar.set_position(done as u64);
    bar.reset_eta();

    let (mut failures, web) = (0, Arc::new(Internet::default()) as Arc<dyn Web>);
    for dids in dids[done..].chunks(REPOS_AT_ONCE) {
        let begun = Resync::fetching(Micros::now());
        sink.commit(
            dids.iter().map(|did| Event::Resync { did: did.clone(), resync: begun }).collect(),
        )
        .await?;
        let fetch = |did| fetch_or_follow((service, &web), did, listed.get(did), begun.time);
        let fetches = stream::iter(dids).map(async |did| (did, fetch(did).await));
        let mut fetches = fetches.buffered(FETCHES_IN_FLIGHT);
        while let Some((did, mut fetched)) = fetches.next().await {
            match &mut fetched {
                Ok(Fetched::Whole(repo)) => {
                    repo.decoded.refused.drain(..).for_each(|cause| tally.refuse(cause));
                    tally.loaded += repo.decoded.events.len() as u64;
                }
                Ok(Fetched::Unserved { error }) if is_whole_host => tally.note_unserved(did, error),
                Ok(Fetched::Unserved { error }) => {
                    bar.suspend(|| tracing::error!(%did, "could not load a repository: {error}"));
                    failures += 1;
                }
                Err(error) => {
                    bar.suspend(|| tracing::error!(%did, "could not load a repository: {error:#}"));
                    failures += 1;
                }
            }
            let mut events =
                fetched.map(|fetched| outcome(did, begun, fetched, has_mutes)).unwrap_or_default();
            // The bookmark stops at the first failure, so that the next run tries that account again.
            events.extend((failures == 0).then(|| bookmark.at(did)));
            sink.commit_all(events).await?;
            bar.inc(1);
        }
    }
    ensure!(
        failures == 0,
        "{failures} repositories could not be loaded; run the same command to try them again"
    );
    sink.commit(vec![bookmark.finished(is_whole_host, None)]).await
}
