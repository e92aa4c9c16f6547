//! Prometheus metrics. Apart from the latencies they are the status, read at each scrape.

use axum::{http::header, response::IntoResponse};
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use super::{
    Call, Reply,
    error::ApiError,
    status::{Source, Status},
};

use crate::source::accounts::Trouble;

type Float = Gauge<f64, std::sync::atomic::AtomicU64>;
type Labels = [(&'static str, String); 1];

pub struct Latencies {
    pub(super) by_route: Family<Labels, Histogram>,
    pub(super) unavailable: Counter,
}

impl Default for Latencies {
    fn default() -> Self {
        // From 4 µs to 4 s.
        let by_route = Family::<Labels, Histogram>::new_with_constructor(|| {
            Histogram::new(exponential_buckets(4e-6, 4.0, 11))
        });
        Self { by_route, unavailable: Counter::default() }
    }
}

/// In the OpenMetrics text format.
#[utoipa::path(get, path = "/metrics", responses((status = 200, content_type = "application/openmetrics-text", body = String)),
    security(("token" = [])))]
pub async fn metrics(Call { api, grants, .. }: Call) -> Reply {
    let mut registry = Registry::with_prefix("blocksieve");
    let Latencies { by_route, unavailable } = &api.latencies;
    registry.register("request_duration_seconds", "Time to answer a request", by_route.clone());
    registry.register(
        "unavailable_replies",
        "Requests answered with 503, apart from /readyz",
        unavailable.clone(),
    );
    let status = Status::of(&api, grants);
    register_instance(&mut registry, &status);
    register_sources(&mut registry, &status.sources);

    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .map_err(ApiError::unavailable)?;
    Ok((
        [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        text,
    )
        .into_response())
}

fn register_instance(registry: &mut Registry, status: &Status) {
    let Status { filter, lookups, coverage, .. } = status;
    for (name, help, value) in [
        ("pairs", "Pairs checked", lookups.pairs),
        ("store_pairs", "Pairs that the gate did not dismiss", lookups.store_pairs),
        ("store_reads", "Queries that lookups sent to the store", lookups.store_reads),
        (
            "false_positives",
            "Pairs that the gate let through and the store denied",
            lookups.false_positives,
        ),
        (
            "shed_requests",
            "Lookups refused because too many were waiting for the store",
            lookups.shed,
        ),
        ("audits", "Pairs checked against the store in the background", lookups.audits),
        ("audit_misses", "Edges that the store held and the gate lacked", lookups.audit_misses),
        (
            "stream_misses",
            "Changes that were found by reading an account again",
            status.accounts.stream_misses,
        ),
        ("fetches", "Attempts to fetch an account that were answered", status.accounts.fetched),
        ("gate_rebuilds", "Times that a serving gate was replaced", status.rebuilds),
    ] {
        let counter: Counter = Counter::default();
        counter.inc_by(value);
        registry.register(name, help, counter);
    }
    let dropped = Family::<Labels, Counter>::default();
    for (cause, &count) in &status.dropped {
        dropped.get_or_create(&[("cause", cause.clone())]).inc_by(count);
    }
    registry.register("dropped_events", "Events heard and not applied", dropped);
    let failures = Family::<Labels, Counter>::default();
    // Each is there from the start, so that its first failure counts as an increase.
    for &cause in <Trouble as strum::VariantNames>::VARIANTS {
        let count = status.accounts.failures.get(cause).copied().unwrap_or(0);
        failures.get_or_create(&[("cause", cause.into())]).inc_by(count);
    }
    registry.register("fetch_failures", "Failed attempts to fetch an account", failures);
    let calls = Family::<Labels, Counter>::default();
    for (outcome, &count) in status.dataplane.iter().flatten() {
        calls.get_or_create(&[("outcome", outcome.clone())]).inc_by(count);
    }
    registry.register("dataplane_calls", "Calls to the data plane, by what became of them", calls);
    let caveats = Family::<Labels, Float>::default();
    status
        .caveats
        .iter()
        .for_each(|name| _ = caveats.get_or_create(&[("caveat", name.clone())]).set(1.0));
    registry.register("caveat", "A reason why answers may be incomplete", caveats);
    let negatives = (lookups.pairs + lookups.false_positives).saturating_sub(lookups.store_pairs);
    let sizes = filter.iter().flat_map(|filter| {
        [
            ("filter_keys", "Keys in the gate's filters", filter.keys as f64),
            ("filter_bytes", "Memory of the gate's filters", filter.bytes as f64),
            ("sealed_keys", "Keys in the sealed filter", filter.sealed_keys as f64),
            ("list_bytes", "Memory of subscriptions and list validity", filter.list_bytes as f64),
        ]
    });
    let gauges = [
        ("ready", "Whether the gate is trusted", status.ready.into()),
        ("writer", "Whether this instance reads the streams", (status.role == "writer").into()),
        (
            "on_demand",
            "Whether accounts are fetched when they are asked about",
            status.accounts.known.is_some().into(),
        ),
        ("backfilled", "Whether a whole backfill has finished", coverage.backfilled.into()),
        (
            "known_accounts",
            "Accounts that were fetched on demand and are current",
            status.accounts.known.unwrap_or(0) as f64,
        ),
        ("wanted_accounts", "Accounts that wait to be fetched", status.accounts.wanted as f64),
        (
            "unreachable_accounts",
            "Accounts whose last fetch failed",
            status.accounts.unreachable as f64,
        ),
        (
            "not_carried_accounts",
            "Accounts that no stream keeps current",
            status.accounts.not_carried as f64,
        ),
        ("log_position", "The last entry of the change log taken in", status.position as f64),
        ("warm_up_progress_ratio", "How far warm-up has got", status.warm_up.progress),
        (
            "false_positive_ratio",
            "False positives among unrelated pairs since the start",
            lookups.false_positives as f64 / negatives.max(1) as f64,
        ),
    ];
    for (name, help, value) in gauges.into_iter().chain(sizes) {
        let gauge = Float::default();
        gauge.set(value);
        registry.register(name, help, gauge);
    }
}

fn register_sources(registry: &mut Registry, sources: &[Source]) {
    let labels = |source: &Source| [("source", source.url.replace(['"', '\\'], ""))];
    let mut counter = |name: &str, help: &str, value: fn(&Source) -> u64| {
        let family = Family::<Labels, Counter>::default();
        sources
            .iter()
            .for_each(|source| _ = family.get_or_create(&labels(source)).inc_by(value(source)));
        registry.register(name, help, family);
    };
    counter("source_events", "Events stored", |source| source.events);
    counter("source_rejected_events", "Bad events skipped", |source| source.rejected);

    let mut gauge = |name: &str, help: &str, value: fn(&Source) -> f64| {
        let family = Family::<Labels, Float>::default();
        sources
            .iter()
            .for_each(|source| _ = family.get_or_create(&labels(source)).set(value(source)));
        registry.register(name, help, family);
    };
    gauge("source_connected", "Whether this instance is connected", |source| {
        source.connected.into()
    });
    gauge("source_lag_seconds", "Age of the last event stored", |source| {
        source.lag_seconds.unwrap_or(f64::NAN)
    });
    gauge("source_gaps", "Stretches missed and not yet backfilled", |source| source.gaps as f64);
    gauge("source_pending_resyncs", "Resyncs awaiting their records", |source| {
        source.pending_resyncs as f64
    });
}
