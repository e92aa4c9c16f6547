//! The write path as a source sees it: one that waits out a store's passing failures.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
use backon::Retryable;
use futures_util::TryFutureExt;
use tokio::time::Instant;

use super::{Ingest, IngestError, Origin, resyncs};
use crate::{
    backoff,
    graph::{Event, Notes},
    log::Term,
    source::Sink,
    store::StoreError,
};

/// How long a command waits for the store. A serving instance waits for as long as its term lasts.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct LocalSink {
    pub ingest: Ingest,
    pub term: Option<Term>,
    pub origin: Origin,
}

impl LocalSink {
    /// For a command, or a request.
    pub fn of(ingest: Ingest) -> Self {
        Self { ingest, term: None, origin: Origin::Elsewhere }
    }

    async fn retry<T, F>(&self, attempt: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, IngestError>>,
    {
        let (began, is_serving) = (Instant::now(), self.term.is_some());
        let may_pass = |error: &IngestError| match error {
            // An instance stays up to report damage, and its stream's cursor stays where it is.
            IngestError::Store(StoreError::Damaged(_)) => is_serving,
            IngestError::Store(StoreError::Unavailable(cause)) => {
                if !self.ingest.recovery.is_loading() {
                    tracing::warn!(cause, "the store is unavailable; trying again");
                }
                is_serving || began.elapsed() < PATIENCE
            }
            _ => false,
        };
        Ok(attempt.retry(backoff::up_to(Duration::from_secs(2))).when(may_pass).await?)
    }
}

#[async_trait]
impl Sink for LocalSink {
    fn batch_events(&self) -> usize {
        self.ingest.batch_events
    }

    async fn commit(&self, events: Vec<Event>) -> Result<()> {
        let events = Arc::new(events);
        self.retry(|| self.ingest.enqueue(events.clone(), self.term.clone(), self.origin))
            .await
            .map(drop)
    }

    fn dropped(&self) -> u64 {
        self.ingest.drops.total()
    }

    async fn notes(&self) -> Result<Notes> {
        // An empty write finishes any logged entry, and with it that entry's cursor.
        self.commit(Vec::new()).await?;
        self.retry(|| self.ingest.recovery.log.notes().err_into()).await
    }

    async fn settle(&self) -> Result<()> {
        let recovery = &self.ingest.recovery;
        let ends = self
            .retry(|| recovery.read(|rows| resyncs::ends_of_archives(&**rows).err_into()))
            .await?;
        for ends in ends.chunks(resyncs::ENDS_PER_BATCH) {
            self.commit(ends.to_vec()).await?;
        }
        Ok(())
    }
}
