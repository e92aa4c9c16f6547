//! What a connection asks for, and what its first event then says about gaps.

use std::time::Duration;

use crate::{
    graph::{GapReason, Micros, Note, Notes, Progress},
    source::{Endpoint, Protocol, cursors},
};

/// Jetstream reads cursors from here up as microseconds, and lower ones as sequence numbers.
pub const LEAST_TIME_CURSOR: u64 = 1_000_000_000_000_000;
/// How far back a host is asked to start, to cover its clock and lag.
const REWIND: Duration = Duration::from_secs(300);
/// The shortest replay window among the hosts in use.
const WINDOW: Duration = Duration::from_secs(24 * 3600);
/// A jump in time that clock skew or the compaction of an event does not explain.
const LEAP: Duration = Duration::from_secs(60);
/// A jump in sequence numbers that their ordinary holes do not explain.
pub const SEQUENCE_LEAP: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    LiveTip,
    /// Our stored cursor, which names an event that this host sent.
    Own(u64),
    /// Before our stored cursor, since this host may have sent events out of order.
    Replay(u64),
    /// By time, since this host no longer has our cursor's event under that number.
    Rewound(u64),
    /// The operator's `--cursor`.
    Given(u64),
    /// Somewhere before another host's last event, which was at this time.
    Handover(u64, Micros),
    /// Somewhere before this time of ours, from when on we need the stream and have none of it.
    Since(u64, Micros),
    /// After a gap: as far back as makes sense.
    Recovery(u64),
}

/// A cursor that is safely before `time` on any host. Only Jetstream can seek by time.
pub fn rewound(protocol: Protocol, time: Micros) -> u64 {
    match protocol.is_jetstream() {
        true => (time.minus(REWIND).0.max(0) as u64).max(LEAST_TIME_CURSOR),
        false => 0,
    }
}

impl Start {
    pub fn since(protocol: Protocol, time: Micros) -> Self {
        Self::Since(rewound(protocol, time), time)
    }

    /// Goes on from whatever the store has that is latest: this source, another host, or a backfill.
    pub fn choose(endpoint: &Endpoint, notes: &Notes, given: Option<u64>) -> (Self, Progress) {
        let (protocol, name) = (endpoint.protocol, endpoint.note_name());
        let mut progress = cursors::progress(notes, &name).cloned().unwrap_or_default();
        let own = match (progress.replay_from, progress.cursor) {
            (Some(earlier), _) => Some(Self::Replay(earlier)),
            (None, cursor) => cursor.map(Self::Own),
        };
        if protocol == Protocol::Tap {
            return (Self::LiveTip, progress);
        }
        if !Note::is_of_stream(&name) {
            return (own.or(given.map(Self::Given)).unwrap_or(Self::LiveTip), progress);
        }
        let followed = cursors::streams(notes).filter(|(_, stream)| stream.cursor.is_some());
        let followed = followed.max_by_key(|(_, stream)| stream.updated);
        let mut other = followed.filter(|(other, _)| *other != name).map(|(_, stream)| {
            // One host's clock may have carried a firehose's time far ahead of the rest.
            stream
                .reached
                .filter(|reached| reached.plus(REWIND) < stream.time)
                .unwrap_or(stream.time)
        });
        if let Some((host, seq, time)) = cursors::archive_reached(notes)
            && followed.is_none_or(|(_, stream)| stream.time < time)
        {
            if protocol == Protocol::JetstreamV2 && host == endpoint.host() {
                (progress.cursor, progress.time, progress.reached) = (Some(seq), time, None);
                return (Self::Own(seq), progress);
            }
            other = Some(time);
        }
        let asked_for = cursors::streams(notes).map(|(_, stream)| stream.updated).min();
        let needed_since = [asked_for, cursors::backfill_began(notes)].into_iter().flatten().min();
        let start = match (other, own, given) {
            (Some(time), None, Some(given)) => Self::Handover(given, time),
            (Some(time), ..) => Self::Handover(rewound(protocol, time), time),
            (None, Some(own), _) => own,
            (None, None, Some(given)) => Self::Given(given),
            (None, None, None) => {
                needed_since.map_or(Self::LiveTip, |time| Self::since(protocol, time))
            }
        };
        (start, progress)
    }

    pub fn cursor(self) -> Option<u64> {
        match self {
            Self::LiveTip => None,
            Self::Own(cursor)
            | Self::Replay(cursor)
            | Self::Rewound(cursor)
            | Self::Given(cursor)
            | Self::Handover(cursor, _)
            | Self::Since(cursor, _)
            | Self::Recovery(cursor) => Some(cursor),
        }
    }

    /// Most hosts answer a cursor they cannot honour by starting somewhere else without a word.
    /// `last` is the time of our own last event, and `was_clamped` whether the host did say so.
    pub fn missed(
        self,
        protocol: Protocol,
        (first, time): (u64, Option<Micros>),
        last: Micros,
        was_clamped: bool,
    ) -> Option<GapReason> {
        let too_old = |holds: bool| holds.then_some(GapReason::CursorTooOld);
        let (asked, is_own) = match self {
            Self::LiveTip | Self::Recovery(_) | Self::Given(0) => return None,
            Self::Handover(_, previous) => {
                return (time > Some(previous)).then_some(GapReason::OtherHost);
            }
            Self::Since(_, since) => {
                let is_late = was_clamped && time > Some(since.plus(LEAP));
                return too_old(is_late || time > Some(since) && since.age() > WINDOW);
            }
            // A young Jetstream says that it clamped any time cursor.
            Self::Rewound(_) => return too_old(was_clamped && time > Some(last)),
            Self::Replay(_) => return too_old(time > Some(last.plus(LEAP))),
            Self::Own(cursor) => (cursor, true),
            Self::Given(cursor) => (cursor, false),
        };
        let (is_future, is_too_old) = if protocol.is_jetstream() && asked >= LEAST_TIME_CURSOR {
            let (asked, time) = (Micros(asked as i64), time?);
            let leapt = time > asked.plus(LEAP) && is_own || time > asked && asked.age() > WINDOW;
            (time < asked && asked > Micros::now().plus(LEAP), leapt)
        } else if protocol == Protocol::JetstreamV1 {
            // A sequence number, which v1's events don't let us check.
            (false, false)
        } else {
            let leapt = match is_own {
                true => {
                    first.saturating_sub(1) > asked
                        && last.age() > WINDOW
                        && time > Some(last.plus(LEAP))
                }
                false => first > asked.saturating_add(SEQUENCE_LEAP),
            };
            (first < asked, leapt && protocol == Protocol::Firehose)
        };
        is_future.then_some(GapReason::FutureCursor).or(too_old(is_too_old))
    }
}
