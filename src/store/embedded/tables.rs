//! Opens the database and writes log entries to it. Every call here blocks.

use std::{
    path::Path,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use fjall::{
    AbstractTree, Database, Keyspace, KeyspaceCreateOptions, OwnedWriteBatch, PersistMode, Slice,
    compaction::Leveled,
    config::{FilterPolicy, PartitioningPolicy},
};

use super::keys;
use crate::{
    graph::{Change, EdgeKind, Link},
    store::{Entry, Head, Identity, Position, Result, StoreError, Table},
};

const FORMAT_VERSION: u32 = 1;
const CACHE_BYTES: u64 = 64 << 20;
const MEMTABLE_BYTES: u64 = 12 << 20;
/// With only two, the one that is reserved for flushes spins while the other compacts.
const WORKERS: usize = 4;
/// Twice the default, which halves the rewriting during a bulk load for a few more probes a read.
const RUNS_BEFORE_COMPACTION: u8 = 8;
const TRIM_BATCH: u64 = 10_000;
/// The engine starts a new journal at the first flush after the old one has passed this size.
const JOURNAL_BYTES: usize = 64_000_000;
/// A journal this short is replayed in a few hundredths of a second.
const SHORT_JOURNAL_BYTES: u64 = 2 << 20;

/// More than this between two calls of [`Tables::tidy`] is a bulk load.
const BULK_LOAD_BYTES: u64 = 1 << 20;

/// A table, a key, and the new value or `None` to remove the row.
type RowWrite<'a, Bytes = Vec<u8>> = (&'a Keyspace, Bytes, Option<Bytes>);

pub struct Tables {
    database: Database,
    pub records: Keyspace,
    pub edges: Keyspace,
    pub blockers: Keyspace,
    pub list_links: Keyspace,
    pub accounts: Keyspace,
    pub resyncs: Keyspace,
    pub labels: Keyspace,
    pub notes: Keyspace,
    pub log: Keyspace,
    meta: Keyspace,
    pub identity: Identity,
    /// Held for the whole of a write, which makes "append if the slot is free" atomic.
    head: Mutex<Head>,
    /// Roughly what the next start would have to replay.
    journaled_bytes: AtomicU64,
    bytes_since_tidy: AtomicU64,
}

impl From<fjall::Error> for StoreError {
    fn from(error: fjall::Error) -> Self {
        // After a failed write the engine refuses all others, so nothing here is worth a retry.
        Self::Unusable(match error {
            fjall::Error::Locked => "the data directory is in use by another blocksieve; stop it, \
                or go through it with --server"
                .into(),
            fjall::Error::Io(error) => {
                format!("the embedded store failed: {error}; check the disk, then restart")
            }
            error => format!("the embedded store failed: {error:?}; check the disk, then restart"),
        })
    }
}

/// Does two things, on two threads if they are about enough rows to repay starting one.
pub fn both<A, B: Send>(
    rows: usize,
    first: impl FnOnce() -> A,
    second: impl FnOnce() -> B + Send,
) -> (A, B) {
    if rows < 1000 {
        return (first(), second());
    }
    std::thread::scope(|scope| {
        let second = scope.spawn(second);
        (first(), second.join().expect("a helping thread panicked"))
    })
}

/// In key order, each insert finds the path to its place still in the processor's cache.
fn sorted(mut rows: Vec<RowWrite>) -> Vec<RowWrite<Slice>> {
    rows.sort_unstable_by(|a, b| {
        std::ptr::from_ref(a.0).cmp(&std::ptr::from_ref(b.0)).then_with(|| a.1.cmp(&b.1))
    });
    rows.into_iter()
        .map(|(table, key, value)| (table, key.into(), value.map(Slice::from)))
        .collect()
}

