//! The CQL store's rows, by key.

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;

use super::{
    ONLY, Scylla, labels,
    rows::{self, BUCKETS, bucket},
};
use crate::{
    format::json,
    graph::{
        Account, Collection, Did, Edge, EdgeKind, Label, LabelKey, Link, MuteScope, Notes, Record,
        RecordKey,
    },
    store::{Direction, Result, Rows},
};

/// ScyllaDB's cap on the values of an `IN`.
const MAX_IN: usize = 100;

fn cap(limit: usize) -> i32 {
    limit.try_into().unwrap_or(i32::MAX)
}

#[async_trait]
impl Rows for Scylla {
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
        limit: usize,
    ) -> Result<Vec<(RecordKey, Record)>> {
        // Sixteen buckets times all six collections is within `MAX_IN`.
        let buckets: Vec<_> = (0..BUCKETS).collect();
        let names: Vec<_> = collections.iter().map(|collection| collection.name()).collect();
        self.select(
            &self.statements.records_by,
            (&**author, buckets, names, cap(limit)),
            rows::to_record,
        )
        .await
    }

    async fn owned_lists(
        &self,
        owner: &Did,
        after: &str,
        limit: usize,
    ) -> Result<Vec<(RecordKey, Record)>> {
        let queries = (0..BUCKETS).map(|bucket| (&**owner, bucket, after, cap(limit))).collect();
        let mut lists = self
            .select_each(&self.statements.owned_lists, queries, rows::to_record)
            .await?
            .concat();
        lists.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        lists.truncate(limit);
        Ok(lists)
    }

    async fn accounts(&self, dids: &[Did]) -> Result<Vec<Account>> {
        let queries = dids.iter().map(|did| (&**did,)).collect();
        let found = self.select_each(&self.statements.account, queries, rows::to_account).await?;
        Ok(found
            .iter()
            .map(|rows| rows.first().map(|row| row.1.clone()).unwrap_or_default())
            .collect())
    }

    async fn links(&self, edges: &[Edge], limit: usize) -> Result<Vec<Vec<Link>>> {
        let (to_lists, to_accounts): (Vec<_>, Vec<_>) =
            edges.iter().partition(|edge| edge.kind.ends_at_list());
        let to_lists = to_lists
            .into_iter()
            .map(|edge| (&*edge.source, edge.kind.name(), &*edge.target, cap(limit)))
            .collect();
        let to_accounts = to_accounts
            .into_iter()
            .map(|edge| {
                (edge.kind.name(), &*edge.source, bucket(&edge.target), &*edge.target, cap(limit))
            })
            .collect();
        let mut found = [
            self.select_each(&self.statements.links, to_accounts, rows::to_link).await?.into_iter(),
            self.select_each(&self.statements.list_links, to_lists, rows::to_list_link)
                .await?
                .into_iter(),
        ];
        Ok(edges
            .iter()
            .filter_map(|edge| found[usize::from(edge.kind.ends_at_list())].next())
            .collect())
    }

    async fn subscriptions(&self, dids: &[Arc<str>], limit: usize) -> Result<Vec<Vec<Link>>> {
        let queries = dids.iter().map(|did| (&**did, cap(limit))).collect();
        self.select_each(&self.statements.subscriptions, queries, rows::to_list_link).await
    }

    async fn listing(
        &self,
        kind: EdgeKind,
        end: &str,
        direction: Direction,
        after: &str,
        limit: usize,
    ) -> Result<Vec<Link>> {
        let (cql, most) = (&self.statements, cap(limit));
        let mut links = match direction {
            Direction::Outgoing if kind.ends_at_list() => {
                self.select(&cql.lists_of, (end, kind.name(), after, most), rows::to_list_link)
                    .await?
            }
            Direction::Outgoing => {
                let queries =
                    (0..BUCKETS).map(|bucket| (kind.name(), end, bucket, after, most)).collect();
                self.select_each(&cql.targets, queries, rows::to_link).await?.concat()
            }
            Direction::Incoming => {
                let (as_is, buckets) = (
                    Ok::<(String, String, String), _>,
                    (0..BUCKETS).map(|bucket| (end, bucket, after, most)).collect(),
                );
                let found = match kind {
                    EdgeKind::Block => {
                        self.select_each(&cql.blockers, buckets, as_is).await?.concat()
                    }
                    EdgeKind::ListBlock => {
                        self.select_each(&cql.subscribers, buckets, as_is).await?.concat()
                    }
                    EdgeKind::Member => {
                        self.select(&cql.memberships, (end, after, most), as_is).await?
                    }
                    _ => Vec::new(),
                };
                let to_link = |(source, target, rkey): (String, String, String)| Link {
                    edge: Edge::new(kind, source, target),
                    rkey: rkey.into(),
                    scope: MuteScope::FULL,
                };
                found.into_iter().map(to_link).collect()
            }
        };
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
        let to_note = |(name, note): (String, String)| Ok((name, json::read(note.as_bytes())?));
        Ok(self.select(&self.statements.notes, (ONLY,), to_note).await?.into_iter().collect())
    }
}
