//! The one owner of the question "may rows be missing?". Lookups, writes and scans all ask it.
//!
//! A CQL server syncs log entries at once but rows only every few seconds, so a crash can lose rows
//! and keep their entries. The store therefore holds a record, [`RecoveryRecord`], of which start of each
//! server the rows have survived. Every instance compares that with the servers each second. When
//! one has restarted, the rows are in doubt until the writer has applied the end of the log again
//! and renewed the record. A failed query casts no doubt by itself: it only hastens the comparison.
//!
//! Rows are missing during a bulk load too, which shows by its [`super::Fence`].

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout},
};

use super::{
    entries::{ENTRIES_PER_READ, Log},
    fence,
};
use crate::{
    graph::Load,
    store::{
        Head, Mark, Nodes, Position, RecoveryRecord, Redo, Result, Store, StoreError, UNSYNCED_SPAN,
    },
};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const CHECK_INTERVAL_IN_DOUBT: Duration = Duration::from_millis(100);
/// How long a check vouches for the rows. No server is back from a crash sooner.
const VOUCHED_FOR: Duration = Duration::from_secs(5);
/// How long a caller waits for a check that is due.
const PATIENCE: Duration = Duration::from_secs(2);
/// A server that is absent this long has its unsynced rows copied to the others, so that its
/// return casts no doubt.
const ABSENT_FOR: Duration = Duration::from_secs(3);
/// Bounds the memory of a redo.
const CHANGES_AT_ONCE: usize = 4096;

/// A stretch of time in which no rows were missing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Epoch(u64);

/// The store's rows, lent out while none are missing. Readers have no other way to them.
pub struct Whole<'a> {
    recovery: &'a Recovery,
    pub epoch: Epoch,
    pub rows: &'a Arc<dyn Store>,
}

impl Whole<'_> {
    /// Call after reading, and before relying on what was read.
    pub async fn confirm(&self) -> Result<()> {
        if self.recovery.epoch().await? == self.epoch { Ok(()) } else { Err(in_doubt()) }
    }
}

#[derive(Clone)]
struct Verdict {
    outcome: Result<Epoch>,
    /// Whether the only rows that are missing are those of a bulk load.
    is_loading: bool,
    /// False if the check could not be made.
    is_conclusive: bool,
    /// When the check began, and how many suspicions had been raised by then.
    as_of: Instant,
    suspicions_met: u64,
    suspicions: u64,
}

impl Verdict {
    /// `None` while the rows were whole at the last check, and another is due.
    fn current(&self) -> Option<Result<Epoch>> {
        let is_fresh = self.suspicions_met == self.suspicions && self.as_of.elapsed() < VOUCHED_FOR;
        (is_fresh || self.outcome.is_err()).then(|| self.outcome.clone())
    }
}

pub struct Recovery {
    pub(super) store: Arc<dyn Store>,
    pub log: Log,
    verdict: watch::Sender<Verdict>,
    check_now: Notify,
    highest_head: Mutex<Mark>,
}

/// The task that checks, and on the writer mends.
pub struct RecoveryTask {
    recovery: Arc<Recovery>,
    is_writer: Box<dyn Fn() -> bool + Send + Sync>,
    /// Doubts that this instance met, which the record's own count may not show.
    doubts: u64,
    absent_since: Option<Instant>,
    /// A head that will be on disk once [`UNSYNCED_SPAN`] has passed under this record.
    syncing: Option<(Position, Instant, u64)>,
}

fn in_doubt() -> StoreError {
    StoreError::Unavailable(
        "it may have lost rows in a restart, and the writer has yet to restore them from the log"
            .into(),
    )
}

impl Recovery {
    pub fn new(
        store: Arc<dyn Store>,
        is_writer: impl Fn() -> bool + Send + Sync + 'static,
    ) -> (Arc<Self>, RecoveryTask) {
        let verdict = Verdict {
            outcome: Ok(Epoch(0)),
            is_loading: false,
            is_conclusive: false,
            as_of: Instant::now(),
            suspicions_met: 0,
            suspicions: 1,
        };
        let recovery = Arc::new(Self {
            log: Log::new(store.clone()),
            store,
            verdict: watch::Sender::new(verdict),
            check_now: Notify::new(),
            highest_head: Mutex::default(),
        });
        let is_writer = Box::new(is_writer);
        (
            recovery.clone(),
            RecoveryTask { recovery, is_writer, doubts: 0, absent_since: None, syncing: None },
        )
    }

