//! Looks after accounts' rows: passes on what lookups want, and on the writer hands each row that needs
//! work to the fetcher or the resyncs.

mod patrol;
pub mod requests;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::future::OptionFuture;
use patrol::Patrol;
use tokio::sync::{Notify, mpsc};

use super::{fetcher::Fetcher, resyncs::Resyncs};
use crate::{
    coverage::Coverage,
    graph::{Account, Change, Did, Replacement},
    holdings::Holdings,
    source::{
        Health, Sink,
        accounts::{Carried, Carriers},
    },
    store::{self, Entry, Mark},
};

const INTERVAL: Duration = Duration::from_secs(2);
const ACCOUNTS_AT_ONCE: usize = 256;

fn needs_work(account: &Account) -> bool {
    account.queued.is_some() || matches!(account.replacement, Some(Replacement::Stream(..)))
}

pub struct Dispatcher {
    pub coverage: Arc<Coverage>,
    pub holdings: Holdings,
    pub sink: Arc<dyn Sink>,
    /// The stream's, which a fetch relies on to tell of whatever follows it.
    pub health: Arc<Health>,
    pub carriers: Arc<Carriers>,
    pub resyncs: Resyncs,
    /// `None` where there is nowhere to fetch from.
    pub fetcher: Option<Fetcher>,
}

/// The accounts whose rows are to be looked at, by the log and by the patrol.
#[derive(Default)]
struct Touched {
    /// How far the log has been followed.
    mark: Option<Mark>,
    dids: BTreeSet<Did>,
    /// Has the patrol go through every row.
    rescan: Arc<Notify>,
}

impl Dispatcher {
    /// Returns only if the sink gives up.
    pub async fn run(mut self) -> Result<()> {
        let mut touched = Touched::default();
        let (found, mut patrolled) = mpsc::channel(1);
        let patrol = Patrol {
            coverage: self.coverage.clone(),
            holdings: self.holdings.clone(),
            sink: self.sink.clone(),
            carriers: self.carriers.clone(),
            found,
        };
        let patrolling = patrol.run(touched.rescan.clone());
        let mut positions = self.holdings.mirror.positions();
        let mut tick = tokio::time::interval(INTERVAL.min(self.resyncs.grace).max(INTERVAL / 20));
        tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let dispatching = async {
            loop {
                let has_fetcher = self.fetcher.is_some();
                let mut is_tick = false;
                tokio::select! {
                    _ = tick.tick() => is_tick = true,
                    // Requests wait for fetches, which must then begin as soon as they are logged.
                    Ok(()) = positions.changed(), if has_fetcher => {}
                    Some(dids) = patrolled.recv() => touched.dids.extend(dids),
                    Some(dids) = OptionFuture::from(self.fetcher.as_mut().map(Fetcher::progress)) => {
                        touched.dids.extend(dids?)
                    }
                }
                if self.look(&mut touched).await.is_err() {
                    tokio::time::sleep(INTERVAL / 4).await;
                } else if is_tick {
                    let (queued, _) = self.fetcher.as_ref().map(Fetcher::count).unwrap_or_default();
                    self.resyncs.end_those_due(&*self.sink, queued).await?;
                    if let Some(fetcher) = &mut self.fetcher {
                        self.sink.commit_all(fetcher.displaced()).await?;
                    }
                }
            }
        };
        tokio::select! {
            outcome = dispatching => outcome,
            outcome = patrolling => outcome,
        }
    }

    async fn look(&mut self, touched: &mut Touched) -> store::Result<()> {
        self.follow_log(touched).await?;
        loop {
            let dids = Vec::from_iter(touched.dids.iter().take(ACCOUNTS_AT_ONCE).cloned());
            if dids.is_empty() {
                break;
            }
            let accounts = self.holdings.recovery.read(|rows| rows.accounts(&dids)).await?;
            for (did, account) in dids.iter().zip(&accounts) {
                self.resyncs.update(did, account);
                if let Some(fetcher) = &mut self.fetcher {
                    fetcher.update(did, account);
                }
                touched.dids.remove(did);
            }
        }
        if let Some(fetcher) = &mut self.fetcher {
            if self.health.has_begun() || *self.carriers.now() == Carried::Nothing {
                fetcher.begin_those_due();
            }
            let (queued, failed) = fetcher.count();
            self.health.count_fetches(queued - failed, failed);
        }
        Ok(())
    }

    async fn follow_log(&self, Touched { mark, dids, rescan }: &mut Touched) -> store::Result<()> {
        let log = &self.holdings.recovery.log;
        self.holdings.recovery.whole().await?;
        let head = log.store().head().await?;
        let take_in = |entry: &Entry| {
            for change in &entry.changes {
                // Any that has had an epoch may be one whose work is over.
                if let Change::Account { did, account } = change
                    && (needs_work(account) || account.epoch > 0 || *account == Account::default())
                {
                    dids.insert(did.clone());
                }
            }
            true
        };
        if let Some(mark) = mark
            && log.replay_rows(mark, &head, take_in).await?
        {
            return Ok(());
        }
        *mark = Some(head.mark);
        rescan.notify_one();
        Ok(())
    }
}
