//! The filters of one generation: a base built from a scan, and live layers for what came since.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::filter::{OneHashFilter, RibbonFilter, ribbon::TWIN};

/// The base's share of the false positives; the live layers share the rest.
pub const BASE_SHARE: f64 = 0.8;
const LEAST_LIVE_KEYS: usize = 16_384;
/// The first live layer holds this fraction of the base's keys.
const LIVE_FRACTION: usize = 64;
/// Large steps at first keep the layers, and so the cache misses of a probe, few. Later ones are
/// small, so that a load leaves little room unused.
const LARGE_STEPS: usize = 2;

#[derive(Clone)]
pub enum Base {
    Open(Arc<OneHashFilter>),
    Sealed(Arc<RibbonFilter>),
}

/// Each key without `TWIN`, and then with it.
#[inline]
pub fn twins(keys: &[u64]) -> impl Iterator<Item = u64> {
    (0..2 * keys.len()).map(|at| twin(keys, at))
}

/// The one at this place among [`twins`].
#[inline]
pub fn twin(keys: &[u64], at: usize) -> u64 {
    keys[at / 2] & !TWIN | (at as u64 % 2 * TWIN)
}

impl Base {
    #[inline]
    pub fn find(&self, keys: &[u64], on_maybe: impl FnMut(usize)) {
        match self {
            Self::Open(filter) => filter.find(keys.iter().copied(), on_maybe),
            Self::Sealed(filter) => filter.find(keys.iter().copied(), on_maybe),
        }
    }

    /// Reports places among [`twins`].
    #[inline]
    pub fn find_twins(&self, keys: &[u64], on_maybe: impl FnMut(usize)) {
        match self {
            Self::Open(filter) => filter.find(twins(keys), on_maybe),
            Self::Sealed(filter) => filter.find_twins(keys.iter().copied(), on_maybe),
        }
    }

    pub fn contains(&self, key: u64) -> bool {
        match self {
            Self::Open(filter) => filter.contains(key),
            Self::Sealed(filter) => filter.contains(key),
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Open(filter) => filter.bytes(),
            Self::Sealed(filter) => filter.bytes(),
        }
    }
}

/// Filters that take inserts. When one is full a larger one is added, at half the error rate, so
/// the total stays within budget however far they grow, and no key ever has to move.
#[derive(Clone)]
pub struct Live {
    pub layers: Vec<Arc<OneHashFilter>>,
    pub tally: LiveTally,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LiveTally {
    pub keys: usize,
    /// Keys of removed edges. They stay in the filters, as false positives, until a rebuild.
    pub stale_keys: usize,
    room: usize,
    next_capacity: usize,
    next_rate: f64,
}

impl Live {
    /// For a generation with about `base_keys` in its base and `rate` as its whole budget.
    pub fn new(base_keys: usize, rate: f64) -> Self {
        let next_capacity = LEAST_LIVE_KEYS.max(base_keys / LIVE_FRACTION);
        let next_rate = rate * (1.0 - BASE_SHARE) / 2.0;
        Self {
            layers: Vec::new(),
            tally: LiveTally { keys: 0, stale_keys: 0, room: 0, next_capacity, next_rate },
        }
    }

    pub fn insert(&mut self, mut keys: &[u64]) {
        let tally = &mut self.tally;
        tally.keys += keys.len();
        while !keys.is_empty() {
            if tally.room == 0 {
                self.layers
                    .push(Arc::new(OneHashFilter::new(tally.next_capacity, tally.next_rate)));
                tally.room = tally.next_capacity;
                tally.next_capacity = match self.layers.len() <= LARGE_STEPS {
                    true => 3 * tally.next_capacity,
                    false => tally.next_capacity + tally.next_capacity / 4,
                };
                tally.next_rate /= 2.0;
            }
            let (fitting, rest) = keys.split_at(keys.len().min(tally.room));
            self.layers[self.layers.len() - 1].insert_all(fitting.iter().copied());
            tally.room -= fitting.len();
            keys = rest;
        }
    }

    pub fn bytes(&self) -> usize {
        self.layers.iter().map(|layer| layer.bytes()).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::filter::test_hashes;

    #[test]
    fn grows_without_losing_a_key_or_exceeding_its_share_of_errors() {
        let mut live = Live::new(0, 0.01);
        let keys: Vec<_> = test_hashes(0..340_000).collect();
        keys.chunks(999).for_each(|keys| live.insert(keys));
        assert!(live.layers.len() > LARGE_STEPS + 1, "both kinds of step were taken");
        let holds = |key: &u64| live.layers.iter().any(|layer| layer.contains(*key));
        assert!(keys.iter().all(holds));
        let false_positives = test_hashes(1_000_000..1_500_000).filter(holds).count();
        assert!(false_positives as f64 / 5e5 <= 0.01 * (1.0 - BASE_SHARE), "{false_positives}");
    }
}