    /// For a command, which cannot count on a writer: it mends the store itself if need be.
    pub async fn standalone(store: Arc<dyn Store>) -> Result<Arc<Self>> {
        let (recovery, mut recovery_task) = Self::new(store, || true);
        recovery_task.settle(Duration::MAX).await?;
        tokio::spawn(recovery_task.run());
        Ok(recovery)
    }

    /// Why the rows cannot be relied on, if the last check found a reason.
    pub fn doubt(&self) -> Option<StoreError> {
        self.verdict.borrow().outcome.clone().err()
    }

    /// Likewise, but not for a check that merely failed: a gate's noes outlast a short outage.
    pub fn lasting_doubt(&self) -> Option<StoreError> {
        let verdict = self.verdict.borrow();
        verdict.outcome.clone().err().filter(|_| verdict.is_conclusive)
    }

    pub fn is_loading(&self) -> bool {
        self.verdict.borrow().is_loading
    }

    /// Waits for a check that begins after this call, and fails if it found rows of the log missing.
    pub(super) async fn check_logged_rows(&self) -> Result<()> {
        self.suspect();
        let mut verdicts = self.verdict.subscribe();
        let raised = verdicts.borrow().suspicions;
        let verdict = verdicts.wait_for(|verdict| verdict.suspicions_met >= raised).await;
        match &*verdict.expect("we hold the sender") {
            Verdict { outcome: Err(error), is_loading: false, .. } => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// Whether no rows are missing, as far as can be said without waiting.
    pub fn is_whole(&self) -> bool {
        matches!(self.verdict.borrow().current(), Some(Ok(_)))
    }

    pub async fn whole(&self) -> Result<Whole<'_>> {
        Ok(Whole { recovery: self, epoch: self.epoch().await?, rows: &self.store })
    }

    /// See [`Rows::rkey_at_once`](crate::store::Rows::rkey_at_once).
    #[inline]
    pub fn rkey_at_once(
        &self,
        kind: crate::graph::EdgeKind,
        source: &str,
        target: &str,
    ) -> Option<Arc<str>> {
        self.verdict.borrow().outcome.as_ref().ok()?;
        self.store.rkey_at_once(kind, source, target)
    }

    /// Fails unless no rows were missing from before `read` until after it.
    pub async fn read<'a, T, E: From<StoreError>, F: Future<Output = std::result::Result<T, E>>>(
        &'a self,
        read: impl FnOnce(&'a Arc<dyn Store>) -> F,
    ) -> std::result::Result<T, E> {
        let whole = self.whole().await?;
        let found = read(whole.rows).await?;
        whole.confirm().await?;
        Ok(found)
    }

    async fn epoch(&self) -> Result<Epoch> {
        if let Some(outcome) = self.verdict.borrow().current() {
            return outcome;
        }
        self.check_now.notify_one();
        let mut verdicts = self.verdict.subscribe();
        let checked = verdicts.wait_for(|verdict| verdict.current().is_some());
        match Box::pin(timeout(PATIENCE, checked)).await {
            Ok(Ok(verdict)) => verdict.outcome.clone(),
            _ => {
                Err(StoreError::Unavailable("it has not confirmed lately that it is whole".into()))
            }
        }
    }

    /// Nothing is vouched for until a check has begun after this call.
    pub fn suspect(&self) {
        self.verdict.send_modify(|verdict| verdict.suspicions += 1);
        self.check_now.notify_one();
    }

    /// The log's head. Failing to read it, or finding that it went back, is a sign of a restart.
    pub async fn head(&self) -> Result<Head> {
        let highest = self.highest_head();
        let head = self.store.head().await.inspect_err(|_| self.suspect())?;
        if head.mark.position < highest.position {
            self.suspect();
        }
        self.note_head(head.mark);
        Ok(head)
    }

    /// Trims the log, except for what a redo may need.
    pub async fn trim_log(&self, retention: Duration) -> Result<()> {
        let synced = self.store.recovery_record().await?.map_or(0, |record| record.synced);
        self.log.trim(retention, synced.saturating_add(1)).await
    }

    fn highest_head(&self) -> Mark {
        *self.highest_head.lock().expect("never held across a panic")
    }

    fn note_head(&self, mark: Mark) {
        let highest = &mut *self.highest_head.lock().expect("never held across a panic");
        if mark.position >= highest.position {
            *highest = mark;
        }
    }
}

impl RecoveryTask {
    /// Runs while anyone has the [`Recovery`]. Fails only if the store is beyond retrying.
    pub async fn run(mut self) -> Result<()> {
        while Arc::strong_count(&self.recovery) > 1 {
            let pause = self.step().await?;
            // A floor under the rate, however often suspicions are raised.
            tokio::time::sleep(pause.min(CHECK_INTERVAL_IN_DOUBT / 10)).await;
            let _ = timeout(pause, self.recovery.check_now.notified()).await;
        }
        Ok(())
    }

