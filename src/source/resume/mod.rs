//! Where a stream is resumed, and whether the host really resumed there.

mod start;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use start::LEAST_TIME_CURSOR;
use start::{SEQUENCE_LEAP, Start, rewound};
use tokio::time::Instant;

use super::{
    Endpoint, Protocol,
    lag::{Dated, Dates},
};
use crate::graph::{Event, Gap, GapReason, Micros, Note, Notes, Progress};

pub const KEPT_GAPS: usize = 20;
/// Jetstream v2's cursor is inclusive, so our last event should come back within this.
const ECHO_DEADLINE: Duration = Duration::from_secs(3);
/// Jetstream v1 may send live events ahead of its replay and then cut the socket. A cursor that the
/// connection has outlived by this much is taken to have nothing missing before it.
const PROVING_TIME: Duration = Duration::from_secs(30);
/// The most of the stream that one event shows to have passed, however far its time has jumped.
const LONGEST_STEP: Duration = Duration::from_secs(1);

pub struct Resume {
    protocol: Protocol,
    name: String,
    progress: Progress,
    /// What the next connection asks for.
    start: Start,
    /// When the present connection was made, until its first event.
    awaiting_since: Option<Instant>,
    was_clamped: bool,
    /// Jetstream v1's cursor as it stood at that instant of this connection.
    unproven: Option<(u64, Instant)>,
    /// How much of the stream has passed since that was last asked.
    passed: Duration,
    /// Whether `progress` has moved since it was last handed over.
    is_unsaved: bool,
    oversized_in_a_row: u32,
    dates: Dates,
    /// The cursor that we began with, if it had been saved only a moment before.
    fresh_start: Option<u64>,
}

impl Resume {
    /// How often the cursor of a quiet stream is saved, to show that we were still there.
    const SAVE_INTERVAL: Duration = Duration::from_secs(30);

    pub fn new(endpoint: &Endpoint, notes: &Notes, given: Option<u64>) -> Self {
        let (start, mut progress) = Start::choose(endpoint, notes, given);
        if let Start::Since(..) = start {
            progress.went_back_from = super::cursors::backfill_began(notes);
        }
        if let Start::Handover(cursor, time) = start {
            progress.went_back_from = Some(time);
            tracing::info!(
                cursor,
                "the store last had another host's events; starting {endpoint} from before they ended"
            );
        }
        let name = endpoint.note_name();
        // A note with no cursor, so that a stop before the first event loses nothing.
        let is_unsaved = start == Start::LiveTip && endpoint.protocol != Protocol::Tap
            || progress.went_back_from.is_some();
        Self {
            fresh_start: progress
                .cursor
                .filter(|_| progress.updated.age() < 2 * Self::SAVE_INTERVAL),
            protocol: endpoint.protocol,
            name,
            progress,
            start,
            awaiting_since: None,
            was_clamped: false,
            unproven: None,
            passed: Duration::ZERO,
            is_unsaved,
            oversized_in_a_row: 0,
            dates: Dates::default(),
        }
    }

    pub(super) fn cursor(&self) -> Option<u64> {
        self.start.cursor()
    }

    /// Of the last event.
    pub(super) fn time(&self) -> Option<Micros> {
        self.progress.cursor.map(|_| self.progress.time)
    }

    pub(super) fn last_event(&self) -> Option<(u64, Micros)> {
        self.progress.cursor.zip(self.time())
    }

    pub(super) fn hear(&mut self, dated: Option<Dated>) {
        dated.inspect(|&dated| self.dates.hear(dated));
    }

    pub(super) fn stored_until(&self) -> Option<Micros> {
        self.progress.stored_until()
    }

    /// The time that the latest events show to have been reached.
    pub(super) fn dated(&mut self) -> Option<Micros> {
        self.dates.reached()
    }

    /// Whether we are where another process was just before us, so that there is no replay to wait for.
    pub(super) fn has_only_restarted(&self) -> bool {
        self.fresh_start.is_some() && self.fresh_start == self.progress.cursor
    }

