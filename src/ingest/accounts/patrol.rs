//! Goes through every account's row: once for each writer, and on demand again after a gap and from time
//! to time. It reads the store, so it holds up no lookup.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::TryStreamExt;
use tokio::{
    sync::{Notify, mpsc},
    time::{Instant, sleep, timeout},
};

use super::needs_work;
use crate::{
    coverage::Coverage,
    graph::{Account, Conditions, Did, Event, Standing},
    source::Sink,
    store::{Row, Table, scan_table},
};

/// An account that nobody has asked about for this long is dropped.
const IDLE_LIFE: Duration = Duration::from_secs(30 * 86_400);
const ROUND_INTERVAL: Duration = Duration::from_secs(600);
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// Few, so that a page's own requests are not held up behind them.
const EVENTS_PER_BATCH: usize = 1000;

pub struct Patrol {
    pub coverage: Arc<Coverage>,
    pub sink: Arc<dyn Sink>,
    /// Takes the accounts that need work.
    pub found: mpsc::Sender<Vec<Did>>,
}

impl Patrol {
    pub async fn run(self, rescan: Arc<Notify>) -> Result<()> {
        rescan.notified().await;
        loop {
            let (conditions, began) = (self.coverage.conditions(), Instant::now());
            if !self.coverage.mirror.is_confirmed() {
                // Its notes may not be the store's.
                sleep(LOOK_INTERVAL).await;
                continue;
            }
            if let Err(error) = self.round(&conditions).await {
                tracing::debug!("could not go through the accounts: {error:#}");
                sleep(Duration::from_secs(1)).await;
                continue;
            }
            let is_due = || {
                let on_demand = self.coverage.conditions().on_demand;
                on_demand != conditions.on_demand
                    || on_demand.is_some() && began.elapsed() >= ROUND_INTERVAL
            };
            while !is_due() && timeout(LOOK_INTERVAL, rescan.notified()).await.is_err() {}
        }
    }

    async fn round(&self, conditions: &Conditions) -> Result<()> {
        let whole = self.coverage.recovery.whole().await?;
        let mut pages = scan_table(&**whole.rows, Table::Accounts);
        while let Some(rows) = pages.try_next().await? {
            let (mut found, mut events) = (Vec::new(), Vec::new());
            for row in rows {
                let Row::Account(did, account) = row else { continue };
                events.extend(upkeep(&did, &account, conditions));
                if needs_work(&account) {
                    found.push(did);
                }
            }
            for events in events.chunks(EVENTS_PER_BATCH) {
                self.sink.commit(events.to_vec()).await?;
            }
            if !found.is_empty() {
                self.found.send(found).await?;
            }
        }
        Ok(whole.confirm().await?)
    }
}

fn upkeep(did: &Did, account: &Account, conditions: &Conditions) -> Option<Event> {
    if conditions.on_demand.is_none() || account.wanted.is_empty() {
        return None;
    }
    if account.asked.plus(IDLE_LIFE) < conditions.now {
        return Some(Event::Forget { did: did.clone(), asked: account.asked });
    }
    has_missed_a_gap(account, conditions).then(|| Event::Doubt { did: did.clone() })
}

/// Whether the stream has had a gap since its last fetch, and no other is on its way.
pub fn has_missed_a_gap(account: &Account, conditions: &Conditions) -> bool {
    let is_on_its_way = account.queued.is_some() && !account.has_failed();
    Standing::of(account).predates_a_gap(conditions) && !is_on_its_way
}
