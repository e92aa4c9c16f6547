//! On the writer, keeps the gate published, so that no other instance has to scan.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::time::{Instant, sleep};

use super::{chunks, handle::Gate, snapshot::SnapshotFile};
use crate::{
    graph::{Offer, Publication},
    log::{Epoch, Leadership, Mirror, Recovery},
    store::Chunks,
};

const LOOK_INTERVAL: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(30);
/// Bounds how much of the log a new replica has to follow.
pub const REFRESH_INTERVAL: Duration = Duration::from_secs(3600);

pub struct Publisher {
    pub gate: Arc<Gate>,
    pub mirror: Arc<Mirror>,
    pub recovery: Arc<Recovery>,
    pub leadership: Arc<Leadership>,
    pub file: SnapshotFile,
    /// Well within the log's retention, or what is published would lead nowhere.
    pub refresh: Duration,
}

struct Published {
    publication: Publication,
    /// The gate's count of generations, and the store's of the crashes that may have lost chunks.
    as_of: (u64, Epoch),
    time: Instant,
}

impl Publisher {
    pub fn offer(&self, publication: Option<Publication>) {
        let can_publish = self.gate.enabled && self.recovery.log.store().chunks().is_some();
        let offer = Offer { settings: self.file.settings(), publication };
        self.leadership.offer(can_publish.then_some(offer));
    }

    pub async fn run<T>(self) -> T {
        let Some(chunks) = self.recovery.log.store().chunks() else {
            return std::future::pending().await;
        };
        let role = self.leadership.role();
        // The one before the latest stays for those who are still loading it.
        let (mut latest, mut previous): (Option<Published>, Option<Publication>) = (None, None);
        loop {
            sleep(LOOK_INTERVAL).await;
            let is_writer = role.borrow().term().is_some();
            if !is_writer || self.gate.view.load().is_none() {
                // Nobody may adopt a gate that its own maker no longer trusts.
                self.offer(None);
                if let Some(unwanted) = latest.take().filter(|_| is_writer) {
                    chunks::withdraw(chunks, unwanted.publication).await;
                }
                continue;
            }
            match self.publish_if_due(chunks, latest.as_ref()).await {
                Ok(None) => {}
                Ok(Some(published)) => {
                    self.offer(Some(published.publication));
                    let replaced = latest.replace(published).map(|old| old.publication);
                    if let Some(outdated) = std::mem::replace(&mut previous, replaced) {
                        chunks::withdraw(chunks, outdated).await;
                    }
                }
                Err(error) => {
                    tracing::warn!("could not publish the gate, so replicas will scan: {error:#}");
                    self.leadership.offer(None);
                    latest = None;
                    sleep(RETRY).await;
                }
            }
        }
    }

    async fn publish_if_due(
        &self,
        chunks: &dyn Chunks,
        latest: Option<&Published>,
    ) -> Result<Option<Published>> {
        let Ok(whole) = self.recovery.whole().await else { return Ok(None) };
        let as_of = (self.gate.report().generations, whole.epoch);
        let Some(view) = self.gate.view().filter(|_| self.mirror.is_confirmed()) else {
            return Ok(None);
        };
        let is_current = latest.is_some_and(|latest| {
            let is_unchanged = latest.publication.position == view.position();
            latest.as_of == as_of
                && latest.time.elapsed()
                    < if is_unchanged { REFRESH_INTERVAL } else { self.refresh }
        });
        if is_current {
            return Ok(None);
        }
        let publication = chunks::upload(chunks, &self.file, Arc::unwrap_or_clone(view)).await?;
        tracing::info!(position = publication.position, "the gate is published");
        Ok(Some(Published { publication, as_of, time: Instant::now() }))
    }
}
