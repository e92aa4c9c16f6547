//! A repository's CAR, as `getRepo` returns it.
//!
//! A CAR voids every older record, so it must be whole to be used at all. Its tree is walked once to
//! show that, and again to give the records.

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use cid::Cid;
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncReadExt, BufReader};

use super::blocks::{Block, BlockWriter, Blocks, Digest, Kind};
use crate::{
    blocking::blocking,
    graph::{Collection, Did, Micros, Rev},
    source::wire::{
        Decoded,
        record::{Operation, Payload, Text},
    },
};

const MAX_BYTES: u64 = 2 << 30;
/// Of our records and their paths, each time that the tree names them. A list of a million has 250 MB.
const MAX_RECORD_BYTES: usize = 512 << 20;
const MAX_PATH_BYTES: usize = 1024;
/// A real tree is a dozen nodes deep, with a few children to each.
const MAX_UNVISITED: usize = 100_000;
const BATCH_BYTES: usize = 128 << 10;
const INCOMPLETE: &str = "the CAR is incomplete: part of the repository is missing";

#[derive(Debug, thiserror::Error)]
#[error("the CAR is over the limit of 2 GiB, or of 512 MiB of blocks and lists")]
pub struct TooLarge;

pub struct Repo {
    pub did: Did,
    pub rev: Rev,
    /// `None` once it has ended.
    walk: Option<Walk>,
}

#[derive(Deserialize)]
struct Commit {
    did: Did,
    /// Version 2 has none, so its records yield to any that have one, and it replaces nothing.
    rev: Option<String>,
    data: Cid,
}

#[derive(Deserialize)]
struct TreeNode<'a> {
    l: Option<Cid>,
    #[serde(borrow)]
    e: Vec<TreeEntry<'a>>,
}

#[derive(Deserialize)]
struct TreeEntry<'a> {
    /// How much of the previous entry's path this one shares.
    p: usize,
    k: &'a [u8],
    v: Cid,
    t: Option<Cid>,
}

#[derive(Deserialize)]
struct Typed<'a> {
    #[serde(borrow, rename = "$type")]
    kind: Text<'a>,
}

pub fn is_car(start: &[u8]) -> bool {
    // A length, and then a map of two entries.
    [&b"\xa2\x65roots"[..], b"\xa2\x67version"]
        .iter()
        .any(|map| start.get(1..).is_some_and(|rest| rest.starts_with(map)))
}

pub async fn read(input: impl AsyncRead + Unpin) -> Result<Repo> {
    let mut input = BufReader::new(input).take(MAX_BYTES);
    let outcome = read_blocks(&mut input).await;
    ensure!(input.limit() > 0, TooLarge);
    let (commit, blocks) = outcome.context("the CAR is damaged or cut short")?;
    let Commit { did, rev, data } = commit.context(INCOMPLETE)?;
    let rev = rev.map_or(Ok(Rev::default()), |rev| rev.parse())?;
    let check = move || {
        let mut walk = Walk::new(blocks.finish()?, digest_of(&data));
        let mut bytes = 0;
        while let Some((path, block)) = walk.next()? {
            bytes += path.len() + block.length;
            ensure!(bytes <= MAX_RECORD_BYTES, TooLarge);
        }
        Ok(Walk::new(walk.blocks, digest_of(&data)))
    };
    Ok(Repo { did, rev, walk: Some(blocking(check).await?) })
}

fn digest_of(cid: &Cid) -> Digest {
    cid.hash().digest().try_into().unwrap_or_default()
}

fn is_ours(collection: &str) -> bool {
    Collection::from_nsid(collection).is_some()
}

