//! Where a stream is resumed, and whether the host really resumed there.
//!
//! Most hosts answer a cursor they cannot honour by starting somewhere else without a word, so the
//! first event of each connection is compared with what was asked for.

use std::time::Duration;

use super::{Endpoint, Protocol};
use crate::graph::{Event, Gap, GapReason, Micros, Note, Notes, Progress};

pub const GAP_REMEDY: &str = "run `blocksieve backfill` to load what was missed";

/// Jetstream reads cursors from here up as microseconds, and lower ones as sequence numbers.
const LEAST_TIME_CURSOR: u64 = 1_000_000_000_000_000;
/// How far back a new host is asked to start, to cover its clock and lag.
const REWIND: Duration = Duration::from_secs(300);
/// The shortest replay window among the hosts in use.
const WINDOW: Duration = Duration::from_secs(24 * 3600);
/// A jump in time that clock skew or the compaction of an event does not explain.
const LEAP: Duration = Duration::from_secs(60);
/// A jump in sequence numbers that their ordinary holes do not explain.
const SEQUENCE_LEAP: u64 = 1000;
const KEPT_GAPS: usize = 20;

/// What the next connection asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Start {
    LiveTip,
    /// Our stored cursor, which names an event that this host sent.
    Own(u64),
    /// The operator's `--cursor`.
    Given(u64),
    /// Somewhere before another host's last event, which was at this time.
    Handover(u64, Micros),
    /// After a gap: as far back as makes sense.
    Recovery(u64),
}

pub struct Resume {
    protocol: Protocol,
    name: String,
    progress: Progress,
    start: Start,
    awaits_first_event: bool,
    /// Whether `progress` has moved since it was last handed over.
    is_unsaved: bool,
    oversized_in_a_row: u32,
}

impl Resume {
    pub fn new(endpoint: &Endpoint, notes: &Notes, given: Option<u64>) -> Self {
        let (protocol, name) = (endpoint.protocol, endpoint.note_name());
        let sources = notes.iter().filter_map(|(name, note)| match note {
            Note::Source(progress) => Some((name, progress)),
            _ => None,
        });
        let progress =
            sources.clone().find(|source| *source.0 == name).map(|source| source.1.clone());
        let progress = progress.unwrap_or_default();
        let other_host = sources
            .filter(|source| Note::is_of_stream(&name) && Note::is_of_stream(source.0))
            .filter(|source| source.1.cursor.is_some())
            .max_by_key(|source| source.1.updated)
            .filter(|latest| *latest.0 != name)
            .map(|latest| latest.1.time);
        let start = match (other_host, progress.cursor, given) {
            _ if protocol == Protocol::Tap => Start::LiveTip,
            (Some(time), None, Some(given)) => Start::Handover(given, time),
            (Some(time), ..) => Start::Handover(rewound(protocol, time), time),
            (None, Some(own), _) => Start::Own(own),
            (None, None, given) => given.map_or(Start::LiveTip, Start::Given),
        };
        if let Start::Handover(cursor, _) = start {
            tracing::info!(
                cursor,
                "the store last followed another stream; starting {endpoint} from before that ended"
            );
        }
        Self {
            protocol,
            name,
            progress,
            start,
            awaits_first_event: true,
            is_unsaved: false,
            oversized_in_a_row: 0,
        }
    }

    pub(super) fn cursor(&self) -> Option<u64> {
        match self.start {
            Start::LiveTip => None,
            Start::Own(cursor) | Start::Given(cursor) | Start::Recovery(cursor) => Some(cursor),
            Start::Handover(cursor, _) => Some(cursor),
        }
    }

    pub(super) fn time(&self) -> Micros {
        self.progress.time
    }

    pub(super) fn connected(&mut self) {
        self.awaits_first_event = true;
        if self.start == Start::LiveTip && self.protocol.is_jetstream() {
            // Should this connection drop before its first event, the next must not skip ahead.
            self.start = Start::Recovery(rewound(self.protocol, Micros::now()));
        }
    }

    /// Notes an event. False if the host started too late and should be asked again.
    pub(super) fn advance(&mut self, cursor: u64, time: Option<Micros>) -> bool {
        if std::mem::take(&mut self.awaits_first_event) {
            match self.missed(cursor, time) {
                Some(GapReason::FutureCursor) if matches!(self.start, Start::Own(_)) => {
                    self.refused(GapReason::FutureCursor);
                    return false;
                }
                Some(reason) => self.record_gap(reason),
                None => {}
            }
            if !matches!(self.start, Start::Own(own) if own >= cursor) {
                self.progress.cursor = None;
            }
        }
        // One event from a clock that leapt must not hold the cursor ahead of those that follow.
        let is_ahead = self.protocol == Protocol::JetstreamV1 && self.progress.time > Micros::now();
        if Some(cursor) > self.progress.cursor || is_ahead {
            self.progress.cursor = Some(cursor);
            self.progress.time = time.unwrap_or(self.progress.time);
            self.start = Start::Own(cursor);
            self.is_unsaved = true;
            self.oversized_in_a_row = 0;
        }
        true
    }

