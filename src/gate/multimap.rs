//! A compact, exact map from a hash to a set of values, which is cheap to copy and then edit.
//!
//! Shards are immutable sorted arrays. An edit replaces the shards it touches, so readers of an
//! earlier copy need no lock.

use std::{
    io::{self, Read, Write},
    sync::Arc,
};

use crate::filter::{cpu::prefetch, reduce};

const SHARD_BITS: u32 = 10;
const ITEM_BYTES: usize = 20;
/// Keys that differ only in this bit are one key. Items that have it come after those that do not.
pub const SECOND_KIND: u64 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C, packed(4))]
pub struct Item {
    pub key: u64,
    pub value: u64,
    /// Tells apart items that would otherwise be equal.
    pub tag: u32,
}

#[derive(Clone)]
pub struct Multimap {
    shards: Arc<[Shard]>,
    count: usize,
}

#[derive(Clone, Default)]
struct Shard {
    items: Arc<[Item]>,
    /// One for every two items.
    slots: Arc<[Slot]>,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    first_item: u32,
    /// A bit for each key here, in their order. It dismisses most absent keys without touching the items.
    present: u32,
}

impl Slot {
    /// Where the search for the key with this bit begins. Each lower bit stands for at least one item.
    #[inline]
    fn start_of(self, bit: u32) -> usize {
        (self.first_item + (self.present & (bit - 1)).count_ones()) as usize
    }
}

static EMPTY: Slot = Slot { first_item: 0, present: 0 };

fn shard_of(key: u64) -> usize {
    (key >> (64 - SHARD_BITS)) as usize
}

/// A key's slot among so many, and its bit there.
#[inline]
fn place(key: u64, slots: usize) -> (usize, u32) {
    let at = reduce((key & !SECOND_KIND) << SHARD_BITS, 32 * slots);
    (at / 32, 1 << (at % 32))
}

#[inline]
fn with_key(sorted: &[Item], key: u64) -> &[Item] {
    let rest = &sorted[sorted.iter().take_while(|item| item.key < key & !SECOND_KIND).count()..];
    &rest[..rest.iter().take_while(|item| item.key <= key | SECOND_KIND).count()]
}

impl Shard {
    fn new(sorted: &[Item]) -> Self {
        let mut slots = vec![Slot::default(); sorted.len().div_ceil(2)];
        for (index, item) in sorted.iter().enumerate().rev() {
            let (at, bit) = place(item.key, slots.len());
            slots[at] = Slot { first_item: index as u32, present: slots[at].present | bit };
        }
        Self { items: sorted.into(), slots: slots.into() }
    }
}

impl Multimap {
    pub fn new(mut items: Vec<Item>) -> Self {
        items.sort_unstable();
        items.dedup();
        let mut shards = vec![Shard::default(); 1 << SHARD_BITS];
        for run in items.chunk_by(|a, b| shard_of(a.key) == shard_of(b.key)) {
            shards[shard_of(run[0].key)] = Shard::new(run);
        }
        Self::of(shards.into())
    }

    fn of(shards: Arc<[Shard]>) -> Self {
        Self { count: shards.iter().map(|shard| shard.items.len()).sum(), shards }
    }

    /// The items with this key, sorted.
    #[inline]
    pub fn get(&self, key: u64) -> &[Item] {
        let (slot, bit) = self.locate(key);
        if slot.present & bit == 0 { &[] } else { with_key(self.items_from(key, *slot, bit), key) }
    }

    /// Calls `visit` with the index and items of each key that may have any. It goes in stages, so
    /// that the cache misses of each stage overlap.
    pub fn get_each(
        &self,
        mut keys: impl ExactSizeIterator<Item = u64>,
        mut visit: impl FnMut(usize, &[Item]),
    ) {
        const AT_ONCE: usize = 128;
        let mut places = [(0, &EMPTY, 0); AT_ONCE];
        let mut hits = [(0, &[][..]); AT_ONCE];
        for first in (0..keys.len()).step_by(AT_ONCE) {
            let (length, mut count) = (keys.len().min(AT_ONCE), 0);
            for (place, key) in places.iter_mut().zip(&mut keys) {
                let (slot, bit) = self.locate(key);
                *place = (key, slot, bit);
                prefetch(slot);
            }
            for (at, &(_, slot, bit)) in places[..length].iter().enumerate() {
                // Written always and kept by counting, so that no branch waits on the load.
                hits[count % AT_ONCE].0 = at;
                count += usize::from(slot.present & bit != 0);
            }
            for (at, items) in &mut hits[..count] {
                let (key, slot, bit) = places[*at];
                *items = self.items_from(key, *slot, bit);
                // The second shows where the key's items end, and may be in the next cache line.
                items.iter().take(2).for_each(prefetch);
            }
            for &(at, items) in &hits[..count] {
                visit(first + at, with_key(items, places[at].0));
            }
        }
    }

