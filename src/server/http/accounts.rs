//! Accounts that will soon be asked about.

use axum::{Json, response::IntoResponse};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Call, Reply,
    body::read_body,
    page_body::{Items, MAX_BODY_BYTES},
    request::{account, parse_json},
};
use crate::source::wire::record::Text;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Announcement<'a> {
    /// DIDs, or `at://` URIs that stand for their authors.
    #[serde(borrow)]
    #[schema(value_type = Vec<String>, max_items = 10000)]
    dids: Items<Text<'a>>,
}

#[derive(Serialize, ToSchema)]
struct Announced {
    known: usize,
    wanted: usize,
}

/// Has accounts fetched ahead of need, and says how many of them are known already. Where the whole
/// network is loaded, all are.
#[utoipa::path(post, path = "/v1/accounts", request_body = inline(Announcement),
    responses((status = 200, body = inline(Announced))),
    security(("token" = ["check"])))]
pub async fn announce(Call { api, body, .. }: Call) -> Reply {
    let body = read_body(body, MAX_BODY_BYTES, api.limits.client_timeout).await?;
    let Announcement { dids } = parse_json(&body)?;
    let mut dids = dids
        .within_the_limit()?
        .iter()
        .map(|did| account("dids", did))
        .collect::<Result<Vec<_>, _>>()?;
    dids.sort_unstable();
    dids.dedup();
    // What is not held and will not be fetched is not known either.
    api.sieve.enter(crate::Ask::from(crate::Flags::BLOCKS).allow(crate::Caveats::BEHIND)).await?;
    let wanted = api.sieve.announce(&dids)?;
    Ok(Json(Announced { known: dids.len() - wanted, wanted }).into_response())
}
