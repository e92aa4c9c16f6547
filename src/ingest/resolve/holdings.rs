//! What an event does to an account that is fetched on demand, and which of the stream's are kept.

use super::workspace::Workspace;
use crate::graph::{
    Account, Awaiting, Cutoff, DAY, Did, Event, Fetch, Micros, Parts, Repair, Rev, Step,
};

impl Workspace {
    /// Whether a stream's event is about something that has been asked for.
    pub fn is_wanted(&self, event: &Event) -> bool {
        let held = |did: &Did| self.accounts[did].new.held;
        match event {
            Event::Record { key, .. } => {
                held(&key.author).wanted.contains(Parts::of(key.collection))
            }
            Event::Account { did, .. } | Event::Resync { did, .. } => held(did).is_wanted(),
            _ => true,
        }
    }

    pub fn take_step(&mut self, did: &Did, step: Step) {
        let is_queued = self.pending(did).values().any(|pending| pending.repair == Repair::Refetch);
        let mut held = self.account(did).held;
        match step {
            Step::Want { parts, asked, fetch, gaps } => {
                let is_lacking = !held.is_current(parts, gaps);
                // A fetch that is under way began before a new part's events were kept.
                if is_lacking && !(is_queued && held.wanted.contains(parts)) {
                    let latest = self.latest_pending(did);
                    self.queue_fetch(did, latest.unwrap_or_default().next());
                }
                if is_lacking {
                    (held.wanted, held.fetch) = (held.wanted | parts, held.fetch.max(fetch));
                }
                if is_lacking || asked > held.asked.plus(DAY) {
                    held.asked = held.asked.max(asked);
                }
            }
            _ if !held.is_wanted() => {}
            Step::Answered { parts, gaps, is_served } => {
                held.served |= if is_served { parts } else { Parts::empty() };
                match is_queued {
                    true if held.fetch == Fetch::Unreachable => held.fetch = Fetch::Later,
                    true => {}
                    false => {
                        (held.answered, held.gaps, held.fetch) =
                            (parts & held.wanted, gaps, Fetch::None)
                    }
                }
                // The other part's older records are not the repository's past, and may yet be loaded.
                let account = self.account(did);
                if !parts.is_all() && account.awaiting == Awaiting::Nothing {
                    account.floor = Rev::default();
                }
            }
            Step::Unreachable if is_queued => held.fetch = Fetch::Unreachable,
            Step::Forget { idle_since } if self.keeps_only_wanted && held.asked < idle_since => {
                return self.forget(did);
            }
            Step::Unreachable | Step::Forget { .. } => {}
        }
        self.account(did).held = held;
    }

    fn forget(&mut self, did: &Did) {
        let now = Micros::now();
        self.erase(did, now, |key, _| key.collection.is_public());
        self.erase_unread(did, Cutoff::new(Rev::MAX, now).with_the_misdated());
        self.pending(did).clear();
        (*self.account(did), self.has_skipped) = (Account::default(), true);
    }
}
