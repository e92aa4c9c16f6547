//! A succinct range filter (SuRF; Zhang et al., 2018): an approximate set that keeps order, so it
//! can dismiss prefixes and ranges as well as single keys.
//!
//! It is a trie, cut off where each key becomes unique, and laid out level by level in
//! LOUDS-Sparse form: a label and two bits for each branch, navigated by rank and select. A leaf
//! may carry one more byte of evidence about its key.

mod build;

use std::ops::Range;

use serde::{Deserialize, Serialize};
use vers_vecs::RsVec;

/// What a leaf remembers of the part of its key that was cut off.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Suffix {
    None,
    /// A hash of the whole key, which helps only queries for one key.
    Hashed,
    /// The key's next byte, or zero if it has none, which helps every query.
    Real,
}

#[derive(Serialize, Deserialize)]
pub struct RangeFilter {
    /// For each branch. A node's branches are adjacent and sorted.
    #[serde(with = "serde_bytes")]
    labels: Vec<u8>,
    has_child: RsVec,
    starts_node: RsVec,
    /// For each node: whether a key ends here and others go on.
    is_key: RsVec,
    suffix: Suffix,
    /// For each leaf.
    #[serde(with = "serde_bytes")]
    suffixes: Vec<u8>,
    has_empty_key: bool,
}

enum Target {
    Node(usize),
    /// With its suffix byte.
    Leaf(u8),
}

fn suffix_hash(key: &[u8]) -> u8 {
    super::hash(key, 0) as u8
}

impl RangeFilter {
    pub fn may_contain(&self, key: &[u8]) -> bool {
        match (self.descend(key), self.suffix) {
            _ if key.is_empty() => self.has_empty_key,
            (None, _) => false,
            (Some((Target::Node(node), _)), _) => self.is_key.get(node) == Some(1),
            (Some((Target::Leaf(_), _)), Suffix::None) => true,
            (Some((Target::Leaf(byte), _)), Suffix::Hashed) => byte == suffix_hash(key),
            (Some((Target::Leaf(byte), rest)), Suffix::Real) => {
                byte == rest.first().copied().unwrap_or(0)
            }
        }
    }

    pub fn may_contain_prefix(&self, prefix: &[u8]) -> bool {
        match self.descend(prefix) {
            _ if prefix.is_empty() => self.has_empty_key || !self.labels.is_empty(),
            Some((Target::Leaf(byte), [next, ..])) if self.suffix == Suffix::Real => byte == *next,
            found => found.is_some(),
        }
    }

    /// Whether a key may lie between these, both included.
    pub fn may_contain_range(&self, low: &[u8], high: &[u8]) -> bool {
        low <= high
            && (low.is_empty() && self.has_empty_key
                || self.overlaps(Target::Node(0), Some(low), Some(high)))
    }

    pub fn bytes(&self) -> usize {
        let bit_vectors = [&self.has_child, &self.starts_node, &self.is_key].map(RsVec::heap_size);
        self.labels.len() + self.suffixes.len() + bit_vectors.iter().sum::<usize>()
    }

    /// Follows `path` until it ends or meets a leaf. Returns where, and what is left of it.
    fn descend<'a>(&self, mut path: &'a [u8]) -> Option<(Target, &'a [u8])> {
        let mut target = Target::Node(0);
        while let (Target::Node(node), [label, rest @ ..]) = (&target, path) {
            let branches = self.branches(*node);
            let offset = self.labels[branches.clone()].binary_search(label).ok()?;
            (target, path) = (self.follow(branches.start + offset), rest);
        }
        Some((target, path))
    }

    /// Each bound is what is left of it below this point, or `None` once the path has left it behind.
    fn overlaps(&self, target: Target, low: Option<&[u8]>, high: Option<&[u8]>) -> bool {
        let low = low.filter(|low| !low.is_empty());
        let least = low.map_or(0, |low| low[0]);
        let greatest = high.map_or(Some(u8::MAX), |high| high.first().copied());
        match target {
            Target::Leaf(byte) => {
                self.suffix != Suffix::Real || (least..=greatest.unwrap_or(0)).contains(&byte)
            }
            Target::Node(node) if low.is_none() && self.is_key.get(node) == Some(1) => true,
            Target::Node(node) => self.branches(node).any(|branch| {
                let label = self.labels[branch];
                let [low, high] = [low, high].map(|bound| bound?.strip_prefix(&[label]));
                label >= least
                    && Some(label) <= greatest
                    && (low.is_none() && high.is_none()
                        || self.overlaps(self.follow(branch), low, high))
            }),
        }
    }

    /// Past the last node, `select1` gives the length.
    fn branches(&self, node: usize) -> Range<usize> {
        self.starts_node.select1(node)..self.starts_node.select1(node + 1)
    }

    fn follow(&self, branch: usize) -> Target {
        let nodes_before = self.has_child.rank1(branch);
        match self.has_child.get(branch) {
            Some(1) => Target::Node(nodes_before + 1),
            _ => Target::Leaf(self.suffixes.get(branch - nodes_before).copied().unwrap_or(0)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{
        collection::{btree_set, vec},
        prelude::*,
        test_runner::RngSeed,
    };

    use super::*;

    /// Short keys of few letters, so that many are prefixes of each other.
    fn keys() -> impl Strategy<Value = Vec<u8>> {
        vec(prop::sample::select(&[0, 1, b'a', 255][..]), 0..6)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn never_dismisses_what_an_ordered_set_holds(set in btree_set(keys(), 0..40), queries in vec((keys(), keys()), 40)) {
            for suffix in [Suffix::None, Suffix::Hashed, Suffix::Real] {
                let filter = RangeFilter::new(&set, suffix);
                for key in &set {
                    prop_assert!(filter.may_contain(key) && filter.may_contain_range(key, key));
                    prop_assert!((0..=key.len()).all(|length| filter.may_contain_prefix(&key[..length])));
                }
                for (low, high) in &queries {
                    let holds = set.iter().any(|key| low <= key && key <= high);
                    prop_assert!(!holds || filter.may_contain_range(low, high), "{:?} to {:?}", low, high);
                }
            }
        }
    }

    #[test]
    fn each_suffix_dismisses_what_it_should() {
        let keys = ["far", "fast", "s", "top", "toy", "trie", "trip", "try"];
        let [base, hashed, real] = [Suffix::None, Suffix::Hashed, Suffix::Real]
            .map(|suffix| RangeFilter::new(keys, suffix));
        for filter in [&base, &hashed, &real] {
            assert!(
                !filter.may_contain(b"to")
                    && !filter.may_contain_prefix(b"fe")
                    && !filter.may_contain_range(b"g", b"rz")
            );
        }
        // `fast` is cut off after `fas`.
        assert_eq!(
            [&base, &hashed, &real].map(|filter| filter.may_contain(b"fase")),
            [true, false, false]
        );
        assert_eq!(
            [&base, &hashed, &real].map(|filter| filter.may_contain_prefix(b"fase")),
            [true, true, false]
        );
        assert_eq!(
            [&base, &hashed, &real].map(|filter| filter.may_contain_range(b"fasu", b"g")),
            [true, true, false]
        );
        assert!(!RangeFilter::new([""; 0], Suffix::Real).may_contain_prefix(b""));
    }
}
