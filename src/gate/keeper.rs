//! The one task that changes the gate: it follows the log, starts scans and swaps generations.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use arc_swap::ArcSwapOption;
use futures_util::future::OptionFuture;
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::JoinHandle,
    time::MissedTickBehavior,
};
use tokio_util::sync::CancellationToken;

use super::{
    Command, Gate, GateOptions, Report, Seal, WarmUp,
    build::{Build, ScanProgress, Scanned},
    generations::Generations,
    keys::Hasher,
    layers::Live,
    snapshot::SnapshotFile,
};
use crate::{
    graph::Change,
    log::{Following, Log, UNSYNCED_SPAN},
    store::{Entry, Head, Mark, Store, StoreError},
};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const SNAPSHOT_INTERVAL: Duration = Duration::from_secs(600);
const SCAN_RETRY: Duration = Duration::from_secs(5);
/// A rebuild is due once inserts and deletes reach this, and a share of the base.
const LEAST_CHURN: usize = 80_000;
/// Each instance draws its own fraction, or replicas would all scan the store at the same moment.
const CHURN_FRACTIONS: std::ops::Range<usize> = 64..128;
/// An entry this large means a bulk load, during which a new base would be out of date at once.
const BULK_CHANGES: usize = 500;
const CALM_AFTER_BULK: Duration = Duration::from_secs(3);

type Waiter = oneshot::Sender<Result<(), String>>;

pub struct Keeper {
    gate: Arc<Gate>,
    commands: mpsc::Receiver<Command>,
    store: Arc<dyn Store>,
    log: Log,
    snapshot: SnapshotFile,
    generations: Generations,
    scan: Option<oneshot::Receiver<anyhow::Result<Scanned>>>,
    /// Callers waiting for the running scan, and for one that starts after they asked.
    waiting: Vec<Waiter>,
    waiting_for_next: Vec<Waiter>,
    no_scan_before: Instant,
    saving: Option<JoinHandle<()>>,
    saved: (Mark, Instant),
    /// Whether the last attempt to reach the store failed, so that an outage is logged once.
    is_cut_off: bool,
    /// Whether the store may have crashed since the last scan began.
    may_lack_rows: bool,
    scan_began: Instant,
    churn_fraction: usize,
}

impl Keeper {
    /// Loads the snapshot if there is one. The gate is not trusted until [`Keeper::run`] has
    /// brought it up to the log's head.
    pub async fn open(
        store: Arc<dyn Store>,
        options: GateOptions,
    ) -> anyhow::Result<(Arc<Gate>, Self)> {
        let born = Instant::now();
        let (head, notes) = (store.head().await?, store.notes().await?);
        let snapshot = SnapshotFile { options, identity: store.identity() };
        let file = snapshot.clone();
        let view =
            tokio::task::spawn_blocking(move || file.options.enabled.then(|| file.load())?).await?;
        let mark = view.as_ref().map_or(head.mark, |view| view.mark);

        let (sender, commands) = mpsc::channel(16);
        let report = Report {
            notes,
            warm_up_began: born,
            warmed_up: None,
            scan: Arc::default(),
            rebuilds: 0,
        };
        let gate = Arc::new(Gate {
            view: ArcSwapOption::empty(),
            confirmed_until: AtomicU64::new(0),
            born,
            position: watch::Sender::new(head.mark.position),
            report: Mutex::new(report),
            commands: sender,
            enabled: snapshot.options.enabled,
        });
        let keeper = Self {
            gate: gate.clone(),
            commands,
            log: Log::new(store.clone()),
            generations: Generations::new(Hasher { seed: store.identity().hash_seed }, mark, view),
            store,
            snapshot,
            scan: None,
            waiting: Vec::new(),
            waiting_for_next: Vec::new(),
            no_scan_before: born,
            saving: None,
            saved: (mark, born),
            is_cut_off: false,
            may_lack_rows: true,
            scan_began: born,
            churn_fraction: fastrand::usize(CHURN_FRACTIONS),
        };
        Ok((gate, keeper))
    }

