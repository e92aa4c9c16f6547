//! Public edge changes, kept by each instance that is asked to as closed runs of the log.

mod cascade;
mod restore;
mod row;
mod segment;
mod shelf;
mod summary;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
pub use cascade::{Cascade, Filter, Pruned};
use futures_util::TryStreamExt;
pub use row::{Action, Cursor, Kind, Party, Row};
pub use shelf::Shelf;
pub use summary::Leader;
use tokio::sync::{Notify, Semaphore, watch};
use tokio_util::sync::CancellationToken;

use super::follower::{Follower, keep_up};
use crate::{
    blocking::blocking,
    graph::Micros,
    log::{Recovery, Replayed},
    sieve::Lister,
    store::{self, Entry, Head, Mark, Position, Table, scan_table},
};

const LONGEST_OPEN: Duration = Duration::from_secs(3600);
const CATCH_UP_DEADLINE: Duration = Duration::from_secs(5);
const CLOSING_DEADLINE: Duration = Duration::from_secs(30);
/// A summary can take a core for a while, and lookups come first.
const QUERIES_AT_ONCE: usize = 2;

pub struct HistoryOptions {
    pub retention: Duration,
    pub segment_rows: usize,
    /// The open rows live in the log, so they must be closed well before it is trimmed.
    pub log_retention: Duration,
}

pub struct History {
    shelf: watch::Receiver<Shelf>,
    queries: Arc<Semaphore>,
    /// Asks for the open segment to be closed now.
    closing: Arc<Notify>,
}

/// The task that follows the log, closes and expires.
pub struct Archivist {
    shelf: watch::Sender<Shelf>,
    recovery: Arc<Recovery>,
    options: HistoryOptions,
    closing: Arc<Notify>,
    last_seal: Instant,
    is_asked_to_close: bool,
    /// Set when a missed span may have held deletions, which the store then has to supply.
    may_lack_deletions: bool,
}

impl History {
    pub async fn open(
        recovery: Arc<Recovery>,
        data_dir: &Path,
        options: HistoryOptions,
    ) -> Result<(Self, Archivist)> {
        let (folder, seed) = (data_dir.join("history"), recovery.log.store().identity().hash_seed);
        let (sender, shelf) =
            watch::channel(tokio::task::spawn_blocking(move || Shelf::open(&folder, seed)).await??);
        let may_lack_deletions = shelf.borrow().has_unreadable_segments();
        let closing = Arc::<Notify>::default();
        let history = Self {
            shelf,
            queries: Arc::new(Semaphore::new(QUERIES_AT_ONCE)),
            closing: closing.clone(),
        };
        Ok((
            history,
            Archivist {
                shelf: sender,
                recovery,
                options,
                closing,
                last_seal: Instant::now(),
                is_asked_to_close: false,
                may_lack_deletions,
            },
        ))
    }

    /// Returns once the log has moved on from where `tail` was handed out.
    pub async fn passed(&self, tail: Cursor) {
        let _ = self.shelf.clone().wait_for(|shelf| shelf.stretch.end.written > tail.written).await;
    }

    /// The files that hold all of history up to `position`, once the open segment has been closed.
    pub async fn closed_files(&self, position: Position) -> Option<Vec<PathBuf>> {
        let mut shelves = self.shelf.clone();
        let closing = async {
            shelves.wait_for(|shelf| shelf.stretch.end.mark.position >= position).await.ok()?;
            self.closing.notify_one();
            shelves
                .wait_for(|shelf| shelf.stretch.start.mark.position >= position)
                .await
                .ok()
                .map(drop)
        };
        tokio::time::timeout(CLOSING_DEADLINE, closing).await.ok()??;
        Some(self.files())
    }

    pub fn files(&self) -> Vec<PathBuf> {
        self.shelf.borrow().segments.iter().map(|segment| segment.path().into()).collect()
    }

    /// Runs a query once history has reached the reader's position, so that a deletion is hidden at once.
    /// `None` if history is too far behind or too busy.
    pub async fn query<T: Send + 'static>(
        &self,
        lister: &Lister<'_>,
        filter: Filter,
        run: impl FnOnce(Cascade) -> T + Send + 'static,
    ) -> Option<T> {
        let position = lister.position();
        let waiting = async {
            let permit = self.queries.clone().acquire_owned().await.ok()?;
            let mut shelves = self.shelf.clone();
            let shelf = shelves
                .wait_for(|shelf| shelf.stretch.end.mark.position >= position)
                .await
                .ok()?
                .clone();
            Some((permit, shelf))
        };
        let (permit, shelf) = tokio::time::timeout(CATCH_UP_DEADLINE, waiting).await.ok()??;
        let running = tokio::task::spawn_blocking(move || {
            (run(Cascade::new(&shelf, &filter)), drop(permit)).0
        });
        running.await.ok()
    }
}

