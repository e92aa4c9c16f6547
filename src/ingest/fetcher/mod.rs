//! Fetches every account that is wanted: because it was asked about, or because the stream has cast
//! doubt on it. What is wanted is in the store, so another writer takes up where this one stops.

mod errand;
mod queues;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use errand::Begun;
pub use errand::Errands;
use queues::{Leave, Queues, Rank};
use tokio::{task::JoinSet, time::Instant};

use super::pending::Pending;
use crate::{
    graph::{Did, Event, Fetch, Step},
    source::accounts::{Host, Place, Trouble},
    store,
};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(3600);
const ACCOUNTS_AT_ONCE: usize = 256;

#[derive(Default)]
struct Job {
    rank: Rank,
    /// The queue that it waits in, if it does.
    queue: Option<Arc<str>>,
    /// Set once its server has been found.
    begun: Option<Begun>,
    /// The last pause after a failure.
    pause: Option<Duration>,
}

/// With the server that was found, if the fetch goes on there.
type Done = (Leave, Begun, Result<Option<Place>>);

pub struct Fetcher {
    errands: Arc<Errands>,
    jobs: BTreeMap<Did, Job>,
    queues: Queues,
    running: JoinSet<Done>,
    retries: BTreeSet<(Instant, Did)>,
    failing: u64,
    next_turn: Option<Instant>,
}

impl Fetcher {
    pub fn new(errands: Errands) -> Self {
        let (jobs, queues, running, retries, failing, next_turn) = Default::default();
        Self { errands: errands.into(), jobs, queues, running, retries, failing, next_turn }
    }

    /// Takes in the accounts whose state has changed, and begins what may begin.
    pub async fn look(&mut self, pending: &mut Pending) -> store::Result<()> {
        while let dids = Vec::from_iter(pending.touched.iter().take(ACCOUNTS_AT_ONCE).cloned())
            && !dids.is_empty()
        {
            let wanted = Vec::from_iter(
                dids.iter().filter(|did| pending.fetch_after(did).is_some()).cloned(),
            );
            let accounts = self.errands.recovery.read(|rows| rows.accounts(&wanted)).await?;
            for (did, account) in wanted.iter().zip(accounts) {
                let is_awaited = Reverse(account.held.fetch == Fetch::Awaited);
                self.want(did, Rank { is_awaited, asked: Reverse(account.held.asked) });
            }
            dids.iter().for_each(|did| _ = pending.touched.remove(did));
        }
        while self.retries.first().is_some_and(|(due, _)| *due <= Instant::now()) {
            let (_, did) = self.retries.pop_first().expect("it was just seen");
            self.queue_afresh(&did);
        }
        let due;
        (due, self.next_turn) = self.queues.take_due();
        due.into_iter().for_each(|leave| self.begin(leave, pending));
        self.queues.tidy();
        self.errands.stream.count_fetches(self.jobs.len() as u64 - self.failing, self.failing);
        Ok(())
    }

    /// Returns when there may be more to begin. The accounts that it is done with are to be looked at again.
    pub async fn progress(&mut self, touched: &mut BTreeSet<Did>) -> Result<()> {
        let next =
            self.retries.first().map(|(due, _)| *due).into_iter().chain(self.next_turn).min();
        tokio::select! {
            Some(done) = self.running.join_next() => {
                self.finish(done?, touched);
                while let Some(done) = self.running.try_join_next() {
                    self.finish(done?, touched);
                }
            }
            () = tokio::time::sleep_until(next.unwrap_or_else(|| Instant::now() + LONGEST_RETRY)) => {}
        }
        Ok(())
    }

    fn want(&mut self, did: &Did, rank: Rank) {
        let Some(job) = self.jobs.get_mut(did) else {
            self.jobs.insert(did.clone(), Job { rank, ..Job::default() });
            return self.queue_afresh(did);
        };
        let before = std::mem::replace(&mut job.rank, rank);
        if let Some(place) =
            job.queue.as_ref().and_then(|queue| self.queues.remove(queue, before, did))
        {
            self.queues.push(&place, rank, did.clone());
        }
    }

    fn queue_afresh(&mut self, did: &Did) {
        // A DID that names no place goes the way of any other failure, from a queue that calls nobody.
        let nowhere = || Place {
            url: "https://invalid".parse().expect("it is a URL"),
            may_be_private: false,
        };
        let place = self.errands.directory.place_of(did).unwrap_or_else(|_| nowhere());
        self.queue(did, &place, None);
    }

    fn queue(&mut self, did: &Did, place: &Place, begun: Option<Begun>) {
        let job = self.jobs.get_mut(did).expect("a job is kept until it is done");
        (job.queue, job.begun) = (Some(self.queues.push(place, job.rank, did.clone())), begun);
    }

    fn begin(&mut self, leave: Leave, pending: &Pending) {
        let job = self.jobs.get_mut(&leave.did).expect("a job is kept until it is done");
        let (located, after) = (job.begun, pending.fetch_after(&leave.did));
        job.queue = None;
        let begun = located.unwrap_or_else(|| self.errands.begin(after.unwrap_or_default()));
        let errands = self.errands.clone();
        self.running.spawn(async move {
            let (did, place) = (&leave.did, Place::clone(&leave.place));
            let host = Host { place, web: errands.web.clone(), pace: leave.pace.clone() };
            let outcome = match (after, located, errands.directory.place_of(did)) {
                // Something else has answered it meanwhile.
                (None, ..) => Ok(None),
                (.., Err(error)) => Err(error),
                (_, None, _) => Box::pin(errands.locate(&host, did, begun)).await,
                _ => Box::pin(errands.fetch(&host, did, begun)).await.map(|()| None),
            };
            if outcome.as_ref().is_err_and(|error| !keeps_its_place(&leave, error)) {
                // If the store fails too, the next attempt says so.
                let _ = errands
                    .sink
                    .commit(vec![Event::Hold { did: did.clone(), step: Step::Unreachable }])
                    .await;
            }
            (leave, begun, outcome)
        });
    }

    fn finish(&mut self, (leave, begun, outcome): Done, touched: &mut BTreeSet<Did>) {
        self.queues.done(&leave.server);
        let (did, job) =
            (&leave.did, self.jobs.get_mut(&leave.did).expect("a job is kept until it is done"));
        match outcome {
            Ok(Some(server)) => self.queue(did, &server, Some(begun)),
            Ok(None) => {
                self.failing -= u64::from(job.pause.is_some());
                self.jobs.remove(did);
                // It may have been wanted again meanwhile.
                touched.insert(leave.did);
            }
            Err(error) if keeps_its_place(&leave, &error) => {
                let begun = job.begun;
                self.queue(did, &leave.place, begun);
            }
            Err(error) => {
                self.failing += u64::from(job.pause.is_none());
                let pause = job.pause.map_or(FIRST_RETRY, |pause| LONGEST_RETRY.min(pause * 2));
                job.pause = Some(pause);
                self.retries.insert((Instant::now() + pause, did.clone()));
                self.errands.stream.fail_fetch(Trouble::of(&error).into(), || {
                    format!("{did} from {}: {error:#}", leave.server)
                });
            }
        }
    }
}

fn keeps_its_place(leave: &Leave, error: &anyhow::Error) -> bool {
    Trouble::of(error) == Trouble::RateLimited && leave.pace.is_worth_waiting_for()
}
