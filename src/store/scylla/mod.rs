//! The shared store: ScyllaDB, or anything else that speaks CQL.

mod apply;
mod connect;
mod labels;
mod migrate;
mod query;
mod rows;
mod statements;

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
pub use connect::{ScyllaOptions, ScyllaUrl};
pub use migrate::migrate;
use rows::{BUCKETS, bucket};
use scylla::client::session::Session;
use statements::Statements;

use super::{
    Appetite, Direction, EdgeHasher, Entry, Head, Identity, Lease, Mark, Page, Position, Result,
    Resume, Row, Store, StoreError, Table,
};
use crate::graph::{
    Account, Collection, Did, Edge, EdgeKind, EdgeRef, Label, LabelKey, Link, Micros, Notes,
    Record, RecordKey, Scope,
};

/// Bounds a partition of the log at 32 MiB.
const ENTRIES_PER_PAGE: u64 = 128;
/// ScyllaDB's cap on the values of an `IN`.
const MAX_IN: usize = 100;

pub struct Scylla {
    session: Session,
    statements: Statements,
    identity: Identity,
}

fn unavailable(error: impl std::fmt::Display) -> StoreError {
    StoreError::Unavailable(error.to_string())
}

fn log_slot(position: Position) -> (i64, i64) {
    ((position / ENTRIES_PER_PAGE) as i64, position as i64)
}

impl Scylla {
    pub async fn connect(options: &ScyllaOptions) -> Result<Self> {
        let (session, _) = options.session().await?;
        migrate::require_current_schema(&session, options).await?;
        session.use_keyspace(&options.url.keyspace, true).await.map_err(unavailable)?;
        let statements = Statements::prepare(&session).await?;
        let mut store = Self { session, statements, identity: Identity { id: 0, hash_seed: 0 } };
        let to_identity =
            |(id, seed): (i64, i64)| Ok(Identity { id: id as u64, hash_seed: seed as u64 });
        let identity = store.select(&store.statements.identity, (), to_identity).await?.pop();
        store.identity =
            identity.ok_or_else(|| StoreError::damaged("the identity table is empty"))?;
        Ok(store)
    }

    /// The first and last token of one of a table's ranges.
    fn tokens(&self, table: Table, range: usize) -> (i64, i64) {
        let cut =
            |at: usize| i128::from(i64::MIN) + ((at as i128) << 64) / self.ranges(table) as i128;
        (cut(range) as i64, (cut(range + 1) - 1) as i64)
    }

    async fn lease(&self) -> Result<Option<Lease>> {
        let to_lease = |(holder, address): (Option<i64>, Option<String>)| {
            Ok(holder.map(|holder| Lease {
                holder: holder as u64,
                address: address.unwrap_or_default(),
            }))
        };
        Ok(self.select(&self.statements.lease, (), to_lease).await?.pop().flatten())
    }
}

#[async_trait]
impl Store for Scylla {
    fn identity(&self) -> Identity {
        self.identity
    }

    fn is_shared(&self) -> bool {
        true
    }

    /// An entry stays well under the size at which ScyllaDB warns about a cell.
    fn appetite(&self) -> Appetite {
        Appetite { batch_events: 2048, entry_bytes: 256 << 10 }
    }

    async fn head(&self) -> Result<Head> {
        type Number = Option<i64>;
        let to_head = |row: (Number, Number, Number, Number)| {
            let [position, id, written, start] = <[_; 4]>::from(row).map(Option::unwrap_or_default);
            let mark = Mark { position: position as u64, id: id as u64 };
            Ok(Head { mark, written: Micros(written), start: start as u64 })
        };
        Ok(self.select(&self.statements.head, (), to_head).await?.pop().unwrap_or_default())
    }

    async fn append(&self, entry: &Arc<Entry>) -> Result<bool> {
        let (page, position) = log_slot(entry.mark.position);
        self.write_if(&self.statements.append, (page, position, entry.encode())).await
    }

    async fn apply(&self, entries: &[Entry]) -> Result<()> {
        apply::apply(self, entries).await
    }

