//! Serves a synthetic network on one port, as Jetstream does. On v1's socket come its history and then
//! live events; v2 has the history as an archive, and only the live events on its socket.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use axum::{
    Json,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use http_body_util::{BodyExt, Limited};
use hyper::{Request, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::OnceCell};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, handshake::derive_accept_key, protocol::Role},
};

use super::{
    Network,
    archive::{Archive, BLOCK_ROWS},
    meter::Meter,
};
use crate::{blocking::blocking, graph::Micros};

const LIVE_TICK: Duration = Duration::from_millis(50);

struct Host {
    network: Network,
    /// The microseconds from one live event to the next, if there are any.
    live_step: Option<u64>,
    /// The number of the first live event on v2's socket.
    first_live: u64,
    archive: OnceCell<Arc<Archive>>,
    /// Each DID's number, for the directory.
    numbers: OnceCell<HashMap<String, u32>>,
    /// Given if the archive is to be like the hosted one.
    meter: Option<Meter>,
    /// Its blocks are then slow to make, and are kept.
    blocks: Mutex<HashMap<u64, Bytes>>,
}

pub async fn serve(
    listener: TcpListener,
    network: Network,
    live_per_second: u64,
    quota: Option<u64>,
) -> Result<()> {
    let live_step = 1_000_000u64.checked_div(live_per_second).map(|step| step.max(1));
    let host = Arc::new(Host {
        network,
        live_step,
        first_live: now(network),
        archive: OnceCell::new(),
        numbers: OnceCell::new(),
        meter: quota.map(Meter::new),
        blocks: Mutex::default(),
    });
    loop {
        let ((socket, _), host) = (listener.accept().await?, host.clone());
        let _ = socket.set_nodelay(true);
        let service = service_fn(move |request| {
            let (answering, quota) =
                (host.clone().answer(request), host.meter.as_ref().map(Meter::headers));
            async move {
                let mut reply = answering.await.unwrap_or_else(|error| {
                    (StatusCode::BAD_REQUEST, error.to_string()).into_response()
                });
                quota
                    .into_iter()
                    .flatten()
                    .for_each(|(name, value)| _ = reply.headers_mut().insert(name, value.into()));
                Ok::<_, Infallible>(reply)
            }
        });
        tokio::spawn(
            http1::Builder::new().serve_connection(TokioIo::new(socket), service).with_upgrades(),
        );
    }
}

fn now(network: Network) -> u64 {
    network.event_at(Micros::now().0 as u64).max(network.edges)
}

impl Host {
    async fn archive(&self) -> &Arc<Archive> {
        let (network, spread) = (self.network, if self.meter.is_some() { 50 } else { 1 });
        self.archive.get_or_init(|| blocking(move || Arc::new(Archive::new(network, spread)))).await
    }

