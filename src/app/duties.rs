//! What the writer does for as long as its term lasts: read the sources and look after the store.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::Result;
use tokio::{sync::watch, task::JoinSet};

use crate::{
    ingest::{Ingest, LocalSink, resyncs::Repairer},
    log::{Log, Role, Term},
    source::{Endpoint, Health, Protocol, Resume, Sink, bsync, socket::Consumer, xrpc},
    store::Store,
};

/// How soon an entry that a crashed process logged and did not apply is finished.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const TIDY_INTERVAL: Duration = Duration::from_secs(1);
const TRIM_INTERVAL: Duration = Duration::from_secs(600);

pub struct Sources {
    pub stream: Option<Endpoint>,
    pub cursor: Option<u64>,
    pub stream_timeout: Duration,
    pub resync_grace: Duration,
    pub follow_redirects: bool,
    pub labelers: Vec<Endpoint>,
    pub bsync: Option<xrpc::Service>,
}

pub struct Duties {
    store: Arc<dyn Store>,
    ingest: Ingest,
    sources: Sources,
    log_retention: Duration,
    stream: Option<(Endpoint, Arc<Health>)>,
    labelers: Vec<(Endpoint, Arc<Health>)>,
    bsync: Option<(xrpc::Service, Arc<Health>)>,
}

impl Duties {
    pub fn new(
        store: Arc<dyn Store>,
        ingest: Ingest,
        sources: Sources,
        log_retention: Duration,
    ) -> Self {
        let watched = |endpoint: &Endpoint| {
            (endpoint.clone(), Arc::new(Health::new(endpoint.to_string(), endpoint.note_name())))
        };
        let stream = sources.stream.as_ref().map(watched);
        let labelers = sources.labelers.iter().map(watched).collect();
        let bsync = sources
            .bsync
            .as_ref()
            .map(|service| (service.clone(), Arc::new(bsync::health(service))));
        Self { store, ingest, sources, log_retention, stream, labelers, bsync }
    }

    /// In the order that status lists them.
    pub fn healths(&self) -> Vec<Arc<Health>> {
        let sockets = self.stream.iter().chain(&self.labelers).map(|(_, health)| health);
        sockets.chain(self.bsync.iter().map(|(_, health)| health)).cloned().collect()
    }

    pub fn stream_host(&self) -> Option<String> {
        self.sources.stream.as_ref().map(|endpoint| endpoint.host().into())
    }

    pub async fn run(self, mut role: watch::Receiver<Role>) -> Result<()> {
        loop {
            let Role::Writer(term) = role.borrow_and_update().clone() else {
                role.changed().await?;
                continue;
            };
            tokio::select! {
                Err(error) = self.serve_term(&term) => if term.is_current() {
                    return Err(error);
                },
                () = term.ended() => {}
            }
            self.healths().iter().for_each(|health| health.connected.store(false, Relaxed));
            term.ended().await;
        }
    }

    /// Ends only by failing.
    async fn serve_term(&self, term: &Term) -> Result<()> {
        self.ingest.suspect_lost_rows();
        let sink: Arc<dyn Sink> =
            Arc::new(LocalSink { ingest: self.ingest.clone(), term: Some(term.clone()) });
        let notes = sink.notes().await?;
        let mut tasks = JoinSet::new();
        if let Some((endpoint, health)) = self.stream.clone() {
            let repos = (endpoint.protocol == Protocol::Firehose)
                .then(|| {
                    xrpc::Service::new(endpoint.service(), None, self.sources.follow_redirects)
                })
                .transpose()?;
            let (store, grace) = (self.store.clone(), self.sources.resync_grace);
            tasks.spawn(
                Repairer { store, sink: sink.clone(), stream: health.clone(), grace, repos }.run(),
            );
            let resume = Resume::new(&endpoint, &notes, self.sources.cursor);
            tasks.spawn(
                Consumer::new(endpoint, resume, sink.clone(), health, self.sources.stream_timeout)
                    .run(),
            );
        }
        for (endpoint, health) in self.labelers.clone() {
            let resume = Resume::new(&endpoint, &notes, Some(0));
            tasks.spawn(
                Consumer::new(endpoint, resume, sink.clone(), health, self.sources.stream_timeout)
                    .run(),
            );
        }
        if let Some((service, health)) = self.bsync.clone() {
            tasks.spawn(bsync::follow(service, sink.clone(), health));
        }
        tasks.spawn(trim_log(Log::new(self.store.clone()), self.log_retention));
        tasks.spawn(tidy(self.store.clone()));
        if self.store.is_shared() {
            tasks.spawn(finish_stray_entries(sink));
        }
        tasks.join_next().await.expect("some tasks were spawned")??;
        anyhow::bail!("a source stopped")
    }
}

async fn trim_log(log: Log, retention: Duration) -> Result<()> {
    loop {
        tokio::time::sleep(TRIM_INTERVAL.min(retention)).await;
        if let Err(error) = log.trim(retention).await {
            tracing::warn!(%error, "could not trim the change log");
        }
    }
}

async fn tidy(store: Arc<dyn Store>) -> Result<()> {
    loop {
        tokio::time::sleep(TIDY_INTERVAL).await;
        if let Err(error) = store.tidy().await {
            tracing::warn!(%error, "could not tidy the store");
            // The cause is usually a full disk, which more attempts would only fill further.
            tokio::time::sleep(TRIM_INTERVAL).await;
        }
    }
}

async fn finish_stray_entries(sink: Arc<dyn Sink>) -> Result<()> {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        sink.commit(Vec::new()).await?;
    }
}
