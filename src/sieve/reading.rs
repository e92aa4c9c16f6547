//! Getting through the door: what a reader asks for, and what it is then lent.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use foldhash::HashSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Sieve;
use crate::{
    coverage::Coverage,
    error::{Error, ErrorKind, Missing},
    gate::Remark,
    graph::{
        Caveats, Conditions, Did, Flags, Label, ListUri, Need, Needs, Outlook, Priority, Status,
    },
    lookup::{Answer, Lookup, OnLists, Pair, Path, Rivals, needs_of},
    store::Position,
};

/// A request may be lost by a failing store, with no new position to show it.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

/// What to report, and on which terms. Make one from [`Flags`].
#[derive(Clone, Copy, Debug)]
pub struct Ask {
    flags: Flags,
    pub(crate) labels: bool,
    allowed: Caveats,
    min_position: Position,
    wait: Duration,
}

impl From<Flags> for Ask {
    fn from(flags: Flags) -> Self {
        Self {
            flags,
            labels: false,
            allowed: Caveats::empty(),
            min_position: 0,
            wait: Duration::from_secs(2),
        }
    }
}

impl Ask {
    /// Accepts an answer that has these caveats.
    pub fn allow(self, caveats: Caveats) -> Self {
        Self { allowed: self.allowed | caveats, ..self }
    }

    /// How long to wait for accounts that are being fetched: two seconds by default, and 30 at most.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait: wait.min(Duration::from_secs(30)), ..self }
    }

    /// Waits up to two seconds for this entry of the change log, which a write has named.
    pub fn min_position(self, position: u64) -> Self {
        Self { min_position: self.min_position.max(position), ..self }
    }
}

/// Permission to read, for one request.
pub struct Reading<'a> {
    lookup: &'a Lookup,
    coverage: &'a Coverage,
    wait: Duration,
    allows_unknown: bool,
    pub flags: Flags,
    /// To be given with the answer.
    pub caveats: Caveats,
    /// Likewise: what an explanation lacks.
    pub missing: Vec<Missing>,
}

/// Whose records a listing needs.
pub enum Extent<'a> {
    /// What one account has published.
    Account(Need<'a>),
    /// What anyone has.
    Network,
    /// Nobody's: mutes and labels have sources of their own.
    Unfetched,
}

/// Permission to list, which only [`Sieve::enter_to_list`] gives.
pub struct Lister<'a> {
    lookup: &'a Lookup,
    pub caveats: Caveats,
    pub missing: Vec<Missing>,
}

impl Sieve {
    #[doc(hidden)]
    #[inline]
    pub async fn enter(&self, ask: Ask) -> Result<Reading<'_>, Error> {
        if ask.min_position > 0 {
            Box::pin(self.lookup.wait_for(ask.min_position)).await?;
        }
        let caveats = self.coverage.admit(ask.flags, ask.labels, ask.allowed).await?;
        Ok(Reading {
            lookup: &self.lookup,
            coverage: &self.coverage,
            wait: ask.wait,
            allows_unknown: self.coverage.allows_unknown(ask.allowed),
            missing: Vec::new(),
            flags: ask.flags,
            caveats,
        })
    }

    #[doc(hidden)]
    pub async fn enter_to_list(&self, ask: Ask, extent: Extent<'_>) -> Result<Lister<'_>, Error> {
        let mut reading = self.enter(ask).await?;
        match extent {
            Extent::Account(author) => {
                let missing = reading.wait_for_all(&[author]).await?;
                reading.go_without(missing)?;
            }
            Extent::Network => reading.caveats |= self.coverage.admit_network(ask.allowed)?,
            Extent::Unfetched => {}
        }
        Ok(Lister { lookup: &self.lookup, caveats: reading.caveats, missing: reading.missing })
    }

    /// Those of the flags whose sources are connected and only seconds behind. `None` if the stream is not.
    #[doc(hidden)]
    pub fn fresh(&self, flags: Flags) -> Option<Flags> {
        Some(self.coverage.verdict().fresh)
            .filter(|fresh| !fresh.is_empty())
            .map(|fresh| fresh & flags)
    }

    /// For a reader that would overrule another answer with ours. It takes no caveat, whatever the
    /// settings, and is told of mutes only while we have them all.
    #[doc(hidden)]
    pub async fn enter_to_overrule(&self, flags: Flags) -> Result<Reading<'_>, Error> {
        self.coverage.readiness()?;
        let flags =
            if self.coverage.verdict().has_all_mutes { flags } else { flags & Flags::BLOCKS };
        let mut reading = self.enter(Ask::from(flags).wait(Duration::ZERO)).await?;
        reading.allows_unknown = false;
        match reading.caveats.names().next() {
            Some(name) => Err(Error::new(
                ErrorKind::Incomplete(reading.caveats),
                format!("answers may be incomplete ({name})"),
            )),
            None => Ok(reading),
        }
    }
}

