//! Reads Jetstream v2's sealed archive, and then its socket up to the present.

mod cost;
mod crawl;
mod listing;
mod sift;

use std::{fmt, pin::pin, str::FromStr, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use backon::Retryable;
use bytes::Bytes;
pub use cost::Cost;
use crawl::Crawl;
use futures_util::{StreamExt, TryStreamExt, future::OptionFuture, stream, stream::BoxStream};
pub use listing::{Rebuilt, edition};
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;
use sift::{Kept, sift};
use tokio::sync::{Mutex, mpsc};
use tokio_util::io::StreamReader;

use super::download::{Download, Version};
use super::{
    Endpoint, Protocol,
    file::segment::Segment,
    socket::{self, Socket, Websockets},
    wire::{self, Decoded},
    xrpc::{self, Refusal, Remote},
};
use crate::{
    backoff,
    graph::{Collection, Edition, Event, Micros, Replacement},
};

const BLOCKS_IN_FLIGHT: usize = 8;
/// Failures in a row, without progress between them, after which the run gives up.
const ATTEMPTS: u32 = 6;
/// Nothing marks the end of a replay, and one that has stalled still answers pings. So this much
/// silence counts only if a second connection bears it out, and no later event is known.
const SILENCE: Duration = Duration::from_secs(3);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Plan {
    sealed_tip_seq: u64,
    planned_through_seq: u64,
    segments: Vec<PlannedSegment>,
    #[serde(skip)]
    quota: Option<cost::Quota>,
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

/// Where a reading goes on.
#[derive(Clone, Copy, Default)]
pub struct Place {
    /// Everything up to this sequence number has been handed over.
    pub seq: u64,
    is_in_crawl: bool,
}

impl Place {
    /// Somewhere in the part that the archive heard live.
    pub fn after(seq: u64) -> Self {
        Self { seq, is_in_crawl: false }
    }
}

const IN_CRAWL: &str = " of the crawl";

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.seq, if self.is_in_crawl { IN_CRAWL } else { "" })
    }
}

impl FromStr for Place {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(Self {
            seq: text.trim_end_matches(IN_CRAWL).parse()?,
            is_in_crawl: text.ends_with(IN_CRAWL),
        })
    }
}

/// The next events, and how far they lead.
pub struct Piece {
    pub decoded: Decoded,
    pub place: Place,
    /// The host's time for that event, if one has been read.
    pub time: Micros,
    /// Where the sealed archive ends.
    pub tip: u64,
}

struct Run<'a> {
    service: &'a Remote,
    edition: Option<Edition>,
    pieces: mpsc::Sender<Piece>,
    piece_events: usize,
    seq: u64,
    time: Micros,
    tip: u64,
    pending: Decoded,
    crawl: Crawl,
    /// Of the last resync read.
    last_resync: Option<Micros>,
}

async fn plan(service: &Remote, after: u64, tip: Option<u64>) -> Result<Plan> {
    let mut query =
        json!({"collections": Collection::STREAMED.map(Collection::nsid), "afterSeq": after});
    if let Some(tip) = tip {
        query["beforeSeq"] = json!(tip);
    }
    let request = service.request(Method::POST, "/xrpc/network.bsky.jetstream.planSnapshot");
    let planning = async {
        let reply = service.send(request.json(&query)).await?;
        Ok(Plan { quota: cost::Quota::of(reply.headers()), ..xrpc::json(reply).await? })
    };
    planning.await.map_err(with_advice).context("could not plan the backfill")
}

fn with_advice(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref().map(|refusal: &Refusal| refusal.status.as_u16()) {
        Some(401 | 403) => error.context("the archive wants a valid key: get one at https://bsky.network/account, and give it as BLOCKSIEVE_API_KEY or --api-key-file"),
        _ => error,
    }
}

/// How many events the archive has numbered, whatever their collections.
pub async fn length(service: &Remote) -> Result<u64> {
    Ok(plan(service, 0, None).await?.sealed_tip_seq)
}

