//! Rows and changes as format 1 (release 0.1.0) stored them, in postcard. Only ever read.

use serde::{Deserialize, de::DeserializeOwned};

use super::{
    bytes::{Malformed, Result},
    json::{self, Spelt},
    third,
};
use crate::graph::{self, Did, ListUri, Micros, Rev};

pub fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(Malformed::because)
}

/// For the types that have not changed since.
pub fn read_unchanged<T: Spelt>(bytes: &[u8]) -> Result<T> {
    read(bytes).map(T::from_form)
}

#[derive(Deserialize)]
pub struct Record {
    rev: Rev,
    seen: Micros,
    body: Option<Body>,
}

#[derive(Deserialize)]
enum Body {
    Block(Did),
    List(bool),
    ListItem(ListUri, Did),
    ListBlock(ListUri),
    Mute(json::Subject, json::MuteScope),
}

impl From<Record> for graph::Record {
    fn from(Record { rev, seen, body }: Record) -> Self {
        let body = body.map(|body| match body {
            Body::Block(subject) => graph::Body::Block { subject },
            Body::List(modlist) => graph::Body::List { modlist, about: None },
            Body::ListItem(list, subject) => graph::Body::ListItem { list, subject },
            Body::ListBlock(list) => graph::Body::ListBlock { list },
            Body::Mute(subject, scope) => graph::Body::Mute {
                subject: Spelt::from_form(subject),
                scope: Spelt::from_form(scope),
            },
        });
        Self::new(rev, seen, body)
    }
}

#[derive(Deserialize)]
pub struct Account {
    status: json::Status,
    status_time: Micros,
    erased_before: Micros,
    floor: Rev,
}

impl From<Account> for graph::Account {
    fn from(Account { status, status_time, erased_before, floor }: Account) -> Self {
        let (status_seq, floor_time, awaiting, held) = Default::default();
        third::Account {
            status,
            status_time,
            status_seq,
            erased_before,
            floor,
            floor_time,
            awaiting,
            held,
        }
        .into()
    }
}

#[derive(Deserialize)]
pub struct Gap {
    reason: json::GapReason,
    cursor: Option<u64>,
    after: Micros,
    noticed: Micros,
}

impl From<Gap> for graph::Gap {
    fn from(Gap { reason, cursor, after, noticed }: Gap) -> Self {
        Self { reason: Spelt::from_form(reason), cursor, after, until: None, noticed }
    }
}

#[derive(Deserialize)]
pub enum Note {
    Source {
        cursor: Option<u64>,
        time: Micros,
        updated: Micros,
        gaps: Vec<Gap>,
    },
    Backfill {
        host: String,
        archive: bool,
        running: Option<(Micros, String)>,
        whole: Option<Micros>,
    },
    Mutes,
}

impl From<Note> for graph::Note {
    fn from(note: Note) -> Self {
        match note {
            Note::Source { cursor, time, updated, gaps } => Self::Source(graph::Progress {
                cursor,
                time,
                updated,
                replay_from: None,
                went_back_from: None,
                reached: None,
                gaps: gaps.into_iter().map(Into::into).collect(),
            }),
            Note::Backfill { host, archive, running, whole } => Self::Backfill(graph::Backfill {
                edition: None,
                host,
                archive,
                running,
                whole_as_of: whole,
                reached: None,
            }),
            Note::Mutes => Self::Mutes,
        }
    }
}

#[derive(Deserialize)]
pub enum Change {
    Record {
        key: json::RecordKey,
        old: Option<Record>,
        passed: Vec<Record>,
        new: Option<Record>,
        time: Micros,
    },
    Account(Did, Account),
    /// With its revision, its time and its kind, and whether it was pending.
    #[expect(dead_code, reason = "read only to be passed over")]
    Resync(Did, (Rev, Micros, u8), bool),
    Note(String, Note),
    Label(Box<json::Label>),
}

impl Change {
    pub fn pending_resync(self) -> Option<Did> {
        if let Self::Resync(did, _, true) = self { Some(did) } else { None }
    }

    /// `None` for a resync, which no longer has a row.
    pub fn upgrade(self) -> Option<graph::Change> {
        Some(match self {
            Self::Record { key, old, passed, new, time } => graph::Change::Record {
                key: Spelt::from_form(key),
                old: old.map(Into::into),
                passed: passed.into_iter().map(Into::into).collect(),
                new: new.map(Into::into),
                time,
            },
            Self::Account(did, account) => graph::Change::Account { did, account: account.into() },
            Self::Resync(..) => return None,
            Self::Note(name, note) => graph::Change::Note { name, note: note.into() },
            Self::Label(label) => graph::Change::Label(Spelt::from_form(label)),
        })
    }
}
