//! Finishes what a release up to 0.3.0 left half done. Its other rows are read as they are: see
//! [`crate::format::third`].

use std::sync::Arc;

use futures_util::TryStreamExt;

use super::{Entry, Result, Row, Store, StoreError, Table, scan_pages, scan_table};
use crate::{
    format::third,
    graph::{Change, Did, Micros, Note, Status, Sweep},
};

/// Few enough for the smallest log entry.
const CHANGES_AT_ONCE: usize = 100;

/// `resyncing` are the accounts that had a row in the table of resyncs. Nothing else may be writing.
/// It may be cut short and run again, and does nothing once it has ended.
pub async fn upgrade(store: &dyn Store, mut resyncing: Vec<Did>) -> Result<()> {
    // The last entry may have been logged and not applied.
    if let Some(entry) = store.settled_entry(store.head().await?.mark.position + 1).await? {
        store.apply(&[entry]).await?;
    }
    lift_own_takedowns(store).await?;
    let earlier = match store.notes().await?.get(Note::SWEEPS) {
        Some(Note::EarlierSweeps(note)) => third::Sweep::all(note)?,
        None if !resyncing.is_empty() => Vec::new(),
        _ => return Ok(()),
    };
    tracing::info!("finishing the resyncs and sweeps of an earlier release");
    resyncing.dedup();
    for dids in resyncing.chunks(CHANGES_AT_ONCE) {
        let mut changes = Vec::new();
        for (did, mut account) in dids.iter().cloned().zip(store.accounts(dids).await?) {
            if account.doubted.is_empty() {
                account.doubt_unasked();
                changes.push(Change::Account { did, account });
            }
        }
        log(store, changes).await?;
    }
    let mut sweeps = Vec::new();
    for sweep in earlier {
        let mut slow_until = sweep.slow_until;
        if sweep.is_unfinished() {
            remove_void_rows(store, &sweep).await?;
            slow_until = Micros::now().plus(Sweep::TOMBSTONE_LIFE);
        }
        sweeps.push(Sweep { did: sweep.did, voids: Vec::new(), slow_until });
    }
    log(store, vec![Change::Note { name: Note::SWEEPS.into(), note: Note::Sweeps(sweeps) }]).await
}

/// Those releases stored an AppView's own takedowns as statuses, which nothing would ever reverse. They
/// look like a host's. So in a store that may have come from an AppView, every takedown is lifted and
/// the account's server is asked.
async fn lift_own_takedowns(store: &dyn Store) -> Result<()> {
    let notes = store.notes().await?;
    let Some(note) = notes.get("backfill:declared") else { return Ok(()) };
    if notes.contains_key(Note::DECLARED) {
        return Ok(());
    }
    let mut pages = scan_table(store, Table::Accounts);
    while let Some(rows) = pages.try_next().await? {
        let mut changes = Vec::new();
        for row in rows {
            if let Row::Account(did, mut account) = row
                && account.status == Status::Takendown
            {
                account.status = Status::Active;
                account.doubt_unasked();
                changes.push(Change::Account { did, account });
            }
        }
        for changes in changes.chunks(CHANGES_AT_ONCE) {
            log(store, changes.into()).await?;
        }
    }
    log(store, vec![Change::Note { name: Note::DECLARED.into(), note: note.clone() }]).await
}

async fn remove_void_rows(store: &dyn Store, sweep: &third::Sweep) -> Result<()> {
    let mut pages = std::pin::pin!(scan_pages(|resume| store.scan_author(&sweep.did, resume)));
    while let Some(mut records) = pages.try_next().await? {
        records.retain(|(key, record)| sweep.covers(key, record));
        for records in records.chunks(CHANGES_AT_ONCE) {
            let remove = |(key, old)| Change::Record {
                key,
                old: Some(old),
                passed: Vec::new(),
                new: None,
                time: Micros::now(),
            };
            log(store, records.iter().cloned().map(remove).collect()).await?;
        }
    }
    Ok(())
}

async fn log(store: &dyn Store, changes: Vec<Change>) -> Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    let entry = Arc::new(Entry::after(&store.head().await?, store.now(), changes));
    if !store.append(&entry).await? {
        return Err(StoreError::Unusable(
            "something else is writing to the store; stop it, and upgrade again".into(),
        ));
    }
    store.apply(std::slice::from_ref(&entry)).await
}
