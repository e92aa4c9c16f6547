//! The sources as an operator names them, by flags or through the builder.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use url::Url;

use super::{NodeOptions, Sources};
use crate::{
    ingest::backfill::archive::Archive,
    source::{
        Endpoint, Protocol,
        accounts::{Directory, Internet},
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
    pub private_network: bool,
    pub labelers: Vec<String>,
    /// Each DID, and the URL that alone may speak for it.
    pub authorities: Vec<(String, Option<String>)>,
    pub bsync: Option<String>,
    pub bsync_key: Option<String>,
}

pub const PUBLIC_DIRECTORY: &str = "https://plc.directory";
const PUBLIC_RELAY: &str = "https://relay1.us-east.bsky.network";

/// A name that does not resolve just now is judged by its scheme.
pub fn is_private(url: &Url) -> bool {
    resolves_privately(url).unwrap_or(url.scheme() == "http")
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
        // A private network's DIDs are never sent to the public directory unasked.
        let plc = named.or_else(|| PUBLIC_DIRECTORY.parse().ok().filter(|_| is_public));
        let relay = self.relay.as_deref().or(is_public.then_some(PUBLIC_RELAY));
        let relay = relay.map(http_url).transpose().context("--relay")?;
        let firehose = stream
            .as_ref()
            .filter(|stream| stream.protocol == Protocol::Firehose)
            .map(Endpoint::service);
        let directory = match plc.clone() {
            Some(url) => Some(Directory::Plc { url, is_private_network: self.private_network }),
            None => firehose.clone().map(Directory::OneHost),
        };
        let web = Arc::new(Internet::new(
            plc.iter().chain(&relay).chain(&firehose),
            self.private_network,
        ));
        #[cfg(feature = "server")]
        if let Some(directory) = directory.clone() {
            // A replica of the public directory has a private address too.
            let is_alone = self.on_demand && stream.is_none() && !self.private_network;
            let private_directory = plc.clone().filter(is_private);
            let is_public = is_public || is_alone || plc.is_some() && private_directory.is_none();
            let servers =
                firehose.filter(|_| !is_public).into_iter().chain(private_directory).collect();
            let handles = crate::source::accounts::handles::Handles::new(
                directory,
                web.clone(),
                is_public,
                servers,
            );
            node.handles = Some(handles.into());
        }
        let directory = directory.filter(|_| stream.is_some() || self.on_demand);
        anyhow::ensure!(
            relay.is_none() || plc.is_some() && stream.is_some(),
            "--relay needs --stream and --directory, to fetch the accounts that its servers list"
        );
        if self.on_demand {
            anyhow::ensure!(
                stream.as_ref().is_none_or(|stream| stream.protocol != Protocol::Tap),
                "--on-demand cannot follow Tap, which tells only of the accounts that it tracks"
            );
            anyhow::ensure!(
                plc.is_some(),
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
            is_private_network: self.private_network,
            web,
            is_on_demand: self.on_demand,
            dialer: if is_compressed { Arc::new(Compressed) } else { Arc::new(Websockets) },
            bsync: bsync.map(|remote| Arc::new(remote) as _),
        };
        Ok(())
    }
}
