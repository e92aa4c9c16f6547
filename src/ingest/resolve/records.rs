//! What an event does to a single record, mute or label.

use super::workspace::{Workspace, label_key};
use crate::{
    graph::{
        Awaiting, Body, Collection, DAY, Did, Label, Micros, MuteScope, Record, RecordKey, Rev,
        Status, Subject, Sweep,
    },
    ingest::drops::Cause,
};

/// Keeps a record that is rewritten without end from outgrowing a log entry.
const MAX_PASSED_VERSIONS: usize = 32;

impl Workspace {
    /// Doubt keeps the block: once a deleted account is back, its repository counts as the restored one.
    pub fn offer_copy(&mut self, key: &RecordKey, record: &Record) {
        let account = *self.account(&key.author);
        let restored =
            if account.status == Status::Deleted { record.seen } else { account.erased_before };
        self.offer_record(
            key,
            &Record { seen: record.seen.max(restored), ..record.clone() },
            false,
        );
    }

    pub fn offer_spare(&mut self, key: &RecordKey, of: &RecordKey) {
        match self.records[of].new.clone().filter(|original| original.body.is_some()) {
            Some(original) => {
                self.offer_record(key, &Record { rev: Rev::default(), ..original }, false)
            }
            None if self.records[key].new.is_some() => {}
            None => {
                self.dropped.push(Cause::NoOriginal);
                self.ask_for_refetch(&key.author, Micros::now());
            }
        }
    }

    pub fn offer_record(&mut self, key: &RecordKey, record: &Record, is_live: bool) {
        if is_live && record.body.is_none() && self.keyless.contains(&key.author) {
            self.ask_for_refetch(&key.author, record.seen);
        }
        // A row typed into a file has no revision, so no earlier resync speaks for it.
        let is_committed = key.collection.is_public() && record.rev != Rev::default();
        let account = if is_committed { *self.account(&key.author) } else { Default::default() };
        // Listed records have no revisions to hold a replay against. If it is no replay, a clock is
        // wrong, and another listing will bring it.
        let listed = account.floor_time.filter(|_| is_live && account.held.is_wanted());
        if let Some(listed) = listed.filter(|&listed| record.seen < listed) {
            self.dropped.push(Cause::BeforeResync);
            return self.ask_for_refetch(&key.author, listed.next());
        }
        let asked = self.fetching_since(&key.author).filter(|_| account.has_unread_past());
        let edit = self.records.get_mut(key).expect("every event's record is loaded");
        let mut record = record.clone();
        if let Some(asked) = asked {
            date_around_fetch(asked, &mut record, edit.new.as_mut());
        }
        // To be spared it would be dated later, and so outlive the replay of what made it void.
        let is_replayed = is_live
            && Sweep::voiding(&self.sweeps.new, key, &record)
                .is_some_and(|cutoff| cutoff.is_surely_after(&record));
        let spared = |record| Self::spared(&self.sweeps.new, key, record);
        // One commit's two versions go by their dates, and a sweep has moved the first one's too.
        let wins = |held: &Record| match held.rev == record.rev {
            true => account.supersedes(&spared(record.clone()), held),
            false => account.supersedes(&record, held),
        };
        let refusal = match &edit.new {
            _ if account.predates_deletion(&record) => Some(Cause::BeforeDeletion),
            _ if is_replayed
                || account.awaiting == Awaiting::Nothing && account.is_past(&record) =>
            {
                Some(Cause::BeforeResync)
            }
            Some(held) if !wins(held) => Some(Cause::OlderRevision),
            _ => None,
        };
        if let Some(cause) = refusal {
            let is_repeat =
                edit.new.as_ref().and_then(|held| held.body.as_ref()) == record.body.as_ref();
            return self.dropped.extend((!is_repeat).then_some(cause));
        }
        let (is_later, seen) = (account.is_outlived_by(&record), record.seen);
        let replaced = edit.new.replace(spared(record));
        edit.time = seen;
        if key.collection.is_public() && replaced != edit.old {
            let passed = self.passed.entry(key.clone()).or_default();
            passed.extend(replaced.filter(|_| passed.len() < MAX_PASSED_VERSIONS));
        }
        // Only an active account commits. A move ends with the old host's deactivation, after which
        // this is all that says so. Tap keeps no order between records and statuses.
        if is_committed && (is_later || is_live && account.status_seq == 0) {
            self.account(&key.author).status = Status::Active;
            if is_live {
                self.fetch_on_return(&key.author, account.status, seen);
            }
        }
    }

    pub fn set_mute(&mut self, actor: &Did, subject: &Subject, scope: Option<MuteScope>) {
        let key = RecordKey::of_direct_mute(actor.clone(), subject.clone());
        let edit = self.records.get_mut(&key).expect("every event's record is loaded");
        edit.time = Micros::now();
        edit.new = scope.map(|scope| Record {
            rev: Rev::default(),
            seen: Micros::default(),
            body: Some(Body::mute(subject.clone(), scope)),
        });
    }

    pub fn clear_mutes(&mut self, actor: &Did) {
        self.erase(actor, Micros::now(), |key, _| key.collection == Collection::DirectMute);
    }

    /// Removes those of an account's records that are `gone`, leaving no tombstones.
    pub fn erase(&mut self, did: &Did, time: Micros, gone: impl Fn(&RecordKey, &Record) -> bool) {
        for &at in self.wholes.get(did).into_iter().flatten() {
            let (key, edit) = self.records.get_index_mut(at).expect("records are never removed");
            if edit.new.take_if(|record| gone(key, record)).is_some() {
                edit.time = time;
            }
        }
    }

    pub fn offer_label(&mut self, label: &Label) {
        let held = &mut self.labels.entry(label_key(label)).or_default().new;
        match held {
            Some(held) if !label.supersedes(held) => {
                self.dropped.extend((label.neg != held.neg).then_some(Cause::OlderRevision));
            }
            _ => *held = Some(label.clone()),
        }
    }
}

/// An unread past is told by dates alone, so two versions are put on their own sides of a fetch.
fn date_around_fetch(asked: Micros, new: &mut Record, held: Option<&mut Record>) {
    if let Some(held) = held {
        // A replay is of the past too, or it would outrank what came after it.
        if (new.seen..asked).contains(&held.seen) {
            return;
        }
        if held.seen > asked.plus(DAY) && held.rev < new.rev.max(Rev::at(asked)) {
            held.seen = Micros(asked.0 - 1);
        }
    }
    new.seen = new.seen.max(asked);
}
