//! The questions: one pair, or a page.

use std::{collections::BTreeMap, fmt::Write};

use axum::{
    body::Body,
    http::{HeaderValue, header},
    response::Response,
};
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;
use utoipa::ToSchema;

use super::{
    Api, Reply, Request,
    access::{Grants, Scope},
    body::read_body,
    error::ApiError,
    labels, leading_dids,
    request::{Query, account, parse_json},
};
use crate::{
    graph::{Flags, account_of},
    lookup::{Answer, Pair},
    source::wire::record::Text,
};

const MAX_ITEMS: usize = 10_000;
const MAX_LABELS: usize = 20_000;
const MAX_BODY_BYTES: usize = 4 << 20;

/// Is `subject` blocked by `by`, directly or through a list?
#[utoipa::path(get, path = "/v1/blocked",
    params(("subject" = String, Query), ("by" = String, Query), ("minPosition" = Option<u64>, Query)),
    responses((status = 200, body = inline(super::schemas::Blocked))))]
pub async fn blocked(api: &Api, request: &Request) -> Reply {
    let is_blocked = holds(api, request, Flags::BLOCKING | Flags::BLOCKING_BY_LIST).await?;
    Ok(json(if is_blocked { r#"{"blocked":true}"# } else { r#"{"blocked":false}"# }))
}

/// Is `subject` muted by `by`, directly or through a list? A mute of only reposts or quotes is not.
#[utoipa::path(get, path = "/v1/muted",
    params(("subject" = String, Query), ("by" = String, Query), ("minPosition" = Option<u64>, Query)),
    responses((status = 200, body = inline(super::schemas::Muted))))]
pub async fn muted(api: &Api, request: &Request) -> Reply {
    let is_muted = holds(api, request, Flags::MUTES).await?;
    Ok(json(if is_muted { r#"{"muted":true}"# } else { r#"{"muted":false}"# }))
}

async fn holds(api: &Api, request: &Request, flags: Flags) -> Result<bool, ApiError> {
    let query = Query::of(request.uri());
    let pair = (query.account("by")?, query.account("subject")?);
    api.lookup.wait_for(query.optional("minPosition")?).await?;
    Ok(!api.lookup.check(&[pair], flags).await?.matches.is_empty())
}

/// Unknown fields are refused: a misspelt `include` would otherwise read as "nobody is muted".
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CheckRequest<'a> {
    /// The viewer. Goes with `others`.
    #[serde(borrow)]
    #[schema(value_type = Option<String>)]
    actor: Option<Text<'a>>,
    /// DIDs, or `at://` URIs that stand for their authors.
    #[schema(value_type = Option<Vec<String>>, max_items = 10000)]
    others: Option<Items<Text<'a>>>,
    /// `[actor, other]` pairs, in place of `actor` and `others`.
    #[schema(value_type = Option<Vec<Vec<String>>>, max_items = 10000)]
    pairs: Option<Items<(Text<'a>, Text<'a>)>>,
    /// Defaults to `["blocks"]`.
    #[schema(inline)]
    include: Option<Vec<Include>>,
    /// Wait until this write is visible.
    min_position: Option<u64>,
}

#[derive(Clone, Copy, Deserialize, PartialEq, ToSchema)]
#[serde(rename_all = "camelCase")]
enum Include {
    Blocks,
    Mutes,
    ScopedMutes,
    Labels,
}

/// Checks a page of accounts or posts. Only items with something to report appear, so dropping
/// every match filters the page and fails closed.
#[utoipa::path(post, path = "/v1/check", request_body = inline(CheckRequest),
    responses((status = 200, body = inline(super::schemas::CheckReply))))]
pub async fn check(api: &Api, request: Request, grants: Grants) -> Reply {
    let body = read_body(request.into_body(), MAX_BODY_BYTES, api.limits.client_timeout).await?;
    let parts = str::from_utf8(&body).ok().and_then(leading_dids::split);
    let shortcut = parts.as_ref().and_then(|(dids, rest)| CheckRequest::rejoined(dids, rest));
    let request = shortcut.map_or_else(|| parse_json(&body), Ok)?;
    let asked = request.asked()?;
    if asked.intersects(Flags::MUTES | Flags::SCOPED_MUTES) {
        grants.require(Scope::Mutes)?;
    }
    let page = request.page()?;
    api.lookup.wait_for(request.min_position).await?;
    let answer = api.lookup.check(&page.pairs, asked).await?;
    let labels = match request.include.iter().flatten().any(|include| *include == Include::Labels) {
        true => Box::pin(labels_of(api, &request)).await?,
        false => Vec::new(),
    };
    Ok(json(page.render(answer, labels)))
}

/// For each valid item with labels on its account or its record: its place among the valid items,
/// and those labels.
async fn labels_of(api: &Api, request: &CheckRequest<'_>) -> Result<Vec<(usize, Value)>, ApiError> {
    labels::require_labels(api)?;
    let others = request.others.iter().flat_map(|others| &others.0);
    let pairs = request
        .pairs
        .iter()
        .flat_map(|pairs| &pairs.0)
        .filter(|pair| account_of(&pair.0).is_some());
    let items: Vec<_> = others
        .chain(pairs.map(|pair| &pair.1))
        .filter_map(|item| Some([account_of(item)?, &**item]))
        .collect();
    let found = api.lookup.labels_on(items.as_flattened()).await?;
    let on_item = |&[did, item]: &[&str; 2]| {
        found.get(did).into_iter().chain(found.get(item).filter(|_| item != did)).flatten()
    };
    if items.iter().flat_map(on_item).nth(MAX_LABELS).is_some() {
        return Err(ApiError::too_large("20,000 labels in a reply; send fewer items"));
    }
    let labelled =
        items.iter().map(on_item).enumerate().filter(|(_, labels)| labels.clone().next().is_some());
    Ok(labelled.map(|(pair, labels)| (pair, labels.map(labels::to_json).collect())).collect())
}

impl<'a> CheckRequest<'a> {
    fn rejoined(leading: &[&'a str], rest: &'a str) -> Option<Self> {
        let mut request: Self = serde_json::from_str(rest).ok()?;
        request.others.as_mut()?.0.splice(..0, leading.iter().map(|&did| Text(did.into())));
        Some(request)
    }

    fn asked(&self) -> Result<Flags, ApiError> {
        let flags_of = |include: &Include| match include {
            Include::Blocks => Flags::BLOCKS,
            Include::Mutes => Flags::MUTES,
            Include::ScopedMutes => Flags::SCOPED_MUTES,
            Include::Labels => Flags::NONE,
        };
        let include = self.include.as_deref().unwrap_or(&[Include::Blocks]);
        let asked = include.iter().map(flags_of).reduce(|all, flags| all | flags);
        asked.ok_or_else(|| ApiError::invalid("include", "empty, so nothing would be checked"))
    }

    fn page(&self) -> Result<Page<'_>, ApiError> {
        match (&self.actor, &self.others, &self.pairs) {
            (Some(actor), Some(others), None) => {
                let actor = account("actor", actor)?;
                Page::of(others.0.iter().map(|other| Some((actor, account_of(other)?))))
            }
            (None, None, Some(pairs)) => Page::of(
                pairs.0.iter().map(|(actor, other)| account_of(actor).zip(account_of(other))),
            ),
            (Some(_), None, None) => Err(ApiError::invalid("others", "missing")),
            (None, _, None) => {
                Err(ApiError::invalid("actor", "missing; give actor and others, or pairs"))
            }
            (_, _, Some(_)) => {
                Err(ApiError::invalid("pairs", "cannot be combined with actor or others"))
            }
        }
    }
}

struct Page<'a> {
    /// The valid items.
    pairs: Vec<Pair<'a>>,
    /// The indexes of the others.
    invalid: Vec<usize>,
}

