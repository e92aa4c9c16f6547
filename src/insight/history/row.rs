//! What history keeps of the log: public edges, added and removed. Mutes never enter.

use std::{fmt, str::FromStr, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    graph::{Change, Collection, Edge, EdgeKind, Micros, Record, RecordKey, date_of_key},
    store::Entry,
};

/// Between the making of a record and its coming down a stream, with room for a wrong clock.
const LONGEST_DELAY: Duration = Duration::from_secs(3600);

#[derive(
    Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum, utoipa::ToSchema,
)]
#[serde(rename_all = "lowercase")]
#[value(rename_all = "lower")]
pub enum Kind {
    Block,
    ListBlock,
    ListItem,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum, utoipa::ToSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Add,
    Remove,
}

/// A row's place in the log. It is the same on every replica, and before and after a close.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cursor {
    pub written: Micros,
    pub index: u32,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}", self.written.0, self.index)
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |(written, index): (&str, &str)| {
            Some(Self { written: Micros(written.parse().ok()?), index: index.parse().ok()? })
        };
        text.split_once('-').and_then(parse).ok_or("not a cursor from an earlier reply")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub cursor: Cursor,
    /// The stream's.
    pub time: Micros,
    pub action: Action,
    pub kind: Kind,
    pub actor: Arc<str>,
    /// An account, or for a list block the list.
    pub subject: Arc<str>,
    /// For a list item.
    pub list: Option<Arc<str>>,
    /// The record's key, which format 1 did not keep.
    pub rkey: Option<Arc<str>>,
}

/// A row of format 1.
#[derive(Deserialize)]
pub struct FirstRow(Cursor, Micros, Action, Kind, Arc<str>, Arc<str>, Option<Arc<str>>);

impl From<FirstRow> for Row {
    fn from(FirstRow(cursor, time, action, kind, actor, subject, list): FirstRow) -> Self {
        Self { cursor, time, action, kind, actor, subject, list, rkey: None }
    }
}

/// Which of a row's names a query speaks of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Party {
    Actor,
    Subject,
    List,
}

impl Party {
    pub const ALL: [Self; 3] = [Self::Actor, Self::Subject, Self::List];

    pub fn hash(self, name: &str, seed: u64) -> u64 {
        crate::filter::hash(name.as_bytes(), seed.wrapping_add(self as u64))
    }
}

impl Row {
    pub fn name(&self, party: Party) -> Option<&str> {
        match (party, self.kind) {
            (Party::Actor, _) => Some(&self.actor),
            (Party::Subject, _) | (Party::List, Kind::ListBlock) => Some(&self.subject),
            (Party::List, _) => self.list.as_deref(),
        }
    }

    /// Whether an import or a fetch brought a record that was made long before. That is no news.
    pub fn is_learned(&self) -> bool {
        let has_no_key =
            self.rkey.as_ref().is_some_and(|rkey| rkey.starts_with(RecordKey::DERIVED));
        self.action == Action::Add && has_no_key || self.happened() != self.time
    }

    /// When the change was made, as far as can be told.
    pub fn happened(&self) -> Micros {
        match self.rkey.as_deref().and_then(date_of_key) {
            Some(made) if self.action == Action::Add && made.plus(LONGEST_DELAY) < self.time => {
                made
            }
            _ => self.time,
        }
    }

    pub fn uri(&self) -> Option<String> {
        let collection = match self.kind {
            Kind::Block => Collection::Block,
            Kind::ListBlock => Collection::ListBlock,
            Kind::ListItem => Collection::ListItem,
        };
        Some(format!("at://{}/{}/{}", self.actor, collection.nsid(), self.rkey.as_ref()?))
    }

    pub fn all_of(entry: &Entry) -> Vec<Self> {
        let mut rows = Vec::new();
        for change in &entry.changes {
            let Change::Record { key, old, passed, new, time } = change else { continue };
            let mut held = old.as_ref().and_then(|record| public_edge(key, record));
            let versions = passed
                .iter()
                .map(|record| (Some(record), record.seen))
                .chain([(new.as_ref(), *time)]);
            for (record, time) in versions {
                let next = record.and_then(|record| public_edge(key, record));
                if next != held {
                    let steps = [(Action::Remove, held), (Action::Add, next.clone())];
                    rows.extend(
                        steps
                            .into_iter()
                            .filter_map(|(action, edge)| Some(Self::new(key, edge?, action, time))),
                    );
                }
                held = next;
            }
        }
        rows.sort_by_key(|row| row.time);
        for (row, index) in rows.iter_mut().zip(1..) {
            row.cursor = Cursor { written: entry.written, index };
        }
        rows
    }

    fn new(key: &RecordKey, (kind, edge): (Kind, Edge), action: Action, time: Micros) -> Self {
        let (actor, list) =
            (key.author.clone().into(), (kind == Kind::ListItem).then_some(edge.source));
        Self {
            cursor: Cursor::default(),
            time,
            action,
            kind,
            actor,
            subject: edge.target,
            list,
            rkey: Some(key.rkey.clone()),
        }
    }
}

fn public_edge(key: &RecordKey, record: &Record) -> Option<(Kind, Edge)> {
    let edge = record.link(key)?.edge;
    match edge.kind {
        EdgeKind::Block => Some((Kind::Block, edge)),
        EdgeKind::ListBlock => Some((Kind::ListBlock, edge)),
        EdgeKind::Member => Some((Kind::ListItem, edge)),
        EdgeKind::Mute | EdgeKind::ListMute | EdgeKind::Stray | EdgeKind::ModList => None,
    }
}
