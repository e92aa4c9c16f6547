//! One loader's hold on its share of a fenced store.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Result, anyhow};
use indicatif::ProgressBar;
use tokio::time::sleep;

use super::{Plan, Share, progress};
use crate::{
    graph::{Load, Notes, Shard, Stage},
    ingest::drops::Drops,
    log::Fence,
    store::{Mark, Patience, Store, StoreError, is_empty, retry},
};

const HEARTBEAT: Duration = Duration::from_secs(5);

pub struct Claim {
    fence: Fence,
    index: usize,
    loader: u64,
    pub drops: Arc<Drops>,
}

/// Whether the store is empty, or a load of it is under way.
pub async fn may_be_had(fence: &Fence) -> Result<bool> {
    let store = fence.store();
    Ok(Load::fence(&store.notes().await?).is_some() || is_empty(&**store).await?)
}

impl Claim {
    /// `None` if the store is in use, perhaps after another load that this has waited for.
    pub async fn take(
        fence: Fence,
        plan: &Plan,
        loader: u64,
        drops: Arc<Drops>,
    ) -> Result<Option<Self>> {
        let (store, Share { index, of }) = (&**fence.store(), plan.share);
        let must_wait = &Mutex::new(false);
        let decide = |standing: Option<Load>| async move {
            let fresh = Load {
                source: plan.source.clone(),
                shards: vec![Shard::default(); of],
                notes: Notes::new(),
            };
            let is_running = |shard: &Shard| {
                store.lease_term().is_some()
                    && shard.stage != Stage::Done
                    && shard.loader != loader
                    && !shard.is_silent(store.now())
            };
            let wait = || {
                *must_wait.lock().expect("never held across a panic") = true;
                Ok(None)
            };
            let mut load = match standing {
                None if !is_empty(store).await? => return Ok(None),
                None => fresh,
                Some(load) if load.source == plan.source && load.shards.len() == of => load,
                Some(load) if load.shards.iter().any(is_running) => return wait(),
                Some(load) if load.shards.iter().all(|shard| shard.stage == Stage::Reading) => {
                    fresh
                }
                Some(load) => return Err(unfinished(&load, "run that command again")),
            };
            match &load.shards[index] {
                shard if is_running(shard) => return wait(),
                shard if shard.stage == Stage::Done => {
                    return Err(StoreError::Unusable(
                        "this shard is loaded; the others are not yet".into(),
                    ));
                }
                _ => {}
            }
            (load.shards[index].loader, load.shards[index].heard) = (loader, store.now());
            Ok(Some(load))
        };
        for attempt in 0.. {
            if retry(Patience::LONG, || fence.amend(decide)).await?.is_some() {
                break;
            }
            if !std::mem::take(&mut *must_wait.lock().expect("never held across a panic")) {
                return Ok(None);
            }
            if attempt == 0 {
                tracing::info!("waiting for another loader, which is filling this store");
            }
            sleep(HEARTBEAT).await;
        }
        Ok(Some(Self { fence, index, loader, drops }))
    }

    pub fn store(&self) -> &Arc<dyn Store> {
        self.fence.store()
    }

    async fn amend(&self, change: impl Fn(&mut Load)) -> Result<Option<Mark>> {
        let change = &change;
        let decide = |standing: Option<Load>| async move {
            let is_ours = |load: &Load| {
                load.shards.get(self.index).is_some_and(|shard| shard.loader == self.loader)
            };
            let Some(mut load) = standing.filter(is_ours) else { return Ok(None) };
            load.shards[self.index].heard = self.store().now();
            change(&mut load);
            Ok(Some(load))
        };
        Ok(retry(Patience::LONG, || self.fence.amend(decide)).await?)
    }

    /// Shows that the loader is running. Returns if the store fails for good.
    pub async fn keep(&self, bar: &ProgressBar) -> anyhow::Error {
        loop {
            sleep(HEARTBEAT).await;
            if let Err(error) =
                self.amend(|load| load.shards[self.index].progress = progress::in_words(bar)).await
            {
                return error;
            }
        }
    }

    /// Whether an earlier run wrote rows from other files than these, or from files that it did not name.
    pub async fn has_other_rows(&self, input: u64) -> Result<bool> {
        let notes = retry(Patience::LONG, || self.store().notes()).await?;
        let Some(load) = Load::fence(&notes) else { return Ok(false) };
        let differs = load
            .shards
            .iter()
            .any(|shard| shard.stage != Stage::Reading && shard.input != Some(input));
        if differs && load.shards.len() > 1 {
            return Err(unfinished(
                load,
                "the files have changed since it began, so put them back as they were",
            )
            .into());
        }
        Ok(differs)
    }

    pub async fn begin_writing(&self, input: Option<u64>) -> Result<()> {
        let begin = |load: &mut Load| {
            (load.shards[self.index].stage, load.shards[self.index].input) = (Stage::Writing, input)
        };
        let begun = self.amend(begin).await?;
        begun.map(drop).ok_or_else(|| anyhow!("another load has taken the store over"))
    }

    /// Opens a store again that has not been written to.
    pub async fn give_up(&self) -> Result<()> {
        let is_alone =
            |load: &Load| load.shards.len() == 1 && load.shards[0].stage == Stage::Reading;
        self.amend(|load| _ = is_alone(load).then(|| load.shards.clear())).await.map(drop)
    }

    /// The last loader to finish lifts the fence. Returns that entry, if this one had no others.
    pub async fn finish(&self, notes: &Notes) -> Result<Option<Mark>> {
        let is_alone = &Mutex::new(false);
        let finished = self.amend(|load| {
            load.notes = notes.clone().into_iter().chain(load.notes.clone()).collect();
            load.shards[self.index].stage = Stage::Done;
            *is_alone.lock().expect("never held across a panic") = load.shards.len() == 1;
        });
        let mark = finished.await?;
        // With no mark, either an attempt that timed out has lifted the fence or another loader has it.
        let standing = retry(Patience::LONG, || self.store().notes()).await?;
        match Load::fence(&standing) {
            Some(_) if mark.is_none() => Err(anyhow!("another load has taken the store over")),
            Some(_) => {
                tracing::info!("this shard is loaded; the store opens when the others are");
                Ok(None)
            }
            None => Ok(mark.filter(|_| *is_alone.lock().expect("never held across a panic"))),
        }
    }
}

fn unfinished(load: &Load, remedy: &str) -> StoreError {
    StoreError::Unusable(format!(
        "the store holds part of a bulk load of {}; {remedy}, or start with an empty store (it held nothing else)",
        load.source
    ))
}
