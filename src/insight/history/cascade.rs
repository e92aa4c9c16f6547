//! Narrows a query down to rows, stopping at the first step that rules a segment out.

use std::{fs::File, path::Path, time::Duration};

use anyhow::Result;
use roaring::RoaringBitmap;
use serde::Serialize;

use super::{
    row::{Action, Cursor, Kind, Party, Row},
    segment::{BLOCK_ROWS, Projected, Segment, Sidecars},
    shelf::Shelf,
};
use crate::graph::Micros;

/// A missed span is known by when it was logged, and its events may have happened this much earlier.
const LONGEST_REPLAY: Duration = Duration::from_secs(72 * 3600);

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub names: Vec<(Party, String)>,
    pub kind: Option<Kind>,
    pub action: Option<Action>,
    /// Included.
    pub from: Option<Micros>,
    /// Not included.
    pub to: Option<Micros>,
}

impl Filter {
    pub fn overlaps(&self, first: Micros, last: Micros) -> bool {
        self.from.is_none_or(|from| from <= last) && self.to.is_none_or(|to| first < to)
    }

    pub fn matches(&self, row: &Row) -> bool {
        let time = row.happened();
        self.overlaps(time, time)
            && self.kind.is_none_or(|kind| kind == row.kind)
            && self.action.is_none_or(|action| action == row.action)
            && self.names.iter().all(|(party, name)| row.name(*party) == Some(name))
    }
}

/// How many segments each step dismissed.
#[derive(Clone, Debug, Default, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pruned {
    /// All closed segments. Those not counted below lie before the cursor or after a full page.
    pub segments: usize,
    pub by_time: usize,
    pub by_filter: usize,
    pub by_postings: usize,
    pub by_columns: usize,
    /// Segments that held a match.
    pub matched: usize,
    /// Segments whose rows were decompressed, and how many blocks of them.
    pub rows_opened: usize,
    pub row_blocks: usize,
}

enum Outcome {
    ByFilter,
    ByPostings,
    Rows(Vec<(u32, Projected)>),
}

pub struct Cascade<'a> {
    pub shelf: &'a Shelf,
    pub filter: &'a Filter,
    pub pruned: Pruned,
    /// Spans that this instance lacks and that the query touches.
    pub missed: Vec<(Micros, Micros)>,
}

impl<'a> Cascade<'a> {
    pub fn new(shelf: &'a Shelf, filter: &'a Filter) -> Self {
        let missed = shelf
            .missed()
            .into_iter()
            .filter(|&(from, to)| filter.overlaps(from.minus(LONGEST_REPLAY), to))
            .collect();
        Self {
            shelf,
            filter,
            pruned: Pruned { segments: shelf.segments.len(), ..Pruned::default() },
            missed,
        }
    }

    /// A segment's wanted matches from row `first` on, without opening its rows. Stops after the block
    /// in which there are `enough`.
    pub fn narrow(
        &mut self,
        segment: &Segment,
        first: u32,
        enough: usize,
        is_wanted: impl Fn(&Projected) -> bool,
    ) -> Vec<(u32, Projected)> {
        if !segment.header.times.is_some_and(|(first, last)| self.filter.overlaps(first, last)) {
            self.pruned.by_time += 1;
            return Vec::new();
        }
        let outcome = segment.with_sidecars(|sidecars, path| {
            self.consult(sidecars, path, first..segment.header.rows, enough, &is_wanted)
        });
        match self.unless_damaged(segment, outcome) {
            Some(Outcome::ByFilter) => self.pruned.by_filter += 1,
            Some(Outcome::ByPostings) => self.pruned.by_postings += 1,
            Some(Outcome::Rows(rows)) if rows.is_empty() => self.pruned.by_columns += 1,
            Some(Outcome::Rows(rows)) => {
                self.pruned.matched += 1;
                return rows;
            }
            None => {}
        }
        Vec::new()
    }

    /// Damaged rows cannot be rebuilt, so their span is reported as missed.
    pub fn unless_damaged<T>(&mut self, segment: &Segment, outcome: Result<T>) -> Option<T> {
        let report = |error: anyhow::Error| {
            tracing::error!(file = %segment.path().display(), "a history segment cannot be read: {error:#}");
            self.missed.extend(segment.header.times);
            self.missed.dedup();
        };
        outcome.map_err(report).ok()
    }

