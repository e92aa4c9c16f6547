//! The flags of a node: its sources, store and gate.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use anyhow::Result;
use clap::builder::RangedU64ValueParser;

use super::{
    store::StoreArgs,
    values::{duration, secret},
};
use crate::{
    gate::{GateOptions, Seal},
    node::{NodeOptions, SourceSettings},
    store::Location,
};

#[derive(clap::Args)]
pub struct NodeArgs {
    #[command(flatten)]
    sources: SourceArgs,
    #[command(flatten)]
    store: StoreArgs,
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
    /// Fetch the accounts that are asked about, and keep only those. With --backfill, answer this way until the load is done
    #[arg(long)]
    on_demand: bool,
    /// First load the archive of the stream's host, a Jetstream v2, if the store lacks it; and after a gap, what was missed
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
    #[command(flatten)]
    network: NetworkArgs,
    /// Whose listHosts names the servers that the stream carries, and that an archive may lack [default: https://relay1.us-east.bsky.network, if the stream's host is public]
    #[arg(long, value_name = "URL")]
    relay: Option<String>,
    /// Whether Jetstream v2 is asked to compress its messages; auto does so over wss://
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    stream_compression: Compression,
    /// A source counts as behind while it is not known to be within this
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = duration)]
    max_lag: Duration,
    /// Answer 503, and fail /readyz, where an answer may be incomplete. With false, answers carry caveats instead
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_value = "true", default_missing_value = "true", action = clap::ArgAction::Set, value_parser = clap::builder::BoolishValueParser::new())]
    strict: bool,
    /// The stream's host may have nothing to send, so silence after a replay is not lag. Implied for a PDS and for Tap
    #[arg(long)]
    quiet_stream: bool,
    /// The stream is private, and its app.bsky.graph.mute records are all the mutes
    #[arg(long, requires = "stream")]
    stream_mutes: bool,
    /// Follow this labeler, from its beginning. May be repeated
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    labeler: Vec<String>,
    /// A labeler whose !takedown and !suspend void lists. With several labelers, name its URL too
    #[arg(long, value_name = "DID[=URL]", value_delimiter = ',', requires = "labeler")]
    authoritative_labeler: Vec<String>,
    /// Follow mutes from this bsync
    #[arg(long, value_name = "URL")]
    bsync: Option<String>,
    /// bsync's API key; best given as BLOCKSIEVE_BSYNC_KEY
    #[arg(long, value_name = "KEY", conflicts_with = "bsync_key_file")]
    bsync_key: Option<String>,
    /// A file that holds bsync's API key
    #[arg(long, value_name = "FILE")]
    bsync_key_file: Option<PathBuf>,
}

/// Where accounts are fetched from.
#[derive(Clone, clap::Args)]
pub struct NetworkArgs {
    /// Where DIDs are resolved [default: https://plc.directory, unless the stream or PDS is private]
    #[arg(long, value_name = "URL")]
    pub directory: Option<String>,
    /// Let accounts' servers have private addresses and plain HTTP
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", action = clap::ArgAction::Set, value_parser = clap::builder::BoolishValueParser::new())]
    pub private_network: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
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
        .filter(|rate| GateOptions::RATES.contains(rate))
        .ok_or("expected a rate from 0.00001% to 50%, such as 0.1% or 0.001")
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

impl NodeArgs {
    pub fn into_options(self) -> Result<(NodeOptions, Location)> {
        let Self { sources, store, gate, max_store_reads } = self;
        let mut location = store.location()?;
        let mut options = NodeOptions {
            is_strict: sources.strict,
            gate: GateOptions {
                enabled: !gate.no_gate,
                false_positive_rate: gate.false_positive_rate,
                sealed_false_positive_rate: gate.sealed_false_positive_rate,
                seal: gate.seal,
                max_staleness: gate.max_staleness,
                ..GateOptions::usual(store.data_dir.clone())
            },
            max_lag: sources.max_lag,
            max_store_reads,
            audits_per_second: gate.audit_rate,
            log_retention: gate.log_retention,
            target: location.flags(),
            ..NodeOptions::usual(store.data_dir)
        };
        let authority = |text: &String| match text.split_once('=') {
            Some((did, url)) => (did.into(), Some(url.into())),
            None => (text.clone(), None),
        };
        let settings = SourceSettings {
            stream: sources.stream,
            cursor: sources.cursor,
            quiet_stream: sources.quiet_stream,
            stream_mutes: sources.stream_mutes,
            stream_timeout: Some(sources.stream_timeout),
            resync_grace: Some(sources.resync_grace),
            is_compressed: (sources.stream_compression != Compression::Auto)
                .then_some(sources.stream_compression == Compression::Always),
            backfill: sources.backfill,
            api_key: secret(sources.api_key, sources.api_key_file.as_deref())?,
            no_disk_check: sources.no_disk_check,
            on_demand: sources.on_demand,
            directory: sources.network.directory,
            relay: sources.relay,
            private_network: sources.network.private_network,
            labelers: sources.labeler,
            authorities: sources.authoritative_labeler.iter().map(authority).collect(),
            bsync: sources.bsync,
            bsync_key: secret(sources.bsync_key, sources.bsync_key_file.as_deref())?,
        };
        settings.apply(&mut options)?;
        location.is_small = options.sources.keeps_only_wanted();
        Ok((options, location))
    }
}
