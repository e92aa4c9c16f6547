//! Goes through every account's row: once for each writer, and on demand again after a gap and from time
//! to time. It reads the store, so it holds up no lookup.

use std::{collections::BinaryHeap, sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::TryStreamExt;
use tokio::{
    sync::{Notify, mpsc},
    time::{Instant, sleep, timeout},
};

use super::needs_work;
use crate::{
    coverage::Coverage,
    graph::{Account, Conditions, Did, Epoch, Event, Micros, Standing},
    holdings::Holdings,
    source::{
        Sink,
        accounts::{Carried, Carriers},
    },
    store::{Row, Table, scan_table},
};

/// An account that nobody has asked about for this long is dropped.
const IDLE_LIFE: Duration = Duration::from_secs(30 * 86_400);
const ROUND_INTERVAL: Duration = Duration::from_secs(600);
/// Streams lose events without a sign. So one account is read again this often, the longest unread first.
const REREAD_INTERVAL: Duration = Duration::from_secs(1);
const REREADS_A_ROUND: usize = 600;
/// None is read again sooner than this.
const REREAD_AGE: Duration = Duration::from_secs(3600);
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// Few, so that a page's own requests are not held up behind them.
const EVENTS_PER_BATCH: usize = 1000;

/// When each was last read.
type Unread = (Micros, Did, Epoch);

pub struct Patrol {
    pub coverage: Arc<Coverage>,
    pub holdings: Holdings,
    pub sink: Arc<dyn Sink>,
    pub carriers: Arc<Carriers>,
    /// Takes the accounts that need work.
    pub found: mpsc::Sender<Vec<Did>>,
}

impl Patrol {
    pub async fn run(self, rescan: Arc<Notify>) -> Result<()> {
        rescan.notified().await;
        loop {
            let (conditions, began) = (self.coverage.conditions(), Instant::now());
            if !self.holdings.mirror.is_confirmed() {
                // Its notes may not be the store's.
                sleep(LOOK_INTERVAL).await;
                continue;
            }
            let carried = self.carriers.now();
            let mut unread = match self.round(&conditions, &carried).await {
                Ok(unread) => unread.into_iter(),
                Err(error) => {
                    tracing::debug!("could not go through the accounts: {error:#}");
                    sleep(Duration::from_secs(1)).await;
                    continue;
                }
            };
            let is_due = || {
                let on_demand = self.coverage.conditions().on_demand;
                let now = self.carriers.now();
                let has_other_carriers = !Arc::ptr_eq(&now, &carried) && *now != Carried::Unknown;
                on_demand != conditions.on_demand
                    || on_demand.is_some()
                        && (has_other_carriers || began.elapsed() >= ROUND_INTERVAL)
            };
            let mut last_read = Instant::now();
            while !is_due() && timeout(LOOK_INTERVAL, rescan.notified()).await.is_err() {
                if last_read.elapsed() >= REREAD_INTERVAL
                    && let Some((_, did, epoch)) = unread.next()
                {
                    last_read = Instant::now();
                    self.sink.commit(vec![Event::Queue { did, epoch }]).await?;
                }
            }
        }
    }

    /// Returns the accounts to read again, the longest unread first.
    async fn round(&self, conditions: &Conditions, carried: &Carried) -> Result<Vec<Unread>> {
        let mut unread = BinaryHeap::new();
        let whole = self.holdings.recovery.whole().await?;
        let mut pages = scan_table(&**whole.rows, Table::Accounts);
        while let Some(rows) = pages.try_next().await? {
            let (mut found, mut events) = (Vec::new(), Vec::new());
            for row in rows {
                let Row::Account(did, account) = row else { continue };
                events.extend(upkeep(&did, &account, conditions, carried));
                let is_good = account.queued.is_none()
                    && !account.visit.is_uncarried
                    && !account.wanted.is_empty();
                if is_good
                    && conditions.on_demand.is_some()
                    && account.visit.time.plus(REREAD_AGE) <= conditions.now
                {
                    unread.push((account.visit.time, did.clone(), account.epoch));
                    if unread.len() > REREADS_A_ROUND {
                        unread.pop();
                    }
                }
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
        whole.confirm().await?;
        Ok(unread.into_sorted_vec())
    }
}

fn upkeep(
    did: &Did,
    account: &Account,
    conditions: &Conditions,
    carried: &Carried,
) -> Option<Event> {
    if conditions.on_demand.is_none() || account.wanted.is_empty() {
        return None;
    }
    if account.asked.plus(IDLE_LIFE) < conditions.now {
        return Some(Event::Forget { did: did.clone(), asked: account.asked });
    }
    let is_doubtful =
        has_missed_a_gap(account, conditions) || is_no_longer_carried(account, carried);
    is_doubtful.then(|| Event::Doubt { did: did.clone() })
}

fn is_no_longer_carried(account: &Account, carried: &Carried) -> bool {
    if account.visit.is_uncarried || account.has_failed() || *carried == Carried::Unknown {
        return false;
    }
    let server = account.visit.server.as_ref().and_then(|server| server.parse().ok());
    account.doubted.is_empty() && server.is_some_and(|server| !carried.includes(&server))
}

/// Whether the stream has had a gap since its last fetch, and no other is on its way.
pub fn has_missed_a_gap(account: &Account, conditions: &Conditions) -> bool {
    let is_on_its_way = account.queued.is_some() && !account.has_failed();
    Standing::of(account).predates_a_gap(conditions) && !is_on_its_way
}
