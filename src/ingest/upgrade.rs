//! The part of format 1's migration that needs the write path.

use std::sync::Arc;

use anyhow::Result;

use super::resyncs::{SWEEPS_PER_BATCH, pending};
use crate::{
    graph::{Awaiting, Event},
    log::Recovery,
    source::Sink,
    store::{Patience, Store, retry},
};

/// 0.1.0 marked nothing as past when a resync began. Each that it left open is ended, which erases
/// nothing, and begun again.
pub async fn reopen_first_resyncs(recovery: &Recovery, sink: &dyn Sink) -> Result<()> {
    let find = |rows: &Arc<dyn Store>| {
        let rows = rows.clone();
        async move {
            let open = pending(&*rows).await?;
            let dids = Vec::from_iter(open.iter().map(|(did, _)| did.clone()));
            let both = open.into_iter().zip(rows.accounts(&dids).await?);
            let unmarked = both.filter(|((_, resync), account)| {
                !resync.repair.is_fetch()
                    && account.awaiting == Awaiting::Nothing
                    && account.floor_time.is_none()
            });
            Ok(Vec::from_iter(unmarked.map(|(open, _)| open)))
        }
    };
    for open in retry(Patience::SHORT, || recovery.read(find)).await?.chunks(SWEEPS_PER_BATCH) {
        let ends = open.iter().cloned().map(|(did, resync)| Event::Resynced { did, resync });
        let beginnings = open.iter().cloned().map(|(did, resync)| Event::Resync { did, resync });
        sink.commit(ends.chain(beginnings).collect()).await?;
    }
    Ok(())
}
