//! The one reconnecting websocket behind every stream.
//!
//! One batch is being stored while the next fills, which bounds memory. When both are full the
//! socket is left unread for a moment; if the store stays slow, reading goes on so that pings are
//! answered, but events are dropped and later asked for again.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::Result;
use async_trait::async_trait;
use backon::BackoffBuilder;
use futures_util::{SinkExt, Stream, StreamExt, future::OptionFuture};
use tokio::time::Instant;
use tokio_tungstenite::tungstenite::{self, Message, protocol::WebSocketConfig};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Endpoint, Health, Protocol, Resume, Sink,
    accounts::{Carried, Carriers, Host},
    intake::Intake,
    wire::{self, Signal},
};
use crate::{
    backoff,
    graph::{Did, Event, GapReason, Micros},
};

/// Messages over the protocol's limit but under this one are skipped without losing the connection.
const MAX_READ_BYTES: usize = 32 << 20;
/// Hosts want a pong within five seconds.
const LONGEST_UNREAD: Duration = Duration::from_secs(3);
/// A cursor with no events under it is stored this often, not for every irrelevant message.
const TICK: Duration = Duration::from_millis(250);
/// A quiet stream that has had nothing to send for this long is up to date.
const QUIET: Duration = Duration::from_secs(1);
/// Likewise if it was over a minute behind, when a pause in its replay is the likelier cause.
const QUIET_AFTER_REPLAY: Duration = Duration::from_secs(5);
const LONGEST_BACKOFF: Duration = Duration::from_secs(15);

pub trait Messages:
    Stream<Item = tungstenite::Result<Message>>
    + futures_util::Sink<Message, Error = tungstenite::Error>
{
}
impl<T> Messages for T where
    T: Stream<Item = tungstenite::Result<Message>>
        + futures_util::Sink<Message, Error = tungstenite::Error>
{
}

pub type Socket = Box<dyn Messages + Send + Unpin>;

/// Opens sockets: the network's, or a simulation's.
#[async_trait]
pub trait Dialer: Send + Sync {
    async fn dial(&self, endpoint: &Endpoint, cursor: Option<u64>) -> tungstenite::Result<Socket>;
}

pub struct Websockets;

#[async_trait]
impl Dialer for Websockets {
    async fn dial(&self, endpoint: &Endpoint, cursor: Option<u64>) -> tungstenite::Result<Socket> {
        let limit = Some(MAX_READ_BYTES);
        let config = WebSocketConfig::default().max_message_size(limit).max_frame_size(limit);
        let request = endpoint.request(cursor)?;
        Ok(Box::new(
            tokio_tungstenite::connect_async_with_config(request, Some(config), true).await?.0,
        ))
    }
}

pub async fn connect(
    dialer: &dyn Dialer,
    endpoint: &Endpoint,
    cursor: Option<u64>,
    timeout: Duration,
) -> tungstenite::Result<Socket> {
    tokio::time::timeout(timeout, dialer.dial(endpoint, cursor))
        .await
        .map_err(std::io::Error::from)?
}

/// Jetstream v2 refuses an old cursor before the upgrade.
pub fn is_cursor_too_old(error: &tungstenite::Error) -> bool {
    matches!(error, tungstenite::Error::Http(reply)
        if String::from_utf8_lossy(reply.body().as_deref().unwrap_or_default()).contains("CursorTooOld"))
}

/// Tells a host with nothing to send from a dead or stalled connection: only in the first case is
/// a pong the next thing to arrive.
pub async fn confirm_alive(socket: &mut Socket, timeout: Duration) -> Result<()> {
    socket.send(Message::Ping(Default::default())).await?;
    match tokio::time::timeout(timeout, socket.next()).await {
        Ok(Some(Ok(Message::Pong(_) | Message::Ping(_)))) => Ok(()),
        _ => anyhow::bail!("the stream stalled"),
    }
}

pub struct Consumer {
    endpoint: Endpoint,
    dialer: Arc<dyn Dialer>,
    resume: Resume,
    sink: Arc<dyn Sink>,
    health: Arc<Health>,
    /// Silence, pongs included, after which the connection counts as dead.
    timeout: Duration,
    intake: Intake,
    filling: Vec<Event>,
    /// Tap's ids for the events in `filling`.
    acks: Vec<u64>,
    storing: Option<AbortOnDropHandle<Result<Stored>>>,
    carriers: Option<Arc<Carriers>>,
    on_identity: Box<dyn Fn(&Did) + Send + Sync>,
    /// The time of the last event before a firehose's numbers jumped, until that has been looked into.
    jumped_after: Option<Micros>,
}

struct Stored {
    acks: Vec<u64>,
    passed: Duration,
    reached: Option<Micros>,
}

impl Consumer {
    pub fn new(
        endpoint: Endpoint,
        dialer: Arc<dyn Dialer>,
        resume: Resume,
        sink: Arc<dyn Sink>,
        health: Arc<Health>,
        timeout: Duration,
    ) -> Self {
        Self {
            endpoint,
            dialer,
            resume,
            sink,
            health,
            timeout,
            intake: Intake::default(),
            filling: Vec::new(),
            acks: Vec::new(),
            storing: None,
            carriers: None,
            on_identity: Box::new(|_| ()),
            jumped_after: None,
        }
    }

