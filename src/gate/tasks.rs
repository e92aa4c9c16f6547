//! Starts the tasks behind a gate.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::sync::mpsc;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    adopter::Adopter,
    handle::Gate,
    keeper::{Keeper, KeeperHandle},
    options::GateOptions,
    publisher::{Publisher, REFRESH_INTERVAL},
    rebuilder::{CHURN_FRACTIONS, Rebuilder},
    saver::Saver,
    snapshot::SnapshotFile,
};
use crate::{
    blocking::blocking,
    log::{Leadership, Mirror, Recovery},
};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct GateTasks {
    keeper: Keeper,
    rebuilder: Rebuilder,
    saver: Saver,
    publisher: Publisher,
}

impl GateTasks {
    /// Loads the snapshot if there is one. The gate is not trusted until [`GateTasks::run`] has
    /// brought it up to the log's head.
    pub async fn open(
        recovery: Arc<Recovery>,
        mirror: Arc<Mirror>,
        leadership: Arc<Leadership>,
        options: GateOptions,
        log_retention: Duration,
    ) -> Result<(Arc<Gate>, Self)> {
        let (gate, commands, rebuilds) = Gate::new(options.enabled);
        let (log, store) = (&recovery.log, recovery.log.store());
        let file = SnapshotFile { options: options.clone(), identity: store.identity() };
        let publisher = Publisher {
            gate: gate.clone(),
            mirror: mirror.clone(),
            recovery: recovery.clone(),
            leadership: leadership.clone(),
            file: file.clone(),
            refresh: REFRESH_INTERVAL.min(log_retention / 4),
        };
        // Before the first wait, so that it goes with the first claim to the lease.
        publisher.offer(None);
        let (notes, head) = (log.notes().await?, recovery.head().await?);
        // Otherwise they may claim more than the head holds, and the keeper reads them again.
        if store.entries(head.mark.position + 1, 1).await?.is_empty() {
            mirror.amend_notes(|held| *held = notes);
        }
        let loading = file.clone();
        let view = blocking(move || loading.options.enabled.then(|| loading.load())?).await;

        let (to_saver, requests) = mpsc::unbounded_channel();
        let saved = view.as_ref().map(|view| view.mark);
        let keeper = Keeper::new(
            (gate.clone(), commands),
            (recovery.clone(), mirror.clone()),
            to_saver.clone(),
            options.max_staleness,
            (head.mark, view),
        );
        let handle = KeeperHandle(gate.clone());
        let rebuilder = Rebuilder {
            adopter: Adopter::new(handle.clone(), log.clone(), leadership.role(), file.clone()),
            keeper: handle,
            mirror,
            recovery,
            options,
            requests: rebuilds,
            saver: to_saver,
            churn_fraction: fastrand::usize(CHURN_FRACTIONS),
        };
        let saver = Saver { gate: gate.clone(), file, requests, saved };
        Ok((gate, Self { keeper, rebuilder, saver, publisher }))
    }

    /// Runs until `stop`, and then saves the snapshot.
    pub async fn run(self, stop: CancellationToken) -> Result<()> {
        let Self { keeper, rebuilder, saver, publisher } = self;
        let (handle, options) = (rebuilder.keeper.clone(), &rebuilder.options);
        let interval = POLL_INTERVAL.min(options.max_staleness / 4);
        let polling = async {
            loop {
                tokio::join!(handle.poll(), tokio::time::sleep(interval));
            }
        };
        // A task of its own, so that taking in a large entry holds up none of the others.
        let keeping = AbortOnDropHandle::new(tokio::spawn(keeper.run()));
        tokio::select! {
            kept = keeping => Ok(kept??),
            () = polling => Ok(()),
            () = rebuilder.run() => Ok(()),
            never = publisher.run() => never,
            () = saver.run(stop) => Ok(()),
        }
    }
}
