//! The lexicon's `queryLabels`.

use axum::{Json, response::IntoResponse};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD},
};
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::IntoParams;

use super::{
    Api, Call, Reply,
    error::ApiError,
    request::{Parsed, at_most, parameters},
    terms::{Terms, with_caveats},
};
use crate::{
    graph::{Did, Flags, Label},
    lookup::{LabelCursor, Pattern},
    sieve::Extent,
};

const MAX_PATTERNS: usize = 250;

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
struct LabelsQuery {
    #[serde(default)]
    #[param(value_type = Vec<String>, max_items = 250)]
    uri_patterns: Vec<Parsed<Pattern>>,
    #[serde(default)]
    #[param(value_type = Option<Vec<String>>)]
    sources: Vec<Did>,
    #[param(minimum = 1, maximum = 250)]
    limit: Option<usize>,
    cursor: Option<String>,
}

pub fn require_labels(api: &Api) -> Result<(), ApiError> {
    api.has_labels.then_some(()).ok_or_else(|| ApiError::turned_off("labels", "--labeler"))
}

/// A label as the lexicon spells it, without the fields that it lacks.
pub fn to_json(label: &Label) -> Value {
    let Label { uri, src, val, ver, cid, cts, exp, sig, neg: _ } = label;
    let sig = sig.as_ref().map(|sig| json!({"$bytes": BASE64_STANDARD_NO_PAD.encode(sig)}));
    let mut json = json!({"ver": ver, "src": src, "uri": uri, "cid": cid, "val": val, "cts": cts, "exp": exp, "sig": sig});
    if let Value::Object(fields) = &mut json {
        fields.retain(|_, value| !value.is_null());
    }
    json
}

/// Labels in force whose subject is a pattern, or begins with one that ends in `*`. Page until
/// there is no cursor.
#[utoipa::path(get, path = "/xrpc/com.atproto.label.queryLabels",
    params(Terms, LabelsQuery),
    responses((status = 200, body = Object)),
    security(("token" = ["check"])))]
pub async fn query_labels(Call { api, head, .. }: Call) -> Reply {
    require_labels(&api)?;
    let query: LabelsQuery = parameters(&head.uri)?;
    let patterns = Vec::from_iter(query.uri_patterns.into_iter().map(|Parsed(pattern)| pattern));
    if !(1..=MAX_PATTERNS).contains(&patterns.len()) {
        return Err(ApiError::invalid("uriPatterns", "give from 1 to 250"));
    }
    let decode = |text: &str| {
        postcard::from_bytes::<LabelCursor>(&BASE64_URL_SAFE_NO_PAD.decode(text).ok()?).ok()
    };
    let cursor = query
        .cursor
        .as_deref()
        .filter(|text| !text.is_empty())
        .map_or(Some(LabelCursor::default()), decode);
    let cursor = cursor.ok_or_else(|| ApiError::invalid("cursor", "not from an earlier reply"))?;
    let mut ask = Terms::ask(&head.uri, Flags::NONE)?;
    ask.labels = true;
    let limit = at_most("limit", query.limit.unwrap_or(50), 250)?;
    let lister = api.sieve.enter_to_list(ask, Extent::Unfetched).await?;
    let page = lister.query_labels(patterns, &query.sources, cursor, limit).await?;

    let mut reply = json!({"labels": page.labels.iter().map(to_json).collect::<Value>()});
    if let Some(Ok(cursor)) = page.cursor.as_ref().map(postcard::to_stdvec) {
        reply["cursor"] = json!(BASE64_URL_SAFE_NO_PAD.encode(cursor));
    }
    Ok(with_caveats(Json(reply).into_response(), lister.caveats))
}