    async fn block(&self, index: u64) -> Result<Bytes> {
        let blocks = || self.blocks.lock().expect("never held across a panic");
        if let Some(block) = blocks().get(&index) {
            return Ok(block.clone());
        }
        let archive = self.archive().await.clone();
        let block = Bytes::from(
            blocking(move || archive.block(index as usize)).await.context("no such block")?,
        );
        blocks().extend(self.meter.as_ref().map(|_| (index, block.clone())));
        Ok(block)
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response> {
        let number = |wanted: &str| {
            let mut query =
                form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
            query.find(|(name, _)| name == wanted).and_then(|(_, value)| value.parse::<u64>().ok())
        };
        match request.uri().path().rsplit('.').next() {
            // It is the network's directory too, where account 7 is user7.test.
            Some("resolveHandle") => {
                let handle = request
                    .uri()
                    .query()
                    .and_then(|query| query.strip_prefix("handle=user")?.strip_suffix(".test"));
                Ok(Json(
                    json!({"did": self.network.did(handle.context("no such handle")?.parse()?)}),
                )
                .into_response())
            }
            Some(path) if path.starts_with("/did:plc:") => {
                let everyone = async || {
                    self.network
                        .everyone()
                        .map(|account| (self.network.did(account), account))
                        .collect()
                };
                let number = self
                    .numbers
                    .get_or_init(everyone)
                    .await
                    .get(&path[1..])
                    .context("no such DID")?;
                Ok(Json(
                    json!({"id": path[1..], "alsoKnownAs": [format!("at://user{number}.test")]}),
                )
                .into_response())
            }
            Some("planSnapshot") => {
                let body = Limited::new(request.into_body(), 1 << 16)
                    .collect()
                    .await
                    .map_err(anyhow::Error::from_boxed)?;
                let after = serde_json::from_slice::<Value>(&body.to_bytes())?["afterSeq"]
                    .as_u64()
                    .unwrap_or(0);
                let (tip, rows) = (self.archive().await.tip(), BLOCK_ROWS as u64);
                let blocks = json!([{"first": after / rows, "last": tip.saturating_sub(1) / rows}]);
                let segments = Vec::from_iter(
                    (after < tip)
                        .then(|| json!({"name": "crawl", "mode": "blocks", "blocks": blocks})),
                );
                Ok(Json(
                    json!({"sealedTipSeq": tip, "plannedThroughSeq": tip, "segments": segments}),
                )
                .into_response())
            }
            Some("listSegments") => {
                let (archive, checksum) = (
                    self.archive().await,
                    format!("{:016x}", self.network.seed ^ self.network.edges << 16),
                );
                let (tip, crawled) = (archive.tip(), archive.crawled().0);
                let segment = json!({"name": "crawl", "checksum": checksum, "eventCount": tip, "sizeBytes": archive.bytes(),
        "minWitnessedAt": crawled + 1, "maxWitnessedAt": crawled + tip as i64});
                Ok(Json(json!({"segments": [segment]})).into_response())
            }
            Some("getBlock") => {
                let index = number("blockIndex").context("no blockIndex")?;
                let block = self.block(index).await?;
                // The quota is charged on the redirect.
                Ok(
                    match self
                        .meter
                        .as_ref()
                        .filter(|_| number("signed").is_none())
                        .map(|meter| meter.charge(block.len()))
                    {
                        None => block.into_response(),
                        Some(Ok(())) => axum::response::Redirect::temporary(&format!(
                            "/cdn.getBlock?blockIndex={index}&signed=1"
                        ))
                        .into_response(),
                        Some(Err(seconds)) => {
                            (StatusCode::TOO_MANY_REQUESTS, [(header::RETRY_AFTER, seconds)])
                                .into_response()
                        }
                    },
                )
            }
            method => {
                let (is_v2, cursor) = (method == Some("subscribeEvents"), number("cursor"));
                let key =
                    request.headers().get(header::SEC_WEBSOCKET_KEY).context("not a websocket")?;
                let headers = [
                    (header::SEC_WEBSOCKET_ACCEPT, derive_accept_key(key.as_bytes())),
                    (header::CONNECTION, "upgrade".into()),
                    (header::UPGRADE, "websocket".into()),
                ];
                let protocol = request.headers().get(header::SEC_WEBSOCKET_PROTOCOL).cloned();
                tokio::spawn(async move {
                    if let Err(error) = self.stream(request, is_v2, cursor).await {
                        tracing::debug!(%error, "a client of the synthetic stream left");
                    }
                });
                let mut reply = (StatusCode::SWITCHING_PROTOCOLS, headers).into_response();
                reply
                    .headers_mut()
                    .extend(protocol.map(|protocol| (header::SEC_WEBSOCKET_PROTOCOL, protocol)));
                Ok(reply)
            }
        }
    }

    /// Without a cursor a v1 client gets the whole history, not only the live tip.
    async fn stream(
        &self,
        request: Request<Incoming>,
        is_v2: bool,
        cursor: Option<u64>,
    ) -> Result<()> {
        let socket = TokioIo::new(hyper::upgrade::on(request).await?);
        let (mut sender, receiver) =
            WebSocketStream::from_raw_socket(socket, Role::Server, None).await.split();
        let (network, step) = (self.network, self.live_step.unwrap_or(1));
        let first_seq = if is_v2 { self.archive().await.tip() + 1 } else { 0 };
        let first = match cursor {
            _ if !is_v2 => network.event_at(cursor.unwrap_or(0)),
            // The first events that are due after this.
            None => self.first_live + (now(network) - self.first_live).next_multiple_of(step),
            Some(seq) if seq < 1 << 48 => self.first_live + seq.saturating_sub(first_seq) * step,
            Some(time) => {
                self.first_live
                    + network.event_at(time).saturating_sub(self.first_live).next_multiple_of(step)
            }
        };
        let sending = async {
            for event in first..network.edges {
                sender.feed(Message::text(network.json(event))).await?;
                tokio::task::consume_budget().await;
            }
            let mut next = if first >= network.edges { first } else { now(network) };
            loop {
                while self.live_step.is_some() && next <= now(network) {
                    let json = network.json(next);
                    let seq = || first_seq + (next - self.first_live) / step;
                    sender
                        .feed(Message::text(if is_v2 { as_v2(&json, seq())? } else { json }))
                        .await?;
                    next += step;
                }
                sender.flush().await?;
                tokio::time::sleep(LIVE_TICK).await;
            }
        };
        tokio::select! {
            failed = sending => failed,
            // Reading is what answers pings.
            _ = receiver.count() => Ok(()),
        }
    }
}

fn as_v2(v1: &str, seq: u64) -> Result<String> {
    let event: Value = serde_json::from_str(v1)?;
    let kind = event["kind"].as_str().unwrap_or_default();
    let mut payload =
        if kind == "commit" { event[kind].clone() } else { json!({kind: event[kind]}) };
    payload["$type"] = json!(format!("network.bsky.jetstream.subscribeEvents#{kind}"));
    (payload["seq"], payload["did"]) = (json!(seq), event["did"].clone());
    payload["time"] = json!(Micros(event["time_us"].as_i64().unwrap_or_default()).to_string());
    Ok(json!({"$type": "message", "payload": payload}).to_string())
}
