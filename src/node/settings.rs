//! A node's settings, with their defaults. They are the flags of `serve`, and what the builder sets.

use std::{path::PathBuf, time::Duration};

use crate::{
    gate::{GateOptions, Seal},
    graph::{DAY, parse_span},
};

// URLs stay text here, since the errors of a flag's parser would repeat a password.
#[derive(Clone)]
#[cfg_attr(feature = "server", derive(clap::Args), command(next_help_heading = "Sources"))]
pub struct Settings {
    /// The websocket to follow. Its path picks the protocol: Jetstream v1 or v2, a relay or PDS, or Tap
    #[cfg_attr(feature = "server", arg(long, value_name = "URL"))]
    pub stream: Option<String>,
    /// Fetch the accounts that are asked about, and keep only those. By itself, this uses Bluesky's public network
    #[cfg_attr(feature = "server", arg(long))]
    pub on_demand: bool,
    /// First load the archive of the stream's host, a Jetstream v2, if the store lacks it; and after a gap, what was missed
    #[cfg_attr(feature = "server", arg(long, requires = "stream"))]
    pub backfill: bool,
    /// The archive's API key; best given as BLOCKSIEVE_API_KEY
    #[cfg_attr(feature = "server", arg(long, value_name = "KEY", conflicts_with = "api_key_file"))]
    pub api_key: Option<String>,
    /// A file that holds the archive's API key
    #[cfg_attr(feature = "server", arg(long, value_name = "FILE"))]
    pub api_key_file: Option<PathBuf>,
    /// Begin the backfill although the disk seems too small
    #[cfg_attr(feature = "server", arg(long))]
    pub no_disk_check: bool,
    /// Where the stream starts if the store has no cursor for it [default: the live tip]
    #[cfg_attr(feature = "server", arg(long, value_name = "N", value_parser = cursor))]
    pub cursor: Option<u64>,
    /// Reconnect after this much silence, pongs included
    #[cfg_attr(feature = "server", arg(long, value_name = "TIME", default_value = in_words(usual().stream_timeout), value_parser = parse_span))]
    pub stream_timeout: Duration,
    /// How long a Jetstream v2 resync's older records stay in force while the replacements arrive
    #[cfg_attr(feature = "server", arg(long, value_name = "TIME", default_value = in_words(usual().resync_grace), value_parser = parse_span))]
    pub resync_grace: Duration,
    #[cfg_attr(feature = "server", command(flatten))]
    pub network: Network,
    /// Whose listHosts names the servers that the stream carries, and that an archive may lack [default: https://relay1.us-east.bsky.network, if the stream's host is public]
    #[cfg_attr(feature = "server", arg(long, value_name = "URL"))]
    pub relay: Option<String>,
    /// Whether Jetstream v2 is asked to compress its messages; auto does so over wss://
    #[cfg_attr(feature = "server", arg(long, value_name = "WHEN", value_enum, default_value_t))]
    pub stream_compression: Compression,
    /// A source counts as behind while it is not known to be within this
    #[cfg_attr(feature = "server", arg(long, value_name = "TIME", default_value = in_words(usual().max_lag), value_parser = parse_span))]
    pub max_lag: Duration,
    /// Answer 503, and fail /readyz, where an answer may be incomplete. With false, answers carry caveats instead
    #[cfg_attr(feature = "server", arg(long, default_value_t = usual().strict, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", action = clap::ArgAction::Set, value_parser = clap::builder::BoolishValueParser::new()))]
    pub strict: bool,
    /// The stream's host may have nothing to send, so silence after a replay is not lag. Implied for a PDS and for Tap
    #[cfg_attr(feature = "server", arg(long))]
    pub quiet_stream: bool,
    /// The stream is private, and its app.bsky.graph.mute records are all the mutes
    #[cfg_attr(feature = "server", arg(long, requires = "stream"))]
    pub stream_mutes: bool,
    /// Follow this labeler, from its beginning. May be repeated
    #[cfg_attr(feature = "server", arg(long, value_name = "URL", value_delimiter = ','))]
    pub labeler: Vec<String>,
    /// A labeler whose !takedown and !suspend void lists. With several labelers, name its URL too
    #[cfg_attr(
        feature = "server",
        arg(long, value_name = "DID[=URL]", value_delimiter = ',', requires = "labeler")
    )]
    pub authoritative_labeler: Vec<String>,
    /// Follow mutes from this bsync
    #[cfg_attr(feature = "server", arg(long, value_name = "URL"))]
    pub bsync: Option<String>,
    /// bsync's API key; best given as BLOCKSIEVE_BSYNC_KEY
    #[cfg_attr(
        feature = "server",
        arg(long, value_name = "KEY", conflicts_with = "bsync_key_file")
    )]
    pub bsync_key: Option<String>,
    /// A file that holds bsync's API key
    #[cfg_attr(feature = "server", arg(long, value_name = "FILE"))]
    pub bsync_key_file: Option<PathBuf>,
    /// The chance that one probe of an unsealed gate sends an unrelated pair to the store: 0.1% or 0.001
    #[cfg_attr(feature = "server", arg(long, help_heading = "Gate", value_name = "RATE", default_value = format!("{}%", 100.0 * usual().false_positive_rate), value_parser = rate))]
    pub false_positive_rate: f64,
    /// The same for a sealed gate, its live filters included
    #[cfg_attr(feature = "server", arg(long, help_heading = "Gate", value_name = "RATE", default_value = format!("{}%", 100.0 * usual().sealed_false_positive_rate), value_parser = rate))]
    pub sealed_false_positive_rate: f64,
    /// Whether to compact the gate into a Ribbon filter
    #[cfg_attr(feature = "server", arg(long, help_heading = "Gate", value_enum, default_value_t = usual().seal))]
    pub seal: Seal,
    /// Distrust the gate when the log's head has gone unconfirmed for this long
    #[cfg_attr(feature = "server", arg(long, value_name = "TIME", default_value = in_words(usual().max_staleness), value_parser = parse_span, help_heading = "Gate"))]
    pub max_staleness: Duration,
    /// Pairs a second to check against the store in the background; 0 for none
    #[cfg_attr(feature = "server", arg(long, help_heading = "Gate", value_name = "N", default_value_t = usual().audit_rate))]
    pub audit_rate: u32,
    /// How much of the change log to keep. A snapshot older than this means a scan
    #[cfg_attr(feature = "server", arg(long, value_name = "TIME", default_value = in_words(usual().log_retention), value_parser = parse_span, help_heading = "Gate"))]
    pub log_retention: Duration,
    /// Read the store for every lookup, to see what the gate saves
    #[cfg_attr(feature = "server", arg(long, help_heading = "Gate"))]
    pub no_gate: bool,
    /// Lookups' queries in flight; beyond it lookups wait briefly and then get 503
    #[cfg_attr(feature = "server", arg(long, help_heading = "Limits", value_name = "N", default_value_t = usual().max_store_reads, value_parser = clap::value_parser!(u32).range(1..1_000_000)))]
    pub max_store_reads: u32,
}

