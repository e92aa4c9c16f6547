//! Holds what the list routes read to the truth.

use std::collections::BTreeSet;

use blocksieve::{
    Flags, Sieve,
    unstable::{app::Extent, graph::EdgeKind, store::Direction},
};

use super::truth::{ACCOUNTS, Content, OWNERS, Truth, name};
use crate::support::list_uri;

/// The first listing that is not the truth's. An inactive owner's records may not have come yet.
pub async fn difference(sieve: &Sieve, truth: &Truth) -> Option<String> {
    let Ok(lookup) = sieve.enter_to_list(Flags::BLOCKS.into(), Extent::Network).await else {
        return Some("no listing".into());
    };
    let is_active = |account: &usize| truth.repositories[*account].status.0 == "active";
    let holds = |author: usize, content| {
        truth.repositories[author].records.values().any(|record| record.0 == content)
    };
    for owner in (0..OWNERS).filter(is_active) {
        let list = list_uri(&name(owner), "0");
        for (kind, direction) in
            [(EdgeKind::Member, Direction::Outgoing), (EdgeKind::ListBlock, Direction::Incoming)]
        {
            let Ok(listing) = lookup.listing(kind, &list, direction, "", 100).await else {
                return Some("no listing".into());
            };
            let ends = listing
                .items
                .iter()
                .flat_map(|links| [&*links[0].edge.source, &*links[0].edge.target]);
            let ends = BTreeSet::from_iter(ends);
            for account in (0..ACCOUNTS).filter(is_active) {
                let is_true = match kind {
                    EdgeKind::Member => holds(owner, Content::Item(account)),
                    _ => holds(account, Content::Subscription(owner)),
                };
                let lists = lookup.lists_of(&name(account).parse().unwrap(), kind, "", 100).await;
                let is_listed = lists.map(|lists| lists.items.iter().any(|uri| **uri == *list));
                if ends.contains(&*name(account)) != is_true || is_listed.ok() != Some(is_true) {
                    return Some(format!(
                        "that {account} is a {kind:?} of {owner}'s list is {is_true}"
                    ));
                }
            }
        }
    }
    None
}
