//! Solves a Ribbon filter a shard at a time, so that only one shard's hashes are ever in memory.

use super::{Equation, HOT_BITS, MAX_BITS, RibbonFilter, Strip, WIDTH, strip_of};
use crate::filter::{SHARDS, cpu::Instructions, words::Words};

/// A strip of this size is solved within the first-level cache, at about 5% spare slots.
const KEYS_PER_STRIP: usize = 4096;
/// The spare slots of a first attempt, which succeeds more often than not.
const SPARE_SLOTS: f64 = 0.04;

pub struct RibbonBuilder {
    filter: RibbonFilter,
    has_twins: bool,
    strips_per_shard: usize,
    strips_done: usize,
    blocks_done: usize,
    /// The current shard's hashes, by strip.
    pending: Vec<Vec<u64>>,
    /// The current strip's equations in echelon form: coefficients and fingerprint by first slot.
    rows: Vec<(u64, u32)>,
}

impl RibbonBuilder {
    pub fn new(keys: usize, false_positive_rate: f64) -> Self {
        let bits = (-false_positive_rate.log2()).ceil() as usize;
        let cold_bits = bits.clamp(HOT_BITS + 1, MAX_BITS) - HOT_BITS;
        let strips_per_shard = keys.div_ceil(SHARDS * KEYS_PER_STRIP).max(1);
        let strips = strips_per_shard * SHARDS;
        // Generous, since untouched memory costs nothing and growing would copy.
        let blocks = keys / WIDTH * 9 / 8 + 2 * strips;
        Self {
            filter: RibbonFilter {
                strips: Words::zeroed(strips),
                hot: Words::zeroed(blocks * HOT_BITS),
                cold: Words::zeroed(blocks * cold_bits),
                cold_bits,
            },
            has_twins: false,
            strips_per_shard,
            strips_done: 0,
            blocks_done: 0,
            pending: vec![Vec::new(); strips_per_shard],
            rows: Vec::new(),
        }
    }

    pub fn for_twins(self) -> Self {
        Self { has_twins: true, ..self }
    }

    /// Takes the hashes of the next shard. Call it for each, in order.
    pub fn add_shard(&mut self, hashes: &[u64]) {
        let mut pending = std::mem::take(&mut self.pending);
        for &hash in hashes {
            pending[strip_of(hash, self.strips_per_shard * SHARDS) - self.strips_done].push(hash);
        }
        for strip in &mut pending {
            // Duplicates solve like any key, but a flood of them would reserve slots for nothing.
            if strip.len() > KEYS_PER_STRIP * 9 / 8 {
                strip.sort_unstable();
                strip.dedup();
            }
            Instructions::best().run(
                #[inline(always)]
                || self.add_strip(strip),
            );
            strip.clear();
        }
        self.pending = pending;
    }

    pub fn finish(self) -> RibbonFilter {
        assert_eq!(self.strips_done, self.strips_per_shard * SHARDS, "a shard is missing");
        self.filter
    }

    #[inline(always)]
    fn add_strip(&mut self, hashes: &[u64]) {
        let least_blocks = (hashes.len() as f64 * (1.0 + SPARE_SLOTS)) as usize / WIDTH + 1;
        let mut attempt = 0;
        let strip = loop {
            // Each failure changes the equations, and every second one adds a block.
            let strip = Strip::new(
                self.blocks_done,
                self.has_twins,
                least_blocks + attempt / 2,
                attempt as u8,
            );
            self.rows.clear();
            self.rows.resize(strip.blocks() * WIDTH, (0, 0));
            if hashes.iter().all(|&hash| eliminate(&mut self.rows, strip.equation(hash))) {
                break strip;
            }
            attempt += 1;
        };
        self.filter.strips.get_mut()[self.strips_done] = strip.0;
        self.strips_done += 1;
        self.blocks_done += strip.blocks();
        // A query reads two blocks even when it needs only the last, hence one to spare.
        self.filter.hot.resize((self.blocks_done + 1) * HOT_BITS);
        self.filter.cold.resize((self.blocks_done + 1) * self.filter.cold_bits);
        self.substitute_back(strip.first_block());
    }

    /// Solves from the last slot to the first. For each fingerprint bit, `columns` holds the 64
    /// slots solved most recently, which at a block's first slot is that block's word.
    #[inline(always)]
    fn substitute_back(&mut self, first_block: usize) {
        let cold_bits = self.filter.cold_bits;
        let (hot, cold) = (self.filter.hot.get_mut(), self.filter.cold.get_mut());
        let columns = &mut [0u64; MAX_BITS][..HOT_BITS + cold_bits];
        for (block, rows) in self.rows.chunks(WIDTH).enumerate().rev() {
            for &(coefficients, fingerprint) in rows.iter().rev() {
                for (bit, column) in columns.iter_mut().enumerate() {
                    *column <<= 1;
                    let parity = (*column & coefficients).count_ones();
                    *column |= u64::from((parity ^ fingerprint >> bit) & 1);
                }
            }
            let block = first_block + block;
            hot[block * HOT_BITS..][..HOT_BITS].copy_from_slice(&columns[..HOT_BITS]);
            cold[block * cold_bits..][..cold_bits].copy_from_slice(&columns[HOT_BITS..]);
        }
    }
}

/// Adds an equation by Gaussian elimination. False if it contradicts the earlier ones.
#[inline(always)]
fn eliminate(rows: &mut [(u64, u32)], equation: Equation) -> bool {
    let Equation { mut start, mut coefficients, mut fingerprint } = equation;
    loop {
        let row = &mut rows[start];
        if row.0 == 0 {
            *row = (coefficients, fingerprint);
            return true;
        }
        coefficients ^= row.0;
        fingerprint ^= row.1;
        if coefficients == 0 {
            return fingerprint == 0;
        }
        start += coefficients.trailing_zeros() as usize;
        coefficients >>= coefficients.trailing_zeros();
    }
}
