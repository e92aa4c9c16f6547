//! Where events come from. Each wire or file format has one file, and all decode to [`Event`].

pub mod bsync;
mod endpoint;
pub mod file;
mod health;
mod resume;
pub mod socket;
pub mod wire;
pub mod xrpc;

use async_trait::async_trait;
pub use endpoint::{Endpoint, Protocol};
pub use health::Health;
pub use resume::{GAP_REMEDY, Resume};

use crate::graph::{Event, Micros, Notes, Repair};

/// The protocol's limit on one message, also applied to one line of a file.
pub const MAX_MESSAGE_BYTES: usize = 5 << 20;

/// Where events go: this process's write path, or a running instance's.
#[async_trait]
pub trait Sink: Send + Sync {
    /// How many events to hand over at a time.
    fn batch_events(&self) -> usize {
        4096
    }

    /// Returns once the events are durable.
    async fn commit(&self, events: Vec<Event>) -> anyhow::Result<()>;
    async fn notes(&self) -> anyhow::Result<Notes>;
    /// Finishes the resyncs of this kind that began at or before `until`.
    async fn settle(&self, repair: Repair, until: Micros) -> anyhow::Result<()>;
}
