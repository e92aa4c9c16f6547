//! The two errands of one fetch: finding the account's server, and getting its records from there.

use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::{
    coverage::{gaps_so_far, has_the_network},
    graph::{
        Account, Body, Did, Event, Fetch, Gaps, Micros, Parts, Progress, Record, Resync, Status,
        Step,
    },
    ingest::resyncs::outcome,
    log::{Mirror, Recovery},
    source::{
        Health, Sink,
        accounts::{Directory, Host, Place, Trouble, Web, list_records},
        cursors,
        repos::{Fetched, fetch_repo},
    },
    store::{Patience, retry},
};

pub struct Errands {
    pub directory: Directory,
    pub web: Arc<dyn Web>,
    pub recovery: Arc<Recovery>,
    pub mirror: Arc<Mirror>,
    pub sink: Arc<dyn Sink>,
    pub stream: Arc<Health>,
    /// The name of the stream's note.
    pub source: String,
    pub has_mutes: bool,
    pub keeps_only_wanted: bool,
    /// The one server whose accounts the stream keeps current, if it is not a relay's.
    pub followed: Option<url::Url>,
}

/// The beginning of a fetch.
#[derive(Clone, Copy)]
pub struct Begun {
    resync: Resync,
    gaps: Gaps,
}

impl Errands {
    /// It is dated by the stream's clock, so that it comes after all that the stream has said and before
    /// all that it has yet to say, however far behind the stream is and whatever our own clock says.
    pub fn begin(&self, after: Micros) -> Begun {
        let notes = self.mirror.notes();
        let heard = cursors::progress(&notes, &self.source).and_then(Progress::heard_until);
        let asked = after.max(heard.map_or_else(Micros::now, Micros::next));
        Begun { resync: Resync::fetching(asked), gaps: gaps_so_far(&notes) }
    }

    /// `None` if the fetch is over, there being no such account.
    pub async fn locate(&self, host: &Host, did: &Did, begun: Begun) -> Result<Option<Place>> {
        // Before the document is read: if the account moves after that, the stream has all it does there.
        self.sink.commit(vec![Event::Resync { did: did.clone(), resync: begun.resync }]).await?;
        let server = self.directory.server_of(host, did).await?;
        match (&server, &self.followed) {
            (None, _) => {
                self.store(
                    did,
                    begun,
                    self.plan(did).await?,
                    Fetched::Unserved { error: String::new() },
                )
                .await?
            }
            (Some(server), Some(followed)) => {
                // A private server may go by several names.
                let is_same = server.url.host() == followed.host() || server.may_be_private;
                ensure!(
                    is_same
                        && server.url.port_or_known_default() == followed.port_or_known_default(),
                    Trouble::NotFollowed
                );
            }
            _ => {}
        }
        Ok(server)
    }

    pub async fn fetch(&self, host: &Host, did: &Did, begun: Begun) -> Result<()> {
        let plan = self.plan(did).await?;
        let fetched = match plan {
            Some((parts, _)) => list_records(host, did, parts, begun.resync.time).await?,
            None => fetch_repo(host, did, None, begun.resync.time).await?,
        };
        self.store(did, begun, plan, fetched).await
    }

    /// For an account that is held on demand, the parts to fetch, and how its lists' owners are wanted.
    async fn plan(&self, did: &Did) -> Result<Option<(Parts, Step)>> {
        let keeps_all = !self.keeps_only_wanted || has_the_network(&self.mirror.notes());
        let read = || {
            self.recovery.read(async |rows| {
                let held = rows.accounts(std::slice::from_ref(did)).await?[0].held;
                if !held.is_wanted() {
                    return crate::store::Result::Ok(None);
                }
                // A fetch replaces all that we have of an account, so it must bring any part that we have.
                let rest = Vec::from_iter(held.wanted.complement().collections());
                let is_all = rest.is_empty()
                    || keeps_all
                    || !rows.records_by(did, &rest, 1).await?.is_empty();
                let fetch =
                    if held.fetch == Fetch::Awaited { Fetch::Awaited } else { Fetch::Later };
                let owners = Step::Want {
                    parts: Parts::LISTS,
                    asked: held.asked,
                    fetch,
                    gaps: gaps_so_far(&self.mirror.notes()),
                };
                Ok(Some((if is_all { Parts::all() } else { held.wanted }, owners)))
            })
        };
        Ok(retry(Patience::SHORT, read).await?)
    }

    async fn store(
        &self,
        did: &Did,
        begun: Begun,
        plan: Option<(Parts, Step)>,
        fetched: Fetched,
    ) -> Result<()> {
        let (mut wishes, mut status) = (Vec::new(), None);
        match (&fetched, plan) {
            (Fetched::Whole(repo), _) => {
                repo.decoded.refused.iter().for_each(|cause| self.stream.reject(cause));
                let owners = repo.decoded.events.iter().filter_map(|event| match event {
                    Event::Record {
                        record: Record { body: Some(Body::ListBlock { list }), .. },
                        ..
                    } => Some(list.owner()),
                    _ => None,
                });
                let owners = std::collections::BTreeSet::from_iter(
                    owners.take(crate::log::MOST_SUBSCRIPTIONS),
                );
                wishes.extend(
                    owners.into_iter().filter_map(|did| Some(Event::Hold { did, step: plan?.1 })),
                );
            }
            // The stream may have told of this while we were not keeping it. Only a deletion destroys anything.
            (Fetched::Unserved { error }, Some(_)) => {
                let said = error
                    .to_lowercase()
                    .trim_start_matches("repo")
                    .parse()
                    .unwrap_or(Status::Deactivated);
                status = Some(Event::Account {
                    did: did.clone(),
                    account: Account::with_status(said, Some(Micros::now()), begun.resync.time),
                });
            }
            _ => {}
        }
        let is_served = matches!(fetched, Fetched::Whole(_));
        // The status first, while the fetch that it is the word of is still open.
        let mut all = Vec::from_iter(status);
        all.extend(outcome(did, begun.resync, fetched, self.has_mutes));
        all.extend(plan.map(|(parts, _)| Event::Hold {
            did: did.clone(),
            step: Step::Answered { parts, gaps: begun.gaps, is_served },
        }));
        // Last, or one who subscribes to their own list would be wanted again by their own answer.
        all.append(&mut wishes);
        self.sink.commit_all(all).await
    }
}
