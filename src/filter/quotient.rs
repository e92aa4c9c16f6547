//! A counting quotient filter (Pandey, Bender, Johnson and Patro, 2017): an approximate multiset
//! that takes deletes and grows in place of being sized.
//!
//! A hash is cut to a fingerprint. Its top bits, the quotient, name a home slot; the rest, the
//! remainder, is stored there or as soon after as there is room. The remainders of one quotient
//! form a run, found by rank and select on two bit vectors. A count above one follows its remainder
//! as digits, so its size grows with its logarithm. Where the paper tells digits from remainders by
//! their order, a third bit vector marks them here: that makes most counts a slot shorter.

use std::ops::Range;

use serde::{Deserialize, Serialize};

const BLOCK: usize = 64;
const FIRST_QUOTIENT_BITS: u32 = 8;
/// Runs merge into long clusters beyond this load.
const MAX_LOAD_PERCENT: usize = 90;

/// Counts are too high only where two keys share a fingerprint: one key in 2^bits / keys.
#[derive(Clone, Serialize, Deserialize)]
pub struct QuotientFilter {
    quotient_bits: u32,
    remainder_bits: u32,
    used_slots: usize,
    blocks: Vec<Block>,
    /// A remainder or digit for each slot, packed.
    #[serde(with = "serde_bytes")]
    values: Vec<u8>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Block {
    /// Quotients that have a run.
    occupied: u64,
    run_ends: u64,
    digits: u64,
    /// Slots from this block's first that are taken by runs of earlier blocks.
    spill: u32,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    value: u64,
    is_digit: bool,
    ends_run: bool,
}

impl QuotientFilter {
    pub fn new(fingerprint_bits: u32) -> Self {
        assert!((FIRST_QUOTIENT_BITS + 2..=56).contains(&fingerprint_bits));
        Self::empty(FIRST_QUOTIENT_BITS, fingerprint_bits - FIRST_QUOTIENT_BITS)
    }

    fn empty(quotient_bits: u32, remainder_bits: u32) -> Self {
        let mut filter = Self {
            quotient_bits,
            remainder_bits,
            used_slots: 0,
            blocks: Vec::new(),
            values: Vec::new(),
        };
        filter.make_room_for(1 << quotient_bits);
        filter
    }

    pub fn count(&self, hash: u64) -> u64 {
        let (quotient, remainder) = self.split(hash);
        self.count_in(self.locate(self.run(quotient), remainder))
    }

    /// Changes a key's count, which stops at zero.
    pub fn add(&mut self, hash: u64, change: i64) {
        if self.used_slots * 100 > MAX_LOAD_PERCENT << self.quotient_bits && self.remainder_bits > 2
        {
            self.grow();
        }
        let (quotient, remainder) = self.split(hash);
        let mut entry = self.locate(self.run(quotient), remainder);
        let count = self.count_in(entry.clone()).saturating_add_signed(change);
        let length = match count {
            0 => 0,
            _ => {
                1 + (u64::BITS - (count - 1).leading_zeros()).div_ceil(self.remainder_bits) as usize
            }
        };
        while entry.len() < length {
            self.open_slot(quotient, entry.end);
            entry.end += 1;
        }
        while entry.len() > length {
            entry.end -= 1;
            self.close_slot(quotient, entry.end);
        }
        for (place, at) in entry.enumerate() {
            let value = match place as u32 {
                0 => remainder,
                place => (count - 1) >> ((place - 1) * self.remainder_bits) & self.mask(),
            };
            self.set(at, Slot { value, is_digit: place > 0, ..self.get(at) });
        }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.blocks[..]) + self.values.len()
    }

    /// Doubles the slots by moving a bit from each remainder to its quotient.
    fn grow(&mut self) {
        let mut larger = Self::empty(self.quotient_bits + 1, self.remainder_bits - 1);
        for quotient in 0..1 << self.quotient_bits {
            for entry in self.entries(self.run(quotient)) {
                let fingerprint =
                    (quotient as u64) << self.remainder_bits | self.get(entry.start).value;
                larger.add(fingerprint << self.unused_bits(), self.count_in(entry) as i64);
            }
        }
        *self = larger;
    }

