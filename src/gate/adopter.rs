//! Gets a generation that was built elsewhere, to spare a scan.
//!
//! Only one that a running writer vouches for is taken. Rows may have been loaded directly while
//! every instance was stopped, and deleting the snapshots must then be enough to cause a scan.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::{
    sync::{Mutex, watch},
    time::Instant,
};

use super::{
    chunks, generations::Generations, keeper::KeeperHandle, snapshot::SnapshotFile, view::View,
};
use crate::{
    graph::Publication,
    log::{Log, Role},
    store::{Patience, retry},
};

/// How long after a start a writer may yet turn up, as when a whole fleet starts at once.
const ELECTION: Duration = Duration::from_millis(2500);

pub enum Sought {
    Adopted,
    /// The writer is building or publishing one.
    Promised,
    Nothing,
}

pub struct Adopter {
    keeper: KeeperHandle,
    log: Log,
    role: watch::Receiver<Role>,
    file: SnapshotFile,
    began: Instant,
    /// The last publication that was tried, and whether it was adopted.
    tried: Option<(u64, bool)>,
}

impl Adopter {
    pub fn new(
        keeper: KeeperHandle,
        log: Log,
        role: watch::Receiver<Role>,
        file: SnapshotFile,
    ) -> Self {
        Self { keeper, log, role, file, began: Instant::now(), tried: None }
    }

    pub async fn seek(&mut self) -> Sought {
        let churn = self.keeper.0.view.load().as_ref().map(|view| view.churn() as u64);
        let role = self.role.borrow().clone();
        let offer = match role {
            Role::Reader(Some((lease, _))) => lease.offer,
            Role::Reader(None) if self.began.elapsed() < ELECTION => return Sought::Promised,
            _ => None,
        };
        let Some(offer) = offer.filter(|offer| offer.settings == self.file.settings()) else {
            return Sought::Nothing;
        };
        let is_fresher = |offered: &Publication| churn.is_none_or(|ours| 2 * offered.churn < ours);
        match (offer.publication.filter(is_fresher), self.tried) {
            (None, _) => Sought::Promised,
            (Some(offered), Some((id, was_adopted))) if id == offered.id => {
                if was_adopted && churn.is_some() { Sought::Promised } else { Sought::Nothing }
            }
            (Some(offered), _) => self.fetch(offered).await,
        }
    }

    async fn fetch(&mut self, publication: Publication) -> Sought {
        let Some(chunks) = self.log.store().chunks() else { return Sought::Nothing };
        let sought = self.adopt(chunks::download(chunks, &self.file, publication).await).await;
        self.tried = Some((publication.id, matches!(sought, Sought::Adopted)));
        sought
    }

    async fn adopt(&self, view: Result<View>) -> Sought {
        let adopting = async {
            let view = view?;
            let candidate = Mutex::new(Generations::new(view.hasher, view.mark, Some(view)));
            // Most of the way here, since the keeper confirms nothing while it does the rest.
            let catch_up = || async {
                let head = self.log.store().head().await?;
                candidate.lock().await.catch_up(&self.log, &head).await
            };
            ensure!(retry(Patience::SHORT, catch_up).await?, "the log no longer leads from it");
            ensure!(
                self.keeper.adopt(candidate.into_inner()).await,
                "the log could not be followed from it"
            );
            Ok(())
        };
        match adopting.await {
            Ok(()) => Sought::Adopted,
            Err(error) => {
                tracing::warn!(
                    "the published gate is not used, and the store is scanned: {error:#}"
                );
                Sought::Nothing
            }
        }
    }
}