impl Follower for Archivist {
    const NAME: &str = "history";

    async fn step(&mut self) -> Result<bool> {
        if self.may_lack_deletions {
            self.recover_deletions().await?;
        }
        // Before taking more in, so that a failing close cannot let the tail grow without bound.
        let is_full = self.shelf.borrow().tail_rows() >= self.options.segment_rows;
        if is_full
            || std::mem::take(&mut self.is_asked_to_close)
            || self.last_seal.elapsed() >= self.interval()
        {
            self.close().await?;
        }
        let (log, mut mark) = (&self.recovery.log, self.shelf.borrow().stretch.end.mark);
        let head = log.store().head().await?;
        let take_in = |entry: &Entry| {
            self.shelf.send_modify(|shelf| shelf.take_in(entry));
            self.shelf.borrow().tail_rows() < self.options.segment_rows
        };
        match log.replay(&mut mark, &head, take_in).await? {
            Replayed::All => return Ok(false),
            Replayed::Paused => {}
            Replayed::Lost(reason) => self.skip(&head, reason).await?,
        }
        Ok(true)
    }

    async fn called(&mut self) {
        self.is_asked_to_close =
            tokio::time::timeout(self.interval(), self.closing.notified()).await.is_ok();
    }
}

impl Archivist {
    fn interval(&self) -> Duration {
        LONGEST_OPEN.min(self.options.log_retention / 4).min(self.options.retention / 4)
    }

    /// Runs until `stop`. `head` is the position that the gate has reached.
    pub async fn run(
        mut self,
        head: watch::Receiver<Position>,
        stop: CancellationToken,
    ) -> Result<()> {
        let recovery = self.recovery.clone();
        keep_up(&mut self, &recovery, head, &stop).await;
        // Not needed for safety, unless the log is trimmed past the tail before the next start.
        if let Err(error) = self.close().await {
            tracing::warn!("could not close the last of the history: {error:#}");
        }
        Ok(())
    }

    /// Notes a span that the log no longer has, and goes on after it.
    async fn skip(&mut self, head: &Head, reason: &str) -> Result<()> {
        let (log, place) = (&self.recovery.log, self.shelf.borrow().stretch.end);
        let first = log.first_since(head, place.written.next()).await?;
        let entry = log
            .store()
            .entries(first, 1)
            .await?
            .pop()
            .filter(|entry| entry.written > place.written);
        let (mark, until) = match entry {
            Some(entry) => (Mark { position: first - 1, id: entry.previous_id }, entry.written),
            None => (head.mark, Micros::now()),
        };
        tracing::warn!("history lacks the changes before {until}: {reason}");
        if !(1..head.start.saturating_sub(1)).contains(&place.mark.position) {
            let mut shelf = self.shelf.borrow().clone();
            self.shelf.send_replace(blocking(move || shelf.note_restore().map(|()| shelf)).await?);
        }
        self.shelf.send_modify(|shelf| {
            shelf.stretch.missed.push((place.written, until));
            shelf.stretch.end.mark = mark;
        });
        self.may_lack_deletions = place != Default::default();
        Ok(())
    }

    async fn recover_deletions(&mut self) -> Result<()> {
        let oldest = Micros::now().minus(self.options.retention);
        let whole = self.recovery.whole().await?;
        let mut pages = scan_table(&**whole.rows, Table::Accounts);
        while let Some(rows) = pages.try_next().await? {
            for row in rows {
                if let store::Row::Account(did, account) = row
                    && account.deleted_at > oldest.max(Micros::default())
                {
                    self.shelf.send_modify(|shelf| shelf.hide(&did, account.deleted_at));
                }
            }
        }
        whole.confirm().await?;
        self.may_lack_deletions = false;
        Ok(())
    }

    /// Works on a copy, so that queries go on meanwhile.
    async fn close(&mut self) -> Result<()> {
        let (mut shelf, cutoff) =
            (self.shelf.borrow().clone(), Micros::now().minus(self.options.retention));
        let closing = tokio::task::spawn_blocking(move || {
            let closed =
                if shelf.stretch.start == shelf.stretch.end { Ok(()) } else { shelf.close() };
            let expired = shelf.expire(cutoff);
            (shelf, closed.and(expired))
        });
        let (shelf, outcome) = closing.await?;
        self.shelf.send_replace(shelf);
        self.last_seal = Instant::now();
        outcome
    }
}
