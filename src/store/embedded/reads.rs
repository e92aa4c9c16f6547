//! The embedded store's rows, by key and by scan.

use std::{
    ops::Bound,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use async_trait::async_trait;
use lsm_tree::KvPair;

use super::{
    Embedded,
    engine::both,
    keys::{self, Ends, Tree},
    trees::Trees,
};
use crate::{
    format::{
        binary::put_collection,
        bytes::{self, Reader, put_word},
        ids::put_rkey,
        json,
    },
    graph::{
        Account, Collection, Did, Edge, EdgeKind, Label, LabelKey, Link, Notes, Record, RecordKey,
    },
    store::{Direction, EdgeHasher, Page, Result, Row, Rows, ScanCursor, Scans, Table},
};

const PAGE_ROWS: usize = 20_000;
/// Handing a read to another thread costs more than the read, if the page cache has its rows.
const FEW_KEYS: usize = 8;
/// Nearly every account has fewer records.
const FEW_RECORDS: usize = 100;
/// Longer than this, and a read has probably waited for the disk.
const QUICK_READ: Duration = Duration::from_micros(250);
/// How many small reads go to another thread after one was slow.
const PROBATION: u32 = 16;

impl Embedded {
    /// The accounts that a release up to 0.3.0 was resyncing. Nothing writes to that tree now.
    pub(crate) fn earlier_resyncs(&self) -> Result<Vec<Did>> {
        let rows = self.open.engine.trees().range(Tree::Resyncs, keys::after(None));
        parsed(rows, |key, _| Reader(key).did())
    }

    /// Reads a few keys right here, for as long as such reads are quick.
    async fn read<T: Send + 'static>(
        &self,
        keys: usize,
        work: impl FnOnce(&Trees) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let is_on_probation =
            || self.probation.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok();
        if keys > FEW_KEYS || keys > 0 && is_on_probation() {
            return self.blocking(|engine| work(engine.trees())).await;
        }
        self.read_here(work)
    }

    fn read_here<T>(&self, work: impl FnOnce(&Trees) -> Result<T>) -> Result<T> {
        let (began, outcome) = (Instant::now(), work(self.open.engine.trees()));
        if began.elapsed() > QUICK_READ {
            self.probation.store(PROBATION, Relaxed);
        }
        self.open.engine.noting(outcome)
    }

    async fn each<K: Clone + Send + 'static, T: Send + 'static>(
        &self,
        keys: &[K],
        read: impl Fn(&Trees, &K) -> Result<T> + Send + 'static,
    ) -> Result<Vec<T>> {
        let keys = keys.to_vec();
        self.read(keys.len(), move |trees| keys.iter().map(|key| read(trees, key)).collect()).await
    }

    /// Reads in key order, so that each read finds the path to its place still in the cache.
    async fn get_all<T: Clone + Send + 'static>(
        &self,
        tree: Tree,
        keys: Vec<Vec<u8>>,
        parse: fn(&[u8], &[u8]) -> bytes::Result<T>,
    ) -> Result<Vec<Option<T>>> {
        self.read(keys.len(), move |trees| {
            let get = |keys: &[Vec<u8>]| {
                let mut found = vec![None; keys.len()];
                let mut keys: Vec<_> = keys.iter().zip(0..).collect();
                keys.sort_unstable();
                for (key, index) in keys {
                    found[index] =
                        trees.get(tree, key)?.map(|value| parse(key, &value)).transpose()?;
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
        (tree, bounds): (Tree, keys::Bounds),
        mut visit: impl FnMut(&[u8], &[u8], &mut Vec<T>) -> bytes::Result<()> + Send + 'static,
    ) -> Result<Page<T>> {
        self.blocking(move |engine| {
            let mut page = Page { items: Vec::new(), next: None };
            let rows = engine.trees().range(tree, bounds);
            for (row, count) in rows.take(PAGE_ROWS).zip(1..) {
                let (key, value) = row?;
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

fn parsed<T, All: FromIterator<T>>(
    rows: impl Iterator<Item = Result<KvPair>>,
    parse: impl Fn(&[u8], &[u8]) -> bytes::Result<T>,
) -> Result<All> {
    rows.map(|row| row.and_then(|(key, value)| Ok(parse(&key, &value)?))).collect()
}

#[async_trait]
impl Rows for Embedded {
    async fn records(&self, keys: &[RecordKey]) -> Result<Vec<Option<Record>>> {
        let parse = |key: &[u8], value: &[u8]| Reader(value).record(&Reader(key).did()?);
        self.get_all(Tree::Records, keys.iter().map(keys::of_record).collect(), parse).await
    }

    async fn records_by(
        &self,
        author: &Did,
        collections: &[Collection],
        limit: usize,
    ) -> Result<Vec<(RecordKey, Record)>> {
        let prefix = |&of: &Collection| keys::bytes(|out| put_collection(out, author, of));
        let prefixes: Vec<_> = collections.iter().map(prefix).collect();
        let read = move |trees: &Trees, limit| -> Result<Vec<_>> {
            let rows = keys::spans(&prefixes).flat_map(|span| trees.range(Tree::Records, span));
            parsed(rows.take(limit), keys::to_record)
        };
        // A load asks this of every account. With a thread's turn for each, the pool grew past
        // a hundred threads, each with a heap of its own.
        tokio::task::coop::consume_budget().await;
        let (glance, few) = (read.clone(), limit.min(FEW_RECORDS));
        let first = self.read(collections.len(), move |trees| glance(trees, few)).await?;
        if first.len() < few || few == limit {
            return Ok(first);
        }
        self.blocking(move |engine| read(engine.trees(), limit)).await
    }

    async fn owned_lists(
        &self,
        owner: &Did,
        after: &str,
        limit: usize,
    ) -> Result<Vec<(RecordKey, Record)>> {
        let prefix = keys::bytes(|out| put_collection(out, owner, Collection::List));
        let range = keys::following(prefix, |out| put_rkey(out, after));
        self.blocking(move |engine| {
            parsed(engine.trees().range(Tree::Records, range).take(limit), keys::to_record)
        })
        .await
    }

    async fn accounts(&self, dids: &[Did]) -> Result<Vec<Account>> {
        let keys = dids.iter().map(|did| keys::of_did(did)).collect();
        let found = self.get_all(Tree::Accounts, keys, |_, value| Reader(value).account()).await?;
        Ok(found.into_iter().map(Option::unwrap_or_default).collect())
    }

    async fn links(&self, edges: &[Edge], limit: usize) -> Result<Vec<Vec<Link>>> {
        self.each(edges, move |trees, edge| {
            let tree = if edge.kind.ends_at_list() { Tree::ListLinks } else { Tree::Edges };
            let rows = trees.prefix(tree, &keys::of_edge(edge));
            parsed(rows.take(limit), |key, value| keys::to_link(key, value, false))
        })
        .await
    }

    fn rkey_at_once(&self, kind: EdgeKind, source: &str, target: &str) -> Option<Arc<str>> {
        let read = |trees: &Trees| {
            let edge = keys::between(kind, source, target);
            let Some((key, _)) = trees.prefix(Tree::Edges, &edge).next().transpose()? else {
                return Ok(None);
            };
            Ok(Some(Reader(&key[edge.len()..]).string(Reader::rkey_into)?.into()))
        };
        // A failure comes up again, and is reported, in the read that follows.
        (self.probation.load(Relaxed) == 0).then(|| self.read_here(read).ok())??
    }

    async fn subscriptions(&self, dids: &[Arc<str>], limit: usize) -> Result<Vec<Vec<Link>>> {
        self.each(dids, move |trees, did| {
            // The tags of the two kinds of subscription are next to each other.
            let [first, end] =
                [EdgeKind::ListBlock, EdgeKind::ModList].map(|kind| keys::of_end(kind, did, false));
            parsed(trees.range(Tree::ListLinks, first..end).take(limit), |key, value| {
                keys::to_link(key, value, false)
            })
        })
        .await
    }

    async fn listing(
        &self,
        kind: EdgeKind,
        end: &str,
        direction: Direction,
        after: &str,
        limit: usize,
    ) -> Result<Vec<Link>> {
        let is_reversed = direction == Direction::Incoming;
        let (tree, range) = keys::of_listing(kind, end, is_reversed, after);
        self.blocking(move |engine| {
            let rows = engine.trees().range(tree, range).take(limit);
            parsed(rows, |key, value| keys::to_link(key, value, is_reversed))
        })
        .await
    }

    async fn labels_on(&self, uris: &[Arc<str>]) -> Result<Vec<Vec<Label>>> {
        self.each(uris, |trees, uri| {
            let rows = trees.prefix(Tree::Labels, &keys::bytes(|out| put_word(out, uri)));
            parsed(rows, |_, value| Reader(value).label())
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
        self.blocking(move |engine| {
            let rows = engine.trees().range(Tree::Labels, start..end).take(limit);
            parsed(rows, |_, value| Reader(value).label())
        })
        .await
    }

    async fn notes(&self) -> Result<Notes> {
        self.blocking(|engine| {
            parsed(engine.trees().range(Tree::Notes, keys::after(None)), |key, note| {
                Ok((keys::to_note_name(key)?, json::read(note)?))
            })
        })
        .await
    }
}

#[async_trait]
impl Scans for Embedded {
    fn is_sorted(&self) -> bool {
        true
    }
    fn ranges(&self, table: Table) -> usize {
        keys::ranges(table)
    }

    async fn scan(&self, table: Table, range: usize, resume: ScanCursor) -> Result<Page<Row>> {
        self.page((Tree::of(table), keys::bounds(table, range, resume)), move |key, value, rows| {
            keys::to_row(table, key, value).map(|row| rows.push(row))
        })
        .await
    }

    async fn scan_author(
        &self,
        author: &Did,
        resume: ScanCursor,
    ) -> Result<Page<(RecordKey, Record)>> {
        let all = keys::following(keys::of_did(author), |_| {});
        let bounds = (
            Bound::Excluded(resume.unwrap_or_else(|| keys::of_did(author))),
            Bound::Excluded(all.end),
        );
        self.page((Tree::Records, bounds), |key, value, rows| {
            keys::to_record(key, value).map(|row| rows.push(row))
        })
        .await
    }

    async fn scan_hashes(
        &self,
        range: usize,
        resume: ScanCursor,
        hasher: EdgeHasher,
    ) -> Result<Page<u64>> {
        let mut ends = Ends::default();
        self.page(
            (Tree::Edges, keys::bounds(Table::Edges, range, resume)),
            move |key, _, hashes| {
                ends.read(&mut Reader(key), false).map(|edge| hasher(edge, hashes))
            },
        )
        .await
    }
}
