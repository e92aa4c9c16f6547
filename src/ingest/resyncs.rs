//! Ends the replacements whose sources mark no end: a stream's once enough of it has passed unbroken,
//! and an archive's once it is read.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::Result;
use futures_util::TryStreamExt;

use crate::{
    graph::{Account, Did, Event, Replacement},
    source::{Health, Sink, cursors},
    store::{self, Row, Scans, Table, scan_table},
};

/// Few, since each may erase many records.
pub const ENDS_PER_BATCH: usize = 128;

pub async fn ends_of_archives(store: &dyn Scans) -> store::Result<Vec<Event>> {
    let (mut ends, mut pages) = (Vec::new(), scan_table(store, Table::Accounts));
    while let Some(rows) = pages.try_next().await? {
        for row in rows {
            if let Row::Account(did, account) = row
                && let Some(replacement @ Replacement::Archive(..)) = account.replacement
            {
                ends.push(Event::End { did, replacement });
            }
        }
    }
    Ok(ends)
}

/// The accounts that the stream is replacing. There are some only where nothing can be asked.
pub struct Resyncs {
    stream: Arc<Health>,
    /// How much of the stream must pass before the replacements count as complete.
    pub grace: Duration,
    /// Each with how much of the stream had passed when it was first met.
    open: BTreeMap<Did, (Replacement, Duration)>,
}

impl Resyncs {
    pub fn new(stream: Arc<Health>, grace: Duration) -> Self {
        Self { stream, grace, open: BTreeMap::new() }
    }

    pub fn update(&mut self, did: &Did, account: &Account) {
        let Some(replacement @ Replacement::Stream(..)) = account.replacement else {
            self.open.remove(did);
            return;
        };
        if self.open.get(did).is_none_or(|(known, _)| *known != replacement) {
            self.open.insert(did.clone(), (replacement, self.stream.passed()));
        }
    }

    pub async fn end_those_due(&mut self, sink: &dyn Sink, in_doubt: u64) -> Result<()> {
        self.stream.pending_resyncs.store(self.open.len() as u64 + in_doubt, Relaxed);
        let passed = self.stream.passed();
        let due =
            Vec::from_iter(self.open.iter().filter(|(_, (_, met))| passed >= *met + self.grace));
        if due.is_empty() {
            return Ok(());
        }
        // Read after `passed`, so that they hold any gap in that much of the stream.
        let notes = sink.notes().await?;
        let to_event = |&(did, &(replacement, _)): &(&Did, &(Replacement, _))| match replacement {
            // Its replacements may have been in the gap.
            Replacement::Stream(_, time)
                if cursors::stream_gaps(&notes).any(|gap| gap.after >= time) =>
            {
                Event::Doubt { did: did.clone() }
            }
            _ => Event::End { did: did.clone(), replacement },
        };
        for due in due.chunks(ENDS_PER_BATCH) {
            sink.commit(due.iter().map(to_event).collect()).await?;
        }
        Ok(())
    }
}
