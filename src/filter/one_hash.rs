//! A sharded, atomic, blocked Bloom filter.
//!
//! One hash picks the shard (its top byte), a 64-byte block in the shard (the next bits) and one
//! bit in each of the block's eight words (a remix of all 64). A probe is thus one cache miss, and
//! inserts share no lock or counter.

use std::{
    io::{self, Read, Write},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use super::{
    SHARDS,
    cpu::{Instructions, pipeline, prefetch},
    mix, reduce,
    words::{AtomicWords, Words, invalid},
};

const LANES: usize = 8;
/// Sizes for a little under the asked rate, so that a measured rate is at or below it.
const RATE_MARGIN: f64 = 0.96;

type Block = [AtomicU64; LANES];

/// A filter that takes inserts from any number of threads while others read.
///
/// A reader sees an insert once something else orders the two, such as a channel or a join.
pub struct OneHashFilter {
    words: AtomicWords,
}

impl OneHashFilter {
    /// A filter that errs at `false_positive_rate` once it holds `capacity` keys. More keys may be
    /// inserted, at a higher rate.
    ///
    /// # Panics
    /// If the rate is not between 0 and 1, or memory runs out.
    pub fn new(capacity: usize, false_positive_rate: f64) -> Self {
        assert!(false_positive_rate > 0.0 && false_positive_rate < 1.0, "rate out of range");
        let blocks = capacity as f64 / keys_per_block(false_positive_rate * RATE_MARGIN);
        let blocks = (blocks.ceil() as usize).max(1).next_multiple_of(SHARDS);
        Self { words: Words::zeroed(blocks * LANES).share() }
    }

    /// Adds a key.
    #[inline]
    pub fn insert(&self, hash: u64) {
        set_bits(self.block(hash), hash);
    }

    /// Adds many keys, overlapping their cache misses.
    pub fn insert_all(&self, hashes: impl IntoIterator<Item = u64>) {
        self.for_each_block(Instructions::best(), hashes, |_, block, hash| set_bits(block, hash));
    }

    /// Adds many keys to a filter that nobody else has yet. Several times faster than
    /// [`insert_all`](Self::insert_all), since it needs no atomic read-modify-write.
    pub fn fill(&mut self, hashes: impl IntoIterator<Item = u64>) {
        self.for_each_block(
            Instructions::best(),
            hashes,
            #[inline(always)]
            |_, block, hash| {
                for (word, bit) in block.iter().zip(lane_bits(hash)) {
                    word.store(word.load(Relaxed) | 1 << bit, Relaxed);
                }
            },
        );
    }

    /// Whether the key may have been added.
    #[inline]
    pub fn contains(&self, hash: u64) -> bool {
        has_bits(self.block(hash), hash)
    }

    /// Calls `on_maybe` with the index of each key that may have been added. Several times faster
    /// than [`contains`](Self::contains) on a large filter, because cache misses overlap.
    pub fn find(&self, hashes: impl IntoIterator<Item = u64>, on_maybe: impl FnMut(usize)) {
        self.find_with(Instructions::best(), hashes, on_maybe);
    }

    /// The memory that the filter takes.
    pub fn bytes(&self) -> usize {
        size_of_val(self.blocks())
    }

    fn find_with(
        &self,
        instructions: Instructions,
        hashes: impl IntoIterator<Item = u64>,
        mut on_maybe: impl FnMut(usize),
    ) {
        match instructions {
            Instructions::Portable => {
                self.for_each_block(instructions, hashes, |index, block, hash| {
                    if has_bits(block, hash) {
                        on_maybe(index);
                    }
                })
            }
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx2(_) => self.for_each_block(
                instructions,
                hashes,
                #[inline(always)]
                |index, block, hash| {
                    // SAFETY: this variant exists only if the processor has AVX2.
                    if unsafe { has_bits_avx2(block, hash) } {
                        on_maybe(index);
                    }
                },
            ),
        }
    }

    #[inline(always)]
    fn for_each_block(
        &self,
        instructions: Instructions,
        hashes: impl IntoIterator<Item = u64>,
        mut visit: impl FnMut(usize, &Block, u64),
    ) {
        let blocks = self.blocks();
        instructions.run(
            #[inline(always)]
            || {
                let start = |hash| {
                    let block = &blocks[reduce(hash, blocks.len())];
                    prefetch(block);
                    (Some(block), hash)
                };
                pipeline(
                    hashes,
                    start,
                    #[inline(always)]
                    |index, (block, hash)| {
                        if let Some(block) = block {
                            visit(index, block, hash);
                        }
                    },
                );
            },
        );
    }

    #[inline]
    fn blocks(&self) -> &[Block] {
        self.words.get().as_chunks().0
    }

    /// Shards are equal runs of blocks, so one multiplication picks both shard and block.
    #[inline]
    fn block(&self, hash: u64) -> &Block {
        let blocks = self.blocks();
        &blocks[reduce(hash, blocks.len())]
    }

    pub(crate) fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        self.words.write_to(out)
    }

    pub(crate) fn read_from(input: &mut impl Read, limit: u64) -> io::Result<Self> {
        let filter = Self { words: Words::read_from(input, limit)?.share() };
        match filter.blocks().is_empty() {
            true => Err(invalid("a filter has no blocks")),
            false => Ok(filter),
        }
    }
}

/// A byte for each lane, whose low six bits name the bit to use there.
#[inline(always)]
fn lane_bytes(hash: u64) -> u64 {
    mix(hash, 0x9e37_79b9_7f4a_7c15)
}

