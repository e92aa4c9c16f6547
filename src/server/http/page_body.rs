//! What the bodies of `/v1/check` and `/v1/feed` have in common.

use std::fmt::Write;

use axum::{
    body::Body,
    http::{HeaderValue, header},
    response::Response,
};
use serde::{Deserialize, Deserializer, de};
use utoipa::ToSchema;

use super::{
    access::{Grants, Scope},
    error::ApiError,
    request::account,
    terms::{Terms, with_caveats},
};
use crate::{
    graph::{Caveats, Flags, ListUri},
    lookup::Answer,
    sieve::Ask,
    source::wire::record::Text,
};

pub const MAX_BODY_BYTES: usize = 4 << 20;
const MAX_ITEMS: usize = 10_000;
const MAX_LISTS: usize = 100;

#[derive(Clone, Copy, Deserialize, PartialEq, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum Include {
    Blocks,
    Mutes,
    ScopedMutes,
    Labels,
    Records,
}

/// What a page asks for, if its token may have it. Its terms may be in the body or the query.
#[inline]
pub fn ask(
    uri: &axum::http::Uri,
    include: Option<&[Include]>,
    terms: &Terms,
    grants: Grants,
) -> Result<Ask, ApiError> {
    let include = include.unwrap_or(&[Include::Blocks]);
    if include.iter().all(|include| *include == Include::Records) {
        return Err(ApiError::invalid("include", "nothing would be checked; add `blocks`"));
    }
    let flags_of = |include: &Include| match include {
        Include::Blocks => Flags::BLOCKS,
        Include::Mutes => Flags::MUTES,
        Include::ScopedMutes => Flags::SCOPED_MUTES,
        Include::Labels | Include::Records => Flags::NONE,
    };
    let asked: Flags = include.iter().map(flags_of).collect();
    if asked.intersects(Flags::MUTES | Flags::SCOPED_MUTES) {
        grants.require(Scope::Mutes)?;
    }
    let mut ask = Terms::ask(uri, asked)?;
    ask.labels = include.contains(&Include::Labels);
    terms.add_to(ask)
}

/// The lists of a page, each once.
pub fn lists(named: Option<&Items<Text>>) -> Result<Vec<ListUri>, ApiError> {
    let Some(Items(named)) = named else { return Ok(Vec::new()) };
    if named.len() > MAX_LISTS {
        return Err(ApiError::too_large("100 lists"));
    }
    let mut lists = Vec::new();
    for (at, text) in named.iter().enumerate() {
        let list =
            text.parse().map_err(|cause| ApiError::invalid(&format!("lists[{at}]"), cause))?;
        if !lists.contains(&list) {
            lists.push(list);
        }
    }
    Ok(lists)
}

/// The account whose page it is. A list would stand for its owner, which nobody means.
#[inline]
pub fn viewer<'a>(field: &str, text: &'a str) -> Result<&'a str, ApiError> {
    if text.starts_with("at://") && text.parse::<ListUri>().is_ok() {
        return Err(ApiError::invalid(
            field,
            "that is a list; to ask who is on it, give it in `lists`",
        ));
    }
    account(field, text)
}

/// An array of which at most one more than [`MAX_ITEMS`] is kept.
pub struct Items<T>(Vec<T>);

impl<T> Items<T> {
    #[inline]
    pub fn within_the_limit(&self) -> Result<&[T], ApiError> {
        (self.0.len() <= MAX_ITEMS)
            .then_some(&self.0[..])
            .ok_or_else(|| ApiError::too_large("10,000 items"))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Items<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Room for the usual page.
        deserializer.deserialize_seq(Items(Vec::with_capacity(128)))
    }
}

impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Items<T> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            if self.0.len() <= MAX_ITEMS {
                self.0.push(item);
            }
        }
        Ok(self)
    }
}

/// Ends a reply that is within its last array, each of whose elements is followed by a comma.
pub fn finish(mut out: String, answer: &Answer, caveats: Caveats) -> Response {
    let caveats = caveats | answer.caveats;
    out.truncate(out.trim_end_matches(',').len());
    for (missing, at) in answer.missing.iter().zip(0..) {
        out += if at == 0 { r#"],"notKnown":["# } else { "," };
        out += &serde_json::to_string(missing).expect("it has only text");
    }
    for (name, at) in caveats.names().zip(0..) {
        let _ = write!(out, r#"{}"{name}""#, if at == 0 { r#"],"caveats":["# } else { "," });
    }
    with_caveats(json(out + "]}"), caveats)
}

#[inline]
pub fn json(body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
