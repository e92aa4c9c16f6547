//! What was heard and not applied, by cause. Plain repeats are not counted.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// We hold a later version of the record, which says something else.
    OlderRevision,
    /// The repository has been replaced since.
    BeforeResync,
    /// The account has been deleted since.
    BeforeDeletion,
    /// We hold a later status, which is another.
    OlderStatus,
    /// It is a duplicate of a record that we do not hold, so its author is fetched.
    NoOriginal,
}

const NAMES: [&str; 5] =
    ["olderRevision", "beforeResync", "beforeDeletion", "olderStatus", "noOriginal"];

#[derive(Default)]
pub struct Drops {
    counts: [AtomicU64; NAMES.len()],
    /// Records that reading an account again has found changed.
    pub stream_misses: AtomicU64,
}

impl Drops {
    pub fn count(&self, causes: &[Cause]) {
        causes.iter().for_each(|&cause| _ = self.counts[cause as usize].fetch_add(1, Relaxed));
    }

    pub fn total(&self) -> u64 {
        self.by_cause().map(|(_, count)| count).sum()
    }

    /// With the causes as status and metrics spell them.
    pub fn by_cause(&self) -> impl Iterator<Item = (&'static str, u64)> {
        NAMES.into_iter().zip(self.counts.iter().map(|count| count.load(Relaxed)))
    }
}
