//! Turns a batch of events into net changes, by comparing them with the stored rows.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use futures_util::{StreamExt, stream};

use crate::{
    graph::{
        Account, Body, Change, Collection, Did, Event, Label, Micros, Note, Record, RecordKey,
        Repair, Resync, Rev,
    },
    store::{Result, Store},
};

const SWEEPS_IN_FLIGHT: usize = 16;
/// Keeps a record that is rewritten without end from outgrowing a log entry.
const MAX_PASSED_VERSIONS: usize = 32;

/// A row before and after the batch.
struct Edit<T> {
    old: T,
    new: T,
    /// Of the event that changed it.
    time: Micros,
}

impl<T: Clone> Edit<T> {
    fn of(stored: T) -> Self {
        Self { old: stored.clone(), new: stored, time: Micros::default() }
    }
}

/// In order of arrival, which is also the order of their text in memory.
type Records = indexmap::IndexMap<RecordKey, Edit<Option<Record>>, foldhash::fast::RandomState>;

#[derive(Default)]
struct Workspace {
    records: Records,
    accounts: HashMap<Did, Edit<Account>>,
    resyncs: BTreeMap<(Did, Rev), (Resync, bool)>,
    notes: BTreeMap<String, Note>,
    passed: HashMap<RecordKey, Vec<Record>>,
    labels: Vec<Label>,
}

/// The changes, in the order in which they are safe to apply piecemeal: adds, then deletes, and
/// last what says that those were done.
pub async fn resolve(store: &dyn Store, events: &[&Event]) -> Result<Vec<Change>> {
    let (accounts, records) =
        tokio::try_join!(load_accounts(store, events), load_records(store, events))?;
    let mut work = Workspace { accounts, records, ..Workspace::default() };
    work.resolve_accounts(events);
    work.resolve_resyncs(store, events).await?;
    work.sweep(store).await?;
    work.resolve_records(events);
    work.resolve_labels(store, events).await?;
    work.resolve_notes(store, events).await?;
    Ok(work.into_changes())
}

/// Tells whether another writer's change may alter what these events resolve to.
pub fn bears_on(events: &[&Event]) -> impl Fn(&Change) -> bool {
    let owners = events.iter().map(|event| match event {
        Event::Record { key, .. } => &*key.author,
        Event::Account { did, .. } | Event::Resync { did, .. } | Event::Resynced { did, .. } => did,
        Event::Mute { actor, .. } | Event::ClearMutes { actor } => actor,
        Event::Note { name, .. } | Event::InitialNote { name, .. } => name,
        Event::Label(label) => &label.uri,
    });
    let owners: HashSet<&str> = owners.collect();
    move |change| {
        owners.contains::<str>(match change {
            Change::Record { key, .. } => &key.author,
            Change::Account { did, .. } | Change::Resync { did, .. } => did,
            Change::Note { name, .. } => name,
            Change::Label(label) => &label.uri,
        })
    }
}

async fn load_accounts(
    store: &dyn Store,
    events: &[&Event],
) -> Result<HashMap<Did, Edit<Account>>> {
    let dids = events.iter().filter_map(|event| match event {
        Event::Record { key, .. } => Some(&key.author),
        Event::Account { did, .. } | Event::Resync { did, .. } | Event::Resynced { did, .. } => {
            Some(did)
        }
        _ => None,
    });
    let dids: Vec<Did> = dids.collect::<HashSet<_>>().into_iter().cloned().collect();
    let stored = store.accounts(&dids).await?;
    Ok(dids.into_iter().zip(stored.into_iter().map(Edit::of)).collect())
}

