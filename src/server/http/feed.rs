//! Which of a feed's items the reference AppView would drop for a viewer.

use std::fmt::Write;

use serde::Deserialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::{
    Call, Reply,
    body::read_body,
    error::ApiError,
    page_body::{self, Include, Items, MAX_BODY_BYTES, ask, finish},
    request::parse_json,
    terms::Terms,
};
use crate::{
    graph::{Flags, account_of},
    lookup::OnLists,
    source::wire::record::Text,
};

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct FeedRequest<'a> {
    /// May be left out where there are `lists`.
    #[serde(borrow)]
    #[schema(value_type = Option<String>)]
    viewer: Option<Text<'a>>,
    #[schema(value_type = Vec<std::collections::BTreeMap<String, String>>, max_items = 10000)]
    items: Items<Item<'a>>,
    /// Lists of any purpose, as `at://` URIs. Their members' posts and reposts are hidden.
    #[schema(value_type = Option<Vec<String>>, max_items = 100)]
    lists: Option<Items<Text<'a>>>,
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

/// Why one of an item's accounts may drop it.
#[derive(Clone, Copy)]
struct Rule {
    /// The flags between it and the viewer, each with its reason.
    related: &'static [(Flags, &'static str)],
    /// The reason if it is on one of the caller's lists.
    listed: Option<&'static str>,
}

const AUTHOR: Rule = Rule {
    related: &[(Flags::BLOCKS, "authorBlocked"), (Flags::MUTES, "authorMuted")],
    listed: Some("authorListed"),
};
const QUOTING_AUTHOR: Rule = Rule {
    related: &[AUTHOR.related[0], AUTHOR.related[1], (Flags::MUTED_QUOTEPOSTS, "quotepostsMuted")],
    ..AUTHOR
};
const REPOSTER: Rule = Rule {
    related: &[
        (Flags::BLOCKS, "reposterBlocked"),
        (Flags::MUTES, "reposterMuted"),
        (Flags::MUTED_REPOSTS, "repostsMuted"),
    ],
    listed: Some("reposterListed"),
};
const PARENT: Rule = Rule { related: &[(Flags::BLOCKS, "parentBlocked")], listed: None };
const GRANDPARENT: Rule = Rule { related: &[(Flags::BLOCKS, "grandparentBlocked")], listed: None };

/// Says which items to hide. One that names no DID is hidden as `invalid`, and one with an account that
/// has yet to be fetched as `notKnown`.
#[utoipa::path(post, path = "/v1/feed", params(Terms), request_body = inline(FeedRequest),
    responses((status = 200, body = inline(super::schemas::FeedReply))),
    security(("token" = ["check"])))]
pub async fn feed(Call { api, grants, head, body }: Call) -> Reply {
    let body = read_body(body, MAX_BODY_BYTES, api.limits.client_timeout).await?;
    let FeedRequest { viewer, items, lists, include, min_position, allow, wait } =
        parse_json(&body)?;
    let viewer = viewer.as_deref().map(|text| page_body::viewer("viewer", text)).transpose()?;
    if viewer.is_none() && lists.is_none() {
        return Err(ApiError::invalid("viewer", "missing; give a viewer, or lists"));
    }
    let (items, lists) = (items.within_the_limit()?, page_body::lists(lists.as_ref())?);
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
                    pairs.push((viewer.unwrap_or_default(), did));
                    roles.push((index, rule));
                }
                Some(None) => reasons.push((index, "invalid", None)),
                None => {}
            }
        }
    }
    let reading = api.sieve.enter(ask).await?;
    let asked = if viewer.is_some() { &pairs[..] } else { &[] };
    let (answer, on_lists) = if lists.is_empty() {
        (reading.check_page(asked, viewer).await?, OnLists::new())
    } else {
        let accounts = Vec::from_iter(pairs.iter().map(|pair| pair.1));
        Box::pin(reading.check_with_lists(asked, viewer, &accounts, &lists)).await?
    };
    for (&(_, did), &(index, rule)) in pairs.iter().zip(&roles) {
        if let Some((name, lists)) = rule.listed.zip(on_lists.get(did)) {
            reasons.push((index, name, Some(lists[0].to_string())));
        }
    }
    reasons.extend(answer.unknown.iter().map(|&pair| (roles[pair].0, "notKnown", None)));
    for &(pair, flags) in &answer.matches {
        let (index, rule) = roles[pair];
        for &(dropping, name) in
            rule.related.iter().filter(|(dropping, _)| flags.intersects(*dropping))
        {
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
