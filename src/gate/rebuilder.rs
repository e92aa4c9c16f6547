//! Decides when a new generation is due, and sees its scan through to the swap.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{sync::mpsc, time::timeout};

use super::{
    adopter::{Adopter, Sought},
    build::Build,
    found::Scanned,
    handle::Waiter,
    keeper::KeeperHandle,
    layers::Live,
    options::{GateOptions, Seal},
    saver::Request,
};
use crate::{
    log::{Epoch, Mirror, Recovery},
    store::{Patience, StoreError, retry},
};

const LOOK_INTERVAL: Duration = Duration::from_millis(100);
const SCAN_RETRY: Duration = Duration::from_secs(5);
/// A rebuild is due once inserts and deletes reach this, and a share of the base.
const LEAST_CHURN: usize = 80_000;
/// Each instance draws its own fraction, or replicas would all scan the store at the same moment.
pub const CHURN_FRACTIONS: std::ops::Range<usize> = 64..128;
/// During a load a new base is soon out of date, so it waits until the live layers, which take over
/// twice the bits for a key, hold this much of it.
const LOAD_FRACTION: usize = 5;
const CALM_AFTER_LOAD: Duration = Duration::from_secs(3);

pub struct Rebuilder {
    pub keeper: KeeperHandle,
    pub mirror: Arc<Mirror>,
    pub recovery: Arc<Recovery>,
    pub options: GateOptions,
    pub requests: mpsc::Receiver<Waiter>,
    pub saver: mpsc::UnboundedSender<Request>,
    pub churn_fraction: usize,
    pub adopter: Adopter,
}

impl Rebuilder {
    pub async fn run(mut self) {
        // Those who asked wait for a scan that starts after they did.
        let mut waiting = Vec::new();
        loop {
            while let Ok(waiter) = self.requests.try_recv() {
                waiting.push(waiter);
            }
            if waiting.is_empty() && !self.must_scan().await {
                waiting.extend(timeout(LOOK_INTERVAL, self.requests.recv()).await.ok().flatten());
                continue;
            }
            match self.rebuild(!waiting.is_empty()).await {
                Ok(true) => _ = self.saver.send(Request::Save(std::mem::take(&mut waiting))),
                Ok(false) => {}
                Err(error) => {
                    tracing::error!("the scan failed and will be tried again: {error:#}");
                    waiting.drain(..).for_each(|waiter| _ = waiter.send(Err(format!("{error:#}"))));
                    waiting.extend(timeout(SCAN_RETRY, self.requests.recv()).await.ok().flatten());
                }
            }
        }
    }

    /// Whether a generation is due, and none can be had from elsewhere.
    async fn must_scan(&mut self) -> bool {
        if !self.options.enabled || !self.is_worn() || self.recovery.whole().await.is_err() {
            return false;
        }
        if self.keeper.0.report().needs_scan {
            return true;
        }
        matches!(self.adopter.seek().await, Sought::Nothing)
    }

    fn is_worn(&self) -> bool {
        let gate = &self.keeper.0;
        let Some(view) = gate.view.load_full() else { return !gate.report().awaits_snapshot };
        let fraction = if self.is_following_a_load() { LOAD_FRACTION } else { self.churn_fraction };
        view.churn() >= LEAST_CHURN.max(view.base_keys / fraction)
    }

    fn is_following_a_load(&self) -> bool {
        self.keeper.0.report().last_load.is_some_and(|time| time.elapsed() < CALM_AFTER_LOAD)
    }

    /// False if the gate started over meanwhile, or rows went missing.
    async fn rebuild(&self, is_asked_for: bool) -> Result<bool> {
        let (gate, options) = (&self.keeper.0, self.options.clone());
        let current = gate.view.load_full().map(|view| view.size());
        let whole = retry(Patience::ENDLESS, || self.recovery.whole()).await?;
        let build = Build {
            store: whole.rows.clone(),
            progress: Arc::default(),
            force_seal: is_asked_for || current.is_some_and(|size| size.sealed_bytes > 0),
            // At low priority it would never catch up with a load.
            in_background: current.is_some() && !self.is_following_a_load(),
            options,
        };
        gate.report().scan = build.progress.clone();
        // Whether the base will be sealed is not known yet, so take the stricter budget.
        let rate = self.options.rate(self.options.seal == Seal::Auto);
        let ticket =
            self.keeper.begin_scan(Live::new(current.map_or(0, |size| size.keys), rate)).await;
        let scanned = tokio::select! {
            scanned = self.scan(build, whole.epoch) => scanned,
            _ = ticket => Ok(None),
        };
        match scanned {
            Ok(scanned) => Ok(self.keeper.end_scan(scanned).await),
            Err(error) => {
                self.keeper.end_scan(None).await;
                Err(error)
            }
        }
    }

    /// `None` if rows went missing meanwhile.
    async fn scan(&self, build: Build, epoch: Epoch) -> Result<Option<Scanned>> {
        let scanned = build.run().await?;
        // However long the store is away now, the finished scan is kept.
        let is_whole = retry(Patience::ENDLESS, || self.overtake()).await? == epoch;
        Ok(is_whole.then_some(scanned))
    }

    /// A scan can miss both halves of an entry that replaces one record with another. So every
    /// entry whose rows it may have met is taken in before its result is used.
    async fn overtake(&self) -> Result<Epoch, StoreError> {
        let reach = self.recovery.log.reach_of_rows().await?;
        self.recovery.suspect();
        let epoch = self.recovery.whole().await?.epoch;
        self.keeper.poll().await;
        self.mirror.reached(reach).await;
        Ok(epoch)
    }
}
