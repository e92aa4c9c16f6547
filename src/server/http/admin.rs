//! What operators and the `--server` commands call.

use axum::{Json, body::Body, http::header, response::IntoResponse};
use futures_util::StreamExt;
use serde_json::json;

use super::{Call, Reply, access::Scope, body::read_body, error::ApiError, request::parse_json};
use crate::{
    format::json::Spelt,
    graph::Event,
    ingest::{self, LocalSink, Origin},
    source::Sink,
};

const MAX_BODY_BYTES: usize = 64 << 20;

/// Rebuilds this instance's gate and counts from the store, seals the gate and saves the snapshot.
#[utoipa::path(post, path = "/v1/admin/rebuild", responses((status = 200, body = Object)),
    security(("token" = ["admin"])))]
pub async fn rebuild(Call { api, .. }: Call) -> Reply {
    api.holdings.gate.rebuild().await.map_err(ApiError::unavailable)?;
    if let Some(counts) = &api.counts
        && !counts.recount().await
    {
        return Err(ApiError::unavailable(
            "the gate was rebuilt, but the counts could not be; see the log",
        ));
    }
    Ok(Json(
        json!({"position": api.holdings.mirror.position(), "filter": api.holdings.gate.size()}),
    )
    .into_response())
}

/// Stores events, given as an array of an export's lines.
#[utoipa::path(post, path = "/v1/admin/events",  request_body = Vec<Object>, responses((status = 200, body = Object)),
    security(("token" = ["admin"])))]
pub async fn events(Call { api, body, .. }: Call) -> Reply {
    let body = read_body(body, MAX_BODY_BYTES, api.limits.client_timeout).await?;
    let events = Vec::<Event>::from_form(parse_json(&body)?);
    events
        .iter()
        .try_for_each(Event::validate)
        .map_err(|cause| ApiError::invalid("body", cause))?;
    let stored = api.ingest.enqueue(events.into(), None, Origin::Elsewhere).await?;
    Ok(Json(json!({"position": stored.position, "dropped": stored.dropped})).into_response())
}

/// The stored cursors, gaps and backfill bookmarks.
#[utoipa::path(get, path = "/v1/admin/notes", responses((status = 200, body = Object)),
    security(("token" = ["admin"])))]
pub async fn notes(Call { api, .. }: Call) -> Reply {
    Ok(Json(api.ingest.recovery.log.notes().await?.spell()).into_response())
}

/// Finishes the resyncs whose replacement records a backfill has now supplied.
#[utoipa::path(post, path = "/v1/admin/settle", responses((status = 200, body = Object)),
    security(("token" = ["admin"])))]
pub async fn settle(Call { api, .. }: Call) -> Reply {
    LocalSink::of(api.ingest.clone()).settle().await.map_err(ApiError::unavailable)?;
    Ok(Json(json!({})).into_response())
}

/// Everything in the store, mutes included, so the `mutes` scope is needed too.
#[utoipa::path(get, path = "/v1/admin/export", responses((status = 200, content_type = "application/jsonl", body = String)),
    security(("token" = ["admin"])))]
pub async fn export(Call { api, grants, .. }: Call) -> Reply {
    grants.require(Scope::Mutes)?;
    let headers = [(header::CONTENT_TYPE, "application/jsonl"), (header::CONNECTION, "close")];
    let permit = api.permit_scan()?;
    let pages = ingest::export::export(api.ingest.recovery.clone()).await?;
    Ok((headers, Body::from_stream(pages.inspect(move |_| _ = &permit))).into_response())
}
