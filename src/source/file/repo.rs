//! A repository's CAR, as `getRepo` returns it.
//!
//! Blocks may come in any order, so the tree's nodes and the likely records are kept as they pass
//! and joined at the end. A CAR sweeps every older record, so it must be whole to be used at all.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use cid::Cid;
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncReadExt, BufReader};

use crate::{
    graph::{Collection, Did, Micros, Rev},
    source::wire::{
        Decoded,
        record::{Operation, Payload, Text},
    },
};

const MAX_BYTES: u64 = 2 << 30;
const MAX_PATH_BYTES: usize = 1024;
const INCOMPLETE: &str = "the CAR is incomplete: part of the repository is missing";

type Digest = [u8; 32];

pub struct Repo {
    pub did: Did,
    pub rev: Rev,
    pub decoded: Decoded,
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

/// What is kept of a tree node: its children, and its records in our collections.
#[derive(Default)]
struct Branch {
    children: Vec<Digest>,
    records: Vec<(String, Digest)>,
}

pub fn is_car(start: &[u8]) -> bool {
    // A length, and then a map of two entries.
    [&b"\xa2\x65roots"[..], b"\xa2\x67version"]
        .iter()
        .any(|map| start.get(1..).is_some_and(|rest| rest.starts_with(map)))
}

pub async fn read(input: impl AsyncRead + Unpin) -> Result<Repo> {
    let mut input = BufReader::new(input).take(MAX_BYTES);
    let blocks = Blocks::read(&mut input).await;
    ensure!(input.limit() > 0, "the CAR is over the limit of 2 GiB");
    blocks.context("the CAR is damaged or cut short")?.into_repo()
}

#[derive(Default)]
struct Blocks {
    commit: Option<Commit>,
    branches: HashMap<Digest, Branch>,
    records: HashMap<Digest, Vec<u8>>,
    /// Records of other types, which tell a mistyped record from a missing one.
    others: HashSet<Digest>,
}

fn digest_of(cid: &Cid) -> Digest {
    cid.hash().digest().try_into().unwrap_or_default()
}

fn is_ours(collection: &str) -> bool {
    Collection::from_nsid(collection).is_some()
}

impl Blocks {
    async fn read(input: impl AsyncRead + Unpin) -> Result<Self> {
        let mut car = iroh_car::CarReader::new(input).await?;
        let root = car.header().roots().first().copied();
        let mut blocks = Self::default();
        while let Some((cid, bytes)) = car.next_block().await? {
            let name = digest_of(&cid);
            ensure!(digest(&SHA256, &bytes).as_ref() == name, "a block does not match its hash");
            if Some(cid) == root {
                blocks.commit = Some(serde_ipld_dagcbor::from_slice(&bytes)?);
            } else if let Ok(Typed { kind }) = serde_ipld_dagcbor::from_slice(&bytes)
                && !is_ours(&kind)
            {
                blocks.others.insert(name);
            } else if let Ok(node) = serde_ipld_dagcbor::from_slice(&bytes) {
                blocks.branches.insert(name, Branch::of(node)?);
            } else {
                blocks.records.insert(name, bytes);
            }
        }
        Ok(blocks)
    }

    fn into_repo(mut self) -> Result<Repo> {
        let Commit { did, rev: rev_text, data } = self.commit.take().context(INCOMPLETE)?;
        let rev_text = rev_text.unwrap_or_else(|| Rev::default().to_string());
        let rev: Rev = rev_text.parse()?;
        let mut decoded = Decoded::default();
        let mut unvisited = vec![digest_of(&data)];
        while let Some(name) = unvisited.pop() {
            let Branch { children, records } = self.branches.remove(&name).context(INCOMPLETE)?;
            unvisited.extend(children);
            for (path, name) in records {
                let payload = self.records.get(&name).map(|record| Payload::Cbor(record));
                ensure!(payload.is_some() || self.others.contains(&name), INCOMPLETE);
                let (collection, rkey) = path.split_once('/').unwrap_or_default();
                let (author, seen) = (&*did, rev.time().min(Micros::now()));
                decoded.add(
                    Operation {
                        author,
                        collection,
                        rkey,
                        rev: &rev_text,
                        action: "create",
                        payload,
                        seen,
                    }
                    .event(),
                );
            }
        }
        Ok(Repo { did, rev, decoded })
    }
}

impl Branch {
    fn of(node: TreeNode) -> Result<Self> {
        let mut branch =
            Self { children: node.l.iter().map(digest_of).collect(), records: Vec::new() };
        let mut path = Vec::new();
        for TreeEntry { p, k, v, t } in node.e {
            ensure!(
                p <= path.len() && p + k.len() <= MAX_PATH_BYTES,
                "a path in the tree is malformed"
            );
            path.truncate(p);
            path.extend(k);
            let path = String::from_utf8_lossy(&path);
            if path.split('/').next().is_some_and(is_ours) {
                branch.records.push((path.into_owned(), digest_of(&v)));
            }
            branch.children.extend(t.as_ref().map(digest_of));
        }
        Ok(branch)
    }
}
