//! The small side of list blocks, held exactly: who subscribes to what, and which lists count.

use std::io::{self, Read, Write};

use super::{
    keys::{Hasher, NameHash},
    multimap::{Item, Multimap},
    standings::{StandingEdits, Standings},
};
use crate::graph::{Account, Did, EdgeKind, Link, Status};

#[derive(Clone)]
pub struct Lists {
    /// Subscriber to list, an item for each record. The tag's low bit is set for a mute.
    subscriptions: Multimap,
    /// Moderation list to owner.
    owners: Multimap,
    /// Owner to moderation list.
    owned: Multimap,
    /// Inactive accounts, but only those that owned a list at the time: there are millions of
    /// others. One that is missing here merely sends a check to the store.
    inactive: Multimap,
    pub standings: Standings,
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
        Self {
            subscriptions: Multimap::new(items(scanned.subscriptions).collect()),
            inactive: Multimap::new(inactive.collect()),
            standings: Standings::new(scanned.standings),
            owners,
            owned,
        }
    }

    pub fn edit(&mut self, mut edits: ListEdits) {
        self.subscriptions.edit(edits.subscriptions);
        self.owners.edit(
            edits.owned.iter().map(|&(item, is_present)| (inverted(item), is_present)).collect(),
        );
        self.owned.edit(edits.owned);
        edits.inactive.retain(|(item, _)| {
            !self.owned.get(item.key).is_empty() || !self.inactive.get(item.key).is_empty()
        });
        self.inactive.edit(edits.inactive);
        self.standings.edit(edits.standings);
    }

    /// The lists that an account subscribes to, each with whether it mutes rather than blocks,
    /// less the `first` so many.
    #[inline]
    pub fn subscriptions_from(
        &self,
        account: NameHash,
        first: usize,
    ) -> impl ExactSizeIterator<Item = (NameHash, bool)> {
        self.subscriptions.get(account)[first..].iter().map(|item| (item.value, item.tag & 1 == 1))
    }

    #[inline]
    pub fn subscriptions_of(&self, account: NameHash) -> &[Item] {
        self.subscriptions.get(account)
    }

    /// Calls `visit` with an account's index and a list, for each list that it blocks. Gives up when
    /// `visit` does, or if an account has over `MOST_VISITED` subscriptions.
    pub fn for_each_blocked_list(
        &self,
        accounts: impl ExactSizeIterator<Item = NameHash>,
        mut visit: impl FnMut(usize, NameHash) -> Option<()>,
    ) -> Option<()> {
        const MOST_VISITED: usize = 4096;
        let mut going = Some(());
        self.subscriptions.get_each(accounts, |index, items| {
            let lists = items.chunk_by(|a, b| { a.value } == { b.value });
            let mut blocked = lists.filter(|records| records.iter().any(|item| item.tag & 1 == 0));
            going = going
                .filter(|()| items.len() <= MOST_VISITED)
                .and_then(|()| blocked.try_for_each(|records| visit(index, records[0].value)));
        });
        going
    }

    /// Calls `visit` with the index and the subscriptions of each account that may have any.
    #[inline]
    pub fn for_each_subscriber(
        &self,
        accounts: impl ExactSizeIterator<Item = NameHash>,
        visit: impl FnMut(usize, &[Item]),
    ) {
        self.subscriptions.get_each(accounts, visit);
    }

    #[inline]
    pub fn prefetch(&self, subscribers: impl Iterator<Item = NameHash>) {
        subscribers.for_each(|account| self.subscriptions.prefetch(account));
    }

    pub fn may_be_in_force(&self, list: NameHash) -> bool {
        self.owners.get(list).iter().any(|item| self.inactive.get(item.value).is_empty())
    }

    pub fn subscription_count(&self) -> usize {
        self.subscriptions.count()
    }

    pub fn bytes(&self) -> usize {
        self.parts().iter().map(|part| part.bytes()).sum::<usize>() + self.standings.bytes()
    }

    fn parts(&self) -> [&Multimap; 4] {
        [&self.subscriptions, &self.owners, &self.owned, &self.inactive]
    }

    pub fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        self.parts().iter().try_for_each(|part| part.write_to(out))?;
        self.standings.write_to(out)
    }

    pub fn read_from(input: &mut impl Read) -> io::Result<Self> {
        let mut read = || Multimap::read_from(input);
        let (subscriptions, owners, owned, inactive) = (read()?, read()?, read()?, read()?);
        Ok(Self { subscriptions, owners, owned, inactive, standings: Standings::read_from(input)? })
    }
}