async fn read_blocks(input: impl AsyncRead + Unpin) -> Result<(Option<Commit>, BlockWriter)> {
    let mut car = iroh_car::CarReader::new(input).await?;
    let root = car.header().roots().first().copied();
    let (mut commit, mut blocks) = (None, BlockWriter::new());
    while let Some((cid, bytes)) = car.next_block().await? {
        let name = digest_of(&cid);
        ensure!(digest(&SHA256, &bytes).as_ref() == name, "a block does not match its hash");
        if Some(cid) == root {
            commit = Some(serde_ipld_dagcbor::from_slice(&bytes)?);
            continue;
        }
        let kind = match serde_ipld_dagcbor::from_slice(&bytes) {
            Ok(Typed { kind }) if !is_ours(&kind) => Kind::Foreign,
            Err(_) if serde_ipld_dagcbor::from_slice::<TreeNode>(&bytes).is_ok() => Kind::TreeNode,
            _ => Kind::Record,
        };
        blocks.add(name, kind, &bytes).context("could not write a temporary file")?;
    }
    Ok((commit, blocks))
}

impl Repo {
    /// Some more of its records, or `None` after the last.
    pub async fn next(&mut self) -> Result<Option<Decoded>> {
        let Some(mut walk) = self.walk.take() else { return Ok(None) };
        let (did, rev, seen) =
            (self.did.clone(), self.rev.to_string(), self.rev.time().min(Micros::now()));
        let read = move || {
            let (mut decoded, mut bytes) = (Decoded::default(), 0);
            while bytes < BATCH_BYTES {
                let Some((path, block)) = walk.next()? else { return Ok((decoded, None)) };
                let record = walk.blocks.bytes(block)?;
                bytes += path.len() + record.len();
                let (collection, rkey) = path.split_once('/').unwrap_or_default();
                let payload = (block.kind == Kind::Record).then_some(Payload::Cbor(&record));
                let action = "create";
                decoded.add(
                    Operation { author: &did, collection, rkey, rev: &rev, action, payload, seen }
                        .event(),
                );
            }
            anyhow::Ok((decoded, Some(walk)))
        };
        let (decoded, walk) = blocking(read).await?;
        self.walk = walk;
        Ok(Some(decoded))
    }
}

/// Goes through the records of our collections. Every call here blocks.
struct Walk {
    blocks: Blocks,
    unvisited: Vec<Digest>,
    visited: u64,
    /// What is left of the present node, last first: how much of the previous path each entry shares,
    /// the rest of its path, and its record.
    entries: Vec<(usize, Box<[u8]>, Digest)>,
    path: Vec<u8>,
}

impl Walk {
    fn new(blocks: Blocks, root: Digest) -> Self {
        Self { blocks, unvisited: vec![root], visited: 0, entries: Vec::new(), path: Vec::new() }
    }

    fn next(&mut self) -> Result<Option<(String, Block)>> {
        loop {
            let Some((shared, rest, record)) = self.entries.pop() else {
                let Some(node) = self.unvisited.pop() else { return Ok(None) };
                self.enter(&node)?;
                continue;
            };
            ensure!(
                shared <= self.path.len() && shared + rest.len() <= MAX_PATH_BYTES,
                "a path in the tree is malformed"
            );
            self.path.truncate(shared);
            self.path.extend(rest);
            let path = String::from_utf8_lossy(&self.path);
            if path.split('/').next().is_some_and(is_ours) {
                return Ok(Some((
                    path.into_owned(),
                    self.blocks.find(&record)?.context(INCOMPLETE)?,
                )));
            }
        }
    }

    fn enter(&mut self, node: &Digest) -> Result<()> {
        let block = self.blocks.find(node)?.filter(|block| block.kind == Kind::TreeNode);
        let bytes = self.blocks.bytes(block.context(INCOMPLETE)?)?;
        // A tree names each of its nodes once, so it cannot be longer than its file.
        self.visited += bytes.len() as u64;
        ensure!(self.visited <= self.blocks.node_bytes, "the tree names a node twice");
        let TreeNode { l, e } = serde_ipld_dagcbor::from_slice(&bytes)?;
        self.unvisited
            .extend(l.iter().chain(e.iter().filter_map(|entry| entry.t.as_ref())).map(digest_of));
        ensure!(self.unvisited.len() <= MAX_UNVISITED, "the tree is malformed");
        self.entries
            .extend(e.iter().rev().map(|entry| (entry.p, entry.k.into(), digest_of(&entry.v))));
        self.path.clear();
        Ok(())
    }
}
