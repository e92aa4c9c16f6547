//! `serve --backfill`: the writer loads the archive into a store that lacks it, and what was missed after a gap.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use indicatif::ProgressBar;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    coverage::{open_gaps, whole_backfill},
    gate::Gate,
    ingest::{
        Ingest, LocalSink, Tally,
        backfill::archive::{Archive, backfill},
        bulk::logging_progress,
    },
    log::{Mirror, Role},
    source::{
        cursors::backfill_began,
        xrpc::{Refusal, host_of},
    },
};

const LOOK_INTERVAL: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(5);

pub struct Backfill {
    pub archive: Archive,
    pub ingest: Ingest,
    pub gate: Arc<Gate>,
    pub mirror: Arc<Mirror>,
    pub bar: ProgressBar,
    pub data_dir: PathBuf,
    pub role: watch::Receiver<Role>,
}

impl Backfill {
    /// The stream may begin once a stored note says from when on it is needed.
    pub async fn run(self, may_stream: CancellationToken) -> Result<()> {
        let releasing = async {
            while backfill_began(&self.mirror.notes()).is_none() {
                tokio::time::sleep(LOOK_INTERVAL).await;
            }
            may_stream.cancel();
            Ok(())
        };
        tokio::try_join!(releasing, self.load_when_due()).map(drop)
    }

    async fn load_when_due(&self) -> Result<()> {
        let mut role = self.role.clone();
        loop {
            if !self.is_needed() {
                self.bar.finish();
            } else if role.borrow().term().is_some() {
                let outcome = tokio::select! {
                    outcome = logging_progress(&self.bar, self.load()) => outcome,
                    // The next writer goes on from the bookmark.
                    _ = role.wait_for(|role| role.term().is_none()) => Ok(()),
                };
                match outcome {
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
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
    }

    fn is_needed(&self) -> bool {
        let (notes, host) = (self.mirror.notes(), Some(host_of(self.archive.service.url())));
        whole_backfill(&notes, host).is_none() || !open_gaps(&notes, host).is_empty()
    }

    /// A host's bad hour is waited out. A wrong key or a full disk stops an instance that has nothing to serve yet.
    fn may_pass(&self, error: &anyhow::Error) -> bool {
        let is_the_hosts =
            error.downcast_ref().map_or(error.is::<reqwest::Error>(), |refusal: &Refusal| {
                refusal.status.is_server_error()
            });
        is_the_hosts || whole_backfill(&self.mirror.notes(), None).is_some()
    }

    async fn load(&self) -> Result<()> {
        self.bar.reset();
        self.archive.prepare(&self.ingest, &self.data_dir, &self.bar).await?;
        let (sink, mut tally) = (LocalSink::of(self.ingest.clone()), Tally::default());
        backfill(&self.archive, &sink, &self.bar, &mut tally).await?;
        tracing::info!(loaded = tally.loaded, invalid = tally.refused, "the backfill is done");
        Ok(())
    }
}
