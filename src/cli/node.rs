//! The flags of a node, which `serve` and [`Sieve::open`] share.

use std::{ffi::OsString, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use clap::builder::RangedU64ValueParser;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::{
    store::StoreArgs,
    values::{Quiet, duration, http_url, secret},
};
use crate::{
    gate::{GateOptions, Seal},
    graph::Did,
    node::{Archive, Node, NodeOptions, Sources},
    sieve::{Error, Sieve},
    source::{
        Endpoint, Protocol, compressed::Compressed, labelers, repos::Repositories,
        socket::Websockets, xrpc,
    },
};

#[derive(clap::Args)]
pub struct NodeArgs {
    #[command(flatten)]
    sources: SourceArgs,
    #[command(flatten)]
    pub store: StoreArgs,
    #[command(flatten)]
    gate: GateArgs,
    /// Lookups' queries in flight; beyond it lookups wait briefly and then get 503
    #[arg(long, value_name = "N", default_value_t = 512, help_heading = "Limits", value_parser = RangedU64ValueParser::<usize>::new().range(1..1_000_000))]
    max_store_reads: usize,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sources")]
struct SourceArgs {
    /// The websocket to follow. Its path picks the protocol: Jetstream v1 or v2, a relay or PDS, or Tap
    #[arg(long, value_name = "URL")]
    stream: Option<String>,
    /// First load the archive of the stream's host, a Jetstream v2, if the store has no backfill
    #[arg(long, requires = "stream")]
    backfill: bool,
    /// The archive's API key; best given as BLOCKSIEVE_API_KEY
    #[arg(long, value_name = "KEY", conflicts_with = "api_key_file")]
    api_key: Option<String>,
    /// A file that holds the archive's API key
    #[arg(long, value_name = "FILE")]
    api_key_file: Option<PathBuf>,
    /// Begin the backfill although the disk seems too small
    #[arg(long)]
    no_disk_check: bool,
    /// Where the stream starts if the store has no cursor for it [default: the live tip]
    #[arg(long, value_name = "N", value_parser = cursor)]
    cursor: Option<u64>,
    /// Reconnect after this much silence, pongs included
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration)]
    stream_timeout: Duration,
    /// How long a Jetstream v2 resync's older records stay in force while the replacements arrive
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration)]
    resync_grace: Duration,
    /// Fetch repositories from this PDS or relay when they need it [default: a firehose's own host]
    #[arg(long, value_name = "URL", value_parser = http_url())]
    refetch_from: Option<Url>,
    /// Whether Jetstream v2 is asked to compress its messages; auto does so over wss://
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    stream_compression: Compression,
    /// Answers carry the caveat `behind` while the stream is not known to be within this
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = duration)]
    max_lag: Duration,
    /// Answer 503, and fail /readyz, where an answer may be incomplete
    #[arg(long)]
    strict: bool,
    /// When refetching a repository, follow a relay's redirect to the account's own server
    #[arg(long)]
    follow_redirects: bool,
    /// Follow this labeler, from its beginning. May be repeated
    #[arg(long, value_name = "URL", value_delimiter = ',', value_parser = Quiet(Url::parse))]
    labeler: Vec<Url>,
    /// A labeler whose !takedown and !suspend void lists. With several labelers, name its URL too
    #[arg(long, value_name = "DID[=URL]", value_delimiter = ',', value_parser = Quiet(authority), requires = "labeler")]
    authoritative_labeler: Vec<(Did, Option<Url>)>,
    /// Follow mutes from this bsync
    #[arg(long, value_name = "URL", value_parser = http_url())]
    bsync: Option<Url>,
    /// bsync's API key; best given as BLOCKSIEVE_BSYNC_KEY
    #[arg(long, value_name = "KEY", conflicts_with = "bsync_key_file")]
    bsync_key: Option<String>,
    /// A file that holds bsync's API key
    #[arg(long, value_name = "FILE")]
    bsync_key_file: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Compression {
    Auto,
    Always,
    Never,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Gate")]
struct GateArgs {
    /// The chance that one probe of an unsealed gate sends an unrelated pair to the store: 0.1% or 0.001
    #[arg(long, value_name = "RATE", default_value = "0.1%", value_parser = rate)]
    false_positive_rate: f64,
    /// The same for a sealed gate, its live filters included
    #[arg(long, value_name = "RATE", default_value = "0.01%", value_parser = rate)]
    sealed_false_positive_rate: f64,
    /// Whether to compact the gate into a Ribbon filter
    #[arg(long, default_value = "auto")]
    seal: Seal,
    /// Distrust the gate when the log's head has gone unconfirmed for this long
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = duration)]
    max_staleness: Duration,
    /// Pairs a second to check against the store in the background; 0 for none
    #[arg(long, value_name = "N", default_value_t = 20)]
    audit_rate: u32,
    /// How much of the change log to keep. A snapshot older than this means a scan
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = duration)]
    log_retention: Duration,
    /// Read the store for every lookup, to see what the gate saves
    #[arg(long)]
    no_gate: bool,
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = match text.strip_suffix('%') {
        Some(percent) => percent.parse().map(|percent: f64| percent / 100.0),
        None => text.parse(),
    };
    rate.ok()
        .filter(|rate| (1e-7..=0.5).contains(rate))
        .ok_or("expected a rate from 0.00001% to 50%, such as 0.1% or 0.001")
}

