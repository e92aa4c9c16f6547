//! The readers' side of the gate, and the messages by which they reach its tasks.

use std::sync::{Arc, Mutex, MutexGuard, atomic::Ordering};

use arc_swap::ArcSwapOption;
use serde::Serialize;
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::{
    build::ScanProgress,
    found::Scanned,
    generations::Generations,
    layers::Live,
    memory::Memory,
    view::{FilterSize, View},
};
use crate::store::Entry;

/// How the gate was last made ready, or how far that has got.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct WarmUp {
    /// `scan`, `snapshot` or `published`.
    pub from: &'static str,
    pub seconds: f64,
    /// From 0 to 1.
    pub progress: f64,
    pub keys: usize,
}

/// What the gate's tasks report.
pub(super) struct Report {
    pub warm_up_began: Instant,
    pub warmed_up: Option<WarmUp>,
    /// Whether a loaded snapshot has yet to catch up with the log, or be found wanting.
    pub awaits_snapshot: bool,
    pub scan: Arc<ScanProgress>,
    pub rebuilds: u64,
    /// Rises whenever the base is replaced or lost.
    pub generations: u64,
    /// Set from when an audit finds an edge missing, which any other gate may lack too, until a scan.
    pub needs_scan: bool,
    /// When the last entry came that was large enough to be part of a load.
    pub last_load: Option<Instant>,
}

/// What the keeper is asked to do. It answers by dropping the sender that comes with each.
pub(super) enum Command {
    /// Catch up with the log.
    Poll,
    /// This process has just applied an entry.
    Applied(Arc<Entry>),
    /// From now on keep a second copy of every key, in these layers, for a scan that is to begin.
    /// The ticket closes if the gate starts over meanwhile.
    BeginScan(Live, oneshot::Sender<()>),
    /// The scan's result, if it has one, and where to say that it was swapped in.
    EndScan(Option<(Scanned, oneshot::Sender<()>)>),
    /// Swap in a generation from the place named, and say so if the log leads from it to here.
    Adopt(Box<Generations>, &'static str, oneshot::Sender<()>),
    /// The filters are known to lack an edge.
    Distrust,
}

/// Waits for a rebuild and its snapshot.
pub(super) type Waiter = oneshot::Sender<Result<(), String>>;

pub struct Gate {
    pub(super) view: ArcSwapOption<View>,
    pub memory: Memory,
    report: Mutex<Report>,
    commands: mpsc::Sender<(Command, oneshot::Sender<()>)>,
    rebuilds: mpsc::Sender<Waiter>,
    pub(super) enabled: bool,
}

pub(super) type Commands = mpsc::Receiver<(Command, oneshot::Sender<()>)>;

impl Gate {
    pub(super) fn new(enabled: bool) -> (Arc<Self>, Commands, mpsc::Receiver<Waiter>) {
        let (born, commands, rebuilds) = (Instant::now(), mpsc::channel(16), mpsc::channel(16));
        let report = Report {
            warm_up_began: born,
            warmed_up: None,
            awaits_snapshot: false,
            scan: Arc::default(),
            rebuilds: 0,
            generations: 0,
            needs_scan: false,
            last_load: None,
        };
        let gate = Self {
            view: ArcSwapOption::empty(),
            memory: Memory::default(),
            report: Mutex::new(report),
            commands: commands.0,
            rebuilds: rebuilds.0,
            enabled,
        };
        (Arc::new(gate), commands.1, rebuilds.1)
    }

    /// The filters, if they are built. They may be out of date: see [`crate::coverage`].
    #[inline]
    pub fn view(&self) -> Option<Arc<View>> {
        self.view.load_full()
    }

    /// Whether it is built, or is never going to be.
    pub fn is_warm(&self) -> bool {
        !self.enabled || self.view.load().is_some()
    }

    /// Takes in an entry that this process has just applied, sparing a read of the log.
    pub async fn applied(&self, entry: Arc<Entry>) {
        self.command(Command::Applied(entry)).await;
    }

    /// Follows the log to its head now, rather than at the next poll.
    pub async fn catch_up(&self) {
        self.command(Command::Poll).await;
    }

    /// Scans the store afresh, seals the result and saves the snapshot.
    pub async fn rebuild(&self) -> Result<(), String> {
        if !self.enabled {
            return Err("the gate is turned off".into());
        }
        let (done, outcome) = oneshot::channel();
        let _ = self.rebuilds.send(done).await;
        outcome.await.unwrap_or_else(|_| Err("the service is stopping".into()))
    }

    /// Sends lookups to the store until the filters have been rebuilt.
    pub async fn distrust(&self) {
        self.command(Command::Distrust).await;
    }

    pub fn size(&self) -> FilterSize {
        self.view.load().as_ref().map(|view| view.size()).unwrap_or_default()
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

    /// Returns once the keeper has done it.
    pub(super) async fn command(&self, command: Command) {
        let (done, dropped) = oneshot::channel();
        let _ = self.commands.send((command, done)).await;
        let _ = dropped.await;
    }

    pub(super) fn report(&self) -> MutexGuard<'_, Report> {
        self.report.lock().expect("never held across a panic")
    }
}
