//! Who blocks whom, and how many.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::{
    Call, Reply,
    access::Scope,
    error::ApiError,
    names::given,
    request::Query,
    terms::{Terms, answer},
};
use crate::{
    graph::{Did, EdgeKind, Flags, ListState, Need, Needs, date_of_key},
    insight::counts::Count,
    store::Direction,
};

/// Of a thousand each, for one count. The most listed accounts are on about 50,000.
const MOST_PAGES_OF_LISTS: usize = 100;

/// `{NAME: [...], "cursor"?}`
pub fn page_of(
    name: &str,
    items: impl Iterator<Item = Value>,
    cursor: Option<impl Serialize>,
) -> Value {
    let cursor = cursor.map(|cursor| ("cursor", json!(cursor)));
    Value::from_iter([(name, items.collect())].into_iter().chain(cursor))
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
    params(Terms, ("actor" = Option<String>, Query), ("subject" = Option<String>, Query),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000), ("cursor" = Option<String>, Query)),
    responses((status = 200, body = inline(Blocks))),
    security(("token" = ["check"]), ("token" = ["investigate"])))]
pub async fn blocks(Call { api, grants, head, .. }: Call) -> Reply {
    let query = Query::of(&head.uri);
    let (did, direction) =
        match (api.account(&query, "actor").await?, api.account(&query, "subject").await?) {
            (Some(actor), None) => (actor, Direction::Outgoing),
            (None, Some(subject)) => {
                grants.require(Scope::Investigate).map(|()| (subject, Direction::Incoming))?
            }
            _ => return Err(ApiError::invalid("actor", "give either actor or subject")),
        };
    let after = query.optional::<Did>("cursor")?;
    let limit = query.limit("limit", 100, 1000)?;
    let author =
        (direction == Direction::Outgoing).then_some(Need { did: &did, needs: Needs::BLOCKS });
    let reading = api.sieve.enter_to_list(query.ask(Flags::BLOCKS)?, author).await?;
    let listing = reading
        .listing(EdgeKind::Block, &did, direction, after.as_deref().unwrap_or_default(), limit)
        .await?;
    let blocks = listing.items.iter().map(|links| &links[0]).map(|link| Block {
        actor: &link.edge.source,
        subject: &link.edge.target,
        uri: link.uri().unwrap_or_default(),
        created_at: date_of_key(&link.rkey).map(|date| date.to_string()),
    });
    super::terms::answer_of(
        &reading,
        Blocks { blocks: blocks.collect(), cursor: listing.cursor.as_deref() },
    )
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
#[utoipa::path(get, path = "/v1/counts", params(Terms, ("did" = String, Query)), responses((status = 200, body = inline(BlockCounts))),
    security(("token" = ["check"]), ("token" = ["investigate"])))]
pub async fn counts(Call { api, head, .. }: Call) -> Reply {
    let counts = api.counts.as_ref().ok_or_else(|| ApiError::turned_off("counts", "--counts"))?;
    let query = Query::of(&head.uri);
    let (did, reading): (Did, _) = (
        given("did", api.account(&query, "did").await?)?,
        api.sieve.enter_to_list(query.ask(Flags::BLOCKS)?, None).await?,
    );
    counts
        .caught_up(&reading)
        .await
        .ok_or_else(|| ApiError::unavailable("the store is still being counted"))?;

    let (mut blocked_by_list, mut after) = (0, Some(Arc::<str>::default()));
    for _ in 0..MOST_PAGES_OF_LISTS {
        let Some(from) = after.take() else { break };
        let (page, mut subscribed) =
            (reading.lists_of(&did, EdgeKind::Member, &from, 1000).await?, Vec::new());
        for list in page.items {
            let subscribers = counts.of(Count::Subscribers, &list).await;
            subscribed.extend((subscribers > 0).then_some((list, subscribers)));
        }
        let lists = reading
            .describe_lists(subscribed.iter().map(|(list, _)| list.clone()).collect())
            .await?;
        let in_force =
            lists.iter().zip(subscribed).filter(|(list, _)| list.state == ListState::InForce);
        (blocked_by_list, after) =
            (blocked_by_list + in_force.map(|(_, (_, count))| count).sum::<u64>(), page.cursor);
    }
    let (blocking, blocked_by) =
        (counts.of(Count::Blocking, &did).await, counts.of(Count::BlockedBy, &did).await);
    answer(
        reading.caveats,
        BlockCounts {
            blocking,
            blocked_by,
            blocked_by_list,
            capped: after.is_some(),
            approximate: true,
        },
    )
}