    #[inline]
    pub fn prefetch(&self, key: u64) {
        prefetch(self.locate(key).0);
    }

    #[inline]
    fn locate(&self, key: u64) -> (&Slot, u32) {
        let slots = &self.shards[shard_of(key)].slots;
        let (at, bit) = place(key, slots.len());
        (slots.get(at).unwrap_or(&EMPTY), bit)
    }

    #[inline]
    fn items_from(&self, key: u64, slot: Slot, bit: u32) -> &[Item] {
        &self.shards[shard_of(key)].items[slot.start_of(bit)..]
    }

    /// Makes each item present or absent, in order. Repeating an edit changes nothing.
    pub fn edit(&mut self, mut edits: Vec<(Item, bool)>) {
        if edits.is_empty() {
            return;
        }
        edits.sort_by_key(|(item, _)| shard_of(item.key));
        let shards = Arc::make_mut(&mut self.shards);
        for run in edits.chunk_by(|a, b| shard_of(a.0.key) == shard_of(b.0.key)) {
            let shard = &mut shards[shard_of(run[0].0.key)];
            let mut items = shard.items.to_vec();
            for &(item, is_present) in run {
                match (items.binary_search(&item), is_present) {
                    (Err(at), true) => items.insert(at, item),
                    (Ok(at), false) => _ = items.remove(at),
                    _ => {}
                }
            }
            self.count = self.count + items.len() - shard.items.len();
            *shard = Shard::new(&items);
        }
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.shards.iter().flat_map(|shard| shard.items.iter())
    }

    pub fn bytes(&self) -> usize {
        let of_shard = |shard: &Shard| {
            size_of::<Shard>() + size_of_val(&*shard.items) + size_of_val(&*shard.slots)
        };
        self.shards.iter().map(of_shard).sum()
    }

    pub fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        for shard in self.shards.iter() {
            let mut bytes = (shard.items.len() as u32).to_le_bytes().to_vec();
            for &Item { key, value, tag } in shard.items.iter() {
                bytes.extend(key.to_le_bytes());
                bytes.extend(value.to_le_bytes());
                bytes.extend(tag.to_le_bytes());
            }
            out.write_all(&bytes)?;
        }
        Ok(())
    }

    /// Reads what `write_to` wrote. The caller's checksum vouches for the order.
    pub fn read_from(input: &mut impl Read) -> io::Result<Self> {
        let read_shard = |_| {
            let (mut count, mut bytes) = ([0; 4], Vec::new());
            input.read_exact(&mut count)?;
            let length = u64::from(u32::from_le_bytes(count)) * ITEM_BYTES as u64;
            input.by_ref().take(length).read_to_end(&mut bytes)?;
            let to_item = |bytes: &[u8]| Item {
                key: u64::from_le(bytemuck::pod_read_unaligned(&bytes[..8])),
                value: u64::from_le(bytemuck::pod_read_unaligned(&bytes[8..16])),
                tag: u32::from_le(bytemuck::pod_read_unaligned(&bytes[16..])),
            };
            Ok(Shard::new(&bytes.chunks_exact(ITEM_BYTES).map(to_item).collect::<Vec<_>>()))
        };
        Ok(Self::of((0..1 << SHARD_BITS).map(read_shard).collect::<io::Result<_>>()?))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn matches_an_ordered_set_and_leaves_earlier_copies_alone() {
        let mut random = fastrand::Rng::with_seed(1);
        // Few shards, so that they fill.
        let keys: Vec<_> = (0..300).map(|_| random.u64(..) >> 8).collect();
        let (mut map, mut model) = (Multimap::new(Vec::new()), BTreeSet::new());
        for _ in 0..40 {
            let (earlier, earlier_model) = (map.clone(), model.clone());
            let mut edit = |_| {
                let item = Item {
                    key: keys[random.usize(..300)] ^ random.u64(..=SECOND_KIND),
                    value: random.u64(..3),
                    tag: random.u32(..2),
                };
                (item, random.bool())
            };
            let edits: Vec<_> = (0..100).map(&mut edit).collect();
            for (item, is_present) in &edits {
                _ = if *is_present { model.insert(*item) } else { model.remove(item) };
            }
            map.edit(edits);
            for (map, model) in [(&map, &model), (&earlier, &earlier_model)] {
                let mut batched = Vec::new();
                map.get_each(keys.iter().copied(), |_, items| {
                    batched.extend(items.iter().copied())
                });
                assert_eq!(batched.len(), model.len());
                for &key in &keys {
                    assert!(
                        map.get(key).iter().eq(model.iter().filter(|item| item.key / 2 == key / 2))
                    );
                }
            }
        }
    }
}
