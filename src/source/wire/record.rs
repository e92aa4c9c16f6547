//! The parts that every format shares: an operation on a record, and an account's status.

use std::borrow::Cow;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::graph::{
    About, Body, Collection, Event, Micros, MuteScope, Record, RecordKey, Stamp, Status,
};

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

/// Names a field that has the wrong type.
pub fn from_json<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| {
        let is_mistyped = error.to_string().starts_with("invalid");
        let tracked = is_mistyped.then(|| {
            serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text))
                .err()
        });
        tracked
            .flatten()
            .map_or_else(|| error.into(), |tracked| anyhow::anyhow!("{:.300}", tracked.to_string()))
    })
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

/// Read apart from the rest, since a list with a malformed name still blocks its members.
#[derive(Default, Deserialize)]
struct Naming {
    name: Option<String>,
    description: Option<String>,
}

impl<'a> Payload<'a> {
    fn parse<T: Deserialize<'a>>(self) -> Result<T> {
        Ok(match self {
            Self::Json(json) => from_json(json.get())?,
            Self::Cbor(cbor) => serde_ipld_dagcbor::from_slice(cbor)?,
        })
    }

    fn body(self, collection: Collection) -> Result<Body> {
        let fields: Fields = self.parse()?;
        let subject = || fields.subject.as_deref().context("the record has no subject");
        Ok(match collection {
            Collection::Block => Body::Block { subject: subject()?.parse()? },
            Collection::List => {
                let Naming { name, description } = self.parse().unwrap_or_default();
                let [name, description] = [name, description].map(Option::unwrap_or_default);
                Body::list(About::new(
                    &name,
                    &description,
                    fields.purpose.as_deref().unwrap_or_default(),
                ))
            }
            Collection::ListItem => {
                let list = fields.list.as_deref().context("the record names no list")?;
                Body::ListItem { list: list.parse()?, subject: subject()?.parse()? }
            }
            Collection::ListBlock => Body::ListBlock { list: subject()?.parse()? },
            Collection::Mute | Collection::DirectMute => {
                let scope = MuteScope {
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
        let Some(collection) = Collection::from_nsid(self.collection) else {
            anyhow::ensure!(
                self.collection.contains('.'),
                "collection: {:.100?} is not one",
                self.collection
            );
            return Ok(None);
        };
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
        Ok(Some(Event::Record { key, record: Record::new(self.rev.parse()?, self.seen, body) }))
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
    pub fn event(&self, did: &str, seen: Micros) -> Result<Option<Event>> {
        let did = did.parse()?;
        let status = match (self.active, self.status.as_deref()) {
            (_, Some("throttled" | "desynchronized")) => None,
            (true, _) => Some(Status::Active),
            (false, name) => name.and_then(|name| name.parse().ok()),
        };
        let Some(status) = status else { return Ok(Some(Event::Throttled { did })) };
        // A host's clock that is ahead must not outrank all that it says once it is set right.
        let claimed = self.time.as_deref().and_then(|time| time.parse::<Micros>().ok());
        let stamp = Stamp::at(claimed.map_or(seen, |claimed| claimed.min(seen)));
        Ok(Some(Event::Status { did, status, stamp }))
    }
}