#[inline(always)]
fn lane_bits(hash: u64) -> [u32; LANES] {
    let bytes = lane_bytes(hash);
    std::array::from_fn(|lane| (bytes >> (8 * lane)) as u32 % 64)
}

#[inline(always)]
fn set_bits(block: &Block, hash: u64) {
    for (word, bit) in block.iter().zip(lane_bits(hash)) {
        word.fetch_or(1 << bit, Relaxed);
    }
}

/// No early exit: a mispredicted branch costs more than the other lanes.
#[inline(always)]
fn has_bits(block: &Block, hash: u64) -> bool {
    let lanes = block.iter().zip(lane_bits(hash));
    lanes.fold(1, |all, (word, bit)| all & word.load(Relaxed) >> bit) == 1
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
fn has_bits_avx2(block: &Block, hash: u64) -> bool {
    use std::arch::{asm, x86_64::*};
    let (low, high): (__m256i, __m256i);
    // SAFETY: reads the 64 bytes of `block`. Rust has no atomic vector load, so this is assembly,
    // in which it acts as relaxed loads: x86 reads each aligned word whole.
    unsafe {
        asm!(
            "vmovdqu {low}, [{block}]",
            "vmovdqu {high}, [{block} + 32]",
            block = in(reg) block, low = out(ymm_reg) low, high = out(ymm_reg) high,
            options(nostack, readonly, preserves_flags),
        );
    }
    let bits = _mm_cvtsi64_si128((lane_bytes(hash) & 0x3f3f_3f3f_3f3f_3f3f) as i64);
    let low = _mm256_srlv_epi64(low, _mm256_cvtepu8_epi64(bits));
    let high = _mm256_srlv_epi64(high, _mm256_cvtepu8_epi64(_mm_srli_epi64::<32>(bits)));
    _mm256_testc_si256(_mm256_and_si256(low, high), _mm256_set1_epi64x(1)) == 1
}

/// The error rate at a mean load. Blocks fill unevenly (Poisson), and the full ones dominate, which
/// is why the textbook Bloom formula undersizes a blocked filter.
fn rate_at(keys_per_block: f64) -> f64 {
    let mut chance_of_load = (-keys_per_block).exp();
    let mut rate = 0.0;
    for load in 1..600 {
        chance_of_load *= keys_per_block / f64::from(load);
        rate += chance_of_load * (1.0 - (63.0f64 / 64.0).powi(load)).powi(LANES as i32);
    }
    rate
}

fn keys_per_block(rate: f64) -> f64 {
    let (mut low, mut high) = (0.01, 300.0);
    for _ in 0..24 {
        let middle = (low + high) / 2.0;
        if rate_at(middle) <= rate { low = middle } else { high = middle }
    }
    low
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::filter::test_hashes;

    #[test]
    fn keeps_its_rate_within_its_space_at_a_million_keys() {
        for (rate, most_bits) in [(0.01, 10.3), (0.001, 16.0)] {
            let filter = OneHashFilter::new(1_000_000, rate);
            filter.insert_all(test_hashes(0..1_000_000));
            let (mut present, mut false_positives) = (0, 0);
            filter.find(test_hashes(0..1_000_000), |_| present += 1);
            filter.find(test_hashes(1_000_000..5_000_000), |_| false_positives += 1);
            assert_eq!(present, 1_000_000);
            assert!(f64::from(false_positives) / 4e6 <= rate, "{false_positives} at {rate}");
            assert!(filter.bytes() as f64 * 8.0 / 1e6 <= most_bits, "{} bytes", filter.bytes());
        }
    }

    #[test]
    fn single_batched_and_portable_lookups_agree() {
        let mut filter = OneHashFilter::new(500, 0.2);
        filter.fill(test_hashes(0..10_000));
        test_hashes(10_000..20_000).for_each(|hash| filter.insert(hash));
        assert!(test_hashes(0..20_000).all(|hash| filter.contains(hash)));
        for length in [0, 1, 31, 32, 33, 5_000] {
            let hashes: Vec<_> = test_hashes(19_990..19_990 + length).collect();
            let expected: Vec<_> =
                (0..hashes.len()).filter(|&at| filter.contains(hashes[at])).collect();
            for instructions in [Instructions::Portable, Instructions::best()] {
                let mut found = Vec::new();
                filter.find_with(instructions, hashes.clone(), |index| found.push(index));
                assert_eq!(found, expected);
            }
        }
    }

    #[test]
    fn threads_inserting_at_once_lose_nothing() {
        let filter = &OneHashFilter::new(200_000, 1e-4);
        std::thread::scope(|scope| {
            for part in 0..4 {
                scope.spawn(move || {
                    filter.insert_all(test_hashes(part * 50_000..(part + 1) * 50_000))
                });
            }
        });
        assert!(test_hashes(0..200_000).all(|hash| filter.contains(hash)));
    }

    #[test]
    fn a_filter_beyond_two_to_the_32_bits_uses_all_of_them() {
        let filter = OneHashFilter::new(600_000_000, 0.001);
        assert!(filter.bytes() * 8 > 1 << 33);
        let first = filter.blocks().as_ptr() as usize;
        let (mut by_region, mut by_low_bits) = ([0; 64], [0; 64]);
        for hash in test_hashes(0..640_000) {
            let block = (filter.block(hash).as_ptr() as usize - first) / size_of::<Block>();
            by_region[block * 64 / filter.blocks().len()] += 1;
            by_low_bits[block % 64] += 1;
        }
        for count in by_region.into_iter().chain(by_low_bits) {
            assert!((9_500..10_500).contains(&count), "{count}");
        }
    }
}
