//! Accepts the AppView's connections, in either version of HTTP, from the allowed networks.

use std::{convert::Infallible, sync::Arc, time::Duration};

use hyper::{Request, Version, body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use tokio::{net::TcpListener, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    DataPlane,
    grpc::{Call, Reply},
};
use crate::server::{
    budget::receive,
    listener::{Listener, Socket},
};

const MAX_CALL_BYTES: usize = 16 << 20;
/// For a call that names no deadline of its own.
const LONGEST_CALL: Duration = Duration::from_secs(120);
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

pub async fn serve(
    plane: Arc<DataPlane>,
    listener: TcpListener,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let take = |socket, peer: Option<_>, open: &TaskTracker| {
        if peer.is_some_and(|peer| plane.admits(peer, open.len())) {
            open.spawn(converse(plane.clone(), socket, stop.child_token()));
        }
        std::future::ready(())
    };
    Listener::Tcp(listener).serve(&stop, take).await;
    Ok(())
}

async fn converse(plane: Arc<DataPlane>, socket: Socket, stop: CancellationToken) {
    let service = service_fn(move |request: Request<Incoming>| {
        let (plane, is_http_1) = (plane.clone(), request.version() != Version::HTTP_2);
        async move { Ok::<_, Infallible>(respond(&plane, request).await.into_response(is_http_1)) }
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(IDLE_TIMEOUT)
        .max_concurrent_streams(1024);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(socket), service));
    if stop.run_until_cancelled(&mut connection).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

async fn respond(plane: &DataPlane, request: Request<Incoming>) -> Reply {
    let (head, body) = request.into_parts();
    // A page in a local browser reaches loopback too, and there is no token to keep it out.
    if head.headers.contains_key("origin") || head.headers.contains_key("sec-fetch-mode") {
        return Reply::failure(
            Reply::UNAVAILABLE,
            "blocksieve: browsers may not call the data plane",
        );
    }
    let call = match timeout(LONGEST_CALL, receive(body, MAX_CALL_BYTES)).await {
        Ok(Ok((body, _))) => Call { head, body },
        Ok(Err(refusal)) => {
            return Reply::failure(Reply::RESOURCE_EXHAUSTED, &format!("blocksieve: {refusal}"));
        }
        Err(_) => {
            return Reply::failure(
                Reply::DEADLINE_EXCEEDED,
                "blocksieve: the call did not arrive in time",
            );
        }
    };
    let answered = timeout(call.timeout().unwrap_or(LONGEST_CALL), plane.answer(&call)).await;
    answered.unwrap_or_else(|_| {
        Reply::failure(Reply::DEADLINE_EXCEEDED, "blocksieve: the call's deadline has passed")
    })
}
