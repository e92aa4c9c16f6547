//! The questions: one pair, or a page.

use std::{collections::BTreeMap, fmt::Write};

use axum::{Json, http::request::Parts, response::IntoResponse};
use serde::Deserialize;
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::{
    Api, Call, Reply,
    body::read_body,
    error::ApiError,
    labels,
    page_body::{self, Include, Items, MAX_BODY_BYTES, ask, finish},
    request::{account, parameters, parse_json},
    terms::{self, Terms, with_caveats},
};
use crate::{
    graph::{Flags, account_of},
    lookup::{Answer, OnLists, Pair},
    sieve::{Reading, pairs_of},
    source::wire::record::Text,
};

const MAX_LABELS: usize = 20_000;

/// Each is a DID, or an `at://` URI that stands for its author.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Question {
    subject: String,
    by: String,
}

/// Is `subject` blocked by `by`, directly or through a list?
#[utoipa::path(get, path = "/v1/blocked",
    params(Terms, Question),
    responses((status = 200, body = inline(super::schemas::Blocked))),
    security(("token" = ["check"])))]
pub async fn blocked(Call { api, head, .. }: Call) -> Reply {
    single(&api, &head, Flags::BLOCKING | Flags::BLOCKING_BY_LIST, "blocked").await
}

/// Is `subject` muted by `by`, directly or through a list? A mute of only reposts or quotes is not.
#[utoipa::path(get, path = "/v1/muted",
    params(Terms, Question),
    responses((status = 200, body = inline(super::schemas::Muted))),
    security(("token" = ["mutes"])))]
pub async fn muted(Call { api, head, .. }: Call) -> Reply {
    single(&api, &head, Flags::MUTES, "muted").await
}

async fn single(api: &Api, head: &Parts, flags: Flags, name: &str) -> Reply {
    let Question { subject, by } = parameters(&head.uri)?;
    let pair = (account("by", &by)?, account("subject", &subject)?);
    let reading = api.sieve.enter(Terms::ask(&head.uri, flags)?).await?;
    let answer = reading.check(&[pair]).await?;
    let reply = BTreeMap::from([(name, !answer.matches.is_empty())]);
    let caveats = reading.caveats | answer.caveats;
    if answer.missing.is_empty() {
        return Ok(with_caveats(Json(reply).into_response(), caveats));
    }
    terms::answer(caveats, &answer.missing, reply)
}

/// Unknown fields are refused: a misspelt `include` would otherwise read as "nobody is muted".
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CheckRequest<'a> {
    /// The viewer. Goes with `others`, and may be left out where there are `lists`.
    #[serde(borrow)]
    #[schema(value_type = Option<String>)]
    actor: Option<Text<'a>>,
    /// DIDs, or `at://` URIs that stand for their authors.
    #[schema(value_type = Option<Vec<String>>, max_items = 10000)]
    others: Option<Items<Text<'a>>>,
    /// `[actor, other]` pairs, in place of `actor` and `others`.
    #[schema(value_type = Option<Vec<Vec<String>>>, max_items = 10000)]
    pairs: Option<Items<(Text<'a>, Text<'a>)>>,
    /// Lists of any purpose, as `at://` URIs. The items that are on them are reported.
    #[schema(value_type = Option<Vec<String>>, max_items = 100)]
    lists: Option<Items<Text<'a>>>,
    /// Defaults to `["blocks"]`.
    #[schema(inline)]
    include: Option<Vec<Include>>,
    /// Wait until this write is visible.
    min_position: Option<u64>,
    /// The caveats that this request accepts.
    #[serde(default)]
    allow: Vec<String>,
    /// How long to wait for accounts that are being fetched on demand. Defaults to `2s`.
    wait: Option<String>,
}

/// Checks a page of accounts or posts. Only items with something to report appear. For a feed's
/// reposts, replies and quotes, see `/v1/feed`.
#[utoipa::path(post, path = "/v1/check", params(Terms), request_body = inline(CheckRequest),
    responses((status = 200, body = inline(super::schemas::CheckReply))),
    security(("token" = ["check"])))]
pub async fn check(Call { api, grants, head, body }: Call) -> Reply {
    let body = read_body(body, MAX_BODY_BYTES, api.limits.client_timeout).await?;
    let mut request: CheckRequest = parse_json(&body)?;
    let terms = Terms {
        allow: std::mem::take(&mut request.allow),
        min_position: request.min_position,
        wait: request.wait.take(),
    };
    let ask = ask(&head.uri, request.include.as_deref(), &terms, grants)?;
    let (pairs, invalid) = request.pairs()?;

    if ask.labels {
        labels::require_labels(&api)?;
    }
    let reading = api.sieve.enter(ask).await?;
    let viewer = request.actor.as_deref().and_then(account_of);
    let (answer, on_lists) = if request.lists.is_none() {
        (reading.check_page(&pairs, viewer).await?, OnLists::new())
    } else {
        let lists = page_body::lists(request.lists.as_ref())?;
        let accounts = Vec::from_iter(pairs.iter().map(|pair| pair.1));
        let has_actors = viewer.is_some() || request.pairs.is_some();
        let asked = if has_actors { &pairs[..] } else { &[] };
        Box::pin(reading.check_with_lists(asked, viewer, &accounts, &lists)).await?
    };
    let labels = match ask.labels {
        true => Box::pin(labels_of(&reading, &request, &pairs)).await?,
        false => BTreeMap::new(),
    };
    let report = Report {
        pairs: &pairs,
        invalid,
        answer,
        labels,
        on_lists,
        with_records: request.includes(Include::Records),
    };
    Ok(finish(report.render(), &report.answer, reading.caveats))
}

