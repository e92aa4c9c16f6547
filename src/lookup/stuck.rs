//! The accounts behind an answer whose records we know that we may not have right.

use super::{Lookup, Pair, Result, trace::distinct};
use crate::graph::{Account, Did, Failure, Need, Needs, Replacement};

/// Bounds the reply for a viewer with very many subscriptions.
const MOST_STUCK: usize = 100;

fn reason(account: &Account) -> Option<&'static str> {
    Some(match (account.failure, account.replacement) {
        (Some(Failure::NobodyToAsk), _) => {
            "its repository has to be fetched again, and has not been; backfill it by name"
        }
        (Some(Failure::NoRepository | Failure::Inactive), _) => {
            "its server would not serve its repository, and will be asked again"
        }
        (_, None | Some(Replacement::Fetch(_))) => return None,
        _ => "its repository was replaced, and the new records may not all be in",
    })
}

impl Lookup {
    /// Of a pair, and the owners of the lists that either blocks by: who is stuck, and why. A muted
    /// list is private, and its owner's name would give it away.
    pub async fn stuck(&self, (actor, other): Pair<'_>) -> Result<Vec<(Did, &'static str)>> {
        let needs =
            [actor, other].map(|did| Need { did, needs: Needs::BLOCKS | Needs::BLOCKED_LISTS });
        let found = self.dependencies(&needs, &self.reads.coverage.conditions()).await?;
        let stuck =
            found.accounts.into_iter().filter_map(|one| Some((one.did, reason(&one.account)?)));
        let mut stuck = distinct(stuck);
        stuck.truncate(MOST_STUCK);
        Ok(stuck)
    }
}
