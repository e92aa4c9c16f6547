//! What the writer does for as long as its term lasts: read the sources and look after the store.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{sync::watch, task::JoinSet};

use crate::{
    coverage::Coverage,
    ingest::{
        Ingest, LocalSink, Origin,
        accounts::Dispatcher,
        backfill::{archive::Archive, servers::Surveyor},
        fetcher::{Fetcher, Fetching, Turns},
        resyncs::Resyncs,
        sweeper::sweep_all,
    },
    log::{Log, Mirror, Recovery, Role, Term},
    source::{
        Endpoint, Health, Resume, Sink,
        accounts::{Carriers, Directory, Internet, Web},
        bsync,
        socket::{Consumer, Dialer, Websockets},
    },
    store::StoreError,
};

/// How soon an entry that a crashed process logged and did not apply is finished.
const STRAY_ENTRY_INTERVAL: Duration = Duration::from_secs(1);
const TIDY_INTERVAL: Duration = Duration::from_secs(1);
const TRIM_INTERVAL: Duration = Duration::from_secs(600);

pub struct Sources {
    pub stream: Option<Endpoint>,
    /// To load if the store has no coverage.
    pub archive: Option<Archive>,
    pub cursor: Option<u64>,
    pub stream_timeout: Duration,
    pub resync_grace: Duration,
    /// Where the accounts that have to be fetched are found.
    pub directory: Option<Directory>,
    /// Names the network's servers.
    pub relay: Option<url::Url>,
    /// Whether accounts' servers may have private addresses.
    pub is_private_network: bool,
    pub web: Arc<dyn Web>,
    /// Whether accounts are fetched when they are asked about.
    pub is_on_demand: bool,
    pub dialer: Arc<dyn Dialer>,
    pub labelers: Vec<Endpoint>,
    pub bsync: Option<Arc<dyn bsync::MuteLog>>,
}

impl Sources {
    /// Whether only the accounts that are asked about are held. A backfill is whole only with all of
    /// the stream beside it.
    pub fn keeps_only_wanted(&self) -> bool {
        self.is_on_demand && self.archive.is_none()
    }
}

impl Default for Sources {
    fn default() -> Self {
        Self {
            stream: None,
            archive: None,
            cursor: None,
            stream_timeout: Duration::from_secs(30),
            resync_grace: Duration::from_secs(600),
            directory: None,
            relay: None,
            is_private_network: false,
            web: Arc::new(Internet::default()),
            is_on_demand: false,
            dialer: Arc::new(Websockets),
            labelers: Vec::new(),
            bsync: None,
        }
    }
}

/// The sources, each with its health.
pub struct Watched {
    sources: Sources,
    /// The stream's, if there is one.
    pub fetches: Arc<Health>,
    stream: Option<(Endpoint, Arc<Health>)>,
    labelers: Vec<(Endpoint, Arc<Health>)>,
    bsync: Option<(Arc<dyn bsync::MuteLog>, Arc<Health>)>,
}

impl Watched {
    pub fn new(sources: Sources) -> Self {
        let watched = |endpoint: &Endpoint| {
            (
                endpoint.clone(),
                Arc::new(Health::new(
                    endpoint.to_string(),
                    endpoint.note_name(),
                    endpoint.has_mutes,
                )),
            )
        };
        let stream = sources.stream.as_ref().map(watched);
        let labelers = sources.labelers.iter().map(watched).collect();
        let bsync =
            sources.bsync.as_ref().map(|service| (service.clone(), Arc::new(service.health())));
        let fetches = stream.as_ref().map(|(_, health)| health.clone()).unwrap_or_default();
        Self { sources, fetches, stream, labelers, bsync }
    }

    /// In the order that status lists them.
    pub fn healths(&self) -> Vec<Arc<Health>> {
        let sockets = self.stream.iter().chain(&self.labelers).map(|(_, health)| health);
        sockets.chain(self.bsync.iter().map(|(_, health)| health)).cloned().collect()
    }
}

pub struct Duties {
    pub coverage: Arc<Coverage>,
    pub ingest: Ingest,
    pub watched: Watched,
    pub log_retention: Duration,
    pub max_lag: Duration,
    pub keeps_only_wanted: bool,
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
            self.watched.healths().iter().for_each(|health| health.set_disconnected(None));
            term.ended().await;
        }
    }

    fn fetcher(&self, sink: &Arc<dyn Sink>, carriers: &Arc<Carriers>) -> Option<Fetcher> {
        let Watched { sources, fetches, .. } = &self.watched;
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
            carriers: carriers.clone(),
            health: fetches.clone(),
            keeps_only_wanted: self.keeps_only_wanted,
            long_turns: Default::default(),
        }))
    }

    /// Ends only by failing.
    async fn serve_term(&self, term: &Term) -> Result<()> {
        let Watched { sources, fetches, stream, labelers, bsync } = &self.watched;
        let sink_of = |origin| -> Arc<dyn Sink> {
            Arc::new(LocalSink { ingest: self.ingest.clone(), term: Some(term.clone()), origin })
        };
        let sink = sink_of(Origin::Elsewhere);
        let notes = sink.notes().await?;
        let mut tasks = JoinSet::new();
        let consume = |endpoint: Endpoint, health, cursor| {
            let resume = Resume::new(&endpoint, &notes, cursor);
            let (dialer, timeout) = (sources.dialer.clone(), sources.stream_timeout);
            Consumer::new(endpoint, dialer, resume, sink_of(Origin::Stream), health, timeout)
        };
        let carriers = Arc::new(Carriers::new(
            sources.stream.clone(),
            sources.relay.clone(),
            sources.web.clone(),
        ));
        if stream.is_some() || sources.is_on_demand {
            tasks.spawn(carriers.clone().run((self.max_lag / 2).max(Duration::from_secs(1))));
            let dispatcher = Dispatcher {
                coverage: self.coverage.clone(),
                sink: sink.clone(),
                health: fetches.clone(),
                carriers: carriers.clone(),
                resyncs: Resyncs::new(fetches.clone(), sources.resync_grace),
                fetcher: self.fetcher(&sink, &carriers),
            };
            tasks.spawn(dispatcher.run());
        }
        if let Some((mut endpoint, health)) = stream.clone() {
            if let Some(relay) = sources.relay.clone() {
                let surveyor = Surveyor {
                    relay,
                    is_private_network: sources.is_private_network,
                    web: sources.web.clone(),
                    mirror: self.coverage.mirror.clone(),
                    sink: sink.clone(),
                    stream: health.clone(),
                };
                tasks.spawn(surveyor.run());
            }
            endpoint.can_fetch = sources.directory.is_some();
            tasks.spawn(consume(endpoint, health, sources.cursor).with_carriers(carriers).run());
        }
        for (endpoint, health) in labelers.clone() {
            tasks.spawn(consume(endpoint, health, Some(0)).run());
        }
        if let Some((service, health)) = bsync.clone() {
            tasks.spawn(bsync::follow(service, sink_of(Origin::Stream), health));
        }
        tasks.spawn(trim_log(self.coverage.recovery.clone(), self.log_retention));
        tasks.spawn(sweep(
            self.coverage.recovery.clone(),
            sink.clone(),
            self.coverage.mirror.clone(),
        ));
        tasks.spawn(tidy(self.coverage.recovery.log.clone()));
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
