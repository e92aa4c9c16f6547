//! gRPC's framing of a unary call. `tonic` speaks only HTTP/2, and would decode what we pass on unread.

use std::convert::Infallible;

use axum::http::{HeaderMap, HeaderValue, StatusCode, header, request};
use bytes::Bytes;
use futures_util::stream;
use http_body_util::StreamBody;
use hyper::body::Frame;
use prost::{
    Message,
    encoding::{DecodeContext, decode_key, skip_field},
};

use crate::server::budget::Share;

const STATUS: &str = "grpc-status";

pub struct Call {
    pub head: request::Parts,
    pub body: Bytes,
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub trailers: Option<HeaderMap>,
}

/// What a pair or a relationship takes once it is decoded and answered, however few bytes it came in.
const FIELD_BYTES: usize = 320;

/// The one message of a body, unless it is compressed, malformed, or has more than `most` fields.
/// Those are counted and charged to `share` before anything is decoded.
fn message<T: Message + Default>(
    headers: &HeaderMap,
    body: &Bytes,
    most: usize,
    share: &mut Share,
) -> Option<T> {
    let is_protobuf = matches!(
        headers.get(header::CONTENT_TYPE)?.as_bytes(),
        b"application/grpc" | b"application/grpc+proto"
    );
    let (&[0, ref length @ ..], mut rest) = body.split_first_chunk::<5>()? else { return None };
    if !is_protobuf || u32::from_be_bytes(*length) as usize != rest.len() {
        return None;
    }
    let mut fields = 0;
    while !rest.is_empty() && fields <= most {
        let (tag, kind) = decode_key(&mut rest).ok()?;
        skip_field(kind, tag, &mut rest, DecodeContext::default()).ok()?;
        fields += 1;
    }
    (fields <= most).then(|| share.grow_to(body.len() + fields * FIELD_BYTES))?.ok()?;
    T::decode(body.slice(5..)).ok()
}

pub fn framed(message: &impl Message, share: Share) -> Bytes {
    let mut body = Vec::with_capacity(5 + message.encoded_len());
    body.push(0);
    body.extend((message.encoded_len() as u32).to_be_bytes());
    message.encode(&mut body).expect("a vector grows");
    share.holding(body)
}

impl Call {
    pub fn message<T: Message + Default>(&self, most: usize, share: &mut Share) -> Option<T> {
        message(&self.head.headers, &self.body, most, share)
    }

    /// How long its caller will wait, if it says.
    pub fn timeout(&self) -> Option<std::time::Duration> {
        let text = self.head.headers.get("grpc-timeout")?.to_str().ok()?;
        let (number, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
        let nanos = [("H", 3600e9), ("M", 60e9), ("S", 1e9), ("m", 1e6), ("u", 1e3), ("n", 1.0)]
            .into_iter()
            .find(|known| known.0 == unit)?
            .1;
        Some(std::time::Duration::from_nanos(
            (f64::from(number.parse::<u32>().ok()?) * nanos) as u64,
        ))
    }
}

impl Reply {
    pub const DEADLINE_EXCEEDED: u16 = 4;
    pub const RESOURCE_EXHAUSTED: u16 = 8;
    pub const UNAVAILABLE: u16 = 14;

    fn new(body: Bytes, code: u16) -> Self {
        let headers = HeaderMap::from_iter([(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/grpc+proto"),
        )]);
        let trailers =
            HeaderMap::from_iter([(header::HeaderName::from_static(STATUS), code.into())]);
        Self { status: StatusCode::OK, headers, body, trailers: Some(trailers) }
    }

    /// It keeps the call's share of memory until it is sent.
    pub fn of(message: &impl Message, share: Share) -> Self {
        Self::new(framed(message, share), 0)
    }

    pub fn failure(code: u16, cause: &str) -> Self {
        let mut reply = Self::new(Bytes::new(), code);
        const ESCAPED: percent_encoding::AsciiSet = percent_encoding::CONTROLS.add(b'%');
        let cause = percent_encoding::utf8_percent_encode(cause, &ESCAPED).to_string();
        reply.trailers.get_or_insert_default().extend(
            HeaderValue::try_from(cause)
                .ok()
                .map(|cause| (header::HeaderName::from_static("grpc-message"), cause)),
        );
        reply
    }

    pub fn is_success(&self) -> bool {
        self.trailers
            .iter()
            .chain([&self.headers])
            .find_map(|fields| fields.get(STATUS))
            .is_some_and(|code| code == "0")
    }

    pub fn message<T: Message + Default>(&self, most: usize, share: &mut Share) -> Option<T> {
        message(&self.headers, &self.body, most, share).filter(|_| self.is_success())
    }

    pub fn into_response(mut self, is_http_1: bool) -> hyper::Response<axum::body::Body> {
        // HTTP/1.1 sends only the trailers that were announced.
        for name in self.trailers.iter().flat_map(HeaderMap::keys).filter(|_| is_http_1) {
            self.headers.append(header::TRAILER, name.clone().into());
        }
        let body = match self.trailers {
            None => axum::body::Body::from(self.body),
            Some(trailers) => {
                let frames = (!self.body.is_empty())
                    .then(|| Frame::data(self.body))
                    .into_iter()
                    .chain([Frame::trailers(trailers)]);
                axum::body::Body::new(StreamBody::new(stream::iter(
                    frames.map(Ok::<_, Infallible>),
                )))
            }
        };
        let mut response = hyper::Response::new(body);
        (*response.status_mut(), *response.headers_mut()) = (self.status, self.headers);
        response
    }
}
