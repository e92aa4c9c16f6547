//! Coverage account by account: what a lookup lacks is wished for, and waited for a little.

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

use tokio::{
    sync::Notify,
    time::{Instant, timeout, timeout_at},
};

use super::Coverage;
use crate::{
    error::{Error, ErrorKind},
    graph::{Did, Fetch, Micros, Parts},
    log::{Inquiry, Lacks},
};

/// Accounts that may wait to be fetched ahead of need. Pages may add a fifth as many again.
const MOST_QUEUED: usize = 500_000;
const MOST_ACCOUNTS: usize = 5_000_000;
/// A scan ends, and wishes are dropped by a failing store, without a new position to show it.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

/// Accounts that are wanted, until the store has been told.
#[derive(Default)]
pub struct Wishes {
    waiting: Mutex<BTreeMap<Did, (Parts, Fetch)>>,
    added: Notify,
}

impl Wishes {
    pub async fn take(&self) -> BTreeMap<Did, (Parts, Fetch)> {
        self.added.notified().await;
        std::mem::take(&mut self.waiting.lock().expect("never held across a panic"))
    }
}

impl Coverage {
    /// What is not known of these accounts as of `position`, and whether there was room to wish for it.
    #[inline]
    fn lacks(&self, needs: &[(&str, Parts)], position: u64, fetch: Fetch) -> (Lacks, bool) {
        let Some(gaps) = self.verdict().by_account else { return (Lacks::default(), true) };
        let inquiry = Inquiry { position, gaps, now: Micros::now(), fetch };
        let found = self
            .mirror
            .known
            .with(|known| (known.look(needs, inquiry), known.queued(), known.count()));
        let Some((mut lacks, queued, count)) = found else {
            return (
                Lacks { unknown: (0..needs.len()).collect(), is_coming: true, wishes: Vec::new() },
                false,
            );
        };
        if !lacks.wishes.is_empty() {
            let waiting = &mut *self.wishes.waiting.lock().expect("never held across a panic");
            let most = if fetch == Fetch::Awaited { MOST_QUEUED * 6 / 5 } else { MOST_QUEUED };
            if queued + waiting.len() >= most || count >= MOST_ACCOUNTS {
                return (lacks, false);
            }
            for (did, parts) in lacks.wishes.drain(..) {
                let wish = waiting.entry(did).or_default();
                *wish = (wish.0 | parts, wish.1.max(fetch));
            }
            self.wishes.added.notify_one();
        }
        (lacks, true)
    }

    /// What `read` finds, and the indexes of the accounts that were not known throughout it.
    #[inline]
    pub async fn knowing<T, F: Future<Output = Result<T, Error>>>(
        &self,
        needs: &[(&str, Parts)],
        wait: Duration,
        read: impl Fn() -> F,
    ) -> Result<(T, Vec<usize>), Error> {
        let deadline = Instant::now() + wait;
        loop {
            let position = self.mirror.position();
            let found = read().await?;
            let (lacks, _) = self.lacks(needs, position, Fetch::Awaited);
            if !lacks.is_coming || Instant::now() >= deadline {
                return Ok((found, lacks.unknown));
            }
            let rest = Vec::from_iter(lacks.unknown.iter().map(|&index| needs[index]));
            let _ = timeout_at(deadline, Box::pin(self.until_settled(&rest))).await;
        }
    }

    async fn until_settled(&self, needs: &[(&str, Parts)]) {
        let mut positions = self.mirror.positions();
        loop {
            let position = *positions.borrow_and_update();
            if !self.lacks(needs, position, Fetch::Awaited).0.is_coming {
                return;
            }
            let _ = timeout(LOOK_INTERVAL, positions.changed()).await;
            // Each look costs as much as the page, and entries may come by the hundred a second.
            tokio::time::sleep(Duration::from_micros(needs.len() as u64 * 10)).await;
        }
    }

    /// Has these accounts fetched ahead of need, and returns how many are not known yet.
    pub fn announce(&self, dids: &[&str]) -> Result<usize, Error> {
        self.running()?;
        let needs = Vec::from_iter(dids.iter().map(|&did| (did, Parts::BLOCKS)));
        match self.lacks(&needs, self.mirror.position(), Fetch::Later) {
            (lacks, true) => Ok(lacks.unknown.len()),
            _ => Err(Error::new(
                ErrorKind::Unavailable,
                "the instance is starting, or 500,000 accounts are waiting to be fetched, or 5 million are held",
            )),
        }
    }
}
