//! Serves a synthetic network as a Jetstream v1 websocket: its history, and then live events.

use std::time::Duration;

use anyhow::Result;
use futures_util::{SinkExt, StreamExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::tungstenite::{
    Message,
    handshake::server::{Request, Response},
};

use super::Network;
use crate::graph::Micros;

const LIVE_TICK: Duration = Duration::from_millis(50);

/// Without a cursor a client gets the whole history, not only the live tip.
pub async fn serve(listener: TcpListener, network: Network, live_per_second: u64) -> Result<()> {
    loop {
        let (socket, _) = listener.accept().await?;
        tokio::spawn(async move {
            if let Err(error) = converse(socket, network, live_per_second).await {
                tracing::debug!(%error, "a client of the synthetic stream left");
            }
        });
    }
}

async fn converse(socket: TcpStream, network: Network, live_per_second: u64) -> Result<()> {
    let mut cursor = 0;
    let read_cursor = |request: &Request, response: Response| {
        let mut query =
            form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        cursor = query
            .find(|(name, _)| name == "cursor")
            .and_then(|(_, value)| value.parse().ok())
            .unwrap_or(0);
        Ok(response)
    };
    let (mut sender, receiver) =
        tokio_tungstenite::accept_hdr_async(socket, read_cursor).await?.split();
    let sending = async {
        let first = network.event_at(cursor);
        for event in first..network.edges {
            sender.feed(Message::text(network.json(event))).await?;
            tokio::task::consume_budget().await;
        }
        let now = || network.event_at(Micros::now().0 as u64).max(network.edges);
        let mut next = if first >= network.edges { first } else { now() };
        loop {
            while live_per_second > 0 && next <= now() {
                sender.feed(Message::text(network.json(next))).await?;
                next += (1_000_000 / live_per_second).max(1);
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
