//! The network's history, in which each event is a pure function of the seed and its number.

use std::fmt::Write;

use fastrand::Rng;

use crate::graph::{Micros, Rev};

/// 2026-01-01. Event `n` of the history happens `n` microseconds later.
const EPOCH_MICROS: u64 = 1_767_225_600_000_000;
/// Live events concern only accounts from here up, so answers about the history stay fixed.
const FIRST_LIVE_ACCOUNT: u32 = 1 << 31;
const FIRST_LIVE_LIST: u32 = 1 << 31;

#[derive(Clone, Copy, Debug)]
pub struct Network {
    pub seed: u64,
    /// The length of the history. Nearly every event adds an edge.
    pub edges: u64,
    /// If set, the history is spread over the eight days before this time, in microseconds.
    pub ends: Option<u64>,
}

/// Accounts and lists are numbers. A record's key is the number of the event that made it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Block {
        actor: u32,
        subject: u32,
    },
    Mute {
        actor: u32,
        subject: u32,
    },
    List {
        list: u32,
        modlist: bool,
    },
    Item {
        list: u32,
        subject: u32,
    },
    Subscribe {
        actor: u32,
        list: u32,
        mute: bool,
    },
    /// Deletes the record of an earlier event.
    Undo {
        event: u64,
    },
    Status {
        account: u32,
        status: Option<&'static str>,
    },
}

/// A number below `count`, in which the lowest are by far the most common.
fn skewed(random: &mut Rng, count: u32, skew: i32) -> u32 {
    (random.f64().powi(skew) * f64::from(count)) as u32
}

impl Network {
    pub fn accounts(&self) -> u32 {
        (self.edges / 10).clamp(2000, FIRST_LIVE_ACCOUNT.into()) as u32
    }

    pub fn lists(&self) -> u32 {
        (self.accounts() / 200).max(10)
    }

    /// The cursor of the history's last event.
    pub fn last_cursor(&self) -> u64 {
        self.time_of(self.edges.saturating_sub(1))
    }

    fn step(&self) -> u64 {
        (8 * 86_400_000_000 / self.edges).max(1)
    }

    fn time_of(&self, event: u64) -> u64 {
        match self.ends {
            Some(end) if event < self.edges => end - (self.edges - event) * self.step(),
            _ => EPOCH_MICROS + event,
        }
    }

    /// Those of the history, and those of the live events.
    pub fn everyone(&self) -> impl Iterator<Item = u32> {
        (0..self.accounts()).flat_map(|account| [account, account | FIRST_LIVE_ACCOUNT])
    }

    /// The first event at or after a cursor. Those from `edges` on are live, and are numbered by
    /// the microsecond in which they happen.
    pub fn event_at(&self, cursor: u64) -> u64 {
        match self.ends {
            Some(end) if cursor < end => self.edges.saturating_sub((end - cursor) / self.step()),
            _ => cursor.saturating_sub(EPOCH_MICROS),
        }
    }

    fn random(&self, purpose: u64, number: u64) -> Rng {
        Rng::with_seed(xxhash_rust::xxh3::xxh3_64_with_seed(
            &number.to_le_bytes(),
            self.seed ^ purpose << 56,
        ))
    }

    pub fn did(&self, account: u32) -> String {
        let bits = self.random(1, account.into()).u128(..);
        let digit =
            |place: usize| b"abcdefghijklmnopqrstuvwxyz234567"[(bits >> (5 * place)) as usize & 31];
        let digits: [u8; 24] = std::array::from_fn(digit);
        ["did:plc:", str::from_utf8(&digits).expect("the digits are ASCII")].concat()
    }

    pub fn owner(&self, list: u32) -> u32 {
        self.random(2, list.into()).u32(..self.accounts()) | list & FIRST_LIVE_ACCOUNT
    }

    pub fn list_uri(&self, list: u32) -> String {
        format!("at://{}/app.bsky.graph.list/list{list}", self.did(self.owner(list)))
    }

    /// The mix follows estimates for Bluesky: three blocks to a list item, and a tenth of accounts
    /// subscribed to lists. At ten million edges the most blocked account has about 70,000 blockers.
    pub fn op(&self, event: u64) -> Op {
        let random = &mut self.random(3, event);
        let (accounts, lists) = (self.accounts(), self.lists());
        let is_live = event >= self.edges;
        let (base, list_base) =
            if is_live { (FIRST_LIVE_ACCOUNT, FIRST_LIVE_LIST) } else { (0, 0) };
        // From opposite ends, so that the busiest blockers are not also the most blocked.
        let actor = base + accounts - 1 - skewed(random, accounts, 2);
        let subject = base + skewed(random, accounts, 3);
        let list = list_base + skewed(random, lists, 2);
        match random.u32(..1000) {
            _ if event < lists.into() => Op::List { list: event as u32, modlist: event % 10 != 9 },
            0..20 if !is_live => {
                let earlier = random.u64(..event);
                match self.op(earlier) {
                    Op::Undo { .. } | Op::Status { .. } | Op::List { .. } => {
                        Op::Block { actor, subject }
                    }
                    _ => Op::Undo { event: earlier },
                }
            }
            20..40 => Op::Mute { actor, subject },
            40..55 => Op::Subscribe { actor, list, mute: random.u8(..4) == 0 },
            55..280 => Op::Item { list, subject: base + random.u32(..accounts) },
            280 => {
                let account = if random.u8(..10) == 0 { self.owner(list) } else { actor };
                let statuses =
                    [None, None, None, Some("deactivated"), Some("takendown"), Some("deleted")];
                Op::Status { account, status: statuses[random.usize(..5 + usize::from(is_live))] }
            }
            _ => Op::Block { actor, subject },
        }
    }

