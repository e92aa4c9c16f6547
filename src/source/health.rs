//! How a source is doing in this process.

use std::{
    collections::BTreeMap,
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;

use super::wire::Decoded;
use crate::graph::{Event, Micros, SourceState};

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
    /// Whether silence counts as being up to date.
    pub is_quiet: AtomicBool,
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
    has_begun: bool,
    fetches: Fetches,
}

/// What the fetcher has to do, and what has gone wrong.
#[derive(Clone, Default)]
pub struct Fetches {
    pub wanted: u64,
    pub unreachable: u64,
    /// How often the fetcher has counted those.
    pub looks: u64,
    /// Fetches that a server answered.
    pub answered: u64,
    /// Whether the last request to the directory failed.
    pub is_directory_down: bool,
    /// Attempts, by cause.
    pub failures: BTreeMap<&'static str, u64>,
}

impl State {
    fn may_log(&mut self) -> bool {
        let may = self.last_logged.is_none_or(|time| time.elapsed() >= LOG_INTERVAL);
        self.last_logged = if may { Some(Instant::now()) } else { self.last_logged };
        may
    }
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
        (state.connected, state.last_error, state.has_begun) = (true, None, true);
    }

    /// Whether it has been connected, so that from here on nothing is missed unnoticed.
    pub fn has_begun(&self) -> bool {
        self.lock().has_begun
    }

    pub fn fetches(&self) -> Fetches {
        self.lock().fetches.clone()
    }

    pub fn count_fetches(&self, wanted: u64, unreachable: u64) {
        let fetches = &mut self.lock().fetches;
        (fetches.wanted, fetches.unreachable, fetches.looks) =
            (wanted, unreachable, fetches.looks + 1);
    }

    pub fn set_directory_down(&self, is_down: bool) {
        self.lock().fetches.is_directory_down = is_down;
    }

    pub fn count_answer(&self) {
        self.lock().fetches.answered += 1;
    }

    /// Counts a failed fetch, and logs it unless something was logged a moment ago.
    pub fn fail_fetch(&self, kind: &'static str, cause: impl FnOnce() -> String) {
        let state = &mut *self.lock();
        *state.fetches.failures.entry(kind).or_default() += 1;
        if state.may_log() {
            let cause: String = cause().chars().take(400).collect();
            tracing::warn!(cause, "could not fetch an account; trying again later");
        }
    }

    pub fn set_disconnected(&self, cause: Option<&str>) {
        let state = &mut *self.lock();
        (state.connected, state.last_error) =
            (false, cause.map(|cause| cause.chars().take(300).collect()));
    }

    /// Counts a bad event, and logs it unless another was logged a moment ago.
    pub fn reject(&self, cause: &str) {
        let rejected = self.rejected.fetch_add(1, Relaxed) + 1;
        if self.lock().may_log() {
            let cause: String = cause.chars().take(300).collect();
            tracing::warn!(source = self.url, rejected, cause, "skipped a bad event");
        }
    }

    pub(super) fn note_losses(&self, decoded: &Decoded) {
        decoded.refused.iter().for_each(|cause| self.reject(cause));
        let unknown =
            decoded.events.iter().filter(|event| matches!(event, Event::Throttled { .. }));
        self.unknown_statuses.fetch_add(unknown.count() as u64, Relaxed);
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
