//! Approximate sets of 64-bit hashes. A no is certain; a yes means maybe.
//!
//! ```
//! use blocksieve::filter::{OneHashFilter, hash};
//!
//! let seed = 7;
//! let filter = OneHashFilter::new(1_000, 0.001);
//! filter.insert(hash(b"alice blocks bob", seed));
//!
//! let page = ["alice blocks carol", "alice blocks bob"];
//! let mut maybes = Vec::new();
//! filter.find(page.map(|key| hash(key.as_bytes(), seed)), |index| maybes.push(index));
//! assert_eq!(maybes, [1]);
//! ```
#![allow(unsafe_code)]

pub(crate) mod cpu;
pub(crate) mod members;
mod one_hash;
pub(crate) mod quotient;
pub(crate) mod range;
pub(crate) mod ribbon;
pub(crate) mod spill;
mod words;

pub use one_hash::OneHashFilter;
pub use ribbon::RibbonFilter;

/// Filters are split by the top byte of the hash, so that each can be built a shard at a time.
pub(crate) const SHARDS: usize = 256;

/// Hashes a key for any of the filters (xxh3). Keep the seed secret if keys come from strangers.
#[inline]
pub fn hash(key: &[u8], seed: u64) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(key, seed)
}

#[inline]
pub(crate) fn shard_of(hash: u64) -> usize {
    (hash >> 56) as usize
}

/// Maps a hash evenly onto `0..range` by its top bits, without a division.
#[inline]
pub(crate) fn reduce(hash: u64, range: usize) -> usize {
    ((u128::from(hash) * range as u128) >> 64) as usize
}

/// A full multiplication folded to 64 bits, in which every bit depends on all bits of both inputs.
#[inline]
pub(crate) fn mix(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    product as u64 ^ (product >> 64) as u64
}

#[cfg(test)]
pub(crate) fn test_hashes(range: std::ops::Range<u64>) -> impl Iterator<Item = u64> + Clone {
    range.map(|number| hash(&number.to_le_bytes(), 1))
}
