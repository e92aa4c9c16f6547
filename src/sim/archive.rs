//! The network's history as Jetstream v2's archive would hold it after a crawl: the records that still
//! stand, one repository after another, and then the accounts that are inactive.

use std::{collections::HashMap, time::Duration};

use serde::Serialize;

use super::{Network, Op};
use crate::graph::{Micros, Rev};

pub const BLOCK_ROWS: usize = 4096;
/// Long enough after the history that no crawled row looks like a fresh commit.
const CRAWL_DELAY: Duration = Duration::from_secs(3600);

pub struct Archive {
    network: Network,
    /// The event behind each row of ours.
    rows: Vec<u32>,
    /// Rows for each of ours. The others are likes by the same account.
    spread: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Like {
    #[serde(rename = "$type")]
    kind: &'static str,
    subject: std::collections::BTreeMap<&'static str, String>,
    created_at: String,
}

impl Like {
    /// With as much that cannot be compressed as a real one: a hash, an account and two times.
    fn new(network: Network, seq: u64) -> (String, Self) {
        let mut random = fastrand::Rng::with_seed(seq);
        let made = Micros(network.last_cursor() as i64 - random.i64(0..1 << 45));
        let hash = String::from_iter(
            (0..52).map(|_| char::from(b"abcdefghijklmnopqrstuvwxyz234567"[random.usize(..32)])),
        );
        let uri = format!(
            "at://{}/app.bsky.feed.post/{}",
            network.did(random.u32(..network.accounts())),
            Rev::at(Micros(made.0 - random.i64(0..1 << 35)))
        );
        let subject = [("cid", format!("bafyrei{hash}")), ("uri", uri)].into();
        (
            Rev::at(made).to_string(),
            Self { kind: "app.bsky.feed.like", subject, created_at: made.to_string() },
        )
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Payload {
    #[serde(skip_serializing_if = "Option::is_none")]
    subject: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    list: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    purpose: Option<&'static str>,
    #[serde(rename = "$type")]
    kind: &'static str,
    created_at: &'static str,
}

impl Archive {
    /// Takes eight bytes of memory an event, of which there may be four billion. Blocks.
    pub fn new(network: Network, spread: usize) -> Self {
        let events = u32::try_from(network.edges).unwrap_or(u32::MAX);
        let (mut records, mut undone, mut inactive) = (Vec::new(), Vec::new(), HashMap::new());
        for event in 0..events {
            match network.op(event.into()) {
                Op::Undo { event } => undone.push(event as u32),
                Op::Status { account, status: Some(_) } => _ = inactive.insert(account, event),
                Op::Status { account, status: None } => _ = inactive.remove(&account),
                op => records.push((network.author(op), event)),
            }
            network.committer(event.into()).map(|account| inactive.remove(&account));
        }
        undone.sort_unstable();
        let mut undone = undone.into_iter().peekable();
        records.retain(|&(_, event)| std::iter::from_fn(|| undone.next_if_eq(&event)).count() == 0);
        records.sort_unstable();

        let mut statuses: Vec<_> = inactive.into_values().collect();
        statuses.sort_unstable();
        Self {
            network,
            spread,
            rows: records.into_iter().map(|(_, event)| event).chain(statuses).collect(),
        }
    }

    /// The number of its last row. The first is 1.
    pub fn tip(&self) -> u64 {
        (self.rows.len() * self.spread) as u64
    }

    /// Each row is dated its number of microseconds after this.
    pub fn crawled(&self) -> Micros {
        Micros(self.network.last_cursor() as i64 + 1).plus(CRAWL_DELAY)
    }

    /// Going by its first block.
    pub fn bytes(&self) -> u64 {
        self.block(0).unwrap_or_default().len() as u64 * self.tip()
            / self.tip().clamp(1, BLOCK_ROWS as u64)
    }

    /// A compressed block of columns.
    pub fn block(&self, index: usize) -> Option<Vec<u8>> {
        let (network, first) = (
            self.network,
            index.checked_mul(BLOCK_ROWS).filter(|&first| first < self.tip() as usize)?,
        );
        let events = first..(first + BLOCK_ROWS).min(self.tip() as usize);
        let end = Micros(network.last_cursor() as i64 + 1);
        let (rev, crawled) = (Rev::at(end).to_string(), self.crawled());
        let mut columns: [Vec<u8>; 14] = Default::default();
        for row in events.clone() {
            let (event, seq) = (self.rows[row / self.spread], row as u64 + 1);
            let op = network.op(event.into());
            let (kind, collection, rkey, payload) = match op {
                _ if row % self.spread != self.spread - 1 => {
                    let (rkey, like) = Like::new(network, seq);
                    (1, like.kind, rkey, serde_ipld_dagcbor::to_vec(&like))
                }
                Op::Status { status, .. } => {
                    let account = serde_json::json!({"active": false, "status": status});
                    (5, "", String::new(), serde_ipld_dagcbor::to_vec(&account))
                }
                _ => {
                    let payload = payload(network, op);
                    (
                        1,
                        payload.kind,
                        network.rkey(event.into(), op),
                        serde_ipld_dagcbor::to_vec(&payload),
                    )
                }
            };
            let is_aside = matches!(op, Op::Status { .. }) && kind == 1;
            let (did, payload) =
                (network.did(if is_aside { u32::MAX } else { network.author(op) }), payload.ok()?);
            let texts =
                [collection.as_bytes(), did.as_bytes(), rkey.as_bytes(), rev.as_bytes(), &payload];
            let numbers = [seq, crawled.0 as u64 + seq, 0, kind]
                .into_iter()
                .chain(texts.map(|text| text.len() as u64));
            for ((column, number), width) in
                columns.iter_mut().zip(numbers).zip([8, 8, 8, 1, 1, 2, 1, 1, 4])
            {
                column.extend_from_slice(&number.to_le_bytes()[..width]);
            }
            columns[9..]
                .iter_mut()
                .zip(texts)
                .for_each(|(column, text)| column.extend_from_slice(text));
        }
        zstd::bulk::compress(
            &[&(events.len() as u32).to_le_bytes()[..], &columns.concat()].concat(),
            if self.spread > 1 { 3 } else { -1 },
        )
        .ok()
    }
}

fn payload(network: Network, op: Op) -> Payload {
    let record = |kind, subject| Payload {
        kind,
        subject,
        created_at: "2026-01-01T00:00:00.000Z",
        ..Payload::default()
    };
    match op {
        Op::Block { subject, .. } => record("app.bsky.graph.block", Some(network.did(subject))),
        Op::Mute { subject, .. } => record("app.bsky.graph.mute", Some(network.did(subject))),
        Op::Subscribe { list, mute: true, .. } => {
            record("app.bsky.graph.mute", Some(network.list_uri(list)))
        }
        Op::Subscribe { list, .. } => {
            record("app.bsky.graph.listblock", Some(network.list_uri(list)))
        }
        Op::Item { list, subject } => Payload {
            list: Some(network.list_uri(list)),
            ..record("app.bsky.graph.listitem", Some(network.did(subject)))
        },
        Op::List { list, modlist } => Payload {
            name: Some(network.list_name(list)),
            purpose: Some(if modlist {
                "app.bsky.graph.defs#modlist"
            } else {
                "app.bsky.graph.defs#curatelist"
            }),
            ..record("app.bsky.graph.list", None)
        },
        Op::Undo { .. } | Op::Status { .. } => unreachable!("these are no records"),
    }
}
