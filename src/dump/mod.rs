//! The public graph as a folder of Parquet files, for the next instance and for analysts.
//!
//! Records carry no revisions, which would double their size. The cursors are from before the first
//! row was read, so the stream replays every change that a row may or may not show, in order.

mod manifest;
mod parquet_file;
mod public;
mod read;
mod tables;
mod write;

pub use public::{Line, caveats, public_graph};
pub use read::Dump;
pub use write::write;
