//! Writes the gate's snapshot: after each build, from time to time, and at a clean stop.

use std::{sync::Arc, time::Duration};

use tokio::{sync::mpsc, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{
    handle::{Gate, Waiter},
    snapshot::SnapshotFile,
};
use crate::{blocking::blocking, store::Mark};

const INTERVAL: Duration = Duration::from_secs(600);

pub enum Request {
    Save(Vec<Waiter>),
    /// The file must not be loaded again. Unless it is in doubt for some reason, it is just out of date.
    SetAside(Option<&'static str>),
}

pub struct Saver {
    pub gate: Arc<Gate>,
    pub file: SnapshotFile,
    pub requests: mpsc::UnboundedReceiver<Request>,
    /// What the file is known to hold.
    pub saved: Option<Mark>,
}

impl Saver {
    pub async fn run(mut self, stop: CancellationToken) {
        loop {
            let request = tokio::select! {
                biased;
                request = timeout(INTERVAL, self.requests.recv()) => request.ok().flatten(),
                () = stop.cancelled() => break,
            };
            match request {
                Some(Request::Save(waiting)) => {
                    let outcome = self.save().await;
                    waiting.into_iter().for_each(|waiter| _ = waiter.send(outcome.clone()));
                }
                Some(Request::SetAside(reason)) => {
                    self.saved = None;
                    reason.map_or_else(|| self.file.remove(), |reason| self.file.set_aside(reason));
                }
                None if self.requests.is_closed() => break,
                None => self.save_if_changed().await,
            }
        }
        self.save_if_changed().await;
    }

    async fn save_if_changed(&mut self) {
        if self.gate.view.load_full().map(|view| view.mark) != self.saved {
            let _ = self.save().await;
        }
    }

    async fn save(&mut self) -> Result<(), String> {
        let Some(view) = self.gate.view.load_full() else { return Ok(()) };
        let (file, mark) = (self.file.clone(), view.mark);
        blocking(move || file.save(&view)).await.map_err(|error| {
            tracing::error!("could not save the snapshot; the next start may scan: {error:#}");
            format!("the gate was rebuilt, but its snapshot could not be saved: {error:#}")
        })?;
        self.saved = Some(mark);
        Ok(())
    }
}
