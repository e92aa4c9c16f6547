//! Optional followers of the log, for safety teams. No check depends on them.

pub mod counts;
pub mod history;
pub mod search;
