//! Voiding an account's older epochs. Where there are more rows than one batch can remove, they are
//! void from the moment that the sweep is noted, and go later.

use super::{Did, Epoch, Micros, Note, Notes, Record, RecordKey, Replacement, Rev};

/// Jetstream has no room for a longer one, so its absence there shows nothing.
const LONGEST_ARCHIVED_RKEY: usize = 255;

/// Covers an account's public records from before an epoch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Void {
    pub before: Epoch,
    /// Set where the replacements are second-hand. Then they say nothing of a later revision than this.
    pub up_to: Option<Rev>,
}

impl Void {
    pub fn all_before(epoch: Epoch) -> Self {
        Self { before: epoch, up_to: None }
    }

    /// What a replacement in this epoch voids when it ends.
    pub fn replaced_by(replacement: Replacement, epoch: Epoch) -> Self {
        let up_to = match replacement {
            Replacement::Fetch(_) => None,
            Replacement::Stream(..) => Some(Rev::MAX),
            Replacement::Archive(rev, _) | Replacement::File(rev) => Some(rev),
        };
        Self { before: epoch, up_to }
    }

    pub fn covers(&self, key: &RecordKey, record: &Record) -> bool {
        let is_spoken_for = |up_to| record.rev <= up_to && key.rkey.len() <= LONGEST_ARCHIVED_RKEY;
        key.collection.is_public()
            && record.epoch < self.before
            && self.up_to.is_none_or(is_spoken_for)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sweep {
    pub did: Did,
    /// Empty once the rows are gone.
    pub voids: Vec<Void>,
    /// Until when their tombstones make the account slow to read. It is kept here for as long.
    pub slow_until: Micros,
}

impl Sweep {
    /// A CQL server's usual `gc_grace_seconds`.
    pub const TOMBSTONE_LIFE: std::time::Duration = std::time::Duration::from_secs(10 * 86_400);

    pub fn all(notes: &Notes) -> &[Self] {
        match notes.get(Note::SWEEPS) {
            Some(Note::Sweeps(sweeps)) => sweeps,
            _ => &[],
        }
    }

    /// What is void of an account, if its rows are being swept.
    pub fn voids<'a>(sweeps: &'a [Self], did: &str) -> &'a [Void] {
        sweeps.iter().find(|sweep| *sweep.did == *did).map_or(&[], |sweep| &sweep.voids)
    }

    pub fn is_void(sweeps: &[Self], key: &RecordKey, record: &Record) -> bool {
        Self::voids(sweeps, &key.author).iter().any(|void| void.covers(key, record))
    }
}
