//! Which pairs began or ceased to be linked over a stretch of the log.
//!
//! The log speaks of records, and a pair may have several. Its other records are read from the
//! store, which by then may be further on; so the log is read on as well, and those later changes
//! are discounted.

use std::{collections::HashMap, sync::Arc};

use super::{Keys, add};
use crate::{
    filter::quotient::QuotientFilter,
    graph::{Change, Edge, Link},
    log::Log,
    store::{Entry, Mark, Result, Store},
};

/// Beyond this many records, counting the store afresh takes less memory.
const MAX_RECORDS: usize = 1_000_000;

/// Enough of a pair's records to find one that the log has not touched, nearly always.
const MAX_LINKS: usize = 1000;

pub struct Window {
    pub end: Mark,
    pub pairs: Vec<Pair>,
}

/// A pair that the window touched.
pub struct Pair {
    pub edge: Edge,
    pub held_before: bool,
    held_after: bool,
}

impl Pair {
    /// Brings the filter to the window's end, given whether it counts this pair now.
    pub fn correct(&self, filter: &mut QuotientFilter, keys: Keys, is_counted: bool) {
        if is_counted != self.held_after {
            let change = if self.held_after { 1 } else { -1 };
            keys.of_edge(self.edge.borrowed()).inspect(|&keys| add(filter, keys, change));
        }
    }
}

/// For each pair, the records that the log mentions: whether each held before and after.
#[derive(Default)]
struct Touched {
    pairs: HashMap<Edge, HashMap<Arc<str>, (bool, bool)>>,
    records: usize,
}

impl Window {
    /// From `start` to the head. `None` if the log does not lead there, or the way is too long.
    pub async fn read(store: &Arc<dyn Store>, start: Mark) -> Result<Option<Self>> {
        let (mut within, mut later) = (Touched::default(), Touched::default());
        let Some(end) = within.read(store, start).await? else { return Ok(None) };
        if within.pairs.is_empty() {
            return Ok(Some(Self { end, pairs: Vec::new() }));
        }
        let edges: Vec<_> = within.pairs.keys().cloned().collect();
        let stored = store.links(&edges, MAX_LINKS).await?;
        if later.read(store, end).await?.is_none() {
            return Ok(None);
        }

        let to_pair = |(edge, links): (Edge, Vec<Link>)| {
            let mut records: HashMap<_, _> =
                links.into_iter().map(|link| (link.rkey, (true, true))).collect();
            let later = later.pairs.get(&edge).into_iter().flatten();
            records.extend(later.map(|(rkey, &(before, _))| (rkey.clone(), (before, before))));
            records.extend(within.pairs[&edge].clone());
            let (held_before, held_after) =
                records.values().fold((false, false), |any, held| (any.0 | held.0, any.1 | held.1));
            Pair { edge, held_before, held_after }
        };
        Ok(Some(Self { end, pairs: edges.into_iter().zip(stored).map(to_pair).collect() }))
    }
}

impl Touched {
    /// Reads to the head, including any entry whose rows are being written just now.
    async fn read(&mut self, store: &Arc<dyn Store>, mut mark: Mark) -> Result<Option<Mark>> {
        let log = Log::new(store.clone());
        let head = log.settled_head().await?;
        Ok(log.replay_rows(&mut mark, &head, |entry| self.take_in(entry)).await?.then_some(mark))
    }

    /// Returns whether there is room for more.
    fn take_in(&mut self, entry: &Entry) -> bool {
        for change in &entry.changes {
            let Change::Record { key, old, new, .. } = change else { continue };
            for (record, is_new) in [(old, false), (new, true)] {
                let link = record.as_ref().and_then(|record| record.link(key));
                if let Some(link) =
                    link.filter(|link| Keys(0).of_edge(link.edge.borrowed()).is_some())
                {
                    self.pairs
                        .entry(link.edge)
                        .or_default()
                        .entry(link.rkey)
                        .or_insert((!is_new, is_new))
                        .1 = is_new;
                    self.records += 1;
                }
            }
        }
        self.records <= MAX_RECORDS
    }
}
