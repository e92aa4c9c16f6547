//! Where `import`, `export` and `backfill` find their store, and whether they load it in bulk.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Result, ensure};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use url::Url;

use super::{client::Client, store::StoreArgs, table::inert, values::http_url};
use crate::{
    blocking::blocking,
    gate::{GateOptions, SnapshotFile},
    graph::Sweep,
    ingest::{
        Ingest, LocalSink, Tally,
        bulk::{Loader, Plan, Share},
        sweeper::sweep_all,
    },
    source::Sink,
    store::{Location, Store},
};

/// A store, reached directly or through an instance that has it open.
#[derive(clap::Args)]
pub struct TargetArgs {
    /// Go through this running instance rather than opening the store
    #[arg(long, value_name = "URL", value_parser = http_url(), help_heading = "Store")]
    pub server: Option<Url>,
    /// Its token, with the `admin` scope; best given as BLOCKSIEVE_TOKEN
    #[arg(long, help_heading = "Store")]
    pub token: Option<String>,
    #[command(flatten)]
    pub store: StoreArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Bulk loads")]
pub struct BulkArgs {
    /// Whether to sort the input in --data-dir first, which pays when there is much of it
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    bulk: When,
    /// Load only this share of the accounts, into an empty ScyllaDB; run the others elsewhere
    #[arg(long, value_name = "I/N", requires = "store", conflicts_with = "server")]
    shard: Option<Share>,
    /// Begin although the disk seems too small
    #[arg(long)]
    no_disk_check: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum When {
    Auto,
    Always,
    Never,
}

impl BulkArgs {
    pub fn is_off(&self) -> bool {
        self.bulk == When::Never && self.shard.is_none()
    }

    /// The plan as these flags have it, if its size is `enough` or they ask for it anyway.
    pub fn adjust(&self, mut plan: Plan, enough: u64) -> Option<Plan> {
        let pays = self.bulk == When::Auto && plan.records >= enough;
        plan.share = self.shard.unwrap_or(Share::ALL);
        plan.records *= u64::from(!self.no_disk_check);
        (pays || self.bulk == When::Always || self.shard.is_some()).then_some(plan)
    }
}

pub struct Target {
    pub sink: Arc<dyn Sink>,
    /// `None` through an instance.
    local: Option<(Arc<dyn Store>, Ingest)>,
    /// Tells this store from any other.
    name: String,
    location: Location,
}

impl Target {
    pub async fn open(TargetArgs { server, token, store }: TargetArgs) -> Result<Self> {
        let location = store.location()?;
        if let Some(server) = server {
            let (name, client) = (server.to_string(), Client::new(server, token)?);
            // Fails at once on a wrong address or token, where a write would be retried.
            client.notes().await?;
            return Ok(Self { sink: Arc::new(client), local: None, name, location });
        }
        let store = location.open().await?;
        let ingest = Ingest::standalone(store.clone()).await?;
        let (sink, name) =
            (Arc::new(LocalSink::of(ingest.clone())), store.identity().id.to_string());
        Ok(Self { sink, local: Some((store, ingest)), name, location })
    }

    pub fn in_words(&self) -> String {
        match (&self.local, &self.location.scylla) {
            (None, _) => format!(
                "the instance at {}",
                self.name.parse().as_ref().map(crate::source::xrpc::host_of).unwrap_or_default()
            ),
            (_, Some(options)) => options.url.to_string(),
            _ => format!(
                "the store in {}",
                std::path::absolute(&self.location.data_dir).unwrap_or_default().display()
            ),
        }
    }

    pub fn data_dir(&self) -> PathBuf {
        self.location.data_dir.clone()
    }

    /// How many events repay filling this store in bulk.
    pub fn bulk_events(&self) -> u64 {
        self.local.as_ref().map_or(u64::MAX, |(store, _)| store.batch_sizes().bulk_events)
    }

    /// `None` for a store that is in use.
    pub async fn filling(&self, plan: &Plan) -> Result<Option<Loader>> {
        let Some((_, ingest)) = &self.local else { return Ok(None) };
        self.location.create_data_dir()?;
        let loader = Loader::filling(ingest, plan).await?;
        ensure!(
            loader.is_some() || plan.share == Share::ALL,
            "--shard is for an empty store, and this one is in use"
        );
        Ok(loader)
    }

    /// `None` through an instance.
    pub fn ingest(&self) -> Option<&Ingest> {
        self.local.as_ref().map(|(_, ingest)| ingest)
    }

    /// Runs a bulk load, and leaves the next `serve` its gate. A shard's would be partial.
    pub async fn fill(
        &self,
        loader: &Loader,
        plan: &Plan,
        reading: impl Future<Output = Result<Option<u64>>>,
        bar: &ProgressBar,
    ) -> Result<()> {
        let options = GateOptions::usual(self.data_dir());
        let view = loader.run(reading, (plan.share == Share::ALL).then_some(&options), bar).await?;
        let Some(((store, _), view)) = self.local.as_ref().zip(view) else { return Ok(()) };
        let file = SnapshotFile { options, identity: store.identity() };
        blocking(move || file.save(&view)).await
    }

    /// Takes out of what was loaded the rows that were not applied, and says so.
    pub fn discount(&self, tally: &mut Tally) {
        if let dropped @ 1.. = self.sink.dropped() {
            eprintln!(
                "note: {dropped} row(s) were not loaded, because the store holds something later, or lacks the record that they duplicate"
            );
            tally.loaded = tally.loaded.saturating_sub(dropped);
        }
    }

    pub async fn close(self) -> Result<()> {
        let Some((store, ingest)) = self.local else { return Ok(()) };
        let notes = store.notes().await?;
        sweep_all(&ingest.recovery, &*self.sink, Sweep::all(&notes)).await?;
        Ok(store.close().await?)
    }
}

/// Shown only on a terminal.
pub fn progress_bar() -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%, {eta} left")?;
    Ok(ProgressBar::no_length().with_style(style).with_message("reading"))
}

pub fn print_causes(prefix: &str, tally: &Tally) {
    tally.causes.iter().for_each(|cause| eprintln!("{prefix}{}", inert(cause)));
    if let more @ 1.. = tally.refused - tally.causes.len() as u64 {
        eprintln!("{prefix}and {} more", HumanCount(more));
    }
    tally.warnings.iter().for_each(|warning| eprintln!("warning: {prefix}{}", inert(warning)));
    if let more @ 1.. = tally.doubtful - tally.warnings.len() as u64 {
        eprintln!("warning: {prefix}and {} more", HumanCount(more));
    }
}
