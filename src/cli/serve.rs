//! `blocksieve serve`.

use std::{collections::BTreeSet, net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use clap::builder::RangedU64ValueParser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    net::{TcpListener, TcpSocket},
    signal::unix::{SignalKind, signal},
};
use url::Url;

use super::{
    store::StoreArgs,
    values::{duration, http_url, secret},
};
use crate::{
    app::{Options, Service, Sources},
    gate::{GateOptions, Seal},
    graph::Did,
    history::HistoryOptions,
    http::{Access, Limits, Tokens},
    source::{Endpoint, Protocol, xrpc},
};

const EXAMPLES: &str = "\
Examples:
  blocksieve serve --stream wss://jetstream.us-east.bsky.network/xrpc/network.bsky.jetstream.subscribeEvents
  BLOCKSIEVE_TOKENS=\"$TOKEN:check,mutes\" blocksieve serve --listen 0.0.0.0:2490 --store scylla://db:9042/blocksieve";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct ServeArgs {
    /// The address to serve HTTP on; anything but loopback needs tokens
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:2490")]
    listen: SocketAddr,
    /// Bearer tokens, as TOKEN:scope,scope;TOKEN:scope. Best given as BLOCKSIEVE_TOKENS
    #[arg(long, conflicts_with = "tokens_file")]
    tokens: Option<String>,
    /// A file of such tokens, one to a line
    #[arg(long, value_name = "FILE")]
    tokens_file: Option<PathBuf>,
    /// Where other instances forward writes to this one [default: the listening address]
    #[arg(long, value_name = "URL", value_parser = http_url)]
    advertise: Option<Url>,
    #[command(flatten)]
    sources: SourceArgs,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    gate: GateArgs,
    #[command(flatten)]
    safety: SafetyArgs,
    #[command(flatten)]
    limits: LimitArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sources")]
struct SourceArgs {
    /// The websocket to follow. Its path picks the protocol: Jetstream v1 or v2, a relay or PDS, or Tap
    #[arg(long, value_name = "URL")]
    stream: Option<String>,
    /// Where the stream starts if the store has no cursor for it [default: the live tip]
    #[arg(long, value_name = "N", value_parser = cursor)]
    cursor: Option<u64>,
    /// Reconnect after this much silence, pongs included
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration)]
    stream_timeout: Duration,
    /// How long a Jetstream v2 resync's older records stay in force while the replacements arrive
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration)]
    resync_grace: Duration,
    /// When refetching a repository, follow a relay's redirect to the account's own server
    #[arg(long)]
    follow_redirects: bool,
    /// Follow this labeler, from its beginning. May be repeated
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    labeler: Vec<Url>,
    /// A labeler whose !takedown and !suspend void lists. With several labelers, name its URL too
    #[arg(long, value_name = "DID[=URL]", value_delimiter = ',', value_parser = authority, requires = "labeler")]
    authoritative_labeler: Vec<(Did, Option<Url>)>,
    /// Follow mutes from this bsync
    #[arg(long, value_name = "URL", value_parser = http_url)]
    bsync: Option<Url>,
    /// bsync's API key; best given as BLOCKSIEVE_BSYNC_KEY
    #[arg(long, value_name = "KEY", conflicts_with = "bsync_key_file")]
    bsync_key: Option<String>,
    /// A file that holds bsync's API key
    #[arg(long, value_name = "FILE")]
    bsync_key_file: Option<PathBuf>,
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

#[derive(clap::Args)]
#[command(next_help_heading = "For safety teams")]
struct SafetyArgs {
    /// Keep counts of each account's blocks and blockers in memory
    #[arg(long)]
    counts: bool,
    /// Keep changes to public edges for this long, such as 30d
    #[arg(long, value_name = "TIME", value_parser = duration)]
    history: Option<Duration>,
    /// Seal a history segment at this many changes, if an hour does not pass first
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = RangedU64ValueParser::<usize>::new().range(1..=10_000_000))]
    history_segment_rows: usize,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
struct LimitArgs {
    /// Lookups' queries in flight; beyond it lookups wait briefly and then get 503
    #[arg(long, value_name = "N", default_value_t = 512, value_parser = RangedU64ValueParser::<usize>::new().range(1..1_000_000))]
    max_store_reads: usize,
    /// Open connections; beyond it new ones get 503
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    max_connections: usize,
    /// Drop a client that is idle, or this slow to send or read
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration)]
    client_timeout: Duration,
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

