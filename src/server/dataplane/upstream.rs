//! Passes a call to the one data plane that the operator named.

use std::time::Duration;

use anyhow::Result;
use axum::http::{self, HeaderMap, HeaderValue, Uri, header, uri::Authority};
use bytes::Bytes;
use http_body_util::Full;
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};

use super::grpc::{Call, Reply};
use crate::server::budget::receive;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Node closes a connection after five idle seconds, and a call sent just then would be lost.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_REPLY_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Version {
    /// That of each call
    Same,
    #[value(name = "1.1")]
    One,
    #[value(name = "2")]
    Two,
}

pub struct Upstream {
    authority: Authority,
    version: Version,
    /// For HTTP/1.1 and for HTTP/2.
    clients: [Client<HttpConnector, Full<Bytes>>; 2],
}

/// These are about one connection, not the call.
fn strip_hop_headers(headers: &mut HeaderMap) {
    for name in [
        "connection",
        "keep-alive",
        "proxy-connection",
        "transfer-encoding",
        "trailer",
        "upgrade",
        "content-length",
        "host",
    ] {
        headers.remove(name);
    }
}

impl Upstream {
    pub fn new(authority: Authority, version: Version) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let client = |is_two| {
            let mut builder = Client::builder(TokioExecutor::new());
            builder
                .timer(TokioTimer::new())
                .pool_timer(TokioTimer::new())
                .pool_idle_timeout(IDLE_TIMEOUT);
            builder.http2_only(is_two).build(connector.clone())
        };
        Self { authority, version, clients: [false, true].map(client) }
    }

    /// With `to_be_read`, the reply is asked for without compression.
    pub async fn send(&self, call: &Call, to_be_read: bool) -> Result<Reply> {
        // Only the path is the caller's, whatever host it has named.
        let path = call.head.uri.path_and_query().map_or("/", |path| path.as_str());
        let mut request = http::Request::new(Full::new(call.body.clone()));
        *request.uri_mut() = Uri::builder()
            .scheme("http")
            .authority(self.authority.clone())
            .path_and_query(path)
            .build()?;
        (*request.method_mut(), *request.headers_mut()) =
            (call.head.method.clone(), call.head.headers.clone());
        strip_hop_headers(request.headers_mut());
        request.headers_mut().insert(header::TE, HeaderValue::from_static("trailers"));
        if to_be_read {
            request.headers_mut().remove("grpc-accept-encoding");
        }

        let is_two = self.version == Version::Two
            || self.version == Version::Same && call.head.version == http::Version::HTTP_2;
        let (mut head, body) =
            self.clients[usize::from(is_two)].request(request).await?.into_parts();
        let (body, trailers) = receive(body, MAX_REPLY_BYTES).await?;
        strip_hop_headers(&mut head.headers);
        Ok(Reply { status: head.status, headers: head.headers, trailers, body })
    }
}