    /// Runs until `stop`, and then saves the snapshot.
    pub async fn run(mut self, stop: CancellationToken) -> anyhow::Result<()> {
        let mut poll =
            tokio::time::interval(POLL_INTERVAL.min(self.snapshot.options.max_staleness / 4));
        poll.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.poll().await?;
        loop {
            self.start_scan_if_due();
            tokio::select! {
                Some(command) = self.commands.recv() => self.obey(command).await?,
                Some(scanned) = OptionFuture::from(self.scan.as_mut()) => self.finish_scan(scanned?).await,
                _ = poll.tick() => self.poll().await?,
                () = stop.cancelled() => break,
            }
            if self.saved.1.elapsed() > SNAPSHOT_INTERVAL && self.saved.0 != self.generations.mark {
                self.save(Vec::new());
            }
        }
        if self.saved.0 != self.generations.mark {
            self.save(Vec::new());
        }
        OptionFuture::from(self.saving).await.transpose()?;
        Ok(())
    }

    async fn obey(&mut self, command: Command) -> Result<(), StoreError> {
        match command {
            Command::Applied(entry, _done_when_dropped) => {
                if entry.follows(self.generations.mark) {
                    self.take_in(&[&entry]);
                } else if entry.mark != self.generations.mark {
                    self.poll().await?;
                }
            }
            Command::Rebuild(waiter) if self.gate.enabled => self.waiting_for_next.push(waiter),
            Command::Rebuild(waiter) => _ = waiter.send(Err("the gate is turned off".into())),
            Command::Distrust => {
                self.start_over(self.generations.mark, "an audit found an edge missing").await
            }
        }
        Ok(())
    }

    /// Fails only if the store is beyond retrying.
    async fn poll(&mut self) -> Result<(), StoreError> {
        let outcome = self.catch_up().await;
        self.may_lack_rows |= outcome.is_err();
        match (&outcome, std::mem::replace(&mut self.is_cut_off, outcome.is_err())) {
            (Err(StoreError::Unusable(_)), _) => return outcome,
            (Err(error), false) => {
                tracing::warn!(%error, "cannot follow the change log");
                // A crash now could take rows from before the scan began, which only it would bring.
                if self.scan_began.elapsed() < UNSYNCED_SPAN && self.scan.take().is_some() {
                    self.generations.abandon_scan();
                    self.waiting_for_next.append(&mut self.waiting);
                }
            }
            (Ok(()), true) => tracing::info!("following the change log again"),
            _ => {}
        }
        Ok(())
    }

    async fn catch_up(&mut self) -> Result<(), StoreError> {
        let asked = Instant::now();
        let head: Head = self.store.head().await?;
        loop {
            match self.log.follow(self.generations.mark, &head).await? {
                Following::UpToDate => break,
                Following::Entries(entries) => self.take_in(&entries.iter().collect::<Vec<_>>()),
                Following::Lost(reason) => {
                    self.gate.view.store(None);
                    let notes = self.store.notes().await?;
                    self.gate.report().notes = notes;
                    self.start_over(head.mark, reason).await;
                }
            }
        }
        if self.gate.view.load().is_none() && self.generations.current.is_some() {
            self.publish();
            self.warmed_up("snapshot");
        }
        let until = self.gate.micros(asked + self.snapshot.options.max_staleness);
        self.gate.confirmed_until.store(until, Ordering::Release);
        Ok(())
    }

    fn take_in(&mut self, entries: &[&Entry]) {
        for entry in entries {
            self.generations.insert(entry);
            if entry.changes.len() >= BULK_CHANGES && self.generations.current.is_some() {
                self.no_scan_before = Instant::now() + CALM_AFTER_BULK;
            }
        }
        // A loaded snapshot stays unpublished until it has caught up.
        if self.gate.view.load().is_some() {
            self.publish();
        }
        let position = self.generations.mark.position;
        self.gate.position.send_modify(|known| *known = position.max(*known));
        let notes = &mut self.gate.report().notes;
        for change in entries.iter().flat_map(|entry| &entry.changes) {
            if let Change::Note { name, note } = change {
                notes.insert(name.clone(), note.clone());
            }
        }
    }

    fn publish(&self) {
        self.gate.view.store(self.generations.current.clone().map(Arc::new));
    }

    /// Forgets everything, including any scan under way, and follows the log from `mark`.
    async fn start_over(&mut self, mark: Mark, reason: &str) {
        tracing::warn!(
            "the gate is in doubt, so lookups read the store until it is rebuilt: {reason}"
        );
        self.generations =
            Generations::new(Hasher { seed: self.store.identity().hash_seed }, mark, None);
        self.publish();
        self.gate.position.send_replace(mark.position);
        (self.scan, self.may_lack_rows) = (None, true);
        self.waiting_for_next.append(&mut self.waiting);
        self.no_scan_before = Instant::now();
        OptionFuture::from(self.saving.take()).await;
        self.snapshot.set_aside(reason);
        let mut report = self.gate.report();
        if report.warmed_up.take().is_some() {
            report.warm_up_began = Instant::now();
        }
    }

