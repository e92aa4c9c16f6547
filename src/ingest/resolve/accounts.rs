//! What news of an account does to its state.

use std::cmp::Ordering;

use super::{Origin, workspace::Workspace};
use crate::{
    graph::{Account, Did, Epoch, Micros, Parts, Priority, Record, Stamp, Status, is_resolvable},
    ingest::drops::Cause,
};

impl Workspace {
    pub fn doubt(&mut self, did: &Did) {
        if !is_resolvable(did) {
            return;
        }
        if self.policy.can_ask {
            self.account(did).doubt();
        } else {
            self.account(did).doubt_unasked();
        }
    }

    /// For a doubt that the stream's order settles well enough where nothing can be asked.
    pub fn ask(&mut self, did: &Did) {
        if self.policy.can_ask {
            self.doubt(did);
        }
    }

    pub fn take_status(&mut self, did: &Did, status: Status, stamp: Stamp, origin: Origin) {
        let held = self.account(did).clone();
        let is_older = match stamp.compare(held.stamp) {
            Ordering::Less => true,
            // A replay, of a status that a commit or a fetch may have overruled since.
            Ordering::Equal => !matches!(status, Status::Active | Status::Deleted),
            Ordering::Greater => false,
        };
        if is_older && status == held.status && !held.is_throttled {
            return;
        }
        // Tap resends statuses in any order. It may also have begun its numbers again.
        let is_in_order =
            origin == Origin::Stream && (stamp.number == 0 || status == Status::Active);
        if is_older && (self.policy.can_ask || !is_in_order) {
            self.dropped.push(Cause::OlderStatus);
            if origin == Origin::Stream {
                self.ask(did);
            }
            return;
        }

        if status == Status::Deleted
            && origin == Origin::Elsewhere
            && self.has_read(did, |record| record.seen > stamp.time)
        {
            // The file is from before the account was restored.
            self.erase(did, stamp.time, |key, record| {
                key.collection.is_public() && record.seen <= stamp.time
            });
            return self.ask(did);
        }

        let account = self.account(did);
        account.status = status;
        account.stamp = stamp;
        if status == Status::Deleted {
            account.deleted_at = account.deleted_at.max(stamp.time);
            self.void_everything(did, stamp.time);
        }
        if status == Status::Active && held.status == Status::Deleted {
            // A restored account's records are not sent again.
            self.doubt(did);
        }
        let is_return = status == Status::Active && (held.status != status || held.is_throttled);
        let overtakes_a_fetch = status != held.status && held.is_being_fetched();
        if origin == Origin::Stream && (is_return || overtakes_a_fetch || held.has_failed()) {
            self.ask(did);
        }
        if status == Status::Active {
            self.account(did).is_throttled = false;
        }
    }

    /// Only an active account commits. A move ends with the old host's deactivation, and then nothing
    /// else shows the truth.
    pub fn take_sign_of_life(&mut self, did: &Did, commit: &Record, origin: Origin) {
        let can_ask = self.policy.can_ask;
        let account = self.account(did);
        let follows_the_status = match origin {
            // Tap keeps no order between records and statuses.
            Origin::Stream => can_ask || account.stamp.number == 0,
            // A file has no place in the stream's order, so its dates have to serve.
            Origin::Elsewhere => commit.seen > account.stamp.time,
        };
        if account.status != Status::Active && follows_the_status {
            account.status = Status::Active;
            self.ask(did);
        } else if origin == Origin::Stream && account.has_failed() {
            self.ask(did);
        }
    }

    /// From here on its copy is only as good as its last fetch.
    pub fn throttle(&mut self, did: &Did) {
        if self.policy.can_ask {
            let account = self.account(did);
            account.is_throttled = true;
            account.visit.is_uncarried = true;
        }
    }

    /// It may have moved. For any other account, the new host's `#account` or `#sync` will say so.
    pub fn take_identity(&mut self, did: &Did) {
        let account = self.account(did);
        let is_served = account.status == Status::Active && account.queued.is_none();
        if !is_served || !account.wanted.is_empty() {
            self.ask(did);
        }
    }

    pub fn want(&mut self, did: &Did, parts: Parts, asked: Micros, is_private: bool, sponsor: u32) {
        let account = self.account(did);
        let new = parts - account.wanted;
        if !new.is_empty() {
            // The parts that it has stay good. A fetch under way began before the new one's events were kept.
            let doubted = account.doubted | new;
            account.doubt();
            account.doubted = doubted;
            account.sponsor = sponsor;
        }
        if parts.contains(Parts::LISTS) {
            account.is_wanted_privately =
                is_private && (account.is_wanted_privately || new.contains(Parts::LISTS));
        }
        account.wanted |= parts;
        account.asked = account.asked.max(asked);
    }

    pub fn queue(&mut self, did: &Did, epoch: Epoch) {
        let account = self.account(did);
        if account.epoch == epoch {
            account.queued = account.queued.max(Some(Priority::Background));
        }
    }

    pub fn hurry(&mut self, did: &Did) {
        if let Some(priority) = &mut self.account(did).queued {
            *priority = Priority::Awaited;
        }
    }

    pub fn forget(&mut self, did: &Did, asked: Micros) {
        if !self.policy.keeps_only_wanted || self.account(did).asked != asked {
            return;
        }
        self.void_everything(did, self.now);
        // Rows that await a sweep are told from new ones by the epoch.
        let epoch = if self.unread.contains(did) { self.account(did).epoch } else { 0 };
        *self.account(did) = Account { epoch, ..Account::default() };
        self.has_skipped = true;
    }
}
