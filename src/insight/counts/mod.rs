//! How many accounts block, are blocked, are on a list or block by it, from memory. Never used for a
//! check.

mod recount;
mod window;

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::sync::{RwLock, mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;
use window::Window;

use super::follower::{Follower, keep_up};
use crate::{
    checked_file::{Format, OtherVersion},
    filter::{self, quotient::QuotientFilter},
    graph::{EdgeKind, EdgeRef},
    log::Recovery,
    sieve::Lister,
    store::{Identity, Mark, Position},
};

/// At 60 million counters, one in a thousand shares its fingerprint with another.
pub const FINGERPRINT_BITS: u32 = 36;
const FORMAT: Format = Format { magic: b"BSIEVECT", version: 2 };
const SAVE_INTERVAL: Duration = Duration::from_secs(600);
/// How long a request waits for the counts to catch up before it takes them as they are.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub enum Count {
    Blocking,
    BlockedBy,
    Members,
    Subscribers,
}

/// The filter's keys, by the store's seed.
#[derive(Clone, Copy)]
struct Keys(u64);

impl Keys {
    fn of(self, count: Count, name: &[u8]) -> u64 {
        filter::hash(name, self.0.wrapping_add(count as u64))
    }

    /// A name for an edge, and the one or two counters that it adds to. `None` if it is not counted.
    fn of_edge(self, EdgeRef { kind, source, target }: EdgeRef) -> Option<[u64; 3]> {
        let counters = match kind {
            EdgeKind::Block if source != target => {
                [self.of(Count::Blocking, source), self.of(Count::BlockedBy, target)]
            }
            EdgeKind::Member => [self.of(Count::Members, source), NO_COUNTER],
            EdgeKind::ListBlock => [self.of(Count::Subscribers, target), NO_COUNTER],
            _ => return None,
        };
        let other_end = if kind == EdgeKind::ListBlock { source } else { target };
        Some([filter::hash(other_end, counters[0]), counters[0], counters[1]])
    }
}

const NO_COUNTER: u64 = 0;

fn add(filter: &mut QuotientFilter, [_, counters @ ..]: [u64; 3], change: i64) {
    counters
        .into_iter()
        .filter(|&counter| counter != NO_COUNTER)
        .for_each(|counter| filter.add(counter, change));
}

pub struct Counts {
    keys: Keys,
    filter: RwLock<QuotientFilter>,
    /// The last entry counted; `None` until the first count is done.
    mark: watch::Sender<Option<Mark>>,
    recounts: mpsc::Sender<oneshot::Sender<()>>,
}

/// The task that keeps [`Counts`] up with the log.
pub struct Counter {
    counts: Arc<Counts>,
    recovery: Arc<Recovery>,
    path: PathBuf,
    recounts: mpsc::Receiver<oneshot::Sender<()>>,
    /// Waits for a recount. Dropping it unanswered tells it of a failure.
    asker: Option<oneshot::Sender<()>>,
    is_lost: bool,
    saved: Instant,
}

impl Counts {
    pub fn new(recovery: Arc<Recovery>, data_dir: &std::path::Path) -> (Arc<Self>, Counter) {
        let (sender, recounts) = mpsc::channel(1);
        let keys = Keys(recovery.log.store().identity().hash_seed);
        let counts = Arc::new(Self {
            keys,
            filter: QuotientFilter::new(FINGERPRINT_BITS).into(),
            mark: watch::Sender::default(),
            recounts: sender,
        });
        let (path, saved) = (data_dir.join("counts.snapshot"), Instant::now());
        (
            counts.clone(),
            Counter { counts, recovery, path, recounts, asker: None, is_lost: false, saved },
        )
    }

    /// Waits a little for the counts to reach the reader's position. `None` until the first count is done.
    pub async fn caught_up(&self, lister: &Lister<'_>) -> Option<()> {
        let (mut marks, position) = (self.mark.subscribe(), lister.position());
        let has_reached = |mark: &Option<Mark>| mark.is_some_and(|mark| mark.position >= position);
        let _ = tokio::time::timeout(PATIENCE, async { marks.wait_for(has_reached).await.is_ok() })
            .await;
        marks.borrow().map(drop)
    }

    pub async fn of(&self, count: Count, name: &str) -> u64 {
        self.filter.read().await.count(self.keys.of(count, name.as_bytes()))
    }

