//! What the writer does for as long as its term lasts: read the sources and look after the store.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{sync::watch, task::JoinSet};

use super::{Settings, Sources, sources::Healths};
use crate::{
    coverage::Coverage,
    holdings::Holdings,
    ingest::{
        Ingest, LocalSink, Origin,
        accounts::Dispatcher,
        backfill::servers::Surveyor,
        fetcher::{Fetcher, Fetching, Turns},
        resyncs::Resyncs,
        sweeper::sweep_all,
    },
    log::{Log, Mirror, Recovery, Role, Term},
    source::{Endpoint, Resume, Sink, accounts::Carriers, bsync, socket::Consumer},
    store::StoreError,
};

/// How soon an entry that a crashed process logged and did not apply is finished.
const STRAY_ENTRY_INTERVAL: Duration = Duration::from_secs(1);
const TIDY_INTERVAL: Duration = Duration::from_secs(1);
const TRIM_INTERVAL: Duration = Duration::from_secs(600);

pub struct Duties {
    pub settings: Settings,
    pub sources: Sources,
    pub healths: Healths,
    pub coverage: Arc<Coverage>,
    pub holdings: Holdings,
    pub ingest: Ingest,
}

impl Duties {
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
            self.healths.all.iter().for_each(|health| health.set_disconnected(None));
            term.ended().await;
        }
    }

    fn fetcher(&self, sink: &Arc<dyn Sink>, carriers: &Arc<Carriers>) -> Option<Fetcher> {
        let (sources, fetches) = (&self.sources, &self.healths.stream);
        let rejections = fetches.clone();
        let fetching = Fetching {
            directory: sources.directory.clone()?,
            sink: sink.clone(),
            has_mutes: sources.stream.as_ref().is_some_and(|stream| stream.has_mutes),
            on_refusal: Box::new(move |cause| rejections.reject(cause)),
        };
        Some(Fetcher::new(Turns {
            fetching,
            web: sources.web.clone(),
            coverage: self.coverage.clone(),
            holdings: self.holdings.clone(),
            carriers: carriers.clone(),
            health: fetches.clone(),
            keeps_only_wanted: self.settings.keeps_only_wanted(),
            long_turns: Default::default(),
        }))
    }

    /// Ends only by failing.
    async fn serve_term(&self, term: &Term) -> Result<()> {
        let Self { settings, sources, healths, .. } = self;
        let sink_of = |origin| -> Arc<dyn Sink> {
            Arc::new(LocalSink { ingest: self.ingest.clone(), term: Some(term.clone()), origin })
        };
        let sink = sink_of(Origin::Elsewhere);
        let notes = sink.notes().await?;
        let mut tasks = JoinSet::new();
        let consume = |endpoint: Endpoint, health, cursor| {
            let resume = Resume::new(&endpoint, &notes, cursor);
            let (dialer, timeout) = (sources.dialer.clone(), settings.stream_timeout);
            Consumer::new(endpoint, dialer, resume, sink_of(Origin::Stream), health, timeout)
        };
        let carriers = Arc::new(Carriers::new(
            sources.stream.clone(),
            sources.relay.clone(),
            sources.web.clone(),
        ));
        if sources.stream.is_some() || settings.on_demand {
            tasks.spawn(carriers.clone().run((settings.max_lag / 2).max(Duration::from_secs(1))));
            let dispatcher = Dispatcher {
                coverage: self.coverage.clone(),
                holdings: self.holdings.clone(),
                sink: sink.clone(),
                health: healths.stream.clone(),
                carriers: carriers.clone(),
                resyncs: Resyncs::new(healths.stream.clone(), settings.resync_grace),
                fetcher: self.fetcher(&sink, &carriers),
            };
            tasks.spawn(dispatcher.run());
        }
        if let Some(mut endpoint) = sources.stream.clone() {
            let health = healths.stream.clone();
            if let Some(relay) = sources.relay.clone() {
                let surveyor = Surveyor {
                    relay,
                    is_private_network: settings.network.private_network,
                    web: sources.web.clone(),
                    mirror: self.holdings.mirror.clone(),
                    sink: sink.clone(),
                    stream: health.clone(),
                };
                tasks.spawn(surveyor.run());
            }
            endpoint.can_fetch = sources.directory.is_some();
            let consumer = consume(endpoint, health, settings.cursor).with_carriers(carriers);
            #[cfg(feature = "server")]
            let consumer = match sources.handles.clone() {
                Some(handles) => consumer.on_identity(move |did| handles.forget(did)),
                None => consumer,
            };
            tasks.spawn(consumer.run());
        }
        for (endpoint, health) in sources.labelers.iter().cloned().zip(healths.labelers.clone()) {
            tasks.spawn(consume(endpoint, health, Some(0)).run());
        }
        if let Some((service, health)) = sources.bsync.clone().zip(healths.bsync.clone()) {
            tasks.spawn(bsync::follow(service, sink_of(Origin::Stream), health));
        }
        tasks.spawn(trim_log(self.holdings.recovery.clone(), settings.log_retention));
        tasks.spawn(sweep(
            self.holdings.recovery.clone(),
            sink.clone(),
            self.holdings.mirror.clone(),
        ));
        tasks.spawn(tidy(self.holdings.recovery.log.clone()));
        tasks.spawn(finish_stray_entries(sink.clone()));
        tasks.join_next().await.expect("some tasks were spawned")??;
        anyhow::bail!("a source stopped")
    }
}

async fn trim_log(recovery: Arc<Recovery>, retention: Duration) -> Result<()> {
    loop {
        tokio::time::sleep(TRIM_INTERVAL.min(retention)).await;
        if let Err(error) = recovery.trim_log(retention).await {
            tracing::warn!(%error, "could not trim the change log");
        }
    }
}

async fn sweep(recovery: Arc<Recovery>, sink: Arc<dyn Sink>, mirror: Arc<Mirror>) -> Result<()> {
    loop {
        tokio::time::sleep(TIDY_INTERVAL).await;
        if let Err(error) = sweep_all(&recovery, &*sink, &mirror.sweeps()).await {
            tracing::warn!("could not remove void rows; trying again: {error:#}");
        }
    }
}

async fn tidy(log: Log) -> Result<()> {
    loop {
        tokio::time::sleep(TIDY_INTERVAL).await;
        if let Err(error @ StoreError::Unusable(_)) = log.store().tidy().await {
            tracing::warn!(%error, "could not tidy the store");
            // The cause is usually a full disk, which more attempts would only fill further.
            tokio::time::sleep(TRIM_INTERVAL).await;
        }
    }
}

async fn finish_stray_entries(sink: Arc<dyn Sink>) -> Result<()> {
    loop {
        tokio::time::sleep(STRAY_ENTRY_INTERVAL).await;
        sink.commit(Vec::new()).await?;
    }
}
