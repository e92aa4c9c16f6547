//! Where a reading of an archive starts: at a bookmark, where the stream broke off, or at the beginning.

use anyhow::Result;

use super::bookmark::Bookmark;
use crate::{
    coverage::{open_gaps, whole_backfill},
    graph::{Edition, Gap, GapReason, Notes},
    source::{
        Endpoint, Protocol,
        archive::{self, Place},
        cursors,
        resume::{KEPT_GAPS, LEAST_TIME_CURSOR},
        xrpc::Remote,
    },
};

pub struct Start {
    pub bookmark: Bookmark,
    pub after: Place,
    pub edition: Option<Edition>,
}

impl Start {
    pub async fn find(service: &Remote, notes: &Notes) -> Result<Self> {
        let (mut bookmark, edition) =
            (Bookmark::open(notes, service.url(), "archive"), archive::edition(service).await?);
        let known = bookmark.meet(edition.clone());
        let catching_up =
            || last_durable(notes, service, edition.as_ref()?, known.as_ref()).map(Place::after);
        let after = bookmark.place.parse().ok().or_else(catching_up).unwrap_or_default();
        Ok(Self { bookmark, after, edition })
    }
}

/// The number in this archive up to which the store lacks nothing, if that can be shown.
fn last_durable(
    notes: &Notes,
    service: &Remote,
    now: &Edition,
    known: Option<&Edition>,
) -> Option<u64> {
    let endpoint = Endpoint::on(service.url(), Protocol::JetstreamV2);
    let whole = whole_backfill(notes, Some(endpoint.host())).filter(|run| run.archive)?;
    let (stream, gaps) =
        (cursors::progress(notes, &endpoint.note_name())?, open_gaps(notes, Some(endpoint.host())));
    let loaded = whole.reached.filter(|_| whole.host == endpoint.host());
    // A rebuilt archive has other numbers, and has witnessed everything anew.
    let was_there_at = |time| known.map_or(now.earliest <= time, |known| now.continues(known));
    let before = |gap: &&Gap| {
        let is_of_this_archive =
            matches!(gap.reason, GapReason::CursorTooOld | GapReason::Oversized)
                && stream.gaps.contains(gap)
                && was_there_at(gap.after);
        let cursor =
            gap.cursor.filter(|&cursor| cursor < LEAST_TIME_CURSOR && gaps.len() < KEPT_GAPS);
        cursor.max(loaded.map(|(seq, _)| seq)).filter(|_| is_of_this_archive)
    };
    match gaps.iter().map(before).min() {
        Some(earliest) => earliest,
        None => loaded
            .filter(|&(_, time)| was_there_at(time))
            .and_then(|(seq, _)| stream.cursor.max(Some(seq))),
    }
}
