//! The default store: fjall, a log-structured engine inside the process.

mod keys;
mod tables;

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use async_trait::async_trait;
use fjall::Iter;
use serde::de::DeserializeOwned;
use tables::{Tables, both};

use super::{
    Appetite, Direction, EdgeHasher, Entry, Head, Identity, Lease, Page, Position, Result, Resume,
    Row, Store, StoreError, Table,
};
use crate::graph::{
    Account, Collection, Did, Edge, EdgeKind, Label, LabelKey, Link, Notes, Record, RecordKey,
};

const PAGE_ROWS: usize = 20_000;
/// One read of the log stops once it has this much.
const LOG_READ_BYTES: usize = 4 << 20;

/// Handing a read to another thread costs more than the read, if the page cache has its rows.
const FEW_KEYS: usize = 8;
/// Longer than this, and a read has probably waited for the disk.
const QUICK_READ: Duration = Duration::from_micros(250);
/// How many small reads go to another thread after one was slow.
const PROBATION: u32 = 16;

pub struct Embedded {
    tables: Arc<Tables>,
    probation: AtomicU32,
}

impl Embedded {
    /// Opens or creates the store under `data_dir`. Blocks.
    pub fn open(data_dir: &Path) -> Result<Self> {
        Ok(Self { tables: Arc::new(Tables::open(&data_dir.join("store"))?), probation: 0.into() })
    }

    pub fn exists_in(data_dir: &Path) -> bool {
        data_dir.join("store").exists()
    }

    /// Runs `work` where waiting for the disk holds up no other request.
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Tables) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let tables = self.tables.clone();
        tokio::task::spawn_blocking(move || work(&tables))
            .await
            .map_err(|error| StoreError::Unavailable(error.to_string()))?
    }

    /// Reads a few keys right here, for as long as such reads are quick.
    async fn read<T: Send + 'static>(
        &self,
        keys: usize,
        work: impl FnOnce(&Tables) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if keys > FEW_KEYS
            || self.probation.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
        {
            return self.blocking(work).await;
        }
        let (began, outcome) = (Instant::now(), work(&self.tables));
        if began.elapsed() > QUICK_READ {
            self.probation.store(PROBATION, Relaxed);
        }
        outcome
    }

    async fn each<K: Clone + Send + 'static, T: Send + 'static>(
        &self,
        keys: &[K],
        read: fn(&Tables, &K) -> Result<T>,
    ) -> Result<Vec<T>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let keys = keys.to_vec();
        self.read(keys.len(), move |tables| keys.iter().map(|key| read(tables, key)).collect())
            .await
    }

    /// Reads in key order, so that each read finds the path to its place still in the cache.
    async fn get_all<T: DeserializeOwned + Clone + Send + 'static>(
        &self,
        table: Table,
        keys: Vec<Vec<u8>>,
    ) -> Result<Vec<Option<T>>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        self.read(keys.len(), move |tables| {
            let get = |keys: &[Vec<u8>]| {
                let mut found = vec![None; keys.len()];
                let mut keys: Vec<_> = keys.iter().zip(0..).collect();
                keys.sort_unstable();
                for (key, index) in keys {
                    found[index] = tables
                        .table(table)
                        .get(key)?
                        .map(|value| keys::decode(&value))
                        .transpose()?;
                }
                Result::Ok(found)
            };
            let (first, second) = keys.split_at(keys.len() / 2);
            let (first, second) = both(keys.len(), || get(first), || get(second));
            let mut found = first?;
            found.extend(second?);
            Ok(found)
        })
        .await
    }

    async fn page<T: Send + 'static>(
        &self,
        (table, range, resume): (Table, usize, Resume),
        visit: impl Fn(&[u8], &[u8], &mut Vec<T>) -> Result<()> + Send + 'static,
    ) -> Result<Page<T>> {
        self.blocking(move |tables| {
            let mut page = Page { items: Vec::new(), next: None };
            let rows = tables.table(table).range::<&[u8], _>(keys::bounds(
                table,
                range,
                resume.as_deref(),
            ));
            for (row, count) in rows.take(PAGE_ROWS).zip(1..) {
                let (key, value) = row.into_inner()?;
                visit(&key, &value, &mut page.items)?;
                if count == PAGE_ROWS {
                    page.next = Some(key.to_vec());
                }
            }
            Ok(page)
        })
        .await
    }
}

