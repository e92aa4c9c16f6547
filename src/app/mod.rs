//! Wires the tasks of a serving instance together, and supervises them: if one ends, all do, so a
//! dead consumer can't hide behind a live port.

mod duties;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use duties::Duties;
pub use duties::Sources;
use futures_util::future::OptionFuture;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::sync::CancellationToken;

use crate::{
    counts::Counts,
    gate::{GateOptions, Keeper},
    graph::Did,
    history::{History, HistoryOptions},
    http::{self, Access, Api, Latencies, Limits},
    ingest::Ingest,
    log::Leadership,
    lookup::Lookup,
    store::Store,
};

pub struct Options {
    pub access: Access,
    pub limits: Limits,
    /// Where other instances reach this one.
    pub advertise: Option<String>,
    pub gate: GateOptions,
    pub sources: Sources,
    pub max_store_reads: usize,
    pub audits_per_second: u32,
    pub log_retention: Duration,
    /// Labelers whose takedowns void a list.
    pub authorities: Vec<Did>,
    pub counts: bool,
    pub history: Option<HistoryOptions>,
}

/// A running instance.
pub struct Service {
    pub address: SocketAddr,
    pub api: Arc<Api>,
    leadership: Arc<Leadership>,
    /// Stopped first, so that requests under way still find everything else running.
    front: Tasks,
    back: Tasks,
}

#[derive(Default)]
struct Tasks {
    running: JoinSet<Result<()>>,
    stop: CancellationToken,
}

impl Tasks {
    /// For a task that watches `stop` itself, to finish its work first.
    fn spawn_graceful(
        &mut self,
        name: &'static str,
        task: impl Future<Output = Result<()>> + Send + 'static,
    ) {
        self.running.spawn(async move { task.await.with_context(|| format!("{name} failed")) });
    }

    /// For a task that may be dropped at any point.
    fn spawn(
        &mut self,
        name: &'static str,
        task: impl Future<Output = Result<()>> + Send + 'static,
    ) {
        let task = self.stop.clone().run_until_cancelled_owned(task);
        self.spawn_graceful(name, async { task.await.unwrap_or(Ok(())) });
    }

    async fn first_failure(&mut self) -> anyhow::Error {
        match self.running.join_next().await {
            Some(Ok(Err(error))) => error,
            Some(Err(panic)) => panic.into(),
            _ => anyhow!("a task ended unexpectedly"),
        }
    }

    async fn finish(mut self) -> Result<()> {
        self.stop.cancel();
        let mut outcome = Ok(());
        while let Some(joined) = self.running.join_next().await {
            outcome = outcome.and(joined.unwrap_or_else(|panic| Err(panic.into())));
        }
        outcome
    }
}

impl Service {
    pub async fn start(
        store: Arc<dyn Store>,
        listener: TcpListener,
        options: Options,
    ) -> Result<Self> {
        let address = listener.local_addr()?;
        let own_address = (!address.ip().is_unspecified()).then(|| format!("http://{address}"));
        let advertised = options.advertise.or(own_address).unwrap_or_default();
        let leadership = Arc::new(Leadership::new(store.clone(), advertised));
        let (data_dir, has_labels) = (&options.gate.data_dir, options.gate.labels);
        let (counts, counter) =
            options.counts.then(|| Counts::new(store.clone(), data_dir)).unzip();
        let opening =
            options.history.map(|history| History::open(store.clone(), data_dir, history));
        let (history, archivist) = OptionFuture::from(opening).await.transpose()?.unzip();
        let (opened, ()) =
            tokio::join!(Keeper::open(store.clone(), options.gate), leadership.claim());
        let (gate, keeper) = opened?;
        let (ingest, writer) = Ingest::new(store.clone(), Some(gate.clone()));
        let (lookup, auditor) =
            Lookup::new(store.clone(), gate.clone(), options.max_store_reads, options.authorities);
        let duties =
            Duties::new(store.clone(), ingest.clone(), options.sources, options.log_retention);
        let api = Arc::new(Api {
            access: options.access,
            limits: options.limits,
            lookup,
            ingest,
            gate,
            counts,
            history,
            has_labels,
            role: leadership.role(),
            sources: duties.healths(),
            stream_host: duties.stream_host(),
            latencies: Latencies::default(),
            peers: store.is_shared().then(http::forwarding_client).transpose()?,
            store,
        });

        let (mut front, mut back) = (Tasks::default(), Tasks::default());
        back.spawn_graceful("the gate", keeper.run(back.stop.clone()));
        back.spawn("the write path", async { Ok(writer.run().await?) });
        if let Some(counter) = counter {
            front.spawn_graceful("counting", counter.run(api.gate.positions(), front.stop.clone()));
        }
        if let Some(archivist) = archivist {
            back.spawn_graceful("history", archivist.run(api.gate.positions(), back.stop.clone()));
        }
        let competing = leadership.clone();
        back.spawn("the lease", async move { competing.run().await });
        back.spawn("the audit", async move { auditor.run(options.audits_per_second).await });
        front.spawn("reading the sources", duties.run(leadership.role()));
        let serving = http::serve(api.clone(), listener, front.stop.clone());
        front.spawn_graceful("the HTTP server", serving);
        Ok(Self { address, api, leadership, front, back })
    }

    /// Serves until `signal` or a failure, and then shuts down in order.
    pub async fn run_until(mut self, signal: impl Future<Output = ()>) -> Result<()> {
        let outcome = tokio::select! {
            // The write path's failure is the cause of its sources'.
            biased;
            error = self.back.first_failure() => Err(error),
            error = self.front.first_failure() => Err(error),
            () = signal => Ok(()),
        };
        tracing::info!("shutting down");
        let stopped = self.front.finish().await.and(self.back.finish().await);
        self.leadership.resign().await;
        outcome.and(stopped)?;
        Ok(self.api.store.close().await?)
    }
}
