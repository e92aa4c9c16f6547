//! The hosts that the settings name, and the means to call them.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use url::Url;

use super::settings::{Compression, Settings};
#[cfg(feature = "server")]
use crate::source::accounts::handles::Handles;
use crate::{
    graph::Did,
    ingest::backfill::archive::Archive,
    private::secret,
    source::{
        Endpoint, Health, Protocol,
        accounts::{Directory, Internet, Web},
        address::resolves_privately,
        bsync::MuteLog,
        compressed::Compressed,
        labelers,
        socket::{Dialer, Websockets},
        xrpc::{Redirects, Remote, http_url},
    },
};

pub const PUBLIC_DIRECTORY: &str = "https://plc.directory";
const PUBLIC_STREAM: &str =
    "wss://jetstream.us-east.bsky.network/xrpc/network.bsky.jetstream.subscribeEvents";
const PUBLIC_RELAY: &str = "https://relay1.us-east.bsky.network";

/// A simulation puts its own in their place.
pub struct Sources {
    pub stream: Option<Endpoint>,
    /// To load if the store lacks the network.
    pub archive: Option<Archive>,
    /// Where the accounts that have to be fetched are found.
    pub directory: Option<Directory>,
    /// Names the network's servers.
    pub relay: Option<Url>,
    pub labelers: Vec<Endpoint>,
    /// Labelers whose takedowns void a list.
    pub authorities: Vec<Did>,
    pub bsync: Option<Arc<dyn MuteLog>>,
    pub web: Arc<dyn Web>,
    pub dialer: Arc<dyn Dialer>,
    #[cfg(feature = "server")]
    pub handles: Option<Arc<Handles>>,
}

/// How each of the sources is doing.
pub struct Healths {
    /// It counts fetches too, so it is there with no stream.
    pub stream: Arc<Health>,
    pub labelers: Vec<Arc<Health>>,
    pub bsync: Option<Arc<Health>>,
    /// Those of the sources that there are, in the order that status lists them.
    pub all: Vec<Arc<Health>>,
}

/// A name that does not resolve just now is judged by its scheme.
pub fn is_private(url: &Url) -> bool {
    resolves_privately(url).unwrap_or(url.scheme() == "http")
}

impl Sources {
    /// Its errors do not repeat URLs, which may hold a password.
    pub fn named_by(settings: &Settings) -> Result<Self> {
        let (labelers, authorities) = labelers_of(settings)?;
        let stream = stream_of(settings)?;
        let is_public = stream
            .as_ref()
            .is_some_and(|stream| settings.stream.is_none() || !is_private(&stream.service()));
        // A private network's DIDs are never sent to the public directory unasked.
        let plc = settings.network.directory.as_deref().or(is_public.then_some(PUBLIC_DIRECTORY));
        let plc = plc.map(http_url).transpose().context("--directory")?;
        let relay = settings.relay.as_deref().or(is_public.then_some(PUBLIC_RELAY));
        let relay = relay.map(http_url).transpose().context("--relay")?;
        ensure!(
            relay.is_none() || plc.is_some() && stream.is_some(),
            "--relay needs --stream and --directory, to fetch the accounts that its servers list"
        );
        ensure!(
            !settings.on_demand || plc.is_some(),
            "--on-demand needs --directory, since the stream's host is not a public address"
        );

        let is_private_network = settings.network.private_network;
        let firehose = stream.as_ref().filter(|stream| stream.protocol == Protocol::Firehose);
        let firehose = firehose.map(Endpoint::service);
        let directory = match plc.clone() {
            Some(url) => Some(Directory::Plc { url, is_private_network }),
            None => firehose.clone().map(Directory::OneHost),
        };
        let named = plc.iter().chain(&relay).chain(&firehose);
        let web = Arc::new(Internet::new(named, is_private_network));
        #[cfg(feature = "server")]
        let handles = directory.clone().map(|directory| {
            // A replica of the public directory has a private address too.
            let is_alone = settings.on_demand && stream.is_none() && !is_private_network;
            let is_named_and_private = |url: &Url| {
                url.as_str().trim_end_matches('/') != PUBLIC_DIRECTORY && is_private(url)
            };
            let private_directory = plc.clone().filter(is_named_and_private);
            let is_public = is_public || is_alone || plc.is_some() && private_directory.is_none();
            let servers = firehose.filter(|_| !is_public).into_iter().chain(private_directory);
            Arc::new(Handles::new(directory, web.clone(), is_public, servers.collect()))
        });
        let is_compressed = match settings.stream_compression {
            Compression::Auto => stream.as_ref().is_some_and(Endpoint::is_encrypted),
            choice => choice == Compression::Always,
        };
        Ok(Self {
            archive: archive_of(settings, stream.as_ref())?,
            directory: directory.filter(|_| stream.is_some() || settings.on_demand),
            stream,
            relay,
            labelers,
            authorities,
            bsync: bsync_of(settings)?,
            web,
            dialer: if is_compressed { Arc::new(Compressed) } else { Arc::new(Websockets) },
            #[cfg(feature = "server")]
            handles,
        })
    }

