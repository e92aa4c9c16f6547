//! Loads the years of records that no stream replays.

pub mod archive;
mod bookmark;
pub mod repos;
pub mod servers;
mod start;

pub use bookmark::declare_complete;
use start::Start;
