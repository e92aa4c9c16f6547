//! Notices a commit that a relay has dropped: the next one names a predecessor that we never saw.

use std::{hash::BuildHasher, num::NonZeroU64};

use foldhash::{HashMap, fast::RandomState};

use super::wire::Commit;
use crate::graph::Rev;

/// Up to twice as many are remembered, in about 50 MB.
const ACCOUNTS_REMEMBERED: usize = 900_000;

/// The last revision and a hash of the last tree of each account that has committed lately.
#[derive(Default)]
pub struct Chains {
    hasher: RandomState,
    recent: HashMap<u64, (Rev, Option<NonZeroU64>)>,
    older: HashMap<u64, (Rev, Option<NonZeroU64>)>,
}

impl Chains {
    /// Notes a commit, and returns whether anything was missed before it.
    pub fn is_broken_by(&mut self, &Commit { ref did, rev, since, trees }: &Commit) -> bool {
        if self.recent.len() >= ACCOUNTS_REMEMBERED {
            self.older = std::mem::take(&mut self.recent);
        }
        let account = self.hasher.hash_one(did);
        let hash = |tree| NonZeroU64::new(self.hasher.hash_one(tree));
        let (tree, previous_tree) =
            trees.map_or((None, None), |trees| (hash(trees.0), hash(trees.1)));
        let last =
            self.recent.insert(account, (rev, tree)).or_else(|| self.older.get(&account).copied());
        let Some((last_rev, last_tree)) = last.filter(|(last_rev, _)| *last_rev != rev) else {
            return false;
        };
        match since {
            // A revision that falls is a break too, or it would lose to what we hold.
            Some(since) => since != last_rev || rev < last_rev,
            None => last_tree.zip(previous_tree).is_some_and(|(last, previous)| last != previous),
        }
    }
}
