//! Lists: who is on them, who blocks by them, and what they are called. List mutes never show.

use axum::http::Uri;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    Api, Call, Reply,
    access::Scope,
    error::ApiError,
    names::given,
    request::{Paging, parameters},
    terms::{Terms, listed},
};
use crate::{
    graph::{About, Did, EdgeKind, Flags, Link, ListState, ListUri, Need, Needs, date_of_key},
    insight::counts::Count,
    lookup::{ListInfo, Listing},
    sieve::{Extent, Lister},
    store::Direction,
};

const MAX_QUERY_BYTES: usize = 256;

/// Give one of these.
#[derive(Default, Deserialize, Serialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ListsQuery {
    pub member: Option<String>,
    pub subscriber: Option<String>,
    pub owner: Option<String>,
    #[param(max_length = 256)]
    pub q: Option<String>,
    pub list: Option<String>,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct Lists {
    #[schema(inline)]
    pub lists: Vec<List>,
    /// Absent on the last page.
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
    /// For a search: how many of the index's segments it had to open.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(inline)]
    pruned: Option<Pruned>,
}

#[derive(Deserialize, Serialize, ToSchema)]
struct Pruned {
    segments: usize,
    opened: usize,
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct List {
    uri: String,
    pub name: Option<String>,
    purpose: Option<String>,
    in_force: bool,
    /// Why it is not in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<String>,
    /// With `--counts`.
    #[serde(skip_serializing_if = "Option::is_none")]
    members: Option<u64>,
    /// With `--counts`, where the whole network is held.
    #[serde(skip_serializing_if = "Option::is_none")]
    subscribers: Option<u64>,
}

/// The lists that an account is on, blocks by or owns; the moderation lists that have all of some
/// words; or one list. `member` and `q` need the `investigate` scope, and `q` needs `--list-search`.
#[utoipa::path(get, path = "/v1/lists", params(Terms, ListsQuery, Paging),
    responses((status = 200, body = inline(Lists))),
    security(("token" = ["check"]), ("token" = ["investigate"])))]
pub async fn lists(Call { api, grants, head, .. }: Call) -> Reply {
    let ListsQuery { member, subscriber, owner, q, list } = parameters(&head.uri)?;
    if [&member, &subscriber, &owner, &q, &list].into_iter().flatten().count() != 1 {
        return Err(ApiError::invalid(
            "member",
            "give one of member, subscriber, owner, q and list",
        ));
    }
    if member.is_some() || q.is_some() {
        grants.require(Scope::Investigate)?;
    }
    let paging: Paging = parameters(&head.uri)?;
    let (ask, limit) = (Terms::ask(&head.uri, Flags::BLOCKS)?, paging.limit()?);
    if let Some(words) = q {
        let lister = api.sieve.enter_to_list(ask, Extent::Network).await?;
        return listed(&lister, search(&api, &lister, &words, &paging).await?);
    }
    let after = paging.cursor::<ListUri>()?;
    let after = after.as_deref().unwrap_or_default();
    let lister;
    let Listing { items, cursor } =
        if let Some(did) = api.account("member", member.as_deref()).await? {
            lister = api.sieve.enter_to_list(ask, Extent::Network).await?;
            lister.lists_of(&did, EdgeKind::Member, after, limit).await?
        } else if let Some(did) = api.account("subscriber", subscriber.as_deref()).await? {
            let need = Need { did: &did, needs: Needs::BLOCKS | Needs::BLOCKED_LISTS };
            lister = api.sieve.enter_to_list(ask, Extent::Account(need)).await?;
            lister.lists_of(&did, EdgeKind::ListBlock, after, limit).await?
        } else if let Some(did) = api.account("owner", owner.as_deref()).await? {
            lister = api.sieve.enter_to_list(ask, lists_of(&did)).await?;
            lister.lists_owned_by(&did, after, limit).await?
        } else {
            let list = given("list", api.list(list.as_deref()).await?)?;
            lister = api.sieve.enter_to_list(ask, lists_of(list.owner_text())).await?;
            Listing { items: vec![list], cursor: None }
        };
    let lists = with_counts(&api, &lister, lister.describe_lists(items).await?).await;
    listed(&lister, Lists { lists, cursor: cursor.as_deref().map(Into::into), pruned: None })
}

fn lists_of(owner: &str) -> Extent<'_> {
    Extent::Account(Need { did: owner, needs: Needs::LISTS })
}

