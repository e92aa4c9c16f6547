//! The standing of each account that is fetched on demand or in doubt, and of each of their lists that
//! somebody subscribes to. It changes with the rest of the view, so both are of one log position.
//!
//! Names are held as 64-bit hashes under the store's secret seed, as subscriptions are. With five million
//! accounts, the chance that another passes for one of them is under one in a million million.

use std::io::{self, Read, Write};

use foldhash::{HashMap, HashSet};

use super::{
    keys::{Hasher, NameHash},
    multimap::{Item, Multimap},
};
use crate::graph::{Account, Did, EdgeKind, Link, Standing, account_of, is_resolvable};

#[derive(Clone)]
pub struct Standings {
    accounts: Multimap,
    /// Each list has a copy of its owner's, so that a subscription costs one probe.
    lists: Multimap,
    /// Owner to the lists that anyone has subscribed to, whether or not we hold their records.
    subscribed: Multimap,
}

/// Changes to [`Standings`]. The last for an account holds.
#[derive(Clone, Default)]
pub struct StandingEdits {
    accounts: HashMap<NameHash, Standing>,
    /// Owner and list.
    subscribed: HashSet<(NameHash, NameHash)>,
}

impl StandingEdits {
    pub fn account(&mut self, hasher: Hasher, did: &Did, account: &Account) {
        self.accounts.insert(hasher.node(&**did), Standing::of(account));
    }

    pub fn link(&mut self, hasher: Hasher, link: &Link) {
        if !matches!(link.edge.kind, EdgeKind::ListBlock | EdgeKind::ListMute) {
            return;
        }
        let owner = account_of(&link.edge.target).unwrap_or_default();
        self.subscribed.insert((hasher.node(owner), hasher.node(&*link.edge.target)));
        if !is_resolvable(owner) {
            self.accounts.insert(hasher.node(owner), Standing::NO_ACCOUNT);
        }
    }

    pub fn append(&mut self, later: &Self) {
        self.accounts.extend(&later.accounts);
        self.subscribed.extend(&later.subscribed);
    }
}

#[inline]
fn unpack(items: &[Item]) -> Standing {
    items.first().map_or_else(Standing::default, |item| Standing::unpack(item.value, item.tag))
}

fn set_all(map: &mut Multimap, standings: &HashMap<NameHash, Standing>) {
    let mut edits = Vec::new();
    for (&key, &standing) in standings {
        if unpack(map.get(key)) == standing {
            continue;
        }
        edits.extend(map.get(key).iter().map(|&earlier| (earlier, false)));
        if standing != Standing::default() {
            let (value, tag) = standing.pack();
            edits.push((Item { key, value, tag }, true));
        }
    }
    // So that each goes to the end of its shard, when there are as many as a scan finds.
    edits.sort_unstable();
    map.edit(edits);
}

impl Standings {
    pub fn new(scanned: StandingEdits) -> Self {
        let empty = || Multimap::new(Vec::new());
        let mut standings = Self { accounts: empty(), lists: empty(), subscribed: empty() };
        standings.edit(scanned);
        standings
    }

    pub fn edit(&mut self, StandingEdits { accounts, subscribed }: StandingEdits) {
        set_all(&mut self.accounts, &accounts);
        let mut lists = HashMap::default();
        let mut added = Vec::new();
        for (owner, list) in subscribed {
            let item = Item { key: owner, value: list, tag: 0 };
            if self.subscribed.get(owner).binary_search(&item).is_err() {
                added.push((item, true));
                lists.insert(list, self.of_account(owner));
            }
        }
        added.sort_unstable();
        self.subscribed.edit(added);
        for (owner, standing) in accounts {
            lists.extend(self.subscribed.get(owner).iter().map(|item| (item.value, standing)));
        }
        set_all(&mut self.lists, &lists);
    }

    #[inline]
    pub fn of_account(&self, account: NameHash) -> Standing {
        unpack(self.accounts.get(account))
    }

    #[inline]
    pub fn of_list(&self, list: NameHash) -> Standing {
        unpack(self.lists.get(list))
    }

    /// Calls `visit` with the index and standing of each account that may have one, in order.
    #[inline]
    pub fn of_accounts(
        &self,
        accounts: impl ExactSizeIterator<Item = NameHash>,
        mut visit: impl FnMut(usize, Standing),
    ) {
        self.accounts.get_each(accounts, |index, items| visit(index, unpack(items)));
    }

    pub fn account_count(&self) -> usize {
        self.accounts.count()
    }

    pub fn has_lists(&self) -> bool {
        self.lists.count() > 0
    }

    pub fn all(&self) -> impl Iterator<Item = Standing> {
        self.accounts.items().map(|item| Standing::unpack(item.value, item.tag))
    }

    fn parts(&self) -> [&Multimap; 3] {
        [&self.accounts, &self.lists, &self.subscribed]
    }

    pub fn bytes(&self) -> usize {
        self.parts().iter().map(|part| part.bytes()).sum()
    }

    pub fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        self.parts().iter().try_for_each(|part| part.write_to(out))
    }

    pub fn read_from(input: &mut impl Read) -> io::Result<Self> {
        let mut read = || Multimap::read_from(input);
        Ok(Self { accounts: read()?, lists: read()?, subscribed: read()? })
    }
}