    /// The host would not start at our cursor: take as much as it still has.
    pub(super) fn refused(&mut self, reason: GapReason) {
        self.record_gap(reason);
        self.start = Start::Recovery(rewound(self.protocol, self.progress.time));
    }

    /// The host said that it is starting at its oldest event instead.
    pub(super) fn clamped(&mut self) {
        if !matches!(self.start, Start::Recovery(_) | Start::Handover(0, _) | Start::Given(0)) {
            self.record_gap(GapReason::CursorTooOld);
        }
    }

    /// A message too large to read ended the connection. If that keeps happening, step over it.
    pub(super) fn oversized(&mut self) {
        self.oversized_in_a_row += 1;
        if let (Some(cursor), 2..) = (self.cursor(), self.oversized_in_a_row) {
            if self.oversized_in_a_row == 2 {
                self.record_gap(GapReason::Oversized);
            }
            let unit = if cursor >= LEAST_TIME_CURSOR { 1000 } else { 1 };
            // Small steps first, since whatever else a step passes is lost too.
            let step = unit << (self.oversized_in_a_row / 4).min(30);
            self.start = Start::Recovery(cursor.saturating_add(step));
        }
    }

    pub(super) fn is_unsaved(&self) -> bool {
        self.is_unsaved
    }

    /// The event that stores our progress, to go after the events that it covers.
    pub(super) fn note(&mut self) -> Option<Event> {
        std::mem::take(&mut self.is_unsaved).then(|| {
            self.progress.updated = Micros::now();
            Event::Note { name: self.name.clone(), note: Note::Source(self.progress.clone()) }
        })
    }

    fn missed(&self, first: u64, time: Option<Micros>) -> Option<GapReason> {
        let (asked, is_own) = match self.start {
            Start::Handover(_, previous) => {
                return (time > Some(previous)).then_some(GapReason::OtherHost);
            }
            Start::LiveTip | Start::Recovery(_) | Start::Given(0) => return None,
            Start::Own(cursor) => (cursor, true),
            Start::Given(cursor) => (cursor, false),
        };
        let (is_future, is_too_old) = if self.protocol.is_jetstream() && asked >= LEAST_TIME_CURSOR
        {
            let (asked, time) = (Micros(asked as i64), time?);
            let leapt = time > asked.plus(LEAP) && is_own || time > asked && asked.age() > WINDOW;
            (time < asked && asked > Micros::now().plus(LEAP), leapt)
        } else if self.protocol == Protocol::JetstreamV1 {
            // A sequence number, which v1's events don't let us check.
            (false, false)
        } else {
            let last = self.progress.time;
            let leapt = match is_own {
                true => {
                    first.saturating_sub(1) > asked
                        && last.age() > WINDOW
                        && time > Some(last.plus(LEAP))
                }
                false => first > asked.saturating_add(SEQUENCE_LEAP),
            };
            (first < asked, leapt && self.protocol == Protocol::Firehose)
        };
        (is_future.then_some(GapReason::FutureCursor))
            .or(is_too_old.then_some(GapReason::CursorTooOld))
    }

    fn record_gap(&mut self, reason: GapReason) {
        let cursor = self.cursor();
        let gaps = &mut self.progress.gaps;
        if gaps.last().is_some_and(|last| (last.reason, last.cursor) == (reason, cursor)) {
            return;
        }
        tracing::error!(
            source = self.name,
            cursor,
            "events may have been missed: {}; {GAP_REMEDY}",
            reason.cause()
        );
        gaps.push(Gap { reason, cursor, after: self.progress.time, noticed: Micros::now() });
        gaps.drain(..gaps.len().saturating_sub(KEPT_GAPS));
        self.is_unsaved = true;
    }
}

/// A cursor that is safely before `time` on any host. Only Jetstream can seek by time.
fn rewound(protocol: Protocol, time: Micros) -> u64 {
    match protocol.is_jetstream() {
        true => (time.minus(REWIND).0.max(0) as u64).max(LEAST_TIME_CURSOR),
        false => 0,
    }
}
