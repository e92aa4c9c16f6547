//! Websocket servers on loopback: one that a test drives by hand, and one that replays a log.

use std::sync::{Arc, Mutex};

use blocksieve::unstable::graph::Micros;
use futures_util::{SinkExt, StreamExt};
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::watch,
};
pub use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::handshake::server::{Request, Response},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Instance, Site, as_v2, timed};

pub const V1: &str = "/subscribe";
pub const V2: &str = "/xrpc/network.bsky.jetstream.subscribeEvents";
pub const FIREHOSE: &str = "/xrpc/com.atproto.sync.subscribeRepos";
pub const TAP: &str = "/channel";

const LEAST_TIME: u64 = 1_000_000_000_000_000;

pub struct Host {
    pub listener: TcpListener,
    pub url: String,
}

pub struct Connection<S = TcpStream> {
    pub socket: WebSocketStream<S>,
    pub query: Vec<(String, String)>,
}

impl Host {
    pub async fn new(path: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        Self { url: format!("ws://{}{path}", listener.local_addr().unwrap()), listener }
    }

    pub async fn accept_tcp(&self) -> TcpStream {
        let accepted =
            tokio::time::timeout(std::time::Duration::from_secs(90), self.listener.accept()).await;
        accepted.expect("nobody connected").unwrap().0
    }

    /// Passes over plain requests, such as those that ask what kind of host this is.
    pub async fn accept(&self) -> Connection {
        loop {
            if let Some(connection) = Connection::upgrade(self.accept_tcp().await).await {
                return connection;
            }
        }
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    pub async fn upgrade(stream: S) -> Option<Self> {
        let mut query = Vec::new();
        let read_query = |request: &Request, response: Response| {
            query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes())
                .into_owned()
                .collect();
            Ok(response)
        };
        let socket = tokio_tungstenite::accept_hdr_async(stream, read_query).await.ok()?;
        Some(Self { socket, query })
    }

    pub fn cursor(&self) -> Option<u64> {
        self.query
            .iter()
            .find(|(name, _)| name == "cursor")
            .map(|(_, value)| value.parse().unwrap())
    }

    pub async fn send(&mut self, message: impl Into<Message>) {
        self.socket.send(message.into()).await.unwrap();
    }

    /// Sends an event as Jetstream v1, and returns its cursor.
    pub async fn send_v1(&mut self, event: Value) -> u64 {
        let event = timed(event);
        self.send(event.to_string()).await;
        event["time_us"].as_u64().unwrap()
    }
}

/// Serves a growing log to any number of clients, each from its cursor, inclusive.
pub struct Replay {
    pub url: String,
    log: watch::Sender<Vec<(u64, Message)>>,
    connections: Arc<Mutex<Vec<AbortOnDropHandle<Option<()>>>>>,
    _accepting: AbortOnDropHandle<()>,
}

impl Replay {
    pub async fn new(path: &str) -> Self {
        let Host { listener, url } = Host::new(path).await;
        let (log, connections) = (watch::Sender::new(Vec::new()), Arc::<Mutex<Vec<_>>>::default());
        let (reader, open) = (log.subscribe(), connections.clone());
        let accepting = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                open.lock()
                    .unwrap()
                    .push(AbortOnDropHandle::new(tokio::spawn(replay(stream, reader.clone()))));
            }
        });
        Self { url, log, connections, _accepting: AbortOnDropHandle::new(accepting) }
    }

    pub fn push(&self, cursor: u64, message: impl Into<Message>) {
        self.log.send_modify(|log| log.push((cursor, message.into())));
    }

    /// Adds events in this stream's Jetstream version, and returns the last cursor.
    pub fn extend(&self, events: impl IntoIterator<Item = Value>) -> u64 {
        for event in events.into_iter().map(timed) {
            match self.url.ends_with(V2) {
                true => self.push(self.cursor() + 1, as_v2(&event, self.cursor() + 1).to_string()),
                false => self.push(event["time_us"].as_u64().unwrap(), event.to_string()),
            }
        }
        self.cursor()
    }

    pub fn cursor(&self) -> u64 {
        self.log.borrow().last().map_or(0, |last| last.0)
    }

    /// Loses all but the first `kept` events, so that later ones take their numbers.
    pub fn crash(&self, kept: usize) {
        self.drop_connections();
        self.log.send_modify(|log| log.truncate(kept));
    }

    pub fn flags(&self) -> [&str; 4] {
        ["--stream", &self.url, "--cursor", "0"]
    }

    pub fn drop_connections(&self) {
        self.connections.lock().unwrap().clear();
    }
}

async fn replay(stream: TcpStream, mut log: watch::Receiver<Vec<(u64, Message)>>) -> Option<()> {
    let mut connection = Connection::upgrade(stream).await?;
    let is_before = |(own, message): &(u64, Message)| match connection.cursor() {
        // Jetstream v2, asked by time.
        Some(time @ LEAST_TIME..) if *own < LEAST_TIME => {
            let frame: Value =
                serde_json::from_slice(&message.clone().into_data()).unwrap_or_default();
            frame["payload"]["time"]
                .as_str()
                .is_some_and(|own| own.parse::<Micros>().unwrap().0 < time as i64)
        }
        cursor => cursor.is_none_or(|cursor| *own < cursor),
    };
    let mut sent = log.borrow().partition_point(is_before);
    loop {
        let messages = log.borrow_and_update().get(sent..)?.to_vec();
        sent += messages.len();
        connection
            .socket
            .send_all(&mut futures_util::stream::iter(messages).map(|entry| Ok(entry.1)))
            .await
            .ok()?;
        tokio::select! {
            changed = log.changed() => { changed.ok()?; }
            // Reading answers pings.
            received = connection.socket.next() => { received?.ok()?; }
        }
    }
}

/// An instance and the stream that it follows.
pub struct Scene {
    pub instance: Instance,
    pub stream: Replay,
}

impl Scene {
    pub async fn new(site: &Site, path: &str, flags: &[&str]) -> Self {
        let stream = Replay::new(path).await;
        Self { instance: site.serve(&[&stream.flags(), flags].concat()).await, stream }
    }

    /// Sends events and waits until they are stored.
    pub async fn play(&self, events: impl IntoIterator<Item = Value>) {
        self.instance.reached(self.stream.extend(events)).await;
    }
}

impl std::ops::Deref for Scene {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        &self.instance
    }
}