    async fn entries(&self, from: Position, limit: usize) -> Result<Vec<Entry>> {
        let (page, position) = log_slot(from);
        let to_entry = |(_, bytes): (i64, Vec<u8>)| Entry::decode(&bytes);
        let entries =
            self.select(&self.statements.entries, (page, position, limit as i32), to_entry).await?;
        let in_sequence =
            entries.into_iter().zip(from..).take_while(|(entry, at)| entry.mark.position == *at);
        Ok(in_sequence.map(|(entry, _)| entry).collect())
    }

    async fn settled_entry(&self, position: Position) -> Result<Option<Entry>> {
        let to_entry = |(bytes,): (Vec<u8>,)| Entry::decode(&bytes);
        Ok(self.select(&self.statements.settled_entry, log_slot(position), to_entry).await?.pop())
    }

    async fn trim(&self, start: Position) -> Result<()> {
        let before = self.head().await?.start;
        // The value is its own timestamp, so the start can only move forward.
        self.write(&self.statements.set_log_start, (start as i64, start as i64)).await?;
        for page in log_slot(before).0..log_slot(start).0 {
            self.write(&self.statements.drop_log_page, (page,)).await?;
        }
        Ok(())
    }

    async fn claim_lease(&self, claim: &Lease, term: Duration) -> Result<Option<Lease>> {
        let (holder, address, seconds) =
            (claim.holder as i64, &claim.address, term.as_secs() as i32);
        // Looking first spares the store a round of consensus from each of a hundred readers.
        let is_ours = match self.lease().await? {
            None => self.write_if(&self.statements.take_lease, (holder, address, seconds)).await?,
            Some(lease) if lease.holder == claim.holder => {
                self.write_if(&self.statements.renew_lease, (seconds, holder, address, holder))
                    .await?
            }
            another => return Ok(another),
        };
        Ok(is_ours.then(|| claim.clone()))
    }

    async fn release_lease(&self, holder: u64) -> Result<()> {
        self.write_if(&self.statements.release_lease, (holder as i64,)).await.map(drop)
    }

    async fn records(&self, keys: &[RecordKey]) -> Result<Vec<Option<Record>>> {
        let mut partitions: HashMap<_, Vec<&str>> = HashMap::new();
        for RecordKey { author, collection, rkey } in keys {
            partitions.entry((&**author, bucket(rkey), collection.name())).or_default().push(rkey);
        }
        let mut queries = Vec::new();
        for (&(author, bucket, collection), rkeys) in &partitions {
            queries.extend(rkeys.chunks(MAX_IN).map(|rkeys| (author, bucket, collection, rkeys)));
        }
        let found = self.select_each(&self.statements.records, queries, rows::to_record).await?;
        let found: HashMap<_, _> = found.into_iter().flatten().collect();
        Ok(keys.iter().map(|key| found.get(key).cloned()).collect())
    }

    async fn records_by(
        &self,
        author: &Did,
        collections: &[Collection],
    ) -> Result<Vec<(RecordKey, Record)>> {
        // Sixteen buckets times all six collections is within `MAX_IN`.
        let buckets: Vec<_> = (0..BUCKETS).collect();
        let names: Vec<_> = collections.iter().map(|collection| collection.name()).collect();
        self.select(&self.statements.records_by, (&**author, buckets, names), rows::to_record).await
    }

    async fn accounts(&self, dids: &[Did]) -> Result<Vec<Account>> {
        let queries = dids.iter().map(|did| (&**did,)).collect();
        let found = self.select_each(&self.statements.account, queries, rows::to_account).await?;
        Ok(found.iter().map(|rows| rows.first().map(|row| row.1).unwrap_or_default()).collect())
    }

    async fn links(&self, edges: &[Edge]) -> Result<Vec<Vec<Link>>> {
        let queries = edges
            .iter()
            .map(|Edge { kind, source, target }| {
                (kind.name(), &**source, bucket(target), &**target)
            })
            .collect();
        self.select_each(&self.statements.links, queries, rows::to_link).await
    }