impl Tables {
    pub fn open(folder: &Path) -> Result<Self> {
        let database = Database::builder(folder)
            .cache_size(CACHE_BYTES)
            .worker_threads(WORKERS)
            .max_journaling_size(128 << 20)
            .open()?;
        // Partitioned, so that memory stays within the cache however large the tables grow.
        let by_key = || {
            KeyspaceCreateOptions::default()
                .max_memtable_size(MEMTABLE_BYTES)
                .compaction_strategy(Arc::new(
                    Leveled::default().with_l0_threshold(RUNS_BEFORE_COMPACTION),
                ))
                .filter_block_partitioning_policy(PartitioningPolicy::new([false, true]))
                .index_block_partitioning_policy(PartitioningPolicy::new([false, false, true]))
        };
        // Bloom filters serve only exact reads, which these tables never get.
        let by_prefix = || by_key().filter_policy(FilterPolicy::disabled());

        let meta = database.keyspace("meta", by_key)?;
        if !meta.contains_key("version")? {
            let mut batch = database.batch().durability(Some(PersistMode::SyncAll));
            batch.insert(&meta, "version", keys::encode(&FORMAT_VERSION));
            batch.insert(&meta, "identity", keys::encode(&Identity::random()));
            batch.insert(&meta, "head", keys::encode(&Head::default()));
            batch.commit()?;
        }
        let read = |name: &str| meta.get(name)?.ok_or_else(|| StoreError::damaged(name));
        let version: u32 = keys::decode(&read("version")?)?;
        if version > FORMAT_VERSION {
            return Err(StoreError::Unusable(format!(
                "the data directory has format {version} and this release reads {FORMAT_VERSION}; upgrade blocksieve"
            )));
        }
        Ok(Self {
            records: database.keyspace("records", by_key)?,
            edges: database.keyspace("edges", by_prefix)?,
            blockers: database.keyspace("blockers", by_prefix)?,
            list_links: database.keyspace("list_links", by_prefix)?,
            accounts: database.keyspace("accounts", by_key)?,
            resyncs: database.keyspace("resyncs", by_prefix)?,
            labels: database.keyspace("labels", by_prefix)?,
            notes: database.keyspace("notes", by_prefix)?,
            log: database.keyspace("log", by_prefix)?,
            identity: keys::decode(&read("identity")?)?,
            head: Mutex::new(keys::decode(&read("head")?)?),
            journaled_bytes: database.write_buffer_size().into(),
            bytes_since_tidy: 0.into(),
            meta,
            database,
        })
    }

    pub fn table(&self, table: Table) -> &Keyspace {
        match table {
            Table::Records => &self.records,
            Table::Edges => &self.edges,
            Table::ListLinks => &self.list_links,
            Table::Accounts => &self.accounts,
            Table::Resyncs => &self.resyncs,
            Table::Labels => &self.labels,
        }
    }

    pub fn head(&self) -> Head {
        *self.head.lock().expect("a write panicked")
    }

    /// Logs and applies an entry in one atomic, synced batch.
    pub fn append(&self, entry: &Entry) -> Result<bool> {
        let mut head = self.head.lock().expect("a write panicked");
        if entry.mark.position != head.mark.position + 1 {
            return Ok(false);
        }
        let next = Head { mark: entry.mark, written: entry.written, start: head.start };
        let changes = &entry.changes;
        let ((rows, encoded), links) = both(
            changes.len(),
            || (sorted(self.rows_of(changes)), entry.encode()),
            || sorted(self.links_of(changes)),
        );
        let batch =
            OwnedWriteBatch::with_capacity(self.database.clone(), rows.len() + links.len() + 2);
        let mut batch = batch.durability(Some(PersistMode::SyncData));
        for (table, key, value) in rows.into_iter().chain(links) {
            match value {
                Some(value) => batch.insert(table, key, value),
                None => batch.remove(table, key),
            }
        }
        for count in [&self.journaled_bytes, &self.bytes_since_tidy] {
            count.fetch_add(4 * encoded.len() as u64, Relaxed);
        }
        batch.insert(&self.log, entry.mark.position.to_be_bytes(), encoded);
        batch.insert(&self.meta, "head", keys::encode(&next));
        batch.commit()?;
        *head = next;
        Ok(true)
    }

