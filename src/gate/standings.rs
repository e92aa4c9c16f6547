//! The standing of each list that somebody subscribes to, where its owner is fetched on demand or in
//! doubt. It changes with the rest of the view, so both are of one log position.

use std::io::{self, Read, Write};

use foldhash::{HashMap, HashSet};

use super::{
    accounts::Accounts,
    keys::{Hasher, NameHash},
    multimap::{Item, Multimap, SECOND_KIND},
};
use crate::graph::{Account, Did, EdgeKind, Link, Standing, account_of, is_resolvable};

#[derive(Clone)]
pub struct ListStandings {
    /// Each list has a copy of its owner's, so that a subscription costs one probe.
    lists: Multimap,
    /// Owner to the lists that anyone has subscribed to, whether or not we hold their records.
    subscribed: Multimap,
}

/// Changes to standings. The last for an account holds.
#[derive(Clone, Default)]
pub struct StandingEdits {
    pub accounts: HashMap<NameHash, Standing>,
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
pub fn standing_in(items: &[Item]) -> Standing {
    items.first().map_or_else(Standing::default, |item| Standing::unpack(item.value, item.tag))
}

/// The edits that give a table these standings in place of those that are `held`.
pub fn changes<'a>(
    standings: &HashMap<NameHash, Standing>,
    held: impl Fn(NameHash) -> &'a [Item],
) -> Vec<(Item, bool)> {
    let mut edits = Vec::new();
    for (&key, &standing) in standings {
        if standing_in(held(key)) == standing {
            continue;
        }
        edits.extend(held(key).iter().map(|&earlier| (earlier, false)));
        if standing != Standing::default() {
            let (value, tag) = standing.pack();
            edits.push((Item { key: key & !SECOND_KIND, value, tag }, true));
        }
    }
    // So that each goes to the end of its shard, when there are as many as a scan finds.
    edits.sort_unstable();
    edits
}

impl ListStandings {
    pub fn new(scanned: StandingEdits, accounts: &Accounts) -> Self {
        let empty = || Multimap::new(Vec::new());
        let mut standings = Self { lists: empty(), subscribed: empty() };
        standings.edit(scanned, accounts);
        standings
    }

    /// The `accounts` must have had these edits already.
    pub fn edit(&mut self, edits: StandingEdits, accounts: &Accounts) {
        let mut lists = HashMap::default();
        let mut added = Vec::new();
        for (owner, list) in edits.subscribed {
            let item = Item { key: owner, value: list, tag: 0 };
            if self.subscribed.get(owner).binary_search(&item).is_err() {
                added.push((item, true));
                lists.insert(list, accounts.get(owner).standing());
            }
        }
        added.sort_unstable();
        self.subscribed.edit(added);
        for (owner, standing) in edits.accounts {
            lists.extend(self.subscribed.get(owner).iter().map(|item| (item.value, standing)));
        }
        self.lists.edit(changes(&lists, |list| self.lists.get(list)));
    }

    #[inline]
    pub fn get(&self, list: NameHash) -> Standing {
        standing_in(self.lists.get(list))
    }

    pub fn is_empty(&self) -> bool {
        self.lists.count() == 0
    }

    fn parts(&self) -> [&Multimap; 2] {
        [&self.lists, &self.subscribed]
    }

    pub fn bytes(&self) -> usize {
        self.parts().iter().map(|part| part.bytes()).sum()
    }

    pub fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        self.parts().iter().try_for_each(|part| part.write_to(out))
    }

    pub fn read_from(input: &mut impl Read) -> io::Result<Self> {
        let mut read = || Multimap::read_from(input);
        Ok(Self { lists: read()?, subscribed: read()? })
    }
}
