//! Finishes resyncs once their replacement records are in.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures_util::TryStreamExt;

use super::backfill::repos::{commit_repo, fetch_repo};
use crate::{
    graph::{Did, Event, Repair, Resync},
    source::{Health, Sink, xrpc::Service},
    store::{self, Row, Store, Table, scan_pages},
};

/// Few, since each may sweep many records.
pub const SWEEPS_PER_BATCH: usize = 128;
const INTERVAL: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(6 * 3600);

pub async fn pending(store: &dyn Store) -> store::Result<Vec<(Did, Resync)>> {
    let rows = scan_pages(|resume| store.scan(Table::Resyncs, 0, resume)).try_concat().await?;
    let to_resync = |row| match row {
        Row::Resync(did, resync) => Some((did, resync)),
        _ => None,
    };
    Ok(rows.into_iter().filter_map(to_resync).collect())
}

pub struct Repairer {
    pub store: Arc<dyn Store>,
    pub sink: Arc<dyn Sink>,
    pub stream: Arc<Health>,
    /// How much of the stream must pass after a resync before its replacements count as complete.
    pub grace: Duration,
    /// Where repositories are fetched from, when following a firehose.
    pub repos: Option<Service>,
}

impl Repairer {
    /// Returns only if the sink gives up.
    pub async fn run(self) -> Result<()> {
        // When each failing account is next tried, and the pause that led there.
        let mut retries: HashMap<Did, (Instant, Duration)> = HashMap::new();
        loop {
            tokio::time::sleep(INTERVAL.min(self.grace).max(INTERVAL / 20)).await;
            let Ok(pending) = pending(&*self.store).await else { continue };
            self.stream.pending_resyncs.store(pending.len() as u64, Relaxed);

            // By the stream's clock, not ours: while it is down the replacements cannot arrive.
            let until = self.stream.horizon().minus(self.grace);
            if pending
                .iter()
                .any(|(_, resync)| resync.repair == Repair::Stream && resync.time <= until)
            {
                self.sink.settle(Repair::Stream, until).await?;
            }
            let Some(service) = &self.repos else { continue };
            for (did, resync) in
                pending.into_iter().filter(|(_, resync)| resync.repair == Repair::Refetch)
            {
                let (due, pause) = retries.get(&did).copied().unwrap_or((Instant::now(), INTERVAL));
                if due > Instant::now() {
                    continue;
                }
                match self.refetch(service, &did, resync).await {
                    Ok(()) => _ = retries.remove(&did),
                    Err(error) => {
                        tracing::warn!(%did, "could not refetch a repository, so its older records stay in force: {error:#}");
                        retries.insert(did, (Instant::now() + pause, LONGEST_RETRY.min(pause * 2)));
                    }
                }
            }
        }
    }

    async fn refetch(&self, service: &Service, did: &Did, resync: Resync) -> Result<()> {
        let account = self.store.accounts(std::slice::from_ref(did)).await?[0];
        let is_superseded = !account.needs(&resync) || account.erased_before >= resync.time;
        if !is_superseded {
            let repo = fetch_repo(service, did).await?;
            ensure!(repo.rev >= resync.rev, "the host's copy is older than the resync");
            repo.decoded.refused.iter().for_each(|cause| self.stream.reject(cause));
            commit_repo(&*self.sink, repo).await?;
        }
        self.sink.commit(vec![Event::Resynced { did: did.clone(), resync }]).await
    }
}
