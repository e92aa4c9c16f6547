//! The only read path: the gate dismisses what it can, and the store confirms the rest.

mod audit;
mod labels;
mod listing;
mod reads;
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
pub use labels::LabelCursor;
use reads::Reads;
pub use trace::Path;
use trace::Tracer;

use crate::{
    gate::Gate,
    graph::{Did, Flags},
    store::{Position, Store, StoreError},
};

/// How long a check waits for its `minPosition`.
const POSITION_DEADLINE: Duration = Duration::from_secs(2);

/// An actor and another account, both valid DIDs.
pub type Pair<'a> = (&'a str, &'a str);

/// No answer can be given. None of these ever stands for "not blocked".
#[derive(Debug, thiserror::Error)]
pub enum LookupError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("too many lookups are waiting for the store")]
    Overloaded,
    #[error("the request needs too many reads while the gate is not ready; send fewer items")]
    TooManyReads,
    #[error("position {0} has not been reached")]
    Behind(Position),
}

pub type Result<T> = std::result::Result<T, LookupError>;

#[derive(Default)]
pub struct Counters {
    pub pairs: AtomicU64,
    /// Pairs that the gate did not dismiss, or that came while it was not trusted.
    pub store_pairs: AtomicU64,
    pub store_reads: AtomicU64,
    /// Pairs that the gate let through and the store denied.
    pub false_positives: AtomicU64,
    pub shed: AtomicU64,
    pub audits: AtomicU64,
    pub audit_misses: AtomicU64,
}

pub struct Answer {
    pub position: Position,
    /// The index and flags of each pair that has any, in order.
    pub matches: Vec<(usize, Flags)>,
}

pub struct Lookup {
    gate: Arc<Gate>,
    reads: Reads,
    authorities: Vec<Did>,
    sampler: Sampler,
    pub counters: Arc<Counters>,
}

impl Lookup {
    /// A takedown from one of the `authorities` voids a list.
    pub fn new(
        store: Arc<dyn Store>,
        gate: Arc<Gate>,
        max_store_reads: usize,
        authorities: Vec<Did>,
    ) -> (Self, Auditor) {
        let counters = Arc::<Counters>::default();
        let (sampler, auditor) = audit::pair(store.clone(), gate.clone(), counters.clone());
        (
            Self {
                gate,
                reads: Reads::new(store, max_store_reads, counters.clone()),
                authorities,
                sampler,
                counters,
            },
            auditor,
        )
    }

    pub async fn wait_for(&self, position: Option<Position>) -> Result<()> {
        let Some(position) = position else { return Ok(()) };
        let reached =
            Box::pin(tokio::time::timeout(POSITION_DEADLINE, self.gate.reached(position))).await;
        reached.map_err(|_| LookupError::Behind(position))
    }

    pub async fn check(&self, pairs: &[Pair<'_>], asked: Flags) -> Result<Answer> {
        let (position, paths) = self.paths_in_force(pairs, asked).await?;
        let flags_of = |paths: &[Path]| (paths[0].pair, Path::answer(paths) & asked);
        let matches = paths.chunk_by(|a, b| a.pair == b.pair).map(flags_of);
        Ok(Answer { position, matches: matches.filter(|(_, flags)| !flags.is_empty()).collect() })
    }

    /// The records behind each answer, in order of pair.
    pub async fn paths_in_force(
        &self,
        pairs: &[Pair<'_>],
        mut asked: Flags,
    ) -> Result<(Position, Vec<Path>)> {
        if asked.intersects(Flags::SCOPED_MUTES) {
            // Full mutes override scoped ones.
            asked |= Flags::MUTES;
        }
        self.counters.pairs.fetch_add(pairs.len() as u64, Relaxed);
        let view = self.gate.trusted();
        let (position, mut questions) = match &view {
            Some(view) => {
                self.sampler.offer(pairs);
                (view.position(), view.screen(pairs, asked))
            }
            None => (self.gate.position(), (0..pairs.len()).map(|pair| (pair, asked)).collect()),
        };
        questions.retain(|&(pair, _)| pairs[pair].0 != pairs[pair].1);
        if questions.is_empty() {
            return Ok((position, Vec::new()));
        }

        self.counters.store_pairs.fetch_add(questions.len() as u64, Relaxed);
        // Boxed, so that the usual request, which ends above, does not carry this state around.
        let tracer = Tracer {
            reads: &self.reads,
            view: view.as_deref(),
            authorities: &self.authorities,
            with_strays: false,
        };
        let paths = Box::pin(tracer.confirm(pairs, &questions, asked)).await?;
        if view.is_some() {
            let confirmed = paths.chunk_by(|a, b| a.pair == b.pair).count();
            self.counters.false_positives.fetch_add((questions.len() - confirmed) as u64, Relaxed);
        }
        Ok((position, paths))
    }

    /// Every path between two accounts, void ones too. Always read from the store.
    pub async fn explain(&self, pair: Pair<'_>, asked: Flags) -> Result<(Position, Vec<Path>)> {
        let position = self.gate.position();
        let tracer = Tracer {
            reads: &self.reads,
            view: None,
            authorities: &self.authorities,
            with_strays: true,
        };
        Ok((position, tracer.trace(&[pair], &[(0, asked)]).await?))
    }
}
