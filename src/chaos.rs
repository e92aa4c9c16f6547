//! Hooks for `scripts/chaos` and `scripts/simulate`. In a release build they compile to nothing.

use std::cell::Cell;

use tokio::time::Instant;

thread_local! {
    /// Set on the one thread that a simulation runs on: the wall clock read these microseconds at this
    /// instant of tokio's paused time.
    pub static SIMULATED: Cell<Option<(i64, Instant)>> = const { Cell::new(None) };
}

#[inline]
fn simulated() -> Option<(i64, Instant)> {
    if cfg!(debug_assertions) { SIMULATED.get() } else { None }
}

/// Work that usually has threads of its own stays on a simulation's, so that a seed fixes its order.
#[inline]
pub fn is_simulated() -> bool {
    simulated().is_some()
}

/// The simulation's wall clock, or the real one moved by `BLOCKSIEVE_CLOCK_SHIFT` seconds.
#[inline]
pub fn clock() -> Option<i64> {
    if let Some((micros, at)) = simulated() {
        return Some(micros + at.elapsed().as_micros() as i64);
    }
    static SHIFT: std::sync::LazyLock<Option<i64>> =
        std::sync::LazyLock::new(|| std::env::var("BLOCKSIEVE_CLOCK_SHIFT").ok()?.parse().ok());
    let seconds = if cfg!(debug_assertions) { (*SHIFT)? } else { None? };
    Some(jiff::Timestamp::now().as_microsecond() + seconds * 1_000_000)
}

/// Ends the process as `kill -9` would when `BLOCKSIEVE_CRASH_AT` is `NAME:N` and this point is
/// passed for the Nth time.
#[inline]
pub fn crash_point(name: &str) {
    if cfg!(debug_assertions) {
        use std::sync::atomic::{AtomicU32, Ordering};
        static PASSES: AtomicU32 = AtomicU32::new(0);
        if let Ok(setting) = std::env::var("BLOCKSIEVE_CRASH_AT")
            && let Some((point, count)) = setting.split_once(':')
            && point == name
            && count.parse() == Ok(PASSES.fetch_add(1, Ordering::Relaxed) + 1)
        {
            let _ = rustix::process::kill_process(
                rustix::process::getpid(),
                rustix::process::Signal::KILL,
            );
        }
    }
}
