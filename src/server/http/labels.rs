//! The lexicon's `queryLabels`.

use axum::{Json, response::IntoResponse};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD},
};
use serde_json::{Value, json};

use super::{
    Api, Call, Reply,
    error::ApiError,
    request::Query,
    terms::{Terms, with_caveats},
};
use crate::{
    graph::{Flags, Label},
    lookup::LabelCursor,
};

const MAX_PATTERNS: usize = 250;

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
    params(Terms, ("uriPatterns" = Vec<String>, Query, max_items = 250), ("sources" = Option<Vec<String>>, Query),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 250), ("cursor" = Option<String>, Query)),
    responses((status = 200, body = Object)),
    security(("token" = ["check"])))]
pub async fn query_labels(Call { api, head, .. }: Call) -> Reply {
    require_labels(&api)?;
    let query = Query::of(&head.uri);
    let patterns = query.list("uriPatterns")?;
    if !(1..=MAX_PATTERNS).contains(&patterns.len()) {
        return Err(ApiError::invalid("uriPatterns", "give from 1 to 250"));
    }
    let decode = |text: &str| {
        postcard::from_bytes::<LabelCursor>(&BASE64_URL_SAFE_NO_PAD.decode(text).ok()?).ok()
    };
    let cursor = query
        .text("cursor")?
        .filter(|text| !text.is_empty())
        .map_or(Some(LabelCursor::default()), decode);
    let cursor = cursor.ok_or_else(|| ApiError::invalid("cursor", "not from an earlier reply"))?;
    let mut ask = query.ask(Flags::NONE)?;
    ask.labels = true;
    let reading = api.sieve.enter(ask).await?;
    let page = reading
        .query_labels(patterns, &query.list("sources")?, cursor, query.limit("limit", 50, 250)?)
        .await?;

    let mut reply = json!({"labels": page.labels.iter().map(to_json).collect::<Value>()});
    if let Some(Ok(cursor)) = page.cursor.as_ref().map(postcard::to_stdvec) {
        reply["cursor"] = json!(BASE64_URL_SAFE_NO_PAD.encode(cursor));
    }
    Ok(with_caveats(Json(reply).into_response(), reading.caveats))
}
