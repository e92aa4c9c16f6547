//! The state of this instance, for people, probes and the metrics.

use std::sync::atomic::Ordering::Relaxed;

use axum::{Json, response::IntoResponse};
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use super::{Api, Reply, error::ApiError};
use crate::{
    gate::{FilterSize, WarmUp},
    graph::{Backfill, Micros, Note, Notes, Progress},
    log::Role,
    source::{GAP_REMEDY, Health},
};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub ready: bool,
    pub position: u64,
    /// `writer` or `reader`.
    pub role: &'static str,
    pub version: &'static str,
    pub coverage: Coverage,
    pub sources: Vec<Source>,
    pub filter: FilterSize,
    pub rebuilds: u64,
    pub warm_up: WarmUp,
    pub lookups: Lookups,
}

#[derive(Serialize, ToSchema)]
pub struct Coverage {
    /// Whether blocks from before the stream began were ever loaded, whole.
    pub backfilled: bool,
    /// Whether anything has supplied mutes. If not, "not muted" means "not known".
    pub mutes: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    pub url: String,
    /// Only the writer connects.
    pub connected: bool,
    /// Every event up to here is applied or was irrelevant.
    pub cursor: Option<String>,
    /// The age of that event.
    pub lag_seconds: Option<f64>,
    pub events: u64,
    pub rejected: u64,
    /// Stretches that may have been missed, and that no backfill has healed since.
    pub gaps: usize,
    pub gap_details: Vec<GapDetail>,
    pub pending_resyncs: u64,
}

#[derive(Serialize, ToSchema)]
pub struct GapDetail {
    noticed: String,
    cursor: Option<String>,
    cause: &'static str,
    remedy: &'static str,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Lookups {
    pub pairs: u64,
    /// Pairs that needed the store.
    pub store_pairs: u64,
    pub store_reads: u64,
    pub false_positives: u64,
    pub shed: u64,
    pub audits: u64,
    pub audit_misses: u64,
}

impl Status {
    pub fn of(api: &Api) -> Self {
        // Before the position, so that the position includes what the cursors claim.
        let notes = api.gate.notes();
        let backfilled_as_of = backfilled_as_of(&notes, api.stream_host.as_deref());
        let counters = &api.lookup.counters;
        Self {
            ready: api.gate.is_ready(),
            position: api.gate.position(),
            role: match &*api.role.borrow() {
                Role::Writer(term) if term.is_current() => "writer",
                _ => "reader",
            },
            version: env!("CARGO_PKG_VERSION"),
            coverage: Coverage {
                backfilled: backfilled_as_of.is_some(),
                mutes: notes.contains_key(Note::MUTES),
            },
            sources: api
                .sources
                .iter()
                .map(|health| Source::of(health, &notes, backfilled_as_of))
                .collect(),
            filter: api.gate.size(),
            rebuilds: api.gate.rebuilds(),
            warm_up: api.gate.warm_up(),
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

/// One server's repositories are the whole graph only to an instance that follows that server.
fn backfilled_as_of(notes: &Notes, stream_host: Option<&str>) -> Option<Micros> {
    let as_of = |note: &Note| match note {
        Note::Backfill(Backfill { host, archive, whole_as_of, .. }) => {
            whole_as_of.filter(|_| *archive || stream_host.is_none_or(|stream| stream == host))
        }
        _ => None,
    };
    notes.values().filter_map(as_of).max()
}

impl Source {
    fn of(health: &Health, notes: &Notes, backfilled_as_of: Option<Micros>) -> Self {
        let progress = match notes.get(&health.note_name) {
            Some(Note::Source(progress)) => progress,
            _ => &Progress::default(),
        };
        // What an earlier host missed is still missing after a change of hosts.
        let is_stream = Note::is_of_stream;
        let is_ours = |name: &str| {
            name == health.note_name || is_stream(name) && is_stream(&health.note_name)
        };
        let gaps = notes.iter().flat_map(|(name, note)| match note {
            Note::Source(progress) if is_ours(name) => &progress.gaps[..],
            _ => &[],
        });
        let gap_details: Vec<_> = gaps
            .filter(|gap| Some(gap.noticed) > backfilled_as_of || !is_stream(&health.note_name))
            .map(|gap| GapDetail {
                noticed: gap.noticed.to_string(),
                cursor: gap.cursor.map(|cursor| cursor.to_string()),
                cause: gap.reason.cause(),
                remedy: GAP_REMEDY,
            })
            .collect();
        Self {
            url: health.url.clone(),
            connected: health.connected.load(Relaxed),
            cursor: progress.cursor.map(|cursor| cursor.to_string()),
            lag_seconds: (progress.time > Micros::default())
                .then(|| progress.time.age().as_secs_f64()),
            events: health.events.load(Relaxed),
            rejected: health.rejected.load(Relaxed),
            gaps: gap_details.len(),
            gap_details,
            pending_resyncs: health.pending_resyncs.load(Relaxed),
        }
    }
}

/// Readiness, coverage, sources and counters.
#[utoipa::path(get, path = "/v1/status", responses((status = 200, body = Status)))]
pub fn status(api: &Api) -> Reply {
    Ok(Json(Status::of(api)).into_response())
}

/// The process is alive. If any of its tasks ends, so does the process.
#[utoipa::path(get, path = "/healthz", responses((status = 200, body = Object)))]
pub fn health() -> Reply {
    Ok(Json(json!({"alive": true})).into_response())
}

/// The gate is warm and up to date. Until then lookups are right but slow.
#[utoipa::path(get, path = "/readyz", responses((status = 200, body = Object)))]
pub fn ready(api: &Api) -> Reply {
    match api.gate.is_ready() {
        true => Ok(Json(json!({"ready": true})).into_response()),
        false => {
            Err(ApiError::unavailable("the gate is warming up, or cannot confirm the log's head"))
        }
    }
}
