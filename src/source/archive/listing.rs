//! The archive's list of its segments, which is all that tells one build of it from another.

use anyhow::{Context, Result};
use reqwest::Method;
use serde::Deserialize;

use crate::{
    graph::{Edition, Micros},
    source::xrpc::{Refusal, Remote},
};

#[derive(Deserialize)]
pub struct Listing {
    pub cursor: Option<String>,
    pub segments: Vec<Listed>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Listed {
    pub name: String,
    pub size_bytes: u64,
    pub event_count: u64,
    checksum: String,
    min_witnessed_at: i64,
    max_witnessed_at: i64,
}

/// A host that lacks the call lists nothing. If it is our key that it refuses, the plan says so next.
pub async fn list(service: &Remote, limit: usize, cursor: Option<&str>) -> Result<Listing> {
    let request = service.request(Method::GET, "/xrpc/network.bsky.jetstream.listSegments");
    match service
        .json(request.query(&[("limit", Some(&*limit.to_string())), ("cursor", cursor)]))
        .await
    {
        Err(error)
            if error.is::<serde_json::Error>()
                || error
                    .downcast_ref()
                    .is_some_and(|refusal: &Refusal| refusal.status.is_client_error()) =>
        {
            Ok(Listing { cursor: None, segments: Vec::new() })
        }
        listing => listing.context("could not list the archive's segments"),
    }
}

/// `None` while it has sealed nothing.
pub async fn edition(service: &Remote) -> Result<Option<Edition>> {
    Ok(list(service, 1, None).await?.segments.into_iter().next().map(|first| Edition {
        checksum: first.checksum.chars().take(64).collect(),
        events: first.event_count,
        earliest: Micros(first.min_witnessed_at),
        latest: Micros(first.max_witnessed_at),
    }))
}

#[derive(Debug, thiserror::Error)]
#[error("the archive has been rebuilt")]
pub struct Rebuilt;
