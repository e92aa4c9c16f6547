//! Changes to public edges over time.

use std::time::Duration;

use axum::{Json, response::IntoResponse};
use clap::ValueEnum;
use serde::Serialize;
use utoipa::{IntoParams, ToSchema};

use super::{
    Api, Call, Reply,
    access::Scope,
    error::ApiError,
    request::Query,
    terms::{Terms, answer},
};
use crate::{
    graph::{Did, Flags, ListUri, Micros, Subject, date_of_key},
    insight::history::{
        Action, Cascade, Cursor, Filter, History, Kind, Leader, Party, Pruned, Row,
    },
    sieve::Reading,
};

const LONGEST_WAIT: Duration = Duration::from_secs(60);

#[derive(Clone, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filters {
    /// Who made the change. For a list item, the list's owner.
    #[param(value_type = Option<String>)]
    actor: Option<Did>,
    /// An account, or for a list block the list.
    #[param(value_type = Option<String>)]
    subject: Option<Subject>,
    /// A list's items and subscriptions.
    #[param(value_type = Option<String>)]
    list: Option<ListUri>,
    #[param(inline)]
    kind: Option<Kind>,
    #[param(inline)]
    action: Option<Action>,
    /// RFC 3339, included.
    #[param(value_type = Option<String>, format = DateTime)]
    from: Option<Micros>,
    /// RFC 3339, not included.
    #[param(value_type = Option<String>, format = DateTime)]
    to: Option<Micros>,
}

fn history_of(api: &Api) -> Result<&History, ApiError> {
    api.history.as_ref().ok_or_else(|| ApiError::turned_off("history", "--history"))
}

fn choice<T: ValueEnum>(query: &Query, name: &'static str) -> Result<Option<T>, ApiError> {
    let unknown = |_| {
        let names: Vec<_> = T::value_variants()
            .iter()
            .filter_map(T::to_possible_value)
            .map(|value| value.get_name().to_owned())
            .collect();
        ApiError::invalid(name, format_args!("expected one of {}", names.join(", ")))
    };
    query.text(name)?.map(|text| T::from_str(text, true).map_err(unknown)).transpose()
}

fn time(query: &Query, name: &'static str) -> Result<Option<Micros>, ApiError> {
    // An unescaped `+01:00` arrives with a space.
    let parse = |text: &str| text.parse().or_else(|_| text.replace(' ', "+").parse());
    let invalid =
        |_| ApiError::invalid(name, "expected a time with a zone, such as 2026-01-31T14:00:00Z");
    query.text(name)?.map(|text| parse(text).map_err(invalid)).transpose()
}

impl Filters {
    async fn of(api: &Api, query: &Query<'_>) -> Result<Self, ApiError> {
        Ok(Self {
            actor: api.account(query, "actor").await?,
            subject: api.subject(query, "subject").await?,
            list: api.list(query).await?,
            kind: choice(query, "kind")?,
            action: choice(query, "action")?,
            from: time(query, "from")?,
            to: time(query, "to")?,
        })
    }

    async fn run<T: Send + 'static>(
        self,
        api: &Api,
        reading: &Reading<'_>,
        run: impl FnOnce(Cascade) -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        let history = history_of(api)?;
        let Self { actor, subject, list, kind, action, from, to } = self;
        let names: [Option<std::sync::Arc<str>>; 3] =
            [actor.map(Into::into), subject.map(Into::into), list.map(Into::into)];
        let names = Party::ALL
            .into_iter()
            .zip(names)
            .filter_map(|(party, name)| Some((party, name?.to_string())));
        let filter = Filter { names: names.collect(), kind, action, from, to };
        let outcome = history.query(reading, filter, run).await;
        outcome.ok_or_else(|| {
            ApiError::unavailable("history is catching up with the log, or busy with other queries")
        })
    }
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
}

impl From<Row> for EdgeChange {
    fn from(row: Row) -> Self {
        Self {
            uri: row.uri(),
            created_at: row.rkey.as_deref().and_then(date_of_key).map(|date| date.to_string()),
            time: row.time.to_string(),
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
    params(Terms, Filters, ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000), ("cursor" = Option<String>, Query),
        ("newest" = Option<bool>, Query, description = "Newest first"),
        ("wait" = Option<String>, Query, description = "With no changes yet, wait up to this long for one, such as 30s")),
    responses((status = 200, body = inline(Changes))),
    security(("token" = ["investigate"])))]
pub async fn changes(Call { api, head, .. }: Call) -> Reply {
    let query = Query::of(&head.uri);
    let (filters, limit) = (Filters::of(&api, &query).await?, query.limit("limit", 100, 1000)?);
    let is_backwards = query.optional("newest")? == Some(true);
    let first = Cursor { written: Micros(if is_backwards { i64::MAX } else { 0 }), index: 0 };
    let mut after = query.optional("cursor")?.unwrap_or(first);
    let wait = query.duration("wait")?.unwrap_or_default();
    if is_backwards && !wait.is_zero() {
        return Err(ApiError::invalid("wait", "cannot be combined with newest"));
    }
    if wait > LONGEST_WAIT {
        return Err(ApiError::invalid("wait", "at most 60s"));
    }
    let deadline = tokio::time::Instant::now() + wait;
    let history = history_of(&api)?;
    loop {
        let reading = api.sieve.enter_to_list(query.ask(Flags::BLOCKS)?, None).await?;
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
        (page, after) = filters.clone().run(&api, &reading, find).await?;
        let has_nothing = page.changes.is_empty() && tokio::time::Instant::now() < deadline;
        if !has_nothing || tokio::time::timeout_at(deadline, history.passed(after)).await.is_err() {
            return answer(reading.caveats, page);
        }
    }
}

/// For a backup: closes the open segment, and names every segment. Needs `investigate` too.
#[utoipa::path(post, path = "/v1/admin/history", responses((status = 200, body = Object)),
    security(("token" = ["admin"])))]
pub async fn close_segment(Call { api, grants, .. }: Call) -> Reply {
    grants.require(Scope::Investigate)?;
    let files = history_of(&api)?.closed_files(api.coverage.mirror.position()).await;
    let files =
        files.ok_or_else(|| ApiError::unavailable("history is catching up with the log"))?;
    let names: Vec<_> = files.iter().filter_map(|file| file.file_name()?.to_str()).collect();
    Ok(Json(serde_json::json!({"segments": names})).into_response())
}

/// One of those segments' files. Needs `investigate` too.
#[utoipa::path(get, path = "/v1/admin/history", params(("segment" = String, Query)),
    responses((status = 200, content_type = "application/octet-stream", body = Vec<u8>)),
    security(("token" = ["admin"])))]
pub async fn segment(Call { api, grants, head, .. }: Call) -> Reply {
    grants.require(Scope::Investigate)?;
    let name: String = Query::of(&head.uri).required("segment")?;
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
    params(Terms, Filters, ("bucket" = Option<String>, Query, description = "Such as 5m or 1d; an hour by default"),
        ("top" = Option<u32>, Query, minimum = 1, maximum = 1000)),
    responses((status = 200, body = inline(Summary))),
    security(("token" = ["investigate"])))]
pub async fn summary(Call { api, head, .. }: Call) -> Reply {
    let query = Query::of(&head.uri);
    let bucket = query.duration("bucket")?.unwrap_or(Duration::from_secs(3600));
    let top = query.limit("top", 10, 1000)?;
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
    let (filters, reading) = (
        Filters::of(&api, &query).await?,
        api.sieve.enter_to_list(query.ask(Flags::BLOCKS)?, None).await?,
    );
    answer(reading.caveats, filters.run(&api, &reading, sum_up).await??)
}
