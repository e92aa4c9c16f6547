//! Backfill from Jetstream v2: its sealed archive, and then its socket up to the present.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;
use tokio_util::io::StreamReader;

use super::Bookmark;
use crate::{
    backoff::Backoff,
    graph::{Collection, Event, Micros, Note, Progress, Repair},
    ingest::import::Tally,
    source::{
        Endpoint, Protocol, Sink,
        file::segment::{Segment, decode_block},
        socket,
        wire::{self, Decoded},
        xrpc::{self, Refusal, Service},
    },
};

const BLOCKS_IN_FLIGHT: usize = 8;
/// Failures in a row, without progress between them, after which the run gives up.
const ATTEMPTS: u32 = 6;
/// A socket that replays goes without pause, so this much silence means that we have caught up.
const CAUGHT_UP_AFTER: Duration = Duration::from_secs(3);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Plan {
    sealed_tip_seq: u64,
    planned_through_seq: u64,
    segments: Vec<PlannedSegment>,
}

#[derive(Deserialize)]
struct PlannedSegment {
    name: String,
    mode: String,
    #[serde(default)]
    blocks: Vec<BlockRange>,
}

#[derive(Deserialize)]
struct BlockRange {
    first: u64,
    last: u64,
}

struct Run<'a> {
    service: &'a Service,
    sink: &'a dyn Sink,
    bar: &'a ProgressBar,
    tally: &'a mut Tally,
    bookmark: Bookmark,
    /// Everything up to this sequence number is stored or in `pending`.
    seq: u64,
    time: Micros,
    pending: Decoded,
    /// Of the last resync read.
    last_resync: Option<Micros>,
}

pub async fn backfill(
    service: &Service,
    sink: &dyn Sink,
    bar: &ProgressBar,
    tally: &mut Tally,
) -> Result<()> {
    let bookmark = Bookmark::open(sink, service, "archive").await?;
    let seq = bookmark.place.parse().unwrap_or(0);
    let (time, pending) = (Micros::default(), Decoded::default());
    let mut run =
        Run { service, sink, bar, tally, bookmark, seq, time, pending, last_resync: None };
    let endpoint = Endpoint::on(service.url(), Protocol::JetstreamV2);

    let (mut failures, mut backoff) = (0, Backoff::up_to(Duration::from_secs(30)));
    loop {
        let before = run.seq;
        // Planning again also recovers from a socket that no longer reaches back to the tip.
        let outcome =
            async { run.read_archive().await.and(Ok(&mut run))?.read_socket(&endpoint).await };
        let Err(error) = outcome.await else { break };
        failures = if run.seq > before { 1 } else { failures + 1 };
        if failures == ATTEMPTS || error.is::<Refusal>() || error.is::<SinkFailed>() {
            return Err(error.context("the backfill stopped; the same command resumes it"));
        }
        bar.suspend(|| tracing::warn!("the backfill was interrupted; going on: {error:#}"));
        backoff.pause().await;
    }

    sink.settle(Repair::Archive, Micros(i64::MAX)).await?;
    // A stream that has never run starts where we stopped; one that has is already past it.
    let now = Micros::now();
    let time = if run.time == Micros::default() { now } else { run.time };
    let progress = Progress { cursor: Some(run.seq), time, updated: now, gaps: Vec::new() };
    let handover = Event::InitialNote { name: endpoint.note_name(), note: Note::Source(progress) };
    sink.commit(vec![handover, run.bookmark.finished(true)]).await
}

#[derive(Debug, thiserror::Error)]
#[error("could not store events")]
struct SinkFailed;

