//! The small side of list blocks, held exactly: who subscribes to what, and which lists count.

use std::io::{self, Read, Write};

use super::{
    accounts::{Accounts, Held},
    keys::{Hasher, NameHash},
    multimap::{Item, Multimap},
    standings::{ListStandings, StandingEdits},
};
use crate::graph::{Account, Did, EdgeKind, Link, Status};

#[derive(Clone)]
pub struct Lists {
    pub(super) accounts: Accounts,
    /// Moderation list to owner.
    owners: Multimap,
    /// Owner to moderation list.
    owned: Multimap,
    /// Inactive accounts, but only those that owned a list at the time: there are millions of
    /// others. One that is missing here merely sends a check to the store.
    inactive: Multimap,
    pub(super) standings: ListStandings,
}

/// Changes to [`Lists`], in log order.
#[derive(Clone, Default)]
pub struct ListEdits {
    subscriptions: Vec<(Item, bool)>,
    owned: Vec<(Item, bool)>,
    inactive: Vec<(Item, bool)>,
    standings: StandingEdits,
}

impl ListEdits {
    pub fn link(&mut self, hasher: Hasher, link: &Link, is_present: bool) {
        if is_present {
            self.standings.link(hasher, link);
        }
        let (edits, is_mute) = match link.edge.kind {
            EdgeKind::ListBlock => (&mut self.subscriptions, false),
            EdgeKind::ListMute => (&mut self.subscriptions, true),
            EdgeKind::ModList => (&mut self.owned, false),
            _ => return,
        };
        let (key, value) = (hasher.node(&*link.edge.source), hasher.node(&*link.edge.target));
        let tag = (hasher.node(&*link.rkey) as u32) << 1 | u32::from(is_mute);
        edits.push((Item { key, value, tag }, is_present));
    }

    pub fn account(&mut self, hasher: Hasher, did: &Did, account: &Account) {
        let item = Item { key: hasher.node(&**did), value: 0, tag: 0 };
        self.inactive.push((item, account.status != Status::Active));
        self.standings.account(hasher, did, account);
    }

    pub fn append(&mut self, later: &Self) {
        self.subscriptions.extend(&later.subscriptions);
        self.owned.extend(&later.owned);
        self.inactive.extend(&later.inactive);
        self.standings.append(&later.standings);
    }
}

fn inverted(item: Item) -> Item {
    Item { key: item.value, value: item.key, tag: item.tag }
}

impl Lists {
    /// From the rows of a scan.
    pub fn new(scanned: ListEdits) -> Self {
        let items = |edits: Vec<(Item, bool)>| {
            edits.into_iter().filter(|(_, is_present)| *is_present).map(|(item, _)| item)
        };
        let owners = Multimap::new(items(scanned.owned.clone()).map(inverted).collect());
        let owned = Multimap::new(items(scanned.owned).collect());
        let inactive = items(scanned.inactive).filter(|item| !owned.get(item.key).is_empty());
        let accounts = Accounts::new(items(scanned.subscriptions), &scanned.standings.accounts);
        Self {
            inactive: Multimap::new(inactive.collect()),
            standings: ListStandings::new(scanned.standings, &accounts),
            accounts,
            owners,
            owned,
        }
    }

    pub fn edit(&mut self, mut edits: ListEdits) {
        self.accounts.edit(edits.subscriptions, &edits.standings.accounts);
        self.owners.edit(
            edits.owned.iter().map(|&(item, is_present)| (inverted(item), is_present)).collect(),
        );
        self.owned.edit(edits.owned);
        edits.inactive.retain(|(item, _)| {
            !self.owned.get(item.key).is_empty() || !self.inactive.get(item.key).is_empty()
        });
        self.inactive.edit(edits.inactive);
        self.standings.edit(edits.standings, &self.accounts);
    }

    /// The lists that an account subscribes to, each with whether it mutes rather than blocks,
    /// less the `first` so many.
    #[inline]
    pub fn subscriptions_from(
        &self,
        account: NameHash,
        first: usize,
    ) -> impl ExactSizeIterator<Item = (NameHash, bool)> {
        self.accounts.get(account).subscriptions[first..]
            .iter()
            .map(|item| (item.value, item.tag & 1 == 1))
    }

    /// Calls `visit` with an account's index and a list, for each list that it blocks. Gives up when
    /// `visit` does, or if an account has over `MOST_VISITED` subscriptions. `meet` hears of each
    /// account for which anything may be held.
    #[inline]
    pub(super) fn for_each_blocked_list(
        &self,
        accounts: impl ExactSizeIterator<Item = NameHash>,
        mut meet: impl FnMut(Held),
        mut visit: impl FnMut(usize, NameHash) -> Option<()>,
    ) -> Option<()> {
        const MOST_VISITED: usize = 4096;
        let mut going = Some(());
        self.accounts.get_each(accounts, |index, held| {
            meet(held);
            let lists = held.subscriptions.chunk_by(|a, b| { a.value } == { b.value });
            let mut blocked = lists.filter(|records| records.iter().any(|item| item.tag & 1 == 0));
            going = going
                .filter(|()| held.subscriptions.len() <= MOST_VISITED)
                .and_then(|()| blocked.try_for_each(|records| visit(index, records[0].value)));
        });
        going
    }

    pub fn may_be_in_force(&self, list: NameHash) -> bool {
        self.owners.get(list).iter().any(|item| self.inactive.get(item.value).is_empty())
    }

    pub fn bytes(&self) -> usize {
        self.parts().iter().map(|part| part.bytes()).sum::<usize>()
            + self.accounts.bytes()
            + self.standings.bytes()
    }

    fn parts(&self) -> [&Multimap; 3] {
        [&self.owners, &self.owned, &self.inactive]
    }

    pub fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        self.parts().iter().try_for_each(|part| part.write_to(out))?;
        self.accounts.write_to(out)?;
        self.standings.write_to(out)
    }

    pub fn read_from(input: &mut impl Read) -> io::Result<Self> {
        let mut read = || Multimap::read_from(input);
        let (owners, owned, inactive) = (read()?, read()?, read()?);
        let (accounts, standings) = (Accounts::read_from(input)?, ListStandings::read_from(input)?);
        Ok(Self { accounts, owners, owned, inactive, standings })
    }
}