    /// Silence has shown more than the events before it did.
    pub(super) fn forget_dates(&mut self) {
        self.dates = Dates::default();
        self.is_unsaved |= self.progress.went_back_from.take().is_some();
        self.is_unsaved |=
            self.progress.cursor.is_some() && self.progress.updated.age() >= Self::SAVE_INTERVAL;
    }

    /// Whether the next connection goes on exactly where the last one ended.
    pub(super) fn is_continued(&self) -> bool {
        matches!(self.start, Start::Own(_))
    }

    /// Whether silence now means that there is nothing to send.
    pub(super) fn is_in_place(&self) -> bool {
        !self.awaits_echo()
    }

    fn awaits_echo(&self) -> bool {
        self.protocol == Protocol::JetstreamV2
            && self.awaiting_since.is_some()
            && matches!(self.start, Start::Own(1..))
            && !self.was_clamped
    }

    pub(super) fn connected(&mut self) {
        (self.awaiting_since, self.was_clamped, self.unproven) =
            (Some(Instant::now()), false, None);
        self.dates = Dates::after(self.progress.stored_until());
    }

    /// A connection has ended, or could not be made.
    pub(super) fn disconnected(&mut self) {
        match (self.start, self.progress.replay_from) {
            (Start::LiveTip, _) if self.protocol != Protocol::Tap => {
                self.start = Start::since(self.protocol, self.progress.updated);
            }
            (Start::Own(_), Some(earlier)) if self.oversized_in_a_row == 0 => {
                self.start = Start::Replay(earlier);
                // The latest events may have been sent ahead of those from here on.
                self.dates = Dates::after(Some(Micros(earlier as i64)));
                self.is_unsaved = true;
            }
            _ => {}
        }
    }

    /// Call often while connected. False if the host should be asked again.
    pub(super) fn tick(&mut self) -> bool {
        if self.awaits_echo()
            && self.awaiting_since.is_some_and(|since| since.elapsed() >= ECHO_DEADLINE)
        {
            self.rewind();
            return false;
        }
        if let Some((cursor, _)) =
            self.unproven.take_if(|(_, since)| since.elapsed() >= PROVING_TIME)
        {
            self.prove(cursor);
        }
        if self.awaiting_since.is_none()
            && self.progress.replay_from.is_some()
            && self.unproven.is_none()
        {
            self.unproven = self.progress.cursor.map(|cursor| (cursor, Instant::now()));
        }
        true
    }

    /// Notes an event. False if the host started in the wrong place and should be asked again.
    pub(super) fn advance(&mut self, cursor: u64, time: Option<Micros>) -> bool {
        if self.awaiting_since.is_some() && !self.begin_with(cursor, time) {
            return false;
        }
        // The replay has come to where the last connection ended, so that was in order.
        if Some(cursor) == self.progress.cursor && self.progress.replay_from.is_some() {
            self.prove(cursor);
        }
        // One event from a clock that leapt must not hold the cursor ahead of those that follow.
        let is_ahead = self.protocol == Protocol::JetstreamV1 && self.progress.time > Micros::now();
        if Some(cursor) > self.progress.cursor || is_ahead {
            if self.protocol == Protocol::JetstreamV1 {
                let proven = self.progress.replay_from.or(self.progress.cursor);
                self.progress.replay_from = proven.filter(|&proven| proven < cursor);
            }
            let time = time.unwrap_or(self.progress.time);
            self.passed += time.since(self.progress.time).min(LONGEST_STEP);
            let mut reached = self.progress.went_back_from;
            if self.progress.cursor.is_none() {
                // The host has begun somewhere else than at our last event.
                reached = reached.max(Some(self.progress.time));
            }
            // A date from a clock that leapt would never be passed.
            self.progress.went_back_from =
                reached.filter(|&reached| reached > time && reached.lag().is_some());
            (self.progress.cursor, self.progress.time) = (Some(cursor), time);
            (self.start, self.is_unsaved, self.oversized_in_a_row) = (Start::Own(cursor), true, 0);
        }
        true
    }

