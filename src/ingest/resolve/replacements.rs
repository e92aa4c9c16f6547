//! Replacing an account's copy. A new epoch begins, the records come, and then older epochs are void.
//! Until then they stay in force, so a surviving block never reads as absent.

use super::workspace::Workspace;
use crate::graph::{
    Did, Failure, Micros, Outcome, Parts, Priority, Replacement, Rev, Status, Sweep, Ticket, Visit,
    Void,
};

impl Workspace {
    pub fn begin(&mut self, did: &Did, replacement: Replacement) {
        let account = self.account(did).clone();
        if account.replacement == Some(replacement) {
            return;
        }
        match replacement {
            Replacement::Fetch(_) => {}
            Replacement::Stream(..) if self.policy.can_ask => return self.doubt(did),
            _ if account.is_being_fetched() => return,
            Replacement::Archive(rev, _) | Replacement::File(rev) if rev < account.rev => {
                return self.doubt(did);
            }
            // Revisions have fallen, so they cannot show what the archive has outdated.
            Replacement::Archive(rev, time)
                if self.has_read(did, |held| held.rev > rev && held.seen < time) =>
            {
                self.doubt(did);
            }
            // Most accounts of an archive are new to us, and need no row.
            Replacement::Archive(rev, _) if !self.may_hold(did, |held| held.rev != rev) => return,
            Replacement::Stream(..) if !self.may_hold(did, |_| true) => return,
            _ => {}
        }
        let account = self.account(did);
        account.epoch += 1;
        account.replacement = Some(replacement);
        if account.is_being_fetched() {
            account.queued = account.queued.max(Some(Priority::Background));
        } else {
            account.rev = Rev::default();
        }
    }

    pub fn doubt_if_older(&mut self, did: &Did, rev: Rev) {
        if self.may_hold(did, |held| held.rev < rev) {
            self.doubt(did);
        }
    }

    pub fn end(&mut self, did: &Did, replacement: Replacement) {
        let now = self.now;
        let account = self.account(did);
        if account.replacement != Some(replacement) {
            return;
        }
        account.replacement = None;
        let time = match replacement {
            Replacement::Fetch(_) => return,
            Replacement::Stream(_, time) => {
                if account.failure == Some(Failure::NobodyToAsk) {
                    account.doubted = Parts::empty();
                    account.queued = None;
                    account.failure = None;
                }
                time
            }
            Replacement::File(rev) => {
                account.rev = rev;
                rev.time().min(now)
            }
            Replacement::Archive(_, time) => time,
        };
        let void = Void::replaced_by(replacement, account.epoch);
        self.void(did, void, time);
    }

    pub fn end_fetch(&mut self, did: &Did, ticket: Ticket, outcome: Outcome, visit: &Visit) {
        let account = self.account(did);
        if account.replacement != Some(Replacement::Fetch(ticket)) {
            return;
        }
        account.replacement = None;
        let is_deleted = account.status == Status::Deleted;
        match outcome {
            Outcome::Served(parts, rev) => {
                account.status = Status::Active;
                account.rev = rev;
                let void = Void::all_before(account.epoch);
                let erased = self.void(did, void, visit.time);
                self.count_misses(did, erased);
                self.vouch(did, parts, visit);
            }
            Outcome::Tombstone => {
                account.status = Status::Deleted;
                account.deleted_at = account.deleted_at.max(visit.time);
                self.void_everything(did, visit.time);
                self.vouch(did, Parts::all(), visit);
            }
            // The stream and the server agree.
            Outcome::Failed(Failure::NoRepository | Failure::Inactive, Some(_)) if is_deleted => {
                self.vouch(did, Parts::all(), visit)
            }
            Outcome::Failed(failure, status) => self.fail(did, failure, status, visit),
        }
    }

    fn vouch(&mut self, did: &Did, parts: Parts, visit: &Visit) {
        self.finished.push(did.clone());
        let account = self.account(did);
        account.doubted = account.wanted - parts;
        if account.doubted.is_empty() {
            account.queued = None;
        }
        account.failure = None;
        account.attempts = 0;
        account.sponsor = 0;
        account.visit = visit.clone();
        account.visit.is_uncarried |= account.is_throttled;
    }

    /// A refusal never erases a row.
    fn fail(&mut self, did: &Did, failure: Failure, status: Option<Status>, visit: &Visit) {
        let account = self.account(did);
        account.status = status.unwrap_or(account.status);
        if matches!(failure, Failure::Inactive | Failure::NoRepository) {
            // It holds until the server is asked again, stream or no stream.
            account.doubted = Parts::all();
            account.visit = Visit { is_uncarried: false, ..visit.clone() };
        } else {
            if account.visit.gaps != visit.gaps && !account.wanted.is_empty() {
                account.doubted = Parts::all();
            }
            account.visit.gaps = visit.gaps;
            if account.doubted.is_empty() && !account.visit.is_uncarried {
                // It was only being read again, and the stream still keeps it current.
                account.queued = None;
                account.visit.time = visit.time;
                return;
            }
            account.visit.server = visit.server.clone();
        }
        account.queued = Some(Priority::Background);
        account.failure = Some(failure);
        account.attempts = account.attempts.saturating_add(1);
    }

    /// Counts what a fetch changes in a copy that the stream was thought to keep current.
    pub fn count_misses(&mut self, did: &Did, differences: u64) {
        let account = &self.accounts[did].new;
        if account.doubted.is_empty() && !account.visit.is_uncarried && !account.wanted.is_empty() {
            self.stream_misses += differences;
        }
    }

    pub fn void_everything(&mut self, did: &Did, time: Micros) {
        let account = self.account(did);
        account.epoch += 1;
        account.replacement = None;
        let void = Void::all_before(account.epoch);
        self.void(did, void, time);
    }

    /// Returns how many records that were in force it has removed at once.
    fn void(&mut self, did: &Did, void: Void, time: Micros) -> u64 {
        self.finished.push(did.clone());
        if self.unread.contains(did) {
            let sweeps = &mut self.sweeps.new;
            if sweeps.iter().all(|sweep| sweep.did != *did) {
                let slow_until = Micros::default();
                sweeps.push(Sweep { did: did.clone(), voids: Vec::new(), slow_until });
            }
            for sweep in sweeps.iter_mut().filter(|sweep| sweep.did == *did) {
                sweep.voids.retain(|earlier| void.up_to.is_some() && earlier.up_to != void.up_to);
                sweep.voids.push(void);
            }
        }
        self.erase(did, time, |key, record| void.covers(key, record))
    }

    /// So that a void record outranks no new one.
    pub fn drop_void_records(&mut self) {
        if self.sweeps.new.is_empty() {
            return;
        }
        for (key, edit) in &mut self.records {
            if edit.new.take_if(|record| Sweep::is_void(&self.sweeps.new, key, record)).is_some() {
                edit.time = self.now;
            }
        }
    }

    pub fn end_sweep(&mut self, did: &Did, done: &[Void], slow_until: Micros) {
        for sweep in self.sweeps.new.iter_mut().filter(|sweep| sweep.did == *did) {
            sweep.voids.retain(|void| !done.contains(void));
            sweep.slow_until = sweep.slow_until.max(slow_until);
        }
        self.sweeps.new.retain(|sweep| !sweep.voids.is_empty() || sweep.slow_until > self.now);
    }
}
