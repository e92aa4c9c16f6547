//! Listing mutes; and setting and removing them, on the writer or through it.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    http::{HeaderValue, header, request::Parts},
    response::IntoResponse,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Api, Call, Reply,
    error::ApiError,
    listings::page_of,
    request::Query,
    terms::{Terms, answer},
};
use crate::{
    graph::{Did, EdgeKind, Event, Flags, Link, MuteScope, Note, Subject},
    log::{Destination, Term},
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

fn forwarding_client() -> reqwest::Result<reqwest::Client> {
    crate::source::http::client(true)
        .no_proxy()
        .connect_timeout(Duration::from_secs(1))
        .timeout(WRITE_DEADLINE)
        .build()
}

/// Mutes an account or a list, replacing any earlier scope. Answers once the write is durable.
#[utoipa::path(put, path = "/v1/mutes",
    params(("actor" = String, Query), ("subject" = String, Query, description = "A DID or a list URI"),
        ("onlyReposts" = Option<bool>, Query), ("onlyQuoteposts" = Option<bool>, Query)),
    responses((status = 200, body = inline(Written))),
    security(("token" = ["write"])))]
pub async fn mute(Call { api, head, .. }: Call) -> Reply {
    let query = Query::of(&head.uri);
    let scope = MuteScope {
        only_reposts: query.optional("onlyReposts")?.unwrap_or(false),
        only_quoteposts: query.optional("onlyQuoteposts")?.unwrap_or(false),
    };
    set(&api, &head, &query, Some(scope)).await
}

/// Removes a mute. Answers once the write is durable.
#[utoipa::path(delete, path = "/v1/mutes",
    params(("actor" = String, Query), ("subject" = String, Query, description = "A DID or a list URI")),
    responses((status = 200, body = inline(Written))),
    security(("token" = ["write"])))]
pub async fn unmute(Call { api, head, .. }: Call) -> Reply {
    set(&api, &head, &Query::of(&head.uri), None).await
}

/// An account's mutes: those of accounts, and then those of lists.
#[utoipa::path(get, path = "/v1/mutes",
    params(Terms, ("actor" = String, Query), ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000), ("cursor" = Option<String>, Query)),
    responses((status = 200, body = Object)),
    security(("token" = ["mutes"])))]
pub async fn mutes(Call { api, head, .. }: Call) -> Reply {
    let query = Query::of(&head.uri);
    let (actor, limit): (Did, _) = (query.required("actor")?, query.limit("limit", 100, 1000)?);
    let after = query.optional::<Subject>("cursor")?;
    let reading = api.sieve.enter(query.ask(Flags::MUTES)?).await?;
    let kinds = if matches!(after, Some(Subject::List(_))) {
        &[EdgeKind::ListMute][..]
    } else {
        &[EdgeKind::Mute, EdgeKind::ListMute]
    };
    let (mut after, mut items, mut cursor) = (after.map(Arc::<str>::from), Vec::new(), None);
    for &kind in kinds {
        if cursor.is_none() {
            let after = after.take().unwrap_or_default();
            let page = reading.listing(kind, &actor, Direction::Outgoing, &after, limit).await?;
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
        let scopes =
            [("onlyReposts", Flags::MUTED_REPOSTS), ("onlyQuoteposts", Flags::MUTED_QUOTEPOSTS)];
        let scopes = scopes
            .into_iter()
            .filter(|(_, flag)| flags.contains(*flag))
            .map(|(name, _)| (name, json!(true)));
        Value::from_iter(scopes.chain([("subject", json!(links[0].edge.target))]))
    };
    answer(reading.caveats, page_of("mutes", items.iter().map(to_mute), cursor))
}

async fn set(api: &Api, head: &Parts, query: &Query<'_>, scope: Option<MuteScope>) -> Reply {
    let (actor, subject) = (query.required("actor")?, query.required("subject")?);
    if matches!(subject, Subject::List(_)) && scope.is_some_and(|scope| scope != MuteScope::FULL) {
        return Err(ApiError::invalid(
            "subject",
            "onlyReposts and onlyQuoteposts apply to accounts, not lists",
        ));
    }
    let destination = api.coverage.role.borrow().destination(head.headers.contains_key(FORWARDED));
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
                api.coverage.mirror.reached(written.position),
            )
            .await;
            Ok(Json(written).into_response())
        }
        Err(error) => {
            Err(ApiError::unavailable(format!("the writer did not confirm the write: {error:#}")))
        }
    })
}