    /// Lets it tell a PDS from a relay.
    pub fn with_carriers(self, carriers: Arc<Carriers>) -> Self {
        Self { carriers: Some(carriers), ..self }
    }

    /// Has it tell of each account whose document may have changed.
    pub fn on_identity(self, tell: impl Fn(&Did) + Send + Sync + 'static) -> Self {
        Self { on_identity: Box::new(tell), ..self }
    }

    fn carried(&self) -> Arc<Carried> {
        self.carriers.as_ref().map_or_else(|| Carried::Everything.into(), |carriers| carriers.now())
    }

    /// Some PDSes drop or skip events with no sign but a jump in their numbers. Others leave holes
    /// that mean nothing, so the PDS is asked which accounts have changed since.
    fn take_jump(&mut self) -> Option<(Host, Micros)> {
        match &*self.carried() {
            Carried::Unknown => None,
            Carried::Pds(url) => {
                Some((self.carriers.as_ref()?.host(url), self.jumped_after.take()?))
            }
            _ => {
                self.jumped_after = None;
                None
            }
        }
    }

    /// Returns only if the sink gives up.
    pub async fn run(mut self) -> Result<()> {
        let mut pauses = backoff::up_to(LONGEST_BACKOFF).build();
        self.health.reach(self.resume.stored_until(), Duration::ZERO);
        if let Some(carriers) =
            self.carriers.as_ref().filter(|_| self.endpoint.protocol == Protocol::Firehose)
        {
            carriers.soon().await;
        }
        loop {
            // Before connecting too, since a first connection's starting point must be stored.
            while self.storing.is_some() || self.has_unstored() {
                self.store_if_free();
                if let Some(stored) = OptionFuture::from(self.storing.take()).await {
                    self.take_stock(stored??);
                }
            }
            let (cursor, began) = (self.resume.cursor(), Instant::now());
            let cause = match connect(&*self.dialer, &self.endpoint, cursor, self.timeout).await {
                Ok(socket) => {
                    tracing::info!(source = %self.endpoint, cursor, "connected");
                    self.intake
                        .connected(self.resume.time().filter(|_| self.resume.is_continued()));
                    self.resume.connected();
                    self.health.set_connected();
                    self.read(socket).await?
                }
                Err(error) if is_cursor_too_old(&error) => {
                    self.resume.refused(GapReason::CursorTooOld);
                    "the cursor is too old".into()
                }
                Err(error) => error.to_string(),
            };
            self.resume.disconnected();
            self.health.set_disconnected(Some(&cause));
            tracing::warn!(source = %self.endpoint, cause, "not connected; trying again");
            self.store_if_free();
            // A host that accepts and then drops us is no reason to come back sooner.
            if self.resume.cursor() > cursor || began.elapsed() > LONGEST_BACKOFF {
                pauses = backoff::up_to(LONGEST_BACKOFF).build();
            }
            tokio::time::sleep(pauses.next().unwrap_or(LONGEST_BACKOFF)).await;
        }
    }

    /// Reads until the connection ends, and says why it did.
    async fn read(&mut self, mut socket: Socket) -> Result<String> {
        let mut tick = tokio::time::interval(TICK);
        tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        // Counted in ticks, to keep the clock out of the loop.
        let (mut silent, mut quiet, mut unread) = (Duration::ZERO, Duration::ZERO, Duration::ZERO);
        let mut has_pinged = false;
        loop {
            let is_full = self.filling.len().max(self.acks.len()) >= self.sink.batch_events();
            let is_dropping = unread >= LONGEST_UNREAD;
            let mut replies = Vec::new();
            tokio::select! {
                message = socket.next(), if !is_full || is_dropping => {
                    (silent, has_pinged) = (Duration::ZERO, false);
                    match message {
                        Some(Ok(message @ (Message::Text(_) | Message::Binary(_)))) => {
                            quiet = Duration::ZERO;
                            if !is_dropping && let Some(cause) = self.take(&message.into_data()) {
                                return Ok(cause);
                            }
                        }
                        Some(Ok(Message::Close(_))) | None => return Ok("the host closed the connection".into()),
                        Some(Ok(_)) => {}
                        Some(Err(error)) => {
                            if matches!(error, tungstenite::Error::Capacity(_)) {
                                self.health.reject(&error.to_string());
                                self.resume.oversized();
                            }
                            return Ok(error.to_string());
                        }
                    }
                }
                Some(stored) = OptionFuture::from(self.storing.as_mut()) => {
                    self.storing = None;
                    let acks = self.take_stock(stored??);
                    if is_dropping {
                        return Ok("the store was too slow to keep up".into());
                    }
                    unread = Duration::ZERO;
                    replies.extend(acks.into_iter().map(|id| Message::text(wire::tap::ack(id))));
                }
                _ = tick.tick() => {
                    if is_full && !is_dropping { unread += TICK } else { silent += TICK }
                    if silent > self.timeout {
                        return Ok(format!("the host has been silent for {:?}", self.timeout));
                    }
                    if silent >= self.timeout / 3 && !std::mem::replace(&mut has_pinged, true) {
                        replies.push(Message::Ping(Default::default()));
                    }
                    if !is_full && !self.resume.tick() {
                        return Ok("the host does not have our last event".into());
                    }
                    if self.storing.is_none() && !self.has_unstored() && self.resume.is_in_place() {
                        quiet += TICK;
                        self.health.pass(TICK);
                        self.weigh_silence(quiet);
                    }
                    self.store_if_free();
                }
            }
            if !self.filling.is_empty() || !self.acks.is_empty() {
                self.store_if_free();
            }
            if !replies.is_empty() {
                let mut replies = futures_util::stream::iter(replies).map(Ok);
                if !matches!(
                    tokio::time::timeout(self.timeout, socket.send_all(&mut replies)).await,
                    Ok(Ok(()))
                ) {
                    return Ok("the host stopped reading".into());
                }
            }
        }
    }

