//! Jetstream's JSON: v1 (`/subscribe`) and v2 (`subscribeEvents`).

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    Decoded, Envelope, Signal,
    record::{AccountStatus, Operation, Payload, Text, from_json},
};
use crate::{
    graph::{Event, Micros, Replacement},
    source::lag::Dated,
};

#[derive(Deserialize)]
struct V1<'a> {
    #[serde(borrow)]
    did: Text<'a>,
    time_us: u64,
    kind: Text<'a>,
    commit: Option<Commit<'a>>,
    account: Option<AccountStatus<'a>>,
    /// Only as v2's own client prints its events.
    sync: Option<Sync<'a>>,
}

/// Absent fields are empty, so that a bad commit is refused without losing its cursor.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Commit<'a> {
    #[serde(borrow)]
    rev: Text<'a>,
    operation: Text<'a>,
    collection: Text<'a>,
    rkey: Text<'a>,
    record: Option<&'a RawValue>,
}

impl Commit<'_> {
    fn event(&self, author: &str, seen: Micros) -> Result<Option<Event>> {
        let Self { rev, operation, collection, rkey, record } = self;
        let payload = record.map(Payload::Json);
        Operation { author, collection, rkey, rev, action: operation, payload, seen }.event()
    }
}

pub fn decode_v1(message: &[u8], out: &mut Decoded) -> Result<Envelope> {
    let V1 { did, time_us, kind, commit, account, sync } = from_json(str::from_utf8(message)?)?;
    let time = i64::try_from(time_us).ok().map(Micros);
    let seen = time.unwrap_or_else(Micros::now);
    out.add(match &*kind {
        "commit" => commit.context("no commit").and_then(|commit| commit.event(&did, seen)),
        "account" => account.context("no account").and_then(|account| account.event(&did, seen)),
        "sync" => sync.context("no sync").and_then(|sync| sync.event(&did, seen)),
        "identity" => Ok(None),
        other => Err(anyhow::anyhow!("unknown kind {other:.100?}")),
    });
    Ok(Envelope {
        cursor: time.and(Some(time_us)),
        time,
        dated: time.map(Dated::ByStream),
        identity: (&*kind == "identity").then(|| did.parse().ok()).flatten(),
        ..Envelope::default()
    })
}

#[derive(Deserialize)]
struct V2<'a> {
    #[serde(borrow)]
    payload: Option<V2Payload<'a>>,
    error: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct V2Payload<'a> {
    #[serde(borrow, rename = "$type")]
    kind: Text<'a>,
    seq: Option<u64>,
    did: Text<'a>,
    time: Option<Text<'a>>,
    // The fields of `Commit`, which serde cannot flatten around a raw record.
    rev: Text<'a>,
    operation: Text<'a>,
    collection: Text<'a>,
    rkey: Text<'a>,
    record: Option<&'a RawValue>,
    account: Option<AccountStatus<'a>>,
    sync: Option<Sync<'a>>,
    name: Text<'a>,
}

#[derive(Deserialize)]
pub struct Sync<'a> {
    #[serde(borrow)]
    rev: Text<'a>,
}

impl Sync<'_> {
    pub fn event(&self, did: &str, time: Micros) -> Result<Option<Event>> {
        let replacement = Replacement::Stream(self.rev.parse()?, time);
        Ok(Some(Event::Begin { did: did.parse()?, replacement }))
    }
}

pub fn decode_v2(message: &[u8], out: &mut Decoded) -> Result<Envelope> {
    let frame: V2 = from_json(str::from_utf8(message)?)?;
    if let Some(name) = frame.error {
        return Ok(Some(Signal::Error(name)).into());
    }
    let V2Payload {
        kind,
        seq,
        did,
        time,
        rev,
        operation,
        collection,
        rkey,
        record,
        account,
        sync,
        name,
    } = frame.payload.context("the frame has no payload")?;
    let time = time.and_then(|time| time.parse().ok());
    let seen = time.unwrap_or_else(Micros::now);
    out.add(match kind.rsplit('#').next() {
        Some("commit") => Commit { rev, operation, collection, rkey, record }.event(&did, seen),
        Some("account") => {
            account.context("no account").and_then(|account| account.event(&did, seen))
        }
        Some("sync") => sync.context("no sync").and_then(|sync| sync.event(&did, seen)),
        Some("info") => {
            return Ok((&*name == "OutdatedCursor").then_some(Signal::OutdatedCursor).into());
        }
        _ => Ok(None),
    });
    let identity = kind.ends_with("#identity").then(|| did.parse().ok()).flatten();
    Ok(Envelope {
        cursor: seq,
        time,
        dated: time.map(Dated::ByStream),
        identity,
        ..Envelope::default()
    })
}
