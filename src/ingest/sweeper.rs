//! Removes the rows that sweeps have made void, a few at a time, while other writes pass.

use anyhow::Result;
use futures_util::TryStreamExt;

use crate::{
    graph::{Event, Micros, Sweep},
    log::Recovery,
    source::Sink,
    store::scan_pages,
};

const RECORDS_AT_ONCE: usize = 1000;
/// Cassandra fails a read that meets ten times as many.
const MANY_TOMBSTONES: usize = 10_000;

async fn sweep(recovery: &Recovery, sink: &dyn Sink, sweep: &Sweep) -> Result<()> {
    let Sweep { did, voids, .. } = sweep;
    let (whole, mut removed) = (recovery.whole().await?, 0);
    let mut pages = std::pin::pin!(scan_pages(|resume| whole.rows.scan_author(did, resume)));
    while let Some(mut records) = pages.try_next().await? {
        records.retain(|(key, record)| voids.iter().any(|void| void.covers(key, record)));
        for records in records.chunks(RECORDS_AT_ONCE) {
            sink.commit(records.iter().map(|(key, _)| Event::Sweep { key: key.clone() }).collect())
                .await?;
        }
        removed += records.len();
    }
    whole.confirm().await?;
    let slow_until = if removed >= MANY_TOMBSTONES {
        Micros::now().plus(Sweep::TOMBSTONE_LIFE)
    } else {
        Micros::default()
    };
    sink.commit(vec![Event::Swept { did: did.clone(), voids: voids.clone(), slow_until }]).await
}

/// Finishes every sweep that is noted now.
pub async fn sweep_all(recovery: &Recovery, sink: &dyn Sink, sweeps: &[Sweep]) -> Result<()> {
    for open in sweeps.iter().filter(|open| !open.voids.is_empty()) {
        sweep(recovery, sink, open).await?;
    }
    Ok(())
}
