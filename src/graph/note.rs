//! Bookkeeping stored beside the graph: how far each source has been read, and what was missed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Micros;

/// All notes, by name.
pub type Notes = BTreeMap<String, Note>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Note {
    /// Named by the source's protocol and host.
    Source(Progress),
    /// Named by what is being loaded.
    Backfill(Backfill),
    /// Something has supplied mutes.
    Mutes,
}

impl Note {
    pub const MUTES: &str = "mutes";

    /// Whether a note of this name is the progress of a stream of graph events, on any host.
    pub fn is_of_stream(name: &str) -> bool {
        name.starts_with("stream:")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// Every event up to this one is applied or was irrelevant.
    pub cursor: Option<u64>,
    /// The source's time for that event.
    pub time: Micros,
    /// Our time when this was stored.
    pub updated: Micros,
    /// The most recent gaps, oldest first.
    pub gaps: Vec<Gap>,
}

/// A stretch of a stream that was, or may have been, missed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub reason: GapReason,
    /// The cursor that could not be honoured.
    pub cursor: Option<u64>,
    /// The source's time for the last event before it.
    pub after: Micros,
    pub noticed: Micros,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Backfill {
    /// The host read from.
    pub host: String,
    /// Whether it is the network's archive rather than one server's repositories.
    pub archive: bool,
    /// When the run in progress began, and where it resumes.
    pub running: Option<(Micros, String)>,
    /// When the last whole run began. Gaps noticed before then are healed.
    pub whole_as_of: Option<Micros>,
}
