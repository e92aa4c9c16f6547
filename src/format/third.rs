//! Accounts, resyncs and sweeps as releases up to 0.3.0 stored them, and what each means now. Only ever read.
//!
//! Those releases ordered an account's records by clocks. Whatever they had left unfinished comes out
//! in doubt, and all their records are of epoch 0.

use serde::Deserialize;
use serde_json::Value;

use super::{
    bytes::{Malformed, Result},
    json::{self, Spelt},
};
use crate::graph::{self, Did, Event, Micros, Parts, Record, RecordKey, Rev, Stamp, Visit};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Account {
    pub status: json::Status,
    pub status_time: Micros,
    #[serde(default)]
    pub status_seq: u64,
    pub erased_before: Micros,
    /// Just above the revision of the last whole repository.
    pub floor: Rev,
    #[serde(default)]
    pub floor_time: Option<Micros>,
    /// Empty, `nothing`, `replacements` or `return`.
    #[serde(default)]
    pub awaiting: String,
    #[serde(default)]
    pub held: Holding,
}

/// Of an account that was fetched on demand.
#[derive(Default, Deserialize)]
pub struct Holding {
    wanted: u8,
    answered: u8,
    served: u8,
    gaps: u64,
    asked: Micros,
}

impl Holding {
    pub fn read(text: &[u8]) -> Result<Self> {
        serde_json::from_slice(text).map_err(Malformed::because)
    }
}

impl Account {
    fn is_unfinished(&self) -> bool {
        // 0.1.0 marked an account that a backfill could not fetch by this date on its status.
        !matches!(&*self.awaiting, "" | "nothing") || self.status_time == Micros(1)
    }
}

impl From<Account> for graph::Account {
    fn from(old: Account) -> Self {
        let (is_unfinished, held) = (old.is_unfinished(), old.held);
        let mut account = Self {
            status: Spelt::from_form(old.status),
            stamp: Stamp { time: old.status_time, number: old.status_seq },
            deleted_at: old.erased_before,
            // The greatest revision stood for one that was not known.
            rev: if old.floor == Rev::MAX {
                Rev::default()
            } else {
                Rev(old.floor.0.saturating_sub(1))
            },
            visit: Visit {
                time: old.floor_time.unwrap_or_default(),
                gaps: held.gaps,
                ..Visit::default()
            },
            wanted: Parts::from_bits_truncate(held.wanted),
            asked: held.asked,
            ..Self::default()
        };
        // A refusal used to count as an answer.
        if held.wanted & !(held.answered & held.served) != 0 {
            account.doubt();
        } else if is_unfinished {
            account.doubt_unasked();
        }
        account
    }
}

/// What a line of an export of format 1 to 3, or of a dump of format 1, comes to.
pub fn events(line: &[u8]) -> Result<Vec<Event>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    enum Line {
        Account { did: Did, account: Account },
        Resync { did: Did },
    }
    let (did, account) = match serde_json::from_slice(line) {
        Ok(Line::Account { did, account }) => (did, graph::Account::from(account)),
        Ok(Line::Resync { did }) => return Ok(vec![Event::Doubt { did }]),
        Err(_) => return Ok(vec![json::read(line)?]),
    };
    Ok(account.as_events(&did))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sweep {
    pub did: Did,
    cutoffs: Vec<Cutoff>,
    pub slow_until: Micros,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cutoff {
    below: Rev,
    before: Micros,
    horizon: Option<Micros>,
    is_announced: bool,
}

impl Sweep {
    pub fn all(note: &Value) -> Result<Vec<Self>> {
        Vec::deserialize(note).map_err(Malformed::because)
    }

    pub fn is_unfinished(&self) -> bool {
        !self.cutoffs.is_empty()
    }

    pub fn covers(&self, key: &RecordKey, record: &Record) -> bool {
        let covers = |cutoff: &Cutoff| {
            record.rev < cutoff.below
                && (record.seen < cutoff.before
                    || cutoff.horizon.is_some_and(|last| record.seen > last))
                && !(cutoff.is_announced && key.rkey.len() > 255)
        };
        key.collection.is_public() && self.cutoffs.iter().any(covers)
    }
}
