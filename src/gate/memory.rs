//! What the store has confirmed or denied, until the log touches it. Its size is fixed, and when it is
//! full a random fact makes room.

use std::sync::{Arc, Mutex, MutexGuard};

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::keys::{Hasher, KeyKind, NameHash};
use crate::{
    graph::{Change, Collection, Flags, ListUri, Note},
    store::{Entry, Position},
};

const SHARDS: usize = 1024;
/// A quarter of a million in all, which take about 30 MB.
const FACTS_PER_SHARD: usize = 256;
const NAMES_PER_SHARD: usize = 64;

/// Whether an edge is there, or a list or its owner in good standing.
#[derive(Clone, Default)]
pub struct Fact {
    /// Empty for a no. For a mute, what its scopes add up to; for any other yes, all of them.
    pub flags: Flags,
    /// The key of one of an edge's records.
    pub rkey: Option<Arc<str>>,
}

/// Shows whether anything in a shard has been forgotten since it was given out.
#[derive(Clone, Copy)]
pub struct Ticket(u64);

#[derive(Default)]
struct Shard {
    /// Each with the position of the view under which it was read.
    facts: IndexMap<u64, (Position, Fact), RandomState>,
    forgettings: u64,
    /// The gate knows lists only by their hashes. These never go out of date.
    names: IndexMap<NameHash, ListUri, RandomState>,
}

pub struct Memory(Box<[Mutex<Shard>]>);

impl Default for Memory {
    fn default() -> Self {
        Self((0..SHARDS).map(|_| Mutex::default()).collect())
    }
}

fn insert<T>(map: &mut IndexMap<u64, T, RandomState>, most: usize, key: u64, value: T) {
    if map.len() >= most {
        map.swap_remove_index(fastrand::usize(..most));
    }
    map.insert(key, value);
}

impl Memory {
    fn shard(&self, key: u64) -> MutexGuard<'_, Shard> {
        self.0[key as usize % SHARDS].lock().expect("never held across a panic")
    }

    /// A fact from after `position` is of no use: it may deny a block that has moved to where the
    /// asker's view does not look. Take the ticket before reading the store.
    #[inline]
    pub fn recall(&self, key: u64, position: Position) -> Result<Fact, Ticket> {
        let shard = self.shard(key);
        let known = shard.facts.get(&key).filter(|(as_of, _)| *as_of <= position);
        known.map(|(_, fact)| fact.clone()).ok_or(Ticket(shard.forgettings))
    }

    pub fn remember(&self, key: u64, ticket: Ticket, position: Position, fact: Fact) {
        let mut shard = self.shard(key);
        if shard.forgettings == ticket.0 {
            insert(&mut shard.facts, FACTS_PER_SHARD, key, (position, fact));
        }
    }

    /// Call before anyone is told that the gate has reached the entry.
    pub(super) fn forget(&self, hasher: Hasher, entry: &Entry) {
        let Some(keys) = touched(hasher, entry) else { return self.clear() };
        for key in keys {
            let mut shard = self.shard(key);
            shard.facts.swap_remove(&key);
            shard.forgettings += 1;
        }
    }

    pub(super) fn clear(&self) {
        for key in 0..SHARDS as u64 {
            let mut shard = self.shard(key);
            shard.facts.clear();
            shard.forgettings += 1;
        }
    }

    #[inline]
    pub fn name(&self, list: NameHash) -> Option<ListUri> {
        self.shard(list).names.get(&list).cloned()
    }

    pub fn learn_name(&self, list: NameHash, uri: ListUri) {
        insert(&mut self.shard(list).names, NAMES_PER_SHARD, list, uri);
    }
}

/// The keys of the facts that an entry may change. `None` if it may change any.
pub fn touched(hasher: Hasher, entry: &Entry) -> Option<Vec<u64>> {
    let mut keys = Vec::with_capacity(entry.changes.len());
    for change in &entry.changes {
        match change {
            Change::Record { key, .. } if key.collection == Collection::List => {
                keys.push(hasher.standing(&ListUri::new(&key.author, &key.rkey)));
            }
            Change::Record { .. } => {
                for edge in
                    <[_; 2]>::from(change.links()).into_iter().flatten().map(|link| link.edge)
                {
                    let kind = KeyKind::of(edge.kind);
                    keys.extend(kind.map(|kind| {
                        kind.key(hasher.node(&*edge.source), hasher.node(&*edge.target))
                    }));
                }
            }
            Change::Account { did, .. } => keys.push(hasher.standing(did)),
            Change::Label(label) => keys.push(hasher.standing(&label.uri)),
            Change::Note { note: Note::Load(_) | Note::Sweeps(_), .. } => return None,
            Change::Note { .. } => {}
        }
    }
    Some(keys)
}
