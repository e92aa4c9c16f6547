//! An instance without its edges: the gate, the read and write paths, recovery and the lease.

mod backfill;
mod duties;
mod tasks;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio_util::sync::CancellationToken;

pub use self::{backfill::Archive, duties::Sources};
use self::{
    backfill::Backfill,
    duties::{Duties, Watched},
    tasks::Tasks,
};
use crate::{
    gate::{Gate, GateOptions, GateTasks},
    graph::Did,
    ingest::Ingest,
    log::{Leadership, Recovery},
    lookup::{Coverage, Lookup},
    sieve::Sieve,
    store::Store,
};

/// How long a start waits for rows to be restored, before it goes on as not ready.
const FIRST_MENDING: Duration = Duration::from_secs(2);

pub struct NodeOptions {
    /// Where other instances reach this one; empty if they cannot.
    pub address: String,
    pub gate: GateOptions,
    pub sources: Sources,
    /// Beyond this the stream counts as behind.
    pub max_lag: Duration,
    /// Whether an answer that may be incomplete is refused.
    pub is_strict: bool,
    pub max_store_reads: usize,
    pub audits_per_second: u32,
    pub log_retention: Duration,
    /// Labelers whose takedowns void a list.
    pub authorities: Vec<Did>,
}

/// Dropping it ends its tasks wherever they are.
pub struct Node {
    pub gate: Arc<Gate>,
    pub lookup: Arc<Lookup>,
    pub ingest: Ingest,
    pub recovery: Arc<Recovery>,
    pub leadership: Arc<Leadership>,
    coverage: Arc<Coverage>,
    is_strict: bool,
    /// Stopped first, so that requests under way still find everything else running.
    pub(crate) front: Tasks,
    pub(crate) back: Tasks,
}

impl Node {
    pub async fn start(store: Arc<dyn Store>, mut options: NodeOptions) -> Result<Self> {
        let archive = options.sources.archive.take();
        let stream_host = options.sources.stream.as_ref().map(|stream| stream.host().into());
        let watched = Watched::new(options.sources);
        let (sources, reported) = (watched.healths(), watched.healths());
        let states = move || reported.iter().map(|health| health.state()).collect();
        let leadership = Arc::new(Leadership::new(store.clone(), options.address, states));
        let role = leadership.role();
        let (recovery, mut recovery_task) =
            Recovery::new(store.clone(), move || role.borrow().term().is_some());
        let (gate, retention) = (options.gate.clone(), options.log_retention);
        let opening = GateTasks::open(recovery.clone(), leadership.clone(), gate, retention);
        let (opened, checked) = tokio::join!(opening, async {
            leadership.claim().await;
            recovery_task.settle(FIRST_MENDING).await
        });
        let ((gate, gate_tasks), ()) = (opened?, checked?);
        let (ingest, writer) = Ingest::new(recovery.clone(), Some(gate.clone()));
        let (lookup, auditor) = Lookup::new(
            recovery.clone(),
            gate.clone(),
            options.max_store_reads,
            options.authorities,
        );
        let coverage = Arc::new(Coverage::new(
            gate.clone(),
            leadership.role(),
            sources,
            stream_host,
            options.max_lag,
        ));
        let backfill = archive.map(|archive| Backfill {
            archive,
            ingest: ingest.clone(),
            gate: gate.clone(),
            options: options.gate,
            role: leadership.role(),
        });
        let duties = Duties {
            recovery: recovery.clone(),
            ingest: ingest.clone(),
            gate: gate.clone(),
            watched,
            log_retention: options.log_retention,
        };

        let (mut front, mut back) = (Tasks::default(), Tasks::default());
        back.spawn_graceful("the gate", gate_tasks.run(back.stop.clone()));
        back.spawn("the write path", async { Ok(writer.run().await?) });
        back.spawn("recovery", async { Ok(recovery_task.run().await?) });
        let competing = leadership.clone();
        back.spawn("the lease", async move { competing.run().await });
        let watching = coverage.clone();
        back.spawn("watching the lag", async move { watching.run().await });
        back.spawn("the audit", async move { auditor.run(options.audits_per_second).await });
        let (may_stream, role) = (CancellationToken::new(), leadership.role());
        let holding_the_stream = may_stream.clone().drop_guard();
        if let Some(backfill) = backfill {
            let loader = backfill.begin_if_due().await.context("could not begin the backfill")?;
            gate.catch_up().await;
            front.spawn("the backfill", backfill.run(loader, holding_the_stream));
        }
        front.spawn("reading the sources", async move {
            may_stream.cancelled().await;
            duties.run(role).await
        });
        let lookup = Arc::new(lookup);
        Ok(Self {
            gate,
            lookup,
            ingest,
            recovery,
            leadership,
            coverage,
            is_strict: options.is_strict,
            front,
            back,
        })
    }

    /// A sieve that leaves the node's tasks to the node.
    pub fn sieve(&self) -> Sieve {
        let Self { lookup, gate, recovery, coverage, is_strict, .. } = self;
        let (lookup, gate, recovery, coverage) =
            (lookup.clone(), gate.clone(), recovery.clone(), coverage.clone());
        Sieve { lookup, gate, recovery, coverage, is_strict: *is_strict, running: None }
    }

    /// Runs until `signal` or a failure, and then shuts down in order.
    pub async fn run_until(mut self, signal: impl Future<Output = ()>) -> Result<()> {
        let outcome = tokio::select! {
            biased;
            error = self.failure() => Err(error),
            () = signal => Ok(()),
        };
        tracing::info!("shutting down");
        let log = self.recovery.log.clone();
        outcome.and(self.stop().await)?;
        Ok(log.store().close().await?)
    }

    /// Returns when a task fails.
    pub async fn failure(&mut self) -> anyhow::Error {
        tokio::select! {
            // The write path's failure is the cause of its sources'.
            biased;
            error = self.back.first_failure() => error,
            error = self.front.first_failure() => error,
        }
    }

    /// Shuts down in order, and hands the lease over.
    pub async fn stop(self) -> Result<()> {
        let stopped = self.front.finish().await.and(self.back.finish().await);
        self.leadership.resign().await;
        stopped
    }
}
