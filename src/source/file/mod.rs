//! Readers of files, all streaming.

mod blocks;
#[cfg(feature = "server")]
mod claims;
#[cfg(feature = "server")]
pub mod columns;
#[cfg(feature = "server")]
pub mod csv;
pub mod export;
#[cfg(feature = "server")]
pub mod json_lines;
#[cfg(feature = "server")]
mod replies;
pub mod repo;
pub mod segment;

use crate::graph::Event;

/// What a text file's reader reports for each row: its line number, and its event, nothing if it
/// is none of our concern, or why it was refused. An error in return stops the reader.
pub trait OnRow: FnMut(u64, anyhow::Result<Option<Event>>) -> anyhow::Result<()> {}
impl<T: FnMut(u64, anyhow::Result<Option<Event>>) -> anyhow::Result<()>> OnRow for T {}
