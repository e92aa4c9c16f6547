//! An entry of the change log, and its stored form.

use serde::{Deserialize, Serialize};

use super::{Result, StoreError};
use crate::graph::{Change, Micros};

const FORMAT_VERSION: u8 = 1;

/// An entry's number. The first is 1.
pub type Position = u64;

/// Names an entry. The random id tells it from one that took its place after a restore.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub position: Position,
    pub id: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    /// The last entry applied.
    pub mark: Mark,
    pub written: Micros,
    /// Entries before this one are trimmed.
    pub start: Position,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub mark: Mark,
    pub previous_id: u64,
    /// Rises strictly along the log, and is the timestamp of every CQL cell the entry writes.
    pub written: Micros,
    /// At most one for each row.
    pub changes: Vec<Change>,
}

impl Entry {
    pub fn after(previous: Mark, previous_written: Micros, changes: Vec<Change>) -> Self {
        Self {
            mark: Mark { position: previous.position + 1, id: fastrand::u64(1..) },
            previous_id: previous.id,
            written: Micros::now().max(Micros(previous_written.0 + 1)),
            changes,
        }
    }

    pub fn follows(&self, mark: Mark) -> bool {
        self.mark.position == mark.position + 1 && self.previous_id == mark.id
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(64 + 128 * self.changes.len());
        bytes.push(FORMAT_VERSION);
        postcard::to_extend(self, bytes).expect("an entry always serializes")
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self> {
        match bytes {
            [FORMAT_VERSION, body @ ..] => postcard::from_bytes(body).map_err(StoreError::damaged),
            [version, ..] if *version > FORMAT_VERSION => Err(StoreError::Unusable(format!(
                "the change log has format {version} and this release reads {FORMAT_VERSION}; upgrade blocksieve"
            ))),
            _ => Err(StoreError::damaged("a log entry of no known format")),
        }
    }
}
