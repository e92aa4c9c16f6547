//! The settings of a [`Sieve`].

use std::{path::PathBuf, time::Duration};

use super::Sieve;
use crate::{
    error::{Error, ErrorKind},
    node::{Node, NodeOptions, SourceSettings},
    store::{Location, ScyllaOptions},
};

/// The settings of a [`Sieve`]. Each is named, and has its default, as the flag of `blocksieve serve`.
#[must_use]
pub struct Builder {
    node: NodeOptions,
    sources: SourceSettings,
    scylla: Option<ScyllaOptions>,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            node: NodeOptions::usual("blocksieve-data".into()),
            sources: SourceSettings::default(),
            scylla: None,
        }
    }
}

macro_rules! settings {
    ($($(#[$doc:meta])+ $name:ident($kind:ty) => $($field:ident).+ $(as $wrap:path)?;)*) => {$(
        $(#[$doc])+
        pub fn $name(mut self, $name: $kind) -> Self {
            self.$($field).+ = $($wrap)?($name.into());
            self
        }
    )*};
}

impl Builder {
    settings! {
        /// Holds the embedded store and the gate's snapshot.
        data_dir(impl Into<PathBuf>) => node.gate.data_dir;
        /// Uses ScyllaDB in place of the embedded store.
        store(ScyllaOptions) => scylla as Some;
        /// Whether an answer with a caveat that was not allowed is refused. True by default.
        strict(bool) => node.is_strict;
        /// How far a source may be behind and still count as current.
        max_lag(Duration) => node.max_lag;
        /// The websocket to follow. Its path picks the protocol.
        stream(impl Into<String>) => sources.stream as Some;
        /// Where the stream starts if the store has no cursor for it.
        cursor(u64) => sources.cursor as Some;
        /// The stream's host may have nothing to send, so silence after a replay is not lag.
        quiet_stream(bool) => sources.quiet_stream;
        /// The stream is private, and its `app.bsky.graph.mute` records are all the mutes.
        stream_mutes(bool) => sources.stream_mutes;
        /// First loads the archive of the stream's host, a Jetstream v2, if the store has no backfill.
        backfill(bool) => sources.backfill;
        /// The archive's API key.
        api_key(impl Into<String>) => sources.api_key as Some;
        /// Fetches the accounts that are asked about, and keeps only those.
        on_demand(bool) => sources.on_demand;
        /// Where DIDs are resolved, to fetch accounts from their own servers.
        directory(impl Into<String>) => sources.directory as Some;
        /// Lets accounts' servers have private addresses and plain HTTP.
        private_network(bool) => sources.private_network;
        /// Whose `listHosts` names the servers that the stream carries, and that an archive may lack.
        relay(impl Into<String>) => sources.relay as Some;
        /// Follows mutes from the bsync at this URL.
        bsync(impl Into<String>) => sources.bsync as Some;
        /// bsync's API key.
        bsync_key(impl Into<String>) => sources.bsync_key as Some;
        /// The chance that one probe of an unsealed gate sends an unrelated pair to the store.
        false_positive_rate(f64) => node.gate.false_positive_rate;
        /// The same for a sealed gate.
        sealed_false_positive_rate(f64) => node.gate.sealed_false_positive_rate;
        /// How long the log's head may go unconfirmed before checks are refused.
        max_staleness(Duration) => node.gate.max_staleness;
        /// How much of the change log to keep.
        log_retention(Duration) => node.log_retention;
    }

    /// Follows the labeler at `url`, and lets the takedowns that it makes as `did` void lists.
    pub fn authoritative_labeler(mut self, did: &str, url: &str) -> Self {
        self.sources.labelers.push(url.into());
        self.sources.authorities.push((did.into(), Some(url.into())));
        self
    }

    /// Opens the store and starts following it. Needs tokio's multi-threaded runtime.
    pub async fn open(self) -> Result<Sieve, Error> {
        // The program may have chosen its own.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let Self { mut node, sources, scylla } = self;
        let checked = node.gate.validate().and_then(|()| sources.apply(&mut node));
        checked.map_err(|cause| Error::new(ErrorKind::InvalidInput, cause))?;
        let is_small = node.sources.keeps_only_wanted();
        let location = Location { data_dir: node.gate.data_dir.clone(), scylla, is_small };
        node.target = location.flags();
        let starting = async {
            location.create_data_dir()?;
            Node::start(location.open().await?, node).await
        };
        starting.await.map(Sieve::run).map_err(|cause| Error::new(ErrorKind::Unavailable, cause))
    }
}
