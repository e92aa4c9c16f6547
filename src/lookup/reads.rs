//! Lookups' access to the store: counted, bounded so that a cold start can't flatten it, and refused
//! while rows may be missing.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;

use super::{Counters, Result};
use crate::{
    coverage::Coverage,
    error::{Error, ErrorKind},
    graph::{Did, EdgeKind},
    holdings::Holdings,
    store::{self, Store},
};

/// One request's reads in flight, so that a large request takes turns with small ones.
const READS_AT_ONCE: usize = 64;
/// A longer queue would only grow; better to say so while the caller can still go elsewhere.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

pub struct Reads {
    pub coverage: Arc<Coverage>,
    pub holdings: Holdings,
    /// Labelers whose takedowns void a list.
    pub(super) authorities: Vec<Did>,
    permits: Semaphore,
    at_once: usize,
    counters: Arc<Counters>,
}

impl Reads {
    pub fn new(
        coverage: Arc<Coverage>,
        holdings: Holdings,
        authorities: Vec<Did>,
        limit: usize,
        counters: Arc<Counters>,
    ) -> Self {
        Self {
            coverage,
            holdings,
            authorities,
            permits: Semaphore::new(limit),
            at_once: READS_AT_ONCE.min(limit),
            counters,
        }
    }

    /// The key of a record behind an edge, if that can be had with no waiting. A row that is there needs
    /// none of the care that a missing one does.
    #[inline]
    pub fn rkey_at_once(&self, kind: EdgeKind, source: &str, target: &str) -> Option<Arc<str>> {
        let rkey = self.holdings.recovery.rkey_at_once(kind, source, target)?;
        self.counters.store_reads.fetch_add(1, Relaxed);
        Some(rkey)
    }

    /// Calls a store method that makes one query for each key.
    pub async fn each<'a, K, T>(
        &'a self,
        keys: &'a [K],
        read: impl Fn(&'a dyn Store, &'a [K]) -> BoxFuture<'a, store::Result<Vec<T>>>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::with_capacity(keys.len());
        for keys in keys.chunks(self.at_once) {
            all.extend(self.run(keys.len(), |store| read(store, keys)).await?);
        }
        Ok(all)
    }

    /// Calls a store method that makes about this many queries.
    pub async fn run<'a, T>(
        &'a self,
        queries: usize,
        read: impl FnOnce(&'a dyn Store) -> BoxFuture<'a, store::Result<T>>,
    ) -> Result<T> {
        let permits = self.permits.acquire_many(queries.min(self.at_once) as u32);
        let Ok(Ok(_permits)) = tokio::time::timeout(LONGEST_WAIT, permits).await else {
            self.counters.shed.fetch_add(1, Relaxed);
            return Err(Error::new(
                ErrorKind::Unavailable,
                "too many lookups are waiting for the store",
            ));
        };
        self.counters.store_reads.fetch_add(queries as u64, Relaxed);
        Ok(self.holdings.recovery.read(|rows| read(&**rows)).await?)
    }
}
