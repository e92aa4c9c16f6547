//! `serve --backfill`: loads the archive into a store that lacks it, and what was missed after a gap.
//! It is no duty of a term, so a load goes on if its instance loses the lease.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use indicatif::ProgressBar;
use tokio::sync::watch;
use tokio_util::sync::DropGuard;

use crate::{
    coverage::{open_gaps, whole_backfill},
    gate::{Gate, GateOptions},
    graph::{Load, Notes, Stage},
    ingest::{
        Ingest, LocalSink, Tally,
        backfill::{
            Start,
            archive::{backfill_in_bulk, plan},
        },
        bulk::{Loader, log_progress},
    },
    log::{Mirror, Role},
    source::xrpc::{Refusal, Remote, host_of},
};

const LOOK_INTERVAL: Duration = Duration::from_millis(200);

const RETRY: Duration = Duration::from_secs(5);

pub struct Archive {
    pub service: Remote,
    pub checks_disk: bool,
    pub has_mutes: bool,
}

pub struct Backfill {
    pub archive: Archive,
    pub ingest: Ingest,
    pub gate: Arc<Gate>,
    pub mirror: Arc<Mirror>,
    pub bar: ProgressBar,
    pub options: GateOptions,
    /// Then lookups are answered meanwhile, so the store is never fenced.
    pub is_on_demand: bool,
    pub role: watch::Receiver<Role>,
}

impl Backfill {
    fn is_covered_by(&self, notes: &Notes) -> bool {
        let host = Some(host_of(self.archive.service.url()));
        whole_backfill(notes, host).is_some() && open_gaps(notes, host).is_empty()
    }

    fn is_needed(&self) -> bool {
        !self.is_covered_by(&self.mirror.notes())
    }

    fn is_writer(&self) -> bool {
        self.role.borrow().term().is_some()
    }

    /// Fences an empty store if the load is ours to do now, so that not one lookup is answered from it.
    pub async fn begin_if_due(&self) -> Result<Option<Loader>> {
        match self.try_to_begin().await {
            Err(error) if self.may_pass(&error) => {
                tracing::warn!("could not begin the backfill; trying again: {error:#}");
                tokio::time::sleep(RETRY).await;
                Ok(None)
            }
            outcome => outcome,
        }
    }

    /// A host's bad hour is waited out. A wrong key or a full disk stops an instance that has nothing to serve yet.
    fn may_pass(&self, error: &anyhow::Error) -> bool {
        let is_the_hosts =
            error.downcast_ref().map_or(error.is::<reqwest::Error>(), |refusal: &Refusal| {
                refusal.status.is_server_error()
            });
        is_the_hosts || whole_backfill(&self.mirror.notes(), None).is_some()
    }

    async fn try_to_begin(&self) -> Result<Option<Loader>> {
        let (service, data_dir) = (&self.archive.service, &self.options.data_dir);
        let (log, notes) = (&self.ingest.recovery.log, self.mirror.notes());
        let is_ours = |load: &Load| {
            Loader::has_part_in(load, log.store(), &plan(service, 0, data_dir.clone()))
        };
        // Only the loader that has begun to write can finish, whoever holds the lease by now. One that
        // falls silent before that is replaced by the writer.
        let is_due = match Load::fence(&notes) {
            Some(load) if is_ours(load) => true,
            Some(load) => {
                self.is_writer()
                    && (log.store().lease_term().is_none()
                        || load.shards.iter().all(|shard| {
                            shard.stage == Stage::Reading && shard.is_silent(log.store().now())
                        }))
            }
            None => self.is_writer(),
        };
        if !self.is_needed() || !is_due {
            return Ok(None);
        }
        self.bar.reset();
        let length = Start::find(service, &notes).await?.events_left(service).await?
            * u64::from(self.archive.checks_disk);
        let plan = plan(service, length, data_dir.clone());
        let may_fill = !self.is_on_demand || Load::fence(&notes).is_some();
        match if may_fill { Loader::filling(&self.ingest, &plan).await? } else { None } {
            Some(loader) => Ok(Some(loader)),
            // It may have waited for another instance's load.
            None if self.is_covered_by(&log.notes().await?) => Ok(None),
            None => {
                let (sink, name) =
                    (LocalSink::of(self.ingest.clone()), log.store().identity().id.to_string());
                Loader::comparing(&sink, &name, &plan).await.map(Some)
            }
        }
    }

    /// `holding_the_stream` is dropped once the stream can no longer spoil an empty store.
    pub async fn run(
        self,
        mut loader: Option<Loader>,
        holding_the_stream: DropGuard,
    ) -> Result<()> {
        let mut holding_the_stream = Some(holding_the_stream);
        loop {
            if loader.is_some()
                || whole_backfill(&self.mirror.notes(), Some(host_of(self.archive.service.url())))
                    .is_some()
            {
                drop(holding_the_stream.take());
            }
            if let Some(loader) = loader.take() {
                match self.load(loader).await {
                    Err(error) if self.may_pass(&error) => {
                        tracing::warn!("the backfill failed; trying again: {error:#}")
                    }
                    outcome => outcome?,
                }
                // Until the gate has shown its end, it would seem to be due again.
                self.gate.catch_up().await;
                if self.is_needed() {
                    tokio::time::sleep(RETRY).await;
                }
            }
            if !self.is_needed() {
                self.bar.finish();
            }
            tokio::time::sleep(LOOK_INTERVAL).await;
            loader = self.begin_if_due().await?;
        }
    }

    async fn load(&self, loader: Loader) -> Result<()> {
        let (sink, bar, mut tally) =
            (LocalSink::of(self.ingest.clone()), &self.bar, Tally::default());
        let Archive { service, has_mutes, .. } = &self.archive;
        let gate = Some(&self.options).filter(|options| options.enabled);
        let view = tokio::select! {
            loaded = backfill_in_bulk((service, *has_mutes), (&loader, &sink), gate, bar, &mut tally) => loaded?,
            never = log_progress(bar) => never,
        };
        tracing::info!(loaded = tally.loaded, invalid = tally.refused, "the backfill is done");
        if let Some(view) = view {
            self.gate.adopt_loaded(view).await;
        }
        Ok(())
    }
}