    /// Returns the ids to acknowledge.
    fn take_stock(&self, Stored { acks, passed, reached }: Stored) -> Vec<u64> {
        self.health.pass(passed);
        self.health.reach(reached, Duration::ZERO);
        acks
    }

    /// A host that has stalled answers pings like one with nothing to send. So silence shows that a
    /// stream is current only where there may really be nothing.
    fn weigh_silence(&mut self, silence: Duration) {
        let was_current = self.resume.has_only_restarted()
            || self.health.lag().is_some_and(|lag| lag < Duration::from_secs(60));
        if silence < if was_current { QUIET } else { QUIET_AFTER_REPLAY } {
            return;
        }
        let is_quiet = self.endpoint.is_quiet || matches!(*self.carried(), Carried::Pds(_));
        self.health.is_quiet.store(is_quiet, Relaxed);
        if is_quiet {
            self.resume.forget_dates();
            self.health.reach(Some(Micros::now()), Duration::ZERO);
        }
    }

    /// Decodes one message into the batch. Returns a cause if the connection should end.
    fn take(&mut self, message: &[u8]) -> Option<String> {
        let (mut events, envelope) = self.intake.take(&self.endpoint, message, &self.health);
        self.acks.extend(envelope.ack);
        if let Some(did) = &envelope.identity {
            (self.on_identity)(did);
        }
        match envelope.signal {
            Some(Signal::OutdatedCursor) => self.resume.clamped(),
            Some(Signal::Error(name)) => {
                match &*name {
                    "FutureCursor" => self.resume.refused(GapReason::FutureCursor),
                    "OutdatedCursor" | "CursorTooOld" => {
                        self.resume.refused(GapReason::CursorTooOld)
                    }
                    _ => {}
                }
                return Some(format!("the host sent the error {name:.100}"));
            }
            None => {}
        }
        if let (Protocol::Firehose, Some(cursor), Some((last, time))) =
            (self.endpoint.protocol, envelope.cursor, self.resume.last_event())
            && cursor > last + 1
        {
            self.jumped_after.get_or_insert(time);
        }
        if !envelope.cursor.is_none_or(|cursor| self.resume.advance(cursor, envelope.time)) {
            // Its events are asked for again, in their place.
            return Some("the host does not know our cursor".into());
        }
        self.resume.hear(envelope.dated);
        self.filling.append(&mut events);
        None
    }

    fn has_unstored(&self) -> bool {
        !self.filling.is_empty() || !self.acks.is_empty() || self.resume.is_unsaved()
    }

    fn store_if_free(&mut self) {
        if self.storing.is_some() {
            return;
        }
        let jump = self.take_jump();
        if jump.is_none() && !self.has_unstored() {
            return;
        }
        let mut events = std::mem::take(&mut self.filling);
        let count = events.len() as u64;
        events.extend(self.resume.note());
        let (acks, passed) = (std::mem::take(&mut self.acks), self.resume.take_passed());
        let stored = Stored { acks, passed, reached: self.resume.dated() };
        let (sink, health) = (self.sink.clone(), self.health.clone());
        self.storing = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            // Before the cursor passes the jump.
            if let Some((pds, time)) = jump {
                sink.commit_all(doubts_after_jump(&pds, time).await).await?;
            }
            sink.commit(events).await?;
            health.events.fetch_add(count, Relaxed);
            Ok(stored)
        })));
    }
}

/// Asks until it is told. Meanwhile the stream stands still, and comes to count as behind.
async fn doubts_after_jump(pds: &Host, last_event: Micros) -> Vec<Event> {
    // A commit's revision is made a moment before its event is dated.
    let since = last_event.minus(Duration::from_secs(60));
    loop {
        match pds.accounts_changed_since(since).await {
            Ok(dids) => return dids.into_iter().map(|did| Event::Doubt { did }).collect(),
            Err(error) => tracing::warn!(
                "the PDS has skipped events, and does not list its accounts: {error:#}"
            ),
        }
        tokio::time::sleep(LONGEST_BACKOFF).await;
    }
}
