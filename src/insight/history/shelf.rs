//! All of an instance's history: the closed segments, and the rows since the last close.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use foldhash::HashMap;

use super::{
    restore::Restore,
    row::{Party, Row},
    segment::{Place, Segment, Stretch},
};
use crate::{
    checked_file::{OtherVersion, remove_partial_files},
    graph::{Change, Did, Micros, Note},
    store::Entry,
};

/// Cheap to copy, so that a query works on its own copy and holds no lock.
#[derive(Clone)]
pub struct Shelf {
    folder: Arc<Path>,
    pub seed: u64,
    next_number: u64,
    pub segments: Arc<Vec<Arc<Segment>>>,
    /// In chunks, so that appending while a query runs copies only the last.
    pub tail: Vec<Arc<Vec<Row>>>,
    pub stretch: Stretch,
    /// When each deleted account was deleted, by its hash as an actor.
    pub deleted: Arc<HashMap<u64, Micros>>,
    /// Segments whose headers could not be read.
    unreadable: Vec<PathBuf>,
    restore: Option<Restore>,
}

const CHUNK_ROWS: usize = 4096;

impl Shelf {
    /// `seed` is used only if there are no segments yet. Blocks.
    pub fn open(folder: &Path, seed: u64) -> Result<Self> {
        std::fs::create_dir_all(folder)
            .with_context(|| format!("could not create {}", folder.display()))?;
        remove_partial_files(folder);
        let mut paths =
            std::fs::read_dir(folder)?.map(|file| Ok(file?.path())).collect::<Result<Vec<_>>>()?;
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "rows"));
        paths.sort();

        let (mut segments, mut unreadable) = (Vec::new(), Vec::new());
        for path in &paths {
            match Segment::open(path) {
                Ok(segment) => segments.push(Arc::new(segment)),
                Err(error)
                    if error
                        .downcast_ref()
                        .is_some_and(|OtherVersion { found, known }| found > known) =>
                {
                    return Err(error.context(format!(
                        "{} is from a later release; upgrade blocksieve",
                        path.display()
                    )));
                }
                Err(error) => {
                    tracing::error!(file = %path.display(), "a history segment is damaged, and its span is missed: {error:#}");
                    unreadable.push(path.clone());
                }
            }
        }
        let last_number =
            paths.last().and_then(|path| path.file_stem()?.to_str()?.parse::<u64>().ok());
        let end = segments.last().map_or(Place::default(), |last| last.header.stretch.end);
        let mut shelf = Self {
            folder: folder.into(),
            seed: segments.first().map_or(seed, |first| first.header.seed),
            next_number: last_number.map_or(0, |last| last + 1),
            segments: Arc::new(segments),
            tail: Vec::new(),
            stretch: Stretch { start: end, end, ..Stretch::default() },
            deleted: Arc::default(),
            unreadable,
            restore: Restore::noted(folder),
        };
        shelf.gather_deletions();
        Ok(shelf)
    }

    pub fn take_in(&mut self, entry: &Entry) {
        let (restore, has_rows) = (self.restore, !self.tail.is_empty());
        // The first entry is also the first of the spans, which a replay may shorten. A load's comes after it.
        if entry.mark.position == 1 {
            self.stretch.missed.push((Micros::default(), entry.written));
        }
        let is_new =
            |row: &Row| !restore.is_some_and(|restore| restore.repeats(row.time, entry.written));
        for row in Row::all_of(entry).into_iter().filter(is_new) {
            match self.tail.last_mut().filter(|chunk| chunk.len() < CHUNK_ROWS) {
                Some(chunk) => Arc::make_mut(chunk).push(row),
                None => self.tail.push(Arc::new(vec![row])),
            }
        }
        for change in &entry.changes {
            match change {
                Change::Account { did, account } if account.deleted_at > Micros::default() => {
                    self.hide(did, account.deleted_at)
                }
                Change::Note { name, note: Note::Source(progress) } if Note::is_of_stream(name) => {
                    // A stream that begins by replaying has recorded from its first event on.
                    if let Some((Micros(0), began)) = self.stretch.missed.first_mut().filter(|_| {
                        !has_rows && self.segments.is_empty() && progress.cursor.is_some()
                    }) {
                        *began = self
                            .tail
                            .first()
                            .map_or(progress.time, |rows| rows[0].time)
                            .min(*began);
                    }
                    // Each note repeats the earlier gaps.
                    for span in progress.gaps.iter().map(|gap| (gap.after, gap.noticed)) {
                        if !self.stretches().any(|stretch| stretch.missed.contains(&span)) {
                            self.stretch.missed.push(span);
                        }
                    }
                }
                _ => {}
            }
        }
        if entry.ends_a_load() {
            self.stretch.missed.push((Micros::default(), entry.written));
        }
        self.stretch.end = Place { mark: entry.mark, written: entry.written };
    }

    /// The log that it followed has been replaced by another. Blocks.
    pub fn note_restore(&mut self) -> Result<()> {
        let closed = self.segments.iter().filter_map(|segment| Some(segment.header.times?.1));
        let latest =
            closed.chain(self.tail.iter().flat_map(|chunk| chunk.iter()).map(|row| row.time)).max();
        // A change from a clock that was ahead must not hide those that are to come.
        let known_until = latest.map(|latest| latest.min(self.stretch.end.written));
        self.restore = known_until.map(|time| Restore::note(&self.folder, time)).transpose()?;
        Ok(())
    }

    /// Hides what an account did up to its deletion.
    pub fn hide(&mut self, did: &Did, deleted: Micros) {
        let actor = Party::Actor.hash(did, self.seed);
        // An account's return may lower its cutoff, which must not bring its past back into view.
        if self.deleted.get(&actor) < Some(&deleted) {
            Arc::make_mut(&mut self.deleted).insert(actor, deleted);
            self.stretch.deletions.push((actor, deleted));
        }
    }

    pub fn has_unreadable_segments(&self) -> bool {
        !self.unreadable.is_empty()
    }

    pub fn tail_rows(&self) -> usize {
        self.tail.iter().map(|chunk| chunk.len()).sum()
    }

    pub fn is_hidden(&self, actor: u64, time: Micros) -> bool {
        self.deleted.get(&actor).is_some_and(|deleted| time <= *deleted)
    }

    /// Makes the tail a segment, leaving out what is already hidden. Blocks.
    pub fn close(&mut self) -> Result<()> {
        let rows = self.tail.iter().flat_map(|chunk| chunk.iter());
        let rows: Vec<_> = rows
            .filter(|row| !self.is_hidden(Party::Actor.hash(&row.actor, self.seed), row.time))
            .cloned()
            .collect();
        let path = self.folder.join(format!("{:010}.rows", self.next_number));
        let segment = Segment::close(path, self.seed, self.stretch.clone(), &rows)?;
        Arc::make_mut(&mut self.segments).push(Arc::new(segment));
        self.next_number += 1;
        self.tail.clear();
        self.stretch =
            Stretch { start: self.stretch.end, end: self.stretch.end, ..Stretch::default() };
        Ok(())
    }

    /// Erases the segments that ended before `cutoff`. The last one says where the log is taken up
    /// again, so an empty one is closed in its place. Blocks.
    pub fn expire(&mut self, cutoff: Micros) -> Result<()> {
        let is_expired = |segment: &Arc<Segment>| segment.header.stretch.end.written < cutoff;
        if self.segments.last().is_some_and(|last| is_expired(last) && last.header.rows > 0) {
            self.close()?;
        }
        while let [first, _, ..] = &self.segments[..]
            && is_expired(first)
        {
            for path in self.unreadable.extract_if(.., |path| **path < *first.path()) {
                Segment::erase(&path)?;
            }
            Segment::erase(first.path())?;
            Arc::make_mut(&mut self.segments).remove(0);
            self.gather_deletions();
        }
        Ok(())
    }

    /// Spans whose changes this instance does not have. The first is all that lies before its history.
    pub fn missed(&self) -> Vec<(Micros, Micros)> {
        let stretches: Vec<_> = self.stretches().collect();
        let holes = stretches.windows(2).filter(|pair| pair[0].end != pair[1].start);
        let holes = holes.map(|pair| (pair[0].end.written, pair[1].start.written));
        let noted = stretches.iter().flat_map(|stretch| stretch.missed.clone());
        let (from_the_start, later): (Vec<_>, Vec<_>) =
            noted.chain(holes).partition(|span| span.0 == Micros::default());
        // Before the first segment, everything has expired or is damaged. 0.2.0 did not note when it began.
        let first = stretches[0];
        let began = from_the_start.iter().map(|span| span.1).max().or_else(|| {
            self.segments.first().map(|first| {
                first.header.times.map_or(first.header.stretch.end.written, |times| times.0)
            })
        });
        let began = match first.start == Place::default() {
            true => began.unwrap_or_else(Micros::now),
            false => {
                from_the_start.iter().fold(first.start.written, |latest, span| latest.max(span.1))
            }
        };
        [(Micros::default(), began)].into_iter().chain(later).collect()
    }

    fn stretches(&self) -> impl Iterator<Item = &Stretch> {
        self.segments.iter().map(|segment| &segment.header.stretch).chain([&self.stretch])
    }

    fn gather_deletions(&mut self) {
        self.deleted = Arc::new(
            self.stretches().flat_map(|stretch| stretch.deletions.iter().copied()).collect(),
        );
    }
}
