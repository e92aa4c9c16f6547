//! The parts that every format shares: an operation on a record, and an account's status.

use std::{borrow::Cow, time::Duration};

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::graph::{Account, Body, Collection, Event, Micros, Record, RecordKey, Scope, Status};

/// A time further ahead than this is a broken clock, and would outrank every later event.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(24 * 3600);

/// A string that is borrowed from its message unless it has escapes.
#[derive(Debug, Default, Deserialize)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl std::ops::Deref for Text<'_> {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        &self.0
    }
}

pub fn is_plausible(time: Micros) -> bool {
    time <= Micros::now().plus(CLOCK_TOLERANCE)
}

/// A time that is readable and not far in the future.
pub fn plausible_time(text: Option<&str>) -> Option<Micros> {
    text?.parse().ok().filter(|&time| is_plausible(time))
}

/// A record as it came, parsed only once its collection is known to matter.
#[derive(Clone, Copy)]
pub enum Payload<'a> {
    Json(&'a RawValue),
    Cbor(&'a [u8]),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Fields<'a> {
    #[serde(borrow)]
    subject: Option<Text<'a>>,
    list: Option<Text<'a>>,
    purpose: Option<Text<'a>>,
    only_reposts: Option<bool>,
    only_quoteposts: Option<bool>,
}

impl Payload<'_> {
    fn body(self, collection: Collection) -> Result<Body> {
        let fields: Fields = match self {
            Self::Json(json) => serde_json::from_str(json.get())?,
            Self::Cbor(cbor) => serde_ipld_dagcbor::from_slice(cbor)?,
        };
        let subject = || fields.subject.as_deref().context("the record has no subject");
        Ok(match collection {
            Collection::Block => Body::Block { subject: subject()?.parse()? },
            Collection::List => Body::List {
                modlist: fields.purpose.as_deref() == Some("app.bsky.graph.defs#modlist"),
            },
            Collection::ListItem => {
                let list = fields.list.as_deref().context("the record names no list")?;
                Body::ListItem { list: list.parse()?, subject: subject()?.parse()? }
            }
            Collection::ListBlock => Body::ListBlock { list: subject()?.parse()? },
            Collection::Mute | Collection::DirectMute => {
                let scope = Scope {
                    only_reposts: fields.only_reposts == Some(true),
                    only_quoteposts: fields.only_quoteposts == Some(true),
                };
                Body::mute(subject()?.parse()?, scope)
            }
        })
    }
}

pub struct Operation<'a> {
    pub author: &'a str,
    pub collection: &'a str,
    pub rkey: &'a str,
    pub rev: &'a str,
    pub action: &'a str,
    pub payload: Option<Payload<'a>>,
    pub seen: Micros,
}

impl Operation<'_> {
    /// `None` for a collection that is not ours.
    pub fn event(&self) -> Result<Option<Event>> {
        let Some(collection) = Collection::from_nsid(self.collection) else { return Ok(None) };
        let body = match self.action {
            "delete" => None,
            "create" | "update" => {
                Some(self.payload.context("the record is missing")?.body(collection))
            }
            other => bail!("unknown operation {other:?}"),
        };
        let key = RecordKey::new(self.author.parse()?, collection, self.rkey.parse()?);
        let body = body.transpose().map_err(|error| match collection.is_public() {
            true => error.context(key.uri()),
            // The cause goes to the log, and would name the parties to a private mute.
            false => anyhow::anyhow!("a mute record has no valid subject"),
        })?;
        Ok(Some(Event::Record {
            key,
            record: Record { rev: self.rev.parse()?, seen: self.seen, body },
        }))
    }
}

#[derive(Deserialize)]
pub struct AccountStatus<'a> {
    #[serde(alias = "is_active")]
    pub active: bool,
    #[serde(borrow)]
    pub status: Option<Text<'a>>,
    pub time: Option<Text<'a>>,
}

impl AccountStatus<'_> {
    /// `None` for an inactive status that we don't know, which therefore changes nothing.
    pub fn event(&self, did: &str, seen: Micros) -> Result<Option<Event>> {
        let status = match self.active {
            true => Some(Status::Active),
            false => self.status.as_deref().and_then(Status::from_name),
        };
        let (did, time) = (did.parse()?, plausible_time(self.time.as_deref()).unwrap_or(seen));
        Ok(status.map(|status| Event::Account { did, account: Account::with_status(status, time) }))
    }
}
