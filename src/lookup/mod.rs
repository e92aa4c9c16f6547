//! The only read path: the gate dismisses what it can, and the store confirms the rest.

mod audit;
mod confirm;
mod crowded;
mod known;
mod labels;
mod listing;
mod members;
mod reads;
mod rivals;
mod rows;
mod since;
mod stuck;
mod trace;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

pub use audit::Auditor;
use audit::Sampler;
use confirm::{Confirmation, Finding};
use crowded::Distinct;
pub use known::Dependency;
pub use labels::{LabelCursor, Pattern};
pub use listing::{ListInfo, Listing};
pub use members::OnLists;
use reads::Reads;
pub use rivals::Rivals;
pub use trace::Path;
use trace::Tracer;

use crate::{
    coverage::Coverage,
    error::{Error, ErrorKind, Missing},
    gate::{Maybe, Remark, View},
    graph::{Caveats, Conditions, Did, Flags, Need, Needs},
    holdings::Holdings,
    store::Position,
};

/// How long a check waits for its `minPosition`.
const POSITION_DEADLINE: Duration = Duration::from_secs(2);

/// An actor and another account, both valid DIDs.
pub type Pair<'a> = (&'a str, &'a str);

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Default)]
pub struct Counters {
    pub pairs: AtomicU64,
    /// Pairs that the gate did not dismiss, or that came while there was none.
    pub store_pairs: AtomicU64,
    pub store_reads: AtomicU64,
    /// Pairs that the gate let through and the store denied.
    pub false_positives: AtomicU64,
    pub shed: AtomicU64,
    pub audits: AtomicU64,
    pub audit_misses: AtomicU64,
}

#[derive(Default)]
pub struct Answer {
    pub position: Position,
    /// The index and flags of each pair that has any, in order.
    pub matches: Vec<(usize, Flags)>,
    /// The indexes of the pairs with an account that is not known, in order. They may lack flags.
    pub incomplete: Vec<usize>,
    /// Those of them that have no answer: nothing that we hold settles them, and that was not allowed.
    pub unknown: Vec<usize>,
    pub missing: Vec<Missing>,
    /// Besides those of the reading.
    pub caveats: Caveats,
    /// In order of pair.
    findings: Vec<Finding>,
}

impl Answer {
    /// The URI behind one flag of a match: the block's, or the list's.
    pub fn uri(&self, pairs: &[Pair], pair: usize, flag: Flags) -> Option<String> {
        self.findings_of(pair).find(|finding| finding.flags.intersects(flag))?.uri(pairs)
    }

    /// A pair's flags, with the scoped mutes that a full one overrides.
    pub fn found(&self, pair: usize) -> Flags {
        self.findings_of(pair).map(|finding| finding.flags).collect()
    }

    fn findings_of(&self, pair: usize) -> impl Iterator<Item = &Finding> {
        let rest = &self.findings[self.findings.partition_point(|finding| finding.pair < pair)..];
        rest.iter().take_while(move |finding| finding.pair == pair)
    }
}

/// What these flags need of these pairs' accounts. A run of pairs with one actor names it once.
#[inline]
pub fn needs_of<'a>(pairs: &[Pair<'a>], asked: Flags) -> Vec<Need<'a>> {
    let (of_actor, of_other) = Needs::of(asked);
    let (mut needs, mut last_actor) = (Vec::with_capacity(1 + pairs.len()), "");
    // An invalid item has a pair of empty names.
    for &(actor, other) in pairs.iter().filter(|pair| !pair.1.is_empty()) {
        if !std::ptr::eq(actor, last_actor) && !of_actor.is_empty() {
            needs.push(Need { did: actor, needs: of_actor });
            last_actor = actor;
        }
        if !of_other.is_empty() {
            needs.push(Need { did: other, needs: of_other });
        }
    }
    needs
}

pub struct Lookup {
    reads: Reads,
    sampler: Sampler,
    pub counters: Arc<Counters>,
}

impl Lookup {
    /// A takedown from one of the `authorities` voids a list.
    pub fn new(
        coverage: Arc<Coverage>,
        holdings: Holdings,
        max_store_reads: usize,
        authorities: Vec<Did>,
    ) -> (Self, Auditor) {
        let counters = Arc::<Counters>::default();
        let (sampler, auditor) = audit::pair(coverage.clone(), holdings.clone(), counters.clone());
        let reads = Reads::new(coverage, holdings, authorities, max_store_reads, counters.clone());
        (Self { reads, sampler, counters }, auditor)
    }

    pub(crate) fn coverage(&self) -> &Coverage {
        &self.reads.coverage
    }

    /// What is read after this call is at least this fresh.
    pub fn position(&self) -> Position {
        self.reads.holdings.mirror.position()
    }

    pub(crate) fn positions(&self) -> tokio::sync::watch::Receiver<Position> {
        self.reads.holdings.mirror.positions()
    }

    pub async fn wait_for(&self, position: Position) -> Result<()> {
        let reached =
            tokio::time::timeout(POSITION_DEADLINE, self.reads.holdings.mirror.reached(position));
        reached.await.map_err(|_| {
            Error::new(ErrorKind::Unavailable, format!("position {position} has not been reached"))
        })
    }

