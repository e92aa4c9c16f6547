//! Fetches every account whose row says that it is queued. Since that is in the store, another writer
//! takes up where this one stops.

mod fetch;
mod queues;
mod turn;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
pub use fetch::{Ended, Fetch, Fetching};
use queues::{Permit, Queues, Rank};
use tokio::{task::JoinSet, time::Instant};
use turn::Step;
pub use turn::Turns;
use url::Url;

use crate::{
    coverage::MOST_QUEUED,
    graph::{Account, DAY, Did, Event, Failure, Priority},
};

/// The list owners that one account names may be past their pause so many at a time.
const TURNS_A_SPONSOR: usize = 32;
/// Beyond this many jobs, the accounts that were never fetched and that nobody waits for are dropped.
const MOST_JOBS: usize = MOST_QUEUED as usize * 6 / 5;
const FIRST_RETRY: Duration = Duration::from_secs(2);

struct Job {
    rank: Rank,
    has_failed: bool,
    /// Whether nothing is held of it but the request.
    is_new: bool,
    sponsor: u32,
    stage: Stage,
}

enum Stage {
    /// Until this time, after a failure.
    Pausing(Instant),
    /// In the queue of the directory; or, with a fetch that has begun, of the account's server.
    Waiting(Arc<str>, Option<Box<Fetch>>),
    Running,
    /// Until one of its sponsor's other accounts is done.
    Parked,
}

#[derive(Default)]
struct Sponsor {
    /// Its jobs that are waiting or running.
    active: usize,
    parked: VecDeque<Did>,
}

pub struct Fetcher {
    turns: Arc<Turns>,
    jobs: BTreeMap<Did, Job>,
    queues: Queues,
    running: JoinSet<(Permit, Step)>,
    retries: BTreeSet<(Instant, Did)>,
    sponsors: BTreeMap<u32, Sponsor>,
    failing: u64,
    next_turn: Option<Instant>,
}

/// After a few seconds, doubling to a day.
fn pause_after(account: &Account) -> Duration {
    if account.failure == Some(Failure::TooLarge) {
        return DAY;
    }
    FIRST_RETRY.saturating_mul(1 << account.attempts.saturating_sub(1).min(20)).min(DAY)
}

impl Fetcher {
    pub fn new(turns: Turns) -> Self {
        let (jobs, queues, running, retries, sponsors, failing, next_turn) = Default::default();
        Self { turns: turns.into(), jobs, queues, running, retries, sponsors, failing, next_turn }
    }

    /// How many accounts are waiting or being fetched, and how many of them have failed.
    pub fn count(&self) -> (u64, u64) {
        (self.jobs.len() as u64, self.failing)
    }

    /// Takes in an account's present row.
    pub fn update(&mut self, did: &Did, account: &Account) {
        let rank = Rank {
            is_awaited: Reverse(account.queued == Some(Priority::Awaited)),
            asked: Reverse(account.asked),
        };
        match self.jobs.get_mut(did) {
            // It is looked at again when its turn is over.
            Some(Job { stage: Stage::Running, .. }) => return,
            Some(Job { stage: Stage::Pausing(_), .. }) if account.has_failed() => return,
            Some(Job { stage: Stage::Parked, rank: before, .. }) if account.queued.is_some() => {
                *before = rank;
                return;
            }
            Some(Job { stage: Stage::Waiting(queue, fetch), rank: before, .. })
                if account.queued.is_some() && (fetch.is_none() || account.is_being_fetched()) =>
            {
                if let Some(place) = self.queues.remove(queue, *before, did) {
                    self.queues.push(&place, rank, did.clone());
                }
                *before = rank;
                return;
            }
            _ => self.remove(did),
        }
        if account.queued.is_none() {
            return;
        }
        let has_failed = account.has_failed();
        self.failing += u64::from(has_failed);
        let due = Instant::now() + if has_failed { pause_after(account) } else { Duration::ZERO };
        let is_new = !account.wanted.is_empty() && account.visit.time == Default::default();
        let job =
            Job { rank, has_failed, is_new, sponsor: account.sponsor, stage: Stage::Pausing(due) };
        self.jobs.insert(did.clone(), job);
        self.retries.insert((due, did.clone()));
    }

