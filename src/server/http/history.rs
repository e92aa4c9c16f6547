//! Changes to public edges over time.

use std::{str::FromStr, time::Duration};

use axum::{Json, http::Uri, response::IntoResponse};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    Api, Call, Reply,
    access::Scope,
    error::ApiError,
    request::{Paging, at_most, parameters},
    terms::{Terms, listed},
};
use crate::{
    graph::{Flags, Micros, date_of_key, parse_duration, parse_span},
    insight::history::{
        Action, Cascade, Cursor, Filter, History, Kind, Leader, Party, Pruned, Row,
    },
    sieve::Extent,
};

const LONGEST_WAIT: Duration = Duration::from_secs(60);

// The flags of `blocksieve history` too.
#[derive(Deserialize, Serialize, IntoParams, clap::Args)]
#[into_params(parameter_in = Query)]
pub struct Filters {
    /// Who made the change. For a list item, the list's owner
    #[arg(long, value_name = "ACCOUNT")]
    pub actor: Option<String>,
    /// Whom it was about. For a list block, the list
    #[arg(long, value_name = "ACCOUNT")]
    pub subject: Option<String>,
    /// A list's items and subscriptions
    #[arg(long, value_name = "URI")]
    pub list: Option<String>,
    /// The kind of record
    #[arg(long)]
    #[param(inline)]
    kind: Option<Kind>,
    /// Only adds, or only removes
    #[arg(long)]
    #[param(inline)]
    action: Option<Action>,
    /// From this time on: a date in UTC, RFC 3339, or a span before now such as 24h
    #[arg(long, value_name = "TIME")]
    #[param(value_type = Option<String>)]
    pub from: Option<Time>,
    /// Before this time
    #[arg(long, value_name = "TIME")]
    #[param(value_type = Option<String>)]
    to: Option<Time>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Time(Micros);

impl FromStr for Time {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // An unescaped `+01:00` arrives with a space.
        let time = text.parse().or_else(|_| text.replace(' ', "+").parse()).ok();
        let time = time.or_else(|| format!("{text}T00:00:00Z").parse().ok());
        let time = time.or_else(|| Some(Micros::now().minus(parse_span(text).ok()?)));
        time.map(Self).ok_or(
            "expected a date, a time with a zone such as 2026-01-31T14:00:00Z, or a span such as 24h",
        )
    }
}

impl TryFrom<String> for Time {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Time> for String {
    fn from(Time(time): Time) -> Self {
        time.to_string()
    }
}

fn history_of(api: &Api) -> Result<&History, ApiError> {
    api.history.as_ref().ok_or_else(|| ApiError::turned_off("history", "--history"))
}

async fn filter_in(uri: &Uri, api: &Api) -> Result<Filter, ApiError> {
    let Filters { actor, subject, list, kind, action, from, to } = parameters(uri)?;
    let mut names = Vec::new();
    if let Some(actor) = api.account("actor", actor.as_deref()).await? {
        names.push((Party::Actor, actor.to_string()));
    }
    if let Some(subject) = api.subject("subject", subject.as_deref()).await? {
        names.push((Party::Subject, std::sync::Arc::<str>::from(subject).to_string()));
    }
    if let Some(list) = api.list(list.as_deref()).await? {
        names.push((Party::List, list.to_string()));
    }
    Ok(Filter { names, kind, action, from: from.map(|time| time.0), to: to.map(|time| time.0) })
}

fn busy() -> ApiError {
    ApiError::unavailable("history is catching up with the log, or busy with other queries")
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Order {
    /// Newest first. Without it, `wait` waits up to 60s for a change if there is none yet.
    newest: Option<bool>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct SegmentQuery {
    segment: String,
}

// The flags of `blocksieve history --summary` too.
#[derive(Deserialize, Serialize, IntoParams, clap::Args)]
#[into_params(parameter_in = Query)]
pub struct SummaryQuery {
    /// The length of a summary's buckets [default: 1h]
    #[arg(long, value_name = "TIME")]
    bucket: Option<String>,
    /// How many accounts and lists a summary ranks [default: 10]
    #[arg(long, value_name = "N")]
    #[param(minimum = 1, maximum = 1000)]
    top: Option<usize>,
}

/// What every reply says about itself.
#[derive(Serialize, ToSchema)]
struct Provenance {
    #[schema(inline)]
    pruned: Pruned,
    /// Spans within the query whose changes this instance does not have.
    #[schema(inline)]
    missed: Vec<Span>,
}

#[derive(Serialize, ToSchema)]
struct Span {
    from: String,
    to: String,
}

impl From<Cascade<'_>> for Provenance {
    fn from(Cascade { pruned, missed, .. }: Cascade) -> Self {
        Self {
            pruned,
            missed: missed
                .iter()
                .map(|(from, to)| Span { from: from.to_string(), to: to.to_string() })
                .collect(),
        }
    }
}

#[derive(Serialize, ToSchema)]
struct Changes {
    #[schema(inline)]
    changes: Vec<EdgeChange>,
    /// Absent on the last page.
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
    /// On the last page: a cursor for the changes that are still to come.
    #[serde(skip_serializing_if = "Option::is_none")]
    tail: Option<String>,
    #[serde(flatten)]
    #[schema(inline)]
    provenance: Provenance,
}

#[derive(Serialize, ToSchema)]
struct EdgeChange {
    time: String,
    #[schema(inline)]
    action: Action,
    #[schema(inline)]
    kind: Kind,
    actor: String,
    subject: String,
    /// For a list item.
    #[serde(skip_serializing_if = "Option::is_none")]
    list: Option<String>,
    /// The record's. Absent for what 0.1.0 recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    uri: Option<String>,
    /// When the record was made, if its key says.
    #[serde(rename = "createdAt", skip_serializing_if = "Option::is_none")]
    created_at: Option<String>,
    /// For an old record that was imported or fetched: when that was. `time` is then by its key, if it has one.
    #[serde(rename = "learnedAt", skip_serializing_if = "Option::is_none")]
    learned_at: Option<String>,
}

impl From<Row> for EdgeChange {
    fn from(row: Row) -> Self {
        Self {
            uri: row.uri(),
            created_at: row.rkey.as_deref().and_then(date_of_key).map(|date| date.to_string()),
            time: row.happened().to_string(),
            learned_at: row.is_learned().then(|| row.time.to_string()),
            action: row.action,
            kind: row.kind,
            actor: row.actor.to_string(),
            subject: row.subject.to_string(),
            list: row.list.as_deref().map(Into::into),
        }
    }
}

/// Public edge changes in the order in which they were stored. Needs `--history`.
#[utoipa::path(get, path = "/v1/history",
    params(Terms, Filters, Paging, Order),
    responses((status = 200, body = inline(Changes))),
    security(("token" = ["investigate"])))]
