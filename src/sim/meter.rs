//! A quota of bytes, as the hosted archive has.

use std::{sync::Mutex, time::Instant};

/// So many seconds of the rate may be taken at once.
const BURST_SECONDS: u64 = 500;

pub struct Meter {
    per_second: u64,
    /// What was left, and when.
    left: Mutex<(f64, Instant)>,
}

impl Meter {
    pub fn new(per_second: u64) -> Self {
        Self { per_second, left: Mutex::new((f64::MAX, Instant::now())) }
    }

    pub fn headers(&self) -> [(&'static str, u64); 3] {
        [
            ("headwind-quota-burst-bytes", self.per_second * BURST_SECONDS),
            ("headwind-quota-refill-bytes", self.per_second),
            ("headwind-quota-refill-period-seconds", 1),
        ]
    }

    /// Takes the bytes, or gives the seconds until there will be any.
    pub fn charge(&self, bytes: usize) -> Result<(), u64> {
        let ((left, at), rate) =
            (&mut *self.left.lock().expect("never held across a panic"), self.per_second as f64);
        (*left, *at) = (
            (*left + rate * at.elapsed().as_secs_f64()).min(rate * BURST_SECONDS as f64),
            Instant::now(),
        );
        if *left < 0.0 {
            return Err((-*left / rate) as u64 + 1);
        }
        *left -= bytes as f64;
        Ok(())
    }
}
