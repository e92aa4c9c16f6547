//! `blocksieve import`, `export` and `backfill`.

use std::{
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use reqwest::Method;
use url::Url;

use super::{
    client::Client,
    store::StoreArgs,
    values::{http_url, secret},
};
use crate::{
    graph::Did,
    ingest::{self, Ingest, LocalSink, backfill, import::Tally},
    source::{Sink, xrpc::Service},
    store::Store,
};

/// A store, reached directly or through an instance that has it open.
#[derive(clap::Args)]
struct TargetArgs {
    /// Go through this running instance rather than opening the store
    #[arg(long, value_name = "URL", value_parser = http_url, help_heading = "Store")]
    server: Option<Url>,
    /// Its token, with the `admin` scope; best given as BLOCKSIEVE_TOKEN
    #[arg(long, help_heading = "Store")]
    token: Option<String>,
    #[command(flatten)]
    store: StoreArgs,
}

struct Target {
    sink: Box<dyn Sink>,
    store: Option<Arc<dyn Store>>,
}

impl Target {
    async fn open(args: TargetArgs) -> Result<Self> {
        if let Some(server) = args.server {
            let client = Client::new(server, args.token)?;
            // Fails at once on a wrong address or token, where a write would be retried.
            client.notes().await?;
            return Ok(Self { sink: Box::new(client), store: None });
        }
        let store = args.store.open().await?;
        let (ingest, writer) = Ingest::new(store.clone(), None);
        tokio::spawn(writer.run());
        Ok(Self { sink: Box::new(LocalSink { ingest, term: None }), store: Some(store) })
    }

    async fn close(self) -> Result<()> {
        match self.store {
            Some(store) => Ok(store.close().await?),
            None => Ok(()),
        }
    }
}

/// Shown only on a terminal.
fn progress_bar(template: &str) -> Result<ProgressBar> {
    Ok(ProgressBar::no_length().with_style(ProgressStyle::with_template(template)?))
}

fn print_causes(prefix: &str, tally: &Tally) {
    tally.causes.iter().for_each(|cause| eprintln!("{prefix}{cause}"));
    if let more @ 1.. = tally.refused - tally.causes.len() as u64 {
        eprintln!("{prefix}and {} more", HumanCount(more));
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  blocksieve import blocks.csv repo.car
  zstd -dc capture.jsonl.zst | blocksieve import --server http://127.0.0.1:2490 -")]
pub struct ImportArgs {
    /// Files to load; - is standard input. CSV has the columns kind,actor,subject
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    target: TargetArgs,
}

pub async fn import(args: ImportArgs) -> Result<()> {
    let target = Target::open(args.target).await?;
    let (mut total, mut failed_files) = (Tally::default(), 0);
    for path in &args.files {
        let mut tally = Tally::default();
        let outcome = import_file(path, &*target.sink, &mut tally).await;
        print_causes(&format!("{}: ", path.display()), &tally);
        if let Err(error) = outcome {
            eprintln!("{}: {error:#}", path.display());
            failed_files += 1;
        }
        total.loaded += tally.loaded;
        total.refused += tally.refused;
        total.irrelevant += tally.irrelevant;
        total.keyless += tally.keyless;
    }
    target.close().await?;
    if total.keyless > 0 {
        eprintln!(
            "note: {} block(s) had no rkey. An unblock on the stream will not remove them; only a resync of their author will",
            total.keyless
        );
    }
    println!(
        "{} loaded, {} refused, {} not about blocks or mutes",
        total.loaded, total.refused, total.irrelevant
    );
    ensure!(failed_files == 0, "{failed_files} file(s) could not be read to the end");
    ensure!(
        total.refused == 0,
        "{} row(s) were refused; the others are loaded, and importing again is harmless",
        total.refused
    );
    Ok(())
}

async fn import_file(path: &Path, sink: &dyn Sink, tally: &mut Tally) -> Result<()> {
    let bar = progress_bar("{wide_bar} {bytes} at {bytes_per_sec}, {eta} left")?;
    let outcome = if path == "-" {
        ingest::import::import(bar.wrap_async_read(tokio::io::stdin()), sink, tally).await
    } else {
        let file = tokio::fs::File::open(path).await?;
        bar.set_length(file.metadata().await?.len());
        let file = tokio::io::BufReader::with_capacity(1 << 20, file);
        ingest::import::import(bar.wrap_async_read(file), sink, tally).await
    };
    bar.finish_and_clear();
    outcome
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  blocksieve export --server http://127.0.0.1:2490 --output backup.jsonl
  blocksieve export | blocksieve import --store scylla://db:9042/blocksieve -")]
pub struct ExportArgs {
    /// Write here, replacing the file only once the export is whole [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    target: TargetArgs,
}

pub async fn export(args: ExportArgs) -> Result<()> {
    let TargetArgs { server, token, store } = args.target;
    let mut pages = match server {
        Some(server) => {
            let client = Client::new(server, token)?;
            let reply = client.send(client.request(Method::GET, "/v1/admin/export")).await?;
            reply.bytes_stream().map(|page| page.context("the export was cut short")).boxed()
        }
        None => ingest::export::export(store.open_existing().await?)
            .map(|page| Ok(page?.into()))
            .boxed(),
    };
    let beside = |path: &Path| {
        let folder = path.parent().filter(|folder| *folder != "").unwrap_or(".".as_ref());
        tempfile::NamedTempFile::new_in(folder)
            .with_context(|| format!("could not write in {}", folder.display()))
    };
    let mut partial = args.output.as_deref().map(beside).transpose()?;
    while let Some(page) = pages.try_next().await? {
        match &mut partial {
            Some(file) => file.write_all(&page)?,
            None => std::io::stdout().write_all(&page)?,
        }
    }
    if let Some((partial, path)) = partial.zip(args.output) {
        partial.as_file().sync_all()?;
        partial.persist(path)?;
    }
    Ok(())
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  BLOCKSIEVE_API_KEY=… blocksieve backfill --jetstream https://jetstream.us-east.bsky.network
  blocksieve backfill --pds https://pds.example.com --server http://127.0.0.1:2490
  blocksieve backfill --pds https://pds.example.com did:plc:ewvi7nxzyoun6zhxrhs64oiz")]
#[command(group = clap::ArgGroup::new("from").required(true))]
pub struct BackfillArgs {
    /// Load the whole network from this Jetstream v2 host's archive
    #[arg(long, value_name = "URL", value_parser = http_url, group = "from")]
    jetstream: Option<Url>,
    /// The archive's API key; best given as BLOCKSIEVE_API_KEY
    #[arg(long, value_name = "KEY", conflicts_with = "api_key_file")]
    api_key: Option<String>,
    /// A file that holds the archive's API key
    #[arg(long, value_name = "FILE")]
    api_key_file: Option<PathBuf>,
    /// Load repositories from this PDS or relay
    #[arg(long, value_name = "URL", value_parser = http_url, group = "from")]
    pds: Option<Url>,
    /// With --pds, only these accounts [default: all that it lists]
    #[arg(value_name = "DID", conflicts_with = "jetstream")]
    accounts: Vec<Did>,
    /// Follow redirects to other hosts, as a relay sends for getRepo
    #[arg(long)]
    follow_redirects: bool,
    #[command(flatten)]
    target: TargetArgs,
}

pub async fn backfill(args: BackfillArgs) -> Result<()> {
    let key = secret(args.api_key, args.api_key_file.as_deref())?;
    let target = Target::open(args.target).await?;
    let bar = progress_bar("{wide_bar} {human_pos} of {human_len} at {per_sec}, {eta} left {msg}")?;
    let (sink, mut tally) = (&*target.sink, Tally::default());
    let work = async {
        match args.jetstream {
            Some(url) => {
                backfill::archive::backfill(
                    &Service::new(url, key, args.follow_redirects)?,
                    sink,
                    &bar,
                    &mut tally,
                )
                .await
            }
            None => {
                let service = Service::new(
                    args.pds.context("give --jetstream or --pds")?,
                    None,
                    args.follow_redirects,
                )?;
                backfill::repos::backfill(&service, args.accounts, sink, &bar, &mut tally).await
            }
        }
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        never = log_progress(&bar) => never,
    };
    bar.finish_and_clear();
    print_causes("skipped: ", &tally);
    println!(
        "{} loaded, {} invalid records skipped, {} inactive accounts",
        tally.loaded, tally.refused, tally.irrelevant
    );
    outcome.and(target.close().await)
}

/// Stands in for the bar where there is no terminal, as in a container.
async fn log_progress<T>(bar: &ProgressBar) -> T {
    loop {
        tokio::time::sleep(std::time::Duration::from_secs(30)).await;
        if bar.is_hidden() {
            let (done, all, left) =
                (bar.position(), bar.length().unwrap_or(0), indicatif::HumanDuration(bar.eta()));
            tracing::info!(
                "backfill: {done} of {all} at {:.0} a second, {left} left",
                bar.per_sec()
            );
        }
    }
}
