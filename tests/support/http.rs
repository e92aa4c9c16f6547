//! A loopback server that stands where a PDS, an archive or bsync would, on one port with a socket.

use std::sync::Arc;

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use http_body_util::BodyExt;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::Replay;

pub struct Call {
    /// The last part of the path, after any dot or slash: `getRepo`.
    pub method: String,
    pub query: std::collections::HashMap<String, String>,
    pub authorization: String,
    pub headers: hyper::HeaderMap,
    pub body: Value,
}

pub struct Upstream {
    pub url: String,
    _accepting: AbortOnDropHandle<()>,
}

impl Upstream {
    /// Websocket connections are passed on to `stream`.
    pub async fn new<R: IntoResponse>(
        stream: Option<&Replay>,
        answer: impl Fn(Call) -> R + Send + Sync + 'static,
    ) -> Self {
        Self::beside(stream.map(|stream| &*stream.url), answer).await
    }

    /// Likewise, to the socket at this URL.
    pub async fn beside<R: IntoResponse>(
        stream: Option<&str>,
        answer: impl Fn(Call) -> R + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let stream = stream.map(|url| url.split('/').nth(2).unwrap().to_owned());
        let answer: Answer = Arc::new(move |call| answer(call).into_response());
        let accepting = tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(converse(socket, stream.clone(), answer.clone()));
            }
        });
        Self { url, _accepting: AbortOnDropHandle::new(accepting) }
    }

    /// A directory that names this server for every account.
    pub async fn directory(&self) -> Self {
        let url = self.url.clone();
        Self::new(None, move |call| document(&call.method, &url)).await
    }

    /// A private directory where `plc(NAME)` has the handle `NAME.test`. But `thief` claims `a.test`,
    /// and there is no `nobody`.
    pub async fn handles() -> Self {
        Self::handles_on("http://127.0.0.1:1").await
    }

    /// The same, with every account on this server.
    pub async fn handles_on(server: &str) -> Self {
        let server = server.to_owned();
        Self::new(None, move |call| {
            if call.method == plc("nobody") {
                return Err(hyper::StatusCode::GONE);
            }
            let name = call
                .method
                .trim_start_matches("did:plc:")
                .trim_end_matches('7')
                .replace("thief", "a");
            Ok(axum::Json(match call.query.get("handle") {
                Some(handle) => serde_json::json!({"did": plc(handle.trim_end_matches(".test"))}),
                None => {
                    let mut document = document(&call.method, &server).0;
                    document["alsoKnownAs"] = serde_json::json!([format!("at://{name}.test")]);
                    document
                }
            }))
        })
        .await
    }

    pub fn socket(&self, path: &str) -> String {
        self.url.replace("http", "ws") + path
    }
}

pub fn document(did: &str, server: &str) -> axum::Json<Value> {
    let service = serde_json::json!({"id": "#atproto_pds", "type": "AtprotoPersonalDataServer", "serviceEndpoint": server});
    axum::Json(serde_json::json!({"id": did, "service": [service]}))
}

/// A `did:plc` that spells a short name.
pub fn plc(name: &str) -> String {
    format!("did:plc:{name:7<24}")
}

type Answer = Arc<dyn Fn(Call) -> Response<Body> + Send + Sync>;

async fn converse(
    mut socket: TcpStream,
    stream: Option<String>,
    answer: Answer,
) -> std::io::Result<()> {
    let mut start = [0; 100];
    let length = socket.peek(&mut start).await?;
    if let Some(stream) =
        stream.filter(|_| String::from_utf8_lossy(&start[..length]).contains("subscribe"))
    {
        return tokio::io::copy_bidirectional(&mut socket, &mut TcpStream::connect(stream).await?)
            .await
            .map(drop);
    }
    let answer = &answer;
    let service = service_fn(|request: hyper::Request<hyper::body::Incoming>| async move {
        let (head, body) = request.into_parts();
        let call = Call {
            method: head.uri.path().rsplit(['.', '/']).next().unwrap().into(),
            query: form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
                .into_owned()
                .collect(),
            authorization: head
                .headers
                .get("authorization")
                .map_or("", |value| value.to_str().unwrap())
                .into(),
            headers: head.headers.clone(),
            body: serde_json::from_slice(&body.collect().await?.to_bytes()).unwrap_or_default(),
        };
        Ok::<_, hyper::Error>(answer(call))
    });
    http1::Builder::new()
        .serve_connection(TokioIo::new(socket), service)
        .await
        .map_err(std::io::Error::other)
}
