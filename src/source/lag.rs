//! How far a stream has got, by the dates of its latest events.
//!
//! One date proves nothing. On a firehose each is from the account's own host, whose clock may be
//! anywhere, so it takes most of several accounts to say so. And only the latest events count, so
//! that a mistake does not outlast the next few.

use std::time::Duration;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use tokio::time::Instant;

use crate::graph::Micros;

/// The dates that count are those heard this lately, and at least this many.
const WINDOW: Duration = Duration::from_secs(2);
const LEAST_DATES: usize = 5;

/// When an event happened, and who says so.
#[derive(Clone, Copy, Debug)]
pub enum Dated {
    /// The stream's own host.
    ByStream(Micros),
    /// The host of the account with this hash.
    ByAccount(u64, Micros),
}

impl Dated {
    pub fn by(did: &str, time: Micros) -> Self {
        Self::ByAccount(xxhash_rust::xxh3::xxh3_64(did.as_bytes()), time)
    }
}

#[derive(Default)]
pub struct Dates {
    /// Each account's last date, with its number among all and when it was first weighed.
    latest: IndexMap<u64, (u64, Option<Instant>, Micros), RandomState>,
    heard: u64,
    is_by_accounts: bool,
}

impl Dates {
    /// What was reached before counts as one voice, so that the first event is not the only one.
    pub fn after(reached: Option<Micros>) -> Self {
        let latest = reached.map(|time| (u64::MAX, (0, None, time))).into_iter().collect();
        Self { latest, ..Self::default() }
    }

    pub fn hear(&mut self, dated: Dated) {
        self.heard += 1;
        self.is_by_accounts = matches!(dated, Dated::ByAccount(..));
        let (voice, time) = match dated {
            Dated::ByStream(time) => {
                self.latest.swap_remove(&u64::MAX);
                (self.heard % LEAST_DATES as u64, time)
            }
            Dated::ByAccount(account, time) => (account, time),
        };
        self.latest.insert(voice, (self.heard, None, time));
    }

    /// `None` if no date can be believed.
    pub fn reached(&mut self) -> Option<Micros> {
        let (now, mut kept) = (Instant::now(), 0);
        self.latest.retain(|_, (.., time)| time.lag().is_some());
        self.latest.sort_unstable_by(|_, a, _, b| b.0.cmp(&a.0));
        self.latest.retain(|_, (_, weighed, _)| {
            kept += 1;
            now < *weighed.get_or_insert(now) + WINDOW || kept <= LEAST_DATES
        });
        let mut times = Vec::from_iter(self.latest.values().map(|&(.., time)| time));
        let last = times.len().checked_sub(1)?;
        Some(*times.select_nth_unstable(if self.is_by_accounts { last / 2 } else { last }).1)
    }
}
