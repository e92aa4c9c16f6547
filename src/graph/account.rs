//! What is known of an account apart from its records.

use serde::{Deserialize, Serialize};

use super::{Micros, Record, Rev};

/// Of two statuses with one time the later variant wins, so that a tie keeps lists in force.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Deactivated,
    Suspended,
    Takendown,
    Deleted,
    #[default]
    Active,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Deactivated => "deactivated",
            Self::Suspended => "suspended",
            Self::Takendown => "takendown",
            Self::Deleted => "deleted",
            Self::Active => "active",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        let all =
            [Self::Active, Self::Deactivated, Self::Suspended, Self::Takendown, Self::Deleted];
        all.into_iter().find(|status| status.name() == name)
    }
}

/// The default is an account we know nothing of, which is active.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Account {
    pub status: Status,
    /// The `time` of the account event that set `status`.
    pub status_time: Micros,
    /// Public records seen before this time went with a deletion of the account.
    pub erased_before: Micros,
    /// Public records below this revision went with a resync.
    pub floor: Rev,
}

impl Account {
    /// What a status event alone says of an account.
    pub fn with_status(status: Status, time: Micros) -> Self {
        let erased_before = if status == Status::Deleted { time } else { Micros::default() };
        Self { status, status_time: time, erased_before, floor: Rev::default() }
    }

    /// What a finished resync alone says of an account.
    pub fn with_floor(floor: Rev) -> Self {
        Self { floor, ..Self::default() }
    }

    /// Combines two pieces of knowledge. Order and repetition don't matter.
    pub fn merge(self, other: Self) -> Self {
        let (status_time, status) =
            (self.status_time, self.status).max((other.status_time, other.status));
        Self {
            status,
            status_time,
            erased_before: self.erased_before.max(other.erased_before),
            floor: self.floor.max(other.floor),
        }
    }

    /// Whether a resync brings anything: a newer repository, or the same one back from a deletion.
    pub fn needs(&self, resync: &Resync) -> bool {
        let is_restored = (self.floor.time()..resync.time).contains(&self.erased_before);
        resync.rev > self.floor || resync.rev == self.floor && is_restored
    }

    /// Whether one of this account's public records has outlived its deletions and resyncs.
    pub fn admits(&self, record: &Record) -> bool {
        record.rev >= self.floor && record.seen.max(Micros::default()) >= self.erased_before
    }
}

/// A repository was replaced as of `rev`. Its older records stay in force until the replacements
/// are in; only then is the floor raised, so a surviving block never reads as absent.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resync {
    pub rev: Rev,
    pub time: Micros,
    pub repair: Repair,
}

/// Where a resync's replacement records come from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Repair {
    /// They follow on Jetstream v2, with no end marker.
    Stream,
    /// They follow in the archive that a backfill is reading.
    Archive,
    /// They follow in a file that is being imported.
    File,
    /// We have to fetch the repository.
    Refetch,
}
