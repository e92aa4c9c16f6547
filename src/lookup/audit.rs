//! Checks a trickle of the gate's answers against the store, off the request path. The gate
//! learns only from the log, so this is what notices rows written behind its back.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::sync::mpsc;

use super::{Counters, Pair, Result, reads::Reads, trace::Tracer};
use crate::{coverage::Coverage, graph::Flags, holdings::Holdings};

const AUDIT_READS: usize = 16;
const CATCH_UP_DEADLINE: Duration = Duration::from_secs(5);

/// The request path's end: costs one load of a flag, unless the auditor is idle and due.
pub struct Sampler {
    is_wanted: Arc<AtomicBool>,
    samples: mpsc::Sender<(String, String)>,
}

pub struct Auditor {
    is_wanted: Arc<AtomicBool>,
    samples: mpsc::Receiver<(String, String)>,
    /// With counters of its own, so that audits don't count as lookups.
    reads: Reads,
    counters: Arc<Counters>,
}

pub fn pair(
    coverage: Arc<Coverage>,
    holdings: Holdings,
    counters: Arc<Counters>,
) -> (Sampler, Auditor) {
    let (is_wanted, (sender, samples)) = (Arc::<AtomicBool>::default(), mpsc::channel(1));
    // The gate takes no notice of takedown labels, so neither does its audit.
    let reads = Reads::new(coverage, holdings, Vec::new(), AUDIT_READS, Arc::default());
    let sampler = Sampler { is_wanted: is_wanted.clone(), samples: sender };
    (sampler, Auditor { is_wanted, samples, reads, counters })
}

impl Sampler {
    #[inline]
    pub fn offer(&self, pairs: &[Pair]) {
        if self.is_wanted.load(Relaxed)
            && let Some(&(actor, other)) = fastrand::choice(pairs)
            && self.is_wanted.swap(false, Relaxed)
        {
            let _ = self.samples.try_send((actor.into(), other.into()));
        }
    }
}

impl Auditor {
    /// Audits at most `per_second` pairs a second.
    pub async fn run(mut self, per_second: u32) -> anyhow::Result<()> {
        loop {
            self.is_wanted.store(per_second > 0, Relaxed);
            let Some((actor, other)) = self.samples.recv().await else { return Ok(()) };
            self.counters.audits.fetch_add(1, Relaxed);
            // A true miss lasts, while a race with writes would have to be lost twice running.
            if self.misses((&actor, &other)).await && self.misses((&actor, &other)).await {
                // Without the pair, since the edge may be a private mute.
                tracing::error!(
                    "the store holds an edge that is not in the change log; rebuilding the gate"
                );
                self.reads.holdings.gate.distrust().await;
                self.counters.audit_misses.fetch_add(1, Relaxed);
            }
            tokio::time::sleep(Duration::from_secs(1) / per_second).await;
        }
    }

    async fn misses(&self, pair: Pair<'_>) -> bool {
        // A store that fails proves nothing.
        matches!(tokio::time::timeout(CATCH_UP_DEADLINE, self.compare(pair)).await, Ok(Ok(true)))
    }

    async fn compare(&self, pair: Pair<'_>) -> Result<bool> {
        let tracer = Tracer { reads: &self.reads, is_explaining: false };
        let (_, mut paths) = tracer.trace(&[pair], &[(0, Flags::ALL)]).await?;
        paths.retain(|path| path.void.is_none());
        if paths.is_empty() {
            return Ok(false);
        }
        // The rows may be from an entry that the gate has yet to see, even one still being applied.
        let Reads { coverage, holdings, .. } = &self.reads;
        holdings.mirror.reached(holdings.recovery.log.reach_of_rows().await?).await;
        let Some(view) = coverage.trusted_view().await? else { return Ok(false) };
        let Some(maybes) = view.screen(&[pair], Flags::ALL) else { return Ok(false) };
        let maybes = maybes.iter().map(|maybe| maybe.flags).collect::<Flags>();
        Ok(paths.iter().any(|path| !maybes.intersects(path.flags)))
    }
}
