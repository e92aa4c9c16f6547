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
        xrpc::body(xrpc::send_once(request.json(&body)).await?).await
    }
}

/// Returns only if the sink gives up.
pub async fn follow(log: Arc<dyn MuteLog>, sink: Arc<dyn Sink>, health: Arc<Health>) -> Result<()> {
    let mut cursor = cursors::progress(&sink.notes().await?, &health.note_name)
        .and_then(|progress| progress.cursor);
    // Even an empty log supplies mutes: it says that there are none.
    let mut has_answered = cursor.is_some();
    loop {
        let scanning = (|| scan(&*log, cursor)).retry(backoff::up_to(Duration::from_secs(15)));
        let (Decoded { mut events, refused, .. }, next) = scanning
            .notify(|error, _| {
                health.set_disconnected(Some(&format!("{error:#}")));
                tracing::warn!(
                    source = health.url,
                    "could not read mutes; trying again: {error:#}"
                );
            })
            .await?;
        health.set_connected();
        health.reach(Some(Micros::now()), Duration::ZERO);
        if next <= cursor && has_answered {
            tokio::time::sleep(PAUSE_WHEN_EMPTY).await;
            continue;
        }
        refused.iter().for_each(|cause| health.reject(cause));
        let (count, now) = (events.len() as u64, Micros::now());
        (cursor, has_answered) = (next.max(cursor), true);
        let progress = Progress { cursor, time: now, updated: now, ..Progress::default() };
        events.push(Event::Note { name: health.note_name.clone(), note: Note::Source(progress) });
        events.push(Event::Note { name: Note::MUTES.into(), note: Note::Mutes });
        sink.commit(events).await?;
        health.events.fetch_add(count, Relaxed);
    }
}

async fn scan(log: &dyn MuteLog, cursor: Option<u64>) -> Result<(Decoded, Option<u64>)> {
    let cursor = cursor.map(|cursor| cursor.to_string()).unwrap_or_default();
    decode(&log.scan(json!({"cursor": cursor, "limit": 1000})).await?)
}

/// The events of one reply, and the cursor after them.
pub fn decode(reply: &[u8]) -> Result<(Decoded, Option<u64>)> {
    let Reply { operations, cursor } = serde_json::from_slice(reply)?;
    let mut decoded = Decoded::default();
    for operation in operations {
        // The true cause would name the parties to a private mute.
        let id = operation["id"].clone();
        decoded.add(event(operation).map_err(|_| anyhow!("mute operation {id} is malformed")));
    }
    Ok((decoded, (!cursor.is_empty()).then(|| cursor.parse()).transpose()?))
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
