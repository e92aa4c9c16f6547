//! The rows that a batch concerns, as they were and as they now are.

use std::collections::BTreeMap;

use foldhash::{HashMap, fast::RandomState};
use indexmap::IndexMap;

use crate::{
    graph::{
        Account, Awaiting, Change, Did, Label, Micros, Note, Notes, Record, RecordKey, Resync, Rev,
        Status, Sweep,
    },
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
    /// The resyncs that await their replacement records.
    pub resyncs: BTreeMap<Did, Edit<BTreeMap<Rev, Resync>>>,
    pub labels: BTreeMap<(String, String, String), Edit<Option<Label>>>,
    pub stored_notes: Notes,
    pub notes: Notes,
    /// Whether the operator has given any, by the API or typed into a file.
    pub is_given_mutes: bool,
    /// Whether the stream's events for other accounts are left out, and whether any have been.
    pub keeps_only_wanted: bool,
    pub has_skipped: bool,
    pub passed: HashMap<RecordKey, Vec<Record>>,
    pub dropped: Vec<Cause>,
}

pub struct Resolved {
    /// In the order in which they are safe to apply piecemeal, since a batch that is cut short is
    /// resolved again: what a new record implies, adds, deletes, and what says that those were done.
    pub changes: Vec<Change>,
    pub dropped: Vec<Cause>,
    /// The places of those among the arrivals.
    pub dropped_at: Vec<usize>,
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
            self.wholes.get_mut(&key.author).into_iter().for_each(|places| places.push(at));
        }
    }

    pub fn finish(mut self, dropped_at: Vec<usize>) -> Resolved {
        let (mut changes, mut deletes, mut last) =
            (Vec::with_capacity(self.records.len() + 1), Vec::new(), Vec::new());
        let mut finished = Vec::new();
        for (did, Edit { old, new, .. }) in self.resyncs {
            let change = |resync: &Resync, pending| Change::Resync {
                did: did.clone(),
                resync: *resync,
                pending,
            };
            let begun = new.values().filter(|resync| old.get(&resync.rev) != Some(resync));
            changes.extend(begun.map(|resync| change(resync, true)));
            let gone = old.values().filter(|resync| !new.contains_key(&resync.rev));
            finished.extend(gone.map(|resync| change(resync, false)));
        }
        for (did, Edit { old, new, .. }) in
            self.accounts.into_iter().filter(|(_, edit)| edit.old != edit.new)
        {
            let sweeps = new.erased_before > old.erased_before
                || new.floor != old.floor
                || new.awaiting == Awaiting::Nothing && old.awaiting != new.awaiting;
            let vouches = !old.held.answered.contains(new.held.answered)
                || (new.held.gaps, new.held.served) != (old.held.gaps, old.held.served);
            let comes_first = new.status == Status::Active && !sweeps && !vouches;
            if comes_first { &mut changes } else { &mut last }
                .push(Change::Account { did, account: new });
        }
        let edited = self.records.into_iter().filter(|(_, edit)| edit.old != edit.new);
        for (key, Edit { old, new, time }) in edited {
            if self.is_given_mutes && !key.collection.is_public() {
                self.notes.insert(Note::MUTES.into(), Note::Mutes);
            }
            let is_add = new.as_ref().is_some_and(|record| record.body.is_some());
            let passed = self.passed.remove(&key).unwrap_or_default();
            let change = Change::Record { key, old, passed, new, time };
            if is_add { &mut changes } else { &mut deletes }.push(change);
        }
        changes.append(&mut deletes);
        let labels = self.labels.into_values().filter(|edit| edit.old != edit.new);
        changes.extend(labels.filter_map(|edit| Some(Change::Label(Box::new(edit.new?)))));
        if self.sweeps.old != self.sweeps.new {
            changes.push(Change::Note {
                name: Note::SWEEPS.into(),
                note: Note::Sweeps(self.sweeps.new),
            });
        }
        if self.has_skipped {
            self.notes.insert(Note::SKIPPED.into(), Note::Skipped(Micros::now()));
        }
        changes.extend(last.into_iter().chain(finished));
        changes.extend(self.notes.into_iter().map(|(name, note)| Change::Note { name, note }));
        Resolved { changes, dropped: self.dropped, dropped_at }
    }
}
