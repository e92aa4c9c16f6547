//! Receives a request's body, within limits on its size, its time, and the memory of all bodies.

use std::time::Duration;

use axum::{body::Body, http::StatusCode};
use bytes::Bytes;

use super::error::ApiError;
use crate::server::budget::{Refusal, receive};

pub async fn read_body(body: Body, max_bytes: usize, timeout: Duration) -> Result<Bytes, ApiError> {
    let received = tokio::time::timeout(timeout, receive(body, max_bytes)).await.map_err(|_| {
        let cause = format!("the body did not arrive within {timeout:?}");
        ApiError::new(StatusCode::REQUEST_TIMEOUT, "RequestTimeout", cause)
    })?;
    received.map(|(bytes, _)| bytes).map_err(|refusal| match refusal {
        Refusal::TooLarge(limit) => {
            ApiError::too_large(format_args!("{} MiB for a body", limit >> 20))
        }
        Refusal::Crowded => ApiError::unavailable(refusal),
        Refusal::Broken(cause) => ApiError::invalid("body", cause),
    })
}
