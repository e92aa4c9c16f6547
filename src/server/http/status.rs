//! The state of this instance, for people, probes and the metrics.

use std::{collections::BTreeMap, sync::atomic::Ordering::Relaxed};

use axum::{Json, response::IntoResponse};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::{
    Api, Call, Reply,
    access::{Grants, Scope},
};
use crate::{
    coverage::{is_of_an_archive, open_gaps, survey, whole_backfill},
    gate::{FilterSize, WarmUp},
    graph::{Caveats, Note, Notes},
    source::{Health, cursors},
};

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub ready: bool,
    /// Why it is not.
    pub not_ready: Option<String>,
    pub position: u64,
    /// `writer` or `reader`.
    pub role: String,
    pub version: String,
    pub coverage: Coverage,
    /// Why answers may be incomplete.
    pub caveats: Vec<String>,
    /// What this instance heard and did not apply, by cause.
    pub dropped: BTreeMap<String, u64>,
    pub sources: Vec<Source>,
    pub accounts: Accounts,
    /// Left out for a token that may write mutes and not read them, to which a count would tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(skip_deserializing)]
    pub filter: Option<FilterSize>,
    pub rebuilds: u64,
    #[serde(skip_deserializing)]
    pub warm_up: WarmUp,
    pub lookups: Lookups,
    /// Those of `counts`, `history`, `listSearch`, `labels` and `handles` that are turned on.
    pub features: Vec<String>,
    /// The data plane's calls by what became of them, if it is served.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dataplane: Option<BTreeMap<String, u64>>,
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Coverage {
    /// Whether blocks from before the stream began were ever loaded, whole.
    pub backfilled: bool,
    /// How: `archive`, `pds`, or `declared` by an operator.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub established_by: Option<String>,
    /// The host that they were loaded from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// When that load began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub as_of: Option<String>,
    /// What a backfill that is under way will cost, and how far it has got.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load: Option<String>,
    /// After an archive, whether the servers that it may lack were fetched: `done`, `running`, or `notDone` for want of a `--relay`.
    #[serde(skip_serializing_if = "Option::is_none")]
    independent_servers: Option<String>,
    /// Those of them that would not list their accounts, and are being tried again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    unreachable_servers: Vec<String>,
    /// Whether mutes are supplied. If not, "not muted" means "not known".
    mutes: bool,
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    pub url: String,
    /// Whether the writer is, whichever instance that is.
    pub connected: bool,
    /// Why it is not.
    pub last_error: Option<String>,
    /// Whether it supplies mutes.
    pub has_mutes: bool,
    /// Every event up to here is applied or was irrelevant.
    pub cursor: Option<String>,
    /// Everything that it had to send this long ago is stored.
    pub lag_seconds: Option<f64>,
    pub events: u64,
    pub rejected: u64,
    /// Stretches that may have been missed, and that no backfill has healed since.
    pub gaps: usize,
    pub gap_details: Vec<GapDetail>,
    pub pending_resyncs: u64,
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Accounts {
    /// Those that have been fetched on demand and are current. Absent where accounts are not held one by one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub known: Option<u64>,
    /// Waiting to be fetched.
    pub wanted: u64,
    /// Their last fetch brought no records.
    pub unreachable: u64,
    /// Those that no stream keeps current, so that they are fetched again when they are asked about.
    pub not_carried: u64,
    /// Records that reading accounts again has found changed, although the stream had said nothing.
    pub stream_misses: u64,
    /// Whether the last request to the directory failed, so that no new account can be fetched.
    pub directory_down: bool,
    /// This instance's attempts that were answered.
    pub fetched: u64,
    /// This instance's failed attempts, by cause.
    pub failures: BTreeMap<String, u64>,
}

impl Accounts {
    fn of(api: &Api) -> Self {
        let (coverage, fetches) = (&api.coverage, api.coverage.fetches().fetches());
        let census = coverage.census();
        Self {
            known: census
                .filter(|_| coverage.verdict().by_account.is_some())
                .map(|census| census.known),
            wanted: census.map_or(fetches.wanted, |census| census.wanted),
            unreachable: census.map_or(fetches.unreachable, |census| census.failed),
            not_carried: census.unwrap_or_default().uncarried,
            stream_misses: api.ingest.drops.stream_misses.load(Relaxed),
            directory_down: fetches.is_directory_down,
            fetched: fetches.answered,
            failures: named(fetches.failures),
        }
    }
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct GapDetail {
    pub noticed: String,
    cursor: Option<String>,
    pub cause: String,
    pub remedy: String,
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Lookups {
    pub pairs: u64,
    /// Pairs that the gate did not dismiss.
    pub store_pairs: u64,
    pub store_reads: u64,
    pub false_positives: u64,
    pub shed: u64,
    pub audits: u64,
    pub audit_misses: u64,
}

impl Status {
    pub fn of(api: &Api, grants: Grants) -> Self {
        // Progress is read first, so that the position and the caveats include what it claims.
        let Api { coverage, holdings, counters, .. } = api;
        let notes = holdings.mirror.notes();
        let sources =
            coverage.sources().iter().map(|health| Source::of(api, health, &notes)).collect();
        let (backfill, caveats) =
            (whole_backfill(&notes, coverage.stream_host()), coverage.verdict().caveats);
        let not_ready = coverage.readiness().err().map(|cause| cause.to_string());
        let features = [
            ("counts", api.counts.is_some()),
            ("history", api.history.is_some()),
            ("listSearch", api.search.is_some()),
            ("labels", api.has_labels),
            ("handles", api.handles.is_some()),
        ];
        Self {
            ready: not_ready.is_none(),
            not_ready,
            features: features
                .into_iter()
                .filter(|(_, is_on)| *is_on)
                .map(|(name, _)| name.into())
                .collect(),
            dataplane: api.dataplane.as_ref().map(|outcomes| named(outcomes.counts())),
            position: holdings.mirror.position(),
            role: if holdings.role.borrow().term().is_some() {
                "writer".into()
            } else {
                "reader".into()
            },
            version: env!("CARGO_PKG_VERSION").into(),
            coverage: Coverage {
                backfilled: backfill.is_some() && !coverage.lacks_servers(&notes),
                independent_servers: is_of_an_archive(&notes).then(|| match survey(&notes) {
                    _ if coverage.lacks_servers(&notes) => "running".into(),
                    Some(_) => "done".into(),
                    None => "notDone".into(),
                }),
                unreachable_servers: survey(&notes)
                    .map(|survey| survey.unreached.clone())
                    .unwrap_or_default(),
                established_by: backfill.map(|run| match (run.archive, run.host.is_empty()) {
                    (true, true) => "declared".into(),
                    (true, false) => "archive".into(),
                    (false, _) => "pds".into(),
                }),
                host: backfill.map(|run| run.host.clone()).filter(|host| !host.is_empty()),
                as_of: backfill.and_then(|run| run.whole_as_of).map(|time| time.to_string()),
                load: coverage.running_load(),
                mutes: !caveats.contains(Caveats::NO_MUTES),
            },
            caveats: caveats.names().map(Into::into).collect(),
            dropped: dropped(api),
            accounts: Accounts::of(api),
            sources,
            filter: (grants.allows(Scope::Mutes) || !grants.allows(Scope::Write))
                .then(|| holdings.gate.size()),
            rebuilds: holdings.gate.rebuilds(),
            warm_up: holdings.gate.warm_up(),
            lookups: Lookups {
                pairs: counters.pairs.load(Relaxed),
                store_pairs: counters.store_pairs.load(Relaxed),
                store_reads: counters.store_reads.load(Relaxed),
                false_positives: counters.false_positives.load(Relaxed),
                shed: counters.shed.load(Relaxed),
                audits: counters.audits.load(Relaxed),
                audit_misses: counters.audit_misses.load(Relaxed),
            },
        }
    }
}

fn dropped(api: &Api) -> BTreeMap<String, u64> {
    let sum =
        |count: fn(&Health) -> u64| api.coverage.sources().iter().map(|health| count(health)).sum();
    let malformed = ("malformed", sum(|health| health.rejected.load(Relaxed)));
    let unknown = ("unknownStatus", sum(|health| health.unknown_statuses.load(Relaxed)));
    named(api.ingest.drops.by_cause().chain([malformed, unknown]))
}

fn named(counts: impl IntoIterator<Item = (&'static str, u64)>) -> BTreeMap<String, u64> {
    counts.into_iter().map(|(name, count)| (name.into(), count)).collect()
}

impl Source {
    fn of(api: &Api, health: &Health, notes: &Notes) -> Self {
        let state = api.coverage.state_of(health);
        let progress = cursors::progress(notes, &health.note_name).cloned().unwrap_or_default();
        let gaps: Vec<_> = match Note::is_of_stream(&health.note_name) {
            true => open_gaps(notes, api.coverage.stream_host()),
            false => progress.gaps.iter().collect(),
        };
        let gap_details: Vec<_> = gaps
            .into_iter()
            .map(|gap| GapDetail {
                noticed: gap.noticed.to_string(),
                cursor: gap.cursor.map(|cursor| cursor.to_string()),
                cause: gap.reason.cause().into(),
                remedy: api.coverage.remedy(Caveats::GAP),
            })
            .collect();
        Self {
            url: health.url.clone(),
            connected: state.connected,
            last_error: state.last_error,
            has_mutes: state.has_mutes,
            cursor: progress.cursor.map(|cursor| cursor.to_string()),
            lag_seconds: state
                .lag_millis
                .map(|millis| millis as f64 / 1000.0)
                .or(progress.lag().map(|lag| lag.as_secs_f64())),
            events: health.events.load(Relaxed),
            rejected: health.rejected.load(Relaxed),
            gaps: gap_details.len(),
            gap_details,
            pending_resyncs: health.pending_resyncs.load(Relaxed),
        }
    }
}

/// Readiness, coverage, sources and counters.
#[utoipa::path(get, path = "/v1/status", responses((status = 200, body = Status)),
    security(("token" = [])))]
pub async fn status(Call { api, grants, .. }: Call) -> Reply {
    Ok(Json(Status::of(&api, grants)).into_response())
}

/// The process is alive. If any of its tasks ends, so does the process.
#[utoipa::path(get, path = "/healthz", responses((status = 200, body = Object)))]
pub async fn health(_: Call) -> Reply {
    Ok(Json(json!({"alive": true})).into_response())
}

/// Checks of blocks are answered, and from memory.
#[utoipa::path(get, path = "/readyz", responses((status = 200, body = Object)))]
pub async fn ready(Call { api, .. }: Call) -> Reply {
    api.coverage.readiness()?;
    Ok(Json(json!({"ready": true})).into_response())
}
