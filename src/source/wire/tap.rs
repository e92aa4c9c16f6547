//! Tap's `/channel`. It has no cursor and no times, and resends whatever is not acknowledged:
//! records in order, but statuses in any.

use anyhow::Result;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    Decoded, Envelope,
    record::{AccountStatus, Operation, Payload, Text},
};
use crate::{
    graph::{Event, Micros, Rev},
    source::lag::Dated,
};

/// The parts stay raw, so that even a bad event is acknowledged rather than resent for ever.
#[derive(Deserialize)]
struct Message<'a> {
    id: u64,
    #[serde(borrow)]
    record: Option<&'a RawValue>,
    identity: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct RecordEvent<'a> {
    #[serde(borrow)]
    did: Text<'a>,
    rev: Text<'a>,
    collection: Text<'a>,
    rkey: Text<'a>,
    action: Text<'a>,
    record: Option<&'a RawValue>,
    /// False for what Tap has fetched, which may be of any age.
    #[serde(default)]
    live: bool,
}

#[derive(Deserialize)]
struct Identity {
    did: String,
}

pub fn decode(message: &[u8], out: &mut Decoded) -> Result<Envelope> {
    let Message { id, record, identity } = serde_json::from_str(str::from_utf8(message)?)?;
    let mut dated = None;
    out.add(record.map_or(Ok(None), |record| record_event(record, &mut dated)));
    out.add(identity.map_or(Ok(None), |identity| account_event(identity, id)));
    Ok(Envelope { ack: Some(id), dated, ..Envelope::default() })
}

pub fn ack(id: u64) -> String {
    format!(r#"{{"type":"ack","id":{id}}}"#)
}

fn record_event(json: &RawValue, dated: &mut Option<Dated>) -> Result<Option<Event>> {
    let RecordEvent { did, rev, collection, rkey, action, record, live } =
        &serde_json::from_str(json.get())?;
    *dated = Rev::from_tid(rev).filter(|_| *live).map(|rev| Dated::by(did, rev.time()));
    let payload = record.map(Payload::Json);
    Operation { author: did, collection, rkey, rev, action, payload, seen: Micros::now() }.event()
}

fn account_event(json: &RawValue, id: u64) -> Result<Option<Event>> {
    let Identity { did } = serde_json::from_str(json.get())?;
    let mut event =
        serde_json::from_str::<AccountStatus>(json.get())?.event(&did, Micros::now())?;
    if let Some(Event::Status { stamp, .. }) = &mut event {
        stamp.number = id;
    }
    Ok(event)
}
