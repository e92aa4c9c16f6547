//! An entry of the change log, and its stored form.

use serde::{Deserialize, Serialize};

use super::{Result, StoreError};
use crate::{
    format::{
        binary::put_change,
        bytes::{Reader, put_number},
        first,
    },
    graph::{Change, Did, Load, Micros, Note},
};

/// An entry as 0.1.0 stored it, with the fields in the order of [`Entry`].
type FirstEntry = (Mark, u64, Micros, Vec<first::Change>);

const FIRST_FORMAT: u8 = 1;
/// One reader serves it and formats 2 and 3.
const FORMAT: u8 = 4;

/// An entry's number. The first is 1.
pub type Position = u64;

/// Names an entry. The random id tells it from one that took its place after a restore.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub position: Position,
    pub id: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Head {
    /// The last entry applied.
    pub mark: Mark,
    pub written: Micros,
    /// Entries before this one are trimmed.
    pub start: Position,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub mark: Mark,
    pub previous_id: u64,
    /// Rises strictly along the log, and is the timestamp of every CQL cell the entry writes.
    pub written: Micros,
    /// At most one for each row.
    pub changes: Vec<Change>,
}

impl Entry {
    /// `now` is the store's time: a CQL server refuses cells from a clock that is days ahead.
    pub fn after(head: &Head, now: Micros, changes: Vec<Change>) -> Self {
        Self {
            mark: Mark { position: head.mark.position + 1, id: fastrand::u64(1..) },
            previous_id: head.mark.id,
            written: now.max(head.written.next()),
            changes,
        }
    }

    pub fn follows(&self, mark: Mark) -> bool {
        self.mark.position == mark.position + 1 && self.previous_id == mark.id
    }

    /// The state of the bulk load that this entry is about, if it is about one.
    pub fn load(&self) -> Option<&Load> {
        match self.changes.last()? {
            Change::Note { note: Note::Load(load), .. } => Some(load),
            _ => None,
        }
    }

    /// Whether rows have appeared that are in no entry, so that a follower must start over.
    pub fn ends_a_load(&self) -> bool {
        self.load().is_some_and(Load::is_over)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(64 + 80 * self.changes.len());
        bytes.push(FORMAT);
        for number in [self.mark.position, self.mark.id, self.previous_id, self.written.0 as u64] {
            bytes.extend_from_slice(&number.to_be_bytes());
        }
        put_number(&mut bytes, self.changes.len() as u64);
        self.changes.iter().for_each(|change| put_change(&mut bytes, change));
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        match bytes {
            [2..=FORMAT, body @ ..] => {
                let input = &mut Reader(body);
                Ok(Self {
                    mark: Mark { position: input.wide()?, id: input.wide()? },
                    previous_id: input.wide()?,
                    written: Micros(input.wide()? as i64),
                    changes: input.list(Reader::change)?.into_iter().flatten().collect(),
                })
            }
            [FIRST_FORMAT, body @ ..] => {
                let (mark, previous_id, written, changes): FirstEntry = first::read(body)?;
                let changes = changes.into_iter().filter_map(first::Change::upgrade).collect();
                Ok(Self { mark, previous_id, written, changes })
            }
            [version, ..] if *version > FORMAT => Err(StoreError::Unusable(format!(
                "the change log has format {version} and this release reads {FORMAT}; upgrade blocksieve"
            ))),
            _ => Err(StoreError::damaged("a log entry of no known format")),
        }
    }

    /// The accounts whose resyncs an entry of 0.1.0 began, which [`Entry::decode`] passes over.
    pub(super) fn resyncs_in(bytes: &[u8]) -> Result<Vec<Did>> {
        let [FIRST_FORMAT, body @ ..] = bytes else { return Ok(Vec::new()) };
        let (.., changes): FirstEntry = first::read(body)?;
        Ok(changes.into_iter().filter_map(first::Change::pending_resync).collect())
    }
}
