//! Fetches every account whose row says that it is queued. Since that is in the store, another writer
//! takes up where this one stops.

mod fetch;
mod queues;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
pub use fetch::{Ended, Fetch, Fetching};
use queues::{Permit, Queues, Rank};
use tokio::{task::JoinSet, time::Instant};

use crate::{
    coverage::{Coverage, gaps_so_far, has_the_network},
    graph::{Account, DAY, Did, Failure, Need, Needs, Outcome, Parts, Priority},
    source::{
        Health,
        accounts::{Host, Place, Trouble, Web},
    },
    store::{Patience, retry},
};

const FIRST_RETRY: Duration = Duration::from_secs(2);

/// What the fetcher's tasks share.
pub struct Means {
    pub fetching: Fetching,
    pub web: Arc<dyn Web>,
    pub coverage: Arc<Coverage>,
    /// Counts the failures.
    pub health: Arc<Health>,
    pub keeps_only_wanted: bool,
    /// The one server whose accounts the stream keeps current, if it is not a relay's.
    pub followed: Option<url::Url>,
}

struct Job {
    rank: Rank,
    has_failed: bool,
    stage: Stage,
}

enum Stage {
    /// Until this time, after a failure.
    Pausing(Instant),
    /// In the queue of the directory; or, with a fetch that has begun, of the account's server.
    Waiting(Arc<str>, Option<Box<Fetch>>),
    Running,
}

/// What a turn at the directory or a server came to.
enum Step {
    /// The fetch goes on in this place's queue.
    GoOn(Place, Option<Box<Fetch>>),
    /// The account's row says what comes next.
    Over,
}

pub struct Fetcher {
    means: Arc<Means>,
    jobs: BTreeMap<Did, Job>,
    queues: Queues,
    running: JoinSet<(Permit, Step)>,
    retries: BTreeSet<(Instant, Did)>,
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
    pub fn new(means: Means) -> Self {
        let (jobs, queues, running, retries, failing, next_turn) = Default::default();
        Self { means: means.into(), jobs, queues, running, retries, failing, next_turn }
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
        self.jobs.insert(did.clone(), Job { rank, has_failed, stage: Stage::Pausing(due) });
        self.retries.insert((due, did.clone()));
    }

    fn remove(&mut self, did: &Did) {
        let Some(job) = self.jobs.remove(did) else { return };
        self.failing -= u64::from(job.has_failed);
        match job.stage {
            Stage::Pausing(due) => _ = self.retries.remove(&(due, did.clone())),
            Stage::Waiting(queue, _) => _ = self.queues.remove(&queue, job.rank, did),
            Stage::Running => {}
        }
    }

    /// Begins whatever may begin.
    pub fn begin_those_due(&mut self) {
        while self.retries.first().is_some_and(|(due, _)| *due <= Instant::now()) {
            let (_, did) = self.retries.pop_first().expect("it was just seen");
            // A DID that names no place fails like any other, from a queue that calls nobody.
            let place = self.means.fetching.directory.place_of(&did).unwrap_or_else(|_| Place {
                url: "https://invalid".parse().expect("it is a URL"),
                may_be_private: false,
            });
            self.queue(&did, &place, None);
        }
        let (permits, next_turn) = self.queues.take_due();
        self.next_turn = next_turn;
        for permit in permits {
            let job = self.jobs.get_mut(&permit.did).expect("a job is kept while it waits");
            let Stage::Waiting(_, fetch) = std::mem::replace(&mut job.stage, Stage::Running) else {
                unreachable!("only a job that waits is in a queue");
            };
            let means = self.means.clone();
            self.running.spawn(async move {
                let step = Box::pin(means.take_turn(&permit, fetch)).await;
                (permit, step)
            });
        }
        self.queues.tidy();
    }

