//! Finishes resyncs: on a stream once enough of it has passed unbroken, and else by a fetch.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::Result;
use futures_util::TryStreamExt;
use tokio::time::Instant;

use super::upgrade::reopen_first_resyncs;
use crate::{
    graph::{Account, Change, Did, Event, Micros, Repair, Resync, Rev, Status},
    log::Recovery,
    source::{
        Health, Sink, cursors,
        repos::{Fetched, Repositories, fetch_repo},
    },
    store::{self, Entry, Mark, Row, Scans, Table, scan_pages},
};

/// Few, since each may sweep many records.
pub const SWEEPS_PER_BATCH: usize = 128;
const INTERVAL: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(6 * 3600);

pub async fn pending(store: &dyn Scans) -> store::Result<Vec<(Did, Resync)>> {
    let rows = scan_pages(|resume| store.scan(Table::Resyncs, 0, resume)).try_concat().await?;
    let to_resync = |row| match row {
        Row::Resync(did, resync) => Some((did, resync)),
        _ => None,
    };
    Ok(rows.into_iter().filter_map(to_resync).collect())
}

/// The events that end a resync with what a fetch brought. The resync must have been stored before
/// the fetch began, so that only what we held by then can be erased.
pub fn outcome(did: &Did, begun: Resync, fetched: Fetched, has_mutes: bool) -> Vec<Event> {
    let (did, asked) = (did.clone(), begun.time);
    let Fetched::Whole(repo) = fetched else { return vec![Event::Unserved { did, asked }] };
    // Being served shows that the account is active. `asked` follows the stream's clock when that is
    // ahead of ours, and would then outrank the statuses to come.
    let account = Account::with_status(Status::Active, Some(Micros::now()), asked);
    let mut events = vec![Event::Account { did: did.clone(), account }];
    events.extend(
        repo.decoded.events.into_iter().filter(|event| has_mutes || !event.is_published_mute()),
    );
    events.push(Event::Resynced { did, resync: Resync { rev: repo.rev, ..begun } });
    events
}

type Pending = BTreeMap<(Did, Rev), Resync>;

pub struct Repairer {
    pub recovery: Arc<Recovery>,
    pub sink: Arc<dyn Sink>,
    pub stream: Arc<Health>,
    /// How much of the stream must pass after a resync before its replacements count as complete.
    pub grace: Duration,
    pub repos: Option<Arc<dyn Repositories>>,
    pub has_mutes: bool,
}

impl Repairer {
    /// Returns only if the sink gives up.
    pub async fn run(self) -> Result<()> {
        // How much of the stream had passed when each of its resyncs was first met.
        let mut met = HashMap::new();
        // When each failing account is next tried, and the pause that led there.
        let mut retries = HashMap::new();
        let mut known = None;
        while reopen_first_resyncs(&self.recovery, &*self.sink).await.is_err() {
            tokio::time::sleep(INTERVAL).await;
        }
        loop {
            tokio::time::sleep(INTERVAL.min(self.grace).max(INTERVAL / 20)).await;
            let Ok(pending) = self.follow_pending(&mut known).await else { continue };
            self.stream.pending_resyncs.store(pending.len() as u64, Relaxed);
            self.finish_streamed(&pending, &mut met).await?;
            if let Some(host) = &self.repos {
                self.refetch_all(&**host, &pending, &mut retries).await?;
            }
        }
    }

    /// Scans once and then follows the log, because on CQL the table is mostly tombstones.
    async fn follow_pending(
        &self,
        known: &mut Option<(Mark, Pending)>,
    ) -> store::Result<Vec<(Did, Resync)>> {
        let (log, whole) = (&self.recovery.log, self.recovery.whole().await?);
        let head = log.store().head().await?;
        if let Some((mark, open)) = known {
            let take_in = |entry: &Entry| {
                for change in &entry.changes {
                    let Change::Resync { did, resync, pending } = change else { continue };
                    match pending {
                        true => open.insert((did.clone(), resync.rev), *resync),
                        false => open.remove(&(did.clone(), resync.rev)),
                    };
                }
                true
            };
            if log.replay_rows(mark, &head, take_in).await? {
                return Ok(open.iter().map(|((did, _), resync)| (did.clone(), *resync)).collect());
            }
            *known = None;
        }
        let scanned = pending(&**whole.rows).await?;
        whole.confirm().await?;
        let open = scanned.iter().map(|(did, resync)| ((did.clone(), resync.rev), *resync));
        *known = Some((head.mark, open.collect()));
        Ok(scanned)
    }

    async fn finish_streamed(
        &self,
        pending: &[(Did, Resync)],
        met: &mut HashMap<(Did, i64), Duration>,
    ) -> Result<()> {
        let (passed, before) = (self.stream.passed(), std::mem::take(met));
        let mut due = Vec::new();
        for (did, resync) in pending.iter().filter(|(_, resync)| resync.repair == Repair::Stream) {
            let key = (did.clone(), resync.time.0);
            let since = before.get(&key).copied().unwrap_or(passed);
            met.insert(key, since);
            due.extend((passed >= since + self.grace).then(|| (did.clone(), *resync)));
        }
        if due.is_empty() {
            return Ok(());
        }
        // Read after `passed`, so that they hold any gap in that much of the stream.
        let notes = self.sink.notes().await?;
        let to_event = |(did, resync): &(Did, Resync)| {
            let (did, resync) = (did.clone(), *resync);
            match cursors::stream_gaps(&notes).any(|gap| gap.after >= resync.time) {
                // Its replacements may have been in the gap.
                true => Event::Resync { did, resync: Resync { repair: Repair::Refetch, ..resync } },
                false => Event::Resynced { did, resync },
            }
        };
        for due in due.chunks(SWEEPS_PER_BATCH) {
            self.sink.commit(due.iter().map(to_event).collect()).await?;
        }
        Ok(())
    }

    async fn refetch_all(
        &self,
        host: &dyn Repositories,
        pending: &[(Did, Resync)],
        retries: &mut HashMap<Did, (Instant, Duration)>,
    ) -> Result<()> {
        let before = std::mem::take(retries);
        for resyncs in pending.chunk_by(|a, b| a.0 == b.0) {
            let Some((did, _)) =
                resyncs.iter().find(|(_, resync)| resync.repair == Repair::Refetch)
            else {
                continue;
            };
            let (due, pause) = before.get(did).copied().unwrap_or((Instant::now(), INTERVAL));
            if due > Instant::now() {
                retries.insert(did.clone(), (due, pause));
                continue;
            }
            // Later than all that it answers, whatever our clock says.
            let times = resyncs.iter().map(|(_, resync)| resync.time.next());
            let begun = Resync::fetching(times.fold(Micros::now(), Micros::max));
            self.sink.commit(vec![Event::Resync { did: did.clone(), resync: begun }]).await?;
            match fetch_repo(host, did, None, begun.time).await {
                Ok(fetched) => {
                    if let Fetched::Whole(repo) = &fetched {
                        repo.decoded.refused.iter().for_each(|cause| self.stream.reject(cause));
                    }
                    self.sink.commit_all(outcome(did, begun, fetched, self.has_mutes)).await?;
                }
                Err(error) => {
                    tracing::warn!(%did, "could not refetch a repository, so its older records stay in force: {error:#}");
                    retries.insert(
                        did.clone(),
                        (Instant::now() + pause, LONGEST_RETRY.min(pause * 2)),
                    );
                }
            }
        }
        Ok(())
    }
}
