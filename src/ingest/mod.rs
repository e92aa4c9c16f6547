//! The only write path, for streams, imports and the API alike.

pub mod backfill;
pub mod export;
pub mod import;
mod resolve;
pub mod resyncs;
mod sink;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

pub use sink::LocalSink;
use tokio::sync::{mpsc, oneshot};

use crate::{
    gate::Gate,
    graph::Event,
    log::{Appended, Log, Term},
    store::{Position, Store, StoreError},
};

const QUEUED_JOBS: usize = 256;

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
    done: oneshot::Sender<Result<Position, IngestError>>,
}

/// A handle to the [`Writer`].
#[derive(Clone)]
pub struct Ingest {
    jobs: mpsc::Sender<Job>,
    store: Arc<dyn Store>,
    needs_redo: Arc<AtomicBool>,
}

/// The task that writes. It is its own task so that a cancelled request cancels no append.
pub struct Writer {
    jobs: mpsc::Receiver<Job>,
    store: Arc<dyn Store>,
    log: Log,
    gate: Option<Arc<Gate>>,
    needs_redo: Arc<AtomicBool>,
}

impl Ingest {
    pub fn new(store: Arc<dyn Store>, gate: Option<Arc<Gate>>) -> (Self, Writer) {
        let (sender, jobs) = mpsc::channel(QUEUED_JOBS);
        let needs_redo = Arc::new(AtomicBool::new(true));
        let ingest = Self { jobs: sender, store: store.clone(), needs_redo: needs_redo.clone() };
        (ingest, Writer { jobs, log: Log::new(store.clone()), store, gate, needs_redo })
    }

    /// Stores events and returns a position that includes them. With a `term` they are stored only
    /// while it lasts, so a writer that slept through a takeover cannot apply them out of order.
    pub async fn submit(
        &self,
        events: Arc<Vec<Event>>,
        term: Option<Term>,
    ) -> Result<Position, IngestError> {
        let (done, outcome) = oneshot::channel();
        let _ = self.jobs.send(Job { events, term, done }).await;
        outcome.await.unwrap_or(Err(IngestError::Stopped))
    }

    /// Has the end of the log applied again before anything more is resolved.
    pub fn suspect_lost_rows(&self) {
        self.needs_redo.store(true, Relaxed);
    }
}

impl Writer {
    /// Runs until every handle is dropped, or the store is beyond retrying.
    pub async fn run(mut self) -> Result<(), StoreError> {
        while let Some(first) = self.jobs.recv().await {
            let mut count = first.events.len();
            let mut jobs = vec![first];
            while count < self.store.appetite().batch_events
                && let Ok(job) = self.jobs.try_recv()
            {
                count += job.events.len();
                jobs.push(job);
            }
            let outcome = self.write(&mut jobs).await;
            for job in jobs {
                let _ = job.done.send(outcome.clone().map_err(Into::into));
            }
            if let Err(error @ StoreError::Unusable(_)) = outcome {
                return Err(error);
            }
        }
        Ok(())
    }

    async fn write(&self, jobs: &mut Vec<Job>) -> Result<Position, StoreError> {
        'resolve: loop {
            self.redo_if_needed().await?;
            // If even this fails the server may be restarting, and may come back without rows.
            let mut head =
                self.store.head().await.inspect_err(|_| self.needs_redo.store(true, Relaxed))?;
            // After reading the head: should we sleep from here on, the append will conflict.
            let is_void = |job: &mut Job| {
                job.done.is_closed() || job.term.as_ref().is_some_and(|term| !term.is_current())
            };
            for job in jobs.extract_if(.., is_void) {
                let _ = job.done.send(Err(IngestError::Deposed));
            }
            let events: Vec<_> = jobs.iter().flat_map(|job| job.events.iter()).collect();
            let changes = resolve::resolve(&*self.store, &events).await?;
            // With no append to prove it, make sure that we did not read a half-applied entry.
            if changes.is_empty() && self.log.finish_next(&head).await? {
                continue;
            }
            for mut piece in self.log.pieces(changes) {
                let entry = loop {
                    piece = match self.log.append(&mut head, piece).await? {
                        Appended::Applied(entry) => break entry,
                        Appended::Overtaken(piece) => piece,
                    };
                    // A bulk load that resolved again each time would never get past a live stream.
                    let is_bulk_load = jobs.iter().all(|job| job.term.is_none());
                    let matters = resolve::bears_on(&events);
                    if !is_bulk_load || !self.log.pass_over(&mut head, matters).await? {
                        continue 'resolve;
                    }
                };
                if let Some(gate) = &self.gate {
                    gate.applied(entry).await;
                }
            }
            return Ok(head.mark.position);
        }
    }

    async fn redo_if_needed(&self) -> Result<(), StoreError> {
        if self.store.is_shared() && self.needs_redo.swap(false, Relaxed) {
            self.log.redo().await.inspect_err(|_| self.needs_redo.store(true, Relaxed))?;
        }
        Ok(())
    }
}
