//! `com.atproto.sync.subscribeRepos`, from a relay or a PDS. Signatures are not checked: we trust
//! the upstream to have done so.

use std::collections::HashMap;

use anyhow::{Context, Result};
use cid::Cid;
use futures_util::{FutureExt, TryStreamExt};
use serde::Deserialize;

use super::{
    Commit, Decoded, Envelope, Signal,
    record::{AccountStatus, Operation, Payload, Text},
};
use crate::{
    graph::{Collection, Event, Micros, Rev},
    source::lag::Dated,
};

/// The root of a repository with no records.
const EMPTY_TREE: &str = "bafyreie5737gdxlw5i64vzichcalba3z2v5n6icifvx5xytvske7mr3hpm";

#[derive(Deserialize)]
struct Header<'a> {
    op: i64,
    #[serde(borrow)]
    t: Option<Text<'a>>,
}

#[derive(Deserialize)]
struct Notice {
    #[serde(alias = "error")]
    name: String,
}

/// The body of a commit, sync or account message.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Body<'a> {
    seq: Option<u64>,
    #[serde(borrow)]
    time: Option<Text<'a>>,
    #[serde(alias = "repo")]
    did: Text<'a>,
    rev: Text<'a>,
    since: Option<Text<'a>>,
    #[serde(rename = "prevData")]
    previous_tree: Option<Cid>,
    ops: Vec<Op<'a>>,
    blocks: &'a [u8],
    #[serde(rename = "tooBig")]
    too_big: bool,
    active: Option<bool>,
    status: Option<Text<'a>>,
}

#[derive(Deserialize)]
struct Op<'a> {
    #[serde(borrow)]
    action: Text<'a>,
    path: Text<'a>,
    cid: Option<Cid>,
}

#[derive(Deserialize)]
struct SignedCommit {
    data: Cid,
}

/// Reads the framing that all of atproto's event streams share, a header and then a body, and
/// hands `on_message` the type and body of whatever is not an error or a notice.
pub fn unframe<'a, T: Deserialize<'a>>(
    message: &'a [u8],
    known_types: &[&str],
    on_message: impl FnOnce(&str, T) -> Envelope,
) -> Result<Envelope> {
    let parts = &mut serde_ipld_dagcbor::de::Deserializer::from_slice(message);
    let Header { op, t } = Header::deserialize(&mut *parts)?;
    Ok(match (op, t.as_deref()) {
        (-1, _) => Some(Signal::Error(Notice::deserialize(parts)?.name)).into(),
        (1, Some("#info")) => (Notice::deserialize(parts)?.name == "OutdatedCursor")
            .then_some(Signal::OutdatedCursor)
            .into(),
        (1, Some(kind)) if known_types.contains(&kind) => on_message(kind, T::deserialize(parts)?),
        _ => Envelope::default(),
    })
}

pub fn decode(message: &[u8], out: &mut Decoded) -> Result<Envelope> {
    let kinds = ["#commit", "#sync", "#account", "#identity", "#tombstone"];
    unframe(message, &kinds, |kind, body: Body| {
        let (cursor, time) = (body.seq, body.time.as_deref().and_then(|time| time.parse().ok()));
        let commit = matches!(kind, "#commit" | "#sync").then(|| body.link()).flatten();
        let dated = time.map(|time| Dated::by(&body.did, time));
        let seen = time.unwrap_or_else(Micros::now);
        match (kind, body.active) {
            ("#commit", _) => body.commit(seen, out),
            ("#sync", _) => body.sync(out),
            ("#account", Some(active)) => {
                out.add(
                    AccountStatus { active, status: body.status, time: None }
                        .event(&body.did, seen),
                );
            }
            // The protocol's former word for a deletion, which arroba still sends.
            ("#tombstone", _) => {
                let deleted = AccountStatus {
                    active: false,
                    status: Some(Text("deleted".into())),
                    time: None,
                };
                out.add(deleted.event(&body.did, seen));
            }
            _ => {}
        }
        let identity = (kind == "#identity").then(|| body.did.parse().ok()).flatten();
        Envelope { cursor, time, dated, commit, identity, ..Envelope::default() }
    })
}

impl Body<'_> {
    fn link(&self) -> Option<Commit> {
        let since = self.since.as_deref().and_then(Rev::from_tid);
        // Opening the CAR is dear, so it is done only where `since` does not serve.
        let previous = self.previous_tree.filter(|_| since.is_none());
        let trees = previous.and_then(|previous| Some((self.tree()?, previous)));
        Some(Commit { did: self.did.parse().ok()?, rev: Rev::from_tid(&self.rev)?, since, trees })
    }

    fn commit(&self, seen: Micros, out: &mut Decoded) {
        // Opened only for a record of ours, which spares 98 commits in 100.
        let mut blocks = None;
        let mut is_incomplete = self.too_big;
        // A commit may touch one key twice, and only its end holds. Its blocks may lack the rest.
        let mut last_ops = indexmap::IndexMap::new();
        last_ops.extend(self.ops.iter().map(|op| (&*op.path, op)));
        for Op { action, path, cid } in last_ops.into_values() {
            let (collection, rkey) = path.split_once('/').unwrap_or_default();
            if Collection::from_nsid(collection).is_none() {
                continue;
            }
            let record = cid.and_then(|cid| {
                blocks.get_or_insert_with(|| self.open().unwrap_or_default().1).get(&cid)
            });
            is_incomplete |= cid.is_some() && record.is_none();
            let payload = record.map(|record| Payload::Cbor(record));
            out.add(
                Operation {
                    author: &self.did,
                    collection,
                    rkey,
                    rev: &self.rev,
                    action,
                    payload,
                    seen,
                }
                .event(),
            );
        }
        if is_incomplete {
            out.add(self.doubt());
        }
    }

    fn doubt(&self) -> Result<Option<Event>> {
        Ok(Some(Event::Doubt { did: self.did.parse()? }))
    }

    fn sync(&self, out: &mut Decoded) {
        // Every new account begins with the sync of an empty repository, and there is nothing to fetch
        // unless we hold something of it.
        let is_empty = self.tree().is_some_and(|tree| tree.to_string() == EMPTY_TREE);
        let suspect = || Ok(Some(Event::MaybeWhole { did: self.did.parse()?, rev: Rev::MAX }));
        out.add(if is_empty { suspect() } else { self.doubt() });
    }

    /// The root of the repository's tree after this message.
    fn tree(&self) -> Option<Cid> {
        let (root, blocks) = self.open().ok()?;
        let commit: SignedCommit = serde_ipld_dagcbor::from_slice(blocks.get(&root)?).ok()?;
        Some(commit.data)
    }

    /// The root and blocks of the message's CAR.
    fn open(&self) -> Result<(Cid, HashMap<Cid, Vec<u8>>)> {
        let reading = async {
            let car = iroh_car::CarReader::new(self.blocks).await?;
            let root = car.header().roots().first().copied().unwrap_or_default();
            Ok((root, car.stream().try_collect().await?))
        };
        reading.now_or_never().context("reading from memory never waits")?
    }
}