    fn unused_bits(&self) -> u32 {
        64 - self.quotient_bits - self.remainder_bits
    }

    fn mask(&self) -> u64 {
        (1 << self.remainder_bits) - 1
    }

    fn split(&self, hash: u64) -> (usize, u64) {
        ((hash >> (64 - self.quotient_bits)) as usize, hash >> self.unused_bits() & self.mask())
    }

    /// The slot after all runs of quotients below `quotient`, or if later, that block's first slot.
    fn end_before(&self, quotient: usize) -> usize {
        let first = quotient / BLOCK * BLOCK;
        let Some(block) = self.blocks.get(quotient / BLOCK) else { return first };
        let mut runs = (block.occupied & ((1 << (quotient % BLOCK)) - 1)).count_ones();
        let mut end = first + block.spill as usize;
        while runs > 0 {
            let mut ends = self.blocks[end / BLOCK].run_ends >> (end % BLOCK);
            if ends.count_ones() >= runs {
                (1..runs).for_each(|_| ends &= ends - 1);
                return end + ends.trailing_zeros() as usize + 1;
            }
            runs -= ends.count_ones();
            end = (end / BLOCK + 1) * BLOCK;
        }
        end
    }

    /// A quotient's run; if it has none, the empty range at which one would start.
    fn run(&self, quotient: usize) -> Range<usize> {
        let start = self.end_before(quotient).max(quotient);
        let is_occupied = self.blocks[quotient / BLOCK].occupied >> (quotient % BLOCK) & 1 == 1;
        start..if is_occupied {
            (start..).find(|&at| self.get(at).ends_run).map_or(start, |last| last + 1)
        } else {
            start
        }
    }

