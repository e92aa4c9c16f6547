//! How a source is doing in this process.

use std::{
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;

use super::wire::Decoded;
use crate::graph::{Micros, SourceState};

const LOG_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Health {
    /// Safe to show.
    pub url: String,
    pub note_name: String,
    has_mutes: bool,
    pub events: AtomicU64,
    pub rejected: AtomicU64,
    pub unknown_statuses: AtomicU64,
    /// Resyncs that await their replacement records.
    pub pending_resyncs: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    connected: bool,
    last_error: Option<String>,
    /// How far behind the stream was when that was last known, and when that was.
    lag: Option<(Duration, Instant)>,
    passed: Duration,
    last_logged: Option<Instant>,
}

impl State {
    fn lag(&self) -> Option<Duration> {
        self.lag.map(|(lag, as_of)| lag + as_of.elapsed())
    }
}

impl Health {
    pub fn new(url: String, note_name: String, has_mutes: bool) -> Self {
        Self { url, note_name, has_mutes, ..Self::default() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("never held across a panic")
    }

    pub fn state(&self) -> SourceState {
        let state = self.lock();
        SourceState {
            name: self.note_name.clone(),
            url: self.url.clone(),
            has_mutes: self.has_mutes,
            connected: state.connected,
            lag_millis: state.lag().map(|lag| lag.as_millis() as u64),
            last_error: state.last_error.clone(),
        }
    }

    pub fn set_connected(&self) {
        let state = &mut *self.lock();
        (state.connected, state.last_error) = (true, None);
    }

    pub fn set_disconnected(&self, cause: Option<&str>) {
        let state = &mut *self.lock();
        (state.connected, state.last_error) =
            (false, cause.map(|cause| cause.chars().take(300).collect()));
    }

    /// Counts a bad event, and logs it unless another was logged a moment ago.
    pub fn reject(&self, cause: &str) {
        let rejected = self.rejected.fetch_add(1, Relaxed) + 1;
        let last_logged = &mut self.lock().last_logged;
        if last_logged.is_none_or(|time| time.elapsed() >= LOG_INTERVAL) {
            *last_logged = Some(Instant::now());
            let cause: String = cause.chars().take(300).collect();
            tracing::warn!(source = self.url, rejected, cause, "skipped a bad event");
        }
    }

    pub(super) fn note_losses(&self, decoded: &Decoded) {
        decoded.refused.iter().for_each(|cause| self.reject(cause));
        self.unknown_statuses.fetch_add(decoded.unknown_statuses, Relaxed);
    }

    /// How much of the stream has been stored, or has been quiet, since this process started. A
    /// clock that jumps adds nothing to it, and nor does time spent unconnected.
    pub fn passed(&self) -> Duration {
        self.lock().passed
    }

    pub(super) fn pass(&self, passed: Duration) {
        self.lock().passed += passed;
    }

    pub(super) fn lag(&self) -> Option<Duration> {
        self.lock().lag()
    }

    /// Everything up to `time` is stored. The latest word replaces any before it, even a better one. The
    /// lag does not grow for as long as the source will `hold` a request before it has to answer.
    pub(super) fn reach(&self, time: Option<Micros>, hold: Duration) {
        if let Some(lag) = time.and_then(Micros::lag) {
            self.lock().lag = Some((lag, Instant::now() + hold));
        }
    }
}
