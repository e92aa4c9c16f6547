//! How many accounts are in which state.

use super::Coverage;
use crate::{
    error::{Error, ErrorKind},
    graph::{Did, Need, Needs, Outlook, Priority, Purpose, Standing},
};

/// Accounts that may wait to be fetched ahead of need.
pub const MOST_QUEUED: u64 = 500_000;
const MOST_ACCOUNTS: usize = 5_000_000;

#[derive(Clone, Copy, Default)]
pub struct Census {
    /// Of those that were fetched on demand.
    pub known: u64,
    /// Waiting for a fetch, and none has failed.
    pub wanted: u64,
    pub failed: u64,
    pub uncarried: u64,
}

impl Coverage {
    /// `None` while there is no gate.
    pub fn census(&self) -> Option<Census> {
        let (conditions, view) = (self.conditions(), self.holdings.gate.view()?);
        let mut census = Census::default();
        for standing in view.standings().filter(|standing| *standing != Standing::NO_ACCOUNT) {
            let outlook = standing.outlook(standing.wanted(), Purpose::Mute, &conditions);
            census.uncarried += u64::from(standing.is_uncarried());
            if standing.has_failed() {
                census.failed += 1;
            } else if outlook == Outlook::Known && !standing.wanted().is_empty() {
                census.known += 1;
            } else if standing.is_queued() || standing.predates_a_gap(&conditions) {
                census.wanted += 1;
            }
        }
        Some(census)
    }

    /// Asks for these accounts to be fetched. Returns whether there was room to note them all.
    pub fn request<'a>(
        &self,
        needs: impl IntoIterator<Item = Need<'a>>,
        priority: Priority,
    ) -> bool {
        self.requests.add(needs, priority)
    }

    /// Waits for requests, and takes up to `most` of the most urgent.
    pub async fn next_requests(&self, most: usize) -> (Vec<(Did, Needs)>, Priority) {
        self.requests.take(most).await
    }

    /// Whether no more accounts may be fetched on demand.
    pub fn is_full(&self) -> bool {
        self.holdings.gate.view().is_some_and(|view| view.standing_count() >= MOST_ACCOUNTS)
    }

    /// Has these accounts fetched ahead of need, and returns how many are not known yet.
    pub fn announce(&self, dids: &[&str]) -> Result<usize, Error> {
        self.running()?;
        let conditions = self.conditions();
        let needs = Needs::BLOCKS | Needs::BLOCKED_LISTS;
        let needs = Vec::from_iter(dids.iter().map(|&did| Need { did, needs }));
        let (mut unknown, mut wanted) = (Vec::new(), Vec::new());
        match self.holdings.gate.view() {
            Some(view) => {
                for remark in view.remarks(&needs, &conditions) {
                    if remark.outlook != Outlook::Known {
                        unknown.push(remark.index);
                    }
                    if remark.needs_request {
                        wanted.push(needs[remark.index]);
                    }
                }
            }
            None if conditions.on_demand.is_some() => {
                unknown.extend(0..needs.len());
                wanted = needs;
            }
            None => {}
        }
        unknown.sort_unstable();
        unknown.dedup();
        if wanted.is_empty() || !conditions.can_ask {
            return Ok(unknown.len());
        }
        let queued = self.census().unwrap_or_default().wanted;
        let has_room = queued + (self.requests.count() as u64) < MOST_QUEUED && !self.is_full();
        if has_room && self.requests.add(wanted, Priority::Background) {
            return Ok(unknown.len());
        }
        let cause = "500,000 accounts are waiting to be fetched, or 5 million are held";
        Err(Error::new(ErrorKind::Unavailable, cause))
    }
}
