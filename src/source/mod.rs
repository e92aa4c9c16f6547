//! Where events come from. Each wire or file format has one file, and all decode to [`Event`].

pub mod accounts;
pub mod address;
#[cfg(feature = "server")]
pub mod appview;
pub mod archive;
pub mod bsync;
mod chains;
pub mod compressed;
pub mod cursors;
pub mod download;
mod endpoint;
pub mod file;
mod health;
pub mod http;
mod intake;
pub mod labelers;
mod lag;
pub mod resume;
pub mod socket;
pub mod wire;
pub mod xrpc;

use async_trait::async_trait;
pub use endpoint::{Endpoint, Protocol};
pub use health::Health;
pub use resume::Resume;

use crate::graph::{Event, Notes};

/// The protocol's limit on one message, also applied to one line of a file.
pub const MAX_MESSAGE_BYTES: usize = 5 << 20;

pub type DirectCommit = Box<dyn Fn(Vec<Event>) -> anyhow::Result<()> + Send>;

/// Where events go: this process's write path, or a running instance's.
#[async_trait]
pub trait Sink: Send + Sync {
    /// How many events to hand over at a time.
    fn batch_events(&self) -> usize {
        4096
    }

    /// A blocking `commit`, where there is one. Events that are made and dropped on one thread cost
    /// half as much.
    fn direct(&self) -> Option<DirectCommit> {
        None
    }

    /// Returns once the events are durable.
    async fn commit(&self, events: Vec<Event>) -> anyhow::Result<()>;
    /// Likewise for any number of them, a batch at a time.
    async fn commit_all(&self, events: Vec<Event>) -> anyhow::Result<()> {
        for events in events.chunks(self.batch_events()) {
            self.commit(events.to_vec()).await?;
        }
        Ok(())
    }

    /// How many of the events so far were not applied, because the store holds something later.
    fn dropped(&self) -> u64 {
        0
    }

    async fn notes(&self) -> anyhow::Result<Notes>;
    /// Ends the replacements that an archive has begun.
    async fn settle(&self) -> anyhow::Result<()>;
}