/// Whether these flags answer the question, whatever else may be true of the pair.
fn settles(found: Flags, asked: Flags) -> bool {
    found.intersects(if asked.intersects(Flags::BLOCKS) { Flags::BLOCKS } else { Flags::MUTES })
}

fn is_coming(remarks: &[Remark]) -> bool {
    remarks.iter().any(|remark| remark.outlook == Outlook::Coming)
}

/// Those that are not known, each once.
fn unknown_needs<'a>(needs: &[Need<'a>], remarks: &[Remark]) -> Vec<Need<'a>> {
    let mut met = HashSet::default();
    let unknown = remarks.iter().filter(|remark| remark.outlook != Outlook::Known);
    unknown
        .map(|remark| needs[remark.index])
        .filter(|need| met.insert((need.did, need.needs.bits())))
        .collect()
}

impl Reading<'_> {
    /// Fails unless every pair has an answer.
    pub async fn check(&self, pairs: &[Pair<'_>]) -> Result<Answer, Error> {
        let answer = self.check_page(pairs, None).await?;
        if answer.unknown.is_empty() { Ok(answer) } else { Err(Error::not_known(answer.missing)) }
    }

    /// Answers for the pairs that it can, and names the rest. Fails if their `viewer` is not known and
    /// nothing that we hold can be reported.
    #[inline]
    pub async fn check_page(
        &self,
        pairs: &[Pair<'_>],
        viewer: Option<&str>,
    ) -> Result<Answer, Error> {
        let conditions = self.coverage.conditions();
        let (answer, remarks) = self.lookup.check(pairs, self.flags, &conditions).await?;
        if remarks.is_empty() {
            return Ok(answer);
        }
        Box::pin(self.finish_page(pairs, viewer, answer, remarks)).await
    }

    async fn finish_page(
        &self,
        pairs: &[Pair<'_>],
        viewer: Option<&str>,
        mut answer: Answer,
        mut remarks: Vec<Remark>,
    ) -> Result<Answer, Error> {
        let (needs, deadline) = (needs_of(pairs, self.flags), Instant::now() + self.wait);
        self.request(&needs, &remarks);
        while is_coming(&remarks) && Instant::now() < deadline {
            self.wait_until(deadline, &unknown_needs(&needs, &remarks)).await?;
            (answer, remarks) =
                self.lookup.check(pairs, self.flags, &self.coverage.conditions()).await?;
            self.request(&needs, &remarks);
        }
        let unknown = unknown_needs(&needs, &remarks);
        if unknown.is_empty() {
            return Ok(answer);
        }
        answer.missing = self.lookup.missing(&unknown, &self.coverage.conditions()).await?;
        let unknown = HashSet::from_iter(unknown.iter().map(|need| (need.did, need.needs.bits())));
        let (of_actor, of_other) = Needs::of(self.flags);
        let is_unknown = |did: &str, needs: Needs| unknown.contains(&(did, needs.bits()));
        for (index, &(actor, other)) in pairs.iter().enumerate() {
            // Nobody blocks or mutes themselves.
            if actor != other && (is_unknown(actor, of_actor) || is_unknown(other, of_other)) {
                answer.incomplete.push(index);
            }
        }
        if self.allows_unknown {
            answer.caveats = Caveats::NOT_KNOWN;
            return Ok(answer);
        }
        if viewer.is_some_and(|viewer| is_unknown(viewer, of_actor)) && answer.matches.is_empty() {
            return Err(Error::not_known(answer.missing));
        }
        let is_open = |index: &usize| !settles(answer.found(*index), self.flags);
        answer.unknown = answer.incomplete.iter().copied().filter(is_open).collect();
        Ok(answer)
    }

    /// A page, and which of its `accounts` are on these lists. Both wait for fetches side by side.
    pub async fn check_with_lists<'a>(
        &self,
        pairs: &[Pair<'_>],
        viewer: Option<&str>,
        accounts: &[&'a str],
        lists: &[ListUri],
    ) -> Result<(Answer, OnLists<'a>), Error> {
        let owners = Vec::from_iter(
            lists.iter().map(|list| Need { did: list.owner_text(), needs: Needs::LISTS }),
        );
        let (mut answer, mut missing) =
            tokio::try_join!(self.check_page(pairs, viewer), self.wait_for_all(&owners))?;
        for missing in &mut missing {
            missing.list =
                lists.iter().find(|list| list.owner_text() == missing.did).map(ToString::to_string);
        }
        if !missing.is_empty() {
            if !self.allows_unknown {
                return Err(Error::not_known(missing));
            }
            answer.caveats |= Caveats::NOT_KNOWN;
            answer.missing.extend(missing);
        }
        Ok((answer, self.lookup.on_lists(accounts, lists).await?))
    }

    /// Every path between two accounts, void ones too.
    pub async fn explain(&mut self, pair: Pair<'_>) -> Result<(Position, Vec<Path>), Error> {
        let missing = self.wait_for_all(&needs_of(&[pair], self.flags)).await?;
        let (position, paths) = self.lookup.explain(pair, self.flags).await?;
        if settles(Path::answer(&paths), self.flags) && !self.allows_unknown {
            self.missing = missing;
        } else {
            self.go_without(missing)?;
        }
        Ok((position, paths))
    }

    fn go_without(&mut self, missing: Vec<Missing>) -> Result<(), Error> {
        if missing.is_empty() {
            return Ok(());
        }
        if !self.allows_unknown {
            return Err(Error::not_known(missing));
        }
        self.caveats |= Caveats::NOT_KNOWN;
        self.missing = missing;
        Ok(())
    }

    /// Returns what is still missing after the wait. What is read from here on has all the rest.
    async fn wait_for_all(&self, needs: &[Need<'_>]) -> Result<Vec<Missing>, Error> {
        self.wait_until(Instant::now() + self.wait, needs).await?;
        let conditions = self.coverage.conditions();
        let remarks = self.look(needs, &conditions).await?;
        self.lookup.missing(&unknown_needs(needs, &remarks), &conditions).await
    }

    /// Waits for as long as any of these may be about to come.
    async fn wait_until(&self, deadline: Instant, needs: &[Need<'_>]) -> Result<(), Error> {
        let mut positions = self.lookup.positions();
        let waiting = async {
            while is_coming(&self.look(needs, &self.coverage.conditions()).await?) {
                let _ = timeout(LOOK_INTERVAL, positions.changed()).await;
                // Each look costs as much as the page, and entries may come by the hundred a second.
                sleep(Duration::from_micros(needs.len() as u64 * 10)).await;
            }
            Ok(())
        };
        timeout_at(deadline, waiting).await.unwrap_or(Ok(()))
    }

    async fn look(
        &self,
        needs: &[Need<'_>],
        conditions: &Conditions,
    ) -> Result<Vec<Remark>, Error> {
        let remarks = self.lookup.remarks(needs, conditions).await?;
        self.request(needs, &remarks);
        Ok(remarks)
    }

    fn request(&self, needs: &[Need<'_>], remarks: &[Remark]) {
        if !self.coverage.conditions().can_ask {
            return;
        }
        for remark in remarks.iter().filter(|remark| remark.needs_request) {
            let is_awaited = remark.outlook != Outlook::Known && !self.wait.is_zero();
            let priority = if is_awaited { Priority::Awaited } else { Priority::Background };
            self.coverage.request([needs[remark.index]], priority);
        }
    }
}

/// What needs no account to be known.
impl Reading<'_> {
    pub async fn statuses(&self, dids: &[Did]) -> Result<Vec<Status>, Error> {
        self.lookup.statuses(dids).await
    }

    pub async fn rivals(&self, pairs: &[Pair<'_>], answer: &Answer) -> Result<Rivals, Error> {
        self.lookup.rivals(pairs, answer).await
    }

    pub async fn stuck(&self, pair: Pair<'_>) -> Result<Vec<(Did, &'static str)>, Error> {
        self.lookup.stuck(pair).await
    }

    pub async fn labels_on(
        &self,
        subjects: &[&str],
    ) -> Result<BTreeMap<Arc<str>, Vec<Label>>, Error> {
        self.lookup.labels_on(subjects).await
    }
}

impl std::ops::Deref for Lister<'_> {
    type Target = Lookup;

    fn deref(&self) -> &Lookup {
        self.lookup
    }
}
