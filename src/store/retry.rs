//! Waiting out a store that is unavailable.

use std::time::Duration;

use backon::Retryable;

use super::{Result, StoreError};
use crate::backoff;

const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// How long to pause in all, before giving up.
#[derive(Clone, Copy)]
pub struct Patience(Option<Duration>);

impl Patience {
    /// For a step of work that can be begun again.
    pub const SHORT: Self = Self(Some(Duration::from_secs(15)));
    /// For a bulk load, which should outlast a server's restart.
    pub const LONG: Self = Self(Some(Duration::from_secs(600)));
    pub const ENDLESS: Self = Self(None);
}

pub async fn retry<T, F: Future<Output = Result<T>>>(
    patience: Patience,
    step: impl Fn() -> F,
) -> Result<T> {
    let mut is_logged = false;
    step.retry(backoff::up_to(LONGEST_PAUSE).with_total_delay(patience.0))
        .when(|error| matches!(error, StoreError::Unavailable(_)))
        .notify(|error, _| {
            if !std::mem::replace(&mut is_logged, true) {
                tracing::warn!(%error, "a query failed; trying it again");
            }
        })
        .await
}