/// Sends everything after a place to `pieces`, and waits out passing failures.
pub async fn read(
    service: &Remote,
    (Place { seq, is_in_crawl }, edition): (Place, Option<Edition>),
    piece_events: usize,
    pieces: mpsc::Sender<Piece>,
) -> Result<()> {
    let (time, pending) = (Micros::default(), Decoded::default());
    let crawl = if seq == 0 { Crawl::default() } else { Crawl::resumed(!is_in_crawl) };
    let run = Run {
        service,
        edition,
        pieces,
        piece_events,
        seq,
        time,
        tip: 0,
        pending,
        crawl,
        last_resync: None,
    };
    let (run, endpoint) =
        (Mutex::new(run), Endpoint::on(service.secret_url(), Protocol::JetstreamV2));
    // Planning again also recovers from a socket that no longer reaches back to the tip.
    let attempt = || async {
        let run = &mut *run.lock().await;
        let outcome =
            async { run.read_archive().await.and(Ok(&mut *run))?.catch_up(&endpoint).await };
        outcome.await.map_err(|error| (error, run.seq, run.pieces.is_closed()))
    };
    let (mut failures, mut reached) = (0, seq);
    attempt
        .retry(backoff::up_to(Duration::from_secs(30)))
        .when(|(error, seq, is_stopped)| {
            failures = if *seq > std::mem::replace(&mut reached, *seq) { 1 } else { failures + 1 };
            failures < ATTEMPTS && !error.is::<Refusal>() && !error.is::<Rebuilt>() && !is_stopped
        })
        .notify(|(error, ..), _| {
            tracing::warn!("the backfill was interrupted; going on: {error:#}")
        })
        .await
        .map_err(|(error, ..)| error)
}