    fn remove(&mut self, did: &Did) {
        let Some(job) = self.jobs.remove(did) else { return };
        self.failing -= u64::from(job.has_failed);
        match job.stage {
            Stage::Pausing(due) => {
                self.retries.remove(&(due, did.clone()));
                return;
            }
            Stage::Parked => return,
            Stage::Waiting(queue, _) => _ = self.queues.remove(&queue, job.rank, did),
            Stage::Running => {}
        }
        let Some(sponsor) = self.sponsors.get_mut(&job.sponsor) else { return };
        sponsor.active -= 1;
        while let Some(next) = sponsor.parked.pop_front() {
            if self.jobs.get(&next).is_some_and(|job| matches!(job.stage, Stage::Parked)) {
                return self.admit(&next);
            }
        }
        if sponsor.active == 0 {
            self.sponsors.remove(&job.sponsor);
        }
    }

    /// Puts a job in the directory's queue, unless its sponsor has its share.
    fn admit(&mut self, did: &Did) {
        let job = self.jobs.get_mut(did).expect("a job is kept until it is over");
        if job.sponsor != 0 {
            let sponsor = self.sponsors.entry(job.sponsor).or_default();
            if sponsor.active >= TURNS_A_SPONSOR {
                job.stage = Stage::Parked;
                sponsor.parked.push_back(did.clone());
                return;
            }
            sponsor.active += 1;
        }
        // A DID that names no place fails like any other, from a queue that calls nobody.
        let nowhere = |_| "https://invalid".parse().expect("it is a URL");
        self.queue(did, &self.turns.fetching.directory.place_of(did).unwrap_or_else(nowhere), None);
    }

    /// The events that make room, if there are too many jobs. The least urgent go.
    pub fn displaced(&mut self) -> Vec<Event> {
        if self.jobs.len() <= MOST_JOBS {
            return Vec::new();
        }
        let idle =
            self.jobs.iter().filter(|(_, job)| job.is_new && !matches!(job.stage, Stage::Running));
        let mut idle = Vec::from_iter(idle.map(|(did, job)| (Reverse(job.rank), did.clone())));
        idle.sort_unstable();
        idle.truncate(self.jobs.len() - MOST_QUEUED as usize);
        let forget = |(Reverse(rank), did): (Reverse<Rank>, Did)| {
            self.remove(&did);
            Event::Forget { did, asked: rank.asked.0 }
        };
        idle.into_iter().map(forget).collect()
    }

    /// Begins whatever may begin.
    pub fn begin_those_due(&mut self) {
        while self.retries.first().is_some_and(|(due, _)| *due <= Instant::now()) {
            let (_, did) = self.retries.pop_first().expect("it was just seen");
            self.admit(&did);
        }
        let (permits, next_turn) = self.queues.take_due();
        self.next_turn = next_turn;
        for permit in permits {
            let job = self.jobs.get_mut(&permit.did).expect("a job is kept while it waits");
            let Stage::Waiting(_, fetch) = std::mem::replace(&mut job.stage, Stage::Running) else {
                unreachable!("only a job that waits is in a queue");
            };
            let turns = self.turns.clone();
            self.running.spawn(async move {
                let step = Box::pin(turns.take(&permit, fetch)).await;
                (permit, step)
            });
        }
        self.queues.tidy();
    }

    fn queue(&mut self, did: &Did, place: &Url, fetch: Option<Box<Fetch>>) {
        let job = self.jobs.get_mut(did).expect("a job is kept until it is over");
        job.stage = Stage::Waiting(self.queues.push(place, job.rank, did.clone()), fetch);
    }

    /// Returns when there may be more to begin, with the accounts whose rows are to be looked at again.
    pub async fn progress(&mut self) -> Result<Vec<Did>> {
        let retry = self.retries.first().map(|(due, _)| *due);
        let next =
            retry.into_iter().chain(self.next_turn).min().unwrap_or_else(|| Instant::now() + DAY);
        let mut done = tokio::select! {
            Some(done) = self.running.join_next() => Some(done),
            () = tokio::time::sleep_until(next) => None,
        };
        let mut touched = Vec::new();
        while let Some(turn) = done {
            let (permit, step) = turn?;
            self.queues.done(&permit);
            match step {
                Step::GoOn(place, fetch) => self.queue(&permit.did, &place, fetch),
                Step::Over => self.remove(&permit.did),
            }
            touched.push(permit.did);
            done = self.running.try_join_next();
        }
        Ok(touched)
    }
}
