//! Backfill from one server: lists its accounts, or takes those that are named, and fetches each.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, stream};
use indicatif::ProgressBar;
use url::Url;

use super::bookmark::Bookmark;
use crate::{
    coverage::gaps_so_far,
    graph::{Did, Event, Failure, Outcome, Parts},
    ingest::{
        Tally,
        fetcher::{Ended, Fetch, Fetching},
    },
    source::accounts::{Directory, Host, Pace, Trouble, Web, name_of},
};

const FETCHES_IN_FLIGHT: usize = 8;
/// Their fetches are begun in one write.
const ACCOUNTS_AT_ONCE: usize = 32;
const ATTEMPTS_AT_A_RATE_LIMIT: usize = 3;

pub struct Servers {
    pub fetching: Fetching,
    pub web: Arc<dyn Web>,
    /// By server.
    pub paces: Mutex<HashMap<String, Arc<Pace>>>,
}

impl Servers {
    fn host(&self, url: Url) -> Host {
        let paces = &mut *self.paces.lock().expect("never held across a panic");
        Host { pace: paces.entry(name_of(&url)).or_default().clone(), url, web: self.web.clone() }
    }

    async fn fetch(&self, fetch: &mut Fetch, is_listed_as_inactive: bool) -> Result<Ended> {
        // Some servers serve it all the same. With a directory, it may turn out to have moved.
        if is_listed_as_inactive && matches!(self.fetching.directory, Directory::OneHost(_)) {
            let outcome = Outcome::Failed(Failure::Inactive, None);
            self.fetching.sink.commit(vec![fetch.end(outcome)]).await?;
            return Ok(Ended { outcome, records: 0 });
        }
        let mut attempts = 0;
        loop {
            attempts += 1;
            match self.attempt(fetch).await {
                Err(error)
                    if Trouble::of(&error) == Trouble::RateLimited
                        && attempts < ATTEMPTS_AT_A_RATE_LIMIT => {}
                outcome => return outcome,
            }
        }
    }

    async fn attempt(&self, fetch: &mut Fetch) -> Result<Ended> {
        let directory = self.host(self.fetching.directory.place_of(&fetch.did)?);
        directory.wait_for_turn().await;
        let server = match self.fetching.locate(&directory, fetch).await? {
            Ok(server) => self.host(server),
            Err(outcome) => return Ok(Ended { outcome, records: 0 }),
        };
        server.wait_for_turn().await;
        self.fetching.read(&server, fetch).await
    }
}

/// Loads `named`, or with none of those every account that the server lists.
pub async fn backfill(
    servers: &Servers,
    server: Url,
    named: Vec<Did>,
    bar: &ProgressBar,
    tally: &mut Tally,
) -> Result<()> {
    let (server, sink) = (servers.host(server), &*servers.fetching.sink);
    let is_whole_host = named.is_empty();
    // Before the listing, so that the stream is needed from before any account that it lacks.
    let notes = sink.notes().await?;
    let mut dids = named;
    dids.sort();
    dids.dedup();
    let what = match is_whole_host {
        true => "repos".into(),
        false => format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&postcard::to_stdvec(&dids)?)),
    };
    let bookmark = Bookmark::open(&notes, &server.url, &what);
    bookmark.announce();
    let mut inactive = HashSet::new();
    if is_whole_host {
        dids =
            list(&server, &mut inactive).await.context("could not list the host's repositories")?;
    }
    let done = dids.partition_point(|did| **did <= *bookmark.place);
    bar.set_length(dids.len() as u64);
    bar.set_position(done as u64);
    bar.reset_eta();

    let (mut failures, gaps) = (0, gaps_so_far(&notes));
    for dids in dids[done..].chunks(ACCOUNTS_AT_ONCE) {
        let fetches =
            Vec::from_iter(dids.iter().map(|did| Fetch::new(did.clone(), Parts::all(), gaps)));
        // In doubt from here on, so that one which fails is not taken to have no blocks.
        let doubts = dids.iter().map(|did| Event::InDoubt { did: did.clone() });
        sink.commit(doubts.chain(fetches.iter().map(Fetch::begin)).collect()).await?;
        let run = async |mut fetch: Fetch| {
            let is_inactive = inactive.contains(&fetch.did);
            (servers.fetch(&mut fetch, is_inactive).await, fetch)
        };
        let mut outcomes = stream::iter(fetches).map(run).buffered(FETCHES_IN_FLIGHT);
        while let Some((ended, fetch)) = outcomes.next().await {
            let did = &fetch.did;
            let cause = match ended {
                Ok(Ended { outcome: Outcome::Served(..), records }) => {
                    tally.loaded += records;
                    None
                }
                Ok(Ended { outcome, .. }) if is_whole_host => {
                    tally.note_unserved(did, in_words(outcome));
                    None
                }
                Ok(Ended { outcome, .. }) => Some(in_words(outcome).into()),
                Err(error) => {
                    sink.commit(vec![fetch.fail(&error)]).await?;
                    Some(format!("{error:#}"))
                }
            };
            if let Some(cause) = cause {
                bar.suspend(|| tracing::error!(%did, "could not load a repository: {cause}"));
                failures += 1;
            }
            // The bookmark stops at the first failure, so that the next run tries that account again.
            if failures == 0 {
                sink.commit(vec![bookmark.at(did)]).await?;
            }
            bar.inc(1);
        }
    }
    ensure!(
        failures == 0,
        "{failures} repositories could not be loaded; run the same command to try them again"
    );
    sink.commit(vec![bookmark.finished(is_whole_host, None)]).await
}

/// All of them, in order.
async fn list(server: &Host, inactive: &mut HashSet<Did>) -> Result<Vec<Did>> {
    let (mut dids, mut cursor) = (Vec::new(), None);
    loop {
        let page = server.accounts(cursor.as_deref()).await?;
        for listed in page.repos {
            if listed.active == Some(false) {
                inactive.insert(listed.did.clone());
            }
            dids.push(listed.did);
        }
        cursor = page.cursor;
        if cursor.is_none() {
            dids.sort();
            dids.dedup();
            return Ok(dids);
        }
    }
}

fn in_words(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Failed(Failure::Inactive, _) => "inactive",
        Outcome::Failed(Failure::NotRegistered, _) | Outcome::Tombstone => "not in the directory",
        _ => "RepoNotFound",
    }
}