    fn rows_of(&self, changes: &[Change]) -> Vec<RowWrite<'_>> {
        let mut rows = Vec::with_capacity(changes.len());
        for change in changes {
            rows.push(match change {
                Change::Record { key, new, .. } => {
                    (&self.records, keys::of_record(key), new.as_ref().map(keys::encode))
                }
                Change::Account { did, account } => {
                    (&self.accounts, keys::join(&[did]), Some(keys::encode(account)))
                }
                Change::Resync { did, resync, pending } => {
                    let value = pending.then(|| keys::encode(resync));
                    (&self.resyncs, keys::of_resync(did, resync.rev), value)
                }
                Change::Label(label) => {
                    (&self.labels, keys::of_label(label.key()), Some(keys::encode(label)))
                }
                Change::Note { name, note } => {
                    (&self.notes, name.clone().into(), Some(keys::encode(note)))
                }
            });
        }
        rows
    }

    fn links_of(&self, changes: &[Change]) -> Vec<RowWrite<'_>> {
        let mut rows = Vec::with_capacity(2 * changes.len());
        for change in changes {
            let mut index = |link: Link, value: Option<Vec<u8>>| {
                if link.edge.kind == EdgeKind::Block {
                    rows.push((
                        &self.blockers,
                        keys::of_link(&keys::reversed(&link)),
                        value.clone(),
                    ));
                }
                let table =
                    if link.edge.kind.ends_at_list() { &self.list_links } else { &self.edges };
                rows.push((table, keys::of_link(&link), value));
            };
            let (added, removed) = change.links();
            if let Some(link) = added {
                let scope = link.scope.bits();
                index(link, Some(if scope == 0 { Vec::new() } else { vec![scope] }));
            }
            if let Some(link) = removed {
                index(link, None);
            }
        }
        rows
    }

    /// Takes a step towards merging the small runs of the tables that lookups read, unless a bulk
    /// load is making more. Those have no Bloom filters, so a read pays for every run, and the
    /// engine would leave up to [`RUNS_BEFORE_COMPACTION`] of them lying for hours.
    pub fn tidy(&self) -> Result<()> {
        if self.bytes_since_tidy.swap(0, Relaxed) > BULK_LOAD_BYTES {
            return Ok(());
        }
        for table in [&self.edges, &self.list_links, &self.labels] {
            if table.l0_table_count() > 0 {
                let unread_below = self.database.supervisor.snapshot_tracker.get_seqno_safe_to_gc();
                let at_once = Arc::new(Leveled::default().with_l0_threshold(1));
                table.tree.compact(at_once, unread_below).map_err(fjall::Error::from)?;
            }
        }
        Ok(())
    }

    /// Leaves the next start no journal to replay, which would take longer than all the rest of it.
    /// The engine has no call for that, so the journal is padded until it is retired.
    pub fn retire_journal(&self) -> Result<()> {
        if self.journaled_bytes.swap(0, Relaxed) < SHORT_JOURNAL_BYTES {
            return Ok(());
        }
        let padding = self.database.keyspace("padding", KeyspaceCreateOptions::default)?;
        let mut noise = vec![0; 1 << 20];
        fastrand::fill(&mut noise);
        let noise = fjall::UserValue::from(noise);
        for _ in 0..=JOURNAL_BYTES / noise.len() {
            padding.insert("padding", noise.clone())?;
        }
        for name in self.database.list_keyspace_names() {
            self.database
                .keyspace(&name, KeyspaceCreateOptions::default)?
                .rotate_memtable_and_wait()?;
        }
        Ok(self.database.delete_keyspace(padding)?)
    }

    pub fn trim(&self, start: Position) -> Result<()> {
        loop {
            let mut head = self.head.lock().expect("a write panicked");
            if head.start >= start {
                return Ok(());
            }
            let next = Head { start: start.min(head.start + TRIM_BATCH), ..*head };
            let mut batch = self.database.batch();
            for position in head.start..next.start {
                batch.remove(&self.log, position.to_be_bytes());
            }
            batch.insert(&self.meta, "head", keys::encode(&next));
            batch.commit()?;
            *head = next;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tidying_leaves_no_small_runs_and_the_latest_rows() {
        let folder = tempfile::tempdir().unwrap();
        let tables = Tables::open(folder.path()).unwrap();
        let (edges, mut model) = (&tables.edges, std::collections::BTreeMap::new());
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..12u8 {
            for _ in 0..100 {
                let key = [random.u8(..)];
                if random.bool() {
                    edges.insert(key, [round]).unwrap();
                    model.insert(key[0], round);
                } else {
                    edges.remove(key).unwrap();
                    model.remove(&key[0]);
                }
            }
            edges.rotate_memtable_and_wait().unwrap();
            if round % 4 == 3 {
                assert!(edges.l0_table_count() > 1);
                tables.tidy().unwrap();
                assert_eq!(edges.l0_table_count(), 0);
            }
            let rows = edges.iter().map(|row| row.into_inner().unwrap());
            assert!(rows.map(|(key, value)| (key[0], value[0])).eq(model.clone()));
        }
    }

    #[test]
    fn a_newer_format_is_refused_with_the_remedy() {
        let folder = tempfile::tempdir().unwrap();
        let tables = Tables::open(folder.path()).unwrap();
        tables.meta.insert("version", keys::encode(&(FORMAT_VERSION + 1))).unwrap();
        drop(tables);
        let error = Tables::open(folder.path()).err().unwrap().to_string();
        assert!(error.ends_with("upgrade blocksieve"), "{error}");
    }
}