async fn load_records(store: &dyn Store, events: &[&Event]) -> Result<Records> {
    let (mut keys, mut records) = (
        Vec::with_capacity(events.len()),
        Records::with_capacity_and_hasher(events.len(), Default::default()),
    );
    for event in events {
        match event {
            Event::Record { key, .. } => keys.push(key.clone()),
            Event::Mute { actor, subject, .. } => {
                keys.push(RecordKey::of_direct_mute(actor.clone(), subject.clone()))
            }
            Event::ClearMutes { actor } => {
                let mutes = store.records_by(actor, &[Collection::DirectMute]).await?;
                records
                    .extend(mutes.into_iter().map(|(key, record)| (key, Edit::of(Some(record)))));
            }
            _ => {}
        }
    }
    let stored = store.records(&keys).await?;
    records.extend(keys.into_iter().zip(stored.into_iter().map(Edit::of)));
    Ok(records)
}

impl Workspace {
    fn resolve_accounts(&mut self, events: &[&Event]) {
        for event in events {
            match event {
                Event::Account { did, account } => self.merge_account(did, *account),
                Event::Resynced { did, resync } => {
                    self.merge_account(did, Account::with_floor(resync.rev))
                }
                _ => {}
            }
        }
    }

    fn merge_account(&mut self, did: &Did, account: Account) {
        let edit = self.accounts.get_mut(did).expect("every event's account is loaded");
        edit.new = edit.new.merge(account);
    }

