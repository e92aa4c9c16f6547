//! An instance without its edges: the gate, the read and write paths, recovery and the lease.

mod backfill;
mod builder;
mod duties;
mod settings;
mod sources;
mod tasks;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use indicatif::ProgressBar;
use tokio_util::sync::CancellationToken;

use self::{backfill::Backfill, duties::Duties, tasks::Tasks};
pub use self::{
    builder::Builder,
    settings::{Network, Settings},
    sources::{PUBLIC_DIRECTORY, Sources, is_private},
};
use crate::{
    coverage::{Coverage, Setup},
    gate::GateTasks,
    holdings::Holdings,
    ingest::{Ingest, Policy, accounts::requests, bulk},
    log::{Leadership, Mirror, Recovery},
    lookup::{Counters, Lookup},
    sieve::Sieve,
    store::{Location, Store},
};

/// How long a start waits for rows to be restored, before it goes on as not ready.
const FIRST_MENDING: Duration = Duration::from_secs(2);

pub struct NodeOptions {
    pub settings: Settings,
    pub sources: Sources,
    pub data_dir: PathBuf,
    /// Where other instances reach this one; empty if they cannot.
    pub address: String,
    /// The flags by which a command reaches the store.
    pub target: String,
}

impl NodeOptions {
    /// Checks the settings, and sizes the store's memory to them.
    pub fn new(settings: Settings, location: &mut Location) -> Result<Self> {
        let data_dir = location.data_dir.clone();
        settings.gate(data_dir.clone()).validate()?;
        location.is_small = settings.keeps_only_wanted();
        let sources = Sources::named_by(&settings)?;
        Ok(Self { settings, sources, data_dir, address: String::new(), target: location.flags() })
    }
}

/// Dropping it ends its tasks wherever they are.
pub struct Node {
    pub sieve: Sieve,
    pub coverage: Arc<Coverage>,
    pub holdings: Holdings,
    pub counters: Arc<Counters>,
    pub ingest: Ingest,
    pub leadership: Arc<Leadership>,
    /// Stopped first, so that requests under way still find everything else running.
    pub(crate) front: Tasks,
    pub(crate) back: Tasks,
}

impl Node {
    pub async fn start(store: Arc<dyn Store>, options: NodeOptions) -> Result<Self> {
        let NodeOptions { settings, mut sources, data_dir, address, target } = options;
        let healths = sources.healths();
        let reported = healths.all.clone();
        let states = move || reported.iter().map(|health| health.state()).collect();
        let leadership = Arc::new(Leadership::new(store.clone(), address, states));
        let role = leadership.role();
        let (recovery, mut recovery_task) =
            Recovery::new(store.clone(), move || role.borrow().term().is_some());
        let mirror = Arc::<Mirror>::default();
        let opening = GateTasks::open(
            recovery.clone(),
            mirror.clone(),
            leadership.clone(),
            settings.gate(data_dir.clone()),
            settings.log_retention,
        );
        let (opened, settled) = tokio::join!(opening, async {
            leadership.claim().await;
            recovery_task.settle(FIRST_MENDING).await
        });
        let (gate, gate_tasks) = opened?;
        settled?;
        if let Ok(notes) = recovery.log.notes().await {
            bulk::tidy(&data_dir, &*store, &notes);
        }
        let holdings = Holdings { gate, mirror, recovery, role: leadership.role() };

        let can_ask =
            sources.directory.is_some() && (sources.stream.is_some() || settings.on_demand);
        let policy = Policy { can_ask, keeps_only_wanted: settings.keeps_only_wanted() };
        let (ingest, writer) =
            Ingest::new(holdings.recovery.clone(), Some(holdings.gate.clone()), policy);
        let bar = ProgressBar::hidden().with_message("starting");
        let own_load = settings.backfill.then(|| bar.clone());
        let setup = Setup {
            stream: sources.stream.clone(),
            max_lag: settings.max_lag,
            is_strict: settings.strict,
            has_relay: sources.relay.is_some(),
            fetches: healths.stream.clone(),
            can_ask,
            authoritative_sources: sources.authoritative(),
            is_on_demand: settings.on_demand,
            heals_gaps: settings.backfill,
            target,
            own_load: Box::new(move || {
                own_load.as_ref().filter(|bar| !bar.is_finished()).map(bulk::in_words)
            }),
        };
        let coverage = Arc::new(Coverage::new(holdings.clone(), healths.all.clone(), setup));
        let (lookup, auditor) = Lookup::new(
            coverage.clone(),
            holdings.clone(),
            settings.max_store_reads as usize,
            sources.authorities.clone(),
        );
        let counters = lookup.counters.clone();
        let sieve = Sieve::new(lookup, coverage.clone());

        let (mut front, mut back) = (Tasks::default(), Tasks::default());
        back.spawn_graceful("the gate", gate_tasks.run(back.stop.clone()));
        back.spawn("the write path", async { Ok(writer.run().await?) });
        back.spawn("recovery", async { Ok(recovery_task.run().await?) });
        let competing = leadership.clone();
        back.spawn("the lease", async move { competing.run().await });
        back.spawn("the audit", auditor.run(settings.audit_rate));
        if can_ask {
            front.spawn(
                "the wanted accounts",
                requests::pass_on(sieve.lookup.clone(), ingest.clone()),
            );
        }
        let may_stream = CancellationToken::new();
        if settings.on_demand || !settings.backfill {
            may_stream.cancel();
        }
        if let Some(archive) = sources.archive.take() {
            let Holdings { gate, mirror, role, .. } = holdings.clone();
            let backfill =
                Backfill { archive, ingest: ingest.clone(), gate, mirror, bar, data_dir, role };
            front.spawn("the backfill", backfill.run(may_stream.clone()));
        }
        let duties = Duties {
            settings,
            sources,
            healths,
            coverage: coverage.clone(),
            holdings: holdings.clone(),
            ingest: ingest.clone(),
        };
        let role = leadership.role();
        front.spawn("reading the sources", async move {
            may_stream.cancelled().await;
            duties.run(role).await
        });
        Ok(Self { sieve, coverage, holdings, counters, ingest, leadership, front, back })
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
        let log = self.holdings.recovery.log.clone();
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