    /// The account whose public repository an event commits to.
    pub fn committer(&self, event: u64) -> Option<u32> {
        match self.op(event) {
            Op::Undo { event } => self.committer(event),
            Op::Block { actor, .. } | Op::Subscribe { actor, mute: false, .. } => Some(actor),
            Op::List { list, .. } | Op::Item { list, .. } => Some(self.owner(list)),
            Op::Mute { .. } | Op::Subscribe { .. } | Op::Status { .. } => None,
        }
    }

    /// The account whose record an event makes or deletes, or whose status it is.
    pub fn author(&self, op: Op) -> u32 {
        match op {
            Op::Undo { event } => self.author(self.op(event)),
            Op::Block { actor, .. } | Op::Mute { actor, .. } | Op::Subscribe { actor, .. } => actor,
            Op::List { list, .. } | Op::Item { list, .. } => self.owner(list),
            Op::Status { account, .. } => account,
        }
    }

    /// The key of the record that an event makes.
    pub fn rkey(&self, event: u64, op: Op) -> String {
        match op {
            Op::List { list, .. } => format!("list{list}"),
            _ => Rev(self.time_of(event) << 10).to_string(),
        }
    }

    pub fn list_name(&self, list: u32) -> String {
        const TOPICS: [&str; 6] = [
            "Spam bots",
            "Crypto scammers",
            "Reply guys",
            "Impersonators",
            "Follow farmers",
            "Art thieves",
        ];
        format!("{} {list}", TOPICS[list as usize % TOPICS.len()])
    }

    /// An event as Jetstream v1 sends it.
    pub fn json(&self, event: u64) -> String {
        let time = self.time_of(event);
        let (made_by, op) = match self.op(event) {
            Op::Undo { event: earlier } => (earlier, self.op(earlier)),
            op => (event, op),
        };
        let subject = |account| format!(r#""subject":"{}""#, self.did(account));
        let (author, collection, fields) = match op {
            Op::Block { actor, subject: other } => (actor, "block", subject(other)),
            Op::Mute { actor, subject: other } => (actor, "mute", subject(other)),
            Op::List { list, modlist } => {
                let purpose = if modlist { "modlist" } else { "curatelist" };
                (
                    self.owner(list),
                    "list",
                    format!(
                        r#""name":"{}","purpose":"app.bsky.graph.defs#{purpose}""#,
                        self.list_name(list)
                    ),
                )
            }
            Op::Item { list, subject: member } => (
                self.owner(list),
                "listitem",
                format!(r#""list":"{}",{}"#, self.list_uri(list), subject(member)),
            ),
            Op::Subscribe { actor, list, mute } => (
                actor,
                if mute { "mute" } else { "listblock" },
                format!(r#""subject":"{}""#, self.list_uri(list)),
            ),
            Op::Status { account, status } => return self.account_json(account, status, time),
            Op::Undo { .. } => unreachable!("an undo is never undone"),
        };
        let rkey = self.rkey(made_by, op);
        let mut json = String::with_capacity(448);
        let _ = write!(
            json,
            r#"{{"did":"{}","time_us":{time},"kind":"commit","commit":{{"rev":"{}","collection":"app.bsky.graph.{collection}","rkey":"{rkey}","#,
            self.did(author),
            Rev(time << 10),
        );
        let _ = match made_by == event {
            true => write!(
                json,
                r#""operation":"create","record":{{"$type":"app.bsky.graph.{collection}","createdAt":"2026-01-01T00:00:00.000Z",{fields}}}}}}}"#
            ),
            false => write!(json, r#""operation":"delete"}}}}"#),
        };
        json
    }

    fn account_json(&self, account: u32, status: Option<&str>, time_us: u64) -> String {
        let (did, time) = (self.did(account), Micros(time_us as i64).to_string());
        let account = serde_json::json!({"did": did, "time": time, "active": status.is_none(), "status": status});
        serde_json::json!({"did": did, "time_us": time_us, "kind": "account", "account": account})
            .to_string()
    }
}
