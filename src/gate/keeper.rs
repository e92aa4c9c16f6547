//! The one task that changes the gate: it follows the log and swaps generations, one command at a
//! time. It has no timers and starts nothing.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::{
    found::Scanned,
    generations::Generations,
    handle::{Command, Commands, Gate, WarmUp},
    keys::Hasher,
    layers::Live,
    saver::Request,
    view::View,
};
use crate::{
    graph::{Change, Load, Note, Notes},
    log::{Log, Mirror, Recovery, Replayed},
    store::{Entry, Head, Mark, StoreError},
};

/// An entry this large is part of a load.
const LOAD_CHANGES: usize = 500;

pub struct Keeper {
    gate: Arc<Gate>,
    mirror: Arc<Mirror>,
    commands: Commands,
    recovery: Arc<Recovery>,
    log: Log,
    saver: mpsc::UnboundedSender<Request>,
    max_staleness: Duration,
    generations: Generations,
    /// Held while a scan's draft is being kept.
    ticket: Option<oneshot::Sender<()>>,
    /// Whether the notes must be read whole, because the log does not lead from those that we have.
    lacks_notes: bool,
    /// Notes that were read whole, until the gate holds the records that they speak of.
    early_notes: Option<Notes>,
    /// Whether the last attempt to reach the store failed, so that an outage is logged once.
    is_cut_off: bool,
}

/// What the gate's other tasks ask of the keeper.
#[derive(Clone)]
pub struct KeeperHandle(pub Arc<Gate>);

impl KeeperHandle {
    pub async fn poll(&self) {
        self.0.catch_up().await;
    }

    /// Call before a scan reads its first row. The ticket closes if its result is no longer wanted.
    pub async fn begin_scan(&self, live: Live) -> oneshot::Receiver<()> {
        let (held, ticket) = oneshot::channel();
        self.0.command(Command::BeginScan(live, held)).await;
        ticket
    }

    /// Whether the scan's result was swapped in.
    pub async fn end_scan(&self, scanned: Option<Scanned>) -> bool {
        let (swapped, outcome) = oneshot::channel();
        self.0.command(Command::EndScan(scanned.map(|scanned| (scanned, swapped)))).await;
        outcome.await.is_ok()
    }

    /// Whether it was swapped in.
    pub(super) async fn adopt(&self, candidate: Generations) -> bool {
        let (swapped, outcome) = oneshot::channel();
        self.0.command(Command::Adopt(candidate.into(), "published", swapped)).await;
        outcome.await.is_ok()
    }
}

impl Keeper {
    /// `view` is a snapshot to follow the log from; without one, it is followed from `head`.
    pub(super) fn new(
        (gate, commands): (Arc<Gate>, Commands),
        (recovery, mirror): (Arc<Recovery>, Arc<Mirror>),
        saver: mpsc::UnboundedSender<Request>,
        max_staleness: Duration,
        (head, view): (Mark, Option<View>),
    ) -> Self {
        let mark = view.as_ref().map_or(head, |view| view.mark);
        mirror.position.send_replace(head.position);
        gate.report().awaits_snapshot = view.is_some();
        Self {
            gate,
            mirror,
            commands,
            log: recovery.log.clone(),
            generations: Generations::new(
                Hasher { seed: recovery.log.store().identity().hash_seed },
                mark,
                view,
            ),
            recovery,
            saver,
            max_staleness,
            ticket: None,
            lacks_notes: true,
            early_notes: None,
            is_cut_off: false,
        }
    }

    /// A keeper with none of the gate's other tasks, for an empty store.
    pub fn alone(recovery: Arc<Recovery>, mirror: Arc<Mirror>) -> (KeeperHandle, Self) {
        let ((gate, commands, _), (saver, _)) = (Gate::new(true), mpsc::unbounded_channel());
        let (parts, hour) = ((gate.clone(), commands), Duration::from_secs(3600));
        (KeeperHandle(gate), Self::new(parts, (recovery, mirror), saver, hour, Default::default()))
    }

    /// Fails only if the store is beyond retrying.
    pub async fn run(mut self) -> Result<(), StoreError> {
        while let Some((command, _done_when_dropped)) = self.commands.recv().await {
            match command {
                Command::Applied(entry) if entry.follows(self.generations.mark) => {
                    self.take_in(&entry)
                }
                Command::Applied(entry) if entry.mark == self.generations.mark => {}
                Command::Applied(_) | Command::Poll => self.poll().await?,
                Command::BeginScan(live, ticket) => {
                    self.generations.begin_scan(live);
                    self.ticket = Some(ticket);
                }
                Command::EndScan(scanned) => match (self.ticket.take(), scanned) {
                    (Some(_), Some((scanned, swapped))) => {
                        self.generations.finish_scan(scanned);
                        self.gate.report().needs_scan = false;
                        self.swapped("scan");
                        let _ = swapped.send(());
                    }
                    _ => self.generations.abandon_scan(),
                },
                Command::Adopt(mut candidate, from, swapped) => {
                    self.poll().await?;
                    let here = Head { mark: self.generations.mark, ..Head::default() };
                    if matches!(candidate.catch_up(&self.log, &here).await, Ok(true))
                        && candidate.mark == here.mark
                    {
                        (self.generations, self.ticket) = (*candidate, None);
                        self.swapped(from);
                        let _ = self.saver.send(Request::Save(Vec::new()));
                        let _ = swapped.send(());
                    }
                }
                Command::Distrust => {
                    self.gate.report().needs_scan = true;
                    self.start_over(self.generations.mark, Some("an audit found an edge missing"));
                }
            }
        }
        Ok(())
    }

