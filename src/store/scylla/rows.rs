//! CQL columns to graph values and back. Columns outside a key may be null in bulk-loaded rows.

use std::sync::Arc;

use scylla::value::MaybeUnset;

use crate::{
    format::{
        bytes::Reader,
        json::{self, Spelt},
        third,
    },
    graph::{
        Account, Body, Collection, Did, Edge, EdgeKind, Link, Micros, MuteScope, Record, RecordKey,
        Rev, Status,
    },
    store::{Result, StoreError},
};

pub const BUCKETS: i8 = 16;

/// Simple enough to repeat in any language that bulk-loads rows.
pub fn bucket(text: &str) -> i8 {
    (text.bytes().fold(0, u8::wrapping_add) % BUCKETS as u8) as i8
}

type Text = Option<String>;
type Number = Option<i64>;
pub type RecordRow = (
    String,
    String,
    String,
    Text,
    Option<i64>,
    Option<bool>,
    Text,
    Text,
    Option<i8>,
    Text,
    Option<i32>,
);
pub type EdgeRow = (String, String, String, String, Option<i8>);
pub type ListLinkRow = (String, String, String, String);
pub type AccountRow =
    (String, Text, Number, Number, Text, Number, Number, Text, Text, Option<Vec<u8>>);

fn rev(text: Text) -> Result<Rev> {
    Ok(text.map_or(Ok(Rev::default()), |text| text.parse())?)
}

pub fn to_record(row: RecordRow) -> Result<(RecordKey, Record)> {
    let (author, collection, rkey, revision, seen, deleted, subject, list, flags, about, epoch) =
        row;
    let collection =
        Collection::from_name(&collection).ok_or_else(|| StoreError::damaged(&collection))?;
    let (subject, list) = (subject.unwrap_or_default(), list.unwrap_or_default());
    let flags = flags.unwrap_or(0) as u8;
    let body = match collection {
        _ if deleted == Some(true) => None,
        Collection::Block => Some(Body::Block { subject: subject.parse()? }),
        Collection::List => Some(Body::List {
            modlist: flags == 1,
            about: json::read(about.as_deref().unwrap_or("null").as_bytes())?,
        }),
        Collection::ListItem => {
            Some(Body::ListItem { list: list.parse()?, subject: subject.parse()? })
        }
        Collection::ListBlock => Some(Body::ListBlock { list: list.parse()? }),
        Collection::Mute | Collection::DirectMute => {
            Some(Body::mute(subject.parse()?, MuteScope::from_bits(flags)))
        }
    };
    let key = RecordKey { author: author.parse()?, collection, rkey: rkey.into() };
    Ok((
        key,
        Record {
            rev: rev(revision)?,
            seen: Micros(seen.unwrap_or(0)),
            epoch: epoch.unwrap_or(0) as u32,
            body,
        },
    ))
}

/// The `subject`, `list` and `flags` columns. Empty rather than null, which would be a tombstone.
pub fn body_columns(body: Option<Body>) -> (Arc<str>, Arc<str>, i8) {
    let none = Arc::<str>::default;
    match body {
        None => (none(), none(), 0),
        Some(Body::Block { subject }) => (subject.into(), none(), 0),
        Some(Body::List { modlist, .. }) => (none(), none(), modlist.into()),
        Some(Body::ListItem { list, subject }) => (subject.into(), list.into(), 0),
        Some(Body::ListBlock { list }) => (none(), list.into(), 0),
        Some(Body::Mute { subject, scope }) => (subject.into(), none(), scope.bits() as i8),
    }
}

/// Left unset for anything but a list, which takes no room.
pub fn about_column(key: &RecordKey, record: &Record) -> MaybeUnset<String> {
    match &record.body {
        Some(Body::List { about, .. }) => MaybeUnset::Set(json::write(about)),
        _ if key.collection == Collection::List => MaybeUnset::Set("null".into()),
        _ => MaybeUnset::Unset,
    }
}

pub fn edge_kind(name: &str) -> Result<EdgeKind> {
    name.parse().map_err(|_| StoreError::damaged(format!("an edge of kind {name:?}")))
}

pub fn to_link((kind, source, target, rkey, scope): EdgeRow) -> Result<Link> {
    Ok(Link {
        edge: Edge::new(edge_kind(&kind)?, source, target),
        rkey: rkey.into(),
        scope: MuteScope::from_bits(scope.unwrap_or(0) as u8),
    })
}

pub fn to_list_link((kind, source, target, rkey): ListLinkRow) -> Result<Link> {
    to_link((kind, source, target, rkey, None))
}

pub fn to_account(row: AccountRow) -> Result<(Did, Account)> {
    let (
        did,
        status,
        status_time,
        erased_before,
        floor,
        status_seq,
        floor_time,
        awaiting,
        held,
        state,
    ) = row;
    if let Some(state) = state {
        return Ok((did.parse()?, Reader(&state).account()?));
    }
    let status = status.as_deref().unwrap_or("active");
    let account = third::Account {
        status: status.parse::<Status>().map_err(|_| StoreError::damaged(status))?.spell(),
        status_time: Micros(status_time.unwrap_or(0)),
        erased_before: Micros(erased_before.unwrap_or(0)),
        floor: rev(floor)?,
        status_seq: status_seq.unwrap_or(0) as u64,
        floor_time: floor_time.filter(|&time| time != 0).map(Micros),
        awaiting: awaiting.unwrap_or_default(),
        held: match held.as_deref() {
            None | Some("") => Default::default(),
            Some(held) => third::Holding::read(held.as_bytes())?,
        },
    };
    Ok((did.parse()?, account.into()))
}
