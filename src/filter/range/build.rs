//! Builds the trie in one pass: how much of a key is kept depends only on its two neighbours.

use vers_vecs::{BitVec, RsVec};

use super::{RangeFilter, Suffix, suffix_hash};

#[derive(Default)]
struct Level {
    labels: Vec<u8>,
    has_child: Vec<bool>,
    starts_node: Vec<bool>,
    is_key: Vec<bool>,
    suffixes: Vec<u8>,
}

fn shared_length(a: &[u8], b: &[u8]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

impl RangeFilter {
    /// `keys` must be sorted and distinct.
    pub fn new(keys: impl IntoIterator<Item: AsRef<[u8]>>, suffix: Suffix) -> Self {
        let mut keys = keys.into_iter().peekable();
        let has_empty_key = keys.next_if(|key| key.as_ref().is_empty()).is_some();
        let mut levels: Vec<Level> = Vec::new();
        let (mut shared_before, mut previous_length) = (0, 0);
        while let Some(key) = keys.next() {
            let key = key.as_ref();
            let next = keys.peek().map(AsRef::as_ref);
            assert!(next.is_none_or(|next| key < next), "keys are not sorted and distinct");
            let shared_after = shared_length(key, next.unwrap_or_default());
            let kept = key.len().min(shared_before.max(shared_after) + 1);
            levels.resize_with(levels.len().max(kept), Level::default);

            for (depth, level) in levels.iter_mut().enumerate().take(kept).skip(shared_before) {
                let extends_previous = depth == previous_length && depth == shared_before;
                let starts_node = depth > shared_before || extends_previous;
                level.labels.push(key[depth]);
                level.has_child.push(depth < shared_after);
                level.starts_node.push(starts_node);
                level.is_key.extend(starts_node.then_some(extends_previous && depth > 0));
                level.suffixes.extend(match suffix {
                    _ if depth < shared_after => None,
                    Suffix::None => None,
                    Suffix::Hashed => Some(suffix_hash(key)),
                    Suffix::Real => Some(key.get(depth + 1).copied().unwrap_or(0)),
                });
            }
            (shared_before, previous_length) = (shared_after, key.len());
        }

        let bytes = |of: fn(&Level) -> &[u8]| levels.iter().map(of).collect::<Vec<_>>().concat();
        let bits = |of: fn(&Level) -> &[bool]| {
            let mut bits = BitVec::new();
            levels.iter().flat_map(of).for_each(|&bit| bits.append(bit));
            RsVec::from_bit_vec(bits)
        };
        Self {
            labels: bytes(|level| &level.labels),
            has_child: bits(|level| &level.has_child),
            starts_node: bits(|level| &level.starts_node),
            is_key: bits(|level| &level.is_key),
            suffix,
            suffixes: bytes(|level| &level.suffixes),
            has_empty_key,
        }
    }
}
