//! The sources as an operator names them, by flags or through the builder.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use url::Url;

use super::{Archive, NodeOptions, Sources};
use crate::source::{
    Endpoint, Protocol,
    compressed::Compressed,
    labelers,
    repos::Repositories,
    socket::Websockets,
    xrpc::{Redirects, Remote, http_url},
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
    pub refetch_from: Option<String>,
    pub follow_redirects: bool,
    pub labelers: Vec<String>,
    /// Each DID, and the URL that alone may speak for it.
    pub authorities: Vec<(String, Option<String>)>,
    pub bsync: Option<String>,
    pub bsync_key: Option<String>,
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
        if let Some(stream) = &mut stream {
            stream.refetches_on_return =
                stream.protocol.is_jetstream() && self.refetch_from.is_some();
            stream.is_quiet |= self.quiet_stream;
            stream.has_mutes = self.stream_mutes;
        }
        let firehose = stream.as_ref().filter(|stream| stream.protocol == Protocol::Firehose);
        let repos =
            self.refetch_from.as_deref().map(http_url).transpose().context("--refetch-from")?;
        let redirects =
            if self.follow_redirects { Redirects::ToServers } else { Redirects::Nowhere };
        let repos = repos
            .or(firehose.map(Endpoint::service))
            .map(|host| Remote::new(host, None, redirects));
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
            repos: repos.transpose()?.map(|host| Arc::new(host) as Arc<dyn Repositories>),
            dialer: if is_compressed { Arc::new(Compressed) } else { Arc::new(Websockets) },
            bsync: bsync.map(|remote| Arc::new(remote) as _),
        };
        Ok(())
    }
}
