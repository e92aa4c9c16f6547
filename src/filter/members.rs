//! A Bloom filter of who is on which list, in which all of an account's memberships share a cache line.
//! Fifty lists then cost one miss for each account, where a filter of pairs costs fifty.
//!
//! It errs a few times in a hundred, and nearly always beside an account that is on hundreds of
//! lists. So it is only a first look, and stays right however full it gets.

use std::{
    io::{self, Read, Write},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use super::{
    cpu::prefetch,
    reduce,
    words::{AtomicWords, Words, invalid},
};

const LINE_WORDS: usize = 8;
const KEYS_PER_LINE: usize = 42;
/// Room for a store that starts empty to grow until its first rebuild.
const LEAST_LINES: usize = 1024;
/// Set in the keys of this filter, and in no other key of the gate.
pub const OF_MEMBER: u64 = 1 << 33;

pub struct MemberFilter(AtomicWords);

/// One account's memberships, among its neighbours'.
#[derive(Clone, Copy)]
pub struct Line<'a>(&'a [AtomicU64; LINE_WORDS], u64);

/// The member's hash picks the line, and 21 bits of both hashes pick a word and three bits in it.
#[inline(always)]
pub fn key(list: u64, member: u64) -> u64 {
    member & !(OF_MEMBER - 1) | OF_MEMBER | spot(list, member)
}

#[inline(always)]
fn spot(list: u64, member: u64) -> u64 {
    (list ^ member).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 43
}

#[inline(always)]
fn word_and_bits(spot: u64) -> (usize, u64) {
    (
        (spot >> 18) as usize % LINE_WORDS,
        1 << (spot & 63) | 1 << (spot >> 6 & 63) | 1 << (spot >> 12 & 63),
    )
}

impl Line<'_> {
    #[inline(always)]
    pub fn may_be_on(self, list: u64) -> bool {
        let (word, bits) = word_and_bits(spot(list, self.1));
        self.0[word].load(Relaxed) & bits == bits
    }

    #[inline(always)]
    pub fn prefetch(self) {
        prefetch(self.0);
    }
}

impl MemberFilter {
    pub fn new(keys: usize) -> Self {
        Self(Words::zeroed(LINE_WORDS * (keys / KEYS_PER_LINE).max(LEAST_LINES)).share())
    }

    #[inline(always)]
    pub fn line(&self, member: u64) -> Line<'_> {
        let lines = self.0.get().as_chunks().0;
        Line(&lines[reduce(member & !(2 * OF_MEMBER - 1), lines.len())], member)
    }

    /// Takes what [`key`] made. Only one thread may insert at a time.
    pub fn insert(&self, keys: &[u64]) {
        for &key in keys {
            let (word, bits) = word_and_bits(key);
            let word = &self.line(key).0[word];
            word.store(word.load(Relaxed) | bits, Relaxed);
        }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(self.0.get())
    }

    pub fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        self.0.write_to(out)
    }

    pub fn read_from(input: &mut impl Read, limit: u64) -> io::Result<Self> {
        let words = Words::read_from(input, limit)?;
        match words.get().len() >= LINE_WORDS {
            true => Ok(Self(words.share())),
            false => Err(invalid("the filter of members is empty")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::filter::test_hashes;

    #[test]
    fn holds_every_membership_and_dismisses_most_others() {
        let (lists, members) = (Vec::from_iter(test_hashes(0..50)), test_hashes(100..100_100));
        let lists_of = |member: u64| &lists[(member % 47) as usize..][..3];
        let keys = Vec::from_iter(
            members
                .clone()
                .flat_map(|member| lists_of(member).iter().map(move |&list| key(list, member))),
        );
        let (filter, mut wrong) = (MemberFilter::new(keys.len()), 0);
        filter.insert(&keys);
        for member in members {
            assert!(lists_of(member).iter().all(|&list| filter.line(member).may_be_on(list)));
            wrong += lists.iter().filter(|&&list| filter.line(member).may_be_on(list)).count() - 3;
        }
        assert!(wrong < 100_000 * 47 * 3 / 100, "{wrong}");
    }
}
