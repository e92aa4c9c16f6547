//! Builds a generation's base from a scan of the store.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::oneshot;

use super::{
    GateOptions, Seal,
    keys::Hasher,
    layers::{BASE_SHARE, Base},
    lists::{ListEdits, Lists},
};
use crate::{
    chaos::crash_point,
    filter::{OneHashFilter, ribbon::RibbonBuilder, spill::Spill},
    graph::Status,
    store::{EdgeHasher, Row, Store, Table, scan_pages},
};

/// Below this, sealing would save less than a megabyte.
const SEAL_FROM_KEYS: usize = 1_000_000;
const REPORT_INTERVAL: Duration = Duration::from_secs(5);

pub struct Scanned {
    pub base: Base,
    pub base_keys: usize,
    pub lists: Lists,
    /// The false-positive budget of the whole generation.
    pub rate: f64,
}

#[derive(Default)]
pub struct ScanProgress {
    pub keys: AtomicUsize,
    pub ranges_done: AtomicUsize,
    pub ranges: AtomicUsize,
}

pub struct Build {
    pub store: Arc<dyn Store>,
    pub options: GateOptions,
    pub progress: Arc<ScanProgress>,
    /// Seal however small the graph is.
    pub force_seal: bool,
    /// A trusted gate is serving meanwhile, and its lookups come first.
    pub in_background: bool,
}

impl Build {
    /// Runs on threads of its own, so that they can yield the processor to lookups. Dropping the
    /// receiver stops the scan.
    pub fn start(self) -> oneshot::Receiver<Result<Scanned>> {
        let (mut done, outcome) = oneshot::channel();
        std::thread::spawn(move || {
            if self.in_background {
                yield_to_other_threads();
            }
            let runtime = tokio::runtime::Builder::new_multi_thread().enable_time().build();
            let build = Arc::new(self);
            let scanned = runtime.context("could not start the scan").and_then(|runtime| {
                runtime.block_on(async {
                    tokio::select! {
                        scanned = build.clone().scan() => scanned,
                        never = build.report() => never,
                        () = done.closed() => anyhow::bail!("the scan was abandoned"),
                    }
                })
            });
            let _ = done.send(scanned.and_then(|(lists, spill)| build.assemble(lists, spill)));
        });
        outcome
    }

    async fn scan(self: Arc<Self>) -> Result<(Lists, Spill)> {
        let tables = [Table::ListLinks, Table::Accounts, Table::Edges];
        let ranges: Vec<_> = tables
            .into_iter()
            .flat_map(|table| (0..self.store.ranges(table)).map(move |range| (table, range)))
            .collect();
        self.progress.ranges.store(ranges.len(), Relaxed);
        let found = Arc::new(Found {
            lists: Mutex::default(),
            spill: Mutex::new(Spill::new(self.options.data_dir.clone())),
        });
        stream::iter(ranges)
            .map(|(table, range)| {
                tokio::spawn(self.clone().scan_range(table, range, found.clone()))
            })
            .buffer_unordered(self.parallelism())
            .map(|joined| joined?)
            .try_collect::<()>()
            .await?;
        let Found { lists, spill } =
            Arc::into_inner(found).context("a range is still being scanned")?;
        Ok((Lists::new(lists.into_inner()?), spill.into_inner().ok().context("a range panicked")?))
    }

    fn parallelism(&self) -> usize {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        match (self.in_background, self.store.is_shared()) {
            (true, _) => 1,
            // Twice the cores, because each range spends part of its time waiting on the network.
            (false, true) => (2 * cores).min(32),
            (false, false) => cores,
        }
    }

    async fn scan_range(
        self: Arc<Self>,
        table: Table,
        range: usize,
        found: Arc<Found>,
    ) -> Result<()> {
        let hasher = Hasher { seed: self.store.identity().hash_seed };
        if table == Table::Edges {
            let to_keys: EdgeHasher = Arc::new(move |edge, keys| hasher.add_keys(edge, keys));
            let pages = scan_pages(|resume| self.store.scan_hashes(range, resume, to_keys.clone()));
            let mut pages = std::pin::pin!(pages);
            while let Some(keys) = pages.try_next().await? {
                let mut spill = found.spill.lock().expect("a range panicked");
                spill.extend(&keys).context("could not spill hashes to the data directory")?;
                self.progress.keys.store(spill.keys(), Relaxed);
            }
        } else {
            let mut pages =
                std::pin::pin!(scan_pages(|resume| self.store.scan(table, range, resume)));
            while let Some(rows) = pages.try_next().await? {
                let mut lists = found.lists.lock().expect("a range panicked");
                for row in rows {
                    match row {
                        Row::Link(link) => lists.link(hasher, &link, true),
                        Row::Account(did, account) if account.status != Status::Active => {
                            lists.account(hasher, &did, &account);
                        }
                        _ => {}
                    }
                }
            }
        }
        crash_point("mid-scan");
        self.progress.ranges_done.fetch_add(1, Relaxed);
        Ok(())
    }

    async fn report<T>(&self) -> T {
        loop {
            tokio::time::sleep(REPORT_INTERVAL).await;
            let ScanProgress { keys, ranges_done, ranges } = &*self.progress;
            let [keys, done, all] = [keys, ranges_done, ranges].map(|count| count.load(Relaxed));
            tracing::info!(keys, "scanning the store: {done} of {all} ranges");
        }
    }

    fn assemble(&self, lists: Lists, spill: Spill) -> Result<Scanned> {
        let base_keys = spill.keys();
        let seal =
            self.options.seal == Seal::Auto && (self.force_seal || base_keys >= SEAL_FROM_KEYS);
        let rate = self.options.rate(seal);
        let base = if seal {
            let mut builder = RibbonBuilder::new(base_keys, rate * BASE_SHARE);
            spill.drain(|shard| builder.add_shard(shard))?;
            Base::Sealed(Arc::new(builder.finish()))
        } else {
            let mut filter = OneHashFilter::new(base_keys, rate * BASE_SHARE);
            spill.drain(|shard| filter.fill(shard.iter().copied()))?;
            Base::Open(Arc::new(filter))
        };
        crash_point("before-swap");
        Ok(Scanned { base, base_keys, lists, rate })
    }
}

struct Found {
    lists: Mutex<ListEdits>,
    spill: Mutex<Spill>,
}

/// Lowers the priority of this thread and of those it starts. Only Linux does that by thread.
fn yield_to_other_threads() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), 19);
}
