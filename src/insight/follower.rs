//! The one task that keeps counts, history or search up with the log.

use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{log::Recovery, store::Position};

pub trait Follower: Send {
    const NAME: &str;
    /// The pause after a failure.
    const RETRY: Duration = Duration::from_secs(1);

    /// Returns whether there is more to do at once.
    fn step(&mut self) -> impl Future<Output = Result<bool>> + Send;

    /// Returns when there is work other than a new entry.
    fn called(&mut self) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }
}

/// Takes a step whenever this instance's position moves. `stop` is heeded between steps.
pub async fn keep_up<F: Follower>(
    follower: &mut F,
    recovery: &Recovery,
    mut position: watch::Receiver<Position>,
    stop: &CancellationToken,
) {
    while !stop.is_cancelled() {
        position.mark_unchanged();
        match follower.step().await {
            Ok(true) => {}
            Ok(false) => tokio::select! {
                Ok(()) = position.changed() => {}
                () = follower.called() => {}
                () = stop.cancelled() => {}
            },
            Err(error) => {
                if !recovery.is_loading() {
                    tracing::warn!("{} is falling behind: {error:#}", F::NAME);
                }
                stop.run_until_cancelled(tokio::time::sleep(F::RETRY)).await;
            }
        }
    }
}
