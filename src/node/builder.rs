//! The settings of a [`Sieve`].

use std::{path::PathBuf, time::Duration};

use super::{Node, NodeOptions, Settings};
use crate::{
    error::{Error, ErrorKind},
    sieve::Sieve,
    store::{Location, ScyllaOptions},
};

/// The settings of a [`Sieve`]. Each is named, and has its default, as the flag of `blocksieve serve`.
#[derive(Default)]
#[must_use]
pub struct Builder {
    settings: Settings,
    location: Location,
}

impl Sieve {
    /// Starts from the defaults of `blocksieve serve`. Environment variables are not read.
    pub fn builder() -> Builder {
        Builder::default()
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
        data_dir(impl Into<PathBuf>) => location.data_dir;
        /// Uses ScyllaDB in place of the embedded store.
        store(ScyllaOptions) => location.scylla as Some;
        /// Whether an answer with a caveat that was not allowed is refused. True by default.
        strict(bool) => settings.strict;
        /// How far a source may be behind and still count as current.
        max_lag(Duration) => settings.max_lag;
        /// The websocket to follow. Its path picks the protocol.
        stream(impl Into<String>) => settings.stream as Some;
        /// Where the stream starts if the store has no cursor for it.
        cursor(u64) => settings.cursor as Some;
        /// The stream's host may have nothing to send, so silence after a replay is not lag.
        quiet_stream(bool) => settings.quiet_stream;
        /// The stream is private, and its `app.bsky.graph.mute` records are all the mutes.
        stream_mutes(bool) => settings.stream_mutes;
        /// First loads the archive of the stream's host, a Jetstream v2, if the store has no backfill.
        backfill(bool) => settings.backfill;
        /// The archive's API key.
        api_key(impl Into<String>) => settings.api_key as Some;
        /// Fetches the accounts that are asked about, and keeps only those.
        on_demand(bool) => settings.on_demand;
        /// Where DIDs are resolved, to fetch accounts from their own servers.
        directory(impl Into<String>) => settings.network.directory as Some;
        /// Lets accounts' servers have private addresses and plain HTTP.
        private_network(bool) => settings.network.private_network;
        /// Whose `listHosts` names the servers that the stream carries, and that an archive may lack.
        relay(impl Into<String>) => settings.relay as Some;
        /// Follows mutes from the bsync at this URL.
        bsync(impl Into<String>) => settings.bsync as Some;
        /// bsync's API key.
        bsync_key(impl Into<String>) => settings.bsync_key as Some;
        /// The chance that one probe of an unsealed gate sends an unrelated pair to the store.
        false_positive_rate(f64) => settings.false_positive_rate;
        /// The same for a sealed gate.
        sealed_false_positive_rate(f64) => settings.sealed_false_positive_rate;
        /// How long the log's head may go unconfirmed before checks are refused.
        max_staleness(Duration) => settings.max_staleness;
        /// How much of the change log to keep.
        log_retention(Duration) => settings.log_retention;
    }

    /// Follows the labeler at `url`, and lets the takedowns that it makes as `did` void lists.
    pub fn authoritative_labeler(mut self, did: &str, url: &str) -> Self {
        self.settings.labeler.push(url.into());
        self.settings.authoritative_labeler.push(format!("{did}={url}"));
        self
    }

    /// Opens the store and starts following it. Needs tokio's multi-threaded runtime.
    pub async fn open(self) -> Result<Sieve, Error> {
        // The program may have chosen its own.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let Self { settings, mut location } = self;
        let options = NodeOptions::new(settings, &mut location);
        let options = options.map_err(|cause| Error::new(ErrorKind::InvalidInput, cause))?;
        let starting = async {
            location.create_data_dir()?;
            Node::start(location.open().await?, options).await
        };
        let node = starting.await.map_err(|cause| Error::new(ErrorKind::Unavailable, cause))?;
        Ok(node.sieve.clone().run_by(|stop| node.run_until(stop.cancelled_owned())))
    }
}
