//! What the stored notes say was loaded, and what was missed since.

use crate::{
    graph::{Backfill, Caveats, Gap, Gaps, Micros, Note, Notes, Survey},
    source::cursors::{backfills, stream_gaps},
};

/// What a store lacks of the network, however fresh its stream is.
pub fn lacks(notes: &Notes, stream_host: Option<&str>, lacks_servers: bool) -> Caveats {
    let load = match whole_backfill(notes, stream_host).filter(|_| !lacks_servers) {
        None => Caveats::NO_BACKFILL,
        Some(run) if !run.archive => Caveats::ONE_HOST,
        Some(_) => Caveats::empty(),
    };
    if open_gaps(notes, stream_host).is_empty() { load } else { load | Caveats::GAP }
}

/// The whole backfill that counts: the network's if there is one, and of those the latest. One
/// server's repositories count only for an instance that follows that server.
pub fn whole_backfill<'a>(notes: &'a Notes, stream_host: Option<&str>) -> Option<&'a Backfill> {
    counting(notes, stream_host).max_by_key(|run| (run.archive, run.whole_as_of))
}

/// Whether the network came from an archive, and no operator has since declared it whole.
pub fn is_of_an_archive(notes: &Notes) -> bool {
    has_the_network(notes) && !counting(notes, None).any(|run| run.archive && run.host.is_empty())
}

pub fn survey(notes: &Notes) -> Option<&Survey> {
    match notes.get(Note::SURVEY)? {
        Note::Survey(survey) => Some(survey),
        _ => None,
    }
}

pub fn has_the_network(notes: &Notes) -> bool {
    counting(notes, None).any(|run| run.archive)
}

/// A gap's end counts once it is known, if the stream went on only after the gap was noticed.
pub fn gaps_so_far(notes: &Notes) -> Gaps {
    let end = |gap: &Gap| gap.until.unwrap_or(Micros(0)).max(gap.noticed).0 as u64;
    stream_gaps(notes).map(end).fold(0, u64::wrapping_add)
}

fn counting<'a>(notes: &'a Notes, host: Option<&str>) -> impl Iterator<Item = &'a Backfill> {
    // A load is whole only with the stream from its beginning on.
    let skipped = match notes.get(Note::SKIPPED) {
        Some(Note::Skipped(until)) => Some(*until),
        _ => None,
    };
    let whole = backfills(notes).filter(move |run| run.whole_as_of > skipped);
    whole.filter(move |run| run.archive || host.is_none_or(|host| host == run.host))
}

/// The streams' gaps that no backfill has healed, by beginning after they were noticed or had ended.
pub fn open_gaps<'a>(notes: &'a Notes, stream_host: Option<&str>) -> Vec<&'a Gap> {
    let backfilled = counting(notes, stream_host).filter_map(|run| run.whole_as_of).max();
    let is_open = |gap: &&Gap| {
        let ended = gap.until.map_or(gap.noticed, |until| until.max(gap.after).min(gap.noticed));
        Some(ended) > backfilled
    };
    stream_gaps(notes).filter(is_open).collect()
}
