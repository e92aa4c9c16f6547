//! The one owner of "can I answer?". The gate, log and store say what we hold, and this says whether
//! that is all there is.
//!
//! Nothing is known until it is shown: a source is current only on evidence that stays fresh. And the
//! operator's configuration says which sources there are, never a stranger's record.

mod accounts;
mod loaded;
mod remedy;
mod requests;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

pub use accounts::MOST_QUEUED;
use arc_swap::ArcSwapOption;
pub use loaded::{
    gaps_so_far, has_the_network, is_of_an_archive, lacks, open_gaps, survey, whole_backfill,
};
use tokio::time::Instant;

use crate::{
    error::{Error, ErrorKind},
    gate::View,
    graph::{Caveats, Conditions, Flags, Micros, Note, Notes, SourceState},
    holdings::Holdings,
    log::Role,
    source::{Endpoint, Health, cursors},
    store::StoreError,
};

/// Lag also changes when the notes do not. A verdict may be used this long after it read the clock, so
/// each limit on lag is cut by as much.
const VERDICT_LIFE: Duration = Duration::from_millis(100);
/// A source that is further behind than this is not fresh, though it may be current.
const FRESH_LAG: Duration = Duration::from_secs(5).saturating_sub(VERDICT_LIFE);
const CONFIRMATION_INTERVAL: Duration = Duration::from_millis(20);
const CONFIRMATION_LOOKS: u32 = 25;

/// What the operator has configured.
pub struct Setup {
    pub stream: Option<Endpoint>,
    pub max_lag: Duration,
    /// Whether a caveat that a request has not allowed refuses it.
    pub is_strict: bool,
    /// Whether accounts are fetched when they are asked about.
    pub is_on_demand: bool,
    /// Whether it reads what a gap missed from the archive by itself.
    pub heals_gaps: bool,
    /// Whether this instance can have accounts fetched.
    pub can_ask: bool,
    /// Counts what the fetcher does.
    pub fetches: Arc<Health>,
    /// The names of the labelers whose takedowns void lists.
    pub authoritative_sources: Vec<String>,
    /// Whether there is a relay to name the servers that an archive may lack.
    pub has_relay: bool,
    /// The flags by which a command reaches this store, for the remedies.
    pub target: String,
    /// How far this instance's own backfill is, while it runs.
    pub own_load: Box<dyn Fn() -> Option<String> + Send + Sync>,
}

#[derive(Clone, Copy)]
pub struct Verdict {
    pub caveats: Caveats,
    /// Whether a source of all mutes is current. Those that the API was given may be only some.
    pub has_all_mutes: bool,
    /// The flags whose sources are connected and at most [`FRESH_LAG`] behind.
    pub fresh: Flags,
    /// While the store lacks the whole network and accounts are fetched on demand, those that were
    /// fetched since these gaps are known.
    pub by_account: Option<crate::graph::Gaps>,
    are_labels_behind: bool,
    notes_version: u64,
    now: Micros,
    expires: Instant,
}

pub struct Coverage {
    holdings: Holdings,
    sources: Vec<Arc<Health>>,
    requests: requests::Requests,
    setup: Setup,
    verdict: ArcSwapOption<Verdict>,
    /// Why the instance's tasks have ended, once they have.
    stopped: OnceLock<String>,
}

impl Coverage {
    pub fn new(holdings: Holdings, sources: Vec<Arc<Health>>, mut setup: Setup) -> Self {
        setup.max_lag = setup.max_lag.saturating_sub(VERDICT_LIFE);
        let (requests, verdict, stopped) = Default::default();
        Self { holdings, sources, requests, setup, verdict, stopped }
    }

    /// In the order that status lists them.
    pub fn sources(&self) -> &[Arc<Health>] {
        &self.sources
    }

    /// The caveats of an answer about these flags and perhaps labels, or why there can be none.
    #[inline]
    pub async fn admit(
        &self,
        flags: Flags,
        labels: bool,
        allowed: Caveats,
    ) -> Result<Caveats, Error> {
        self.running()?;
        self.confirmed().await?;
        let verdict = self.verdict();
        let mut caveats = if flags.is_empty() { Caveats::empty() } else { verdict.caveats };
        if !flags.intersects(Flags::MUTES | Flags::SCOPED_MUTES) {
            caveats -= Caveats::NO_MUTES;
        }
        self.refuse(caveats - allowed)?;
        if labels && verdict.are_labels_behind {
            caveats |= Caveats::BEHIND;
            if self.setup.is_strict && !allowed.contains(Caveats::BEHIND) {
                let trouble = self.trouble(|name| name.starts_with("labeler:")).unwrap_or_default();
                let message = format!("behind: the latest labels may be missing; {trouble}.");
                return Err(Error::new(ErrorKind::Incomplete(Caveats::BEHIND), message));
            }
        }
        Ok(caveats)
    }

