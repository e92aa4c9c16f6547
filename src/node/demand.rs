//! The tasks of an instance that fetches accounts on demand.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::time::{Instant, sleep};

use crate::{
    coverage::Coverage,
    graph::{Did, Event, Fetch, Micros, Step},
    ingest::Ingest,
};

/// An account that nobody has asked about for this long is dropped.
const IDLE_LIFE: Duration = Duration::from_secs(30 * 86_400);
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
const ROUND_INTERVAL: Duration = Duration::from_secs(600);
/// Few, so that a page's own wishes are not held up behind them.
const STEPS_PER_BATCH: usize = 1000;

/// An event is several times the size of its step, so they are made a batch at a time.
async fn submit(ingest: &Ingest, steps: &[(Did, Step)]) -> bool {
    for steps in steps.chunks(STEPS_PER_BATCH) {
        let events = steps.iter().cloned().map(|(did, step)| Event::Hold { did, step }).collect();
        if let Err(error) = ingest.submit(Arc::new(events), None).await {
            tracing::warn!(%error, "could not store which accounts are wanted");
            sleep(Duration::from_secs(1)).await;
            return false;
        }
    }
    true
}

/// Stores what this instance's lookups have wished for. A wish that is lost is made again by the next.
pub async fn pass_on_wishes(coverage: Arc<Coverage>, ingest: Ingest) -> Result<()> {
    loop {
        let mut wishes = Vec::from_iter(coverage.wishes.take().await);
        wishes.sort_by_key(|(_, (_, fetch))| *fetch != Fetch::Awaited);
        let (asked, gaps) = (Micros::now(), coverage.verdict().by_account.unwrap_or_default());
        let want = |(did, (parts, fetch))| (did, Step::Want { parts, asked, fetch, gaps });
        let steps = Vec::from_iter(wishes.into_iter().map(want));
        // Nobody repeats an announcement, so a store that stumbles gets another try.
        if !submit(&ingest, &steps).await {
            submit(&ingest, &steps).await;
        }
    }
}

/// Keeps the set of known accounts in memory while it is needed. On the writer, it also has them
/// fetched again after a gap, and drops those that nobody asks about.
pub async fn look_after_accounts(coverage: Arc<Coverage>, ingest: Ingest) -> Result<()> {
    let (mirror, mut last_round) = (&coverage.mirror, None::<(crate::graph::Gaps, Instant)>);
    loop {
        match coverage.verdict().by_account {
            None => mirror.known.forget(),
            Some(_) if mirror.known.with(|_| ()).is_none() => {
                if let Err(error) =
                    mirror.known.scan(&coverage.recovery, || mirror.position()).await
                {
                    mirror.known.forget();
                    tracing::debug!(%error, "could not read which accounts are known");
                }
            }
            Some(gaps) => {
                let is_due = last_round
                    .is_none_or(|(last, at)| last != gaps || at.elapsed() >= ROUND_INTERVAL);
                if is_due
                    && mirror.is_confirmed()
                    && coverage.role.borrow().term().is_some()
                    && submit(&ingest, &round(&coverage, gaps)).await
                {
                    last_round = Some((gaps, Instant::now()));
                }
            }
        }
        sleep(LOOK_INTERVAL).await;
    }
}

/// The most recently asked come first.
fn round(coverage: &Coverage, gaps: crate::graph::Gaps) -> Vec<(Did, Step)> {
    let idle_since = Micros::now().minus(IDLE_LIFE);
    let steps = coverage.mirror.known.with(|known| {
        let due = known.holdings().filter_map(|(did, held)| {
            // Also those that are queued, in case a fetch of someone else's has ended their resync.
            let is_stale = !held.is_current(held.wanted, gaps);
            let step = match held.asked < idle_since {
                true => Step::Forget { idle_since },
                false => is_stale.then_some(Step::Want {
                    parts: held.wanted,
                    asked: held.asked,
                    fetch: Fetch::Later,
                    gaps,
                })?,
            };
            Some((std::cmp::Reverse(held.asked), did()?, step))
        });
        Vec::from_iter(due)
    });
    let mut steps = steps.unwrap_or_default();
    steps.sort_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));
    steps.into_iter().map(|(_, did, step)| (did, step)).collect()
}
