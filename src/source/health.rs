//! How a source is doing in this process.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use crate::graph::Micros;

const LOG_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Health {
    /// Safe to show.
    pub url: String,
    pub note_name: String,
    pub connected: AtomicBool,
    pub events: AtomicU64,
    pub rejected: AtomicU64,
    /// Resyncs that await their replacement records.
    pub pending_resyncs: AtomicU64,
    horizon: AtomicI64,
    last_logged: Mutex<Option<Instant>>,
}

impl Health {
    pub fn new(url: String, note_name: String) -> Self {
        Self { url, note_name, ..Self::default() }
    }

    /// Counts a bad event, and logs it unless another was logged a moment ago.
    pub fn reject(&self, cause: &str) {
        let rejected = self.rejected.fetch_add(1, Relaxed) + 1;
        let mut last_logged = self.last_logged.lock().expect("never held across a panic");
        if last_logged.is_none_or(|time| time.elapsed() >= LOG_INTERVAL) {
            *last_logged = Some(Instant::now());
            let cause: String = cause.chars().take(300).collect();
            tracing::warn!(source = self.url, rejected, cause, "skipped a bad event");
        }
    }

    /// The source's time up to which everything it had to send is durable.
    pub fn horizon(&self) -> Micros {
        Micros(self.horizon.load(Relaxed))
    }

    pub(super) fn set_horizon(&self, time: Micros) {
        self.horizon.store(time.0, Relaxed);
    }
}
