//! The default store, inside the process: our own log, and rows in `lsm-tree`.

mod directory;
mod engine;
mod failure;
mod filling;
mod journal;
mod keys;
mod manifest;
mod reads;
mod trees;
mod upgrade;

use std::{
    fs::File,
    path::Path,
    sync::{Arc, atomic::AtomicU32},
    time::Duration,
};

use async_trait::async_trait;
use engine::Engine;

use super::{
    BatchSizes, Entry, Head, Identity, Lease, LogStore, Nodes, Position, RecoveryRecord, Result,
};
use crate::graph::Micros;

pub struct Embedded {
    open: Arc<Open>,
    identity: Identity,
    /// How many more small reads go to another thread, after one was slow.
    probation: AtomicU32,
}

/// How many bytes of rows are kept in memory.
#[derive(Clone, Copy)]
struct Buffers {
    /// Rows are flushed at this size, which also bounds what a start after a crash has to apply.
    unflushed: u64,
    cache: u64,
}

impl Buffers {
    const USUAL: Self = Self { unflushed: 40 << 20, cache: 48 << 20 };
    const SMALL: Self = Self { unflushed: 8 << 20, cache: 12 << 20 };
}

/// In this order, so that the lock outlasts the engine's threads.
struct Open {
    engine: Engine,
    _lock: File,
}

impl Embedded {
    /// Opens, upgrades or creates the store under `data_dir`. Blocks.
    pub fn open(data_dir: &Path) -> Result<Self> {
        Self::open_with(data_dir, Buffers::USUAL)
    }

    /// Likewise, in less memory, for a store that is not meant to take a load.
    pub fn open_small(data_dir: &Path) -> Result<Self> {
        Self::open_with(data_dir, Buffers::SMALL)
    }

    fn open_with(data_dir: &Path, buffers: Buffers) -> Result<Self> {
        let _lock = directory::lock(&data_dir.join("store.lock"))?;
        let engine = directory::open(data_dir, buffers)?;
        Ok(Self {
            identity: engine.identity(),
            open: Arc::new(Open { engine, _lock }),
            probation: 0.into(),
        })
    }

    pub fn exists_in(data_dir: &Path) -> bool {
        directory::has_had_store(data_dir)
    }

    /// Runs `work` where waiting for the disk holds up no other request.
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Engine) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let open = self.open.clone();
        crate::blocking::blocking(move || open.engine.noting(work(&open.engine))).await
    }
}

#[async_trait]
impl LogStore for Embedded {
    fn identity(&self) -> Identity {
        self.identity
    }

    /// The denser a sorted batch is among the rows in memory, the fewer cache misses each row costs.
    fn batch_sizes(&self) -> BatchSizes {
        BatchSizes {
            batch_events: 32_768,
            entry_bytes: 4 << 20,
            bulk_events: 50_000,
            local_record_bytes: 140,
            whole_records: 2000,
        }
    }

    fn now(&self) -> Micros {
        Micros::now()
    }

    async fn head(&self) -> Result<Head> {
        Ok(self.open.engine.head())
    }

    async fn append(&self, entry: &Arc<Entry>) -> Result<bool> {
        let entry = entry.clone();
        self.blocking(move |engine| engine.append(&entry)).await
    }

    /// The append did it.
    async fn apply(&self, _: &[Entry]) -> Result<()> {
        Ok(())
    }

    async fn entries(&self, from: Position, limit: usize) -> Result<Vec<Entry>> {
        // Each false positive of the gate asks this, and a turn on another thread costs more than its page.
        if self.open.engine.ends_before(from) {
            return Ok(Vec::new());
        }
        self.blocking(move |engine| engine.entries(from, limit)).await
    }

    async fn settled_entry(&self, position: Position) -> Result<Option<Entry>> {
        Ok(self.entries(position, 1).await?.pop())
    }

    async fn trim(&self, start: Position) -> Result<()> {
        self.blocking(move |engine| engine.trim(start)).await
    }

    /// The directory's lock already shuts every other process out.
    fn lease_term(&self) -> Option<Duration> {
        None
    }

    async fn lease(&self) -> Result<Option<Lease>> {
        Ok(None)
    }

    async fn swap_lease(&self, _: Option<u64>, _: &Lease) -> Result<bool> {
        Ok(true)
    }

    async fn release_lease(&self, _: u64) -> Result<()> {
        Ok(())
    }

    /// There is no server to lose rows behind our back, but there may be damage.
    async fn nodes(&self) -> Result<Nodes> {
        self.open.engine.check_undamaged().map(|()| Nodes::new())
    }

    /// Opening the store applied whatever a crash had left only in the log.
    async fn recovery_record(&self) -> Result<Option<RecoveryRecord>> {
        Ok(Some(RecoveryRecord { synced: Position::MAX, ..RecoveryRecord::default() }))
    }

    async fn set_recovery_record(&self, _: &RecoveryRecord) -> Result<()> {
        Ok(())
    }

    async fn tidy(&self) -> Result<()> {
        self.blocking(Engine::tidy).await
    }

    async fn close(&self) -> Result<()> {
        // Everything is durable already; a full disk here costs only time at the next start.
        if let Err(error) = self.blocking(Engine::flush).await {
            tracing::warn!(%error, "the next start will apply the end of the log again");
        }
        Ok(())
    }
}