    async fn subscriptions(&self, dids: &[Arc<str>]) -> Result<Vec<Vec<Link>>> {
        let queries = dids.iter().map(|did| (&**did,)).collect();
        self.select_each(&self.statements.subscriptions, queries, rows::to_list_link).await
    }

    async fn blocks(
        &self,
        did: &Did,
        direction: Direction,
        after: &str,
        limit: usize,
    ) -> Result<Vec<Link>> {
        let statement = match direction {
            Direction::Outgoing => &self.statements.blocked,
            Direction::Incoming => &self.statements.blockers,
        };
        let to_link = |(source, target, rkey): (String, String, String)| {
            Ok(Link {
                edge: Edge::new(EdgeKind::Block, source, target),
                rkey: rkey.into(),
                scope: Scope::FULL,
            })
        };
        let queries = (0..BUCKETS).map(|bucket| (&**did, bucket, after, limit as i32)).collect();
        let mut links = self.select_each(statement, queries, to_link).await?.concat();
        links.sort_unstable();
        links.truncate(limit);
        Ok(links)
    }

    async fn labels_on(&self, uris: &[Arc<str>]) -> Result<Vec<Vec<Label>>> {
        let queries = uris.iter().map(|uri| (labels::page_of(uri), &**uri)).collect();
        self.select_each(&self.statements.labels_on, queries, labels::to_label).await
    }

    async fn labels_under(
        &self,
        prefix: &str,
        after: LabelKey<'_>,
        limit: usize,
    ) -> Result<Vec<Label>> {
        labels::labels_under(self, prefix, after, limit).await
    }

    async fn notes(&self) -> Result<Notes> {
        let to_note = |(name, note): (String, String)| Ok((name, rows::from_json(&note)?));
        Ok(self.select(&self.statements.notes, (), to_note).await?.into_iter().collect())
    }

    fn ranges(&self, table: Table) -> usize {
        match table {
            Table::Edges | Table::Records => 64,
            Table::ListLinks | Table::Accounts | Table::Labels => 16,
            Table::Resyncs => 1,
        }
    }

    async fn scan(&self, table: Table, range: usize, resume: Resume) -> Result<Page<Row>> {
        let (cql, tokens) = (&self.statements, &self.tokens(table, range));
        match table {
            Table::Records => {
                let parse =
                    |row| rows::to_record(row).map(|(key, record)| Row::Record(key, record));
                self.page(&cql.scan_records, tokens, resume, parse).await
            }
            Table::Edges => {
                self.page(&cql.scan_edges, tokens, resume, |row| rows::to_link(row).map(Row::Link))
                    .await
            }
            Table::ListLinks => {
                let parse = |row| rows::to_list_link(row).map(Row::Link);
                self.page(&cql.scan_list_links, tokens, resume, parse).await
            }
            Table::Accounts => {
                let parse =
                    |row| rows::to_account(row).map(|(did, account)| Row::Account(did, account));
                self.page(&cql.scan_accounts, tokens, resume, parse).await
            }
            Table::Labels => {
                let parse = |row| labels::to_label(row).map(|label| Row::Label(label.into()));
                self.page(&cql.scan_labels, tokens, resume, parse).await
            }
            Table::Resyncs => {
                let parse = |(did, resync): (String, String)| {
                    Ok(Row::Resync(did.parse()?, rows::from_json(&resync)?))
                };
                self.page(&cql.scan_resyncs, tokens, resume, parse).await
            }
        }
    }

    async fn scan_hashes(
        &self,
        range: usize,
        resume: Resume,
        hasher: EdgeHasher,
    ) -> Result<Page<u64>> {
        let tokens = self.tokens(Table::Edges, range);
        let (result, next) =
            self.raw_page(&self.statements.scan_edge_keys, &tokens, resume).await?;
        let mut items = Vec::with_capacity(result.rows_num());
        for row in result.rows::<(&str, &str, &str)>().map_err(StoreError::damaged)? {
            let (kind, source, target) = row.map_err(StoreError::damaged)?;
            let (source, target) = (source.as_bytes(), target.as_bytes());
            hasher(EdgeRef { kind: rows::edge_kind(kind)?, source, target }, &mut items);
        }
        Ok(Page { items, next })
    }
}