    async fn resolve_resyncs(&mut self, store: &dyn Store, events: &[&Event]) -> Result<()> {
        for (index, event) in events.iter().enumerate() {
            match event {
                Event::Resync { did, resync } if self.accounts[did].new.needs(resync) => {
                    let is_authors = |event: &&Event| matches!(event, Event::Record { key, .. } if key.author == *did);
                    // Where the replacements will come by themselves and nothing is there to keep
                    // in force meanwhile, there is nothing to wait for.
                    let must_wait = resync.repair == Repair::Refetch
                        || events[..index].iter().any(is_authors)
                        || !store.records_by(did, &Collection::PUBLIC).await?.is_empty();
                    if must_wait {
                        self.resyncs.insert((did.clone(), resync.rev), (*resync, true));
                    } else {
                        self.merge_account(did, Account::with_floor(resync.rev));
                    }
                }
                Event::Resynced { did, resync } => {
                    self.resyncs.insert((did.clone(), resync.rev), (*resync, false));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Erases the stored records that a new deletion or floor voids.
    async fn sweep(&mut self, store: &dyn Store) -> Result<()> {
        let cutoffs = |account: &Account| (account.erased_before, account.floor);
        let swept =
            self.accounts.iter().filter(|(_, edit)| cutoffs(&edit.old) != cutoffs(&edit.new));
        let swept: Vec<_> = swept.map(|(did, edit)| (did.clone(), edit.old, edit.new)).collect();
        let reads: Vec<_> =
            swept.iter().map(|(did, ..)| store.records_by(did, &Collection::PUBLIC)).collect();
        let mut reads = stream::iter(reads).buffered(SWEEPS_IN_FLIGHT);
        for (_, old, new) in &swept {
            let stored = reads.next().await.transpose()?.unwrap_or_default();
            let time = if new.erased_before > old.erased_before {
                new.erased_before
            } else {
                new.floor.time()
            };
            for (key, record) in stored.into_iter().filter(|(_, record)| !new.admits(record)) {
                self.records.insert(key, Edit { old: Some(record), new: None, time });
            }
        }
        Ok(())
    }

    fn resolve_records(&mut self, events: &[&Event]) {
        let now = Micros::now();
        for event in events {
            match event {
                Event::Record { key, record } => {
                    // A row typed into a file has no revision, so no earlier resync speaks for it.
                    let is_admitted = !key.collection.is_public()
                        || record.rev == Rev::default()
                        || self.accounts[&key.author].new.admits(record);
                    let edit = self.records.get_mut(key).expect("every event's record is loaded");
                    if is_admitted && edit.new.as_ref().is_none_or(|held| record.supersedes(held)) {
                        let replaced = edit.new.replace(record.clone());
                        edit.time = record.seen;
                        if key.collection.is_public() && replaced != edit.old {
                            let passed = self.passed.entry(key.clone()).or_default();
                            passed.extend(replaced.filter(|_| passed.len() < MAX_PASSED_VERSIONS));
                        }
                    }
                }
                Event::Mute { actor, subject, scope } => {
                    let key = RecordKey::of_direct_mute(actor.clone(), subject.clone());
                    let body = scope.map(|scope| Body::mute(subject.clone(), scope));
                    let edit = self.records.get_mut(&key).expect("every event's record is loaded");
                    edit.time = now;
                    edit.new = body.map(|body| Record {
                        rev: Rev::default(),
                        seen: Micros::default(),
                        body: Some(body),
                    });
                }
                Event::ClearMutes { actor } => {
                    let is_cleared = |key: &RecordKey| {
                        key.collection == Collection::DirectMute && key.author == *actor
                    };
                    for (_, edit) in self.records.iter_mut().filter(|(key, _)| is_cleared(key)) {
                        (edit.new, edit.time) = (None, now);
                    }
                }
                _ => {}
            }
        }
    }

    async fn resolve_labels(&mut self, store: &dyn Store, events: &[&Event]) -> Result<()> {
        let mut offered: Vec<&Label> = events
            .iter()
            .filter_map(|event| match event {
                Event::Label(label) => Some(&**label),
                _ => None,
            })
            .collect();
        offered.sort_by_key(|label| label.key());
        let mut uris: Vec<_> = offered.iter().map(|label| label.uri.clone()).collect();
        uris.dedup();
        let stored = store.labels_on(&uris).await?.concat();
        let stored: HashMap<_, _> = stored.iter().map(|label| (label.key(), label)).collect();
        for versions in offered.chunk_by(|a, b| a.key() == b.key()) {
            let newest = versions.iter().fold(versions[0], |newest, label| {
                if label.supersedes(newest) { label } else { newest }
            });
            if stored.get(&newest.key()).is_none_or(|held| newest.supersedes(held)) {
                self.labels.push(newest.clone());
            }
        }
        Ok(())
    }

    async fn resolve_notes(&mut self, store: &dyn Store, events: &[&Event]) -> Result<()> {
        let has_initial = events.iter().any(|event| matches!(event, Event::InitialNote { .. }));
        let stored = if has_initial { store.notes().await? } else { BTreeMap::new() };
        for event in events {
            match event {
                Event::Note { name, note } => _ = self.notes.insert(name.clone(), note.clone()),
                Event::InitialNote { name, note } if !stored.contains_key(name) => {
                    self.notes.entry(name.clone()).or_insert_with(|| note.clone());
                }
                _ => {}
            }
        }
        if self
            .records
            .iter()
            .any(|(key, edit)| !key.collection.is_public() && edit.old != edit.new)
        {
            self.notes.insert(Note::MUTES.into(), Note::Mutes);
        }
        Ok(())
    }

    fn into_changes(mut self) -> Vec<Change> {
        let (mut changes, mut deletes) = (Vec::with_capacity(self.records.len() + 1), Vec::new());
        for (key, Edit { old, new, time }) in
            self.records.into_iter().filter(|(_, edit)| edit.old != edit.new)
        {
            let is_add = new.as_ref().is_some_and(|record| record.body.is_some());
            let passed = self.passed.remove(&key).unwrap_or_default();
            if is_add { &mut changes } else { &mut deletes }.push(Change::Record {
                key,
                old,
                passed,
                new,
                time,
            });
        }
        changes.append(&mut deletes);
        changes.extend(self.labels.into_iter().map(|label| Change::Label(Box::new(label))));
        let accounts = self.accounts.into_iter().filter(|(_, edit)| edit.old != edit.new);
        changes.extend(accounts.map(|(did, edit)| Change::Account { did, account: edit.new }));
        let resyncs = self.resyncs.into_iter();
        changes.extend(resyncs.map(|((did, _), (resync, pending))| Change::Resync {
            did,
            resync,
            pending,
        }));
        changes.extend(self.notes.into_iter().map(|(name, note)| Change::Note { name, note }));
        changes
    }
}