impl<'a> Page<'a> {
    fn of(items: impl ExactSizeIterator<Item = Option<Pair<'a>>>) -> Result<Self, ApiError> {
        if items.len() > MAX_ITEMS {
            return Err(ApiError::too_large("10,000 items"));
        }
        let mut page = Self { pairs: Vec::with_capacity(items.len()), invalid: Vec::new() };
        for (index, item) in items.enumerate() {
            match item {
                Some(pair) => page.pairs.push(pair),
                None => page.invalid.push(index),
            }
        }
        Ok(page)
    }

    /// Written directly, since a valid DID holds nothing that JSON would escape.
    fn render(&self, answer: Answer, labels: Vec<(usize, Value)>) -> String {
        let mut reports: BTreeMap<_, _> =
            answer.matches.into_iter().map(|(pair, flags)| (pair, (flags, None))).collect();
        for (pair, labels) in labels {
            reports.entry(pair).or_default().1 = Some(labels);
        }
        let mut out = String::with_capacity(48 + 96 * reports.len());
        let _ = write!(out, r#"{{"position":{},"matches":["#, answer.position);
        let (mut invalid, mut skipped) = (self.invalid.iter().peekable(), 0);
        // One past the last pair, to bring out the invalid items at the end.
        for (pair, (flags, labels)) in
            reports.into_iter().chain([(self.pairs.len(), Default::default())])
        {
            while let Some(index) = invalid.next_if(|&&index| index <= pair + skipped) {
                let _ = write!(out, r#"{{"index":{index},"error":"InvalidDid"}},"#);
                skipped += 1;
            }
            if let Some((_, did)) = self.pairs.get(pair) {
                let _ = write!(out, r#"{{"index":{},"did":"{did}""#, pair + skipped);
                flags.names().for_each(|name| _ = write!(out, r#","{name}":true"#));
                labels.inspect(|labels| _ = write!(out, r#","labels":{labels}"#));
                out += "},";
            }
        }
        out.truncate(out.trim_end_matches(',').len());
        out + "]}"
    }
}

/// An array of which at most one more than [`MAX_ITEMS`] is kept.
struct Items<T>(Vec<T>);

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

fn json(body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