// Where accounts are fetched from.
#[derive(Clone, Default)]
#[cfg_attr(feature = "server", derive(clap::Args))]
pub struct Network {
    /// Where DIDs are resolved [default: https://plc.directory, unless the stream or PDS is private]
    #[cfg_attr(feature = "server", arg(long, value_name = "URL"))]
    pub directory: Option<String>,
    /// Let accounts' servers have private addresses and plain HTTP
    #[cfg_attr(feature = "server", arg(long, default_value_t, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", action = clap::ArgAction::Set, value_parser = clap::builder::BoolishValueParser::new()))]
    pub private_network: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
#[cfg_attr(feature = "server", derive(clap::ValueEnum))]
pub enum Compression {
    #[default]
    Auto,
    Always,
    Never,
}

impl Default for Settings {
    fn default() -> Self {
        let gate = GateOptions::usual(PathBuf::new());
        Self {
            stream: None,
            on_demand: false,
            backfill: false,
            api_key: None,
            api_key_file: None,
            no_disk_check: false,
            cursor: None,
            stream_timeout: Duration::from_secs(30),
            resync_grace: Duration::from_secs(600),
            network: Network::default(),
            relay: None,
            stream_compression: Compression::default(),
            max_lag: Duration::from_secs(300),
            strict: true,
            quiet_stream: false,
            stream_mutes: false,
            labeler: Vec::new(),
            authoritative_labeler: Vec::new(),
            bsync: None,
            bsync_key: None,
            bsync_key_file: None,
            false_positive_rate: gate.false_positive_rate,
            sealed_false_positive_rate: gate.sealed_false_positive_rate,
            seal: gate.seal,
            max_staleness: gate.max_staleness,
            audit_rate: 20,
            log_retention: DAY,
            no_gate: false,
            max_store_reads: 512,
        }
    }
}

impl Settings {
    /// Whether only the accounts that are asked about are held. A backfill is whole only with all of
    /// the stream beside it.
    pub fn keeps_only_wanted(&self) -> bool {
        self.on_demand && !self.backfill
    }

    pub(super) fn gate(&self, data_dir: PathBuf) -> GateOptions {
        GateOptions {
            data_dir,
            enabled: !self.no_gate,
            false_positive_rate: self.false_positive_rate,
            sealed_false_positive_rate: self.sealed_false_positive_rate,
            seal: self.seal,
            labels: !self.labeler.is_empty(),
            max_staleness: self.max_staleness,
        }
    }
}

fn usual() -> Settings {
    Settings::default()
}

fn in_words(span: Duration) -> String {
    format!("{:#}", jiff::SignedDuration::from_secs(span.as_secs() as i64))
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
