//! Mutes from bsync, the log in which Bluesky's AppView keeps them.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Result, anyhow, bail};
use async_trait::async_trait;
use backon::Retryable;
use bytes::Bytes;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Health, Sink, cursors,
    wire::Decoded,
    xrpc::{self, Remote},
};
use crate::{
    backoff,
    graph::{Event, Micros, MuteScope, Note, Progress, account_of},
};

/// bsync holds an empty poll open; this is only for a server that doesn't.
const PAUSE_WHEN_EMPTY: Duration = Duration::from_millis(250);

/// How long bsync holds an empty poll.
const LONGEST_HOLD: Duration = Duration::from_secs(10);

/// By proto3's JSON rules, whatever is false or empty is left out.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    operations: Vec<Value>,
    cursor: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MuteOperation {
    r#type: Value,
    actor_did: String,
    subject: String,
    only_reposts: bool,
    only_quoteposts: bool,
}

/// Serves the log of mutes: a real bsync, or a simulation's.
#[async_trait]
pub trait MuteLog: Send + Sync {
    fn health(&self) -> Health;
    /// The reply to `ScanMuteOperations`.
    async fn scan(&self, request: Value) -> Result<Bytes>;
}

#[async_trait]
impl MuteLog for Remote {
    fn health(&self) -> Health {
        let host = xrpc::host_of(self.url());
        Health::new(format!("{}://{host}", self.url().scheme()), format!("bsync:{host}"), true)
    }

    async fn scan(&self, body: Value) -> Result<Bytes> {
        let request = self.request(Method::POST, "/bsync.Service/ScanMuteOperations");
        xrpc::body(self.send_once(request.json(&body)).await?).await
    }
}

/// Returns only if the sink gives up.
pub async fn follow(log: Arc<dyn MuteLog>, sink: Arc<dyn Sink>, health: Arc<Health>) -> Result<()> {
    let mut cursor = cursors::progress(&sink.notes().await?, &health.note_name)
        .and_then(|progress| progress.cursor);
    // The longest page so far, and how long an empty poll is held.
    let (mut longest, mut hold, mut has_ended) = (2, LONGEST_HOLD, false);
    loop {
        let asked = Instant::now();
        // Until the log's end has shown, ask for our last operation again. The reply then comes at once.
        let repeated = cursor.filter(|_| !has_ended);
        let scanning = (|| scan(&*log, cursor, repeated.is_some()))
            .retry(backoff::up_to(Duration::from_secs(15)));
        let (Decoded { mut events, refused, .. }, next, length) = scanning
            .notify(|error, _| {
                health.set_disconnected(Some(&format!("{error:#}")));
                tracing::warn!(
                    source = health.url,
                    "could not read mutes; trying again: {error:#}"
                );
            })
            .await?;
        let answered = Micros::now();
        if next > cursor {
            refused.iter().for_each(|cause| health.reject(cause));
            let (count, progress) = (
                events.len() as u64,
                Progress { cursor: next, time: answered, updated: answered, ..Progress::default() },
            );
            events
                .push(Event::Note { name: health.note_name.clone(), note: Note::Source(progress) });
            sink.commit(events).await?;
            health.events.fetch_add(count, Relaxed);
        }
        // Nothing marks the log's end, and a busy one is never empty. But a page that is shorter than
        // the server has shown that it can send is the last.
        let is_idle = next <= cursor;
        if length == 0 {
            hold = asked.elapsed().min(LONGEST_HOLD);
        }
        if is_idle || cursor.is_some() && length < longest {
            health.reach(Some(answered), hold);
            health.set_connected();
            has_ended = true;
        }
        cursor = next.max(cursor);
        longest = longest.max(length);
        if is_idle {
            tokio::time::sleep(PAUSE_WHEN_EMPTY.saturating_sub(hold)).await;
        }
    }
}

async fn scan(
    log: &dyn MuteLog,
    cursor: Option<u64>,
    repeats_one: bool,
) -> Result<(Decoded, Option<u64>, usize)> {
    let after = cursor.map(|cursor| cursor.saturating_sub(repeats_one.into()).to_string());
    decode(&log.scan(json!({"cursor": after.unwrap_or_default(), "limit": 1000})).await?, cursor)
}

/// The events of one reply but for the one that is `stored`, the cursor after them, and how many operations it had.
pub fn decode(reply: &[u8], stored: Option<u64>) -> Result<(Decoded, Option<u64>, usize)> {
    let Reply { operations, cursor } = serde_json::from_slice(reply)?;
    let (mut decoded, length) = (Decoded::default(), operations.len());
    for operation in operations {
        // The true cause would name the parties to a private mute.
        let id = operation["id"].clone();
        // It must not undo what the API has done since.
        if stored.is_some() && id.as_str().and_then(|id| id.parse().ok()) == stored {
            continue;
        }
        decoded.add(event(operation).map_err(|_| anyhow!("mute operation {id} is malformed")));
    }
    Ok((decoded, (!cursor.is_empty()).then(|| cursor.parse()).transpose()?, length))
}

fn event(operation: Value) -> Result<Option<Event>> {
    let MuteOperation { r#type, actor_did, subject, only_reposts, only_quoteposts } =
        serde_json::from_value(operation)?;
    let actor = actor_did.parse()?;
    let scope = match (r#type.as_str(), r#type.as_u64()) {
        (Some("TYPE_ADD"), _) | (_, Some(1)) => Some(MuteScope { only_reposts, only_quoteposts }),
        (Some("TYPE_REMOVE"), _) | (_, Some(2)) => None,
        (Some("TYPE_CLEAR"), _) | (_, Some(3)) => return Ok(Some(Event::ClearMutes { actor })),
        _ => bail!("unknown type"),
    };
    match subject.parse() {
        Ok(subject) => Ok(Some(Event::Mute { actor, subject, scope })),
        // A thread mute.
        Err(_) if account_of(&subject).is_some() => Ok(None),
        Err(error) => Err(error.into()),
    }
}
