//! Accepts connections, within limits, and drains them on shutdown.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::http::header;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Api, routes::respond};

const DRAIN_DEADLINE: Duration = Duration::from_secs(10);
/// Bounds a request's line and headers.
const MAX_BUFFER_BYTES: usize = 128 << 10;
const BUSY: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\nretry-after: 1\r\n\
    content-type: application/json\r\n\r\n\
    {\"error\":\"Unavailable\",\"message\":\"too many connections; see --max-connections\"}";

#[derive(Clone, Copy)]
pub struct Limits {
    pub max_connections: usize,
    /// How long a client may take to send a request or read a reply, or may stay idle.
    pub client_timeout: Duration,
}

pub async fn serve(
    api: Arc<Api>,
    listener: TcpListener,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let connections = TaskTracker::new();
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((socket, _)) if connections.len() < api.limits.max_connections => {
                connections.spawn(converse(api.clone(), socket, stop.child_token()));
            }
            Ok((socket, _)) => _ = tokio::spawn(turn_away(socket)),
            Err(error) => {
                tracing::warn!(%error, "could not accept a connection");
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        }
    }
    drop(listener);
    connections.close();
    if tokio::time::timeout(DRAIN_DEADLINE, connections.wait()).await.is_err() {
        tracing::warn!("gave up waiting for {} connection(s)", connections.len());
    }
    Ok(())
}

async fn turn_away(mut socket: TcpStream) {
    let refusal = async {
        socket.write_all(BUSY).await?;
        socket.shutdown().await?;
        // Closing with the request unread would reset the connection and lose the reply.
        tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
    };
    let _ = tokio::time::timeout(Duration::from_millis(100), refusal).await;
}

async fn converse(api: Arc<Api>, socket: TcpStream, stop: CancellationToken) {
    let _ = socket.set_nodelay(true);
    // Odd while a request is being handled. One timer for the connection watches it, which is
    // cheaper than setting a timer for each request.
    let steps = &AtomicU64::new(0);
    let api = &*api;
    let service = service_fn(|request| async move {
        steps.fetch_add(1, Relaxed);
        let response = respond(api, request).await;
        // Lets every other ready request be worked out before any reply is sent. Replies then leave
        // in a burst, and a busy client is woken once for all of them rather than once for each.
        tokio::task::yield_now().await;
        // A streamed reply ends its connection, and may take as long as it needs.
        if !response.headers().contains_key(header::CONNECTION) {
            steps.fetch_add(1, Relaxed);
        }
        Ok::<_, Infallible>(response)
    });
    let stalled = async {
        let mut before = 0;
        loop {
            tokio::time::sleep(api.limits.client_timeout).await;
            let now = steps.load(Relaxed);
            if std::mem::replace(&mut before, now) == now && now.is_multiple_of(2) {
                return;
            }
        }
    };
    let mut builder = http1::Builder::new();
    builder.max_buf_size(MAX_BUFFER_BYTES).header_read_timeout(None).writev(false);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(socket), service));
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = stalled => return,
        () = stop.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}
