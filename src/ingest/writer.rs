//! Resolves batches of events and appends the result to the log.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use tokio::sync::{mpsc, oneshot};

use super::{
    drops::Drops,
    resolve::{self, Arrival, Context, Origin, Policy, Resolved},
};
use crate::{
    coverage::has_the_network,
    gate::Gate,
    graph::{Change, Event, Load, Micros, Notes, Sweep},
    log::{self, Appended, Log, Recovery, Term},
    store::{Mark, Position, Store, StoreError},
};

const QUEUED_JOBS: usize = 256;
/// A batch is in memory several times over, and an instance that keeps few accounts is meant for a
/// small server.
const SMALL_BATCH_EVENTS: usize = 2048;
/// A batch reads as many whole accounts' records as this many of the largest have.
const ACCOUNTS_AT_THE_LIMIT: usize = 10;

#[derive(Clone, Debug, thiserror::Error)]
pub enum IngestError {
    /// The events may or may not have been stored. Sending them again is harmless.
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("this instance is no longer the writer")]
    Deposed,
    #[error("the service is stopping")]
    Stopped,
}

struct Job {
    events: Arc<Vec<Event>>,
    term: Option<Term>,
    origin: Origin,
    /// How many of the events are stored.
    stored: usize,
    dropped: u64,
    done: oneshot::Sender<Result<Stored, IngestError>>,
}

pub struct Stored {
    /// Includes the events.
    pub position: Position,
    /// How many of them were not applied, because the store holds something later.
    pub dropped: u64,
}

/// A handle to the [`Writer`].
#[derive(Clone)]
pub struct Ingest {
    jobs: mpsc::Sender<Job>,
    pub recovery: Arc<Recovery>,
    pub drops: Arc<Drops>,
    /// How many events to hand over at a time.
    pub batch_events: usize,
}

/// The task that writes. It is its own task so that a cancelled request cancels no append.
pub struct Writer {
    jobs: mpsc::Receiver<Job>,
    log: Log,
    gate: Option<Arc<Gate>>,
    recovery: Arc<Recovery>,
    drops: Arc<Drops>,
    batch_events: usize,
    policy: Policy,
    /// The store's notes, of which the internal ones are as of this entry. They are read again only when someone else has written.
    notes: Option<(Mark, Notes)>,
}

impl Ingest {
    pub fn new(recovery: Arc<Recovery>, gate: Option<Arc<Gate>>, policy: Policy) -> (Self, Writer) {
        let (sender, jobs) = mpsc::channel(QUEUED_JOBS);
        let (drops, log) = (Arc::<Drops>::default(), recovery.log.clone());
        let most = log.store().batch_sizes().batch_events;
        let batch_events =
            if policy.keeps_only_wanted { most.min(SMALL_BATCH_EVENTS) } else { most };
        let ingest =
            Self { jobs: sender, recovery: recovery.clone(), drops: drops.clone(), batch_events };
        (ingest, Writer { jobs, log, gate, recovery, drops, batch_events, policy, notes: None })
    }

    /// For a command that has the store open by itself. Runs until every handle is dropped.
    pub async fn standalone(store: Arc<dyn Store>) -> Result<Self, StoreError> {
        let (ingest, writer) =
            Self::new(Recovery::standalone(store).await?, None, Policy::default());
        tokio::spawn(writer.run());
        Ok(ingest)
    }

    /// Stores events and returns a position that includes them. With a `term` they are stored only
    /// while it lasts, so a writer that slept through a takeover cannot apply them out of order.
    pub async fn submit(
        &self,
        events: Arc<Vec<Event>>,
        term: Option<Term>,
    ) -> Result<Position, IngestError> {
        Ok(self.enqueue(events, term, Origin::Elsewhere).await?.position)
    }

    pub async fn enqueue(
        &self,
        events: Arc<Vec<Event>>,
        term: Option<Term>,
        origin: Origin,
    ) -> Result<Stored, IngestError> {
        let (done, outcome) = oneshot::channel();
        let _ = self.jobs.send(Job { events, term, origin, stored: 0, dropped: 0, done }).await;
        outcome.await.unwrap_or(Err(IngestError::Stopped))
    }
}

