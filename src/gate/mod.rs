//! Which filters are current, and whether they can be trusted.
//!
//! Readers hold a [`Gate`]. Behind it the keeper follows the log and swaps generations, the
//! rebuilder decides when a new one is due, and the saver writes snapshots. On a shared store the
//! writer's publisher uploads its generation, and the others adopt that in place of a scan.

mod accounts;
mod adopter;
mod build;
mod chunks;
mod found;
mod generations;
mod handle;
mod keeper;
mod keys;
mod known;
mod layers;
mod lists;
mod memory;
mod multimap;
mod options;
mod prefixes;
mod publisher;
mod rebuilder;
mod saver;
mod snapshot;
mod standings;
mod tasks;
mod view;

pub use found::{Found, Scanned};
pub use handle::{Gate, WarmUp};
pub use keys::{Hasher, NameHash};
pub use known::{MOST_SUBSCRIPTIONS, Remark};
pub use memory::{Fact, Memory, Ticket, touched};
pub use options::{GateOptions, Seal};
pub use snapshot::SnapshotFile;
pub use tasks::GateTasks;
pub use view::{FilterSize, Maybe, View};

/// What the benchmarks need to make a gate larger than any store they could load, and the tests to
/// race the keeper.
pub mod parts {
    pub use super::{
        found::{Found, Scanned},
        generations::Generations,
        keeper::{Keeper, KeeperHandle},
        keys::Hasher,
        layers::{Base, Live},
        lists::{ListEdits, Lists},
        prefixes::{Prefixes, stem},
        snapshot::SnapshotFile,
    };
    pub use crate::filter::members::MemberFilter;
}
