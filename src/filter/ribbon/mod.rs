//! A standard Ribbon filter (Dillinger and Walzer, 2021), 64 bits wide.
//!
//! Each key is an equation over GF(2): the XOR of some of 64 consecutive slots equals the key's
//! fingerprint. Building solves the system; a query evaluates one equation, and a stranger passes
//! by chance, once in 2^bits. A narrow ribbon wastes space on a large system, so keys are split
//! into strips of a few thousand, each solved on its own.
//!
//! Slots are stored 64 to a block, one word for each fingerprint bit. The first four words of
//! every block are kept apart: they dismiss 15 strangers in 16 from one or two cache lines.

mod build;

use std::io::{self, Read, Write};

pub use build::RibbonBuilder;

use super::{
    cpu::{Instructions, pipeline, prefetch},
    mix, reduce, shard_of,
    words::{Words, invalid, read_word},
};

const WIDTH: usize = 64;
const HOT_BITS: usize = 4;
const MAX_BITS: usize = 32;
/// Survivors of the hot bits wait in a group this large while their other bits are fetched.
const SURVIVORS: usize = 16;
/// In a filter that is built for twins, two keys that differ only in this bit share their cache lines.
pub const TWIN: u64 = 1 << 32;

/// A filter of a fixed set of keys, within a few percent of the least space possible.
pub struct RibbonFilter {
    strips: Words,
    hot: Words,
    cold: Words,
    cold_bits: usize,
}

/// Where a strip's blocks are, whether it has twins, and the attempt at which it was solved.
#[derive(Clone, Copy)]
struct Strip(u64);

impl Strip {
    fn new(first_block: usize, has_twins: bool, blocks: usize, attempt: u8) -> Self {
        Self(
            (first_block as u64) << 32
                | u64::from(has_twins) << 31
                | (blocks as u64) << 8
                | u64::from(attempt),
        )
    }

    #[inline(always)]
    fn first_block(self) -> usize {
        (self.0 >> 32) as usize
    }

    #[inline(always)]
    fn blocks(self) -> usize {
        ((self.0 as u32) << 1 >> 9) as usize
    }

    /// A key's equation, with slots counted from the start of this strip.
    #[inline(always)]
    fn equation(self, hash: u64) -> Equation {
        let twin = hash & self.0 << 1 & TWIN;
        let salted = (hash ^ twin ^ u64::from(self.0 as u8)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let first = Equation {
            start: reduce(salted, self.blocks() * WIDTH - (WIDTH - 1)),
            coefficients: mix(salted, 0xd6e8_feb8_6659_fd93) | 1,
            fingerprint: hash as u32,
        };
        if twin == 0 { first } else { first.twin() }
    }
}

#[derive(Clone, Copy, Default)]
struct Equation {
    start: usize,
    coefficients: u64,
    fingerprint: u32,
}

impl Equation {
    #[inline(always)]
    fn twin(self) -> Self {
        Self { coefficients: self.coefficients.swap_bytes() | 1, ..self }
    }
    /// Whether `bits` fingerprint bits, from `first_bit` on, hold in the blocks of `words`.
    #[inline(always)]
    fn holds(self, words: &[u64], first_bit: usize, bits: usize) -> bool {
        let offset = self.start % WIDTH;
        let in_first = self.coefficients << offset;
        let in_second = self.coefficients >> 1 >> (WIDTH - 1 - offset);
        let (first, second) = words[self.start / WIDTH * bits..][..2 * bits].split_at(bits);
        let value = (0..bits).fold(0, |value, bit| {
            value | ((first[bit] & in_first ^ second[bit] & in_second).count_ones() & 1) << bit
        });
        (value ^ self.fingerprint >> first_bit) & ((1 << bits) - 1) == 0
    }

    #[inline(always)]
    fn prefetch(self, words: &[u64], bits: usize) {
        let blocks = &words[self.start / WIDTH * bits..][..2 * bits];
        blocks.iter().step_by(8).for_each(prefetch);
        prefetch(&blocks[2 * bits - 1]);
    }
}

impl RibbonFilter {
    /// A filter of `hashes` that errs at `false_positive_rate` or less: the next power of two
    /// down, between 2^-5 and 2^-32. Duplicates are harmless.
    pub fn new(mut hashes: Vec<u64>, false_positive_rate: f64) -> Self {
        hashes.sort_unstable_by_key(|&hash| shard_of(hash));
        let mut builder = RibbonBuilder::new(hashes.len(), false_positive_rate);
        let mut rest = &hashes[..];
        for shard in 0..super::SHARDS {
            let length = rest.partition_point(|&hash| shard_of(hash) == shard);
            builder.add_shard(&rest[..length]);
            rest = &rest[length..];
        }
        builder.finish()
    }

