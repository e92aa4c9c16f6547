//! What an event does to a single record, mute or label.

use super::{
    Origin,
    workspace::{Workspace, label_key},
};
use crate::{
    graph::{
        Body, Collection, Did, Label, Micros, MuteScope, Parts, Record, RecordKey, Replacement,
        Rev, Status, Subject, Ticket, Void,
    },
    ingest::drops::Cause,
};

/// Keeps a record that is rewritten without end from outgrowing a log entry.
const MAX_PASSED_VERSIONS: usize = 32;

impl Workspace {
    pub fn take_commit(&mut self, key: &RecordKey, record: &Record, origin: Origin) {
        let did = &key.author;
        // A row that was typed into a file has no revision, and says nothing of its account.
        if key.collection.is_public() && record.rev != Rev::default() {
            self.take_sign_of_life(did, record, origin);
            if origin == Origin::Elsewhere && self.account(did).status == Status::Deleted {
                return self.dropped.push(Cause::BeforeDeletion);
            }
            if record.body.is_none() && self.keyless.contains(did) {
                self.doubt(did);
            }
        }
        self.offer(key, record, origin);
    }

    /// Stores a record unless we hold something later.
    pub fn offer(&mut self, key: &RecordKey, record: &Record, origin: Origin) {
        let Some(cause) = self.objection(key, record, origin) else {
            return self.store(key, record, origin);
        };
        let held = self.records[key].new.as_ref().and_then(|held| held.body.as_ref());
        if held == record.body.as_ref() {
            return;
        }
        // It may be a replay, or the account's revisions may have fallen. Where we cannot ask
        // which, a stale block does less harm than a lost one.
        let is_kept = match origin {
            Origin::Stream => !self.policy.can_ask,
            Origin::Elsewhere => self.is_replacing(key),
        };
        let displaces_a_block =
            self.records[key].new.as_ref().is_some_and(|held| held.link(key).is_some());
        if is_kept && key.collection.is_public() && record.link(key).is_some() && !displaces_a_block
        {
            return self.store(key, record, origin);
        }
        self.dropped.push(cause);
        if origin == Origin::Stream && key.collection.is_public() {
            self.ask(&key.author);
        }
    }

    fn is_replacing(&self, key: &RecordKey) -> bool {
        let account = &self.accounts[&key.author].new;
        account.replacement.is_some() && !account.is_being_fetched()
    }

    fn objection(&self, key: &RecordKey, record: &Record, origin: Origin) -> Option<Cause> {
        let account = &self.accounts[&key.author].new;
        let is_in_the_copy = key.collection.is_public()
            && (account.wanted.is_empty() || account.wanted.contains(Parts::of(key.collection)));
        if is_in_the_copy && record.rev != Rev::default() && record.rev <= account.rev {
            return Some(Cause::BeforeResync);
        }
        let held = self.records[key].new.as_ref()?;
        let is_being_replaced = match (origin, account.replacement) {
            (Origin::Stream, _) => key.collection.is_public() && held.epoch < account.epoch,
            (Origin::Elsewhere, None | Some(Replacement::Fetch(_))) => false,
            (Origin::Elsewhere, Some(by)) => Void::replaced_by(by, account.epoch).covers(key, held),
        };
        (held.rev > record.rev && !is_being_replaced).then_some(Cause::OlderRevision)
    }

    /// `record` has the revision that the account had when the fetch began, so only what the stream
    /// has said of later ones wins over it.
    pub fn take_fetched(&mut self, ticket: Ticket, key: &RecordKey, record: &Record) {
        let account = &self.accounts[&key.author].new;
        if account.replacement != Some(Replacement::Fetch(ticket)) {
            return;
        }
        let held = self.records[key].new.as_ref();
        if held.is_some_and(|held| held.epoch >= account.epoch && held.rev > record.rev) {
            return;
        }
        if held.and_then(|held| held.body.as_ref()) != record.body.as_ref() {
            self.count_misses(&key.author, 1);
        }
        self.store(key, record, Origin::Stream);
    }

    pub fn take_spare(&mut self, key: &RecordKey, of: &RecordKey) {
        match self.records[of].new.clone().filter(|original| original.body.is_some()) {
            Some(original) => {
                self.offer(key, &Record { rev: Rev::default(), ..original }, Origin::Elsewhere)
            }
            None if self.records[key].new.is_some() => {}
            None => {
                self.dropped.push(Cause::NoOriginal);
                self.doubt(&key.author);
            }
        }
    }

    fn store(&mut self, key: &RecordKey, record: &Record, origin: Origin) {
        let account = &self.accounts[&key.author].new;
        let mut epoch = account.epoch;
        if origin == Origin::Elsewhere && account.is_being_fetched() {
            // A file's row is older than the fetch, which must be able to void it.
            epoch -= 1;
        }
        let edit = self.records.get_mut(key).expect("every event's record is loaded");
        let is_repeat = |held: &Record| {
            // A file's deletion goes by this date.
            let is_seen_later = origin == Origin::Elsewhere
                && record.seen > held.seen
                && record.rev != Rev::default();
            held.epoch >= epoch
                && held.rev == record.rev
                && held.body == record.body
                && !is_seen_later
        };
        if edit.new.as_ref().is_some_and(is_repeat) {
            return;
        }
        let replaced = edit.new.replace(Record { epoch, ..record.clone() });
        edit.time = record.seen;
        if let Some(replaced) = replaced
            && key.collection.is_public()
            && edit.old.as_ref() != Some(&replaced)
        {
            let passed = self.passed.entry(key.clone()).or_default();
            if passed.len() < MAX_PASSED_VERSIONS {
                passed.push(replaced);
            }
        }
    }

    pub fn set_mute(&mut self, actor: &Did, subject: &Subject, scope: Option<MuteScope>) {
        let key = RecordKey::of_direct_mute(actor.clone(), subject.clone());
        let edit = self.records.get_mut(&key).expect("every event's record is loaded");
        let body = scope.map(|scope| Body::mute(subject.clone(), scope));
        edit.new = body.map(|body| Record::new(Rev::default(), Micros::default(), Some(body)));
        edit.time = self.now;
    }

    pub fn clear_mutes(&mut self, actor: &Did) {
        self.erase(actor, self.now, |key, _| key.collection == Collection::DirectMute);
    }

    pub fn take_label(&mut self, label: &Label) {
        let held = &mut self.labels.entry(label_key(label)).or_default().new;
        match held {
            Some(held) if !label.supersedes(held) => {
                if label.neg != held.neg {
                    self.dropped.push(Cause::OlderRevision);
                }
            }
            _ => *held = Some(label.clone()),
        }
    }
}