    /// Answers from what is held. The remarks are on the needs of [`needs_of`], at the same position.
    pub(crate) async fn check(
        &self,
        pairs: &[Pair<'_>],
        asked: Flags,
        conditions: &Conditions,
    ) -> Result<(Answer, Vec<Remark>)> {
        // Full mutes override scoped ones.
        let needed =
            if asked.intersects(Flags::SCOPED_MUTES) { asked | Flags::MUTES } else { asked };
        self.counters.pairs.fetch_add(pairs.len() as u64, Relaxed);
        let mut remarks = Vec::new();
        let (position, mut findings) = match self.reads.coverage.trusted_view().await? {
            Some(view) => {
                let (maybes, is_known) = view.screen_and_judge(pairs, needed, conditions);
                if !is_known {
                    remarks = view.remarks(&needs_of(pairs, asked), conditions);
                }
                (view.position(), self.behind_the_gate(&view, pairs, maybes, needed).await?)
            }
            None => {
                self.counters.store_pairs.fetch_add(pairs.len() as u64, Relaxed);
                let (position, needs) = (self.position(), needs_of(pairs, asked));
                // Before the trace, since a fetch that ends during it vouches only for later reads.
                remarks = Box::pin(self.remarks_by_rows(&needs, conditions)).await?;
                (position, Box::pin(self.trace(pairs, (0..pairs.len()).collect(), needed)).await?)
            }
        };
        findings.sort_by_key(|finding| finding.pair);
        let flags_of = |findings: &[Finding]| {
            let flags: Flags = findings.iter().map(|finding| finding.flags).collect();
            (findings[0].pair, flags.without_overridden() & asked)
        };
        let matches = findings.chunk_by(|a, b| a.pair == b.pair).map(flags_of);
        let matches = matches.filter(|(_, flags)| !flags.is_empty()).collect();
        Ok((Answer { position, matches, findings, ..Answer::default() }, remarks))
    }

    #[inline]
    async fn behind_the_gate(
        &self,
        view: &View,
        pairs: &[Pair<'_>],
        maybes: Option<Vec<Maybe>>,
        asked: Flags,
    ) -> Result<Vec<Finding>> {
        self.sampler.offer(pairs);
        let Some(mut maybes) = maybes else {
            self.counters.store_pairs.fetch_add(pairs.len() as u64, Relaxed);
            return Box::pin(self.check_crowded(view, pairs, asked)).await;
        };
        maybes.retain(|maybe| pairs[maybe.pair].0 != pairs[maybe.pair].1);
        if maybes.is_empty() {
            return Ok(Vec::new());
        }
        // Lets the other pages that are ready be screened first, so that reads run back to back with their
        // code still in the processor's cache.
        tokio::task::yield_now().await;
        let passed = maybes.chunk_by(|a, b| a.pair == b.pair).count();
        self.counters.store_pairs.fetch_add(passed as u64, Relaxed);

        let (findings, doubtful) = self.confirm(view, pairs, &maybes).await?;
        let mut findings = self.trace_doubtful(pairs, findings, doubtful, asked).await?;
        findings.sort_by_key(|finding| finding.pair);
        let denied = passed - findings.chunk_by(|a, b| a.pair == b.pair).count();
        self.counters.false_positives.fetch_add(denied as u64, Relaxed);
        Ok(findings)
    }

    /// What the maybes come to, and the pairs that only a trace can settle.
    #[inline]
    async fn confirm(
        &self,
        view: &View,
        pairs: &[Pair<'_>],
        maybes: &[Maybe],
    ) -> Result<(Vec<Finding>, Vec<usize>)> {
        // Boxed, so that the usual request, which reads nothing, does not carry this state around.
        let mut confirmation = Box::new(Confirmation::new(&self.reads, view, pairs, maybes));
        if !confirmation.settle(1) {
            Box::pin(confirmation.read_the_rest()).await?;
        }
        Ok((confirmation.findings, confirmation.doubtful_pairs))
    }

    #[inline]
    async fn trace_doubtful(
        &self,
        pairs: &[Pair<'_>],
        mut findings: Vec<Finding>,
        doubtful: Vec<usize>,
        asked: Flags,
    ) -> Result<Vec<Finding>> {
        if !doubtful.is_empty() {
            let doubtful = trace::distinct(doubtful.into_iter());
            findings.retain(|finding| doubtful.binary_search(&finding.pair).is_err());
            findings.extend(Box::pin(self.trace(pairs, doubtful, asked)).await?);
        }
        Ok(findings)
    }

    /// Asks the store alone about the pairs with these indexes.
    async fn trace(
        &self,
        pairs: &[Pair<'_>],
        indexes: Vec<usize>,
        asked: Flags,
    ) -> Result<Vec<Finding>> {
        let distinct = Distinct::of(pairs, indexes);
        let questions = Vec::from_iter((0..distinct.pairs.len()).map(|at| (at, asked)));
        let (_, paths) = Tracer { reads: &self.reads, is_explaining: false }
            .trace(&distinct.pairs, &questions)
            .await?;
        Ok(distinct.spread(
            paths.into_iter().filter(|path| path.void.is_none()).map(Path::into_finding).collect(),
        ))
    }

    /// Every path between two accounts, void ones too. Always read from the store.
    pub(crate) async fn explain(
        &self,
        pair: Pair<'_>,
        asked: Flags,
    ) -> Result<(Position, Vec<Path>)> {
        Tracer { reads: &self.reads, is_explaining: true }.trace(&[pair], &[(0, asked)]).await
    }
}
