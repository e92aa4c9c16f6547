//! The command line: parse, call, print.

mod backfill;
mod check;
mod client;
mod demo;
mod dump;
mod export;
mod help;
mod history;
mod import;
mod listings;
mod load;
mod naming;
mod serve;
mod status;
mod store;
mod table;
mod target;
mod values;

use std::{
    io::{IsTerminal, Write},
    process::ExitCode,
};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand, ValueEnum, parser::ValueSource};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
pub use serve::ServeArgs;
use tracing::Level;
use tracing_subscriber::{EnvFilter, filter::Targets, prelude::*};
pub use values::from_flags;

const EXAMPLES: &str = "\
Examples:
  blocksieve demo
  blocksieve serve --on-demand --stream wss://jetstream.us-east.bsky.network/xrpc/network.bsky.jetstream.subscribeEvents
  blocksieve import blocks.csv
  blocksieve check --explain did:plc:… did:plc:…

Every flag is also an environment variable: --data-dir is BLOCKSIEVE_DATA_DIR.

Exit status: 0 success, 1 failure, 2 bad usage, 3 a match under `check --exit-code`.";

/// Block and mute lookups for the AT Protocol
#[derive(Parser)]
#[command(name = "blocksieve", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How log lines are written to standard error
    #[arg(long, global = true, default_value = "text", help_heading = "Logging")]
    log_format: LogFormat,
    /// What is logged, as a level or a tracing filter
    #[arg(
        long,
        global = true,
        value_name = "FILTER",
        default_value = "warn,blocksieve=info,scylla=error",
        help_heading = "Logging"
    )]
    log: String,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
enum Command {
    /// Serve a synthetic network; needs nothing else
    Demo(demo::DemoArgs),
    /// Follow a stream and answer lookups
    Serve(Box<ServeArgs>),
    /// Load the records that are older than the stream
    Backfill(Box<backfill::BackfillArgs>),
    /// Load a dump, an AppView's database, CSV, Jetstream events, saved replies, a CAR or an export
    Import(import::ImportArgs),
    /// Write the public graph as Parquet, for another instance or for analysis
    Dump(dump::DumpArgs),
    /// Write out everything, mutes included, as a backup
    Export(export::ExportArgs),
    /// Create or upgrade a ScyllaDB keyspace
    Migrate(store::MigrateArgs),
    /// Ask a running instance about accounts
    Check(check::CheckArgs),
    /// List the accounts that block an account directly
    Blockers(listings::AccountArgs),
    /// List the accounts that an account blocks directly
    Blocks(listings::AccountArgs),
    /// Find lists by member, subscriber, owner or words
    Lists(listings::ListsArgs),
    /// List a list's members
    Members(listings::ListArgs),
    /// List the accounts that block by a list
    Subscribers(listings::ListArgs),
    /// Count accounts' blocks and blockers, from an instance that runs with --counts
    Counts(listings::CountsArgs),
    /// List changes to public edges, from an instance that runs with --history
    History(Box<history::HistoryArgs>),
    /// Show a running instance's state
    Status(status::StatusArgs),
    /// Load-test an instance that holds the synthetic network, checking every answer
    Load(load::LoadArgs),
    /// Serve the synthetic network as a stream, or print it
    Simulate(demo::SimulateArgs),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

/// The command line's definition, with an environment variable for every flag.
fn command() -> clap::Command {
    let with_variable = |arg: clap::Arg| match arg.get_long() {
        Some(flag) => {
            let variable = format!("BLOCKSIEVE_{}", flag.to_uppercase().replace('-', "_"));
            let is_switch = !arg.get_action().takes_values();
            // Values stay out of --help, since some are secret.
            let arg = arg.env(variable).hide_env(true);
            if is_switch { arg.value_parser(clap::builder::BoolishValueParser::new()) } else { arg }
        }
        None => arg,
    };
    let command = Cli::command().mut_args(with_variable);
    help::arrange(command.mut_subcommands(|command| command.mut_args(with_variable)))
}

/// A mistyped variable would otherwise leave its setting at the default without a word.
fn mention_unknown_variables() {
    let command = command();
    let flags = command.get_subcommands().chain([&command]).flat_map(clap::Command::get_arguments);
    let known = Vec::from_iter(flags.filter_map(clap::Arg::get_env));
    for (name, _) in std::env::vars_os().filter(|(name, _)| !known.contains(&&**name)) {
        let name = name.to_string_lossy();
        // Kubernetes sets these for a service that is called blocksieve.
        let is_of_a_service =
            name.contains("_SERVICE_") || name.ends_with("_PORT") || name.contains("_PORT_");
        let is_a_hook = cfg!(debug_assertions)
            && ["_CRASH_AT", "_CLOCK_SHIFT"].iter().any(|hook| name.ends_with(hook));
        if name.starts_with("BLOCKSIEVE_") && !is_of_a_service && !is_a_hook {
            tracing::warn!(
                "{} is set, but no command knows it; see --help for the flags",
                table::inert(name)
            );
        }
    }
}

/// A variable that was set for `check` must not divert an import from the store named beside it.
fn refuse_a_hidden_server(flags: &clap::ArgMatches) {
    let source = |name: &str| flags.ids().any(|id| id == name).then(|| flags.value_source(name))?;
    let names_a_store = ["store", "data_dir"]
        .into_iter()
        .any(|name| source(name) == Some(ValueSource::CommandLine));
    if names_a_store && source("server") == Some(ValueSource::EnvVariable) {
        let message =
            "BLOCKSIEVE_SERVER is set, and would be used in place of that store; unset it\n";
        clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, message).exit();
    }
}