    /// The names of the labelers that may speak for an authority.
    pub(super) fn authoritative(&self) -> Vec<String> {
        let may_speak = |labeler: &&Endpoint| {
            self.authorities.iter().any(|did| !labeler.foreign_labelers.contains(did))
        };
        self.labelers.iter().filter(may_speak).map(Endpoint::note_name).collect()
    }

    pub(super) fn healths(&self) -> Healths {
        let of = |source: &Endpoint| {
            let mut health = Health::new(source.to_string(), source.note_name(), source.has_mutes);
            health.is_quiet = source.is_quiet.into();
            Arc::new(health)
        };
        let stream = self.stream.as_ref().map(of);
        let labelers = Vec::from_iter(self.labelers.iter().map(of));
        let bsync = self.bsync.as_ref().map(|service| Arc::new(service.health()));
        let all = stream.iter().chain(&labelers).chain(&bsync).cloned().collect();
        Healths { stream: stream.unwrap_or_default(), labelers, bsync, all }
    }
}

fn stream_of(settings: &Settings) -> Result<Option<Endpoint>> {
    let names_no_network = settings.on_demand && settings.network.directory.is_none();
    let Some(url) = settings.stream.as_deref().or(names_no_network.then_some(PUBLIC_STREAM)) else {
        return Ok(None);
    };
    let mut stream: Endpoint = url.parse().map_err(anyhow::Error::msg).context("--stream")?;
    ensure!(
        !settings.on_demand || stream.protocol != Protocol::Tap,
        "--on-demand cannot follow Tap, which tells only of the accounts that it tracks"
    );
    stream.is_quiet |= settings.quiet_stream;
    stream.has_mutes = settings.stream_mutes;
    Ok(Some(stream))
}

fn labelers_of(settings: &Settings) -> Result<(Vec<Endpoint>, Vec<Did>)> {
    let authority = |text: &String| match text.split_once('=') {
        Some((did, url)) => anyhow::Ok((did.parse()?, Some(Url::parse(url)?))),
        None => Ok((text.parse()?, None)),
    };
    let authorities: Result<Vec<_>> =
        settings.authoritative_labeler.iter().map(authority).collect();
    let authorities = authorities.context("--authoritative-labeler")?;
    let urls: Result<Vec<_>, _> = settings.labeler.iter().map(|url| Url::parse(url)).collect();
    let labelers = labelers::endpoints(&urls.context("--labeler")?, &authorities)?;
    Ok((labelers, authorities.into_iter().map(|(did, _)| did).collect()))
}

fn archive_of(settings: &Settings, stream: Option<&Endpoint>) -> Result<Option<Archive>> {
    if !settings.backfill {
        return Ok(None);
    }
    let Some(stream) = stream.filter(|stream| stream.protocol == Protocol::JetstreamV2) else {
        bail!(
            "--backfill needs a Jetstream v2 as --stream; for a PDS, run `blocksieve backfill --pds`"
        );
    };
    let key = secret(settings.api_key.clone(), settings.api_key_file.as_deref())?;
    Ok(Some(Archive {
        service: Remote::new(stream.service(), key, Redirects::ToDownloads)?,
        checks_disk: !settings.no_disk_check,
        has_mutes: settings.stream_mutes,
    }))
}

fn bsync_of(settings: &Settings) -> Result<Option<Arc<dyn MuteLog>>> {
    let Some(url) = &settings.bsync else { return Ok(None) };
    let key = secret(settings.bsync_key.clone(), settings.bsync_key_file.as_deref())?;
    Ok(Some(Arc::new(Remote::new(http_url(url).context("--bsync")?, key, Redirects::Nowhere)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nothing here resolves a name or connects.
    #[test]
    fn on_demand_alone_names_the_public_hosts() {
        let mut settings = Settings { on_demand: true, ..Settings::default() };
        let Sources { stream, directory, relay, .. } = Sources::named_by(&settings).unwrap();
        assert_eq!(stream.unwrap().service().as_str(), "https://jetstream.us-east.bsky.network/");
        assert!(
            matches!(directory, Some(Directory::Plc { url, .. }) if url.as_str() == "https://plc.directory/")
        );
        assert_eq!(relay.unwrap().as_str(), "https://relay1.us-east.bsky.network/");

        settings.network.directory = Some("http://127.0.0.1:1".into());
        let Sources { stream, relay, .. } = Sources::named_by(&settings).unwrap();
        assert!(stream.is_none() && relay.is_none());
    }
}
