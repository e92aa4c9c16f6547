//! Who blocks whom, and how many.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    Call, Reply,
    access::Scope,
    error::ApiError,
    names::given,
    request::{Paging, parameters},
    terms::{Terms, listed},
};
use crate::{
    graph::{Did, EdgeKind, Flags, ListState, Need, Needs, date_of_key},
    insight::counts::Count,
    sieve::Extent,
    store::Direction,
};

/// Of a thousand each, for one count. The most listed accounts are on about 50,000.
const MOST_PAGES_OF_LISTS: usize = 100;

/// Give one of the two.
#[derive(Default, Deserialize, Serialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct BlocksQuery {
    pub actor: Option<String>,
    pub subject: Option<String>,
}

#[derive(Deserialize, Serialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct CountsQuery {
    pub did: String,
}

#[derive(Serialize, ToSchema)]
struct Blocks<'a> {
    #[schema(inline)]
    blocks: Vec<Block<'a>>,
    /// Absent on the last page.
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<&'a str>,
}

#[derive(Serialize, ToSchema)]
struct Block<'a> {
    actor: &'a str,
    subject: &'a str,
    /// The first of the pair's records.
    uri: String,
    /// When it was made, if its key says.
    #[serde(rename = "createdAt", skip_serializing_if = "Option::is_none")]
    created_at: Option<String>,
}

/// The accounts that `actor` blocks directly, or that block `subject`, each once. The second needs
/// the `investigate` scope.
#[utoipa::path(get, path = "/v1/blocks",
    params(Terms, BlocksQuery, Paging),
    responses((status = 200, body = inline(Blocks))),
    security(("token" = ["check"]), ("token" = ["investigate"])))]
pub async fn blocks(Call { api, grants, head, .. }: Call) -> Reply {
    let BlocksQuery { actor, subject } = parameters(&head.uri)?;
    let actor = api.account("actor", actor.as_deref()).await?;
    let subject = api.account("subject", subject.as_deref()).await?;
    let (did, direction, extent) = match (&actor, &subject) {
        (Some(did), None) => {
            (did, Direction::Outgoing, Extent::Account(Need { did, needs: Needs::BLOCKS }))
        }
        (None, Some(did)) => {
            grants.require(Scope::Investigate)?;
            (did, Direction::Incoming, Extent::Network)
        }
        _ => return Err(ApiError::invalid("actor", "give either actor or subject")),
    };
    let paging: Paging = parameters(&head.uri)?;
    let (after, limit) = (paging.cursor::<Did>()?, paging.limit()?);
    let lister = api.sieve.enter_to_list(Terms::ask(&head.uri, Flags::BLOCKS)?, extent).await?;
    let after = after.as_deref().unwrap_or_default();
    let listing = lister.listing(EdgeKind::Block, did, direction, after, limit).await?;
    let blocks = listing.items.iter().map(|links| &links[0]).map(|link| Block {
        actor: &link.edge.source,
        subject: &link.edge.target,
        uri: link.uri().unwrap_or_default(),
        created_at: date_of_key(&link.rkey).map(|date| date.to_string()),
    });
    listed(&lister, Blocks { blocks: blocks.collect(), cursor: listing.cursor.as_deref() })
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct BlockCounts {
    blocking: u64,
    blocked_by: u64,
    /// Subscriptions, not people, to the lists in force that hold the account.
    blocked_by_list: u64,
    /// Present if it is on over 100,000 lists, and only those were counted.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    capped: bool,
    /// Always true: about one count in a thousand includes another account's.
    approximate: bool,
}

/// How many accounts `did` blocks directly, how many block it, and how many subscriptions its lists have. Needs `--counts`.
#[utoipa::path(get, path = "/v1/counts", params(Terms, CountsQuery), responses((status = 200, body = inline(BlockCounts))),
    security(("token" = ["check"]), ("token" = ["investigate"])))]
pub async fn counts(Call { api, head, .. }: Call) -> Reply {
    let counts = api.counts.as_ref().ok_or_else(|| ApiError::turned_off("counts", "--counts"))?;
    let CountsQuery { did } = parameters(&head.uri)?;
    let did = given("did", api.account("did", Some(&did)).await?)?;
    let lister =
        api.sieve.enter_to_list(Terms::ask(&head.uri, Flags::BLOCKS)?, Extent::Network).await?;
    counts
        .caught_up(&lister)
        .await
        .ok_or_else(|| ApiError::unavailable("the store is still being counted"))?;

    let (mut blocked_by_list, mut after) = (0, Some(Arc::<str>::default()));
    for _ in 0..MOST_PAGES_OF_LISTS {
        let Some(from) = after.take() else { break };
        let (page, mut subscribed) =
            (lister.lists_of(&did, EdgeKind::Member, &from, 1000).await?, Vec::new());
        for list in page.items {
            let subscribers = counts.of(Count::Subscribers, &list).await;
            if subscribers > 0 {
                subscribed.push((list, subscribers));
            }
        }
        let lists = lister
            .describe_lists(subscribed.iter().map(|(list, _)| list.clone()).collect())
            .await?;
        let in_force =
            lists.iter().zip(subscribed).filter(|(list, _)| list.state == ListState::InForce);
        blocked_by_list += in_force.map(|(_, (_, count))| count).sum::<u64>();
        after = page.cursor;
    }
    let (blocking, blocked_by) =
        (counts.of(Count::Blocking, &did).await, counts.of(Count::BlockedBy, &did).await);
    listed(
        &lister,
        BlockCounts {
            blocking,
            blocked_by,
            blocked_by_list,
            capped: after.is_some(),
            approximate: true,
        },
    )
}