fn parsed<T>(
    rows: Iter,
    parse: impl Fn(&[u8], &[u8]) -> Result<T>,
) -> impl Iterator<Item = Result<T>> {
    rows.map(move |row| {
        let (key, value) = row.into_inner()?;
        parse(&key, &value)
    })
}

fn to_record(key: &[u8], value: &[u8]) -> Result<(RecordKey, Record)> {
    Ok((keys::to_record(key)?, keys::decode(value)?))
}

#[async_trait]
impl Store for Embedded {
    fn identity(&self) -> Identity {
        self.tables.identity
    }

    fn is_shared(&self) -> bool {
        false
    }

    /// The denser a sorted batch is among the rows in memory, the fewer cache misses each row costs.
    fn appetite(&self) -> Appetite {
        Appetite { batch_events: 32_768, entry_bytes: 8 << 20 }
    }

    async fn head(&self) -> Result<Head> {
        self.blocking(|tables| Ok(tables.head())).await
    }

    async fn append(&self, entry: &Arc<Entry>) -> Result<bool> {
        let entry = entry.clone();
        self.blocking(move |tables| tables.append(&entry)).await
    }

    /// The append did it.
    async fn apply(&self, _: &[Entry]) -> Result<()> {
        Ok(())
    }

    async fn entries(&self, from: Position, limit: usize) -> Result<Vec<Entry>> {
        self.blocking(move |tables| {
            let end = from.saturating_add(limit as u64);
            let rows = tables.log.range(from.to_be_bytes()..end.to_be_bytes());
            let (mut entries, mut bytes) = (Vec::new(), 0);
            for (row, position) in rows.zip(from..) {
                let (key, value) = row.into_inner()?;
                if *key != position.to_be_bytes() || bytes >= LOG_READ_BYTES {
                    break;
                }
                bytes += value.len();
                entries.push(Entry::decode(&value)?);
            }
            Ok(entries)
        })
        .await
    }

    async fn settled_entry(&self, position: Position) -> Result<Option<Entry>> {
        Ok(self.entries(position, 1).await?.pop())
    }

    async fn trim(&self, start: Position) -> Result<()> {
        self.blocking(move |tables| tables.trim(start)).await
    }

    /// The directory lock already shuts every other process out.
    async fn claim_lease(&self, claim: &Lease, _: Duration) -> Result<Option<Lease>> {
        Ok(Some(claim.clone()))
    }

    async fn release_lease(&self, _: u64) -> Result<()> {
        Ok(())
    }

    async fn records(&self, keys: &[RecordKey]) -> Result<Vec<Option<Record>>> {
        self.get_all(Table::Records, keys.iter().map(keys::of_record).collect()).await
    }

    async fn records_by(
        &self,
        author: &Did,
        collections: &[Collection],
    ) -> Result<Vec<(RecordKey, Record)>> {
        let prefixes: Vec<_> =
            collections.iter().map(|of| keys::join(&[author, of.name()])).collect();
        self.blocking(move |tables| {
            prefixes
                .iter()
                .flat_map(|prefix| parsed(tables.records.prefix(prefix), to_record))
                .collect()
        })
        .await
    }

    async fn accounts(&self, dids: &[Did]) -> Result<Vec<Account>> {
        let found = self
            .get_all(Table::Accounts, dids.iter().map(|did| keys::join(&[did])).collect())
            .await?;
        Ok(found.into_iter().map(Option::unwrap_or_default).collect())
    }

    async fn links(&self, edges: &[Edge]) -> Result<Vec<Vec<Link>>> {
        self.each(edges, |tables, Edge { kind, source, target }| {
            parsed(tables.edges.prefix(keys::join(&[kind.name(), source, target])), keys::to_link)
                .collect()
        })
        .await
    }