    /// What accounts' copies are judged by. Take them before reading.
    #[inline]
    pub fn conditions(&self) -> Conditions {
        let Verdict { by_account, now, .. } = self.verdict();
        Conditions {
            on_demand: by_account,
            can_ask: self.setup.can_ask,
            max_lag: self.setup.max_lag,
            now,
        }
    }

    /// Whether an answer may be given from what is held of accounts that are not known.
    pub fn allows_unknown(&self, allowed: Caveats) -> bool {
        !self.setup.is_strict || allowed.contains(Caveats::NOT_KNOWN)
    }

    /// The caveat of an answer that needs the whole network, or why there can be none.
    pub fn admit_network(&self, allowed: Caveats) -> Result<Caveats, Error> {
        let caveats = self.verdict().by_account.map_or(Caveats::empty(), |_| Caveats::PARTIAL);
        self.refuse(caveats - allowed).map(|()| caveats)
    }

    /// Why traffic should go elsewhere, if it should.
    pub fn readiness(&self) -> Result<(), Error> {
        self.running()?;
        if let Some(doubt) = self.holdings.recovery.lasting_doubt() {
            return Err(doubt.into());
        }
        if !self.is_warm() {
            let cause = "the instance is still reading its blocks into memory, or its store is not answering";
            return Err(Error::new(ErrorKind::Unavailable, cause));
        }
        self.refuse(self.verdict().caveats - Caveats::NO_MUTES)
    }

    /// Whether checks would be answered from memory.
    pub fn is_warm(&self) -> bool {
        self.holdings.mirror.is_confirmed() && self.holdings.gate.is_warm()
    }

    /// `None` for a gate that is being built, or is off.
    #[inline]
    pub async fn trusted_view(&self) -> Result<Option<Arc<View>>, StoreError> {
        self.confirmed().await.map(|()| self.holdings.gate.view())
    }

    /// Nothing is answered from here on. The first cause is kept.
    pub fn stop(&self, cause: String) {
        let _ = self.stopped.set(cause);
    }

    #[inline]
    fn running(&self) -> Result<(), Error> {
        self.stopped.get().map_or(Ok(()), |cause| Err(Error::new(ErrorKind::Stopped, cause)))
    }

    #[inline]
    fn refuse(&self, caveats: Caveats) -> Result<(), Error> {
        match self.setup.is_strict && !caveats.is_empty() {
            true => Err(Error::new(ErrorKind::Incomplete(caveats), self.in_words(caveats))),
            false => Ok(()),
        }
    }

    /// An instance that has merely not confirmed the log's head is waited for. Its store is slow, and
    /// to send that every pair would crowd out the very poll that ends the wait.
    #[inline]
    async fn confirmed(&self) -> Result<(), StoreError> {
        for _ in 0..CONFIRMATION_LOOKS {
            if self.holdings.mirror.is_confirmed() {
                return Ok(());
            }
            if let Some(doubt) = self.holdings.recovery.lasting_doubt() {
                return Err(doubt);
            }
            Box::pin(tokio::time::sleep(CONFIRMATION_INTERVAL)).await;
        }
        Err(StoreError::Unavailable("it has not answered lately".into()))
    }

    #[inline]
    pub fn verdict(&self) -> Verdict {
        let (notes_version, now) = (self.holdings.mirror.notes_version(), Instant::now());
        match self.verdict.load().as_deref() {
            Some(known) if known.notes_version == notes_version && now < known.expires => *known,
            _ => self.weigh(notes_version, now + VERDICT_LIFE),
        }
    }

    pub fn fetches(&self) -> &Health {
        &self.setup.fetches
    }

    pub fn stream_host(&self) -> Option<&str> {
        self.setup.stream.as_ref().map(Endpoint::host)
    }