    fn start_scan_if_due(&mut self) {
        let current = self.generations.current.as_ref();
        let is_asked_for = !self.waiting_for_next.is_empty();
        let is_worn = current.is_none_or(|view| {
            let churn = view.live.tally.keys + view.live.tally.stale_keys;
            churn >= LEAST_CHURN.max(view.base_keys / self.churn_fraction)
        });
        let is_due = is_asked_for || is_worn && Instant::now() >= self.no_scan_before;
        if !is_due || self.scan.is_some() || !self.gate.enabled {
            return;
        }
        let options = self.snapshot.options.clone();
        let keys = current.map_or(0, |view| view.base_keys + view.live.tally.keys);
        let was_sealed = current.is_some_and(|view| view.size().sealed_bytes > 0);
        let progress = Arc::<ScanProgress>::default();
        self.gate.report().scan = progress.clone();
        self.waiting = std::mem::take(&mut self.waiting_for_next);
        let build = Build {
            store: self.store.clone(),
            progress,
            redo_first: std::mem::take(&mut self.may_lack_rows) && self.store.is_shared(),
            force_seal: is_asked_for || was_sealed,
            in_background: self.gate.view.load().is_some(),
            options,
        };
        // Whether the base will be sealed is not known yet, so take the stricter budget.
        self.generations
            .begin_scan(Live::new(keys, build.options.rate(build.options.seal == Seal::Auto)));
        (self.scan, self.scan_began) = (Some(build.start()), Instant::now());
    }

    /// A scan can miss both halves of an entry that replaces one record with another. So every
    /// entry whose rows it may have met is taken in before its result is used.
    async fn overtake_scan(&mut self) -> Result<(), StoreError> {
        self.log.settled_head().await?;
        self.catch_up().await
    }

    async fn finish_scan(&mut self, scanned: anyhow::Result<Scanned>) {
        let overtaken = self.overtake_scan().await;
        if self.scan.take().is_none() {
            // Catching up found the log broken, and started over.
            return;
        }
        let waiting = std::mem::take(&mut self.waiting);
        match overtaken.map_err(Into::into).and(scanned) {
            Ok(scanned) => {
                self.generations.finish_scan(scanned);
                self.publish();
                let is_first = self.gate.report().warmed_up.is_none();
                if is_first {
                    self.warmed_up("scan");
                } else {
                    self.gate.report().rebuilds += 1;
                    tracing::info!(keys = self.gate.size().keys, "the gate was rebuilt");
                }
                self.save(waiting);
            }
            Err(error) => {
                tracing::error!("the scan failed and will be tried again: {error:#}");
                self.generations.abandon_scan();
                self.may_lack_rows = true;
                self.no_scan_before = Instant::now() + SCAN_RETRY;
                waiting.into_iter().for_each(|waiter| _ = waiter.send(Err(format!("{error:#}"))));
            }
        }
    }

    fn warmed_up(&self, from: &'static str) {
        let keys = self.gate.size().keys;
        let mut report = self.gate.report();
        let seconds = report.warm_up_began.elapsed().as_secs_f64();
        tracing::info!(from, keys, "the gate is warm after {seconds:.2} s");
        report.warmed_up = Some(WarmUp { from, seconds, progress: 1.0, keys });
    }

    /// Saves in the background, after any earlier save.
    fn save(&mut self, waiting: Vec<Waiter>) {
        let Some(view) = self.gate.view.load_full() else { return };
        self.saved = (view.mark, Instant::now());
        let (earlier, file) = (self.saving.take(), self.snapshot.clone());
        self.saving = Some(tokio::spawn(async move {
            OptionFuture::from(earlier).await;
            let saved = tokio::task::spawn_blocking(move || file.save(&view)).await;
            let outcome = saved.unwrap_or_else(|panic| Err(panic.into())).map_err(|error| {
                tracing::error!("could not save the snapshot; the next start may scan: {error:#}");
                format!("the gate was rebuilt, but its snapshot could not be saved: {error:#}")
            });
            waiting.into_iter().for_each(|waiter| _ = waiter.send(outcome.clone()));
        }));
    }
}
