//! Optional followers of the log, for safety teams. No check depends on them.

pub mod counts;
mod follower;
pub mod history;
pub mod search;