    /// Counts the store's rows afresh. False if that failed, and will be tried again.
    pub async fn recount(&self) -> bool {
        let (done, outcome) = oneshot::channel();
        let _ = self.recounts.send(done).await;
        outcome.await.is_ok()
    }

    async fn replace(&self, filter: QuotientFilter, mark: Mark) {
        let mut held = self.filter.write().await;
        *held = filter;
        self.mark.send_replace(Some(mark));
    }
}

impl Follower for Counter {
    const NAME: &str = "counting";
    const RETRY: Duration = Duration::from_secs(5);

    async fn step(&mut self) -> Result<bool> {
        let asker = self.asker.take().or_else(|| self.recounts.try_recv().ok());
        let from = (*self.counts.mark.borrow()).filter(|_| !self.is_lost && asker.is_none());
        match from {
            Some(mark) => self.is_lost = !self.follow(mark).await?,
            None => {
                anyhow::ensure!(self.recount().await?, "too much is being written");
                self.is_lost = false;
            }
        }
        if from.is_none() || self.saved.elapsed() > SAVE_INTERVAL {
            self.save().await;
            self.saved = Instant::now();
        }
        asker.map(|asker| asker.send(()));
        Ok(self.is_lost)
    }

    async fn called(&mut self) {
        self.asker = self.recounts.recv().await;
    }
}

impl Counter {
    /// Runs until `stop`, and then saves the counts. `head` is the position that the gate has reached.
    pub async fn run(
        mut self,
        head: watch::Receiver<Position>,
        stop: CancellationToken,
    ) -> Result<()> {
        if self.path.exists()
            && let Err(error) = self.load().await
        {
            match error.downcast_ref() {
                Some(OtherVersion { found, known }) if found < known => {
                    tracing::info!("upgrading the counts from the store's rows")
                }
                _ => tracing::warn!(
                    "the saved counts are not used, and the store is counted instead: {error:#}"
                ),
            }
        }
        let recovery = self.recovery.clone();
        stop.run_until_cancelled(keep_up(&mut self, &recovery, head, &stop)).await;
        self.save().await;
        Ok(())
    }

    /// False if the log no longer leads here from the counts, or is too far ahead.
    async fn follow(&self, mark: Mark) -> Result<bool> {
        let Some(window) = self.recovery.read(|rows| Window::read(rows, mark)).await? else {
            return Ok(false);
        };
        let mut filter = self.counts.filter.write().await;
        if !window.pairs.is_empty() {
            // The filter may have to grow, which takes seconds when it is large.
            tokio::task::block_in_place(|| {
                window
                    .pairs
                    .iter()
                    .for_each(|pair| pair.correct(&mut filter, self.counts.keys, pair.held_before));
            });
        }
        self.counts.mark.send_replace(Some(window.end));
        Ok(true)
    }

    /// False if too much was written meanwhile.
    async fn recount(&self) -> Result<bool> {
        let folder = self.path.parent().unwrap_or(&self.path).to_owned();
        let counting =
            self.recovery.read(|rows| recount::recount(rows.clone(), self.counts.keys, folder));
        let Some((filter, mark)) = counting.await? else { return Ok(false) };
        self.counts.replace(filter, mark).await;
        Ok(true)
    }

    async fn load(&self) -> Result<()> {
        let path = self.path.clone();
        let read = move || {
            FORMAT.load(&path, |input, _| input.value::<(Identity, Mark, QuotientFilter)>())
        };
        let (identity, mark, filter) = tokio::task::spawn_blocking(read).await??;
        anyhow::ensure!(
            identity == self.recovery.log.store().identity(),
            "they are from another store"
        );
        self.counts.replace(filter, mark).await;
        Ok(())
    }

    async fn save(&self) {
        let (counts, path, identity) =
            (self.counts.clone(), self.path.clone(), self.recovery.log.store().identity());
        let write = move || {
            let filter = counts.filter.blocking_read();
            let mark = *counts.mark.borrow();
            mark.map_or(Ok(()), |mark| {
                FORMAT.save(&path, |out| out.value(&(identity, mark, &*filter)), &[])
            })
        };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(write).await {
            tracing::error!("could not save the counts: {error:#}");
        }
    }
}
