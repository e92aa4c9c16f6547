//! How many accounts each account blocks and is blocked by, from memory. Never used for a check.

mod recount;
mod window;

use std::{
    path::PathBuf,
    sync::{Arc, RwLock},
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;
use window::Window;

use crate::{
    checked_file::Format,
    filter::{self, quotient::QuotientFilter},
    store::{Identity, Mark, Position, Store},
};

/// At 60 million counters, one in a thousand shares its fingerprint with another.
pub const FINGERPRINT_BITS: u32 = 36;
const FORMAT: Format = Format { magic: b"BSIEVECT", version: 1 };
const SAVE_INTERVAL: Duration = Duration::from_secs(600);
const RETRY: Duration = Duration::from_secs(5);
/// How long a request waits for the counts to catch up before it takes them as they are.
const PATIENCE: Duration = Duration::from_secs(1);

/// The filter's keys for an account's two counts.
#[derive(Clone, Copy)]
struct Keys(u64);

impl Keys {
    fn blocking(self, did: &[u8]) -> u64 {
        filter::hash(did, self.0)
    }

    fn blocked_by(self, did: &[u8]) -> u64 {
        filter::hash(did, !self.0)
    }
}

pub struct Counts {
    keys: Keys,
    /// `None` until the first count is done.
    filter: RwLock<Option<QuotientFilter>>,
    mark: watch::Sender<Mark>,
    recounts: mpsc::Sender<oneshot::Sender<()>>,
}

/// The task that keeps [`Counts`] up with the log.
pub struct Counter {
    counts: Arc<Counts>,
    store: Arc<dyn Store>,
    path: PathBuf,
    recounts: mpsc::Receiver<oneshot::Sender<()>>,
}

impl Counts {
    pub fn new(store: Arc<dyn Store>, data_dir: &std::path::Path) -> (Arc<Self>, Counter) {
        let (sender, recounts) = mpsc::channel(1);
        let keys = Keys(store.identity().hash_seed);
        let counts = Arc::new(Self {
            keys,
            filter: RwLock::default(),
            mark: watch::Sender::default(),
            recounts: sender,
        });
        (
            counts.clone(),
            Counter { counts, store, path: data_dir.join("counts.snapshot"), recounts },
        )
    }

    /// The accounts that `did` blocks and is blocked by, as of about `position`.
    pub async fn of(&self, did: &str, position: Position) -> Option<(u64, u64)> {
        let _ = tokio::time::timeout(PATIENCE, async {
            self.mark
                .subscribe()
                .wait_for(|mark| mark.position >= position && self.is_ready())
                .await
                .is_ok()
        })
        .await;
        let (filter, did) = (self.filter.read().ok()?, did.as_bytes());
        filter.as_ref().map(|filter| {
            (filter.count(self.keys.blocking(did)), filter.count(self.keys.blocked_by(did)))
        })
    }

    /// Counts the store's rows afresh. False if that failed, and will be tried again.
    pub async fn recount(&self) -> bool {
        let (done, outcome) = oneshot::channel();
        let _ = self.recounts.send(done).await;
        outcome.await.is_ok()
    }

    fn is_ready(&self) -> bool {
        self.filter.read().is_ok_and(|filter| filter.is_some())
    }

    fn replace(&self, filter: QuotientFilter, mark: Mark) {
        *self.filter.write().expect("an update panicked") = Some(filter);
        self.mark.send_replace(mark);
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
            tracing::warn!(
                "the saved counts are not used, and the store is counted instead: {error:#}"
            );
        }
        stop.run_until_cancelled(self.keep_up(head)).await.transpose()?;
        self.save().await;
        Ok(())
    }

    async fn keep_up(&mut self, mut head: watch::Receiver<Position>) -> Result<()> {
        let (mut is_lost, mut asker, mut saved) =
            (!self.counts.is_ready(), None::<oneshot::Sender<()>>, Instant::now());
        loop {
            head.mark_unchanged();
            let outcome = if is_lost { self.recount().await } else { self.follow().await };
            match outcome {
                Ok(true) => {
                    if std::mem::take(&mut is_lost) || saved.elapsed() > SAVE_INTERVAL {
                        self.save().await;
                        saved = Instant::now();
                    }
                    asker.take().map(|asker| asker.send(()));
                    tokio::select! {
                        changed = head.changed() => changed?,
                        Some(asking) = self.recounts.recv() => (is_lost, asker) = (true, Some(asking)),
                    }
                }
                // Too much is being written to keep up with; count once it is over.
                Ok(false) => {
                    tokio::time::sleep(if std::mem::replace(&mut is_lost, true) {
                        RETRY
                    } else {
                        Duration::ZERO
                    })
                    .await;
                    asker = None;
                }
                Err(error) => {
                    tracing::warn!("the counts are falling behind: {error:#}");
                    asker = None;
                    tokio::time::sleep(RETRY).await;
                }
            }
        }
    }

    /// False if the log no longer leads here from the counts, or is too far ahead.
    async fn follow(&self) -> Result<bool> {
        let mark = *self.counts.mark.borrow();
        let Some(window) = Window::read(&self.store, mark).await? else { return Ok(false) };
        if let Some(filter) = &mut *self.counts.filter.write().expect("an update panicked") {
            for pair in &window.pairs {
                pair.correct(filter, self.counts.keys, pair.held_before);
            }
        }
        self.counts.mark.send_replace(window.end);
        Ok(true)
    }

    async fn recount(&self) -> Result<bool> {
        let folder = self.path.parent().unwrap_or(&self.path).to_owned();
        // A task of its own, so that the filter is filled off this one's thread of control.
        let counting = tokio::spawn(recount::recount(self.store.clone(), self.counts.keys, folder));
        let counted = tokio_util::task::AbortOnDropHandle::new(counting).await??;
        Ok(counted.map(|(filter, mark)| self.counts.replace(filter, mark)).is_some())
    }

    async fn load(&self) -> Result<()> {
        let path = self.path.clone();
        let read = move || {
            FORMAT.load(&path, |input, _| input.value::<(Identity, Mark, QuotientFilter)>())
        };
        let (identity, mark, filter) = tokio::task::spawn_blocking(read).await??;
        anyhow::ensure!(identity == self.store.identity(), "they are from another store");
        self.counts.replace(filter, mark);
        Ok(())
    }

    async fn save(&self) {
        let (counts, path, identity) =
            (self.counts.clone(), self.path.clone(), self.store.identity());
        let write = move || match &*counts.filter.read().expect("an update panicked") {
            Some(filter) => {
                FORMAT.save(&path, |out| out.value(&(identity, *counts.mark.borrow(), filter)), &[])
            }
            None => Ok(()),
        };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(write).await {
            tracing::error!("could not save the counts: {error:#}");
        }
    }
}