impl ServeArgs {
    /// The settings that these flags of `serve` stand for, whatever the environment holds.
    pub fn from_flags<'a>(flags: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let command =
            <Self as clap::Args>::augment_args(clap::Command::new("serve").no_binary_name(true));
        Ok(clap::FromArgMatches::from_arg_matches(&command.try_get_matches_from(flags)?)?)
    }

    pub async fn start(self) -> Result<Service> {
        let Self { listen, tokens, tokens_file, advertise, sources, store, gate, safety, limits } =
            self;
        let tokens = secret(tokens, tokens_file.as_deref())?.map(|text| text.parse::<Tokens>());
        let tokens =
            tokens.transpose().map_err(anyhow::Error::msg).context("could not read the tokens")?;
        anyhow::ensure!(
            !tokens.as_ref().is_some_and(|given| given.is_empty()),
            "the list of tokens is empty"
        );
        let options = Options {
            access: Access::new(tokens.unwrap_or_default(), listen.ip())?,
            limits: Limits {
                max_connections: limits.max_connections,
                client_timeout: limits.client_timeout,
            },
            advertise: advertise.map(|url| url.as_str().trim_end_matches('/').to_owned()),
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
            sources: sources.into_sources()?,
            counts: safety.counts,
            history: safety.history.map(|retention| HistoryOptions {
                retention,
                segment_rows: safety.history_segment_rows,
                log_retention: gate.log_retention,
            }),
            max_store_reads: limits.max_store_reads,
            audits_per_second: gate.audit_rate,
            log_retention: gate.log_retention,
        };
        let listener = bind(listen)?;
        store.create_data_dir()?;
        let service = Service::start(store.open().await?, listener, options).await?;
        tracing::info!("listening on http://{}", service.address);
        Ok(service)
    }
}

impl SourceArgs {
    /// Signatures are not checked, so only its own host may speak for an authoritative labeler.
    fn labelers(&self) -> Result<Vec<Endpoint>> {
        let is_web = |url: &Url| matches!(url.scheme(), "http" | "https" | "ws" | "wss");
        anyhow::ensure!(
            self.labeler.iter().all(is_web),
            "--labeler: expected https://… or wss://…"
        );
        let mut labelers: Vec<_> =
            self.labeler.iter().map(|url| Endpoint::on(url, Protocol::Labels)).collect();
        let hosts: BTreeSet<_> = labelers.iter().map(|labeler| labeler.host().to_owned()).collect();
        anyhow::ensure!(hosts.len() == labelers.len(), "--labeler: a host is given twice");
        for (did, url) in &self.authoritative_labeler {
            let home = url
                .as_ref()
                .map(xrpc::host_of)
                .or(hosts.first().filter(|_| hosts.len() == 1).map(String::as_str));
            let home = home.filter(|home| hosts.contains(*home));
            let home = home.with_context(|| {
                format!("--authoritative-labeler: give {did}=URL, with one of the --labeler URLs")
            })?;
            for labeler in labelers.iter_mut().filter(|labeler| labeler.host() != home) {
                labeler.foreign_labelers.push(did.clone());
            }
        }
        Ok(labelers)
    }

    fn into_sources(self) -> Result<Sources> {
        let labelers = self.labelers()?;
        // Parsed here because clap would repeat a bad URL, password and all.
        let stream = self.stream.map(|url| url.parse::<Endpoint>()).transpose();
        let bsync_key = secret(self.bsync_key, self.bsync_key_file.as_deref())?;
        Ok(Sources {
            stream: stream.map_err(anyhow::Error::msg).context("--stream")?,
            cursor: self.cursor,
            labelers,
            stream_timeout: self.stream_timeout,
            resync_grace: self.resync_grace,
            follow_redirects: self.follow_redirects,
            bsync: self.bsync.map(|url| xrpc::Service::new(url, bsync_key, false)).transpose()?,
        })
    }
}

pub fn bind(address: SocketAddr) -> Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        // Deeper than the default, for the moment when every client reconnects at once.
        socket.listen(4096)
    };
    listen().with_context(|| {
        format!(
            "could not listen on {address}; stop what is using it, or pick another with --listen"
        )
    })
}

/// Resolves on SIGTERM or Ctrl-C. The handlers are in place as soon as this returns.
pub fn shutdown_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

pub async fn serve(args: ServeArgs) -> Result<()> {
    // Connections, and the embedded store's files, easily outnumber the usual soft limit.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let signal = shutdown_signal()?;
    args.start().await?.run_until(signal).await
}
