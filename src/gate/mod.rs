//! Which filters are current, and whether they can be trusted.

mod build;
mod generations;
mod keeper;
mod keys;
mod layers;
mod lists;
mod multimap;
mod prefixes;
mod snapshot;
mod view;

use std::{
    path::PathBuf,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use arc_swap::ArcSwapOption;
use build::ScanProgress;
pub use keeper::Keeper;
use serde::Serialize;
use tokio::sync::{mpsc, oneshot, watch};
pub use view::{FilterSize, View};

use crate::{
    graph::Notes,
    store::{Entry, Position},
};

/// What the benchmarks need to make a gate larger than any store they could load.
pub mod parts {
    pub use super::{
        build::Scanned,
        generations::Generations,
        keys::Hasher,
        layers::{Base, Live},
        lists::{ListEdits, Lists},
        prefixes::{Prefixes, stem},
        snapshot::SnapshotFile,
    };
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Seal {
    /// Seal once the graph is large, and on request
    Auto,
    /// Use one-hash filters only
    Never,
}

#[derive(Clone, Debug)]
pub struct GateOptions {
    /// Holds the snapshot, and hashes spilled during a scan.
    pub data_dir: PathBuf,
    /// Without filters every lookup reads the store.
    pub enabled: bool,
    pub false_positive_rate: f64,
    pub sealed_false_positive_rate: f64,
    pub seal: Seal,
    /// Whether labelled subjects are gated too.
    pub labels: bool,
    pub max_staleness: Duration,
}

impl GateOptions {
    /// Sealing never makes the gate less accurate.
    fn rate(&self, is_sealed: bool) -> f64 {
        match is_sealed {
            true => self.sealed_false_positive_rate.min(self.false_positive_rate),
            false => self.false_positive_rate,
        }
    }
}

/// How the gate was last made ready, or how far that has got.
#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
pub struct WarmUp {
    /// `scan` or `snapshot`.
    pub from: &'static str,
    pub seconds: f64,
    /// From 0 to 1.
    pub progress: f64,
    pub keys: usize,
}

/// What the keeper reports.
struct Report {
    notes: Notes,
    warm_up_began: Instant,
    warmed_up: Option<WarmUp>,
    scan: Arc<ScanProgress>,
    rebuilds: u64,
}

enum Command {
    /// This process has just applied an entry.
    Applied(Arc<Entry>, oneshot::Sender<()>),
    Rebuild(oneshot::Sender<Result<(), String>>),
    /// The filters are known to lack an edge.
    Distrust,
}

/// The readers' side of the gate. A [`Keeper`] does all the changing.
pub struct Gate {
    view: ArcSwapOption<View>,
    /// Microseconds after `born` until which the log's head counts as confirmed.
    confirmed_until: AtomicU64,
    born: Instant,
    position: watch::Sender<Position>,
    report: Mutex<Report>,
    commands: mpsc::Sender<Command>,
    enabled: bool,
}

impl Gate {
    /// The filters, unless they are not built yet or may be out of date.
    #[inline]
    pub fn trusted(&self) -> Option<Arc<View>> {
        // In this order: the deadline vouches only for views published before it was set.
        self.is_confirmed().then(|| self.view.load_full()).flatten()
    }

    pub fn is_ready(&self) -> bool {
        self.is_confirmed() && (!self.enabled || self.view.load().is_some())
    }

    /// The last entry known to be applied. The store, and a trusted view got after this call, are
    /// at least this fresh.
    pub fn position(&self) -> Position {
        *self.position.borrow()
    }

    pub fn positions(&self) -> watch::Receiver<Position> {
        self.position.subscribe()
    }

    pub async fn reached(&self, position: Position) {
        let _ = self.position.subscribe().wait_for(|known| *known >= position).await;
    }

    /// Takes in an entry that this process has just applied, sparing a read of the log.
    pub async fn applied(&self, entry: Arc<Entry>) {
        let (done, taken_in) = oneshot::channel();
        let _ = self.commands.send(Command::Applied(entry, done)).await;
        let _ = taken_in.await;
    }

    /// Scans the store afresh, seals the result and saves the snapshot.
    pub async fn rebuild(&self) -> Result<(), String> {
        let (done, outcome) = oneshot::channel();
        let _ = self.commands.send(Command::Rebuild(done)).await;
        outcome.await.unwrap_or_else(|_| Err("the service is stopping".into()))
    }

    /// Sends lookups to the store until the filters have been rebuilt.
    pub async fn distrust(&self) {
        let _ = self.commands.send(Command::Distrust).await;
    }

    pub fn size(&self) -> FilterSize {
        self.view.load().as_ref().map(|view| view.size()).unwrap_or_default()
    }

    /// The store's notes as of [`Gate::position`].
    pub fn notes(&self) -> Notes {
        self.report().notes.clone()
    }

    pub fn rebuilds(&self) -> u64 {
        self.report().rebuilds
    }

    pub fn warm_up(&self) -> WarmUp {
        let report = self.report();
        let ScanProgress { keys, ranges_done, ranges } = &*report.scan;
        let [keys, done, all] =
            [keys, ranges_done, ranges].map(|count| count.load(Ordering::Relaxed));
        report.warmed_up.clone().unwrap_or(WarmUp {
            from: "scan",
            seconds: report.warm_up_began.elapsed().as_secs_f64(),
            progress: done as f64 / (all + 1) as f64,
            keys,
        })
    }

    #[inline]
    fn is_confirmed(&self) -> bool {
        self.micros(Instant::now()) < self.confirmed_until.load(Ordering::Acquire)
    }

    #[inline]
    fn micros(&self, instant: Instant) -> u64 {
        (instant - self.born).as_micros() as u64
    }

    fn report(&self) -> MutexGuard<'_, Report> {
        self.report.lock().expect("never held across a panic")
    }
}
