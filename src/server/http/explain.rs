//! The records behind an answer: our own `/v1/explain`, and the lexicon's `getRelationships`.

use std::collections::BTreeMap;

use axum::{Json, http::StatusCode, response::IntoResponse};
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use super::{
    Call, Reply,
    access::Scope,
    error::ApiError,
    names::given,
    request::Query,
    terms::{self, Terms},
};
use crate::{
    coverage::Caveats,
    graph::{Flags, Link, is_did},
    lookup::Path,
};

/// The lexicon's limit.
const MAX_OTHERS: usize = 30;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Explanation<'a> {
    actor: &'a str,
    other: &'a str,
    position: u64,
    /// The answer, as `/v1/check` gives it.
    flags: BTreeMap<&'static str, bool>,
    /// False if the token lacks the `mutes` scope.
    includes_mutes: bool,
    #[schema(inline)]
    paths: Vec<ExplainedPath>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(inline)]
    stuck: Vec<Stuck>,
}

/// One of the pair, or the owner of a list that either blocks by, whose records may be out of date.
#[derive(Serialize, ToSchema)]
struct Stuck {
    did: String,
    reason: &'static str,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ExplainedPath {
    /// The flag that this path sets, or would set.
    flag: &'static str,
    in_force: bool,
    /// Why the path is void.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    list: Option<String>,
    /// URIs of the blocks, or of the subscriptions and items. A mute set by API or bsync has none.
    records: Vec<String>,
}

/// Every record behind the answer for a pair, and the paths that are void, with the reason.
#[utoipa::path(get, path = "/v1/explain", params(Terms, ("actor" = String, Query), ("other" = String, Query)),
    responses((status = 200, body = inline(Explanation))),
    security(("token" = ["check"]), ("token" = ["investigate"])))]
pub async fn explain(Call { api, grants, head, .. }: Call) -> Reply {
    let query = Query::of(&head.uri);
    let (actor, other) =
        tokio::try_join!(api.account(&query, "actor"), api.account(&query, "other"))?;
    let (actor, other) = (&*given("actor", actor)?, &*given("other", other)?);
    let includes_mutes = grants.allows(Scope::Mutes);
    let asked = if includes_mutes { Flags::ALL } else { Flags::BLOCKS };
    // Mutes come unasked here, so their absence refuses nothing.
    let mut reading = api.sieve.enter(query.ask(asked)?.allow(Caveats::NO_MUTES)).await?;
    let (position, found) = reading.explain((actor, other)).await?;
    let stuck = reading.stuck((actor, other)).await?;
    let stuck =
        stuck.into_iter().map(|(did, reason)| Stuck { did: did.to_string(), reason }).collect();

    let answer = Path::answer(&found);
    let mut paths = Vec::new();
    for path in &found {
        let overridden = (!answer.intersects(path.flags)).then_some("a full mute overrides it");
        let reason = path.void.or(overridden);
        paths.extend(path.flags.names().map(|flag| ExplainedPath {
            flag,
            in_force: reason.is_none(),
            reason,
            list: path.list.as_ref().map(ToString::to_string),
            records: path.links.iter().filter_map(Link::uri).collect(),
        }));
    }
    let flags = answer.names().map(|name| (name, true)).collect();
    terms::answer_of(
        &reading,
        Explanation { actor, other, position, flags, includes_mutes, paths, stuck },
    )
}

/// The block fields of the lexicon's call. As in the reference AppView, `*ByList` is the list's URI.
#[utoipa::path(get, path = "/xrpc/app.bsky.graph.getRelationships",
    params(Terms, ("actor" = String, Query), ("others" = Option<Vec<String>>, Query)),
    responses((status = 200, body = Object)),
    security(("token" = ["check"])))]
pub async fn relationships(Call { api, head, .. }: Call) -> Reply {
    let query = Query::of(&head.uri);
    let actor: String = query.required("actor")?;
    if !is_did(&actor) {
        let message = "actor: not a DID; handles are not resolved";
        return Err(ApiError::new(StatusCode::BAD_REQUEST, "ActorNotFound", message));
    }
    let others: Vec<_> = query.all("others").collect();
    if others.len() > MAX_OTHERS {
        return Err(ApiError::invalid("others", "at most 30; /v1/check takes more"));
    }
    // An account has no relationship with itself, which makes that a placeholder for a handle.
    let pairs: Vec<_> =
        others.iter().map(|&other| (&*actor, if is_did(other) { other } else { &actor })).collect();
    let reading = api.sieve.enter(query.ask(Flags::BLOCKS)?).await?;
    let answer = reading.check(&pairs).await?;

    let bare = |&other: &&str| match is_did(other) {
        true => json!({"$type": "app.bsky.graph.defs#relationship", "did": other}),
        false => {
            json!({"$type": "app.bsky.graph.defs#notFoundActor", "actor": other, "notFound": true})
        }
    };
    let mut relationships: Vec<_> = others.iter().map(bare).collect();
    for &(pair, flags) in &answer.matches {
        for (flag, name) in flags.iter().zip(flags.names()) {
            relationships[pair][name] = json!(answer.uri(&pairs, pair, flag));
        }
    }
    let mut reply = json!({"actor": actor, "relationships": relationships});
    if !answer.missing.is_empty() {
        reply["notKnown"] = json!(answer.missing);
    }
    Ok(terms::with_caveats(Json(reply).into_response(), reading.caveats | answer.caveats))
}
