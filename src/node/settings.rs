//! The sources as an operator names them, by flags or through the builder.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use url::Url;

use super::{NodeOptions, Sources};
use crate::{
    ingest::backfill::archive::Archive,
    source::{
        Endpoint, Protocol,
        accounts::Directory,
        address::resolves_privately,
        compressed::Compressed,
        labelers,
        socket::Websockets,
        xrpc::{Redirects, Remote, http_url},
    },
};

/// URLs are parsed only here, by errors that do not repeat them, since they may hold a password.
#[derive(Default)]
pub struct SourceSettings {
    pub stream: Option<String>,
    pub cursor: Option<u64>,
    pub quiet_stream: bool,
    pub stream_mutes: bool,
    pub stream_timeout: Option<Duration>,
    pub resync_grace: Option<Duration>,
    /// `None` to compress over `wss://`.
    pub is_compressed: Option<bool>,
    pub backfill: bool,
    pub api_key: Option<String>,
    pub no_disk_check: bool,
    pub on_demand: bool,
    pub directory: Option<String>,
    pub relay: Option<String>,
    pub labelers: Vec<String>,
    /// Each DID, and the URL that alone may speak for it.
    pub authorities: Vec<(String, Option<String>)>,
    pub bsync: Option<String>,
    pub bsync_key: Option<String>,
}

/// A name that does not resolve just now is judged by its scheme.
fn is_private(url: &Url) -> bool {
    resolves_privately(url).unwrap_or(url.scheme() == "http")
}

/// A private network's DIDs are never sent to the public directory unasked.
fn directory(named: Option<Url>, stream: Option<&Endpoint>, is_public: bool) -> Option<Directory> {
    match named {
        Some(url) => Some(Directory::Plc { is_private: is_private(&url), url }),
        None if is_public => {
            Some(Directory::Plc { url: "https://plc.directory".parse().ok()?, is_private: false })
        }
        None => stream
            .filter(|stream| stream.protocol == Protocol::Firehose)
            .map(|stream| Directory::OneHost(stream.service())),
    }
}

impl SourceSettings {
    pub fn apply(self, node: &mut NodeOptions) -> Result<()> {
        let authority = |(did, url): &(String, Option<String>)| {
            anyhow::Ok((did.parse()?, url.as_deref().map(Url::parse).transpose()?))
        };
        let authorities: Result<Vec<_>> = self.authorities.iter().map(authority).collect();
        let authorities = authorities.context("--authoritative-labeler")?;
        let urls: Result<Vec<_>, _> = self.labelers.iter().map(|url| Url::parse(url)).collect();
        let labelers = labelers::endpoints(&urls.context("--labeler")?, &authorities)?;
        node.authorities = authorities.into_iter().map(|(did, _)| did).collect();
        node.gate.labels = !labelers.is_empty();

        let stream = self.stream.map(|url| url.parse::<Endpoint>()).transpose();
        let mut stream = stream.map_err(anyhow::Error::msg).context("--stream")?;
        let named = self.directory.as_deref().map(http_url).transpose().context("--directory")?;
        let is_public = stream.as_ref().is_some_and(|stream| !is_private(&stream.service()));
        let directory = directory(named, stream.as_ref(), is_public);
        #[cfg(feature = "server")]
        {
            let is_public =
                is_public || matches!(directory, Some(Directory::Plc { is_private: false, .. }));
            let pds = stream
                .as_ref()
                .filter(|stream| !is_public && stream.protocol == Protocol::Firehose)
                .map(Endpoint::service);
            node.handles = directory.clone().map(|directory| {
                crate::source::accounts::handles::Handles::new(directory, is_public, pds)
            });
        }
        // Only a stream keeps a fetched account current.
        let directory = directory.filter(|_| stream.is_some());
        let relay =
            self.relay.as_deref().or(is_public.then_some("https://relay1.us-east.bsky.network"));
        let relay = relay
            .map(http_url)
            .transpose()
            .context("--relay")?
            .map(|url| (url.clone(), self.relay.is_some() && is_private(&url)));
        let has_plc = matches!(directory, Some(Directory::Plc { .. }));
        anyhow::ensure!(
            relay.is_none() || has_plc,
            "--relay needs --stream and --directory, to fetch the accounts that its servers list"
        );
        if self.on_demand {
            let protocol = stream.as_ref().map(|stream| stream.protocol);
            anyhow::ensure!(
                protocol.is_some_and(|protocol| protocol != Protocol::Tap),
                "--on-demand needs a Jetstream or a relay as --stream, to keep every account current"
            );
            anyhow::ensure!(
                has_plc,
                "--on-demand needs --directory, since the stream's host is not a public address"
            );
        }
        if let Some(stream) = &mut stream {
            stream.is_quiet |= self.quiet_stream;
            stream.has_mutes = self.stream_mutes;
        }
        let is_compressed =
            self.is_compressed.unwrap_or(stream.as_ref().is_some_and(Endpoint::is_encrypted));
        let archive = match &stream {
            _ if !self.backfill => None,
            Some(stream) if stream.protocol == Protocol::JetstreamV2 => Some(Archive {
                service: Remote::new(stream.service(), self.api_key, Redirects::ToDownloads)?,
                checks_disk: !self.no_disk_check,
                has_mutes: self.stream_mutes,
            }),
            _ => anyhow::bail!(
                "--backfill needs a Jetstream v2 as --stream; for a PDS, run `blocksieve backfill --pds`"
            ),
        };
        let bsync = self.bsync.as_deref().map(http_url).transpose().context("--bsync")?;
        let bsync =
            bsync.map(|url| Remote::new(url, self.bsync_key, Redirects::Nowhere)).transpose()?;
        let usual = Sources::default();
        node.sources = Sources {
            archive,
            stream,
            cursor: self.cursor,
            labelers,
            stream_timeout: self.stream_timeout.unwrap_or(usual.stream_timeout),
            resync_grace: self.resync_grace.unwrap_or(usual.resync_grace),
            directory,
            relay,
            web: usual.web,
            is_on_demand: self.on_demand,
            dialer: if is_compressed { Arc::new(Compressed) } else { Arc::new(Websockets) },
            bsync: bsync.map(|remote| Arc::new(remote) as _),
        };
        Ok(())
    }
}
