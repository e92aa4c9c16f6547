//! The true time, and the instances' idea of it. Both move with tokio's paused clock.

use std::cell::Cell;

use blocksieve::unstable::{chaos::SIMULATED, graph::Micros};
use tokio::time::Instant;

/// 2026-12-26.
const EPOCH: i64 = 1_798_243_200_000_000;

thread_local! {
    static BEGAN: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub fn start() {
    BEGAN.set(Some(Instant::now()));
    SIMULATED.set(Some((EPOCH, Instant::now())));
}

pub fn true_time() -> Micros {
    Micros(EPOCH).plus(BEGAN.get().map(|began| began.elapsed()).unwrap_or_default())
}

/// Sets the instances' wall clock this far from the truth.
pub fn skew(seconds: i64) {
    let clock = (true_time().0 + seconds * 1_000_000, Instant::now());
    SIMULATED.set(Some(clock));
}
