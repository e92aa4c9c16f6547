//! The stream by which the instances hear from the hosts, in each real protocol.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use async_trait::async_trait;
use blocksieve::unstable::source::{
    Endpoint, Protocol,
    socket::{Dialer, Socket},
};
use futures_util::{SinkExt, StreamExt};
use tokio::{io::DuplexStream, time::Instant};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{self, http::Response, protocol::Role},
};

use super::{
    hosts::Hosts,
    servers::Misbehaviour,
    truth::{ACCOUNTS, Step},
};
use crate::support::*;

const LEAST_TIME_CURSOR: u64 = 1_000_000_000_000_000;

/// Events go by their places in the log, from 0.
#[derive(Default)]
pub struct Wire {
    /// Raised to cut every socket.
    pub cuts: u64,
    pub is_down: bool,
    /// Events before this have left the replay window.
    pub oldest: usize,
    /// Nothing from here on is sent for now.
    pub held_from: Option<usize>,
    /// The next replay sends one event, then the newest, and is cut.
    pub skips_ahead: bool,
    pub ignores_acks: bool,
    /// For each account, what its server or the directory gets wrong, and until when.
    pub misbehaviour: [Option<(Misbehaviour, Instant)>; ACCOUNTS],
    /// Accounts do little, as at night.
    pub is_sleepy: bool,
    /// Tap's events that are not to be sent again.
    acked: BTreeSet<usize>,
}

#[derive(Clone)]
pub struct Network {
    hosts: Arc<Mutex<Hosts>>,
    wire: Arc<Mutex<Wire>>,
    pub protocol: Protocol,
}

impl Network {
    pub fn new(protocol: Protocol) -> Self {
        Self { hosts: Arc::new(Hosts::new(protocol).into()), wire: Arc::default(), protocol }
    }

    pub fn hosts(&self) -> MutexGuard<'_, Hosts> {
        self.hosts.lock().unwrap()
    }

    pub fn wire(&self) -> MutexGuard<'_, Wire> {
        self.wire.lock().unwrap()
    }

    pub fn endpoint(&self) -> Endpoint {
        format!("ws://simulated{}", self.protocol.path()).parse().unwrap()
    }

    /// How many events lie before a cursor.
    fn place_of(&self, cursor: u64) -> usize {
        let log = &self.hosts().log;
        match cursor {
            LEAST_TIME_CURSOR.. => {
                log.partition_point(|logged| logged.event["time_us"].as_u64() < Some(cursor))
            }
            _ => (cursor.saturating_sub(1) as usize).min(log.len()),
        }
    }

    /// How many events the store has acknowledged, by its cursor or to Tap, and the last one's step.
    pub fn reached_by(&self, cursor: Option<u64>) -> (usize, Step) {
        let count = match (self.protocol, cursor) {
            (Protocol::Tap, _) => {
                self.wire().acked.iter().zip(0..).take_while(|(acked, at)| *acked == at).count()
            }
            (_, cursor) => cursor.map_or(0, |cursor| self.place_of(cursor) + 1),
        };
        (
            count,
            count
                .checked_sub(1)
                .and_then(|last| Some(self.hosts().log.get(last)?.step))
                .unwrap_or(0),
        )
    }

    async fn message(&self, place: usize) -> Message {
        let (event, seq) = (self.hosts().log[place].event.clone(), place as u64 + 1);
        match self.protocol {
            Protocol::JetstreamV2 => as_v2(&event, seq).to_string().into(),
            Protocol::Firehose => as_frame(&event, seq).await.into(),
            Protocol::Tap if event["kind"] == "identity" => json!({"id": seq}).to_string().into(),
            Protocol::Tap => as_tap(&event, seq).to_string().into(),
            _ => event.to_string().into(),
        }
    }

    /// Sends the events of `first`, and then those from `next` on.
    async fn serve(
        self,
        mut socket: WebSocketStream<DuplexStream>,
        first: Vec<usize>,
        next: Option<usize>,
    ) -> Option<()> {
        let cuts = self.wire().cuts;
        for place in first {
            socket.send(self.message(place).await).await.ok()?;
        }
        let mut next = next?;
        while self.wire().cuts == cuts {
            let end = self.wire().held_from.unwrap_or(usize::MAX).min(self.hosts().log.len());
            if next < end {
                socket.send(self.message(next).await).await.ok()?;
                next += 1;
            // Reading answers pings too.
            } else if let Ok(received) =
                tokio::time::timeout(Duration::from_millis(100), socket.next()).await
            {
                let ack: Value =
                    serde_json::from_slice(&received?.ok()?.into_data()).unwrap_or_default();
                let wire = &mut *self.wire();
                wire.acked.extend(
                    ack["id"].as_u64().filter(|_| !wire.ignores_acks).map(|id| id as usize - 1),
                );
            }
        }
        None
    }

    /// What Tap sends again: its records in order, and its statuses in any.
    fn unacknowledged(&self) -> Vec<usize> {
        let (log, acked) = (&self.hosts().log, &self.wire().acked);
        let places = (0..log.len()).filter(|place| !acked.contains(place));
        let (mut statuses, records): (Vec<_>, Vec<_>) =
            places.partition(|&place| log[place].event["kind"] == "account");
        fastrand::shuffle(&mut statuses);
        [statuses, records].concat()
    }
}

#[async_trait]
impl Dialer for Network {
    async fn dial(&self, _: &Endpoint, cursor: Option<u64>) -> tungstenite::Result<Socket> {
        let (tip, oldest) = (self.hosts().log.len(), self.wire().oldest);
        let mut start = cursor.map_or(tip, |cursor| self.place_of(cursor));
        if self.wire().is_down {
            return Err(tungstenite::Error::ConnectionClosed);
        }
        self.hosts().note_a_connection();
        if start < oldest && matches!(cursor, Some(1..LEAST_TIME_CURSOR)) {
            let refusal =
                Response::builder().status(400).body(Some(br#"{"error":"CursorTooOld"}"#.into()));
            return Err(tungstenite::Error::Http(refusal.unwrap().into()));
        }
        // A firehose's cursor is exclusive.
        start = start.max(oldest)
            + usize::from(self.protocol == Protocol::Firehose && cursor > Some(0));
        let (first, next) = match self.protocol {
            Protocol::Tap => (self.unacknowledged(), Some(tip)),
            _ if std::mem::take(&mut self.wire().skips_ahead) => {
                self.hosts().tick();
                (vec![start, tip], None)
            }
            _ => (Vec::new(), Some(start)),
        };
        let (near, far) = tokio::io::duplex(1 << 16);
        tokio::spawn(self.clone().serve(
            WebSocketStream::from_raw_socket(far, Role::Server, None).await,
            first,
            next,
        ));
        Ok(Box::new(WebSocketStream::from_raw_socket(near, Role::Client, None).await))
    }
}
