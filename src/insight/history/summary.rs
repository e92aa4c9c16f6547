//! Counts per span of time, and who leads in it, from the sidecars alone.

use std::{cmp::Reverse, collections::BTreeMap, fs::File, time::Duration};

use foldhash::HashMap;

use super::{
    cascade::{Cascade, Filter},
    row::{Action, Kind, Party},
    segment::Projected,
};
use crate::graph::Micros;

const MAX_BUCKETS: usize = 10_000;
/// Of subjects, and of actors. About 170 MB of tallies each.
const MAX_NAMES: usize = 3_500_000;
/// About 400 MB.
const MAX_PAIRS: usize = 14_000_000;

/// Adds and removes.
pub type Tally = [u64; 2];

pub struct Leader {
    pub name: String,
    /// For an account, the distinct accounts at the other end of its new blocks that still stand. For a
    /// list, those that it has gained less those that it has lost.
    pub people: u64,
    pub changes: Tally,
}

pub struct Summary {
    /// By the start of each bucket that has a change.
    pub buckets: BTreeMap<Micros, Tally>,
    pub top_subjects: Vec<Leader>,
    pub top_actors: Vec<Leader>,
    pub lists_by_members: Vec<Leader>,
    pub lists_by_subscribers: Vec<Leader>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "a summary takes at most 10,000 buckets, 3.5 million subjects or actors, and 14 million pairs; use longer buckets, or give from and to"
)]
pub struct TooBroad;

#[derive(Clone, Copy)]
struct Standing {
    people: i32,
    changes: [u32; 2],
    /// One that can spell the name out, or else the tail can.
    segment: Option<u32>,
}

#[derive(Default)]
struct Counter {
    /// Subjects, actors, lists by their items, and lists by their subscriptions.
    names: [HashMap<u64, Standing>; 4],
    /// How many more records each pair has than it had. A block from before the span counts as none.
    pairs: HashMap<u64, i32>,
}

fn pair_of(row: &Projected) -> u64 {
    row.actor ^ row.subject.rotate_left(21) ^ row.list.unwrap_or(0).rotate_left(42)
}

impl Counter {
    /// A row that is not `asked` for only shows whether an earlier block still stands.
    fn count(&mut self, row: Projected, is_asked: bool, segment: Option<u32>) {
        let (list, is_block) = (row.list.unwrap_or(0), row.kind == Kind::Block);
        let pair = pair_of(&row);
        let records = match self.pairs.get_mut(&pair) {
            _ if !is_asked && !is_block => return,
            Some(records) => records,
            None if is_asked => self.pairs.entry(pair).or_default(),
            None => return,
        };
        let before = records.signum();
        *records =
            (*records + if row.action == Action::Add { 1 } else { -1 }).max(-i32::from(!is_block));
        let gained = records.signum() - before;
        let of_list = (!is_block).then_some((if row.kind == Kind::ListItem { 2 } else { 3 }, list));
        for (table, name) in [(0, row.subject), (1, row.actor)].into_iter().chain(of_list) {
            let standing = self.names[table].entry(name).or_insert(Standing {
                people: 0,
                changes: [0; 2],
                segment,
            });
            standing.changes[row.action as usize] += u32::from(is_asked);
            standing.people += if is_block == (table < 2) { gained } else { 0 };
        }
    }
}

impl Cascade<'_> {
    pub fn summary(&mut self, bucket: Duration, top: usize) -> Result<Summary, TooBroad> {
        let (shelf, asked, width) =
            (self.shelf, self.filter, Micros::default().plus(bucket).0.max(1));
        let (mut buckets, mut counter) = (HashMap::<i64, Tally>::default(), Counter::default());
        let mut count = |counter: &mut Counter, row: Projected, segment: Option<u32>| {
            if row.is_learned {
                return Ok(());
            }
            let is_asked = asked.overlaps(row.time, row.time)
                && asked.action.is_none_or(|action| action == row.action);
            if is_asked {
                buckets.entry(row.time.0.div_euclid(width)).or_default()[row.action as usize] += 1;
            }
            counter.count(row, is_asked, segment);
            let is_too_broad = buckets.len() > MAX_BUCKETS
                || counter.pairs.len() > MAX_PAIRS
                || counter.names.iter().any(|names| names.len() > MAX_NAMES);
            if is_too_broad { Err(TooBroad) } else { Ok(()) }
        };
        // Whether a block still stands shows only in the removals, up to the present.
        let onwards = Filter { action: None, to: None, ..asked.clone() };
        let mut wide = Cascade { missed: Vec::new(), ..Cascade::new(shelf, &onwards) };
        for (segment, number) in shelf.segments.iter().zip(0..) {
            // A segment from after the span adds no pair, so only its rows about those we have matter.
            let may_add =
                segment.header.times.is_some_and(|(first, last)| asked.overlaps(first, last));
            let is_wanted = |row: &Projected| may_add || counter.pairs.contains_key(&pair_of(row));
            for (_, row) in wide.narrow(segment, 0, usize::MAX, is_wanted) {
                count(&mut counter, row, Some(number))?;
            }
        }
        wide.tail()
            .try_for_each(|row| count(&mut counter, Projected::of(row, shelf.seed), None))?;
        self.pruned = wide.pruned;
        self.missed.append(&mut wide.missed);

        let [subjects, actors, mut members, mut subscribers] = counter.names;
        [&mut members, &mut subscribers]
            .into_iter()
            .for_each(|lists| lists.retain(|_, list| list.people > 0));
        Ok(Summary {
            top_subjects: self.leaders(Party::Subject, subjects, top),
            top_actors: self.leaders(Party::Actor, actors, top),
            lists_by_members: self.leaders(Party::List, members, top),
            lists_by_subscribers: self.leaders(Party::List, subscribers, top),
            buckets: buckets
                .into_iter()
                .map(|(index, tally)| (Micros(index.saturating_mul(width)), tally))
                .collect(),
        })
    }

    /// Changes only break ties.
    fn leaders(&mut self, party: Party, names: HashMap<u64, Standing>, top: usize) -> Vec<Leader> {
        let mut names: Vec<_> = names.into_iter().collect();
        let rank = |&(hash, standing): &(u64, Standing)| {
            (Reverse((standing.people, standing.changes)), hash)
        };
        if top < names.len() {
            names.select_nth_unstable_by_key(top, rank);
            names.truncate(top);
        }
        names.sort_unstable_by_key(rank);
        let named = |(hash, Standing { people, changes, segment }): (u64, Standing)| {
            Some(Leader {
                name: self.named(party, hash, segment)?,
                people: people.max(0) as u64,
                changes: changes.map(u64::from),
            })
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
