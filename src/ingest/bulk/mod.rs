//! The bulk path. Events are first sorted by account on the local disk. An empty store is then filled
//! directly, behind a fence.

mod claim;
mod fill;
mod progress;
mod spool;

use std::{
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{Result, ensure};
use claim::Claim;
use indicatif::{HumanBytes, ProgressBar};
pub use progress::{in_words, logging_progress};
use spool::Spool;

use super::Ingest;
use crate::{
    gate::{GateOptions, View},
    graph::Load,
    log::Fence,
    source::Sink,
    store::LogStore,
};

/// What a record takes while it waits to be sorted.
const SPOOLED_RECORD_BYTES: u64 = 60;
const MOST_SHARDS: usize = 256;

/// The accounts that one of several loaders takes: `2/4`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share {
    index: usize,
    of: usize,
}

impl Share {
    pub const ALL: Self = Self { index: 0, of: 1 };
}

impl FromStr for Share {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |(number, of): (&str, &str)| {
            Some(Self {
                index: number.parse::<usize>().ok()?.checked_sub(1)?,
                of: of.parse().ok()?,
            })
        };
        let share = text.split_once('/').and_then(parse);
        share
            .filter(|share| share.index < share.of && share.of <= MOST_SHARDS)
            .ok_or("expected I/N, from 1/N to N/N, with N up to 256")
    }
}

/// What is to be loaded.
#[derive(Clone)]
pub struct Plan {
    /// Equal for runs that may resume each other, or share a load.
    pub source: String,
    /// A guess, for checking the disk; zero to check nothing.
    pub records: u64,
    pub share: Share,
    pub data_dir: PathBuf,
}

/// 0.2.0 loaded archives in bulk. If it left such a load unfinished, this empties the store and lifts the fence.
pub async fn abandon_archive(ingest: &Ingest, data_dir: &Path, bar: &ProgressBar) -> Result<()> {
    let notes = ingest.recovery.log.notes().await?;
    let Some(load) = Load::fence(&notes).filter(|load| load.source.starts_with("the archive of "))
    else {
        return Ok(());
    };
    let plan = Plan {
        source: load.source.clone(),
        records: 0,
        share: Share::ALL,
        data_dir: data_dir.into(),
    };
    if let Some(loader) = Loader::filling(ingest, &plan).await? {
        // Another input than the load's, and an empty one.
        loader.run(async { Ok(Some(0)) }, None, bar).await?;
    }
    Ok(())
}

/// A load that has begun. It is fed as a [`Sink`], and nothing counts before it is finished.
pub struct Loader {
    spool: Spool,
    claim: Claim,
}

/// Tells the loads that fill this store from any others in the data directory.
fn name_of(store: &dyn LogStore) -> String {
    format!("{:x}", store.identity().id)
}

/// Frees the disk that abandoned loads have taken.
pub fn tidy(data_dir: &std::path::Path, store: &dyn LogStore, notes: &crate::graph::Notes) {
    spool::remove_abandoned(data_dir, &name_of(store), Load::fence(notes));
}

impl Loader {
    /// Fences the store, or resumes behind its fence. `None` if the store is in use.
    pub async fn filling(ingest: &Ingest, plan: &Plan) -> Result<Option<Self>> {
        let fence = Fence(ingest.recovery.clone());
        if !claim::may_be_had(&fence).await? {
            return Ok(None);
        }
        let spool = Spool::open(plan, &name_of(&**fence.store()))?;
        let records = plan.records / plan.share.of as u64;
        let record_bytes = SPOOLED_RECORD_BYTES + fence.store().batch_sizes().local_record_bytes;
        check_disk(&plan.data_dir, records, records * record_bytes)?;
        let Some(claim) = Claim::take(fence, plan, spool.id(), ingest.drops.clone()).await? else {
            return Ok(None);
        };
        let notes = ingest.recovery.log.notes().await?;
        tidy(&plan.data_dir, &**claim.store(), &notes);
        spool.overlay(notes)?;
        Ok(Some(Self { spool, claim }))
    }

    pub fn sink(&self) -> &dyn Sink {
        &self.spool
    }

    /// Runs `reading`, which feeds [`Loader::sink`], and then stores everything. `reading` gives a hash
    /// of all of its input. Returns the gate of a store that it has filled alone.
    pub async fn run(
        &self,
        reading: impl Future<Output = Result<Option<u64>>>,
        gate: Option<&GateOptions>,
        bar: &ProgressBar,
    ) -> Result<Option<View>> {
        let work = async {
            bar.set_message("reading");
            let input = reading.await;
            if let Err(error) = input {
                self.spool.save().await?;
                if self.spool.events() == 0 {
                    self.claim.give_up().await?;
                }
                return Err(error);
            }
            self.spool.close().await?;
            fill::fill(&self.spool, &self.claim, input?, gate, bar).await
        };
        let view = tokio::select! {
            done = work => done?,
            lost = self.claim.keep(bar) => return Err(lost),
        };
        self.spool.discard()?;
        Ok(view)
    }
}

pub fn check_disk(data_dir: &Path, records: u64, needed: u64) -> Result<()> {
    let disk = rustix::fs::statvfs(data_dir)?;
    let free = disk.f_bavail * disk.f_frsize;
    ensure!(
        free >= needed,
        "about {records} records need {} in {}, which has {} free; pick another --data-dir, or give --no-disk-check",
        HumanBytes(needed),
        data_dir.display(),
        HumanBytes(free),
    );
    Ok(())
}
