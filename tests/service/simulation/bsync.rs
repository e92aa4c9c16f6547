//! A log of mutes that behaves as bsync does: it pages, and holds an empty poll open.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use async_trait::async_trait;
use blocksieve::unstable::{
    graph::Micros,
    source::{Health, bsync::MuteLog},
};
use tokio::time::Instant;

use super::{
    clock::true_time,
    truth::{ACCOUNTS, name},
    world::pause,
};
use crate::support::*;

/// Whose mutes come this way.
pub const MUTER: usize = 1;
/// Few, so that a backlog takes several pages.
const PAGE: usize = 3;
const HOLD: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct State {
    /// When each subject was muted or unmuted.
    pub operations: Vec<(Micros, usize, bool)>,
    /// After this many more replies it fails.
    pub replies_left: Option<u32>,
}

#[derive(Clone, Default)]
pub struct Bsync(Arc<Mutex<State>>);

impl Bsync {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// Mutes or unmutes each account in turn, as of this long ago.
    pub fn act(&self, ago: Duration) {
        let operations = &mut self.state().operations;
        let (subject, round) =
            (operations.len() % (ACCOUNTS - 1), operations.len() / (ACCOUNTS - 1));
        operations.push((true_time().minus(ago), (MUTER + 1 + subject) % ACCOUNTS, round % 2 == 0));
    }
}

#[async_trait]
impl MuteLog for Bsync {
    fn health(&self) -> Health {
        Health::new("http://simulated".into(), "bsync:simulated".into(), true)
    }

    async fn scan(&self, request: Value) -> anyhow::Result<bytes::Bytes> {
        let (after, began) =
            (request["cursor"].as_str().unwrap().parse().unwrap_or(0), Instant::now());
        loop {
            pause(20..100).await;
            let state = &mut *self.state();
            anyhow::ensure!(state.replies_left != Some(0), "the connection is refused");
            if after < state.operations.len() || began.elapsed() >= HOLD {
                state.replies_left = state.replies_left.map(|left| left - 1);
                let to_json = |(&(_, subject, is_muted), id): (&(_, _, bool), usize)| {
                    let kind = if is_muted { "TYPE_ADD" } else { "TYPE_REMOVE" };
                    json!({"id": id.to_string(), "type": kind, "actorDid": name(MUTER), "subject": name(subject)})
                };
                let page = Vec::from_iter(
                    state.operations[after..].iter().take(PAGE).zip(after + 1..).map(to_json),
                );
                let cursor = (after + page.len()).to_string();
                return Ok(json!({"operations": page, "cursor": cursor}).to_string().into());
            }
        }
    }
}