    /// Whether the key may be in the set.
    #[inline]
    pub fn contains(&self, hash: u64) -> bool {
        let equation = locate(self.strips.get(), hash);
        equation.holds(self.hot.get(), 0, HOT_BITS)
            && equation.holds(self.cold.get(), HOT_BITS, self.cold_bits)
    }

    /// Calls `on_maybe` with the index of each key that may be in the set, overlapping the cache
    /// misses.
    pub fn find(&self, hashes: impl IntoIterator<Item = u64>, on_maybe: impl FnMut(usize)) {
        self.find_with::<1>(Instructions::best(), hashes, on_maybe);
    }

    /// Likewise for each key without [`TWIN`] and then with it, which count as two. The filter must
    /// have been built for twins.
    pub(crate) fn find_twins(
        &self,
        hashes: impl IntoIterator<Item = u64>,
        on_maybe: impl FnMut(usize),
    ) {
        assert!(self.strips.get()[0] << 1 & TWIN != 0, "the filter has no twins");
        self.find_with::<2>(
            Instructions::best(),
            hashes.into_iter().map(|hash| hash & !TWIN),
            on_maybe,
        );
    }

    /// The memory that the filter takes.
    pub fn bytes(&self) -> usize {
        self.parts().map(|words| size_of_val(words.get())).iter().sum()
    }

    /// The chance that a key outside the set reads as a maybe.
    pub fn false_positive_rate(&self) -> f64 {
        0.5f64.powi((HOT_BITS + self.cold_bits) as i32)
    }

    fn find_with<const KIN: usize>(
        &self,
        instructions: Instructions,
        hashes: impl IntoIterator<Item = u64>,
        mut on_maybe: impl FnMut(usize),
    ) {
        let [strips, hot, cold] = self.parts().map(Words::get);
        let mut confirm = |survivors: &[(usize, Equation)]| {
            instructions.run(
                #[inline(always)]
                || {
                    for (_, equation) in survivors {
                        equation.prefetch(cold, self.cold_bits);
                    }
                    for (index, equation) in survivors {
                        if equation.holds(cold, HOT_BITS, self.cold_bits) {
                            on_maybe(*index);
                        }
                    }
                },
            );
        };
        instructions.run(
            #[inline(always)]
            || {
                let mut survivors = [(0, Equation::default()); SURVIVORS];
                let mut count = 0;
                pipeline(
                    hashes,
                    #[inline(always)]
                    |hash| {
                        let equation = locate(strips, hash);
                        equation.prefetch(hot, HOT_BITS);
                        equation
                    },
                    #[inline(always)]
                    |index, equation| {
                        for (kin, equation) in (0..KIN).zip([equation, equation.twin()]) {
                            // Written always and kept by counting: a branch would miss 1 time in 16.
                            survivors[count] = (KIN * index + kin, equation);
                            count += usize::from(equation.holds(hot, 0, HOT_BITS));
                        }
                        if count + KIN > SURVIVORS {
                            confirm(&survivors[..count]);
                            count = 0;
                        }
                    },
                );
                confirm(&survivors[..count]);
            },
        );
    }

    fn parts(&self) -> [&Words; 3] {
        [&self.strips, &self.hot, &self.cold]
    }

    pub(crate) fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        out.write_all(&(self.cold_bits as u64).to_le_bytes())?;
        self.parts().iter().try_for_each(|words| words.write_to(out))
    }

    pub(crate) fn read_from(input: &mut impl Read, limit: u64) -> io::Result<Self> {
        let cold_bits = read_word(input)? as usize;
        let mut read = || Words::read_from(input, limit);
        let (strips, hot, cold) = (read()?, read()?, read()?);
        let blocks = hot.get().len() / HOT_BITS;
        let fits = |&strip: &u64| {
            Strip(strip).blocks() > 0 && Strip(strip).first_block() + Strip(strip).blocks() < blocks
        };
        let is_whole = (1..=MAX_BITS - HOT_BITS).contains(&cold_bits)
            && cold.get().len() == blocks * cold_bits
            && !strips.get().is_empty()
            && strips.get().iter().all(fits);
        match is_whole {
            true => Ok(Self { strips, hot, cold, cold_bits }),
            false => Err(invalid("a Ribbon filter's parts do not fit together")),
        }
    }
}

/// Twins must share a strip, even where its edge falls between them.
#[inline(always)]
fn strip_of(hash: u64, strips: usize) -> usize {
    reduce(hash & !TWIN, strips)
}

