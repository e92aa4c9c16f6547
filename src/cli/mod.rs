//! The command line: parse, call, print.

mod backfill;
mod check;
mod client;
mod demo;
mod direct;
mod dump;
mod export;
mod help;
mod history;
mod import;
mod listings;
mod load;
mod naming;
mod sentences;
mod serve;
mod status;
mod store;
mod table;
mod target;
mod values;
mod variables;

use std::{
    io::{IsTerminal, Write},
    process::ExitCode,
};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand, ValueEnum};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
pub use serve::ServeArgs;
use tracing::Level;
use tracing_subscriber::{EnvFilter, filter::Targets, prelude::*};
pub use values::from_flags;

const EXAMPLES: &str = "\
Examples:
  blocksieve check --direct --explain alice.bsky.social bob.bsky.social
  blocksieve serve --on-demand
  blocksieve demo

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
    /// What is logged, as a level or a tracing filter [default: warn,blocksieve=info,scylla=error]
    #[arg(long, global = true, value_name = "FILTER", help_heading = "Logging")]
    log: Option<String>,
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
    /// Say whether accounts block each other; with --direct, needs no instance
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

fn command() -> clap::Command {
    help::arrange(variables::add_to(Cli::command()))
}

/// Runs the `blocksieve` command with this process's arguments.
pub fn main() -> ExitCode {
    let matches =
        command().try_get_matches().unwrap_or_else(|error| variables::refuse(&command(), &error));
    matches.subcommand().inspect(|(_, flags)| variables::refuse_a_hidden_server(flags));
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
            if let Some(usage) = error.downcast_ref::<clap::Error>() {
                usage.exit();
            }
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
    let usual = match &cli.command {
        // It runs an instance of its own, whose doings are not what was asked for.
        Command::Check(args) if args.direct => "error",
        _ => "warn,blocksieve=info,scylla=error",
    };
    tracing_subscriber::registry()
        .with(lines)
        .with(EnvFilter::try_new(cli.log.as_deref().unwrap_or(usual))?)
        .with(discreet)
        .init();
    variables::mention_unknown(&command());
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