    async fn subscriptions(&self, dids: &[Arc<str>]) -> Result<Vec<Vec<Link>>> {
        self.each(dids, |tables, did| {
            [EdgeKind::ListBlock, EdgeKind::ListMute]
                .into_iter()
                .map(|kind| tables.list_links.prefix(keys::join(&[kind.name(), did])))
                .flat_map(|rows| parsed(rows, keys::to_link))
                .collect()
        })
        .await
    }

    async fn blocks(
        &self,
        did: &Did,
        direction: Direction,
        after: &str,
        limit: usize,
    ) -> Result<Vec<Link>> {
        let prefix = keys::join(&[EdgeKind::Block.name(), did]);
        // Byte 1 sorts after the zero that ends `after`, and before any longer identifier.
        let rest = [&prefix, after.as_bytes(), &[1]].concat()..[&prefix[..], &[u8::MAX]].concat();
        self.blocking(move |tables| match direction {
            Direction::Outgoing => {
                parsed(tables.edges.range(rest), keys::to_link).take(limit).collect()
            }
            Direction::Incoming => parsed(tables.blockers.range(rest), keys::to_link)
                .take(limit)
                .map(|link| Ok(keys::reversed(&link?)))
                .collect(),
        })
        .await
    }

    async fn labels_on(&self, uris: &[Arc<str>]) -> Result<Vec<Vec<Label>>> {
        self.each(uris, |tables, uri| {
            parsed(tables.labels.prefix(keys::join(&[uri])), |_, value| keys::decode(value))
                .collect()
        })
        .await
    }

    async fn labels_under(
        &self,
        prefix: &str,
        after: LabelKey<'_>,
        limit: usize,
    ) -> Result<Vec<Label>> {
        let end = [prefix.as_bytes(), &[u8::MAX]].concat();
        let start = [&keys::of_label(after)[..], &[0]].concat().clamp(prefix.into(), end.clone());
        self.blocking(move |tables| {
            parsed(tables.labels.range(start..end), |_, value| keys::decode(value))
                .take(limit)
                .collect()
        })
        .await
    }

    async fn notes(&self) -> Result<Notes> {
        let to_note =
            |name: &[u8], note: &[u8]| Ok((keys::text(name)?.into(), keys::decode(note)?));
        self.blocking(move |tables| parsed(tables.notes.iter(), to_note).collect()).await
    }

    fn ranges(&self, table: Table) -> usize {
        keys::ranges(table)
    }

    async fn scan(&self, table: Table, range: usize, resume: Resume) -> Result<Page<Row>> {
        self.page((table, range, resume), move |key, value, rows| {
            rows.push(match table {
                Table::Records => Row::Record(keys::to_record(key)?, keys::decode(value)?),
                Table::Edges | Table::ListLinks => Row::Link(keys::to_link(key, value)?),
                Table::Accounts => Row::Account(keys::to_did(key)?, keys::decode(value)?),
                Table::Labels => Row::Label(keys::decode(value)?),
                Table::Resyncs => Row::Resync(keys::to_did(key)?, keys::decode(value)?),
            });
            Ok(())
        })
        .await
    }

    async fn scan_hashes(
        &self,
        range: usize,
        resume: Resume,
        hasher: EdgeHasher,
    ) -> Result<Page<u64>> {
        self.page((Table::Edges, range, resume), move |key, _, hashes| {
            hasher(keys::to_edge(key)?, hashes);
            Ok(())
        })
        .await
    }

    async fn tidy(&self) -> Result<()> {
        self.blocking(Tables::tidy).await
    }

    async fn close(&self) -> Result<()> {
        // Everything is durable already; a full disk here costs only time at the next start.
        if let Err(error) = self.blocking(Tables::retire_journal).await {
            tracing::warn!(%error, "the next start will replay the store's journal");
        }
        Ok(())
    }
}