/// A key's equation, with slots counted from the start of the filter.
#[inline(always)]
fn locate(strips: &[u64], hash: u64) -> Equation {
    let strip = Strip(strips[strip_of(hash, strips.len())]);
    let equation = strip.equation(hash);
    Equation { start: equation.start + strip.first_block() * WIDTH, ..equation }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::filter::test_hashes;

    #[test]
    fn holds_every_key_at_any_size_and_precision() {
        for (keys, rate) in [(0, 0.01), (1, 0.5), (70, 1e-3), (30_000, 1e-12), (200_000, 1e-4)] {
            let filter = RibbonFilter::new(test_hashes(0..keys).collect(), rate);
            assert!(test_hashes(0..keys).all(|hash| filter.contains(hash)), "{keys} at {rate}");
        }
    }

    #[test]
    fn is_within_a_tenth_of_the_least_space_for_its_measured_rate() {
        let filter = RibbonFilter::new(test_hashes(0..1_000_000).collect(), 1e-3);
        let mut false_positives = 0.0;
        filter.find(test_hashes(1_000_000..3_000_000), |_| false_positives += 1.0);
        let rate: f64 = false_positives / 2e6;
        assert!(rate <= 1.1 * filter.false_positive_rate(), "{rate}");
        let bits = filter.bytes() as f64 * 8.0 / 1e6;
        assert!(bits <= 1.1 * -rate.log2(), "{bits} bits at {rate}");
    }

    #[test]
    fn twins_are_told_apart_at_the_filters_rate() {
        let mut keys = Vec::from_iter(test_hashes(0..300_000));
        keys.extend(test_hashes(0..100_000).map(|hash| hash ^ TWIN));
        let mut builder = RibbonBuilder::new(keys.len(), 1e-3).for_twins();
        for shard in 0..crate::filter::SHARDS {
            builder.add_shard(&Vec::from_iter(
                keys.iter().copied().filter(|&key| shard_of(key) == shard),
            ));
        }
        let (filter, mut found) = (builder.finish(), std::collections::HashSet::new());
        filter.find_twins(keys[..300_000].iter().copied(), |at| {
            _ = found.insert(keys[at / 2] & !TWIN | (at as u64 % 2 * TWIN))
        });
        assert!(keys.iter().all(|key| filter.contains(*key) && found.remove(key)));
        assert!(
            found.len() as f64 <= 1.3 * 200_000.0 * filter.false_positive_rate(),
            "{}",
            found.len()
        );
    }

    #[test]
    fn twins_on_either_side_of_a_strips_edge_are_found() {
        // Three strips to a shard, whose edges are then no round numbers.
        let strips = 3 * crate::filter::SHARDS as u128;
        let edges = (1..strips).map(|strip| (strip << 64).div_ceil(strips) as u64);
        let keys = Vec::from_iter(edges.flat_map(|edge| [(edge - 1) | TWIN, (edge + 1) | TWIN]));
        let mut builder = RibbonBuilder::new(3_000_000, 1e-4).for_twins();
        for shard in 0..crate::filter::SHARDS {
            builder.add_shard(&Vec::from_iter(
                keys.iter().copied().filter(|&key| shard_of(key) == shard),
            ));
        }
        let (filter, mut found) = (builder.finish(), Vec::new());
        filter.find_twins(keys.iter().copied(), |at| found.push(at));
        let lost = (0..keys.len()).filter(|at| !found.contains(&(2 * at + 1))).count();
        assert_eq!(lost, 0);
        assert!(keys.iter().all(|&key| filter.contains(key)));
    }

    #[test]
    fn a_key_repeated_many_times_takes_no_more_space() {
        let filter = RibbonFilter::new(vec![42; 500_000], 1e-3);
        assert!(filter.contains(42));
        assert!(filter.bytes() < 50_000, "{}", filter.bytes());
    }

    #[test]
    fn single_batched_portable_and_reloaded_lookups_agree() {
        let built = RibbonFilter::new(test_hashes(0..9_000).collect(), 0.03);
        let mut saved = Vec::new();
        built.write_to(&mut saved).unwrap();
        let loaded = RibbonFilter::read_from(&mut &saved[..], saved.len() as u64).unwrap();
        let hashes: Vec<_> = test_hashes(8_000..20_000).collect();
        let expected: Vec<_> = (0..hashes.len()).filter(|&at| built.contains(hashes[at])).collect();
        for instructions in [Instructions::Portable, Instructions::best()] {
            let mut found = Vec::new();
            loaded.find_with::<1>(instructions, hashes.clone(), |index| found.push(index));
            assert_eq!(found, expected);
        }
    }
}
