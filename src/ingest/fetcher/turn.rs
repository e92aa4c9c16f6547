//! One turn of a fetch, at the directory or at the account's server.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::{sync::Semaphore, time::timeout};
use url::Url;

use super::{Ended, FIRST_RETRY, Fetch, Fetching, queues::Permit};
use crate::{
    coverage::{Coverage, gaps_so_far, has_the_network},
    graph::{Did, Need, Needs, Outcome, Parts, Priority},
    holdings::Holdings,
    source::{
        Health,
        accounts::{Carriers, Host, Trouble, Web},
    },
    store::{Patience, retry},
};

/// A turn that takes longer needs one of the few places for long ones, so that slow servers and huge
/// accounts hold a quarter of all turns at most.
const USUAL_TURN: Duration = Duration::from_secs(5);
const MOST_LONG_TURNS: usize = 64;

/// What the fetcher's tasks share.
pub struct Turns {
    pub fetching: Fetching,
    pub web: Arc<dyn Web>,
    pub coverage: Arc<Coverage>,
    pub holdings: Holdings,
    pub carriers: Arc<Carriers>,
    /// Counts the failures.
    pub health: Arc<Health>,
    pub keeps_only_wanted: bool,
    pub long_turns: LongTurns,
}

pub struct LongTurns(Semaphore);

impl Default for LongTurns {
    fn default() -> Self {
        Self(Semaphore::new(MOST_LONG_TURNS))
    }
}

impl LongTurns {
    async fn limit<T>(&self, turn: impl Future<Output = Result<T>>) -> Result<T> {
        let mut turn = Box::pin(turn);
        if let Ok(outcome) = timeout(USUAL_TURN, &mut turn).await {
            return outcome;
        }
        let _place = self.0.try_acquire().context(Trouble::Slow)?;
        turn.await
    }
}

/// What a turn came to.
pub enum Step {
    /// The fetch goes on in this place's queue.
    GoOn(Url, Option<Box<Fetch>>),
    /// The account's row says what comes next.
    Over,
}

impl Turns {
    pub async fn take(&self, permit: &Permit, begun: Option<Box<Fetch>>) -> Step {
        let host = Host {
            url: Url::clone(&permit.place),
            web: self.web.clone(),
            pace: permit.pace.clone(),
        };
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
            self.long_turns.limit(self.read(&host, &fetch)).await.map(|()| None)
        } else {
            self.long_turns.limit(self.locate(&host, &mut fetch)).await
        };
        if !is_located && self.fetching.directory.is_at(&host.url) {
            // One account's document may be malformed.
            let is_down =
                outcome.as_ref().is_err_and(|error| Trouble::of(error) != Trouble::Malformed);
            self.health.set_directory_down(is_down);
        }
        match outcome {
            Ok(Some(server)) => Step::GoOn(server, Some(fetch)),
            Ok(None) => {
                self.health.count_answer();
                Step::Over
            }
            Err(error)
                if Trouble::of(&error) == Trouble::RateLimited
                    && host.pace.is_worth_waiting_for() =>
            {
                Step::GoOn(host.url, is_located.then_some(fetch))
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
        let notes = self.holdings.mirror.notes();
        let keeps_all = !self.keeps_only_wanted || has_the_network(&notes);
        let plan = || {
            self.holdings.recovery.read(async |rows| {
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

    async fn locate(&self, host: &Host, fetch: &mut Fetch) -> Result<Option<Url>> {
        self.fetching.directory.place_of(&fetch.did)?;
        let server = self.fetching.locate(host, fetch).await?.ok();
        if let Some(server) = &server {
            fetch.visit.is_uncarried = !self.carriers.soon().await.includes(server);
        }
        Ok(server)
    }

    async fn read(&self, host: &Host, fetch: &Fetch) -> Result<()> {
        let Ended { outcome, .. } = self.fetching.read(host, fetch).await?;
        if fetch.brings_its_lists && matches!(outcome, Outcome::Served(..)) {
            let need = Need { did: &fetch.did, needs: Needs::BLOCKED_LISTS };
            self.coverage.request([need], Priority::Background);
        }
        Ok(())
    }
}