    /// Checks, and mends until nothing is left for this instance to do or `longest` has passed.
    pub async fn settle(&mut self, longest: Duration) -> Result<()> {
        let began = Instant::now();
        while self.step().await?.is_zero() && began.elapsed() < longest {}
        Ok(())
    }

    /// One check, and up to a second of mending. Returns how soon the next is due.
    async fn step(&mut self) -> Result<Duration> {
        let (as_of, suspicions_met) = (Instant::now(), self.recovery.verdict.borrow().suspicions);
        let checked = self.check().await;
        let mut is_loading = false;
        let outcome = match &checked {
            Ok(Findings { record: Some(record), is_lost: false, load, .. })
                if !is_restoring(record) =>
            {
                is_loading = load.is_some();
                self.doubts += u64::from(is_loading);
                load.as_ref().map_or(Ok(Epoch(record.losses + self.doubts)), |load| {
                    Err(fence::refusal(load))
                })
            }
            Ok(_) => {
                self.doubts += 1;
                Err(in_doubt())
            }
            Err(error @ StoreError::Unusable(_)) => return Err(error.clone()),
            Err(error) => Err(error.clone()),
        };
        let pause =
            if outcome.is_ok() || is_loading { CHECK_INTERVAL } else { CHECK_INTERVAL_IN_DOUBT };
        let is_conclusive = !matches!(checked, Err(StoreError::Unavailable(_)));
        self.recovery.verdict.send_modify(|verdict| {
            *verdict = Verdict {
                outcome,
                is_loading,
                is_conclusive,
                as_of,
                suspicions_met,
                suspicions: verdict.suspicions,
            }
        });
        let Some(findings) = checked.ok().filter(|_| (self.is_writer)()) else {
            self.syncing = None;
            return Ok(pause);
        };
        match self.mend(findings).await {
            Ok(has_more) => Ok(if has_more { Duration::ZERO } else { pause }),
            Err(error @ StoreError::Unusable(_)) => Err(error),
            Err(error) => {
                tracing::warn!(%error, "could not restore rows from the log; trying again");
                Ok(CHECK_INTERVAL)
            }
        }
    }

    async fn check(&self) -> Result<Findings> {
        let (recovery, store) = (&self.recovery, &self.recovery.store);
        let highest = recovery.highest_head();
        let record = store.recovery_record().await?;
        let (head, notes) = tokio::try_join!(store.head(), store.notes())?;
        let load = Load::fence(&notes).cloned();
        // Last, so that the record and the head are not from after a restart that this misses.
        let nodes = store.nodes().await?;
        let mut is_lost = record.as_ref().is_none_or(|record| {
            record.nodes.iter().any(|(name, start)| nodes.get(name).is_some_and(|now| now != start))
        });
        if head.mark.position < highest.position {
            // Over an intact log that is a crash. Otherwise it is a restore, which followers notice.
            match recovery.log.holds(highest).await? {
                true => is_lost |= !record.as_ref().is_some_and(is_restoring),
                false => {
                    *recovery.highest_head.lock().expect("never held across a panic") = head.mark
                }
            }
        }
        recovery.note_head(head.mark);
        Ok(Findings { record, nodes, head, is_lost, load })
    }

