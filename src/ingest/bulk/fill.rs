//! Resolves the sorted events with no reads, and writes their rows to a fenced, empty store. The gate
//! is built in the same pass.

use anyhow::Result;
use futures_util::future::OptionFuture;
use indicatif::ProgressBar;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    claim::Claim,
    progress,
    spool::{Accounts, Spool},
};
use crate::{
    blocking::blocking,
    chaos::crash_point,
    gate::{Found, GateOptions, Hasher, Scanned, View},
    graph::{Change, Notes},
    ingest::{drops::Cause, resolve},
    store::{Nodes, Patience, Staged, Store, StoreError, UNSYNCED_SPAN, retry},
};

/// Few enough for a batch to stay in the processor's cache.
const BATCH_EVENTS: usize = 2048;
/// Passes in a row that may fail with nothing more stored.
const ATTEMPTS: u32 = 10;

/// `input` is a hash of all that was read, for a source that each run reads from its start.
pub async fn fill(
    spool: &Spool,
    claim: &Claim,
    input: Option<u64>,
    gate: Option<&GateOptions>,
    bar: &ProgressBar,
) -> Result<Option<View>> {
    if let Some(input) = input
        && claim.has_other_rows(input).await?
    {
        tracing::warn!("the input has changed since this load began, so it begins again");
        spool.note_stored(0).await?;
        claim.store().clear().await?;
    }
    claim.begin_writing(input).await?;
    let (store, mut failures) = (&**claim.store(), 0);
    let (notes, scanned, dropped) = loop {
        let before = spool.stored();
        match pass(spool, store, gate, bar).await {
            Err(error) if matches!(error.downcast_ref(), Some(StoreError::Unavailable(_))) => {
                failures = if spool.stored() > before { 1 } else { failures + 1 };
                anyhow::ensure!(failures < ATTEMPTS, error);
                tracing::warn!("going back to the load's last checkpoint: {error:#}");
            }
            outcome => break outcome?,
        }
    };
    claim.drops.count(&dropped);
    crash_point("before-lift");
    let lifted = claim.finish(&notes).await?;
    let hasher = Hasher { seed: store.identity().hash_seed };
    Ok(lifted.zip(scanned).map(|(mark, scanned)| scanned.into_view(hasher, mark)))
}

/// The part of a pass that needs only the processor.
struct Resolver {
    accounts: Accounts,
    notes: Notes,
    found: Option<Found>,
    dropped: Vec<Cause>,
    stage: fn(Vec<Change>) -> Staged,
}

impl Resolver {
    /// `None` at the end.
    fn next(&mut self, enough: usize) -> Result<Option<Staged>> {
        let events = self.accounts.next(enough)?;
        if events.is_empty() {
            return Ok(None);
        }
        let resolve::Resolved { mut changes, dropped, .. } =
            resolve::from_nothing(&events, crate::graph::Micros::now());
        self.dropped.extend(dropped);
        while let Some(Change::Note { name, note }) =
            changes.pop_if(|last| matches!(last, Change::Note { .. }))
        {
            self.notes.insert(name, note);
        }
        self.found.iter_mut().try_for_each(|found| found.add_changes(&changes))?;
        Ok(Some((self.stage)(changes)))
    }
}

/// Writes what lies after the checkpoint, and returns once all of it is durable.
async fn pass(
    spool: &Spool,
    store: &dyn Store,
    gate: Option<&GateOptions>,
    bar: &ProgressBar,
) -> Result<(Notes, Option<Scanned>, Vec<Cause>)> {
    progress::begin(bar, "writing", spool.events());
    let hasher = Hasher { seed: store.identity().hash_seed };
    let found = gate.map(|_| Found::new(hasher, spool.folder.clone()));
    let (nodes, mut filling) =
        (retry(Patience::LONG, || store.nodes()).await?, store.filling(&spool.folder));
    let mut resolver = Resolver {
        accounts: spool.accounts()?,
        notes: spool.own_notes(),
        found,
        dropped: Vec::new(),
        stage: filling.stager(),
    };
    let enough = BATCH_EVENTS.min(store.batch_sizes().batch_events);

    // Rows that are written, and when they will have been synced.
    let (mut syncing, mut unwritten) = (None, None);
    loop {
        let written = resolver.accounts.passed;
        let resolving = blocking(move || (resolver.next(enough), resolver));
        let writing = OptionFuture::from(unwritten.take().map(|changes| filling.write(changes)));
        let (next, outcome);
        ((next, resolver), outcome) = tokio::join!(resolving, writing);
        outcome.transpose()?;
        crash_point("mid-load");
        bar.set_position(written);
        let Some(changes) = next? else { break };
        unwritten = (resolver.accounts.passed > spool.stored()).then_some(changes);

        if let Some((events, _)) = syncing.take_if(|(_, due)| *due <= Instant::now()) {
            check_no_restart(store, &nodes).await?;
            spool.note_stored(events).await?;
        }
        if filling.is_gradual() && written > spool.stored() {
            syncing.get_or_insert((written, Instant::now() + UNSYNCED_SPAN));
        }
    }

    progress::begin(bar, "finishing the indexes and the gate", 0);
    let (synced, Resolver { notes, found, dropped, .. }) =
        (filling.is_gradual().then(|| Instant::now() + UNSYNCED_SPAN), resolver);
    let gate = found.zip(gate.cloned());
    let assembling =
        blocking(move || gate.map(|(found, options)| found.assemble(&options, false)).transpose());
    let (scanned, finished) = tokio::join!(assembling, filling.finish());
    finished?;
    if let Some(synced) = synced {
        tracing::info!(
            "the rows are written; waiting {UNSYNCED_SPAN:?} for the servers to sync them"
        );
        sleep_until(synced).await;
        check_no_restart(store, &nodes).await?;
    }
    Ok((notes, scanned?, dropped))
}

/// No log stands behind these rows, so a server that crashed has lost some for good.
async fn check_no_restart(store: &dyn Store, before: &Nodes) -> Result<()> {
    // A busy server may miss one survey.
    for _ in 0..5 {
        let now = retry(Patience::LONG, || store.nodes()).await?;
        if before.iter().all(|(name, start)| now.get(name) == Some(start))
            && now.len() == before.len()
        {
            return Ok(());
        }
        sleep(std::time::Duration::from_secs(1)).await;
    }
    Err(StoreError::Unavailable("a server has come or gone, and may have lost rows".into()).into())
}
