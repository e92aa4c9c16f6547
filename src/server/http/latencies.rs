//! How long each route takes.

use std::time::Duration;

use prometheus_client::metrics::{
    counter::Counter,
    family::Family,
    histogram::{Histogram, exponential_buckets},
};

use super::routes::ROUTES;

pub type Labels = [(&'static str, String); 1];

/// For each of [`ROUTES`].
pub struct Latencies {
    pub(super) family: Family<Labels, Histogram>,
    by_route: Vec<Histogram>,
    pub(super) unavailable: Counter,
}

impl Default for Latencies {
    fn default() -> Self {
        // From 4 µs to 4 s.
        let family = Family::<Labels, Histogram>::new_with_constructor(|| {
            Histogram::new(exponential_buckets(4e-6, 4.0, 11))
        });
        let by_route = ROUTES
            .iter()
            .map(|route| family.get_or_create_owned(&[("route", route.path.into())]))
            .collect();
        Self { family, by_route, unavailable: Counter::default() }
    }
}

impl Latencies {
    pub(super) fn record(&self, route: usize, took: Duration, was_unavailable: bool) {
        self.by_route[route].observe(took.as_secs_f64());
        if was_unavailable {
            self.unavailable.inc();
        }
    }
}