/// Runs the `blocksieve` command with this process's arguments.
pub fn main() -> ExitCode {
    let matches = command().get_matches();
    matches.subcommand().inspect(|(_, flags)| refuse_a_hidden_server(flags));
    let cli = <Cli as clap::FromArgMatches>::from_arg_matches(&matches)
        .unwrap_or_else(|error| error.exit());
    match start(cli) {
        Ok(code) => code,
        // As after `blocksieve export | head`.
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|io| io.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::FAILURE
        }
        Err(error) => {
            eprintln!("error: {}", table::inert(format_args!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn start(cli: Cli) -> Result<ExitCode> {
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    let lines = match cli.log_format {
        LogFormat::Text => {
            lines.with_target(false).with_ansi(std::io::stderr().is_terminal()).boxed()
        }
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    // Below this level other crates log whole messages and URLs, with their mutes and passwords.
    let discreet = Targets::new().with_default(Level::INFO).with_target("blocksieve", Level::TRACE);
    tracing_subscriber::registry()
        .with(lines)
        .with(EnvFilter::try_new(&cli.log)?)
        .with(discreet)
        .init();
    mention_unknown_variables();
    // Named, so that the first TLS connection cannot find two providers or none.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    // Connections, the embedded store's files and a load's runs easily outnumber the usual soft limit.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });

    // Files hold mutes, and stay private even when they are copied out of their folder.
    let usual = rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
    let _ = crate::server::listener::SOCKET_MODE.set(0o777 & !usual.as_raw_mode());

    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(run(cli.command));
    // A read of standard input may still be blocked.
    runtime.shutdown_timeout(std::time::Duration::from_secs(2));
    outcome
}

async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Demo(args) => demo::demo(args).await?,
        Command::Serve(args) => serve::serve(*args).await?,
        Command::Backfill(args) => backfill::backfill(*args).await?,
        Command::Import(args) => import::import(args).await?,
        Command::Dump(args) => dump::dump(args).await?,
        Command::Export(args) => export::export(args).await?,
        Command::Migrate(args) => store::migrate(args).await?,
        Command::Check(args) => return check::check(args).await,
        Command::Blockers(args) => listings::blockers(args).await?,
        Command::Blocks(args) => listings::blocks(args).await?,
        Command::Lists(args) => listings::lists(args).await?,
        Command::Members(args) => listings::of_list(args, "members").await?,
        Command::Subscribers(args) => listings::of_list(args, "subscribers").await?,
        Command::Counts(args) => listings::counts(args).await?,
        Command::History(args) => history::history(*args).await?,
        Command::Status(args) => status::status(args).await?,
        Command::Load(args) => load::load(args).await?,
        Command::Simulate(args) => demo::simulate(args).await?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut self::command(), "blocksieve", &mut script);
            std::io::stdout().write_all(&script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
