//! Each account's standing and subscriptions. They share a table, so that one probe finds both.
//!
//! Names are held as 63-bit hashes under the store's secret seed. With five million accounts, the chance
//! that another passes for one of them is under one in a million million.

use std::io::{self, Read, Write};

use foldhash::HashMap;

use super::{
    keys::NameHash,
    multimap::{Item, Multimap, SECOND_KIND},
    standings::{changes, standing_in},
};
use crate::graph::Standing;

#[derive(Clone)]
pub struct Accounts {
    /// An account's standing, unless it is the default. Then, as the second kind, its subscriptions.
    table: Multimap,
    standing_count: usize,
}

/// What is held for one account.
#[derive(Clone, Copy)]
pub struct Held<'a> {
    standing: &'a [Item],
    /// An item for each record, whose value is the list. The tag's low bit is set for a mute.
    pub subscriptions: &'a [Item],
}

fn is_standing(item: &Item) -> bool {
    item.key & SECOND_KIND == 0
}

fn as_subscription(item: Item) -> Item {
    Item { key: item.key | SECOND_KIND, ..item }
}

impl<'a> Held<'a> {
    #[inline]
    fn of(items: &'a [Item]) -> Self {
        let (standing, subscriptions) =
            items.split_at(usize::from(items.first().is_some_and(is_standing)));
        Self { standing, subscriptions }
    }

    #[inline]
    pub fn standing(self) -> Standing {
        standing_in(self.standing)
    }
}

impl Accounts {
    pub fn new(
        subscriptions: impl Iterator<Item = Item>,
        standings: &HashMap<NameHash, Standing>,
    ) -> Self {
        let standings = changes(standings, |_| &[]).into_iter().map(|(item, _)| item);
        Self::of(Multimap::new(subscriptions.map(as_subscription).chain(standings).collect()))
    }

    fn of(table: Multimap) -> Self {
        Self { standing_count: table.items().filter(|item| is_standing(item)).count(), table }
    }

    pub fn edit(
        &mut self,
        subscriptions: Vec<(Item, bool)>,
        standings: &HashMap<NameHash, Standing>,
    ) {
        let mut edits = changes(standings, |account| self.get(account).standing);
        let added = edits.iter().filter(|(_, is_present)| *is_present).count();
        self.standing_count = self.standing_count + added - (edits.len() - added);
        edits.extend(
            subscriptions.into_iter().map(|(item, is_present)| (as_subscription(item), is_present)),
        );
        self.table.edit(edits);
    }

    #[inline]
    pub fn get(&self, account: NameHash) -> Held<'_> {
        Held::of(self.table.get(account))
    }

    /// Calls `visit` with the index of each account for which anything may be held, in order.
    #[inline]
    pub fn get_each(
        &self,
        accounts: impl ExactSizeIterator<Item = NameHash>,
        mut visit: impl FnMut(usize, Held),
    ) {
        self.table.get_each(accounts, |index, items| visit(index, Held::of(items)));
    }

    #[inline]
    pub fn prefetch(&self, accounts: impl Iterator<Item = NameHash>) {
        accounts.for_each(|account| self.table.prefetch(account));
    }

    pub fn standings(&self) -> impl Iterator<Item = Standing> {
        let items = self.table.items().filter(|item| is_standing(item));
        items.map(|item| standing_in(std::slice::from_ref(item)))
    }

    #[inline]
    pub fn standing_count(&self) -> usize {
        self.standing_count
    }

    pub fn subscription_count(&self) -> usize {
        self.table.count() - self.standing_count
    }

    pub fn bytes(&self) -> usize {
        self.table.bytes()
    }

    pub fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        self.table.write_to(out)
    }

    pub fn read_from(input: &mut impl Read) -> io::Result<Self> {
        Multimap::read_from(input).map(Self::of)
    }
}