fn authority(text: &str) -> Result<(Did, Option<Url>)> {
    let (did, url) = text.split_once('=').map_or((text, None), |(did, url)| (did, Some(url)));
    Ok((did.parse()?, url.map(str::parse).transpose()?))
}

fn cursor(text: &str) -> Result<u64, String> {
    match text.parse::<i64>().map_err(|error| error.to_string())? {
        ..0 => Err("a cursor is not negative".into()),
        1_000_000_000_000..1_000_000_000_000_000 => {
            Err("this looks like milliseconds; Jetstream takes microseconds".into())
        }
        cursor => Ok(cursor as u64),
    }
}

/// The settings that some flags stand for, whatever the environment holds.
pub fn from_flags<T: clap::Args>(
    flags: impl IntoIterator<Item = impl Into<OsString> + Clone>,
) -> Result<T> {
    let command = T::augment_args(clap::Command::new("serve").no_binary_name(true));
    Ok(T::from_arg_matches(&command.try_get_matches_from(flags)?)?)
}

impl Sieve {
    /// Opens a store and starts following it. Needs tokio's multi-threaded runtime.
    ///
    /// `flags` are those of `blocksieve serve` under Sources, Store and Gate, such as `--data-dir`,
    /// `--store`, `--stream` and `--backfill`. Environment variables are not read.
    pub async fn open(
        flags: impl IntoIterator<Item = impl Into<OsString> + Clone>,
    ) -> Result<Self, Error> {
        let opening = async {
            // The program may have chosen its own.
            let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
            let (options, store) = from_flags::<NodeArgs>(flags)?.into_options(String::new())?;
            store.create_data_dir()?;
            Node::start(store.open().await?, options).await
        };
        let (node, stop) = (opening.await.map_err(Error::because)?, CancellationToken::new());
        let sieve = node.sieve();
        let tasks = tokio::spawn(node.run_until(stop.clone().cancelled_owned()));
        Ok(Self { running: Some((stop.drop_guard(), tasks)), ..sieve })
    }
}

impl NodeArgs {
    /// `address` is where other instances reach this one.
    pub fn into_options(self, address: String) -> Result<(NodeOptions, StoreArgs)> {
        let Self { sources, store, gate, max_store_reads } = self;
        let options = NodeOptions {
            address,
            is_strict: sources.strict,
            gate: GateOptions {
                data_dir: store.data_dir.clone(),
                enabled: !gate.no_gate,
                false_positive_rate: gate.false_positive_rate,
                sealed_false_positive_rate: gate.sealed_false_positive_rate,
                seal: gate.seal,
                labels: !sources.labeler.is_empty(),
                max_staleness: gate.max_staleness,
            },
            authorities: sources.authoritative_labeler.iter().map(|(did, _)| did.clone()).collect(),
            max_lag: sources.max_lag,
            sources: sources.into_sources()?,
            max_store_reads,
            audits_per_second: gate.audit_rate,
            log_retention: gate.log_retention,
        };
        Ok((options, store))
    }
}

impl SourceArgs {
    fn into_sources(self) -> Result<Sources> {
        let labelers = labelers::endpoints(&self.labeler, &self.authoritative_labeler)?;
        // Parsed here because clap would repeat a bad URL, password and all.
        let stream = self.stream.map(|url| url.parse::<Endpoint>()).transpose();
        let bsync_key = secret(self.bsync_key, self.bsync_key_file.as_deref())?;
        let mut stream = stream.map_err(anyhow::Error::msg).context("--stream")?;
        for stream in stream.iter_mut().filter(|stream| stream.protocol.is_jetstream()) {
            stream.refetches_on_return = self.refetch_from.is_some();
        }
        let firehose = stream.as_ref().filter(|stream| stream.protocol == Protocol::Firehose);
        let repos = self.refetch_from.or(firehose.map(Endpoint::service));
        let repos = repos.map(|host| xrpc::Remote::new(host, None, self.follow_redirects));
        let is_compressed = match self.stream_compression {
            Compression::Auto => stream.as_ref().is_some_and(Endpoint::is_encrypted),
            choice => matches!(choice, Compression::Always),
        };
        let archive = match stream.as_ref().filter(|_| self.backfill) {
            Some(stream) if stream.protocol == Protocol::JetstreamV2 => {
                let key = secret(self.api_key, self.api_key_file.as_deref())?;
                let service = xrpc::Remote::new(stream.service(), key, self.follow_redirects)?;
                Some(Archive { service, checks_disk: !self.no_disk_check })
            }
            Some(_) => anyhow::bail!(
                "--backfill needs a Jetstream v2 as --stream; for a PDS, run `blocksieve backfill --pds`"
            ),
            None => None,
        };
        Ok(Sources {
            archive,
            stream,
            cursor: self.cursor,
            labelers,
            stream_timeout: self.stream_timeout,
            resync_grace: self.resync_grace,
            repos: repos.transpose()?.map(|host| Arc::new(host) as Arc<dyn Repositories>),
            dialer: if is_compressed { Arc::new(Compressed) } else { Arc::new(Websockets) },
            bsync: self.bsync.map(|url| xrpc::Remote::new(url, bsync_key, false)).transpose()?,
        })
    }
}