    fn queue(&mut self, did: &Did, place: &Place, fetch: Option<Box<Fetch>>) {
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

impl Means {
    async fn take_turn(&self, permit: &Permit, begun: Option<Box<Fetch>>) -> Step {
        let place = Place::clone(&permit.place);
        let host = Host { place, web: self.web.clone(), pace: permit.pace.clone() };
        let is_located = begun.is_some();
        let mut fetch = match begun {
            Some(fetch) => fetch,
            None => match self.begin(&permit.did).await {
                Ok(Some(fetch)) => fetch.into(),
                Ok(None) => return Step::Over,
                Err(error) => {
                    tracing::debug!("could not begin a fetch: {error:#}");
                    tokio::time::sleep(FIRST_RETRY).await;
                    return Step::Over;
                }
            },
        };
        let outcome = if is_located {
            self.read(&host, &fetch).await.map(|()| None)
        } else {
            self.locate(&host, &mut fetch).await
        };
        match outcome {
            Ok(Some(server)) => Step::GoOn(server, Some(fetch)),
            Ok(None) => Step::Over,
            Err(error)
                if Trouble::of(&error) == Trouble::RateLimited
                    && host.pace.is_worth_waiting_for() =>
            {
                Step::GoOn(host.place, is_located.then_some(fetch))
            }
            Err(error) => {
                let cause = || format!("{} from {}: {error:#}", fetch.did, permit.server);
                self.health.fail_fetch(Trouble::of(&error).into(), cause);
                if self.fetching.sink.commit(vec![fetch.fail(&error)]).await.is_err() {
                    tokio::time::sleep(FIRST_RETRY).await;
                }
                Step::Over
            }
        }
    }

    /// `None` if it is no longer queued.
    async fn begin(&self, did: &Did) -> Result<Option<Fetch>> {
        let notes = self.coverage.mirror.notes();
        let keeps_all = !self.keeps_only_wanted || has_the_network(&notes);
        let plan = || {
            self.coverage.recovery.read(async |rows| {
                let account = rows.accounts(std::slice::from_ref(did)).await?.remove(0);
                // A fetch voids all that we have of an account, so it must bring any part that we have.
                let rest = Vec::from_iter(account.wanted.complement().collections());
                let needs_all = keeps_all
                    || account.wanted.is_empty()
                    || rest.is_empty()
                    || !rows.records_by(did, &rest, 1).await?.is_empty();
                let parts = if needs_all { Parts::all() } else { account.wanted };
                let is_first =
                    account.visit.server.is_none() && account.wanted.contains(Parts::BLOCKS);
                crate::store::Result::Ok(account.queued.map(|_| (parts, is_first)))
            })
        };
        let Some((parts, is_first)) = retry(Patience::SHORT, plan).await? else { return Ok(None) };
        let mut fetch = Fetch::new(did.clone(), parts, gaps_so_far(&notes));
        fetch.brings_its_lists = is_first;
        self.fetching.sink.commit(vec![fetch.begin()]).await?;
        Ok(Some(fetch))
    }

    async fn locate(&self, host: &Host, fetch: &mut Fetch) -> Result<Option<Place>> {
        self.fetching.directory.place_of(&fetch.did)?;
        let server = self.fetching.locate(host, fetch).await?.ok();
        if let (Some(server), Some(followed)) = (&server, &self.followed) {
            // A private server may go by several names.
            let is_same_host = server.url.host() == followed.host() || server.may_be_private;
            fetch.visit.is_uncarried = !is_same_host
                || server.url.port_or_known_default() != followed.port_or_known_default();
        }
        Ok(server)
    }

    async fn read(&self, host: &Host, fetch: &Fetch) -> Result<()> {
        let Ended { outcome, .. } = self.fetching.read(host, fetch).await?;
        if fetch.brings_its_lists && matches!(outcome, Outcome::Served(..)) {
            let need = Need { did: &fetch.did, needs: Needs::BLOCKED_LISTS };
            self.coverage.requests.add([need], Priority::Background);
        }
        Ok(())
    }
}
