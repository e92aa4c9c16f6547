//! Finishes what a release up to 0.3.0 left half done. Its other rows are read as they are: see
//! [`crate::format::third`].

use std::sync::Arc;

use futures_util::TryStreamExt;

use super::{Entry, Result, Store, StoreError, scan_pages};
use crate::{
    format::third,
    graph::{Change, Did, Micros, Note, Sweep},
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
