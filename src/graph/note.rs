//! Bookkeeping stored beside the graph: how far each source has been read, and what was missed.

use std::{collections::BTreeMap, time::Duration};

use super::{Micros, Sweep};

/// All notes, by name.
pub type Notes = BTreeMap<String, Note>;

#[derive(Clone, Debug, PartialEq)]
pub enum Note {
    /// Named by the source's protocol and host.
    Source(Progress),
    /// Named by what is being loaded.
    Backfill(Backfill),
    /// The operator has given mutes, by the API or in a file.
    Mutes,
    /// Until this time, the stream's events for accounts that nobody had asked about were left out.
    Skipped(Micros),
    Survey(Survey),
    Load(Load),
    Sweeps(Vec<Sweep>),
    /// The sweeps of 0.2.0 and 0.3.0, which only the upgrade reads.
    EarlierSweeps(serde_json::Value),
}

impl Note {
    pub const MUTES: &str = "mutes";
    pub const SKIPPED: &str = "skipped";
    pub const SURVEY: &str = "survey";
    pub const LOAD: &str = "load";
    /// That an operator has declared the store complete.
    pub const DECLARED: &str = "backfill:complete";
    pub const SWEEPS: &str = "sweeps";
    pub const INTERNAL: [&str; 2] = [Self::LOAD, Self::SWEEPS];

    /// Whether it is about the rows of this very store, and so means nothing in another.
    pub fn is_internal(&self) -> bool {
        matches!(self, Self::Load(_) | Self::Sweeps(_) | Self::EarlierSweeps(_))
    }

    /// Whether a note of this name is the progress of a stream of graph events, on any host.
    pub fn is_of_stream(name: &str) -> bool {
        name.starts_with("stream:")
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress {
    /// Every event up to this one is applied or was irrelevant.
    pub cursor: Option<u64>,
    /// Where to resume instead, if events before `cursor` may have been yet to come.
    pub replay_from: Option<u64>,
    /// The source's time for that event.
    pub time: Micros,
    /// While the stream is replayed, the time that it had got to before.
    pub went_back_from: Option<Micros>,
    /// What the dates of the latest events together show to have been reached, which `time` alone may not.
    pub reached: Option<Micros>,
    /// Our time when this was stored. With no cursor, that is when we first asked for the stream.
    pub updated: Micros,
    /// The most recent gaps, oldest first.
    pub gaps: Vec<Gap>,
}

impl Progress {
    /// The time up to which the stream is stored.
    pub fn stored_until(&self) -> Option<Micros> {
        self.cursor.map(|_| self.reached.unwrap_or(self.time))
    }

    pub fn lag(&self) -> Option<Duration> {
        self.stored_until()?.lag()
    }
}

/// A stretch of a stream that was, or may have been, missed.
#[derive(Clone, Debug, PartialEq)]
pub struct Gap {
    pub reason: GapReason,
    /// The cursor that could not be honoured.
    pub cursor: Option<u64>,
    /// The source's time for the last event before it.
    pub after: Micros,
    /// Its time for the first event after it, once one has come.
    pub until: Option<Micros>,
    pub noticed: Micros,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GapReason {
    CursorTooOld,
    FutureCursor,
    OtherHost,
    Oversized,
}

impl GapReason {
    pub fn cause(self) -> &'static str {
        match self {
            Self::CursorTooOld => "the cursor was older than the host keeps",
            Self::FutureCursor => {
                "the cursor was ahead of the host: it was reset, or is another host"
            }
            Self::OtherHost => "the new host's stream began after the previous host's ended",
            Self::Oversized => "a message was over the size limit and was skipped",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Backfill {
    /// The host read from.
    pub host: String,
    /// Whether it is the whole network rather than one server's repositories.
    pub archive: bool,
    /// When the run in progress began, and where it resumes.
    pub running: Option<(Micros, String)>,
    /// When the last whole run began. Gaps noticed before then are healed.
    pub whole_as_of: Option<Micros>,
    /// The number and time of the last event that a whole run of an archive read.
    pub reached: Option<(u64, Micros)>,
    /// The archive that those numbers are of.
    pub edition: Option<Edition>,
}

/// How far the accounts of the servers that are not Bluesky's own have been fetched.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Survey {
    /// The servers are taken in order of name, and those up to this one have been.
    pub after: String,
    /// Whether each of their accounts has been tried.
    pub is_done: bool,
    /// Those that would not list their accounts.
    pub unreached: Vec<String>,
}

/// One build of an archive, told by its first segment.
#[derive(Clone, Debug, PartialEq)]
pub struct Edition {
    pub checksum: String,
    pub events: u64,
    pub earliest: Micros,
    pub latest: Micros,
}

impl Edition {
    /// Compaction rewrites a segment too, but only ever to take events out of it.
    pub fn continues(&self, known: &Self) -> bool {
        self == known
            || self.events < known.events
                && (known.earliest..=known.latest).contains(&self.earliest)
    }
}

/// A bulk load, whose rows no log entry stands behind. Until it is over it is a fence: nothing else
/// is written, and nothing is answered.
#[derive(Clone, Debug, PartialEq)]
pub struct Load {
    /// What is being loaded, in words that its loaders agree on.
    pub source: String,
    pub shards: Vec<Shard>,
    /// The cursors and coverage that hold once every shard is done.
    pub notes: Notes,
}

impl Shard {
    /// A loader that has been silent for a minute is taken to have stopped.
    pub fn is_silent(&self, now: Micros) -> bool {
        now >= self.heard.plus(Duration::from_secs(60))
    }
}

impl Load {
    /// The load that is under way, if any is.
    pub fn fence(notes: &Notes) -> Option<&Self> {
        match notes.get(Note::LOAD)? {
            Note::Load(load) if !load.is_over() => Some(load),
            _ => None,
        }
    }

    pub fn is_over(&self) -> bool {
        self.shards.iter().all(|shard| shard.stage == Stage::Done)
    }
}

/// One loader's share of the accounts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shard {
    pub stage: Stage,
    /// Names the loader's checkpoint.
    pub loader: u64,
    /// When it last showed that it was running, by the store's clock.
    pub heard: Micros,
    /// A hash of all the files that its rows are from.
    pub input: Option<u64>,
    /// For people.
    pub progress: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Stage {
    /// It has written no rows yet.
    #[default]
    Reading,
    Writing,
    Done,
}

/// How one of the writer's sources is doing. It goes with the lease, so that readers know it too.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SourceState {
    /// Of its note.
    pub name: String,
    /// Safe to show.
    pub url: String,
    /// Whether it supplies all the mutes.
    pub has_mutes: bool,
    pub connected: bool,
    /// Everything that it had to send this many milliseconds ago is stored, if that is known.
    pub lag_millis: Option<u64>,
    /// Why it is not connected.
    pub last_error: Option<String>,
}

/// A generation of the gate that lies in the store, in chunks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Publication {
    pub id: u64,
    pub chunks: u64,
    /// The last log entry that it holds.
    pub position: u64,
    /// Keys added and removed since its base was built.
    pub churn: u64,
}

/// The writer's promise to publish its gate. It goes with the lease, so that it ends with the writer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Offer {
    /// A hash of the gate's settings and format.
    pub settings: u64,
    /// `None` until the first is ready.
    pub publication: Option<Publication>,
}
