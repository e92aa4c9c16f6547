//! The only write path, for streams, imports and the API alike.

pub mod accounts;
pub mod backfill;
pub mod bulk;
mod drops;
pub mod export;
pub mod fetcher;
#[cfg(feature = "server")]
pub mod import;
mod resolve;
pub mod resyncs;
mod sink;
pub mod sweeper;
mod tally;
mod writer;

pub use resolve::{Origin, Policy};
pub use sink::LocalSink;
pub use tally::Tally;
pub use writer::{Ingest, IngestError};
