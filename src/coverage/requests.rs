//! The accounts that lookups want fetched, until the store has been told.

use std::{collections::BTreeMap, sync::Mutex};

use tokio::sync::Notify;

use crate::graph::{Did, Need, Needs, Priority};

/// More than the store takes in a few seconds. What is refused is asked for again by the next lookup.
const MOST_WAITING: usize = 500_000;

#[derive(Default)]
pub struct Requests {
    /// In order of [`Priority`].
    waiting: Mutex<[BTreeMap<Did, Needs>; 2]>,
    added: Notify,
}

impl Requests {
    /// Returns whether there was room for them all. Each priority has its own.
    pub fn add<'a>(&self, needs: impl IntoIterator<Item = Need<'a>>, priority: Priority) -> bool {
        let waiting =
            &mut self.waiting.lock().expect("never held across a panic")[priority as usize];
        for Need { did, needs } in needs {
            if waiting.len() >= MOST_WAITING {
                return false;
            }
            if let Ok(did) = did.parse() {
                *waiting.entry(did).or_default() |= needs;
                self.added.notify_one();
            }
        }
        true
    }

    pub fn count(&self) -> usize {
        self.waiting.lock().expect("never held across a panic").iter().map(BTreeMap::len).sum()
    }

    /// Waits for some, and returns up to `most` of the most urgent.
    pub async fn take(&self, most: usize) -> (Vec<(Did, Needs)>, Priority) {
        loop {
            for priority in [Priority::Awaited, Priority::Background] {
                let waiting =
                    &mut self.waiting.lock().expect("never held across a panic")[priority as usize];
                let taken = Vec::from_iter(std::iter::from_fn(|| waiting.pop_first()).take(most));
                if !taken.is_empty() {
                    return (taken, priority);
                }
            }
            self.added.notified().await;
        }
    }
}