/// For each item with labels on its account or its record, those labels.
async fn labels_of(
    reading: &Reading<'_>,
    request: &CheckRequest<'_>,
    pairs: &[Pair<'_>],
) -> Result<BTreeMap<usize, Value>, ApiError> {
    let texts: Vec<&str> = match (&request.others, &request.pairs) {
        (Some(others), _) => others.within_the_limit()?.iter().map(|other| &**other).collect(),
        (_, Some(pairs)) => pairs.within_the_limit()?.iter().map(|pair| &*pair.1).collect(),
        _ => Vec::new(),
    };
    let valid = pairs.iter().zip(texts).enumerate().filter(|(_, (pair, _))| !pair.1.is_empty());
    let (indexes, items): (Vec<_>, Vec<_>) =
        valid.map(|(index, (pair, text))| (index, [pair.1, text])).unzip();
    let found = reading.labels_on(items.as_flattened()).await?;
    let on_item = |&[did, item]: &[&str; 2]| {
        found.get(did).into_iter().chain(found.get(item).filter(|_| item != did)).flatten()
    };
    if items.iter().flat_map(on_item).nth(MAX_LABELS).is_some() {
        return Err(ApiError::too_large("20,000 labels in a reply; send fewer items"));
    }
    let labelled = indexes
        .into_iter()
        .zip(items.iter().map(on_item))
        .filter(|(_, labels)| labels.clone().next().is_some());
    Ok(labelled.map(|(index, labels)| (index, labels.map(labels::to_json).collect())).collect())
}

impl CheckRequest<'_> {
    fn includes(&self, wanted: Include) -> bool {
        self.include.as_ref().is_some_and(|include| include.contains(&wanted))
    }

    fn pairs(&self) -> Result<(Vec<Pair<'_>>, Vec<usize>), ApiError> {
        match (&self.actor, &self.others, &self.pairs) {
            (Some(actor), Some(others), None) => {
                let actor = page_body::viewer("actor", actor)?;
                Ok(pairs_of(
                    others
                        .within_the_limit()?
                        .iter()
                        .map(|other| Some((actor, account_of(other)?))),
                ))
            }
            (None, None, Some(pairs)) => Ok(pairs_of(
                pairs
                    .within_the_limit()?
                    .iter()
                    .map(|(actor, other)| account_of(actor).zip(account_of(other))),
            )),
            (None, Some(others), None) if self.lists.is_some() => Ok(pairs_of(
                others.within_the_limit()?.iter().map(|other| Some(("", account_of(other)?))),
            )),
            (Some(_), None, None) => Err(ApiError::invalid("others", "missing")),
            (None, _, None) => {
                Err(ApiError::invalid("actor", "missing; give actor and others, or pairs"))
            }
            (_, _, Some(_)) => {
                Err(ApiError::invalid("pairs", "cannot be combined with actor or others"))
            }
        }
    }
}

struct Report<'a> {
    pairs: &'a [Pair<'a>],
    invalid: Vec<usize>,
    answer: Answer,
    labels: BTreeMap<usize, Value>,
    on_lists: OnLists<'a>,
    with_records: bool,
}

impl Report<'_> {
    /// Written directly, since a valid DID holds nothing that JSON would escape.
    fn render(&self) -> String {
        let Self { pairs, invalid, answer, labels, on_lists, with_records } = self;
        let mut reported = answer.matches.clone();
        reported.extend(
            invalid
                .iter()
                .chain(&answer.unknown)
                .chain(labels.keys())
                .map(|&index| (index, Flags::NONE)),
        );
        if !on_lists.is_empty() {
            let listed = (0..pairs.len()).filter(|&index| on_lists.contains_key(pairs[index].1));
            reported.extend(listed.map(|index| (index, Flags::NONE)));
        }
        reported.sort_by_key(|&(index, _)| index);
        reported.dedup_by_key(|&mut (index, _)| index);

        let mut out = String::with_capacity(64 + 96 * reported.len());
        let _ = write!(out, r#"{{"position":{},"matches":["#, answer.position);
        for (index, flags) in reported {
            let _ = match pairs[index].1 {
                "" => write!(out, r#"{{"index":{index},"error":"InvalidDid""#),
                did if answer.unknown.binary_search(&index).is_ok() => {
                    write!(out, r#"{{"index":{index},"did":"{did}","error":"NotKnown""#)
                }
                did => write!(out, r#"{{"index":{index},"did":"{did}""#),
            };
            flags.names().for_each(|name| out.extend([",\"", name, "\":true"]));
            if *with_records && !flags.is_empty() {
                let uris = flags
                    .iter()
                    .zip(flags.names())
                    .filter_map(|(flag, name)| Some((name, answer.uri(pairs, index, flag)?)));
                let _ = write!(out, r#","records":{}"#, Value::from_iter(uris));
            }
            if let Some(lists) = on_lists.get(pairs[index].1) {
                let _ = write!(out, r#","onLists":{}"#, serde_json::json!(lists));
            }
            if let Some(labels) = labels.get(&index) {
                let _ = write!(out, r#","labels":{labels}"#);
            }
            out += "},";
        }
        out
    }
}
