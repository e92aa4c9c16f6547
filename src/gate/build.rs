//! Builds a generation's base from a scan of the store.

use std::{
    pin::pin,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::oneshot;

use super::{
    GateOptions, Seal,
    keys::Hasher,
    layers::{BASE_SHARE, Base},
    lists::{ListEdits, Lists},
    prefixes::{Prefixes, Stem, stem},
};
use crate::{
    chaos::crash_point,
    filter::{OneHashFilter, ribbon::RibbonBuilder, spill::Spill},
    graph::Status,
    log::Log,
    store::{EdgeHasher, Row, Store, Table, persistently, scan_pages},
};

/// Below this, sealing would save less than a megabyte.
const SEAL_FROM_KEYS: usize = 1_000_000;
const REPORT_INTERVAL: Duration = Duration::from_secs(5);

pub struct Scanned {
    pub base: Base,
    pub base_keys: usize,
    pub lists: Lists,
    pub label_prefixes: Option<Prefixes>,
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
    /// The store may have lost its latest rows in a crash, and the writer may not have redone them yet.
    pub redo_first: bool,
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
            let _ = done.send(scanned.and_then(|found| build.assemble(found)));
        });
        outcome
    }

    async fn scan(self: Arc<Self>) -> Result<Found> {
        if self.redo_first {
            let log = Log::new(self.store.clone());
            persistently(|| log.redo()).await?;
        }
        let tables = [Table::ListLinks, Table::Accounts, Table::Edges]
            .into_iter()
            .chain(self.options.labels.then_some(Table::Labels));
        let ranges: Vec<_> = tables
            .flat_map(|table| (0..self.store.ranges(table)).map(move |range| (table, range)))
            .collect();
        self.progress.ranges.store(ranges.len(), Relaxed);
        let began = Instant::now();
        let found = Arc::new(Mutex::new(Found {
            lists: ListEdits::default(),
            stems: Vec::new(),
            spill: Spill::new(self.options.data_dir.clone()),
        }));
        stream::iter(ranges)
            .map(|(table, range)| {
                tokio::spawn(self.clone().scan_range(table, range, found.clone()))
            })
            .buffer_unordered(self.parallelism())
            .map(|joined| joined?)
            .try_collect::<()>()
            .await?;
        tracing::info!("building the filter; the scan took {:.3} s", began.elapsed().as_secs_f64());
        Arc::into_inner(found).and_then(|found| found.into_inner().ok()).context("a range panicked")
    }

    fn parallelism(&self) -> usize {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // Twice the cores, because each range spends part of its time waiting for the store.
        if self.in_background { 1 } else { (2 * cores).min(32) }
    }

    async fn scan_range(
        self: Arc<Self>,
        table: Table,
        range: usize,
        found: Arc<Mutex<Found>>,
    ) -> Result<()> {
        let hasher = Hasher { seed: self.store.identity().hash_seed };
        let found = || found.lock().expect("a range panicked");
        let add_keys = |keys: &[u64]| {
            self.progress.keys.fetch_add(keys.len(), Relaxed);
            found().spill.extend(keys).context("could not spill hashes to the data directory")
        };
        if table == Table::Edges {
            let to_keys: EdgeHasher = Arc::new(move |edge, keys| hasher.add_keys(edge, keys));
            let mut pages =
                pin!(scan_pages(|resume| self.store.scan_hashes(range, resume, to_keys.clone())));
            while let Some(keys) = pages.try_next().await? {
                add_keys(&keys)?;
            }
        } else {
            let mut pages = pin!(scan_pages(|resume| self.store.scan(table, range, resume)));
            while let Some(rows) = pages.try_next().await? {
                let (mut lists, mut keys, mut stems) =
                    (ListEdits::default(), Vec::new(), Vec::new());
                for row in rows {
                    match row {
                        Row::Link(link) => lists.link(hasher, &link, true),
                        Row::Account(did, account) if account.status != Status::Active => {
                            lists.account(hasher, &did, &account);
                        }
                        Row::Label(label) if !label.neg => {
                            keys.push(hasher.labelled(&label.uri));
                            stems.push(stem(&label.uri).0);
                        }
                        _ => {}
                    }
                }
                stems.dedup();
                add_keys(&keys)?;
                found().lists.append(&lists);
                found().stems.extend(stems);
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

    fn assemble(&self, Found { lists, stems, spill }: Found) -> Result<Scanned> {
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
        let label_prefixes = self.options.labels.then(|| Prefixes::new(stems));
        Ok(Scanned { base, base_keys, lists: Lists::new(lists), label_prefixes, rate })
    }
}

struct Found {
    lists: ListEdits,
    stems: Vec<Stem>,
    spill: Spill,
}

/// Lowers the priority of this thread and of those it starts. Only Linux does that by thread.
fn yield_to_other_threads() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), 19);
}
