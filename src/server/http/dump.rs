//! What `blocksieve dump --server` reads.

use axum::{body::Body, http::header, response::IntoResponse};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{Call, Reply};
use crate::{
    dump::{Line, public_graph},
    format::json::Spelt,
    source::file::export::write_line,
};

/// The public graph, for `blocksieve dump` to write as Parquet. It holds no mute. Its lines may change with any release.
#[utoipa::path(get, path = "/v1/dump", responses((status = 200, content_type = "application/jsonl", body = String)),
    security(("token" = ["investigate"])))]
pub async fn dump(Call { api, .. }: Call) -> Reply {
    let permit = api.permit_scan()?;
    let (opening, pages) =
        public_graph(api.ingest.recovery.clone()).await.map_err(crate::Error::from)?;
    let lines = stream::iter([Ok(Line::of(opening))])
        .chain(pages.map_ok(|events| Line::Events(events.spell())))
        .chain(stream::iter([Ok(Line::End {})]));
    let bytes = lines.map_ok(move |line| {
        let _held = &permit;
        let mut bytes = Vec::new();
        write_line(&mut bytes, &line);
        bytes
    });
    let headers = [(header::CONTENT_TYPE, "application/jsonl"), (header::CONNECTION, "close")];
    Ok((headers, Body::from_stream(bytes)).into_response())
}
