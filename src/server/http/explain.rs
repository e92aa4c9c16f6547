//! The records behind an answer: our own `/v1/explain`, and the lexicon's `getRelationships`.

use std::{collections::BTreeMap, time::Duration};

use axum::{Json, response::IntoResponse};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::timeout;
use utoipa::{IntoParams, ToSchema};

use super::{
    Api, Call, Reply,
    access::Scope,
    error::ApiError,
    names::given,
    request::parameters,
    terms::{self, Terms},
};
use crate::{
    graph::{Caveats, Did, Flags, Link, is_did},
    lookup::Path,
};

/// The lexicon's limit.
const MAX_OTHERS: usize = 30;
const DIRECTORY_DEADLINE: Duration = Duration::from_millis(1500);

#[derive(Deserialize, Serialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ExplainQuery {
    pub actor: String,
    pub other: String,
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub actor: String,
    pub other: String,
    position: u64,
    /// The answer, as `/v1/check` gives it.
    pub flags: BTreeMap<String, bool>,
    /// False if the token lacks the `mutes` scope.
    pub includes_mutes: bool,
    #[schema(inline)]
    pub paths: Vec<ExplainedPath>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(inline)]
    pub stuck: Vec<Stuck>,
    /// Those of the pair that the directory does not know. The name is probably mistyped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_found: Vec<String>,
    /// Those that it could not be asked about, so that they may not exist.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_confirmed: Vec<String>,
}

/// One of the pair, or the owner of a list that either blocks by, whose records may be out of date.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct Stuck {
    pub did: String,
    pub reason: String,
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExplainedPath {
    /// The flag that this path sets, or would set.
    pub flag: String,
    in_force: bool,
    /// Why the path is void.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub list: Option<String>,
    /// URIs of the blocks, or of the subscriptions and items. A mute set by API or bsync has none.
    pub records: Vec<String>,
}

/// Every record behind the answer for a pair, and the paths that are void, with the reason.
#[utoipa::path(get, path = "/v1/explain", params(Terms, ExplainQuery),
    responses((status = 200, body = inline(Explanation))),
    security(("token" = ["check"]), ("token" = ["investigate"])))]
pub async fn explain(Call { api, grants, head, .. }: Call) -> Reply {
    let ExplainQuery { actor, other } = parameters(&head.uri)?;
    let (actor, other) =
        tokio::try_join!(api.account("actor", Some(&actor)), api.account("other", Some(&other)))?;
    let pair = [given("actor", actor)?, given("other", other)?];
    let (actor, other) = (&*pair[0], &*pair[1]);
    let includes_mutes = grants.allows(Scope::Mutes);
    let asked = if includes_mutes { Flags::ALL } else { Flags::BLOCKS };
    // Mutes come unasked here, so their absence refuses nothing.
    let mut reading =
        api.sieve.enter(Terms::ask(&head.uri, asked)?.allow(Caveats::NO_MUTES)).await?;
    let (explained, (not_found, not_confirmed)) =
        tokio::join!(reading.explain((actor, other)), look_up(&api, &pair));
    let (position, found) = explained?;
    let stuck = reading.stuck((actor, other)).await?;
    let stuck = stuck
        .into_iter()
        .map(|(did, reason)| Stuck { did: did.to_string(), reason: reason.into() })
        .collect();

    let answer = Path::answer(&found);
    let mut paths = Vec::new();
    for path in &found {
        let overridden = (!answer.intersects(path.flags)).then_some("a full mute overrides it");
        let reason = path.void.or(overridden);
        paths.extend(path.flags.names().map(|flag| ExplainedPath {
            flag: flag.into(),
            in_force: reason.is_none(),
            reason: reason.map(Into::into),
            list: path.list.as_ref().map(ToString::to_string),
            records: path.links.iter().filter_map(Link::uri).collect(),
        }));
    }
    let flags = answer.names().map(|name| (name.into(), true)).collect();
    let (actor, other) = (actor.into(), other.into());
    let explanation = Explanation {
        actor,
        other,
        position,
        flags,
        includes_mutes,
        paths,
        stuck,
        not_found,
        not_confirmed,
    };
    terms::answer(reading.caveats, &reading.missing, explanation)
}

/// Those that the directory lacks, and those that it did not answer for.
async fn look_up(api: &Api, dids: &[Did]) -> (Vec<String>, Vec<String>) {
    let (mut not_found, mut not_confirmed) = (Vec::new(), Vec::new());
    let Some(handles) = &api.handles else { return (not_found, not_confirmed) };
    let answers = join_all(dids.iter().map(|did| timeout(DIRECTORY_DEADLINE, handles.exists(did))));
    for (did, answer) in dids.iter().zip(answers.await) {
        match answer {
            Ok(Ok(true)) => {}
            Ok(Ok(false)) => not_found.push(did.to_string()),
            _ => not_confirmed.push(did.to_string()),
        }
    }
    (not_found, not_confirmed)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct RelationshipsQuery {
    actor: String,
    #[serde(default)]
    #[param(required = false, max_items = 30)]
    others: Vec<String>,
}

/// The block fields of the lexicon's call. As in the reference AppView, `*ByList` is the list's URI.
#[utoipa::path(get, path = "/xrpc/app.bsky.graph.getRelationships",
    params(Terms, RelationshipsQuery),
    responses((status = 200, body = Object)),
    security(("token" = ["check"])))]
pub async fn relationships(Call { api, head, .. }: Call) -> Reply {
    let RelationshipsQuery { actor, others } = parameters(&head.uri)?;
    let actor = if is_did(&actor) {
        actor
    } else {
        let found = api.account("actor", Some(&actor)).await.map_err(ApiError::of_an_actor)?;
        given("actor", found)?.to_string()
    };
    let others: Vec<_> = others.iter().map(String::as_str).collect();
    if others.len() > MAX_OTHERS {
        return Err(ApiError::invalid("others", "at most 30; /v1/check takes more"));
    }
    // An account has no relationship with itself, which makes that a placeholder for a handle.
    let pairs: Vec<_> =
        others.iter().map(|&other| (&*actor, if is_did(other) { other } else { &actor })).collect();
    let reading = api.sieve.enter(Terms::ask(&head.uri, Flags::BLOCKS)?).await?;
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