    /// Weighs a connection's first event.
    fn begin_with(&mut self, cursor: u64, time: Option<Micros>) -> bool {
        let missed =
            self.start.missed(self.protocol, (cursor, time), self.progress.time, self.was_clamped);
        // After a crash Jetstream gives the numbers of events that it had sent to other events.
        let is_echo = Some(cursor) == self.progress.cursor
            && time.is_none_or(|time| time == self.progress.time);
        let is_reset = self
            .cursor()
            .is_some_and(|own| cursor < (own / 2).min(own.saturating_sub(SEQUENCE_LEAP)));
        if self.awaits_echo() && !is_echo && !is_reset && self.oversized_in_a_row == 0 {
            self.rewind();
            return false;
        }
        match missed {
            Some(GapReason::FutureCursor) if self.is_continued() => {
                self.refused(GapReason::FutureCursor);
                return false;
            }
            Some(reason) => self.record_gap(reason),
            None => {}
        }
        if let Some(gap) = self.progress.gaps.last_mut().filter(|gap| gap.until.is_none()) {
            gap.until = time.filter(|_| gap.reason != GapReason::Oversized);
        }
        let asked = self.cursor();
        match self.start {
            Start::Own(own) if own >= cursor => {}
            Start::Replay(_) if missed.is_none() => {
                self.start = self.progress.cursor.map_or(self.start, Start::Own)
            }
            _ => {
                self.progress.cursor = None;
                let is_replayed = self.protocol == Protocol::JetstreamV1 && missed.is_none();
                self.progress.replay_from = asked.filter(|_| is_replayed);
            }
        }
        self.awaiting_since = None;
        true
    }

    fn prove(&mut self, cursor: u64) {
        self.progress.replay_from =
            Some(cursor).filter(|&proven| Some(proven) < self.progress.cursor);
        self.is_unsaved = true;
    }

    fn rewind(&mut self) {
        self.start = Start::Rewound(rewound(self.protocol, self.progress.time));
    }

    /// The host would not start at our cursor: take as much as it still has.
    pub(super) fn refused(&mut self, reason: GapReason) {
        self.record_gap(reason);
        let earlier = rewound(self.protocol, self.progress.time);
        // A host that refuses even its oldest event has only its newest left to offer.
        self.start =
            if self.cursor() == Some(earlier) { Start::LiveTip } else { Start::Recovery(earlier) };
    }

    /// The host said that it is starting at its oldest event instead.
    pub(super) fn clamped(&mut self) {
        self.was_clamped = true;
        // From any other start, its first event will tell.
        if matches!(self.start, Start::Own(_) | Start::Given(1..)) {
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

    pub(super) fn take_passed(&mut self) -> Duration {
        std::mem::take(&mut self.passed)
    }

    /// The event that stores our progress, to go after the events that it covers.
    pub(super) fn note(&mut self) -> Option<Event> {
        std::mem::take(&mut self.is_unsaved).then(|| {
            self.progress.reached =
                Some(self.dates.reached().or(self.progress.reached).unwrap_or_default());
            self.progress.updated = Micros::now();
            Event::Note { name: self.name.clone(), note: Note::Source(self.progress.clone()) }
        })
    }

    fn record_gap(&mut self, reason: GapReason) {
        let after = match self.start {
            Start::Handover(_, time) | Start::Since(_, time) => time,
            _ => self.progress.time,
        };
        let (cursor, gaps) = (self.cursor(), &mut self.progress.gaps);
        if gaps.last().is_some_and(|last| {
            (last.reason, last.after) == (reason, after)
                && (last.cursor == cursor || last.until.is_none())
        }) {
            return;
        }
        tracing::error!(
            source = self.name,
            cursor,
            "events may have been missed: {}; `--backfill` or `--on-demand` mends this, and otherwise `blocksieve status` gives the `blocksieve backfill` that does",
            reason.cause()
        );
        gaps.push(Gap { reason, cursor, after, until: None, noticed: Micros::now() });
        gaps.drain(..gaps.len().saturating_sub(KEPT_GAPS));
        self.is_unsaved = true;
    }
}
