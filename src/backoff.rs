//! Pauses between retries: doubling, capped, and jittered so that replicas don't retry in step.

use std::time::Duration;

use backon::ExponentialBuilder;

/// The jitter adds up to as much again.
const FIRST: Duration = Duration::from_millis(50);

/// Without end, unless the caller sets one.
pub fn up_to(longest: Duration) -> ExponentialBuilder {
    let doubling = ExponentialBuilder::new().with_min_delay(FIRST).with_max_delay(longest / 2);
    // Seeded, so that a simulation replays.
    doubling.with_jitter().with_jitter_seed(fastrand::u64(..)).without_max_times()
}
