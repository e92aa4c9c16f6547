//! Receives a request's body, within limits on its size, its time, and the memory of all bodies.

use std::time::Duration;

use axum::{
    body::{Body, HttpBody},
    http::StatusCode,
};
use bytes::Bytes;
use http_body_util::BodyExt;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::error::ApiError;

/// Every request may have this much, so that large ones cannot crowd out the usual pages.
const FREE_BYTES: usize = 64 << 10;
/// What all bodies together may take beyond that.
const SHARED_BYTES: usize = 128 << 20;

static SHARED: Semaphore = Semaphore::const_new(SHARED_BYTES);

/// Gives its share of memory back when it is dropped.
struct Charged {
    bytes: Vec<u8>,
    share: SemaphorePermit<'static>,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub async fn read_body(body: Body, max_bytes: usize, timeout: Duration) -> Result<Bytes, ApiError> {
    let receiving = async {
        match body.size_hint().exact() {
            Some(length) if length > max_bytes as u64 => Err(too_large(max_bytes)),
            // Spares the usual page a copy.
            Some(length) if length <= FREE_BYTES as u64 => {
                Ok(body.collect().await.map_err(broken)?.to_bytes())
            }
            _ => read_charged(body, max_bytes).await,
        }
    };
    tokio::time::timeout(timeout, receiving).await.unwrap_or_else(|_| {
        let cause = format!("the body did not arrive within {timeout:?}");
        Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, "RequestTimeout", cause))
    })
}

/// Charges for bytes as they arrive, so that merely announcing a length reserves nothing.
async fn read_charged(mut body: Body, max_bytes: usize) -> Result<Bytes, ApiError> {
    let take = |bytes: usize| {
        SHARED.try_acquire_many(bytes as u32).map_err(|_| {
            let limit = SHARED_BYTES >> 20;
            ApiError::unavailable(format!("over {limit} MiB of large bodies are in flight"))
        })
    };
    let mut held = Charged { bytes: Vec::new(), share: take(0)? };
    while let Some(frame) = body.frame().await {
        let data = frame.map_err(broken)?.into_data().unwrap_or_default();
        let length = held.bytes.len() + data.len();
        if length > max_bytes {
            return Err(too_large(max_bytes));
        }
        held.share.merge(take(length.saturating_sub(FREE_BYTES) - held.share.num_permits())?);
        held.bytes.extend_from_slice(&data);
    }
    Ok(Bytes::from_owner(held))
}

fn too_large(max_bytes: usize) -> ApiError {
    ApiError::too_large(format_args!("{} MiB for a body", max_bytes >> 20))
}

fn broken(error: axum::Error) -> ApiError {
    ApiError::invalid("body", error)
}
