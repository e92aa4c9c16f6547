//! Which of a feed's items the reference AppView would drop for a viewer.

use std::fmt::Write;

use serde::Deserialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::{
    Call, Reply,
    body::read_body,
    error::ApiError,
    page_body::{Include, Items, MAX_BODY_BYTES, ask, finish},
    request::{account, parse_json},
    terms::Terms,
};
use crate::{
    graph::{Flags, account_of},
    source::wire::record::Text,
};

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct FeedRequest<'a> {
    #[serde(borrow)]
    #[schema(value_type = String)]
    viewer: Text<'a>,
    #[schema(value_type = Vec<std::collections::BTreeMap<String, String>>, max_items = 10000)]
    items: Items<Item<'a>>,
    /// Defaults to `["blocks"]`. The AppView's whole rule is `["blocks", "mutes", "scopedMutes"]`.
    #[schema(inline)]
    include: Option<Vec<Include>>,
    min_position: Option<u64>,
    /// The caveats that this request accepts.
    #[serde(default)]
    allow: Vec<String>,
    /// How long to wait for accounts that are being fetched on demand. Defaults to `2s`.
    wait: Option<String>,
}

/// All are `at://` URIs.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Item<'a> {
    #[serde(borrow)]
    post: Text<'a>,
    repost: Option<Text<'a>>,
    parent: Option<Text<'a>>,
    grandparent: Option<Text<'a>>,
    /// Its author does not matter: a blocked quote hides only that part of the post.
    quote: Option<Text<'a>>,
}

/// The flags that drop an item, between the viewer and one of its authors, each with its name.
type Rule = &'static [(Flags, &'static str)];

const AUTHOR: Rule = &[(Flags::BLOCKS, "authorBlocked"), (Flags::MUTES, "authorMuted")];
const QUOTING_AUTHOR: Rule = &[AUTHOR[0], AUTHOR[1], (Flags::MUTED_QUOTEPOSTS, "quotepostsMuted")];
const REPOSTER: Rule = &[
    (Flags::BLOCKS, "reposterBlocked"),
    (Flags::MUTES, "reposterMuted"),
    (Flags::MUTED_REPOSTS, "repostsMuted"),
];
const PARENT: Rule = &[(Flags::BLOCKS, "parentBlocked")];
const GRANDPARENT: Rule = &[(Flags::BLOCKS, "grandparentBlocked")];

/// Says which items to hide. One that names no DID is hidden as `invalid`, and one with an account that
/// has yet to be fetched as `notKnown`.
#[utoipa::path(post, path = "/v1/feed", params(Terms), request_body = inline(FeedRequest),
    responses((status = 200, body = inline(super::schemas::FeedReply))),
    security(("token" = ["check"])))]
pub async fn feed(Call { api, grants, head, body }: Call) -> Reply {
    let body = read_body(body, MAX_BODY_BYTES, api.limits.client_timeout).await?;
    let FeedRequest { viewer, items, include, min_position, allow, wait } = parse_json(&body)?;
    let (viewer, items) = (account("viewer", &viewer)?, items.within_the_limit()?);
    let ask = ask(&head.uri, include.as_deref(), &Terms { allow, min_position, wait }, grants)?;
    let includes = |wanted| include.as_ref().is_some_and(|include| include.contains(&wanted));
    if includes(Include::Labels) {
        return Err(ApiError::invalid(
            "include",
            "labels hide nothing by themselves; ask /v1/check for them",
        ));
    }

    // For each pair, its item and its rule; and for each reason, its item and its record.
    let (mut pairs, mut roles, mut reasons) =
        (Vec::with_capacity(2 * items.len()), Vec::with_capacity(2 * items.len()), Vec::new());
    for (index, Item { post, repost, parent, grandparent, quote }) in items.iter().enumerate() {
        // A feed, a list or a starter pack can be embedded too, which makes no quote post.
        let is_post = |uri: &Text| {
            uri.split('/').nth(3).is_none_or(|collection| collection == "app.bsky.feed.post")
        };
        let author = if quote.as_ref().is_some_and(is_post) { QUOTING_AUTHOR } else { AUTHOR };
        for (uri, rule) in [
            (Some(post), author),
            (repost.as_ref(), REPOSTER),
            (parent.as_ref(), PARENT),
            (grandparent.as_ref(), GRANDPARENT),
        ] {
            match uri.map(|uri| account_of(uri)) {
                Some(Some(did)) => {
                    pairs.push((viewer, did));
                    roles.push((index, rule));
                }
                Some(None) => reasons.push((index, "invalid", None)),
                None => {}
            }
        }
    }
    let reading = api.sieve.enter(ask).await?;
    let answer = reading.check_page(&pairs, Some(viewer)).await?;
    reasons.extend(answer.unknown.iter().map(|&pair| (roles[pair].0, "notKnown", None)));
    for &(pair, flags) in &answer.matches {
        let (index, rule) = roles[pair];
        for &(dropping, name) in rule.iter().filter(|(dropping, _)| flags.intersects(*dropping)) {
            reasons.push((
                index,
                name,
                includes(Include::Records)
                    .then(|| answer.uri(&pairs, pair, flags & dropping))
                    .flatten(),
            ));
        }
    }
    reasons.sort_by_key(|reason| reason.0);
    reasons.dedup();

    let mut out = format!(r#"{{"position":{},"hidden":["#, answer.position);
    for reasons in reasons.chunk_by(|a, b| a.0 == b.0) {
        let names = Vec::from_iter(reasons.iter().map(|reason| reason.1)).join(r#"",""#);
        let _ = write!(out, r#"{{"index":{},"reasons":["{names}"]"#, reasons[0].0);
        if includes(Include::Records) {
            let uris = reasons
                .iter()
                .filter_map(|(_, name, uri)| Some((name.to_string(), uri.clone()?.into())));
            let _ = write!(out, r#","records":{}"#, Value::Object(Map::from_iter(uris)));
        }
        out += "},";
    }
    Ok(finish(out, &answer, reading.caveats))
}
