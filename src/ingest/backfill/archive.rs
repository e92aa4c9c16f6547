//! Backfill from Jetstream v2's archive.

use std::path::Path;

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use tokio::sync::mpsc;

use super::Start;
use crate::{
    graph::{Event, Micros, Note, Progress, Status},
    ingest::{Ingest, Tally, bulk},
    source::{
        Endpoint, Protocol, Sink,
        archive::{self, Piece},
        wire::Decoded,
        xrpc::Remote,
    },
};

/// An archive's numbers count every collection, and the network has about this many records of ours.
const MOST_RECORDS: u64 = 400_000_000;

pub struct Archive {
    pub service: Remote,
    pub checks_disk: bool,
    /// Whether its mute records count.
    pub has_mutes: bool,
}

impl Archive {
    /// Readies a store that this process has open: clears what 0.2.0 left, and checks the disk before a first load.
    pub async fn prepare(&self, ingest: &Ingest, data_dir: &Path, bar: &ProgressBar) -> Result<()> {
        bulk::abandon_archive(ingest, data_dir, bar).await?;
        let log = &ingest.recovery.log;
        let record_bytes = log.store().batch_sizes().local_record_bytes;
        let is_first =
            !crate::source::cursors::backfills(&log.notes().await?).any(|run| run.archive);
        if self.checks_disk && record_bytes > 0 && is_first {
            let records = archive::length(&self.service).await?.min(MOST_RECORDS);
            // Until the log is trimmed, it holds each record too.
            bulk::check_disk(data_dir, records, 2 * record_bytes * records)?;
        }
        Ok(())
    }
}

/// Reads the archive into `sink`, from its bookmark on.
pub async fn backfill(
    from: &Archive,
    sink: &dyn Sink,
    bar: &ProgressBar,
    tally: &mut Tally,
) -> Result<()> {
    loop {
        match read_once(from, sink, bar, tally).await {
            // The bookmark names the old one, so the next reading begins again.
            Err(error) if error.is::<archive::Rebuilt>() => {
                tokio::time::sleep(std::time::Duration::from_secs(1)).await
            }
            outcome => return outcome,
        }
    }
}

async fn read_once(
    Archive { service, has_mutes, .. }: &Archive,
    sink: &dyn Sink,
    bar: &ProgressBar,
    tally: &mut Tally,
) -> Result<()> {
    let Start { bookmark, after, edition } = Start::find(service, &sink.notes().await?).await?;
    if bookmark.place.is_empty() && after.seq > 0 {
        tracing::info!("the store is whole up to event {after}, so only what follows is read");
    }
    bookmark.announce();
    if bookmark.has_begun_again() {
        tracing::warn!(
            "the archive has been rebuilt since this backfill began, or cannot be shown to be the same, so it begins again"
        );
    }
    let cost = archive::Cost::of(service, after.seq).await?;
    bar.suspend(|| tracing::info!("about to read {cost}"));
    let reporting = async {
        let mut waits = service.waits();
        loop {
            let wait = waits
                .borrow_and_update()
                .map(|wait| format!("; waiting {wait:.0?} for its rate limit"));
            bar.set_message(format!("reading {cost}{}", wait.unwrap_or_default()));
            let _ = waits.changed().await;
        }
    };
    let (pieces, mut received) = mpsc::channel(1);
    let storing = async {
        let mut reached = (after.seq, Micros::default());
        while let Some(Piece { decoded, place, time, tip }) = received.recv().await {
            let (Decoded { mut events, refused, .. }, seq) = (decoded, place.seq);
            events.retain(|event| *has_mutes || !event.is_published_mute());
            refused.into_iter().for_each(|cause| tally.refuse(cause));
            let is_bracket = |event: &&Event| {
                matches!(event, Event::Begin { .. } | Event::End { .. } | Event::MaybeWhole { .. })
            };
            let count = (events.len() - events.iter().filter(is_bracket).count()) as u64;
            let is_inactive = |event: &&Event| matches!(event, Event::Status { status, .. } if *status != Status::Active);
            tally.inactive += events.iter().filter(is_inactive).count() as u64;
            events.push(bookmark.at(place));
            sink.commit(events).await.context("could not store events")?;
            tally.loaded += count;
            bar.set_length(tip.max(seq));
            bar.set_position(seq);
            reached = (seq, time);
        }
        Ok(reached)
    };
    let reading = archive::read(service, (after, edition), sink.batch_events(), pieces);
    let outcome = tokio::select! {
        outcome = async { tokio::try_join!(reading, storing) } => outcome,
        never = reporting => never,
    };
    let ((), (seq, time)) = outcome.context("the backfill stopped; the same command resumes it")?;

    sink.settle().await?;
    // A stream that has never run starts where we stopped.
    let now = Micros::now();
    let time = if time == Micros::default() { now } else { time };
    let progress = Progress { cursor: Some(seq), time, updated: now, ..Progress::default() };
    let name = Endpoint::on(service.url(), Protocol::JetstreamV2).note_name();
    let handover = Event::InitialNote { name, note: Note::Source(progress) };
    sink.commit(vec![handover, bookmark.finished(true, Some((seq, time)))]).await
}
