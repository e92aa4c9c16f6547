//! Who blocks whom, and how many.

use axum::{Json, response::IntoResponse};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    Api, Reply, Request,
    access::{Grants, Scope},
    error::ApiError,
    request::Query,
};
use crate::{graph::Did, store::Direction};

#[derive(Serialize, ToSchema)]
struct Blocks<'a> {
    #[schema(inline)]
    blocks: Vec<Block<'a>>,
    /// Absent on the last page.
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<&'a str>,
}

#[derive(Serialize, ToSchema)]
struct Block<'a> {
    actor: &'a str,
    subject: &'a str,
    /// The first of the pair's records.
    uri: String,
}

/// The accounts that `actor` blocks directly, or that block `subject`, each once. The second needs
/// the `investigate` scope.
#[utoipa::path(get, path = "/v1/blocks",
    params(("actor" = Option<String>, Query), ("subject" = Option<String>, Query),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000), ("cursor" = Option<String>, Query)),
    responses((status = 200, body = inline(Blocks))))]
pub async fn blocks(api: &Api, request: &Request, grants: Grants) -> Reply {
    let query = Query::of(request.uri());
    let (did, direction) = match (query.optional::<Did>("actor")?, query.optional("subject")?) {
        (Some(actor), None) => (actor, Direction::Outgoing),
        (None, Some(subject)) => {
            grants.require(Scope::Investigate).map(|()| (subject, Direction::Incoming))?
        }
        _ => return Err(ApiError::invalid("actor", "give either actor or subject")),
    };
    let after = query.optional::<Did>("cursor")?;
    let limit = query.limit("limit", 100, 1000)?;
    let listing = api
        .lookup
        .list_blocks(&did, direction, after.as_deref().unwrap_or_default(), limit)
        .await?;
    let blocks = listing.blocks.iter().map(|link| Block {
        actor: &link.edge.source,
        subject: &link.edge.target,
        uri: link.uri().unwrap_or_default(),
    });
    Ok(Json(Blocks { blocks: blocks.collect(), cursor: listing.cursor.as_deref() }).into_response())
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct BlockCounts {
    blocking: u64,
    blocked_by: u64,
    /// Always true: about one count in a thousand includes another account's.
    approximate: bool,
}

/// How many accounts `did` blocks directly, and how many block it. Needs `--counts`.
#[utoipa::path(get, path = "/v1/counts", params(("did" = String, Query)), responses((status = 200, body = inline(BlockCounts))))]
pub async fn counts(api: &Api, request: &Request) -> Reply {
    let counts = api.counts.as_ref().ok_or_else(|| ApiError::turned_off("counts", "--counts"))?;
    let did: Did = Query::of(request.uri()).required("did")?;
    let counted = counts.of(&did, api.gate.position()).await;
    let (blocking, blocked_by) =
        counted.ok_or_else(|| ApiError::unavailable("the store is still being counted"))?;
    Ok(Json(BlockCounts { blocking, blocked_by, approximate: true }).into_response())
}
