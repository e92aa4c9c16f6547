//! Counts per span of time and the most frequent subjects, from the sidecars alone.

use std::{collections::BTreeMap, fs::File, time::Duration};

use foldhash::HashMap;

use super::{cascade::Cascade, row::Role, segment::Projected};
use crate::graph::Micros;

const MAX_BUCKETS: usize = 10_000;
/// About 140 MB of tallies.
const MAX_SUBJECTS: usize = 3_500_000;

/// Adds and removes.
pub type Tally = [u64; 2];

pub struct Summary {
    /// By the start of each bucket that has a change.
    pub buckets: BTreeMap<Micros, Tally>,
    /// Most added first.
    pub top_subjects: Vec<(String, Tally)>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "a summary takes at most 10,000 buckets and 3.5 million subjects; use longer buckets, or give from and to"
)]
pub struct TooBroad;

impl Cascade<'_> {
    pub fn summary(&mut self, bucket: Duration, top: usize) -> Result<Summary, TooBroad> {
        let (shelf, width) = (self.shelf, Micros::default().plus(bucket).0.max(1));
        let mut buckets = HashMap::<i64, Tally>::default();
        // With a segment that can spell the subject out, or else the tail.
        let mut subjects = HashMap::<u64, (Tally, Option<u32>)>::default();
        let mut count = |row: Projected, segment: Option<u32>| {
            buckets.entry(row.time.0.div_euclid(width)).or_default()[row.action as usize] += 1;
            subjects.entry(row.subject).or_insert((Tally::default(), segment)).0
                [row.action as usize] += 1;
            if buckets.len() > MAX_BUCKETS || subjects.len() > MAX_SUBJECTS {
                Err(TooBroad)
            } else {
                Ok(())
            }
        };
        for (segment, number) in shelf.segments.iter().zip(0..) {
            self.narrow(segment, 0, usize::MAX)
                .into_iter()
                .try_for_each(|(_, row)| count(row, Some(number)))?;
        }
        self.tail().try_for_each(|row| count(Projected::of(row, shelf.seed), None))?;

        let mut subjects: Vec<_> = subjects.into_iter().collect();
        let rank =
            |&(hash, (tally, _)): &(u64, (Tally, Option<u32>))| (std::cmp::Reverse(tally), hash);
        if top < subjects.len() {
            subjects.select_nth_unstable_by_key(top, rank);
            subjects.truncate(top);
        }
        subjects.sort_unstable_by_key(rank);
        let named = |(hash, (tally, segment))| Some((self.subject_named(hash, segment)?, tally));
        Ok(Summary {
            top_subjects: subjects.into_iter().filter_map(named).collect(),
            buckets: buckets
                .into_iter()
                .map(|(index, tally)| (Micros(index.saturating_mul(width)), tally))
                .collect(),
        })
    }

    fn subject_named(&mut self, hash: u64, segment: Option<u32>) -> Option<String> {
        let is_it = |name: &str| Role::Subject.hash(name, self.shelf.seed) == hash;
        let Some(number) = segment else {
            return self.tail().find(|row| is_it(&row.subject)).map(|row| row.subject.to_string());
        };
        let segment = &self.shelf.segments[number as usize];
        let page =
            segment.with_sidecars(|sidecars, path| sidecars.postings(&File::open(path)?, hash));
        let name = page
            .map(|page| page.into_iter().map(|postings| postings.name).find(|name| is_it(name)));
        self.unless_damaged(segment, name)?
    }
}