    async fn poll(&mut self) -> Result<(), StoreError> {
        let outcome = self.catch_up().await;
        match (&outcome, std::mem::replace(&mut self.is_cut_off, outcome.is_err())) {
            (Err(StoreError::Unusable(_)), _) => return outcome,
            (Err(error), false) => tracing::warn!(%error, "cannot follow the change log"),
            (Ok(()), true) => tracing::info!("following the change log again"),
            _ => {}
        }
        Ok(())
    }

    async fn catch_up(&mut self) -> Result<(), StoreError> {
        let (asked, was_whole) = (Instant::now(), self.recovery.is_whole());
        // Before the head, so that they are from no entry beyond the one after it.
        self.early_notes = match self.lacks_notes && was_whole {
            true => Some(self.log.notes().await?),
            false => None,
        };
        let head = self.recovery.head().await?;
        // While rows may be missing so may the latest head, and the latest notes.
        let is_sound = was_whole && self.recovery.is_whole();
        let (log, mut mark) = (self.log.clone(), self.generations.mark);
        let take_in = |entry: &Entry| {
            self.take_in(entry);
            true
        };
        if let Replayed::Lost(reason) = log.replay(&mut mark, &head, take_in).await? {
            // After a restore, the cursors that we hold claim more than the store has.
            self.amend_notes(|notes| notes.retain(|_, note| note.is_internal()));
            self.start_over(head.mark, Some(reason));
            (self.lacks_notes, self.early_notes) = (true, None);
        }
        if self.gate.view.load().is_none() && self.generations.current.is_some() {
            self.expose();
            self.warmed_up("snapshot");
        }
        if let Some(notes) = self.early_notes.take().filter(|_| is_sound)
            && !self.log.has_written_ahead(self.generations.mark, &notes).await?
        {
            self.amend_notes(|held| *held = notes);
            self.lacks_notes = false;
        }
        if is_sound && !self.lacks_notes && Load::fence(&self.mirror.notes()).is_none() {
            self.mirror.confirm(asked, self.max_staleness);
        }
        Ok(())
    }

    fn take_in(&mut self, entry: &Entry) {
        if entry.load().is_some() {
            self.mirror.revoke();
        }
        self.take_in_notes(entry, Note::is_internal);
        self.gate.memory.forget(self.generations.hasher, entry);
        match entry.ends_a_load() {
            true => self.start_over(entry.mark, None),
            false => self.generations.insert(entry),
        }
        // A loaded snapshot stays out of sight until it has caught up.
        if self.gate.view.load().is_some() {
            self.expose();
        }
        let position = self.generations.mark.position;
        self.mirror.position.send_modify(|known| *known = position.max(*known));
        if entry.changes.len() >= LOAD_CHANGES {
            self.gate.report().last_load = Some(Instant::now());
        }
        // Last, so that no cursor or coverage is claimed before its records can be found.
        self.take_in_notes(entry, |note| !note.is_internal());
    }

    fn amend_notes(&self, change: impl FnOnce(&mut Notes)) {
        if self.mirror.amend_notes(change) {
            self.gate.memory.clear();
        }
    }

    fn take_in_notes(&mut self, entry: &Entry, is_wanted: impl Fn(&Note) -> bool) {
        for change in &entry.changes {
            if let Change::Note { name, note } = change
                && is_wanted(note)
            {
                let amend = |notes: &mut Notes| _ = notes.insert(name.clone(), note.clone());
                self.early_notes.iter_mut().for_each(amend);
                self.amend_notes(amend);
            }
        }
    }

    fn expose(&self) {
        self.gate.view.store(self.generations.current.clone().map(Arc::new));
    }

    fn swapped(&self, from: &'static str) {
        // A rebuild is also how rows that were written behind the log's back are noticed.
        self.gate.memory.clear();
        self.expose();
        self.gate.report().generations += 1;
        let is_first = self.gate.report().warmed_up.is_none();
        if is_first {
            self.warmed_up(from);
        } else {
            self.gate.report().rebuilds += 1;
            tracing::info!(from, keys = self.gate.size().keys, "the gate was rebuilt");
        }
    }

    /// Forgets everything, including any scan under way, and follows the log from `mark`. With no
    /// `doubt`, that is the ordinary end of a load.
    fn start_over(&mut self, mark: Mark, doubt: Option<&'static str>) {
        if let Some(reason) = doubt {
            tracing::warn!(
                "the gate is in doubt, so lookups read the store until it is rebuilt: {reason}"
            );
        }
        self.generations = Generations::new(self.generations.hasher, mark, None);
        self.expose();
        self.gate.memory.clear();
        self.mirror.position.send_replace(mark.position);
        self.ticket = None;
        let _ = self.saver.send(Request::SetAside(doubt));
        let mut report = self.gate.report();
        (report.awaits_snapshot, report.generations) = (false, report.generations + 1);
        if report.warmed_up.take().is_some() {
            report.warm_up_began = Instant::now();
        }
    }

    fn warmed_up(&self, from: &'static str) {
        let keys = self.gate.size().keys;
        let mut report = self.gate.report();
        let seconds = report.warm_up_began.elapsed().as_secs_f64();
        tracing::info!(from, keys, "the blocks are in memory after {seconds:.2} s");
        report.warmed_up = Some(WarmUp { from, seconds, progress: 1.0, keys });
    }
}
