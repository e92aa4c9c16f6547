//! The CQL store's tables, a page at a time.

use std::ops::RangeInclusive;

use async_trait::async_trait;
use scylla::{response::query_result::QueryRowsResult, statement::prepared::PreparedStatement};

use super::{
    Scylla, labels,
    query::{Values, parsed},
    rows::{self, BUCKETS, bucket},
    window::Window,
};
use crate::{
    graph::{Did, EdgeRef, Record, RecordKey},
    store::{EdgeHasher, Page, Result, Row, ScanCursor, Scans, StoreError, Table},
};

/// The token of the partition that a statement would read.
fn token(statement: &PreparedStatement, values: impl Values) -> Option<i64> {
    Some(statement.calculate_token(&values).ok()??.value())
}

impl Scylla {
    fn tokens(&self, table: Table, range: usize) -> RangeInclusive<i64> {
        let cut =
            |at: usize| i128::from(i64::MIN) + ((at as i128) << 64) / self.ranges(table) as i128;
        cut(range) as i64..=(cut(range + 1) - 1) as i64
    }

    fn edge_token(&self, kind: &str, source: &str, target: &str) -> Option<i64> {
        token(&self.statements.links, (kind, source, bucket(target), target, 1))
    }

    fn token_of(&self, table: Table, row: &Row) -> Option<i64> {
        let cql = &self.statements;
        match row {
            Row::Record(key, _) => token(&cql.scan_author, (&*key.author, bucket(&key.rkey))),
            Row::Link(link) if table == Table::Edges => {
                self.edge_token(link.edge.kind.name(), &link.edge.source, &link.edge.target)
            }
            Row::Link(link) => token(&cql.subscriptions, (&*link.edge.source, 1)),
            Row::Account(did, _) => token(&cql.account, (&**did,)),
            Row::Label(label) => token(&cql.labels_on, (labels::page_of(&label.uri), "")),
        }
    }

    /// `read` gives a page's items, and the token of its last row.
    async fn page_of_range<T>(
        &self,
        statement: &PreparedStatement,
        window: Window,
        read: impl FnOnce(&QueryRowsResult) -> Result<(Vec<T>, Option<i64>)>,
    ) -> Result<Page<T>> {
        match self.raw_page(statement, &window.tokens(), window.paging.clone()).await {
            Ok((result, paging)) => {
                let (items, last) = read(&result)?;
                Ok(Page { items, next: window.after(last, paging) })
            }
            Err(error) => Ok(Page { items: Vec::new(), next: window.narrowed(error)? }),
        }
    }
}

fn rows_of(table: Table, result: &QueryRowsResult) -> Result<Vec<Row>> {
    match table {
        Table::Records => {
            parsed(result, |row| rows::to_record(row).map(|(key, record)| Row::Record(key, record)))
        }
        Table::Edges => parsed(result, |row| rows::to_link(row).map(Row::Link)),
        Table::ListLinks => parsed(result, |row| rows::to_list_link(row).map(Row::Link)),
        Table::Accounts => {
            parsed(result, |row| rows::to_account(row).map(|(did, state)| Row::Account(did, state)))
        }
        Table::Labels => {
            parsed(result, |row| labels::to_label(row).map(|label| Row::Label(label.into())))
        }
    }
}

#[async_trait]
impl Scans for Scylla {
    fn ranges(&self, table: Table) -> usize {
        match table {
            Table::Edges | Table::Records => 64,
            Table::ListLinks | Table::Accounts | Table::Labels => 16,
        }
    }

    async fn scan(&self, table: Table, range: usize, resume: ScanCursor) -> Result<Page<Row>> {
        let cql = &self.statements;
        let statement = match table {
            Table::Records => &cql.scan_records,
            Table::Edges => &cql.scan_edges,
            Table::ListLinks => &cql.scan_list_links,
            Table::Accounts => &cql.scan_accounts,
            Table::Labels => &cql.scan_labels,
        };
        let window = Window::resume(self.tokens(table, range), resume)?;
        self.page_of_range(statement, window, |result| {
            let rows = rows_of(table, result)?;
            let last = rows.last().and_then(|row| self.token_of(table, row));
            Ok((rows, last))
        })
        .await
    }

    /// A bucket at a time, so that no query meets all of an account's tombstones.
    async fn scan_author(
        &self,
        author: &Did,
        resume: ScanCursor,
    ) -> Result<Page<(RecordKey, Record)>> {
        let (&bucket, within) =
            resume.as_deref().and_then(<[u8]>::split_first).unwrap_or((&0, &[]));
        let (key, within) =
            ((&**author, bucket as i8), (!within.is_empty()).then(|| within.to_vec()));
        let Page { items, next } =
            self.page(&self.statements.scan_author, &key, within, rows::to_record).await?;
        let next = next.map(|within| [&[bucket], &within[..]].concat());
        Ok(Page { items, next: next.or((key.1 + 1 < BUCKETS).then(|| vec![bucket + 1])) })
    }

    async fn scan_hashes(
        &self,
        range: usize,
        resume: ScanCursor,
        hasher: EdgeHasher,
    ) -> Result<Page<u64>> {
        let window = Window::resume(self.tokens(Table::Edges, range), resume)?;
        self.page_of_range(&self.statements.scan_edge_keys, window, |result| {
            let (mut hashes, mut last) = (Vec::with_capacity(result.rows_num()), None);
            for row in result.rows::<(&str, &str, &str)>().map_err(StoreError::damaged)? {
                let (kind, source, target) = *last.insert(row.map_err(StoreError::damaged)?);
                let (source, target) = (source.as_bytes(), target.as_bytes());
                hasher(EdgeRef { kind: rows::edge_kind(kind)?, source, target }, &mut hashes);
            }
            Ok((
                hashes,
                last.and_then(|(kind, source, target)| self.edge_token(kind, source, target)),
            ))
        })
        .await
    }
}
