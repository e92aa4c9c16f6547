//! Pages of what is at one end of an edge: blockers, members, subscribers, lists and mutes.

use std::sync::Arc;

use super::{Lookup, Result};
use crate::{
    graph::{About, Body, Did, EdgeKind, Link, ListState, ListUri, RecordKey},
    store::{Direction, StoreError},
};

/// What one page may cost a CQL store: a query for each bucket.
const QUERIES_PER_PAGE: usize = 16;
/// Reads for one page. After them it is short and has a cursor, however many duplicates follow.
const MOST_READS: usize = 8;

pub struct Listing<T> {
    pub items: Vec<T>,
    /// Where to go on, if there may be more.
    pub cursor: Option<Arc<str>>,
}

pub struct ListInfo {
    pub uri: ListUri,
    pub state: ListState,
    pub is_modlist: bool,
    pub about: Option<Arc<About>>,
}

impl Lookup {
    pub async fn statuses(&self, dids: &[Did]) -> Result<Vec<crate::graph::Status>> {
        let accounts = self.reads.each(dids, |store, dids| store.accounts(dids)).await?;
        Ok(accounts.iter().map(|account| account.status).collect())
    }
    /// The links at one end, those for one other end together. The order is by that end, so a cursor
    /// holds whatever changes. `limit` counts ends.
    pub async fn listing(
        &self,
        kind: EdgeKind,
        end: &str,
        direction: Direction,
        after: &str,
        limit: usize,
    ) -> Result<Listing<Vec<Link>>> {
        let other = |link: &Link| {
            if direction == Direction::Outgoing {
                link.edge.target.clone()
            } else {
                link.edge.source.clone()
            }
        };
        let (mut items, mut after) = (Vec::<Vec<Link>>::new(), Some(Arc::<str>::from(after)));
        for _ in 0..MOST_READS {
            let Some(from) = after.clone().filter(|_| items.len() <= limit) else { break };
            let (wanted, sweeps) = (limit + 1, self.reads.holdings.mirror.sweeps());
            let links = self
                .reads
                .run(QUERIES_PER_PAGE, |store| store.listing(kind, end, direction, &from, wanted))
                .await?;
            after = links.last().filter(|_| links.len() == wanted).map(other);
            let mut links = self.reads.without_void(links, &sweeps).await?;
            links.retain(|link| link.edge.source != link.edge.target);
            items.extend(links.chunk_by(|a, b| a.edge == b.edge).map(<[_]>::to_vec));
        }
        let cursor = if items.len() > limit { Some(other(&items[limit - 1][0])) } else { after };
        items.truncate(limit);
        Ok(Listing { items, cursor })
    }

    /// The lists that an account is on, or blocks by.
    pub async fn lists_of(
        &self,
        did: &Did,
        kind: EdgeKind,
        after: &str,
        limit: usize,
    ) -> Result<Listing<ListUri>> {
        let direction =
            if kind == EdgeKind::Member { Direction::Incoming } else { Direction::Outgoing };
        let Listing { items, cursor } = self.listing(kind, did, direction, after, limit).await?;
        let list_of = |links: &Vec<Link>| {
            if kind == EdgeKind::Member {
                links[0].edge.source.parse()
            } else {
                links[0].edge.target.parse()
            }
        };
        let items = items
            .iter()
            .map(list_of)
            .collect::<std::result::Result<_, _>>()
            .map_err(StoreError::from)?;
        Ok(Listing { items, cursor })
    }

    /// `after` is a list's URI. Deleted lists leave a page short.
    pub async fn lists_owned_by(
        &self,
        owner: &Did,
        after: &str,
        limit: usize,
    ) -> Result<Listing<ListUri>> {
        let after = after.rsplit('/').next().unwrap_or_default();
        let found = self
            .reads
            .run(QUERIES_PER_PAGE, |store| store.owned_lists(owner, after, limit + 1))
            .await?;
        let uri = |key: &RecordKey| ListUri::new(owner, &key.rkey);
        let cursor = (found.len() > limit).then(|| uri(&found[limit - 1].0).into());
        let items = found
            .iter()
            .take(limit)
            .filter(|(_, record)| record.body.is_some())
            .map(|(key, _)| uri(key));
        Ok(Listing { items: items.collect(), cursor })
    }

    pub async fn describe_lists(&self, lists: Vec<ListUri>) -> Result<Vec<ListInfo>> {
        let (states, records) = self.reads.list_states(&lists).await?;
        let describe = |((uri, record), state): ((_, Option<crate::graph::Record>), _)| match record
            .and_then(|record| record.body)
        {
            Some(Body::List { modlist, about }) => {
                ListInfo { uri, state, is_modlist: modlist, about }
            }
            _ => ListInfo { uri, state, is_modlist: false, about: None },
        };
        Ok(lists.into_iter().zip(records).zip(states).map(describe).collect())
    }
}