pub async fn changes(Call { api, head, .. }: Call) -> Reply {
    let (filter, paging) = (filter_in(&head.uri, &api).await?, parameters::<Paging>(&head.uri)?);
    let limit = paging.limit()?;
    let is_backwards = parameters::<Order>(&head.uri)?.newest == Some(true);
    let first = Cursor { written: Micros(if is_backwards { i64::MAX } else { 0 }), index: 0 };
    let mut after = paging.cursor()?.unwrap_or(first);
    let wait = parameters::<Terms>(&head.uri)?.wait()?.unwrap_or_default();
    if is_backwards && !wait.is_zero() {
        return Err(ApiError::invalid("wait", "cannot be combined with newest"));
    }
    if wait > LONGEST_WAIT {
        return Err(ApiError::invalid("wait", "at most 60s"));
    }
    let deadline = tokio::time::Instant::now() + wait;
    let history = history_of(&api)?;
    loop {
        let lister =
            api.sieve.enter_to_list(Terms::ask(&head.uri, Flags::BLOCKS)?, Extent::Network).await?;
        let find = move |mut cascade: Cascade| {
            let mut rows = if is_backwards {
                cascade.latest(after, limit + 1)
            } else {
                cascade.changes(after, limit + 1)
            };
            let cursor = (rows.len() > limit).then(|| rows[limit - 1].cursor.to_string());
            let tail =
                after.max(Cursor { written: cascade.shelf.stretch.end.written, index: u32::MAX });
            rows.truncate(limit);
            let (changes, shown_tail) = (
                rows.into_iter().map(Into::into).collect(),
                (cursor.is_none() && !is_backwards).then(|| tail.to_string()),
            );
            (Changes { changes, cursor, tail: shown_tail, provenance: cascade.into() }, tail)
        };
        let page;
        (page, after) = history.query(&lister, filter.clone(), find).await.ok_or_else(busy)?;
        let has_nothing = page.changes.is_empty() && tokio::time::Instant::now() < deadline;
        if !has_nothing || tokio::time::timeout_at(deadline, history.passed(after)).await.is_err() {
            return listed(&lister, page);
        }
    }
}

/// For a backup: closes the open segment, and names every segment. Needs `investigate` too.
#[utoipa::path(post, path = "/v1/admin/history", responses((status = 200, body = Object)),
    security(("token" = ["admin"])))]
pub async fn close_segment(Call { api, grants, .. }: Call) -> Reply {
    grants.require(Scope::Investigate)?;
    let files = history_of(&api)?.closed_files(api.holdings.mirror.position()).await;
    let files =
        files.ok_or_else(|| ApiError::unavailable("history is catching up with the log"))?;
    let names: Vec<_> = files.iter().filter_map(|file| file.file_name()?.to_str()).collect();
    Ok(Json(serde_json::json!({"segments": names})).into_response())
}

