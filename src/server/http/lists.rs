//! Lists: who is on them, who blocks by them, and what they are called. List mutes never show.

use axum::http::request::Parts;
use serde_json::{Value, json};

use super::{
    Api, Call, Reply,
    access::Scope,
    error::ApiError,
    listings::page_of,
    names::given,
    request::Query,
    terms::{Terms, answer_of},
};
use crate::{
    graph::{About, Did, EdgeKind, Flags, Link, ListState, ListUri, Need, Needs, date_of_key},
    insight::counts::Count,
    lookup::{ListInfo, Listing},
    sieve::Reading,
    store::Direction,
};

const SELECTORS: [&str; 5] = ["member", "subscriber", "owner", "q", "list"];
const MAX_QUERY_BYTES: usize = 256;

/// The lists that an account is on, blocks by or owns; the moderation lists that have all of some
/// words; or one list. `member` and `q` need the `investigate` scope, and `q` needs `--list-search`.
#[utoipa::path(get, path = "/v1/lists",
    params(Terms, ("member" = Option<String>, Query), ("subscriber" = Option<String>, Query), ("owner" = Option<String>, Query),
        ("q" = Option<String>, Query, max_length = 256), ("list" = Option<String>, Query),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000), ("cursor" = Option<String>, Query)),
    responses((status = 200, body = Object)),
    security(("token" = ["check"]), ("token" = ["investigate"])))]
pub async fn lists(Call { api, grants, head, .. }: Call) -> Reply {
    let query = Query::of(&head.uri);
    let named: Vec<_> =
        SELECTORS.into_iter().filter(|name| query.all(name).next().is_some()).collect();
    let [selector] = named[..] else {
        return Err(ApiError::invalid(
            "member",
            "give one of member, subscriber, owner, q and list",
        ));
    };
    if matches!(selector, "member" | "q") {
        grants.require(Scope::Investigate)?;
    }
    let limit = query.limit("limit", 100, 1000)?;
    let ask = query.ask(Flags::BLOCKS)?;
    if selector == "q" {
        return search(&api, &api.sieve.enter_to_list(ask, None).await?, &query, limit).await;
    }
    let list = api.list(&query).await?;
    let did = match &list {
        Some(list) => list.owner(),
        None => given(selector, api.account(&query, selector).await?)?,
    };
    let needs =
        if selector == "subscriber" { Needs::BLOCKS | Needs::BLOCKED_LISTS } else { Needs::LISTS };
    let reading = api
        .sieve
        .enter_to_list(ask, (selector != "member").then_some(Need { did: &did, needs }))
        .await?;
    let after = query.optional::<ListUri>("cursor")?;
    let after = after.as_deref().unwrap_or_default();
    let Listing { items, cursor } = match selector {
        "member" => reading.lists_of(&did, EdgeKind::Member, after, limit).await?,
        "subscriber" => reading.lists_of(&did, EdgeKind::ListBlock, after, limit).await?,
        "owner" => reading.lists_owned_by(&did, after, limit).await?,
        _ => Listing { items: Vec::from_iter(list), cursor: None },
    };
    let lists = to_json(&api, &reading, reading.describe_lists(items).await?).await;
    answer_of(&reading, page_of("lists", lists.into_iter(), cursor))
}

async fn search(api: &Api, reading: &Reading<'_>, query: &Query<'_>, limit: usize) -> Reply {
    let search = api
        .search
        .as_ref()
        .ok_or_else(|| ApiError::turned_off("index of lists", "--list-search"))?;
    let words: String = query.required("q")?;
    if words.len() > MAX_QUERY_BYTES {
        return Err(ApiError::invalid("q", "at most 256 bytes"));
    }
    if !search.caught_up(reading).await {
        return Err(ApiError::unavailable("the lists are still being indexed"));
    }
    let found = search
        .find(&words, query.optional("cursor")?, limit)
        .ok_or_else(|| ApiError::invalid("q", "it holds no word"))?;
    let mut lists = reading.describe_lists(found.lists).await?;
    lists.retain(|list| list.is_modlist);
    let mut reply = json!({"lists": to_json(api, reading, lists).await, "pruned": {"segments": found.segments, "opened": found.opened}});
    found.cursor.inspect(|cursor| reply["cursor"] = json!(cursor.to_string()));
    answer_of(reading, reply)
}

async fn to_json(api: &Api, reading: &Reading<'_>, lists: Vec<ListInfo>) -> Vec<Value> {
    let counts = match &api.counts {
        Some(counts) => counts.caught_up(reading).await.map(|()| counts),
        None => None,
    };
    let mut all = Vec::with_capacity(lists.len());
    for ListInfo { uri, state, is_modlist, about } in lists {
        let purpose =
            about.as_ref().map(|about| &*about.purpose).or(is_modlist.then_some(About::MODLIST));
        let mut list = json!({"uri": uri, "name": about.as_ref().map(|about| &about.name), "purpose": purpose, "inForce": state == ListState::InForce});
        state.reason().inspect(|reason| list["reason"] = json!(reason));
        about
            .filter(|about| !about.description.is_empty())
            .inspect(|about| list["description"] = json!(about.description));
        if let Some(counts) = counts {
            list["members"] = json!(counts.of(Count::Members, &uri).await);
            // On demand, only a few of them are held.
            if api.coverage.verdict().by_account.is_none() {
                list["subscribers"] = json!(counts.of(Count::Subscribers, &uri).await);
            }
        }
        all.push(list);
    }
    all
}

/// The accounts that the list's owner has put on it.
#[utoipa::path(get, path = "/v1/lists/members",
    params(Terms, ("list" = String, Query), ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000), ("cursor" = Option<String>, Query)),
    responses((status = 200, body = Object)),
    security(("token" = ["check"]), ("token" = ["investigate"])))]
pub async fn members(Call { api, head, .. }: Call) -> Reply {
    accounts(&api, &head, "members", EdgeKind::Member, Direction::Outgoing).await
}

/// The accounts that block by the list.
#[utoipa::path(get, path = "/v1/lists/subscribers",
    params(Terms, ("list" = String, Query), ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000), ("cursor" = Option<String>, Query)),
    responses((status = 200, body = Object)),
    security(("token" = ["investigate"])))]
pub async fn subscribers(Call { api, head, .. }: Call) -> Reply {
    accounts(&api, &head, "subscribers", EdgeKind::ListBlock, Direction::Incoming).await
}

async fn accounts(
    api: &Api,
    head: &Parts,
    name: &str,
    kind: EdgeKind,
    direction: Direction,
) -> Reply {
    let query = Query::of(&head.uri);
    let (list, after): (ListUri, Option<Did>) =
        (given("list", api.list(&query).await?)?, query.optional("cursor")?);
    let (after, limit) = (after.as_deref().unwrap_or_default(), query.limit("limit", 100, 1000)?);
    let author = (direction == Direction::Outgoing)
        .then_some(Need { did: list.owner_text(), needs: Needs::LISTS });
    let reading = api.sieve.enter_to_list(query.ask(Flags::BLOCKS)?, author).await?;
    let Listing { items, cursor } = reading.listing(kind, &list, direction, after, limit).await?;
    let to_json = |link: &Link| {
        let did =
            if direction == Direction::Outgoing { &link.edge.target } else { &link.edge.source };
        let mut account = json!({"did": did, "uri": link.uri()});
        date_of_key(&link.rkey).inspect(|date| account["createdAt"] = json!(date.to_string()));
        account
    };
    answer_of(&reading, page_of(name, items.iter().map(|links| to_json(&links[0])), cursor))
}
