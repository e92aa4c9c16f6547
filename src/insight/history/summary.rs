//! Counts per span of time and the most frequent subjects and actors, from the sidecars alone.

use std::{collections::BTreeMap, fs::File, path::Path, time::Duration};

use foldhash::HashMap;

use super::{
    cascade::Cascade,
    row::{Action, Kind, Party},
    segment::{Projected, Sidecars},
};
use crate::graph::Micros;

const MAX_BUCKETS: usize = 10_000;
/// Of subjects, and of actors. About 170 MB of tallies each.
const MAX_NAMES: usize = 3_500_000;

/// Adds and removes.
pub type Tally = [u64; 2];

pub struct Summary {
    /// By the start of each bucket that has a change.
    pub buckets: BTreeMap<Micros, Tally>,
    /// Most blocked first. List items only break ties, since most are of harmless curation lists.
    pub top_subjects: Vec<(String, Tally)>,
    /// Likewise.
    pub top_actors: Vec<(String, Tally)>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "a summary takes at most 10,000 buckets and 3.5 million subjects or actors; use longer buckets, or give from and to"
)]
pub struct TooBroad;

#[derive(Clone, Copy)]
struct Standing {
    /// Adds other than list items.
    blocks: u32,
    changes: [u32; 2],
    /// One that can spell the name out, or else the tail can.
    segment: Option<u32>,
}

impl Cascade<'_> {
    pub fn summary(&mut self, bucket: Duration, top: usize) -> Result<Summary, TooBroad> {
        let (shelf, width) = (self.shelf, Micros::default().plus(bucket).0.max(1));
        let mut buckets = HashMap::<i64, Tally>::default();
        let mut names: [HashMap<u64, Standing>; 2] = Default::default();
        let mut count = |row: Projected, is_item: bool, segment: Option<u32>| {
            buckets.entry(row.time.0.div_euclid(width)).or_default()[row.action as usize] += 1;
            for (names, name) in names.iter_mut().zip([row.subject, row.actor]) {
                let standing =
                    names.entry(name).or_insert(Standing { blocks: 0, changes: [0; 2], segment });
                standing.changes[row.action as usize] += 1;
                standing.blocks += u32::from(row.action == Action::Add && !is_item);
            }
            let is_too_broad =
                buckets.len() > MAX_BUCKETS || names.iter().any(|names| names.len() > MAX_NAMES);
            if is_too_broad { Err(TooBroad) } else { Ok(()) }
        };
        for (segment, number) in shelf.segments.iter().zip(0..) {
            let rows = self.narrow(segment, 0, usize::MAX);
            let read = |sidecars: &Sidecars, path: &Path| sidecars.bitmaps(&File::open(path)?);
            let bitmaps = (!rows.is_empty())
                .then(|| self.unless_damaged(segment, segment.with_sidecars(read)))
                .flatten()
                .unwrap_or_default();
            for (at, row) in rows {
                count(row, bitmaps.of_kind(Kind::ListItem).contains(at), Some(number))?;
            }
        }
        self.tail().try_for_each(|row| {
            count(Projected::of(row, shelf.seed), row.kind == Kind::ListItem, None)
        })?;

        let [subjects, actors] = names;
        Ok(Summary {
            top_subjects: self.leaders(Party::Subject, subjects, top),
            top_actors: self.leaders(Party::Actor, actors, top),
            buckets: buckets
                .into_iter()
                .map(|(index, tally)| (Micros(index.saturating_mul(width)), tally))
                .collect(),
        })
    }

    fn leaders(
        &mut self,
        party: Party,
        names: HashMap<u64, Standing>,
        top: usize,
    ) -> Vec<(String, Tally)> {
        let mut names: Vec<_> = names.into_iter().collect();
        let rank = |&(hash, standing): &(u64, Standing)| {
            (std::cmp::Reverse((standing.blocks, standing.changes)), hash)
        };
        if top < names.len() {
            names.select_nth_unstable_by_key(top, rank);
            names.truncate(top);
        }
        names.sort_unstable_by_key(rank);
        let named = |(hash, standing): (u64, Standing)| {
            Some((self.named(party, hash, standing.segment)?, standing.changes.map(u64::from)))
        };
        names.into_iter().filter_map(named).collect()
    }

    fn named(&mut self, party: Party, hash: u64, segment: Option<u32>) -> Option<String> {
        let is_it = |name: &str| party.hash(name, self.shelf.seed) == hash;
        let Some(number) = segment else {
            return self
                .tail()
                .filter_map(|row| row.name(party))
                .find(|name| is_it(name))
                .map(Into::into);
        };
        let segment = &self.shelf.segments[number as usize];
        let page =
            segment.with_sidecars(|sidecars, path| sidecars.postings(&File::open(path)?, hash));
        let name = page
            .map(|page| page.into_iter().map(|postings| postings.name).find(|name| is_it(name)));
        self.unless_damaged(segment, name)?
    }
}
