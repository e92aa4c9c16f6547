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
        fetcher::{Fetcher, Fetching, Means},
        resyncs::Resyncs,
        sweeper::sweep_all,
    },
    log::{Log, Mirror, Recovery, Role, Term},
    source::{
        Endpoint, Health, Protocol, Resume, Sink,
        accounts::{Directory, Internet, Place, Web},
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
    /// Names the network's servers, and whether it is private and may name private ones.
    pub relay: Option<(url::Url, bool)>,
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
        Self { sources, stream, labelers, bsync }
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

    /// Ends only by failing.
    async fn serve_term(&self, term: &Term) -> Result<()> {
        let Watched { sources, stream, labelers, bsync } = &self.watched;
        let sink_of = |origin| -> Arc<dyn Sink> {
            Arc::new(LocalSink { ingest: self.ingest.clone(), term: Some(term.clone()), origin })
        };
        let sink = sink_of(Origin::Elsewhere);
        let notes = sink.notes().await?;
        let mut tasks = JoinSet::new();
        let consume = |endpoint: Endpoint, health, cursor| {
            let resume = Resume::new(&endpoint, &notes, cursor);
            let (dialer, timeout) = (sources.dialer.clone(), sources.stream_timeout);
            Consumer::new(endpoint, dialer, resume, sink_of(Origin::Stream), health, timeout).run()
        };
        if let Some((mut endpoint, health)) = stream.clone() {
            endpoint.can_fetch = sources.directory.is_some();
            let may_be_pds = sources.is_on_demand && endpoint.protocol == Protocol::Firehose;
            let followed =
                (may_be_pds && sources.dialer.is_pds(&endpoint).await).then(|| endpoint.service());
            let fetcher = sources.directory.clone().map(|directory| {
                let rejections = health.clone();
                let fetching = Fetching {
                    directory,
                    sink: sink.clone(),
                    has_mutes: endpoint.has_mutes,
                    on_refusal: Box::new(move |cause| rejections.reject(cause)),
                };
                Fetcher::new(Means {
                    fetching,
                    web: sources.web.clone(),
                    coverage: self.coverage.clone(),
                    health: health.clone(),
                    keeps_only_wanted: self.keeps_only_wanted,
                    followed,
                })
            });
            let dispatcher = Dispatcher {
                coverage: self.coverage.clone(),
                sink: sink.clone(),
                health: health.clone(),
                resyncs: Resyncs::new(health.clone(), sources.resync_grace),
                fetcher,
            };
            tasks.spawn(dispatcher.run());
            if let Some((url, is_private)) = sources.relay.clone() {
                let (relay, web, mirror) = (
                    Place { url, may_be_private: true },
                    sources.web.clone(),
                    self.coverage.mirror.clone(),
                );
                tasks.spawn(
                    Surveyor {
                        relay,
                        is_private,
                        web,
                        mirror,
                        sink: sink.clone(),
                        stream: health.clone(),
                    }
                    .run(),
                );
            }
            tasks.spawn(consume(endpoint, health, sources.cursor));
        }
        for (endpoint, health) in labelers.clone() {
            tasks.spawn(consume(endpoint, health, Some(0)));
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
