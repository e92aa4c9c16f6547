//! The rows that a batch concerns, as they were and as they now are.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet, fast::RandomState};
use indexmap::IndexMap;

use super::Policy;
use crate::{
    graph::{Account, Change, Did, Label, Micros, Note, Notes, Record, RecordKey, Status, Sweep},
    ingest::drops::Cause,
};

/// A row before and after the batch.
#[derive(Default)]
pub struct Edit<T> {
    pub old: T,
    pub new: T,
    /// Of the event that changed it.
    pub time: Micros,
}

impl<T: Clone> Edit<T> {
    pub fn of(stored: T) -> Self {
        Self { old: stored.clone(), new: stored, time: Micros::default() }
    }
}

#[derive(Default)]
pub struct Workspace {
    pub policy: Policy,
    pub now: Micros,
    /// In order of arrival, which is also the order of their text in memory.
    pub records: IndexMap<RecordKey, Edit<Option<Record>>, RandomState>,
    /// For the accounts whose records are all here, their places in `records`.
    pub wholes: HashMap<Did, Vec<usize>>,
    /// Those of them that have too many, so that only the batch's own are here.
    pub unread: Vec<Did>,
    /// Accounts that have deleted a record which we may hold under a key of our own.
    pub keyless: Vec<Did>,
    pub sweeps: Edit<Vec<Sweep>>,
    pub accounts: IndexMap<Did, Edit<Account>, RandomState>,
    /// Accounts whose new rows say that the changes to their records are complete.
    pub finished: Vec<Did>,
    pub labels: BTreeMap<(String, String, String), Edit<Option<Label>>>,
    pub stored_notes: Notes,
    pub notes: Notes,
    /// Whether the operator has given any, by the API or typed into a file.
    pub is_given_mutes: bool,
    /// Whether any of the stream's events have been left out.
    pub has_skipped: bool,
    pub passed: HashMap<RecordKey, Vec<Record>>,
    pub dropped: Vec<Cause>,
    pub stream_misses: u64,
}

pub struct Resolved {
    /// In the order in which they are safe to apply piecemeal, since a batch that is cut short is
    /// resolved again: doubts, adds, deletes, and what says that those were done.
    pub changes: Vec<Change>,
    pub dropped: Vec<Cause>,
    /// The places of those among the arrivals.
    pub dropped_at: Vec<usize>,
    /// Records that fetches found changed, although the stream had said nothing.
    pub stream_misses: u64,
}

pub fn label_key(label: &Label) -> (String, String, String) {
    let (uri, src, val) = label.key();
    (uri.into(), src.into(), val.into())
}

impl Workspace {
    pub fn account(&mut self, did: &Did) -> &mut Account {
        &mut self.accounts.get_mut(did).expect("every event's account is loaded").new
    }

    /// Call once `records` has all the records of these accounts.
    pub fn note_wholes<'a>(&mut self, dids: impl Iterator<Item = &'a Did>) {
        self.wholes = dids.map(|did| (did.clone(), Vec::new())).collect();
        for (at, key) in self.records.keys().enumerate() {
            if let Some(places) = self.wholes.get_mut(&key.author) {
                places.push(at);
            }
        }
    }

    /// Whether an account has such a public record, among those that are here.
    pub fn has_read(&self, did: &Did, is_such: impl Fn(&Record) -> bool) -> bool {
        self.wholes[did].iter().any(|&at| {
            let (key, edit) = self.records.get_index(at).expect("records are never removed");
            key.collection.is_public() && edit.new.as_ref().is_some_and(&is_such)
        })
    }

    pub fn may_hold(&self, did: &Did, is_such: impl Fn(&Record) -> bool) -> bool {
        self.unread.contains(did) || self.has_read(did, is_such)
    }

    /// Removes those of an account's records that are `gone`, leaving no tombstones. Returns how many
    /// of them were in force.
    pub fn erase(
        &mut self,
        did: &Did,
        time: Micros,
        gone: impl Fn(&RecordKey, &Record) -> bool,
    ) -> u64 {
        let mut count = 0;
        for &at in self.wholes.get(did).into_iter().flatten() {
            let (key, edit) = self.records.get_index_mut(at).expect("records are never removed");
            if let Some(erased) = edit.new.take_if(|record| gone(key, record)) {
                edit.time = time;
                count += u64::from(erased.body.is_some());
            }
        }
        count
    }

    pub fn finish(mut self, dropped_at: Vec<usize>) -> Resolved {
        let mut changes = Vec::with_capacity(self.records.len() + 1);
        let (mut deletes, mut last) = (Vec::new(), Vec::new());
        let finished = HashSet::from_iter(self.finished);
        for (did, Edit { old, new: account, .. }) in self.accounts {
            if old == account {
                continue;
            }
            if account.status == Status::Active && !finished.contains(&did) {
                changes.push(Change::Account { did, account });
            } else {
                last.push(Change::Account { did, account });
            }
        }
        for (key, Edit { old, new, time }) in self.records {
            if old == new {
                continue;
            }
            if self.is_given_mutes && !key.collection.is_public() {
                self.notes.insert(Note::MUTES.into(), Note::Mutes);
            }
            let is_add = new.as_ref().is_some_and(|record| record.body.is_some());
            let passed = self.passed.remove(&key).unwrap_or_default();
            let change = Change::Record { key, old, passed, new, time };
            if is_add { changes.push(change) } else { deletes.push(change) }
        }
        changes.append(&mut deletes);
        let labels = self.labels.into_values().filter(|edit| edit.old != edit.new);
        changes.extend(labels.filter_map(|edit| Some(Change::Label(Box::new(edit.new?)))));
        changes.append(&mut last);
        // Just after the accounts, so that no record is stored in an epoch that is void already.
        if self.sweeps.old != self.sweeps.new {
            changes.push(Change::Note {
                name: Note::SWEEPS.into(),
                note: Note::Sweeps(self.sweeps.new),
            });
        }
        if self.has_skipped {
            self.notes.insert(Note::SKIPPED.into(), Note::Skipped(self.now));
        }
        changes.extend(self.notes.into_iter().map(|(name, note)| Change::Note { name, note }));
        Resolved { changes, dropped: self.dropped, dropped_at, stream_misses: self.stream_misses }
    }
}