    /// Returns whether to check again at once.
    async fn mend(
        &mut self,
        Findings { record, nodes, head, is_lost, .. }: Findings,
    ) -> Result<bool> {
        let store = self.recovery.store.clone();
        let stored = match record {
            Some(record) => record,
            None => RecoveryRecord {
                synced: self.synced_by_age(&head).await?,
                ..RecoveryRecord::default()
            },
        };
        let mut record = stored.clone();
        let absent = record.nodes.keys().filter(|name| !nodes.contains_key(*name));
        let absent: Vec<_> = absent.cloned().collect();
        self.absent_since =
            (!absent.is_empty()).then(|| self.absent_since.unwrap_or_else(Instant::now));
        // After a restore the head may be lower than what was synced.
        let next = record.synced.min(head.mark.position) + 1;

        if is_lost {
            if !record.nodes.is_empty() {
                tracing::warn!("the store has restarted; restoring its rows from entry {next} on");
            }
            (record.nodes, record.losses) = (nodes, record.losses + 1);
            (record.synced, record.redo) = (next - 1, Some(Redo { next, leaving: Vec::new() }));
        } else {
            record.nodes.extend(nodes);
            if let Some(Redo { next, leaving }) = record.redo.take() {
                match self.redo(next.max(head.start), &head).await? {
                    Some(next) => {
                        tracing::info!("restoring rows: at entry {next} of {}", head.mark.position);
                        record.redo = Some(Redo { next, leaving });
                    }
                    None => record.nodes.retain(|name, _| !leaving.contains(name)),
                }
            } else if self.absent_since.is_some_and(|since| since.elapsed() >= ABSENT_FOR) {
                record.redo = Some(Redo { next, leaving: absent });
            } else if absent.is_empty() && record == stored {
                record.synced = self.synced_by_now(&record, &head);
            }
        }
        if record == stored {
            return Ok(false);
        }
        record.version += 1;
        store.set_recovery_record(&record).await?;
        Ok(record.redo.is_some() || stored.redo.is_some())
    }

    /// Applies entries again for about a second. Returns where to go on, or `None` at the log's end.
    async fn redo(&self, mut next: Position, head: &Head) -> Result<Option<Position>> {
        let (store, began) = (&self.recovery.store, Instant::now());
        while began.elapsed() < CHECK_INTERVAL {
            let entries = store.entries(next, ENTRIES_PER_READ as usize).await?;
            if entries.is_empty() && next > head.mark.position {
                return Ok(None);
            }
            let mut rest = &entries[..];
            while !rest.is_empty() {
                let mut changes = 0;
                let fitting = rest.iter().take_while(|entry| {
                    changes += entry.changes.len();
                    changes <= CHANGES_AT_ONCE
                });
                let now = rest.split_off(..fitting.count().max(1)).unwrap_or_default();
                store.apply(now).await?;
                next += now.len() as u64;
                if began.elapsed() >= CHECK_INTERVAL {
                    return Ok(Some(next));
                }
            }
            // Past a hole, which only a trim or a restore leaves.
            next += u64::from(entries.is_empty());
        }
        Ok(Some(next))
    }

    fn synced_by_now(&mut self, record: &RecoveryRecord, head: &Head) -> Position {
        match self.syncing.filter(|&(.., version)| version == record.version) {
            Some((position, since, _)) if since.elapsed() >= UNSYNCED_SPAN => {
                self.syncing = None;
                position.max(record.synced)
            }
            Some(_) => record.synced,
            None => {
                self.syncing = Some((head.mark.position, Instant::now(), record.version));
                record.synced
            }
        }
    }

    /// For a store with no record yet. The span before the last counts too, across any outage,
    /// since a redo by 0.1.0 may just have written it.
    async fn synced_by_age(&self, head: &Head) -> Result<Position> {
        let (store, log) = (&self.recovery.store, &self.recovery.log);
        let mut next = log.first_since(head, head.written.minus(UNSYNCED_SPAN)).await?;
        if let Some(before) = store.entries(next - 1, 1).await?.pop() {
            next = log.first_since(head, before.written.minus(UNSYNCED_SPAN)).await?;
        }
        Ok(next - 1)
    }
}

struct Findings {
    record: Option<RecoveryRecord>,
    nodes: Nodes,
    head: Head,
    /// Rows may have been lost since the record was written.
    is_lost: bool,
    load: Option<Load>,
}

fn is_restoring(record: &RecoveryRecord) -> bool {
    record.redo.as_ref().is_some_and(|redo| redo.leaving.is_empty())
}
