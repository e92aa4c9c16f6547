//! `blocksieve import`.

mod dump;
mod files;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use indicatif::ProgressBar;

use super::target::{BulkArgs, Target, TargetArgs, print_causes, progress_bar};
use crate::{
    graph::Did,
    ingest::{
        Tally,
        backfill::declare_complete,
        bulk::{Plan, Share, logging_progress},
    },
    source::{
        Sink,
        appview::{self, Database},
    },
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  blocksieve import https://example.com/graph
  PGPASSWORD=… blocksieve import postgres://bsky@db/bsky --appview-schema bsky
  blocksieve import blocks.csv repo.car
  zstd -dc capture.jsonl.zst | blocksieve import --server http://127.0.0.1:2490 -")]
pub struct ImportArgs {
    /// A dump's folder or URL, an AppView's database as postgres://…, or files; - is standard input. They may be CSV with the columns
    /// kind,actor,subject; an AppView's table as CSV; Jetstream events; replies of listRecords, getMutes, getList or
    /// getListMutes; a CAR; or an export
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The account whose getMutes or getListMutes replies are among the files
    #[arg(long, value_name = "DID")]
    mutes_of: Option<Did>,
    /// The schema of the AppView's tables [default: the role's search path]
    #[arg(long, value_name = "NAME")]
    appview_schema: Option<String>,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    bulk: BulkArgs,
}

enum Origin {
    Files(Vec<files::Input>, Option<Did>),
    AppView(Database),
}

impl Origin {
    /// With its name, and a guess at its number of records.
    async fn of(
        args: (Vec<PathBuf>, Option<Did>, Option<String>),
        may_be_bulk: bool,
        bar: &ProgressBar,
    ) -> Result<(Self, String, u64)> {
        let (paths, mutes_of, schema) = args;
        if let Some(url) =
            paths.iter().filter_map(|path| path.to_str()).find(|text| Database::is_url(text))
        {
            ensure!(paths.len() == 1, "a database is imported by itself, with no files beside it");
            let database = Database::new(url, schema)?;
            let (name, records) = (database.name.clone(), database.records().await?);
            bar.set_length(records);
            return Ok((Self::AppView(database), name, records));
        }
        let (inputs, name) = files::look_into(paths, may_be_bulk).await;
        bar.set_length(inputs.iter().map(|input| input.bytes).sum());
        let records = inputs.iter().map(|input| input.rows).sum();
        Ok((Self::Files(inputs, mutes_of), name, records))
    }

    /// Returns how many files could not be read to the end, and a hash of all that was read.
    async fn read(
        self,
        sink: &dyn Sink,
        bar: &ProgressBar,
        total: &mut Tally,
    ) -> Result<(u64, u64)> {
        match self {
            Self::Files(inputs, mutes_of) => {
                files::read_all(inputs, sink, &mutes_of, bar, total).await
            }
            Self::AppView(database) => {
                // Anyone can publish a record that names nothing, and a stream's would be skipped too.
                let mut invalid = Tally::default();
                let reading = appview::read(&database, sink, |stored, skipped| {
                    total.loaded += stored;
                    bar.inc(stored);
                    skipped.into_iter().for_each(|cause| invalid.refuse(cause));
                });
                let as_of = reading.await?;
                declare_complete(sink, as_of).await?;
                bar.suspend(|| {
                    print_causes("skipped: ", &invalid);
                    if invalid.refused > 0 {
                        eprintln!("{} invalid row(s) were skipped", invalid.refused);
                    }
                    eprintln!("`serve` will read the stream from before {as_of}");
                });
                // No two snapshots can be shown to be the same.
                Ok((0, fastrand::u64(..)))
            }
        }
    }
}

pub async fn import(args: ImportArgs) -> Result<()> {
    let (target, bar) = (Target::open(args.target).await?, progress_bar()?);
    if let Some(named) = args.files.iter().find(|path| crate::dump::Dump::is_named_by(path)) {
        ensure!(
            args.files.len() == 1,
            "a folder or a URL is taken for a dump, which is imported by itself"
        );
        let outcome = logging_progress(&bar, dump::import(named, &target, &args.bulk, &bar)).await;
        bar.finish_and_clear();
        println!("{} loaded", outcome?);
        return target.close().await;
    }
    let may_be_bulk = !args.bulk.is_off() && target.bulk_events() < u64::MAX;
    let (origin, source, records) =
        Origin::of((args.files, args.mutes_of, args.appview_schema), may_be_bulk, &bar).await?;
    let plan = Plan { source, records, share: Share::ALL, data_dir: target.data_dir() };
    let plan = args.bulk.adjust(plan, target.bulk_events());
    let is_shared = plan.as_ref().is_some_and(|plan| plan.share != Share::ALL);
    ensure!(
        !(is_shared && matches!(origin, Origin::AppView(_))),
        "--shard is not for a database, since each loader would read another snapshot"
    );

    let (mut total, mut failed_files) = (Tally::default(), 0);
    let work = async {
        if let Some(plan) = plan
            && let Some(loader) = target.filling(&plan).await?
        {
            let reading = async {
                let digest;
                (failed_files, digest) = origin.read(loader.sink(), &bar, &mut total).await?;
                Ok(Some(digest))
            };
            return target.fill(&loader, &plan, reading, &bar).await;
        }
        failed_files = origin.read(&*target.sink, &bar, &mut total).await?.0;
        Ok(())
    };
    let outcome = logging_progress(&bar, work).await;
    bar.finish_and_clear();
    outcome?;
    target.discount(&mut total);
    target.close().await?;
    if total.keyless > 0 {
        eprintln!(
            "note: {} record(s) had no rkey. An unblock on the stream cannot name them, so it will have their author fetched whole",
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
