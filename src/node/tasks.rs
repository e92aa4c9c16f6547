//! A group of supervised tasks: if one ends, all do, so a dead consumer can't hide behind a live port.

use anyhow::{Context, Result, anyhow};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

#[derive(Default)]
pub struct Tasks {
    running: JoinSet<Result<()>>,
    pub stop: CancellationToken,
}

impl Tasks {
    /// For a task that watches `stop` itself, to finish its work first.
    pub fn spawn_graceful(
        &mut self,
        name: &'static str,
        task: impl Future<Output = Result<()>> + Send + 'static,
    ) {
        self.running.spawn(async move { task.await.with_context(|| format!("{name} failed")) });
    }

    /// For a task that may be dropped at any point.
    pub fn spawn(
        &mut self,
        name: &'static str,
        task: impl Future<Output = Result<()>> + Send + 'static,
    ) {
        let task = self.stop.clone().run_until_cancelled_owned(task);
        self.spawn_graceful(name, async { task.await.unwrap_or(Ok(())) });
    }

    pub async fn first_failure(&mut self) -> anyhow::Error {
        match self.running.join_next().await {
            Some(Ok(Err(error))) => error,
            Some(Err(panic)) => panic.into(),
            _ => anyhow!("a task ended unexpectedly"),
        }
    }

    pub async fn finish(mut self) -> Result<()> {
        self.stop.cancel();
        let mut outcome = Ok(());
        while let Some(joined) = self.running.join_next().await {
            outcome = outcome.and(joined.unwrap_or_else(|panic| Err(panic.into())));
        }
        outcome
    }
}
