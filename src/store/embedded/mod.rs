//! The default store: fjall, a log-structured engine inside the process.

mod keys;
mod tables;

use std::{path::Path, sync::Arc, time::Duration};

use async_trait::async_trait;
use fjall::Iter;
use tables::Tables;

use super::{
    Direction, EdgeHasher, Entry, Head, Identity, Lease, Page, Position, Result, Resume, Row,
    Store, StoreError, Table,
};
use crate::graph::{Account, Collection, Did, Edge, EdgeKind, Link, Notes, Record, RecordKey};

const PAGE_ROWS: usize = 20_000;

pub struct Embedded(Arc<Tables>);

impl Embedded {
    /// Opens or creates the store under `data_dir`. Blocks.
    pub fn open(data_dir: &Path) -> Result<Self> {
        Ok(Self(Arc::new(Tables::open(&data_dir.join("store"))?)))
    }

    pub fn exists_in(data_dir: &Path) -> bool {
        data_dir.join("store").exists()
    }

    /// Runs `work` where waiting for the disk holds up no other request.
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Tables) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let tables = self.0.clone();
        tokio::task::spawn_blocking(move || work(&tables))
            .await
            .map_err(|error| StoreError::Unavailable(error.to_string()))?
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
        self.blocking(move |tables| keys.iter().map(|key| read(tables, key)).collect()).await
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
        self.0.identity
    }

    fn is_shared(&self) -> bool {
        false
    }

    async fn head(&self) -> Result<Head> {
        self.blocking(|tables| Ok(tables.head())).await
    }

    async fn append(&self, entry: &Arc<Entry>) -> Result<bool> {
        let entry = entry.clone();
        self.blocking(move |tables| tables.append(&entry)).await
    }

    /// The append did it.
    async fn apply(&self, _: &Entry) -> Result<()> {
        Ok(())
    }

    async fn entries(&self, from: Position, limit: usize) -> Result<Vec<Entry>> {
        self.blocking(move |tables| {
            let end = from.saturating_add(limit as u64);
            let rows = tables.log.range(from.to_be_bytes()..end.to_be_bytes());
            let mut entries =
                parsed(rows, |_, value| Entry::decode(value)).collect::<Result<Vec<_>>>()?;
            if entries.first().is_some_and(|first| first.mark.position != from) {
                entries.clear();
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
        self.each(keys, |tables, key| {
            tables.records.get(keys::of_record(key))?.map(|value| keys::decode(&value)).transpose()
        })
        .await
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
        self.each(dids, |tables, did| {
            let value = tables.accounts.get(keys::join(&[did]))?;
            value.map_or(Ok(Account::default()), |value| keys::decode(&value))
        })
        .await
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

    async fn close(&self) -> Result<()> {
        // Everything is durable already; a full disk here costs only time at the next start.
        if let Err(error) = self.blocking(Tables::retire_journal).await {
            tracing::warn!(%error, "the next start will replay the store's journal");
        }
        Ok(())
    }
}
