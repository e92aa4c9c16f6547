//! Makes reads at several moments add up to one.
//!
//! A block can move from a list to a direct record between two reads, and be in neither. But whatever
//! was there at one position is either still there or was removed by a later entry, which is logged
//! before its rows. So what is read, with what the log has removed since, holds all of that position.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashSet;

use super::{Result, reads::Reads};
use crate::{
    graph::{Change, Edge, Link, ListUri, Note, Sweep},
    store::{Position, StoreError},
};

const ENTRIES_AT_ONCE: usize = 16;

pub struct Since<'a> {
    reads: &'a Reads,
    pub position: Position,
    next: Position,
    sweeps: Arc<Vec<Sweep>>,
    removed: BTreeMap<Edge, Vec<Link>>,
    /// Accounts and labelled subjects, whose earlier state the log does not hold.
    restated: HashSet<Arc<str>>,
    has_swept: bool,
}

impl<'a> Since<'a> {
    /// Call before the first read.
    pub fn now(reads: &'a Reads) -> Self {
        let (position, sweeps) = (reads.holdings.mirror.position(), reads.holdings.mirror.sweeps());
        let (removed, restated) = Default::default();
        Self { reads, position, next: position + 1, sweeps, removed, restated, has_swept: false }
    }

    /// Call after each round of reads.
    pub async fn catch_up(&mut self) -> Result<()> {
        let log = &self.reads.holdings.recovery.log;
        // Fixed first, since a busy log never stands still.
        let reach = log.reach_of_rows().await?;
        while self.next <= reach {
            let entries = log.store().entries(self.next, ENTRIES_AT_ONCE).await?;
            if entries.is_empty() {
                return Err(StoreError::Unavailable("its log has a hole".into()).into());
            }
            self.next += entries.len() as u64;
            entries.iter().flat_map(|entry| &entry.changes).for_each(|change| self.take_in(change));
        }
        Ok(())
    }

    fn take_in(&mut self, change: &Change) {
        match change {
            Change::Record { key, old: Some(old), .. }
                if !Sweep::is_void(&self.sweeps, key, old) =>
            {
                if let Some(link) = old.link(key) {
                    self.removed.entry(link.edge.clone()).or_default().push(link);
                }
            }
            Change::Account { did, .. } => _ = self.restated.insert(did.clone().into()),
            Change::Label(label) => _ = self.restated.insert(label.uri.clone()),
            Change::Note { note: Note::Sweeps(_) | Note::Load(_), .. } => self.has_swept = true,
            _ => {}
        }
    }

    /// Adds to `links` those that were removed from the edges that `is_wanted`, keeping them in order.
    pub fn restore(&self, links: &mut Vec<Link>, from: &Edge, is_wanted: impl Fn(&Edge) -> bool) {
        let (before, removed) = (links.len(), self.removed.range(from..));
        links.extend(
            removed.take_while(|(edge, _)| is_wanted(edge)).flat_map(|(_, links)| links.clone()),
        );
        if links.len() > before {
            links.sort();
            links.dedup();
        }
    }

    pub fn has_removed(&self, edge: &Edge) -> bool {
        self.removed.contains_key(edge)
    }

    /// Whether a list that reads as void may have been in force.
    pub fn casts_doubt_on(&self, list: &ListUri) -> bool {
        self.restated.contains(&**list) || self.restated.contains(list.owner_text())
    }

    /// Whether records have become void in a way that no change to them shows.
    pub fn has_swept(&self) -> bool {
        self.has_swept
    }
}
