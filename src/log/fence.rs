//! Shuts every other writer out of a store, and every reader, while a bulk load fills it.
//!
//! The fence is a note. It changes only through the log, so of two loaders, or a loader and a stream,
//! exactly one goes first.

use std::sync::Arc;

use super::{Appended, Recovery};
use crate::{
    graph::{Change, Load, Note, Stage},
    store::{Mark, Result, Store, StoreError},
};

/// What everyone but its loaders is told during a load.
pub fn refusal(load: &Load) -> StoreError {
    let unfinished = load.shards.iter().find(|shard| shard.stage != Stage::Done);
    let progress = unfinished.map(|shard| &*shard.progress).filter(|progress| !progress.is_empty());
    StoreError::Unavailable(format!(
        "a bulk load of {} is not finished ({}); if it has stopped, the same command resumes it",
        load.source,
        progress.unwrap_or("waiting for a loader"),
    ))
}

#[derive(Clone)]
pub struct Fence(pub Arc<Recovery>);

impl Fence {
    /// For the loader, which alone may touch rows while some are missing.
    pub fn store(&self) -> &Arc<dyn Store> {
        &self.0.store
    }
    /// Replaces the load under way, or none, with what `decide` makes of it. Nothing has been logged
    /// between `decide`'s reads and that entry, whose mark is returned. A load that is over takes
    /// effect with its notes.
    pub async fn amend<F>(&self, decide: impl Fn(Option<Load>) -> F) -> Result<Option<Mark>>
    where
        F: Future<Output = Result<Option<Load>>>,
    {
        let log = &self.0.log;
        loop {
            self.0.check_logged_rows().await?;
            let mut head = self.0.head().await?;
            if log.finish_next(&head).await? {
                continue;
            }
            let standing = Load::fence(&log.notes().await?).cloned();
            let Some(mut load) = decide(standing).await? else { return Ok(None) };
            self.0.check_logged_rows().await?;

            let notes =
                if load.is_over() { std::mem::take(&mut load.notes) } else { Default::default() };
            let notes = notes.into_iter().chain([(Note::LOAD.into(), Note::Load(load))]);
            let changes = notes.map(|(name, note)| Change::Note { name, note }).collect();
            if let Appended::Applied(entry) = log.append(&mut head, changes).await? {
                // So that this process has heard of it by the time that the caller goes on.
                let _ = self.0.check_logged_rows().await;
                return Ok(Some(entry.mark));
            }
        }
    }
}