impl Run<'_> {
    async fn read_archive(&mut self) -> Result<()> {
        let mut tip = None;
        loop {
            self.require_the_same_archive().await?;
            let plan = plan(self.service, self.seq, tip).await?;
            let (tip, before) = (*tip.get_or_insert(plan.sealed_tip_seq), self.seq);
            self.tip = tip;
            for segment in &plan.segments {
                self.read_segment(segment)
                    .await
                    .with_context(|| format!("segment {:.100}", segment.name))?;
            }
            self.seq = self.seq.max(plan.planned_through_seq);
            self.hand_over().await?;
            if self.seq >= tip {
                return self.require_the_same_archive().await;
            }
            ensure!(self.seq > before, "the archive's plan does not advance");
        }
    }

    /// In a rebuilt archive, our place is that of other events.
    async fn require_the_same_archive(&self) -> Result<()> {
        let Some(known) = &self.edition else { return Ok(()) };
        ensure!(edition(self.service).await?.is_some_and(|now| now.continues(known)), Rebuilt);
        Ok(())
    }

    async fn read_segment(&mut self, segment: &PlannedSegment) -> Result<()> {
        let (service, name) = (self.service, &segment.name);
        if segment.mode == "blocks" {
            let fetch = |index: u64| async move {
                let request = service.request(Method::GET, "/xrpc/network.bsky.jetstream.getBlock");
                let request =
                    request.query(&[("segment", name), ("blockIndex", &index.to_string())]);
                xrpc::body(service.send(request).await?).await
            };
            let ranges: Vec<_> =
                segment.blocks.iter().map(|range| range.first..=range.last).collect();
            let indexes = ranges.into_iter().flatten();
            self.read_blocks(stream::iter(indexes).map(fetch).buffered(BLOCKS_IN_FLIGHT).boxed())
                .await?;
        } else {
            let request = service.request(Method::GET, "/xrpc/network.bsky.jetstream.getSegment");
            let download =
                Download::begin(service, request.query(&[("name", name)]), Version::Tagged, 0);
            let bytes = download.await?.into_stream().boxed();
            let file = Segment::open(StreamReader::new(bytes)).await?;
            self.read_blocks(file.frames()).await?;
        }
        self.hand_over().await
    }

    async fn read_blocks(&mut self, frames: BoxStream<'_, Result<Bytes>>) -> Result<()> {
        let (after, is_in_crawl) = (self.seq, !self.crawl.is_over);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let sifting = frames
            .map(|frame| crate::blocking::blocking(move || sift(&frame?, after, is_in_crawl)));
        let mut blocks = sifting.buffered(2 * cores).boxed();
        while let Some(block) = blocks.try_next().await? {
            let Some(end) = block.end.filter(|&(seq, _)| seq > self.seq) else { continue };
            for kept in block.kept {
                match kept {
                    Kept::Turn(turn) => {
                        let begun = self.crawl.begins(&turn.row());
                        self.pending.events.extend(begun.into_iter().chain(self.crawl.next_end()));
                    }
                    Kept::Ours(event) => self.pending.add(event),
                }
            }
            (self.seq, self.time) = end;
            self.hand_over_if_full().await?;
        }
        Ok(())
    }

    /// The archive ends hours before the present, and a serving instance may have begun in between.
    /// So this reads on until it has passed an event that was live when it began.
    async fn catch_up(&mut self, endpoint: &Endpoint) -> Result<()> {
        self.crawl.is_over = true;
        let mut live = socket::connect(&Websockets, endpoint, None, CONNECT_TIMEOUT).await.ok();
        let mut goal = None;
        let mut silent_at = None;
        while !self.read_socket(endpoint, &mut live, &mut goal).await? {
            let is_borne_out = silent_at.replace(self.seq) == Some(self.seq);
            if is_borne_out {
                ensure!(goal.is_none_or(|goal| goal <= self.seq), "the stream stalled");
                break;
            }
        }
        self.hand_over().await
    }

    /// Returns whether the goal was reached, or else the socket fell silent.
    async fn read_socket(
        &mut self,
        endpoint: &Endpoint,
        live: &mut Option<Socket>,
        goal: &mut Option<u64>,
    ) -> Result<bool> {
        // From zero the socket would start at its oldest event, or refuse; either is right.
        let mut socket =
            socket::connect(&Websockets, endpoint, Some(self.seq), CONNECT_TIMEOUT).await?;
        let mut silence = pin!(tokio::time::sleep(SILENCE));
        // Not within a moment of a resync, whose replacement records may still be coming.
        while goal.is_none_or(|goal| self.seq < goal)
            || self.time < self.last_resync.unwrap_or_default().plus(SILENCE)
        {
            let message = tokio::select! {
                biased;
                Some(message) = OptionFuture::from(live.as_mut().map(StreamExt::next)) => {
                    let Some(Ok(message)) = message else {
                        *live = None;
                        continue;
                    };
                    *goal = wire::decode(Protocol::JetstreamV2, &message.into_data(), &mut Decoded::default()).cursor;
                    live.take_if(|_| goal.is_some());
                    continue;
                }
                message = socket.next() => message.context("the host closed the connection")??,
                () = &mut silence => return socket::confirm_alive(&mut socket, CONNECT_TIMEOUT).await.map(|()| false),
            };
            if !message.is_text() && !message.is_binary() {
                continue;
            }
            let mut decoded = Decoded::default();
            let envelope = wire::decode(Protocol::JetstreamV2, &message.into_data(), &mut decoded);
            if let Some(signal) = envelope.signal {
                bail!("the host sent {signal:?}");
            }
            if envelope.cursor.is_none_or(|seq| seq > self.seq) {
                if let Some(Event::Begin { .. }) = decoded.events.last() {
                    self.last_resync = envelope.time;
                }
                let events = decoded.events.into_iter();
                self.pending
                    .events
                    .extend(events.map(|event| event.replacing_by(Replacement::Archive)));
                self.pending.refused.append(&mut decoded.refused);
                self.seq = envelope.cursor.unwrap_or(self.seq);
                self.time = envelope.time.unwrap_or(self.time);
            }
            self.hand_over_if_full().await?;
            silence.set(tokio::time::sleep(SILENCE));
        }
        Ok(true)
    }

    async fn hand_over_if_full(&mut self) -> Result<()> {
        if self.pending.events.len() >= self.piece_events { self.hand_over().await } else { Ok(()) }
    }

    async fn hand_over(&mut self) -> Result<()> {
        let decoded = std::mem::take(&mut self.pending);
        let place = Place { seq: self.seq, is_in_crawl: !self.crawl.is_over };
        let piece = Piece { decoded, place, time: self.time, tip: self.tip };
        self.pieces.send(piece).await.map_err(|_| anyhow!("the backfill was stopped"))
    }
}
