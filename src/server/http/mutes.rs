//! Listing mutes; and setting and removing them, on the writer or through it.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    http::{HeaderValue, header, request::Parts},
    response::IntoResponse,
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    Api, Call, Reply,
    error::ApiError,
    request::{Paging, Parsed, parameters},
    terms::{Terms, listed},
};
use crate::{
    graph::{Did, EdgeKind, Event, Flags, Link, MuteScope, Note, Subject},
    log::{Destination, Term},
    sieve::Extent,
    source::xrpc,
    store::Direction,
};

/// Marks a forwarded request, which is never forwarded again.
const FORWARDED: &str = "blocksieve-forwarded";
const COURTESY_DEADLINE: Duration = Duration::from_secs(2);
const WRITE_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct Written {
    /// Pass this as `minPosition` to see the write on any instance.
    position: u64,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Parties {
    #[param(value_type = String)]
    actor: Did,
    /// A DID or a list URI.
    #[param(value_type = String)]
    subject: Parsed<Subject>,
}

#[derive(Deserialize, Serialize, IntoParams, ToSchema)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
struct Only {
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[param(required = false)]
    only_reposts: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[param(required = false)]
    only_quoteposts: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Muter {
    #[param(value_type = String)]
    actor: Did,
}

#[derive(Serialize, ToSchema)]
struct Mutes {
    #[schema(inline)]
    mutes: Vec<Mute>,
    /// Absent on the last page.
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Mute {
    subject: String,
    #[serde(flatten)]
    #[schema(inline)]
    only: Only,
}

fn forwarding_client() -> reqwest::Result<reqwest::Client> {
    crate::source::http::client(true)
        .no_proxy()
        .connect_timeout(Duration::from_secs(1))
        .timeout(WRITE_DEADLINE)
        .build()
}

/// Mutes an account or a list, replacing any earlier scope. Answers once the write is durable.
#[utoipa::path(put, path = "/v1/mutes",
    params(Parties, Only),
    responses((status = 200, body = inline(Written))),
    security(("token" = ["write"])))]
pub async fn mute(Call { api, head, .. }: Call) -> Reply {
    let Only { only_reposts, only_quoteposts } = parameters(&head.uri)?;
    set(&api, &head, Some(MuteScope { only_reposts, only_quoteposts })).await
}

/// Removes a mute. Answers once the write is durable.
#[utoipa::path(delete, path = "/v1/mutes",
    params(Parties),
    responses((status = 200, body = inline(Written))),
    security(("token" = ["write"])))]
pub async fn unmute(Call { api, head, .. }: Call) -> Reply {
    set(&api, &head, None).await
}

/// An account's mutes: those of accounts, and then those of lists.
#[utoipa::path(get, path = "/v1/mutes",
    params(Terms, Muter, Paging),
    responses((status = 200, body = inline(Mutes))),
    security(("token" = ["mutes"])))]
pub async fn mutes(Call { api, head, .. }: Call) -> Reply {
    let Muter { actor } = parameters(&head.uri)?;
    let paging: Paging = parameters(&head.uri)?;
    let (after, limit) = (paging.cursor::<Subject>()?, paging.limit()?);
    let lister =
        api.sieve.enter_to_list(Terms::ask(&head.uri, Flags::MUTES)?, Extent::Unfetched).await?;
    let kinds = if matches!(after, Some(Subject::List(_))) {
        &[EdgeKind::ListMute][..]
    } else {
        &[EdgeKind::Mute, EdgeKind::ListMute]
    };
    let (mut after, mut items, mut cursor) = (after.map(Arc::<str>::from), Vec::new(), None);
    for &kind in kinds {
        if cursor.is_none() {
            let after = after.take().unwrap_or_default();
            let page = lister.listing(kind, &actor, Direction::Outgoing, &after, limit).await?;
            items.extend(page.items);
            cursor = page.cursor;
        }
    }
    if items.len() > limit {
        items.truncate(limit);
        cursor = Some(items[limit - 1][0].edge.target.clone());
    }
    let to_mute = |links: &Vec<Link>| {
        let flags = links
            .iter()
            .map(|link| Flags::of_mute(link.scope))
            .collect::<Flags>()
            .without_overridden();
        let only = Only {
            only_reposts: flags.contains(Flags::MUTED_REPOSTS),
            only_quoteposts: flags.contains(Flags::MUTED_QUOTEPOSTS),
        };
        Mute { subject: links[0].edge.target.to_string(), only }
    };
    let cursor = cursor.as_deref().map(Into::into);
    listed(&lister, Mutes { mutes: items.iter().map(to_mute).collect(), cursor })
}

async fn set(api: &Api, head: &Parts, scope: Option<MuteScope>) -> Reply {
    let Parties { actor, subject: Parsed(subject) } = parameters(&head.uri)?;
    if matches!(subject, Subject::List(_)) && scope.is_some_and(|scope| scope != MuteScope::FULL) {
        return Err(ApiError::invalid(
            "subject",
            "onlyReposts and onlyQuoteposts apply to accounts, not lists",
        ));
    }
    let destination = api.holdings.role.borrow().destination(head.headers.contains_key(FORWARDED));
    let term = match destination.ok_or_else(|| ApiError::unavailable("the writer has changed"))? {
        Destination::Here(term) => term,
        Destination::Writer(address) => match forward(api, head, &address).await {
            Some(reply) => return reply,
            None => None,
        },
    };
    // The note always takes a position, which would otherwise tell whether the mute existed.
    let note = Event::Note { name: "mute-writes".into(), note: Note::Mutes };
    let written = tokio::time::timeout(
        WRITE_DEADLINE,
        write(api, vec![Event::Mute { actor, subject, scope }, note], term),
    );
    written.await.map_err(|_| {
        ApiError::unavailable("the store is too slow; the write may or may not last")
    })?
}

pub async fn write(api: &Api, events: Vec<Event>, term: Option<Term>) -> Reply {
    Ok(Json(Written { position: api.ingest.submit(Arc::new(events), term).await? }).into_response())
}

/// `None` if the writer never received the request.
async fn forward(api: &Api, head: &Parts, writer: &str) -> Option<Reply> {
    let url = format!("{writer}{}", head.uri.path_and_query()?);
    let mut forwarded = api
        .peers
        .get_or_init(|| forwarding_client().ok())
        .as_ref()?
        .request(head.method.clone(), url)
        .header(FORWARDED, HeaderValue::from_static("1"));
    if let Some(token) = head.headers.get(header::AUTHORIZATION) {
        forwarded = forwarded.header(header::AUTHORIZATION, token);
    }
    let written = match forwarded.send().await {
        Err(error) if error.is_connect() => return None,
        // The URL would name the parties to the mute.
        Err(error) => Err(error.without_url().into()),
        Ok(reply) => {
            async { xrpc::json::<Written>(crate::source::http::check(reply).await?).await }.await
        }
    };
    Some(match written {
        Ok(written) => {
            // As a courtesy, the next check here sees the write even without `minPosition`.
            let _ = tokio::time::timeout(
                COURTESY_DEADLINE,
                api.holdings.mirror.reached(written.position),
            )
            .await;
            Ok(Json(written).into_response())
        }
        Err(error) => {
            Err(ApiError::unavailable(format!("the writer did not confirm the write: {error:#}")))
        }
    })
}
