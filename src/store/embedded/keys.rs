//! How rows are laid out as keys and values. Parts of a key end in a zero byte, which no
//! identifier contains, so keys sort as their parts do.

use std::{ops::Bound, sync::Arc};

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    graph::{Collection, Did, Edge, EdgeKind, EdgeRef, LabelKey, Link, RecordKey, Rev, Scope},
    store::{Result, StoreError, Table},
};

pub fn join(parts: &[&str]) -> Vec<u8> {
    let mut key = Vec::with_capacity(parts.iter().map(|part| part.len() + 1).sum());
    for part in parts {
        key.extend_from_slice(part.as_bytes());
        key.push(0);
    }
    key
}

fn split<const N: usize>(key: &[u8]) -> Result<[&[u8]; N]> {
    let mut parts = [&key[..0]; N];
    let mut rest = key;
    for part in &mut parts {
        let end = memchr::memchr(0, rest).ok_or_else(|| StoreError::damaged("a short key"))?;
        (*part, rest) = (&rest[..end], &rest[end + 1..]);
    }
    Ok(parts)
}

pub fn text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(StoreError::damaged)
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, Vec::with_capacity(64)).expect("a row always serializes")
}

pub fn decode<T: DeserializeOwned>(value: &[u8]) -> Result<T> {
    postcard::from_bytes(value).map_err(StoreError::damaged)
}

pub fn of_record(key: &RecordKey) -> Vec<u8> {
    join(&[&key.author, key.collection.name(), &key.rkey])
}

pub fn to_record(key: &[u8]) -> Result<RecordKey> {
    let [author, collection, rkey] = split(key)?;
    let collection = Collection::from_name(text(collection)?)
        .ok_or_else(|| StoreError::damaged("an unknown collection"))?;
    Ok(RecordKey { author: text(author)?.parse()?, collection, rkey: text(rkey)?.into() })
}

pub fn of_link(link: &Link) -> Vec<u8> {
    join(&[link.edge.kind.name(), &link.edge.source, &link.edge.target, &link.rkey])
}

/// A block's link with its ends swapped, for the table of blockers.
pub fn reversed(link: &Link) -> Link {
    let Edge { kind, source, target } = link.edge.clone();
    Link { edge: Edge { kind, source: target, target: source }, ..link.clone() }
}

pub fn to_edge(key: &[u8]) -> Result<EdgeRef<'_>> {
    let [kind, source, target] = split(key)?;
    let kind = EdgeKind::ALL.into_iter().find(|known| known.name().as_bytes() == kind);
    Ok(EdgeRef {
        kind: kind.ok_or_else(|| StoreError::damaged("an unknown kind"))?,
        source,
        target,
    })
}

pub fn to_link(key: &[u8], value: &[u8]) -> Result<Link> {
    let EdgeRef { kind, source, target } = to_edge(key)?;
    let [_, _, _, rkey] = split(key)?;
    Ok(Link {
        edge: Edge::new(kind, text(source)?, text(target)?),
        rkey: Arc::from(text(rkey)?),
        scope: Scope::from_bits(value.first().copied().unwrap_or(0)),
    })
}

pub fn of_resync(did: &Did, rev: Rev) -> Vec<u8> {
    join(&[did, &rev.to_string()])
}

pub fn of_label((uri, src, val): LabelKey) -> Vec<u8> {
    join(&[uri, src, val])
}

/// The DID that a key starts with.
pub fn to_did(key: &[u8]) -> Result<Did> {
    let [did] = split(key)?;
    Ok(text(did)?.parse()?)
}

/// Keys that cut the edges into ranges of similar size, since did:plc identifiers are random.
const EDGE_CUTS: [&[u8]; 11] = [
    b"block\0did:plc:6",
    b"block\0did:plc:c",
    b"block\0did:plc:g",
    b"block\0did:plc:k",
    b"block\0did:plc:o",
    b"block\0did:plc:s",
    b"block\0did:plc:w",
    b"member\0",
    b"member\0at://did:plc:e",
    b"member\0at://did:plc:p",
    b"mute\0",
];

fn cuts(table: Table) -> &'static [&'static [u8]] {
    if table == Table::Edges { &EDGE_CUTS } else { &[] }
}

pub fn ranges(table: Table) -> usize {
    cuts(table).len() + 1
}

/// What is left of a range after the key `resume`.
pub fn bounds(table: Table, range: usize, resume: Option<&[u8]>) -> (Bound<&[u8]>, Bound<&[u8]>) {
    let cut = |at: usize| cuts(table).get(at).copied();
    let start = range.checked_sub(1).and_then(cut).map_or(Bound::Unbounded, Bound::Included);
    (resume.map_or(start, Bound::Excluded), cut(range).map_or(Bound::Unbounded, Bound::Excluded))
}