impl Writer {
    /// Runs until every handle is dropped, or the store is beyond retrying.
    pub async fn run(mut self) -> Result<(), StoreError> {
        while let Some(first) = self.jobs.recv().await {
            let mut count = first.events.len();
            let mut jobs = vec![first];
            while count < self.batch_events
                && let Ok(job) = self.jobs.try_recv()
            {
                count += job.events.len();
                jobs.push(job);
            }
            let outcome = self.write(&mut jobs).await;
            if outcome.is_err() && self.recovery.doubt().is_none() {
                self.recovery.suspect();
            }
            for job in jobs {
                let stored =
                    outcome.clone().map(|position| Stored { position, dropped: job.dropped });
                let _ = job.done.send(stored.map_err(Into::into));
            }
            if let Err(error @ StoreError::Unusable(_)) = outcome {
                return Err(error);
            }
        }
        Ok(())
    }

    async fn write(&mut self, jobs: &mut Vec<Job>) -> Result<Position, StoreError> {
        'resolve: loop {
            let (mut head, whole) = (self.recovery.head().await?, self.recovery.whole().await?);
            let mut notes = match self.notes.take() {
                Some((mark, notes)) if mark == head.mark => notes,
                _ => self.log.notes().await?,
            };
            if let Some(load) = Load::fence(&notes) {
                return Err(log::refusal(load));
            }
            // After reading the head: should we sleep from here on, the append will conflict.
            let is_void = |job: &mut Job| {
                job.done.is_closed() || job.term.as_ref().is_some_and(|term| !term.is_current())
            };
            for job in jobs.extract_if(.., is_void) {
                let _ = job.done.send(Err(IngestError::Deposed));
            }
            let events = jobs.iter().flat_map(|job| {
                job.events[job.stored..].iter().map(|event| Arrival { event, origin: job.origin })
            });
            let events: Vec<_> = events.collect();
            let account_records = self.log.store().batch_sizes().whole_records;
            let keeps_only_wanted = self.policy.keeps_only_wanted && !has_the_network(&notes);
            let context = Context {
                policy: Policy { keeps_only_wanted, ..self.policy },
                now: Micros::now(),
                sweeps: Sweep::all(&notes),
                account_records,
                batch_records: ACCOUNTS_AT_THE_LIMIT * account_records,
            };
            let (Resolved { changes, dropped, dropped_at, stream_misses }, taken) =
                resolve::resolve(&**whole.rows, &events, context).await?;
            whole.confirm().await?;
            // A load that resolved again after each of a stream's entries would never get past it.
            let is_load = jobs.iter().all(|job| job.term.is_none());
            let has_passed = &AtomicBool::new(false);
            let can_pass = async |head: &mut _| {
                has_passed.store(true, Relaxed);
                Ok::<_, StoreError>(
                    is_load && self.log.pass_over(head, resolve::bears_on(&events)).await?,
                )
            };
            // With no append to prove it, make sure that we did not read a half-applied entry.
            if changes.is_empty()
                && self.log.finish_next(&head).await?
                && !can_pass(&mut head).await?
            {
                continue;
            }
            for mut piece in self.log.pieces(changes) {
                let entry = loop {
                    piece = match self.log.append(&mut head, piece).await? {
                        Appended::Applied(entry) => break entry,
                        Appended::Overtaken(piece) => piece,
                    };
                    if !can_pass(&mut head).await? {
                        continue 'resolve;
                    }
                };
                for change in &entry.changes {
                    if let Change::Note { name, note } = change {
                        notes.insert(name.clone(), note.clone());
                    }
                }
                if let Some(gate) = &self.gate {
                    gate.applied(entry).await;
                }
            }
            self.drops.count(&dropped);
            self.drops.stream_misses.fetch_add(stream_misses, Relaxed);
            self.notes = (!has_passed.load(Relaxed)).then_some((head.mark, notes));
            let (is_done, mut first) = (taken == events.len(), 0);
            for job in jobs.iter_mut() {
                let own = first..taken.min(first + job.events.len() - job.stored);
                job.dropped += dropped_at.iter().filter(|at| own.contains(at)).count() as u64;
                (job.stored, first) = (job.stored + own.len(), own.end);
            }
            if is_done {
                return Ok(head.mark.position);
            }
        }
    }
}