    fn weigh(&self, notes_version: u64, expires: Instant) -> Verdict {
        let (notes, host, states) =
            (self.holdings.mirror.notes(), self.stream_host(), self.states());
        let mut mute_sources = states.iter().filter(|state| state.has_mutes).peekable();
        // An instance with no sources of its own, and no writer to ask, goes by what has been read before.
        let has_had_bsync =
            states.is_empty() && notes.keys().any(|name| name.starts_with("bsync:"));
        let has_mute_source = has_had_bsync || mute_sources.peek().is_some();
        let has_all_mutes = mute_sources.peek().is_some()
            && mute_sources.all(|source| {
                let is_live =
                    |state: &SourceState| state.connected || Note::is_of_stream(&state.name);
                let same =
                    states.iter().filter(|state| state.name == source.name && state.has_mutes);
                same.filter(|state| is_live(state)).any(|state| self.is_current(state))
            });
        let has_mutes =
            if has_mute_source { has_all_mutes } else { notes.contains_key(Note::MUTES) };
        let lacks = lacks(&notes, host, self.lacks_servers(&notes));
        let is_by_account = self.setup.is_on_demand && !lacks.is_empty();
        let mut caveats = if is_by_account { Caveats::empty() } else { lacks };
        // An old takedown that a labeler replays would void a list.
        let is_authority_behind = self.lagging_authority().is_some();
        caveats.set(Caveats::BEHIND, self.is_behind(&notes, &states) || is_authority_behind);
        caveats.set(Caveats::NO_MUTES, !has_mutes);
        let mut labelers =
            self.sources.iter().filter(|source| source.note_name.starts_with("labeler:"));
        let verdict = Verdict {
            caveats,
            has_all_mutes,
            fresh: fresh_flags(&notes, &states),
            by_account: is_by_account.then(|| gaps_so_far(&notes)),
            are_labels_behind: labelers.any(|labeler| !self.is_current(&self.state_of(labeler))),
            notes_version,
            now: Micros::now(),
            expires,
        };
        self.verdict.store(Some(verdict.into()));
        verdict
    }

    /// Whether the independent servers have yet to be fetched, by this instance or by another.
    pub fn lacks_servers(&self, notes: &Notes) -> bool {
        is_of_an_archive(notes)
            && survey(notes).map_or(self.setup.has_relay, |survey| !survey.is_done)
    }

    fn lagging_authority(&self) -> Option<&Health> {
        let is_lagging = |source: &&Arc<Health>| {
            self.setup.authoritative_sources.contains(&source.note_name)
                && !self.is_current(&self.state_of(source))
        };
        self.sources.iter().find(is_lagging).map(|source| &**source)
    }

    fn is_current(&self, state: &SourceState) -> bool {
        state.lag_millis.is_some_and(|lag| Duration::from_millis(lag) <= self.setup.max_lag)
    }

    /// A store that has never had a stream, and is not meant to, has none to be behind.
    fn is_behind(&self, notes: &Notes, states: &[SourceState]) -> bool {
        let streams = || states.iter().filter(|state| Note::is_of_stream(&state.name));
        let latest =
            cursors::streams(notes).map(|(_, stream)| stream).max_by_key(|stream| stream.updated);
        if latest.is_some_and(|stream| stream.went_back_from.is_some()) {
            // In the middle of a replay, old events stand in place of later ones.
            return true;
        }
        let stored_lag = latest.and_then(|stream| stream.lag());
        (streams().next().is_some() || latest.is_some())
            && !streams().any(|state| self.is_current(state))
            && stored_lag.is_none_or(|lag| lag > self.setup.max_lag)
    }

    /// Of the sources that we would read as the writer, and of those that the writer does.
    fn states(&self) -> Vec<SourceState> {
        self.sources.iter().map(|source| source.state()).chain(self.writers_states()).collect()
    }

    /// Empty on the writer itself.
    fn writers_states(&self) -> Vec<SourceState> {
        let Role::Reader(Some((lease, read))) = &*self.holdings.role.borrow() else {
            return Vec::new();
        };
        let aged = |state: &SourceState| SourceState {
            lag_millis: state.lag_millis.map(|lag| lag + read.elapsed().as_millis() as u64),
            ..state.clone()
        };
        lease.sources.iter().map(aged).collect()
    }

    /// How one of our sources is doing on the writer, whichever instance that is.
    pub fn state_of(&self, source: &Health) -> SourceState {
        let cause = match &*self.holdings.role.borrow() {
            Role::Writer(_) => return source.state(),
            Role::Reader(Some(_)) => "the writer was started with other sources",
            Role::Reader(None) => "there is no writer",
        };
        let reported = self.writers_states().into_iter().find(|read| read.name == source.note_name);
        reported.unwrap_or_else(|| SourceState { last_error: Some(cause.into()), ..source.state() })
    }
}

fn fresh_flags(notes: &Notes, states: &[SourceState]) -> Flags {
    let is_fresh = |state: &SourceState| {
        state.connected
            && state.lag_millis.is_some_and(|lag| Duration::from_millis(lag) <= FRESH_LAG)
    };
    let mut streams = states.iter().filter(|state| Note::is_of_stream(&state.name)).peekable();
    let has_no_stream = streams.peek().is_none() && cursors::streams(notes).next().is_none();
    // The writer's state of a source stands beside our own.
    let has_fresh_mutes = states
        .iter()
        .filter(|source| source.has_mutes)
        .all(|source| states.iter().any(|state| state.name == source.name && is_fresh(state)));
    match (has_no_stream || streams.any(is_fresh), has_fresh_mutes) {
        (false, _) => Flags::NONE,
        (true, false) => Flags::BLOCKS,
        (true, true) => Flags::ALL,
    }
}
