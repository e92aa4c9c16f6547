//! Which accounts are on the lists that a caller names, whatever their purpose.

use std::collections::BTreeMap;

use super::{Lookup, Result, trace::distinct};
use crate::{
    error::{Error, ErrorKind},
    graph::{Edge, EdgeKind, ListState, ListUri},
};

const MOST_READS: usize = 100_000;

/// For each account that is on any, those lists.
pub type OnLists<'a> = BTreeMap<&'a str, Vec<ListUri>>;

impl Lookup {
    pub(crate) async fn on_lists<'a>(
        &self,
        accounts: &[&'a str],
        lists: &[ListUri],
    ) -> Result<OnLists<'a>> {
        let accounts = distinct(accounts.iter().copied());
        let maybes = match self.reads.coverage.trusted_view().await? {
            Some(view) => view.screen_members(&accounts, lists),
            None => (0..accounts.len())
                .flat_map(|index| (0..lists.len()).map(move |at| (index, at)))
                .collect(),
        };
        if maybes.len() > MOST_READS {
            let cause = "this would take over 100,000 reads of lists; send fewer items or lists";
            return Err(Error::new(ErrorKind::Unavailable, cause));
        }
        let edge = |&(index, at): &(usize, usize)| {
            Edge::new(EdgeKind::Member, lists[at].clone(), accounts[index])
        };
        let edges = Vec::from_iter(maybes.iter().map(edge));
        let named = distinct(maybes.iter().map(|&(_, at)| lists[at].clone()));
        let (items, (states, _)) =
            tokio::try_join!(self.reads.links(&edges, 1), self.reads.list_states(&named))?;
        let mut found = OnLists::new();
        for ((index, at), items) in maybes.into_iter().zip(items) {
            let state = states[named.partition_point(|list| *list < lists[at])];
            if !items.is_empty() && matches!(state, ListState::InForce | ListState::NotModList) {
                found.entry(accounts[index]).or_default().push(lists[at].clone());
            }
        }
        Ok(found)
    }
}
