//! An instance without its edges: the gate, the read and write paths, recovery and the lease.

mod backfill;
mod duties;
mod settings;
mod tasks;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use indicatif::ProgressBar;
use tokio_util::sync::CancellationToken;

use self::{
    backfill::Backfill,
    duties::{Duties, Watched},
    tasks::Tasks,
};
pub use self::{
    duties::Sources,
    settings::{PUBLIC_DIRECTORY, SourceSettings, is_private},
};
use crate::{
    coverage::{Coverage, Setup},
    gate::{GateOptions, GateTasks},
    graph::Did,
    ingest::{Ingest, Policy, accounts::requests, bulk::in_words},
    log::{Leadership, Mirror, Recovery},
    lookup::{Counters, Lookup},
    sieve::Sieve,
    source::Endpoint,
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
    /// The flags by which a command reaches the store.
    pub target: String,
    /// `None` where there is no directory.
    #[cfg(feature = "server")]
    pub handles: Option<Arc<crate::source::accounts::handles::Handles>>,
}

impl NodeOptions {
    /// What `serve` has without flags.
    pub fn usual(data_dir: std::path::PathBuf) -> Self {
        Self {
            address: String::new(),
            gate: GateOptions::usual(data_dir),
            sources: Sources::default(),
            max_lag: Duration::from_secs(300),
            is_strict: true,
            max_store_reads: 512,
            audits_per_second: 20,
            log_retention: Duration::from_secs(86_400),
            authorities: Vec::new(),
            target: String::new(),
            #[cfg(feature = "server")]
            handles: None,
        }
    }
}

/// Dropping it ends its tasks wherever they are.
pub struct Node {
    pub sieve: Sieve,
    pub coverage: Arc<Coverage>,
    pub counters: Arc<Counters>,
    pub ingest: Ingest,
    pub leadership: Arc<Leadership>,
    /// Stopped first, so that requests under way still find everything else running.
    pub(crate) front: Tasks,
    pub(crate) back: Tasks,
}

impl Node {
    pub async fn start(store: Arc<dyn Store>, mut options: NodeOptions) -> Result<Self> {
        let keeps_only_wanted = options.sources.keeps_only_wanted();
        let (archive, is_on_demand) =
            (options.sources.archive.take(), options.sources.is_on_demand);
        let (stream, mirror) = (options.sources.stream.clone(), Arc::<Mirror>::default());
        let has_relay = options.sources.relay.is_some();
        let can_ask = options.sources.directory.is_some() && (stream.is_some() || is_on_demand);
        let speaks_for_an_authority = |labeler: &&Endpoint| {
            options.authorities.iter().any(|did| !labeler.foreign_labelers.contains(did))
        };
        let authoritative = options.sources.labelers.iter().filter(speaks_for_an_authority);
        let authoritative_sources = authoritative.map(Endpoint::note_name).collect();
        let watched = Watched::new(options.sources);
        let fetches = watched.fetches.clone();
        let (sources, reported) = (watched.healths(), watched.healths());
        let states = move || reported.iter().map(|health| health.state()).collect();
        let leadership = Arc::new(Leadership::new(store.clone(), options.address, states));
        let role = leadership.role();
        let (recovery, mut recovery_task) =
            Recovery::new(store.clone(), move || role.borrow().term().is_some());
        let (gate, retention) = (options.gate.clone(), options.log_retention);
        let opening =
            GateTasks::open(recovery.clone(), mirror.clone(), leadership.clone(), gate, retention);
        let (opened, checked) = tokio::join!(opening, async {
            leadership.claim().await;
            recovery_task.settle(FIRST_MENDING).await
        });
        let ((gate, gate_tasks), ()) = (opened?, checked?);
        if let Ok(notes) = recovery.log.notes().await {
            crate::ingest::bulk::tidy(&options.gate.data_dir, &*store, &notes);
        }
        let (ingest, writer) = Ingest::new(
            recovery.clone(),
            Some(gate.clone()),
            Policy { can_ask, keeps_only_wanted },
        );
        let bar = ProgressBar::hidden().with_message("starting");
        let own_load = archive.is_some().then(|| bar.clone());
        let setup = Setup {
            stream,
            max_lag: options.max_lag,
            is_strict: options.is_strict,
            has_relay,
            fetches,
            can_ask,
            authoritative_sources,
            is_on_demand,
            target: options.target,
            own_load: Box::new(move || {
                own_load.as_ref().filter(|bar| !bar.is_finished()).map(in_words)
            }),
        };
        let parts = (gate.clone(), mirror.clone(), recovery.clone());
        let coverage = Arc::new(Coverage::new(parts, leadership.role(), sources, setup));
        let (lookup, auditor) =
            Lookup::new(coverage.clone(), options.max_store_reads, options.authorities);
        let backfill = archive.map(|archive| Backfill {
            archive,
            ingest: ingest.clone(),
            gate: gate.clone(),
            mirror: mirror.clone(),
            bar,
            data_dir: options.gate.data_dir,
            role: leadership.role(),
        });
        let duties = Duties {
            coverage: coverage.clone(),
            ingest: ingest.clone(),
            watched,
            log_retention: options.log_retention,
            max_lag: options.max_lag,
            keeps_only_wanted,
        };

        let (mut front, mut back) = (Tasks::default(), Tasks::default());
        back.spawn_graceful("the gate", gate_tasks.run(back.stop.clone()));
        back.spawn("the write path", async { Ok(writer.run().await?) });
        back.spawn("recovery", async { Ok(recovery_task.run().await?) });
        let competing = leadership.clone();
        back.spawn("the lease", async move { competing.run().await });
        back.spawn("the audit", async move { auditor.run(options.audits_per_second).await });
        let (may_stream, role) = (CancellationToken::new(), leadership.role());
        if is_on_demand || backfill.is_none() {
            may_stream.cancel();
        }
        let counters = lookup.counters.clone();
        let sieve = Sieve::new(lookup, coverage.clone());
        if can_ask {
            front.spawn(
                "the wanted accounts",
                requests::pass_on(sieve.lookup.clone(), ingest.clone()),
            );
        }
        if let Some(backfill) = backfill {
            front.spawn("the backfill", backfill.run(may_stream.clone()));
        }
        front.spawn("reading the sources", async move {
            may_stream.cancelled().await;
            duties.run(role).await
        });
        Ok(Self { sieve, coverage, counters, ingest, leadership, front, back })
    }

    /// Runs until `signal` or a failure, and then shuts down in order.
    pub async fn run_until(mut self, signal: impl Future<Output = ()>) -> Result<()> {
        let outcome = tokio::select! {
            biased;
            error = self.failure() => Err(error),
            () = signal => Ok(()),
        };
        tracing::info!("shutting down");
        if let Err(error) = &outcome {
            self.coverage.stop(format!("{error:#}"));
        }
        let log = self.coverage.recovery.log.clone();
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
        let stopped = self.front.finish().await;
        self.coverage.stop("it has been closed".into());
        let stopped = stopped.and(self.back.finish().await);
        self.leadership.resign().await;
        stopped
    }
}