impl Run<'_> {
    async fn read_archive(&mut self) -> Result<()> {
        let mut tip = None;
        loop {
            let mut query = json!({"collections": Collection::STREAMED.map(Collection::nsid), "afterSeq": self.seq});
            if let Some(tip) = tip {
                query["beforeSeq"] = json!(tip);
            }
            let request =
                self.service.request(Method::POST, "/xrpc/network.bsky.jetstream.planSnapshot");
            let plan: Plan = self
                .service
                .json(request.json(&query))
                .await
                .context("could not plan the backfill")?;
            let (tip, before) = (*tip.get_or_insert(plan.sealed_tip_seq), self.seq);
            self.bar.set_length(tip);
            for segment in &plan.segments {
                self.read_segment(segment)
                    .await
                    .with_context(|| format!("segment {:.100}", segment.name))?;
            }
            self.seq = self.seq.max(plan.planned_through_seq);
            self.commit().await?;
            if self.seq >= tip {
                return Ok(());
            }
            ensure!(self.seq > before, "the archive's plan does not advance");
        }
    }

    async fn read_segment(&mut self, segment: &PlannedSegment) -> Result<()> {
        let (service, name) = (self.service, &segment.name);
        if segment.mode == "blocks" {
            let fetch = async |index: u64| {
                let request = service.request(Method::GET, "/xrpc/network.bsky.jetstream.getBlock");
                let request =
                    request.query(&[("segment", name), ("blockIndex", &index.to_string())]);
                xrpc::body(service.send(request).await?).await
            };
            let indexes = segment.blocks.iter().flat_map(|range| range.first..=range.last);
            let mut frames = stream::iter(indexes).map(fetch).buffered(BLOCKS_IN_FLIGHT);
            while let Some(frame) = frames.try_next().await? {
                self.read_block(&frame).await?;
            }
        } else {
            let request = service.request(Method::GET, "/xrpc/network.bsky.jetstream.getSegment");
            let body = service.send(request.query(&[("name", name)])).await?.bytes_stream();
            let mut file =
                Segment::open(StreamReader::new(body.map_err(std::io::Error::other))).await?;
            while let Some(frame) = file.next_frame().await? {
                self.read_block(&frame).await?;
            }
        }
        self.commit().await
    }

    async fn read_block(&mut self, frame: &[u8]) -> Result<()> {
        if let Some((seq, time)) = decode_block(frame, self.seq, &mut self.pending)? {
            (self.seq, self.time) = (self.seq.max(seq), time);
        }
        self.commit_if_full().await
    }

    /// The archive ends hours before the present, and a serving instance may have begun in
    /// between. So this reads on until it has passed the time at which it connected.
    async fn read_socket(&mut self, endpoint: &Endpoint) -> Result<()> {
        // From zero the socket would start at its oldest event, or refuse; either is right.
        let mut socket = socket::connect(endpoint, Some(self.seq), CONNECT_TIMEOUT).await?;
        let present = Micros::now();
        self.bar.set_message("catching up with the live stream");
        // Not within a moment of a resync, whose replacement records may still be coming.
        while self.time < present.max(self.last_resync.unwrap_or_default().plus(CAUGHT_UP_AFTER)) {
            let Ok(message) = tokio::time::timeout(CAUGHT_UP_AFTER, socket.next()).await else {
                socket::confirm_alive(&mut socket, CONNECT_TIMEOUT).await?;
                break;
            };
            let message = message.context("the host closed the connection")??;
            if !message.is_text() && !message.is_binary() {
                continue;
            }
            let envelope =
                wire::decode(Protocol::JetstreamV2, &message.into_data(), &mut self.pending);
            if let Some(signal) = envelope.signal {
                bail!("the host sent {signal:?}");
            }
            if let Some(Event::Resync { resync, .. }) = self.pending.events.last_mut() {
                resync.repair = Repair::Archive;
                self.last_resync = Some(resync.time);
            }
            self.seq = self.seq.max(envelope.cursor.unwrap_or(0));
            self.time = envelope.time.unwrap_or(self.time);
            self.commit_if_full().await?;
        }
        self.commit().await
    }

    async fn commit_if_full(&mut self) -> Result<()> {
        if self.pending.events.len() >= self.sink.batch_events() {
            self.commit().await
        } else {
            Ok(())
        }
    }

    async fn commit(&mut self) -> Result<()> {
        let Decoded { mut events, refused } = std::mem::take(&mut self.pending);
        refused.into_iter().for_each(|cause| self.tally.refuse(cause));
        let count = events.len() as u64;
        events.push(self.bookmark.at(self.seq));
        self.sink.commit(events).await.context(SinkFailed)?;
        self.tally.loaded += count;
        self.bar.set_position(self.seq);
        Ok(())
    }
}
