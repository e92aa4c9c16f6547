//! What every read route takes, and what its reply says of itself.

use std::time::Duration;

use axum::{
    Json,
    http::{HeaderName, HeaderValue, Uri},
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};

use super::{Reply, error::ApiError, request::parameters};
use crate::{
    error::Missing,
    graph::{Caveats, Flags, parse_duration},
    sieve::{Ask, Lister},
};

#[derive(Default, Deserialize, Serialize, utoipa::IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct Terms {
    /// The caveats that this request accepts, such as `behind,gap`.
    #[serde(default)]
    pub allow: Vec<String>,
    /// Wait until this write is visible.
    pub min_position: Option<u64>,
    /// How long to wait for accounts that are being fetched: `2s` by default, and `30s` at most.
    pub wait: Option<String>,
}

impl Terms {
    /// Asks for these flags, on the terms in a query.
    #[inline]
    pub fn ask(uri: &Uri, flags: Flags) -> Result<Ask, ApiError> {
        if uri.query().is_none() {
            return Ok(flags.into());
        }
        parameters::<Self>(uri)?.add_to(flags.into())
    }

    #[inline]
    pub fn add_to(&self, mut ask: Ask) -> Result<Ask, ApiError> {
        for name in
            self.allow.iter().flat_map(|names| names.split(',')).filter(|name| !name.is_empty())
        {
            let Some(caveat) = Caveats::named(name.trim()) else {
                let names = Vec::from_iter(Caveats::all().names()).join(", ");
                return Err(ApiError::invalid("allow", format!("expected some of {names}")));
            };
            ask = ask.allow(caveat);
        }
        if let Some(wait) = self.wait()? {
            ask = ask.wait(wait);
        }
        Ok(ask.min_position(self.min_position.unwrap_or(0)))
    }

    pub fn wait(&self) -> Result<Option<Duration>, ApiError> {
        let wait =
            self.wait.as_deref().map(|wait| parse_duration(if wait == "0" { "0s" } else { wait }));
        wait.transpose().map_err(|cause| ApiError::invalid("wait", cause))
    }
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

/// A reply, with what it says of itself.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer<T> {
    #[serde(flatten)]
    pub body: T,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub caveats: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_known: Vec<Missing>,
}

/// A JSON object, with any caveats as a field and a header.
pub fn answer(caveats: Caveats, missing: &[Missing], body: impl Serialize) -> Reply {
    let names = caveats.names().map(Into::into).collect();
    let answer = Answer { body, caveats: names, not_known: missing.into() };
    Ok(with_caveats(Json(answer).into_response(), caveats))
}

pub fn listed(lister: &Lister, body: impl Serialize) -> Reply {
    answer(lister.caveats, &lister.missing, body)
}
