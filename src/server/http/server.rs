//! Accepts connections, within limits, and drains them on shutdown.

use std::{collections::VecDeque, convert::Infallible, sync::Arc, time::Duration};

use axum::{body::Body, http::header, response::IntoResponse};
use futures_util::{FutureExt, future::OptionFuture};
use hyper::{Request, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{io::AsyncWriteExt, task::JoinHandle, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Api,
    error::ApiError,
    routes::Routes,
    watched::{Activity, Watched},
};
use crate::server::listener::{Listener, Socket};

/// Beyond the limit, for probes. The oldest makes room for a new one, so idlers cannot fill them.
pub const SPARE_CONNECTIONS: usize = 32;
const PROBES: [&str; 3] = ["/healthz", "/readyz", "/metrics"];
const SPARE_DEADLINE: Duration = Duration::from_secs(2);
/// How long a client may go on sending a body that has been refused.
const LINGER: Duration = Duration::from_secs(5);
/// Bounds a request's line and headers.
const MAX_BUFFER_BYTES: usize = 128 << 10;

pub async fn serve(
    api: Arc<Api>,
    listener: Listener,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let (limits, routes) = (api.limits, Arc::new(Routes::new(api)));
    let mut spares = VecDeque::<JoinHandle<_>>::new();
    let take = |socket, _, open: &TaskTracker| {
        let mut evicted = None;
        if open.len() < limits.max_connections {
            open.spawn(converse(routes.clone(), socket, limits.client_timeout, stop.child_token()));
        } else {
            spares.retain(|spare| !spare.is_finished());
            if spares.len() == SPARE_CONNECTIONS {
                evicted = spares.pop_front().inspect(JoinHandle::abort);
            }
            spares.push_back(tokio::spawn(timeout(
                SPARE_DEADLINE,
                serve_a_probe(routes.clone(), socket),
            )));
        }
        // Its descriptor must be free before the next is taken.
        OptionFuture::from(evicted).map(drop)
    };
    listener.serve(&stop, take).await;
    Ok(())
}

fn builder() -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder.max_buf_size(MAX_BUFFER_BYTES).header_read_timeout(None).writev(false);
    builder
}

async fn serve_a_probe(routes: Arc<Routes>, mut socket: Socket) {
    let routes = &*routes;
    let service = service_fn(|request: Request<Incoming>| async move {
        Ok::<_, Infallible>(match PROBES.contains(&request.uri().path()) {
            true => routes.respond(request.map(Body::new)).await,
            false => {
                ApiError::unavailable("too many connections; see --max-connections").into_response()
            }
        })
    });
    let _ = builder().keep_alive(false).serve_connection(TokioIo::new(&mut socket), service).await;
    linger(socket).await;
}

async fn converse(
    routes: Arc<Routes>,
    mut socket: Socket,
    client_timeout: Duration,
    stop: CancellationToken,
) {
    let (routes, activity) = (&*routes, &Activity::default());
    let service = service_fn(|request: Request<Incoming>| async move {
        activity.set_working(true);
        let response = routes.respond(request.map(Body::new)).await;
        // Lets every other ready request be worked out before any reply is sent. Replies then leave
        // in a burst, and a busy client is woken once for all of them rather than once for each.
        tokio::task::yield_now().await;
        // A streamed reply ends its connection, and is being worked on until then.
        activity.set_working(response.headers().contains_key(header::CONNECTION));
        Ok::<_, Infallible>(response)
    });
    {
        let connection =
            builder().serve_connection(TokioIo::new(Watched(&mut socket, activity)), service);
        let (mut connection, mut stalled) =
            (std::pin::pin!(connection), std::pin::pin!(activity.stalled(client_timeout)));
        tokio::select! {
            biased;
            _ = &mut connection => {}
            () = &mut stalled => return,
            () = stop.cancelled() => {
                connection.as_mut().graceful_shutdown();
                return drop(connection.await);
            }
        }
    }
    stop.run_until_cancelled(linger(socket)).await;
}

/// Closing with part of a request unread would reset the connection, and lose the reply.
async fn linger(mut socket: Socket) {
    let _ = socket.shutdown().await;
    let _ = timeout(LINGER, tokio::io::copy(&mut socket, &mut tokio::io::sink())).await;
}
