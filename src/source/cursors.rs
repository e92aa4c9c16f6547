//! How far the stored notes say that each source has been read.

use crate::graph::{Backfill, Gap, Micros, Note, Notes, Progress};

pub fn backfills(notes: &Notes) -> impl Iterator<Item = &Backfill> {
    notes.values().filter_map(|note| match note {
        Note::Backfill(backfill) => Some(backfill),
        _ => None,
    })
}

pub fn progress<'a>(notes: &'a Notes, source: &str) -> Option<&'a Progress> {
    match notes.get(source)? {
        Note::Source(progress) => Some(progress),
        _ => None,
    }
}

/// Every stream of graph events that the store has followed, by the name of its note.
pub fn streams(notes: &Notes) -> impl Iterator<Item = (&str, &Progress)> {
    let names = notes.keys().filter(|name| Note::is_of_stream(name));
    names.filter_map(|name| Some((&**name, progress(notes, name)?)))
}

/// What an earlier host missed is still missing after a change of hosts.
pub fn stream_gaps(notes: &Notes) -> impl Iterator<Item = &Gap> {
    streams(notes).flat_map(|(_, progress)| &progress.gaps)
}

/// From when on a stream has to carry on from a backfill, whole or still running.
pub fn backfill_began(notes: &Notes) -> Option<Micros> {
    backfills(notes)
        .filter_map(|run| run.whole_as_of.or(run.running.as_ref().map(|running| running.0)))
        .max()
}

/// The host, number and time of the latest event that a backfill of an archive read.
pub fn archive_reached(notes: &Notes) -> Option<(&str, u64, Micros)> {
    let ends =
        backfills(notes).filter_map(|run| run.reached.map(|(seq, time)| (&*run.host, seq, time)));
    ends.max_by_key(|&(.., time)| time)
}
