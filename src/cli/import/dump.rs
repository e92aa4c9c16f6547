//! The import of a dump, which always takes the bulk path.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;

use crate::{
    blocking::blocking,
    cli::{
        table::inert,
        target::{BulkArgs, Target},
    },
    dump::Dump,
    graph::{Caveats, DAY, Load},
    ingest::bulk::{Plan, Share},
    source::cursors,
    store::is_empty,
};

/// A store that has followed a stream would go on from its own cursor, and miss what lies between.
const NOT_EMPTY: &str =
    "a dump loads only into a store that has never been used; name a new --data-dir or keyspace";

/// Returns how many rows it loaded.
pub async fn import(
    named: &Path,
    target: &Target,
    bulk: &BulkArgs,
    bar: &ProgressBar,
) -> Result<u64> {
    let recovery = &target
        .ingest()
        .context("a dump cannot go through --server; stop the instance, and name its store")?
        .recovery;
    let notes = recovery.log.notes().await?;
    if Load::fence(&notes).is_none() {
        let has_streamed = cursors::streams(&notes).any(|(_, stream)| stream.cursor.is_some());
        ensure!(!has_streamed && recovery.read(|rows| is_empty(&**rows)).await?, NOT_EMPTY);
    }
    let dump = Dump::open(named, &target.data_dir(), bar).await?;
    let (rows, digest, as_of, caveats) =
        (dump.rows(), dump.digest, dump.as_of, dump.caveats.clone());
    let plan = Plan {
        source: format!("the dump of {as_of}"),
        records: rows,
        share: Share::ALL,
        data_dir: target.data_dir(),
    };
    let plan =
        bulk.adjust(plan, 0).context("a dump is always loaded in bulk; leave out --bulk never")?;
    let loader = target.filling(&plan).await?.context(NOT_EMPTY)?;
    bar.reset();
    bar.set_length(rows);
    let (commit, progress) =
        (loader.sink().direct().expect("a loader takes events directly"), bar.clone());
    let reading =
        async { blocking(move || dump.read(commit, &progress)).await.map(|()| Some(digest)) };
    target.fill(&loader, &plan, reading, bar).await?;
    Dump::tidy(&target.data_dir());
    bar.suspend(|| {
        caveats.iter().for_each(|name| eprintln!("caveat    {}", inert(Caveats::meaning(name))));
        if as_of.age() > DAY {
            eprintln!("note: the dump is from {as_of}. If the stream no longer reaches back that far, serve with --backfill or --on-demand");
        }
    });
    Ok(rows)
}