/// One of those segments' files. Needs `investigate` too.
#[utoipa::path(get, path = "/v1/admin/history", params(SegmentQuery),
    responses((status = 200, content_type = "application/octet-stream", body = Vec<u8>)),
    security(("token" = ["admin"])))]
pub async fn segment(Call { api, grants, head, .. }: Call) -> Reply {
    grants.require(Scope::Investigate)?;
    let SegmentQuery { segment: name } = parameters(&head.uri)?;
    let file =
        history_of(&api)?.files().into_iter().find(|file| file.file_name() == Some(name.as_ref()));
    let file = file.ok_or_else(|| {
        ApiError::invalid("segment", "there is none of that name; it may have expired")
    })?;
    Ok(tokio::fs::read(file).await.map_err(ApiError::unavailable)?.into_response())
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Summary {
    total: u64,
    /// Only those with a change.
    #[schema(inline)]
    buckets: Vec<Bucket>,
    /// By the distinct people whose block from this span still stands.
    #[schema(inline)]
    top_subjects: Vec<TopSubject>,
    /// Likewise, those who made the changes.
    #[schema(inline)]
    top_actors: Vec<TopActor>,
    /// The lists that gained most members.
    #[schema(inline)]
    lists_by_members: Vec<TopList>,
    /// Likewise, subscribers.
    #[schema(inline)]
    lists_by_subscribers: Vec<TopList>,
    #[serde(flatten)]
    #[schema(inline)]
    provenance: Provenance,
}

#[derive(Serialize, ToSchema)]
struct Bucket {
    time: String,
    adds: u64,
    removes: u64,
}

#[derive(Serialize, ToSchema)]
struct TopList {
    list: String,
    /// Distinct accounts that came, less those that went.
    gained: u64,
}

#[derive(Serialize, ToSchema)]
struct TopSubject {
    subject: String,
    people: u64,
    adds: u64,
    removes: u64,
}

#[derive(Serialize, ToSchema)]
struct TopActor {
    actor: String,
    people: u64,
    adds: u64,
    removes: u64,
}

/// The same changes, as counts per time bucket, top subjects and top actors. Needs `--history`.
#[utoipa::path(get, path = "/v1/history/summary",
    params(Terms, Filters, SummaryQuery),
    responses((status = 200, body = inline(Summary))),
    security(("token" = ["investigate"])))]
pub async fn summary(Call { api, head, .. }: Call) -> Reply {
    let SummaryQuery { bucket, top } = parameters(&head.uri)?;
    let bucket = parse_duration(bucket.as_deref().unwrap_or("1h"));
    let bucket = bucket.map_err(|cause| ApiError::invalid("bucket", cause))?;
    let top = at_most("top", top.unwrap_or(10), 1000)?;
    let to_list = |Leader { name, people, .. }| TopList { list: name, gained: people };
    let sum_up = move |mut cascade: Cascade| {
        let found =
            cascade.summary(bucket, top).map_err(|error| ApiError::invalid("bucket", error))?;
        Ok::<_, ApiError>(Summary {
            total: found.buckets.values().flatten().sum(),
            buckets: found
                .buckets
                .into_iter()
                .map(|(time, [adds, removes])| Bucket { time: time.to_string(), adds, removes })
                .collect(),
            top_subjects: found
                .top_subjects
                .into_iter()
                .map(|Leader { name, people, changes: [adds, removes] }| TopSubject {
                    subject: name,
                    people,
                    adds,
                    removes,
                })
                .collect(),
            top_actors: found
                .top_actors
                .into_iter()
                .map(|Leader { name, people, changes: [adds, removes] }| TopActor {
                    actor: name,
                    people,
                    adds,
                    removes,
                })
                .collect(),
            lists_by_members: found.lists_by_members.into_iter().map(to_list).collect(),
            lists_by_subscribers: found.lists_by_subscribers.into_iter().map(to_list).collect(),
            provenance: cascade.into(),
        })
    };
    let filter = filter_in(&head.uri, &api).await?;
    let lister =
        api.sieve.enter_to_list(Terms::ask(&head.uri, Flags::BLOCKS)?, Extent::Network).await?;
    listed(&lister, history_of(&api)?.query(&lister, filter, sum_up).await.ok_or_else(busy)??)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_date_is_its_midnight_in_utc() {
        assert_eq!("2026-12-29".parse::<super::Time>().unwrap().0.0, 1_798_502_400_000_000);
        assert!("2026-12-29T10:00".parse::<super::Time>().is_err());
    }
}