    fn consult(
        &self,
        sidecars: &Sidecars,
        path: &Path,
        rows: std::ops::Range<u32>,
        enough: usize,
        is_wanted: impl Fn(&Projected) -> bool,
    ) -> Result<Outcome> {
        let Filter { names, kind, action, .. } = self.filter;
        if !names
            .iter()
            .all(|(party, name)| sidecars.filter.contains(party.hash(name, self.shelf.seed)))
        {
            return Ok(Outcome::ByFilter);
        }

        let (file, mut candidates) = (&File::open(path)?, RoaringBitmap::new());
        candidates.insert_range(rows);
        let mut with_projection = None;
        for (party, name) in names {
            let page = sidecars.postings(file, party.hash(name, self.shelf.seed))?;
            let Some(postings) =
                page.into_iter().find(|found| (found.party, &found.name) == (*party, name))
            else {
                return Ok(Outcome::ByPostings);
            };
            candidates &= RoaringBitmap::from_iter(&postings.rows);
            if let Some(frame) = postings.frame {
                with_projection = Some((frame, postings.rows));
            }
        }
        if !candidates.is_empty() && (kind.is_some() || action.is_some()) {
            let bitmaps = sidecars.bitmaps(file)?;
            let wanted = [
                kind.map(|kind| bitmaps.of_kind(kind)),
                action.map(|action| bitmaps.of_action(action)),
            ];
            wanted.into_iter().flatten().for_each(|bitmap| candidates &= bitmap);
        }
        if candidates.is_empty() {
            return Ok(Outcome::ByPostings);
        }

        let is_match = |(number, row): &(u32, Projected)| {
            is_wanted(row)
                && candidates.contains(*number)
                && self.filter.overlaps(row.time, row.time)
                && !self.shelf.is_hidden(row.actor, row.time)
        };
        if let Some((frame, numbers)) = with_projection {
            let rows = numbers.into_iter().zip(sidecars.projection_in(file, frame)?);
            return Ok(Outcome::Rows(rows.filter(is_match).collect()));
        }
        let (mut matches, mut next) = (Vec::new(), candidates.min());
        while let Some(block) = next.map(block_of).filter(|_| matches.len() < enough) {
            let first = (block * BLOCK_ROWS) as u32;
            matches.extend((first..).zip(sidecars.projection(file, block)?).filter(is_match));
            next = candidates.range(first + BLOCK_ROWS as u32..).next();
        }
        Ok(Outcome::Rows(matches))
    }

    /// The matches that are not closed yet, which are few enough to go through plainly.
    pub fn tail(&self) -> impl Iterator<Item = &'a Row> + use<'a> {
        let (shelf, filter) = (self.shelf, self.filter);
        let rows = shelf.tail.iter().flat_map(|chunk| chunk.iter());
        rows.filter(move |row| {
            filter.matches(row)
                && !shelf.is_hidden(Party::Actor.hash(&row.actor, shelf.seed), row.happened())
        })
    }

    /// The first `limit` matches after a cursor, in the order of the log.
    pub fn changes(&mut self, after: Cursor, limit: usize) -> Vec<Row> {
        let mut found = Vec::new();
        for segment in self.shelf.segments.iter() {
            let ends = &segment.header.block_ends;
            let first_block = ends.partition_point(|end| *end <= after);
            if found.len() >= limit || first_block == ends.len() && !ends.is_empty() {
                continue;
            }
            // The first block may hold matches from before the cursor.
            let enough = limit - found.len() + if found.is_empty() { BLOCK_ROWS } else { 0 };
            let matches = self.narrow(segment, (first_block * BLOCK_ROWS) as u32, enough, |_| true);
            self.pruned.rows_opened += usize::from(!matches.is_empty());
            for matches in matches.chunk_by(|a, b| block_of(a.0) == block_of(b.0)) {
                if found.len() < limit
                    && let Some(block) =
                        self.unless_damaged(segment, segment.block(block_of(matches[0].0)))
                {
                    self.pruned.row_blocks += 1;
                    let rows =
                        matches.iter().map(|(number, _)| &block[*number as usize % BLOCK_ROWS]);
                    found.extend(rows.filter(|row| row.cursor > after).cloned());
                }
            }
        }
        found.truncate(limit);
        found.extend(
            self.tail().filter(|row| row.cursor > after).take(limit - found.len()).cloned(),
        );
        found
    }
}

impl Cascade<'_> {
    /// The last `limit` matches before a cursor, newest first.
    pub fn latest(&mut self, before: Cursor, limit: usize) -> Vec<Row> {
        let tail = Vec::from_iter(self.tail().filter(|row| row.cursor < before));
        let mut found = Vec::from_iter(tail.into_iter().rev().take(limit).cloned());
        for segment in self
            .shelf
            .segments
            .iter()
            .rev()
            .filter(|segment| segment.header.stretch.start.written <= before.written)
        {
            if found.len() >= limit {
                break;
            }
            let matches = self.narrow(segment, 0, usize::MAX, |_| true);
            self.pruned.rows_opened += usize::from(!matches.is_empty());
            for matches in matches.chunk_by(|a, b| block_of(a.0) == block_of(b.0)).rev() {
                if found.len() < limit
                    && let Some(block) =
                        self.unless_damaged(segment, segment.block(block_of(matches[0].0)))
                {
                    self.pruned.row_blocks += 1;
                    let rows = matches
                        .iter()
                        .rev()
                        .map(|(number, _)| &block[*number as usize % BLOCK_ROWS]);
                    found.extend(rows.filter(|row| row.cursor < before).cloned());
                }
            }
        }
        found.truncate(limit);
        found
    }
}

fn block_of(row: u32) -> usize {
    row as usize / BLOCK_ROWS
}