async fn search(
    api: &Api,
    lister: &Lister<'_>,
    words: &str,
    paging: &Paging,
) -> Result<Lists, ApiError> {
    let Some(search) = &api.search else {
        return Err(ApiError::turned_off("index of lists", "--list-search"));
    };
    if words.len() > MAX_QUERY_BYTES {
        return Err(ApiError::invalid("q", "at most 256 bytes"));
    }
    if !search.caught_up(lister).await {
        return Err(ApiError::unavailable("the lists are still being indexed"));
    }
    let Some(found) = search.find(words, paging.cursor()?, paging.limit()?) else {
        return Err(ApiError::invalid("q", "it holds no word"));
    };
    let mut lists = lister.describe_lists(found.lists).await?;
    lists.retain(|list| list.is_modlist);
    Ok(Lists {
        lists: with_counts(api, lister, lists).await,
        cursor: found.cursor.map(|cursor| cursor.to_string()),
        pruned: Some(Pruned { segments: found.segments, opened: found.opened }),
    })
}

async fn with_counts(api: &Api, lister: &Lister<'_>, lists: Vec<ListInfo>) -> Vec<List> {
    let counts = match &api.counts {
        Some(counts) => counts.caught_up(lister).await.map(|()| counts),
        None => None,
    };
    let mut all = Vec::with_capacity(lists.len());
    for ListInfo { uri, state, is_modlist, about } in lists {
        let about = about.as_deref();
        let purpose = about.map(|about| &*about.purpose).or(is_modlist.then_some(About::MODLIST));
        let mut list = List {
            uri: uri.to_string(),
            name: about.map(|about| about.name.to_string()),
            purpose: purpose.map(Into::into),
            in_force: state == ListState::InForce,
            reason: state.reason().map(Into::into),
            description: about
                .map(|about| about.description.to_string())
                .filter(|text| !text.is_empty()),
            members: None,
            subscribers: None,
        };
        if let Some(counts) = counts {
            list.members = Some(counts.of(Count::Members, &uri).await);
            // On demand, only a few of them are held.
            if api.coverage.conditions().on_demand.is_none() {
                list.subscribers = Some(counts.of(Count::Subscribers, &uri).await);
            }
        }
        all.push(list);
    }
    all
}

#[derive(Deserialize, Serialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ListQuery {
    pub list: String,
}

/// It has `members` or `subscribers`.
#[derive(Serialize, ToSchema)]
struct Accounts {
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(inline)]
    members: Option<Vec<Account>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(inline)]
    subscribers: Option<Vec<Account>>,
    /// Absent on the last page.
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Account {
    did: String,
    /// Of the item or the subscription.
    uri: Option<String>,
    /// When that was made, if its key says.
    #[serde(skip_serializing_if = "Option::is_none")]
    created_at: Option<String>,
}

/// The accounts that the list's owner has put on it.
#[utoipa::path(get, path = "/v1/lists/members", params(Terms, ListQuery, Paging),
    responses((status = 200, body = inline(Accounts))),
    security(("token" = ["check"]), ("token" = ["investigate"])))]
pub async fn members(Call { api, head, .. }: Call) -> Reply {
    accounts(&api, &head.uri, EdgeKind::Member).await
}

/// The accounts that block by the list.
#[utoipa::path(get, path = "/v1/lists/subscribers", params(Terms, ListQuery, Paging),
    responses((status = 200, body = inline(Accounts))),
    security(("token" = ["investigate"])))]
pub async fn subscribers(Call { api, head, .. }: Call) -> Reply {
    accounts(&api, &head.uri, EdgeKind::ListBlock).await
}

async fn accounts(api: &Api, uri: &Uri, kind: EdgeKind) -> Reply {
    let ListQuery { list } = parameters(uri)?;
    let list = given("list", api.list(Some(&list)).await?)?;
    let paging: Paging = parameters(uri)?;
    let (after, limit) = (paging.cursor::<Did>()?, paging.limit()?);
    let are_members = kind == EdgeKind::Member;
    let (direction, extent) = if are_members {
        (Direction::Outgoing, lists_of(list.owner_text()))
    } else {
        (Direction::Incoming, Extent::Network)
    };
    let lister = api.sieve.enter_to_list(Terms::ask(uri, Flags::BLOCKS)?, extent).await?;
    let after = after.as_deref().unwrap_or_default();
    let Listing { items, cursor } = lister.listing(kind, &list, direction, after, limit).await?;
    let account = |link: &Link| Account {
        did: if are_members { link.edge.target.to_string() } else { link.edge.source.to_string() },
        uri: link.uri(),
        created_at: date_of_key(&link.rkey).map(|date| date.to_string()),
    };
    let found = Some(items.iter().map(|links| account(&links[0])).collect());
    let (members, subscribers) = if are_members { (found, None) } else { (None, found) };
    listed(&lister, Accounts { members, subscribers, cursor: cursor.as_deref().map(Into::into) })
}
