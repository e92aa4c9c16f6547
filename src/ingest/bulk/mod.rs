//! The bulk path. Events are first sorted by account on the local disk. An empty store is then filled
//! directly, behind a fence; a store in use is compared, and only the differences are logged.

mod claim;
mod compare;
mod fill;
mod progress;
mod spool;

use std::{path::PathBuf, str::FromStr};

use anyhow::{Result, ensure};
use claim::Claim;
use indicatif::{HumanBytes, ProgressBar};
pub use progress::{in_words, log_progress};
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
const COMPARED: &str = "compared with";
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
    /// Whether a second run reads the same events from the start, as with files. If not, it goes on
    /// from a bookmark among the notes.
    pub is_replayed: bool,
    /// A guess, for checking the disk; zero to check nothing.
    pub records: u64,
    pub share: Share,
    pub data_dir: PathBuf,
}

/// A load that has begun. It is fed as a [`Sink`], and nothing counts before it is finished.
pub struct Loader {
    spool: Spool,
    /// Held if the store is being filled.
    claim: Option<Claim>,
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
    /// Whether this data directory holds a share of the load that has fenced the store.
    pub fn has_part_in(load: &Load, store: &dyn LogStore, plan: &Plan) -> bool {
        Spool::earlier_id(plan, &name_of(store))
            .is_some_and(|id| load.shards.iter().any(|shard| shard.loader == id))
    }
    /// Fences the store, or resumes behind its fence. `None` if the store is in use.
    pub async fn filling(ingest: &Ingest, plan: &Plan) -> Result<Option<Self>> {
        let fence = Fence(ingest.recovery.clone());
        if !claim::may_be_had(&fence).await? {
            return Ok(None);
        }
        let spool = Spool::open(plan, &name_of(&**fence.store()))?;
        check_disk(plan, &spool, fence.store().batch_sizes().local_record_bytes)?;
        let Some(claim) = Claim::take(fence, plan, spool.id(), ingest.drops.clone()).await? else {
            return Ok(None);
        };
        let notes = ingest.recovery.log.notes().await?;
        tidy(&plan.data_dir, &**claim.store(), &notes);
        spool.overlay(notes)?;
        Ok(Some(Self { spool, claim: Some(claim) }))
    }

    /// For a store in use. `target` tells it from any other.
    pub async fn comparing(sink: &dyn Sink, target: &str, plan: &Plan) -> Result<Self> {
        ensure!(plan.share == Share::ALL, "--shard is for an empty store, and this one is in use");
        let spool = Spool::open(plan, &format!("{COMPARED} {target}"))?;
        check_disk(plan, &spool, 0)?;
        spool.overlay(sink.notes().await?)?;
        Ok(Self { spool, claim: None })
    }

    pub fn sink(&self) -> &dyn Sink {
        &self.spool
    }

    /// Whether an earlier run read a source that is not replayed to its end.
    pub fn has_read_all(&self) -> bool {
        self.spool.has_read_all()
    }

    /// Runs `reading`, which feeds [`Loader::sink`], and then stores everything. For a source that is
    /// replayed, `reading` gives a hash of all of it. Returns the gate of a store that it has filled alone.
    pub async fn run(
        &self,
        reading: impl Future<Output = Result<Option<u64>>>,
        target: &dyn Sink,
        gate: Option<&GateOptions>,
        bar: &ProgressBar,
    ) -> Result<Option<View>> {
        let work = async {
            bar.set_message("reading");
            let input = reading.await;
            if let Err(error) = input {
                self.spool.save().await?;
                if let Some(claim) = self.claim.as_ref().filter(|_| self.spool.events() == 0) {
                    claim.give_up().await?;
                }
                return Err(error);
            }
            self.spool.close().await?;
            match &self.claim {
                Some(claim) => fill::fill(&self.spool, claim, input?, gate, bar).await,
                None => compare::compare(&self.spool, target, bar).await.map(|()| None),
            }
        };
        let view = match &self.claim {
            None => work.await?,
            Some(claim) => tokio::select! {
                done = work => done?,
                lost = claim.keep(bar) => return Err(lost),
            },
        };
        self.spool.discard()?;
        Ok(view)
    }
}

fn check_disk(plan: &Plan, spool: &Spool, stored_record_bytes: u64) -> Result<()> {
    let records = plan.records / plan.share.of as u64;
    let needed = records.saturating_sub(spool.events()) * SPOOLED_RECORD_BYTES
        + records * stored_record_bytes;
    let disk = rustix::fs::statvfs(&plan.data_dir)?;
    let free = disk.f_bavail * disk.f_frsize;
    ensure!(
        free >= needed,
        "about {records} records need {} in {}, which has {} free; pick another --data-dir, or give --no-disk-check",
        HumanBytes(needed),
        plan.data_dir.display(),
        HumanBytes(free),
    );
    Ok(())
}
