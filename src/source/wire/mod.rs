//! Decoders for the messages of each stream. None of them panics or fails the connection: what
//! cannot be read is listed as refused.

pub mod firehose;
pub mod jetstream;
mod labels;
pub mod record;
pub mod tap;

use anyhow::Result;

use super::{MAX_MESSAGE_BYTES, Protocol, lag::Dated};
use crate::graph::{Did, Event, Micros, Rev};

#[derive(Debug, Default)]
pub struct Decoded {
    pub events: Vec<Event>,
    /// Why each bad event was skipped.
    pub refused: Vec<String>,
}

impl Decoded {
    /// Takes an event, or nothing if it was none of our concern, or the cause of its refusal.
    pub fn add(&mut self, event: Result<Option<Event>>) {
        match event {
            Ok(event) => self.events.extend(event),
            Err(error) => self.refused.push(format!("{error:#}")),
        }
    }
}

/// What a message says about the stream itself.
#[derive(Debug, Default)]
pub struct Envelope {
    pub cursor: Option<u64>,
    pub time: Option<Micros>,
    /// What it shows of how far the stream has got.
    pub dated: Option<Dated>,
    /// To send back once the message is durable.
    pub ack: Option<u64>,
    pub signal: Option<Signal>,
    pub commit: Option<Commit>,
    /// The account whose DID document may have changed.
    pub identity: Option<Did>,
}

/// A link in the chain of a repository's commits, whatever their collections.
#[derive(Debug)]
pub struct Commit {
    pub did: Did,
    pub rev: Rev,
    /// The revision before it, if the host says.
    pub since: Option<Rev>,
    /// The root of its tree and of the one before it, for a host that says only that.
    pub trees: Option<(cid::Cid, cid::Cid)>,
}

#[derive(Debug, PartialEq)]
pub enum Signal {
    /// The host is starting at its oldest event rather than at our cursor.
    OutdatedCursor,
    /// The host is about to close the connection.
    Error(String),
}

impl From<Option<Signal>> for Envelope {
    fn from(signal: Option<Signal>) -> Self {
        Self { signal, ..Self::default() }
    }
}

pub fn decode(protocol: Protocol, message: &[u8], out: &mut Decoded) -> Envelope {
    let envelope = match protocol {
        _ if message.len() > MAX_MESSAGE_BYTES => {
            Err(anyhow::anyhow!("a message of {} bytes is over the limit of 5 MiB", message.len()))
        }
        Protocol::JetstreamV1 => jetstream::decode_v1(message, out),
        Protocol::JetstreamV2 => jetstream::decode_v2(message, out),
        Protocol::Firehose => firehose::decode(message, out),
        Protocol::Labels => labels::decode(message, out),
        Protocol::Tap => tap::decode(message, out),
    };
    envelope.unwrap_or_else(|error| {
        out.add(Err(error));
        Envelope::default()
    })
}