    /// The slots of each remainder in a run, with its digits.
    fn entries(&self, mut run: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            let start = run.next()?;
            run.start += run.clone().take_while(|&at| self.get(at).is_digit).count();
            Some(start..run.start)
        })
    }

    /// A remainder's slots; if it is absent, the empty range at the end of the run.
    fn locate(&self, run: Range<usize>, remainder: u64) -> Range<usize> {
        self.entries(run.clone())
            .find(|entry| self.get(entry.start).value == remainder)
            .unwrap_or(run.end..run.end)
    }

    fn count_in(&self, entry: Range<usize>) -> u64 {
        let digits = entry.clone().skip(1).rev();
        digits.fold(0, |count, at| count << self.remainder_bits | self.get(at).value)
            + u64::from(!entry.is_empty())
    }

    /// Makes `at`, which is within the quotient's run or at its end, a new slot of that run.
    fn open_slot(&mut self, quotient: usize, at: usize) {
        let run = self.run(quotient);
        let mut free = at;
        while let end = self.end_before(free + 1)
            && end > free
            && self.is_used(free, end)
        {
            free = end;
        }
        self.make_room_for(free + 1);
        (at..free).rev().for_each(|from| self.set(from + 1, self.get(from)));
        self.set(at, Slot { ends_run: at == run.end, ..Slot::default() });
        if at == run.end && !run.is_empty() {
            self.set(at - 1, Slot { ends_run: false, ..self.get(at - 1) });
        }
        self.blocks[quotient / BLOCK].occupied |= 1 << (quotient % BLOCK);
        self.blocks[quotient / BLOCK + 1..=(free / BLOCK)]
            .iter_mut()
            .for_each(|block| block.spill += 1);
        self.used_slots += 1;
    }

    /// Removes slot `at` from the quotient's run, and moves displaced runs back towards home.
    fn close_slot(&mut self, quotient: usize, at: usize) {
        let run = self.run(quotient);
        let mut end = run.end;
        while let displaced_end = self.end_before(end)
            && displaced_end > end
        {
            end = displaced_end;
        }
        if run.len() == 1 {
            self.blocks[quotient / BLOCK].occupied &= !(1 << (quotient % BLOCK));
        } else if at + 1 == run.end {
            self.set(at - 1, Slot { ends_run: true, ..self.get(at - 1) });
        }
        (at + 1..end).for_each(|from| self.set(from - 1, self.get(from)));
        self.set(end - 1, Slot::default());
        self.blocks[quotient / BLOCK + 1..=(end - 1) / BLOCK]
            .iter_mut()
            .for_each(|block| block.spill -= 1);
        self.used_slots -= 1;
    }

    /// Whether slot `at` is in a run, given `end_before(at + 1)`.
    fn is_used(&self, at: usize, end: usize) -> bool {
        // At a block's edge that call cannot go below the next slot, so the run's end must tell.
        end > at + 1 || at / BLOCK < self.blocks.len() && self.get(at).ends_run
    }

    /// Runs near the last quotient spill past it, so there are a few more slots than quotients.
    fn make_room_for(&mut self, slots: usize) {
        if slots > self.blocks.len() * BLOCK {
            let blocks = slots / BLOCK + 16;
            self.blocks.reserve_exact(blocks - self.blocks.len());
            self.blocks.resize(blocks, Block::default());
            // Eight more, so that any value can be read as one word.
            let bytes = blocks * BLOCK / 8 * self.remainder_bits as usize + 8;
            self.values.reserve_exact(bytes - self.values.len());
            self.values.resize(bytes, 0);
        }
    }

    /// The word that holds a slot's value: its first byte, its content, and the value's shift.
    fn word(&self, at: usize) -> (usize, u64, usize) {
        let bit = at * self.remainder_bits as usize;
        (bit / 8, u64::from_le(bytemuck::pod_read_unaligned(&self.values[bit / 8..][..8])), bit % 8)
    }

    fn get(&self, at: usize) -> Slot {
        let (block, (_, word, shift)) = (&self.blocks[at / BLOCK], self.word(at));
        let is_set = |bits: u64| bits >> (at % BLOCK) & 1 == 1;
        Slot {
            value: word >> shift & self.mask(),
            is_digit: is_set(block.digits),
            ends_run: is_set(block.run_ends),
        }
    }

    fn set(&mut self, at: usize, slot: Slot) {
        let (byte, word, shift) = self.word(at);
        let word = word & !(self.mask() << shift) | slot.value << shift;
        self.values[byte..][..8].copy_from_slice(&word.to_le_bytes());
        let block = &mut self.blocks[at / BLOCK];
        for (bits, is_set) in
            [(&mut block.digits, slot.is_digit), (&mut block.run_ends, slot.ends_run)]
        {
            *bits = *bits & !(1 << (at % BLOCK)) | u64::from(is_set) << (at % BLOCK);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    const BITS: u32 = 16;

    /// Crowded at both ends of the table, where runs collide and spill.
    fn fingerprints() -> impl Strategy<Value = u64> {
        prop_oneof![0..1u64 << BITS, 0..600u64, (1u64 << BITS) - 600..1 << BITS, 16_000..16_800u64]
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn is_an_exact_multiset_of_fingerprints(
            changes in vec((fingerprints(), prop_oneof![4 => -2..4i64, 1 => -300_000..300_000i64]), 0..1200),
        ) {
            let (mut filter, mut model) = (QuotientFilter::new(BITS), BTreeMap::<u64, u64>::new());
            for (fingerprint, change) in changes {
                filter.add(fingerprint << (64 - BITS), change);
                let count = model.entry(fingerprint).or_default();
                *count = count.saturating_add_signed(change);
                prop_assert_eq!(filter.count(fingerprint << (64 - BITS)), *count);
            }
            for (&fingerprint, &count) in &model {
                prop_assert_eq!(filter.count(fingerprint << (64 - BITS)), count);
                filter.add(fingerprint << (64 - BITS), -(count as i64));
            }
            prop_assert_eq!(filter.used_slots, 0);
            prop_assert!(filter.blocks.iter().all(|block| block.occupied | block.run_ends | u64::from(block.spill) == 0));
        }
    }

    #[test]
    fn a_count_of_200_000_takes_three_slots() {
        let mut filter = QuotientFilter::empty(10, 11);
        (0..200_000).for_each(|_| filter.add(u64::MAX / 3, 1));
        assert_eq!((filter.count(u64::MAX / 3), filter.used_slots), (200_000, 3));
    }
}
