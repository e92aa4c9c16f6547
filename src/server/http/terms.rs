//! What every read route takes, and what its reply says of itself.

use axum::{
    Json,
    http::{HeaderName, HeaderValue},
    response::{IntoResponse, Response},
};
use serde::Serialize;

use super::{Reply, error::ApiError, request::Query};
use crate::{
    coverage::Caveats,
    error::Missing,
    graph::Flags,
    sieve::{Ask, Reading},
};

#[derive(utoipa::IntoParams)]
#[into_params(parameter_in = Query, rename_all = "camelCase")]
#[expect(dead_code, reason = "only described; `Query::ask` reads them")]
pub struct Terms {
    /// The caveats that this request accepts, such as `behind,gap`.
    allow: Option<String>,
    /// Wait until this write is visible.
    min_position: Option<u64>,
    /// How long to wait for accounts that are being fetched: `2s` by default, and `30s` at most.
    wait: Option<String>,
}

impl Query<'_> {
    pub fn ask(&self, flags: Flags) -> Result<Ask, ApiError> {
        let names =
            self.all("allow").flat_map(|names| names.split(',')).filter(|name| !name.is_empty());
        let position = self.optional("minPosition")?.unwrap_or(0);
        waiting(
            Ask::from(flags).allow(caveats_named(names)?).min_position(position),
            self.all("wait").last(),
        )
    }
}

#[inline]
pub fn waiting(ask: Ask, wait: Option<&str>) -> Result<Ask, ApiError> {
    let Some(wait) = wait else { return Ok(ask) };
    let wait = crate::graph::parse_duration(if wait == "0" { "0s" } else { wait });
    Ok(ask.wait(wait.map_err(|cause| ApiError::invalid("wait", cause))?))
}

pub fn caveats_named<'a>(names: impl Iterator<Item = &'a str>) -> Result<Caveats, ApiError> {
    let unknown = || {
        ApiError::invalid(
            "allow",
            format!("expected some of {}", Vec::from_iter(Caveats::all().names()).join(", ")),
        )
    };
    names.map(|name| Caveats::named(name.trim()).ok_or_else(unknown)).collect()
}

/// Names any caveats in a header.
#[inline]
pub fn with_caveats(mut response: Response, caveats: Caveats) -> Response {
    if !caveats.is_empty() {
        let names = caveats.names().collect::<Vec<_>>().join(", ");
        let value = HeaderValue::try_from(names).expect("the names are plain");
        response.headers_mut().insert(HeaderName::from_static("blocksieve-caveats"), value);
    }
    response
}

/// A JSON object, with any caveats as a field and a header.
pub fn answer(caveats: Caveats, body: impl Serialize) -> Reply {
    answer_without(caveats, &[], body)
}

/// The same for a reading that may lack accounts.
pub fn answer_of(reading: &Reading, body: impl Serialize) -> Reply {
    answer_without(reading.caveats, &reading.missing, body)
}

pub fn answer_without(caveats: Caveats, missing: &[Missing], body: impl Serialize) -> Reply {
    #[derive(Serialize)]
    struct Answer<'a, T> {
        #[serde(flatten)]
        body: T,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        caveats: Vec<&'static str>,
        #[serde(rename = "notKnown", skip_serializing_if = "<[_]>::is_empty")]
        missing: &'a [Missing],
    }
    Ok(with_caveats(
        Json(Answer { body, caveats: caveats.names().collect(), missing }).into_response(),
        caveats,
    ))
}
