//! The rows, in log-structured trees that have no journal of their own: the change log is that.
//! Every call here blocks.

use std::{
    fs,
    ops::RangeBounds,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use lsm_tree::{
    AbstractTree, AnyIngestion, AnyTree, Cache, Config, DescriptorTable, Guard, KvPair, SeqNo,
    SequenceNumberCounter, Slice,
    compaction::Leveled,
    config::{
        CompressionPolicy, FilterPolicy, PartitioningPolicy, PinningPolicy, RestartIntervalPolicy,
    },
};

use super::{
    failure::{damaged, failed, unread},
    keys::{RESERVED, Tree, Write},
};
use crate::store::{Result, StoreError};

/// A seek decodes up to this many rows of a block, twice. The engine's default is 16.
const EDGES_PER_RESTART: u8 = 4;
const OPEN_FILES: usize = 512;
/// Twice the default, which halves the rewriting during a load for a few more probes a read.
const RUNS_BEFORE_COMPACTION: u8 = 8;
/// A tree is rewritten once its removals outnumber this and a tenth of its rows.
const LEAST_REMOVALS: u64 = 10_000;
/// Removals come in bulk only from sweeps, which anyone can cause and which need not be fast. So
/// they count this many times over, and are flushed sooner.
const REMOVAL_WEIGHT: u64 = 8;
const TABLE_BYTES: u64 = 64 << 20;
/// Readers always want the latest rows, so no older version needs to be kept for them.
const LATEST: SeqNo = SeqNo::MAX;

/// How many times each tree has been flushed. A tree holds its own count among its rows, so one
/// that has lost its latest files gives itself away.
pub type Flushes = [u64; Tree::ALL.len()];

pub struct Trees {
    trees: Vec<AnyTree>,
    /// For each tree, whether it has rows that are only in memory.
    unflushed: Vec<AtomicBool>,
    clock: SequenceNumberCounter,
}

fn unreadable(error: lsm_tree::Error) -> StoreError {
    match error {
        lsm_tree::Error::Io(error) => unread("a table cannot be read", &error),
        error => damaged(format_args!("a table cannot be read: {error}")),
    }
}

/// The engine takes a tree with no `current` file for a new one, believes the list of files that
/// `current` names without checking it, and deletes every file that is not on that list.
pub fn check_file_list(tree: &Path) -> Result<()> {
    let check = || {
        let current = fs::read(tree.join("current"))?;
        let (number, rest) =
            current.split_first_chunk().ok_or(std::io::ErrorKind::UnexpectedEof)?;
        let list = fs::read(tree.join(format!("v{}", u64::from_le_bytes(*number))))?;
        let is_sound = rest.starts_with(&xxhash_rust::xxh3::xxh3_128(&list).to_le_bytes());
        is_sound.then_some(()).ok_or(std::io::Error::from(std::io::ErrorKind::InvalidData))
    };
    check().map_err(|error| {
        unread(format_args!("the list of files in {} cannot be read", tree.display()), &error)
    })
}

impl Trees {
    /// Checks that the trees have had these flushes; with none given, makes them.
    pub fn open(folder: &Path, flushes: Option<&Flushes>, cache_bytes: u64) -> Result<Self> {
        if flushes.is_some() {
            Tree::ALL.iter().try_for_each(|(_, name)| check_file_list(&folder.join(name)))?;
        }
        let cache = Arc::new(Cache::with_capacity_bytes(cache_bytes));
        let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        let descriptors = descriptors.map_or(usize::MAX, |limit| limit as usize);
        let files = Arc::new(DescriptorTable::new(OPEN_FILES.min(descriptors / 4).max(8)));
        let (clock, mut trees) = (SequenceNumberCounter::default(), Vec::new());
        for (tree, name) in Tree::ALL {
            // Partitioned, so that memory stays within the cache however large the tables grow.
            let mut config = Config::new(folder.join(name), clock.clone(), Default::default())
                .use_cache(cache.clone())
                .use_descriptor_table(Some(files.clone()))
                .filter_block_partitioning_policy(PartitioningPolicy::new([false, true]))
                .index_block_partitioning_policy(PartitioningPolicy::new([false, true]));
            // Bloom filters serve only exact reads, which the others never get.
            if !matches!(tree, Tree::Records | Tree::Accounts) {
                config = config.filter_policy(FilterPolicy::disabled());
            }
            // Lookups read these a block at a time, and packed identifiers hardly compress.
            if matches!(tree, Tree::Edges | Tree::ListLinks) {
                config = config.data_block_compression_policy(CompressionPolicy::disabled());
            }
            // With its index in memory, a third of a byte for each edge, a lookup is one read. It seldom
            // reads a block twice, and the system's own cache has it.
            if tree == Tree::Edges {
                config = config
                    .use_cache(Arc::new(Cache::with_capacity_bytes(0)))
                    .data_block_restart_interval_policy(RestartIntervalPolicy::all(
                        EDGES_PER_RESTART,
                    ))
                    .index_block_partitioning_policy(PartitioningPolicy::all(false))
                    .index_block_pinning_policy(PinningPolicy::all(true));
            }
            let opened = config.open().map_err(|error| match (flushes, error) {
                (Some(_), lsm_tree::Error::Io(error)) => {
                    unread(format_args!("the table {name} cannot be opened"), &error)
                }
                (Some(_), error) => {
                    damaged(format_args!("the table {name} cannot be opened: {error}"))
                }
                (None, error) => failed(error),
            })?;
            clock.fetch_max(opened.get_highest_seqno().map_or(0, |highest| highest + 1));
            trees.push(opened);
        }
        let unflushed = trees.iter().map(|_| false.into()).collect();
        let trees = Self { trees, unflushed, clock };
        for ((tree, name), &expected) in Tree::ALL.into_iter().zip(flushes.into_iter().flatten()) {
            let held = trees.get(tree, RESERVED)?.and_then(|count| count.first_chunk().copied());
            if held.map_or(0, u64::from_be_bytes) < expected {
                return Err(damaged(format_args!("the table {name} lacks its latest rows")));
            }
        }
        Ok(trees)
    }

    pub fn get(&self, tree: Tree, key: &[u8]) -> Result<Option<Slice>> {
        self.trees[tree as usize].get(key, LATEST).map_err(unreadable)
    }

    pub fn prefix(
        &self,
        tree: Tree,
        prefix: &[u8],
    ) -> impl Iterator<Item = Result<KvPair>> + use<> {
        let rows = self.trees[tree as usize].prefix(prefix, LATEST, None);
        rows.map(|row| row.into_inner().map_err(unreadable))
    }

    pub fn range(
        &self,
        tree: Tree,
        range: impl RangeBounds<Vec<u8>>,
    ) -> impl Iterator<Item = Result<KvPair>> {
        let rows = self.trees[tree as usize].range(range, LATEST, None);
        rows.map(|row| row.into_inner().map_err(unreadable))
    }

    /// Writes rows of distinct keys to memory, and returns how many bytes they count towards a flush.
    pub fn write(&self, mut writes: Vec<Write>) -> u64 {
        // In key order, each insert finds the path to its place still in the processor's cache.
        writes.sort_unstable();
        let version = self.clock.next();
        let write = |Write { tree, key, value }| {
            self.unflushed[tree as usize].store(true, Relaxed);
            match value {
                Some(value) => self.trees[tree as usize].insert(key, value, version).0,
                None => self.trees[tree as usize].remove(key, version).0 * REMOVAL_WEIGHT,
            }
        };
        writes.into_iter().map(write).sum()
    }

    /// Writes rows, in key order, straight to files. They appear when it is finished.
    pub fn ingestion(&self, tree: Tree) -> Result<AnyIngestion<'_>> {
        self.trees[tree as usize].ingestion().map_err(failed)
    }

    /// Moves ingested files down to the last level while nothing overlaps them, which rewrites none,
    /// and has the next flush vouch for them.
    pub fn settle_ingested(&self) -> Result<()> {
        self.unflushed.iter().for_each(|unflushed| unflushed.store(true, Relaxed));
        while self.compact(false)? {}
        Ok(())
    }

    /// Sets the rows in memory aside for [`Trees::flush`], and counts that. No write may be running.
    pub fn set_aside(&self, flushes: &mut Flushes) {
        for ((tree, unflushed), count) in self.trees.iter().zip(&self.unflushed).zip(flushes) {
            if unflushed.swap(false, Relaxed) {
                *count += 1;
                tree.insert(RESERVED, count.to_be_bytes(), self.clock.next());
                tree.rotate_memtable();
            }
        }
    }

    pub fn flush(&self) -> Result<()> {
        self.trees.iter().try_for_each(|tree| {
            tree.flush(&tree.get_flush_lock(), LATEST).map(drop).map_err(failed)
        })
    }

    /// The most runs that any tree has waiting to be merged.
    pub fn backlog(&self) -> usize {
        self.trees.iter().map(AnyTree::l0_run_count).max().unwrap_or(0)
    }

    /// Takes a step of merging in each tree that needs one, and returns whether any did.
    ///
    /// The trees that lookups read have no Bloom filters, so a read pays for every run. While writes
    /// are quiet, theirs are merged at once.
    pub fn compact(&self, is_quiet: bool) -> Result<bool> {
        let mut has_changed = false;
        for ((kind, _), tree) in Tree::ALL.into_iter().zip(&self.trees) {
            let is_eager = is_quiet && matches!(kind, Tree::Edges | Tree::ListLinks | Tree::Labels);
            let runs = if is_eager { 1 } else { RUNS_BEFORE_COMPACTION };
            let shape =
                || (0..).map_while(|level| tree.level_table_count(level)).collect::<Vec<_>>();
            let before = shape();
            // A removal frees its row only when the two are merged, which a quiet store never gets to.
            let removals = tree.tombstone_count();
            let is_bloated = removals > LEAST_REMOVALS.max(tree.approximate_len() as u64 / 10);
            let merging = match is_quiet && is_bloated {
                true => tree.major_compact(TABLE_BYTES, LATEST),
                false => tree.compact(Arc::new(Leveled::default().with_l0_threshold(runs)), LATEST),
            };
            merging.map_err(|error| match error {
                lsm_tree::Error::Io(error) => failed(error),
                error => unreadable(error),
            })?;
            has_changed |= shape() != before;
        }
        Ok(has_changed)
    }
}
