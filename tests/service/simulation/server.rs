//! A CQL server in memory, which fails as a real one does: log entries and the lease are durable at
//! once, rows only after ten seconds, and every cell goes by its timestamp.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use blocksieve::unstable::{graph::*, store::*};
use tokio::time::Instant;

use super::clock::true_time;

const SYNC_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Record(RecordKey),
    Link(Edge, Arc<str>),
    Account(Did),
    Note(String),
    Chunk(u64, u64),
    Head,
    LogStart,
    RecoveryRecord,
}

#[derive(Clone)]
pub enum Cell {
    Row(Row),
    Note(Note),
    Chunk(Arc<[u8]>),
    Head(Mark, Micros),
    LogStart(Position),
    RecoveryRecord(RecoveryRecord),
}

type Cells = BTreeMap<Key, (i64, Option<Cell>)>;
pub type Write = (Key, i64, Option<Cell>);

#[derive(Default)]
pub struct State {
    cells: Cells,
    synced: Cells,
    unsynced: VecDeque<(Instant, Write)>,
    /// In their stored form.
    pub log: BTreeMap<Position, Vec<u8>>,
    pub lease: Option<(Lease, Instant)>,
    pub starts: i64,
    pub is_down: bool,
    /// Set low in some worlds, so that their accounts are swept in the background.
    pub whole_records: Option<usize>,
    /// The highest that the head has ever been, and the stream's cursor as of then.
    pub acknowledged: (Position, Option<u64>),
    /// The entry that first stored each cursor, by that cursor and when it was stored.
    pub cursors: BTreeMap<(Option<u64>, Micros), Position>,
    /// What the instances have made the server do.
    pub stale_entries_applied: u64,
    pub edge_scans: u64,
    pub writes_without_a_grant: u64,
}

#[derive(Clone, Default)]
pub struct Server(Arc<Mutex<State>>);

impl Server {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

fn merge(cells: &mut Cells, (key, time, cell): Write) {
    if cells.get(&key).is_none_or(|held| held.0 <= time) {
        cells.insert(key, (time, cell));
    }
}

impl State {
    pub fn write(&mut self, write: Write) -> Result<()> {
        if write.1 > true_time().plus(Duration::from_secs(3 * 86_400)).0 {
            return Err(StoreError::Unavailable("the timestamp is over three days ahead".into()));
        }
        self.sync();
        self.unsynced.push_back((Instant::now(), write.clone()));
        merge(&mut self.cells, write);
        Ok(())
    }

    fn sync(&mut self) {
        while let Some((_, write)) =
            self.unsynced.pop_front_if(|(at, _)| at.elapsed() > SYNC_INTERVAL)
        {
            merge(&mut self.synced, write);
        }
    }

    /// Loses all that is unsynced, or any part of it: each of a server's cores has its own journal.
    pub fn crash(&mut self, random: &mut fastrand::Rng) {
        self.sync();
        let kept_share = [0.0, 0.5, 0.9][random.usize(..3)];
        for (_, write) in std::mem::take(&mut self.unsynced) {
            if random.f64() < kept_share {
                merge(&mut self.synced, write);
            }
        }
        self.cells = self.synced.clone();
        (self.starts, self.is_down) = (self.starts + 1, true);
    }

    pub fn get(&self, key: &Key) -> Option<&Cell> {
        self.cells.get(key)?.1.as_ref()
    }

    pub fn cells(&self) -> impl Iterator<Item = (&Key, &Cell)> {
        self.cells.iter().filter_map(|(key, (_, cell))| Some((key, cell.as_ref()?)))
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.cells().filter_map(|(_, cell)| match cell {
            Cell::Row(row) => Some(row),
            _ => None,
        })
    }

    pub fn links(&self, wanted: impl Fn(&Edge) -> bool, limit: usize) -> Vec<Link> {
        let to_link = |row: &Row| match row {
            Row::Link(link) if wanted(&link.edge) => Some(link.clone()),
            _ => None,
        };
        self.rows().filter_map(to_link).take(limit).collect()
    }
}

/// An entry's writes, in the phases that the real store keeps to: adds, deletes, and the rest.
pub fn plan(entry: &Entry, [adds, deletes, rest]: &mut [Vec<Write>; 3]) {
    let at = entry.written.0;
    for change in &entry.changes {
        match change.clone() {
            Change::Record { key, new, .. } => {
                let is_add = new.as_ref().is_some_and(|new| new.body.is_some());
                let row = new.map(|new| Cell::Row(Row::Record(key.clone(), new)));
                if is_add { &mut *adds } else { &mut *deletes }.push((Key::Record(key), at, row));
            }
            Change::Account { did, account } => {
                rest.push((
                    Key::Account(did.clone()),
                    at,
                    Some(Cell::Row(Row::Account(did, account))),
                ));
            }
            Change::Note { name, note } => rest.push((Key::Note(name), at, Some(Cell::Note(note)))),
            Change::Label(_) => unreachable!("the simulated network has no labelers"),
        }
        let (added, removed) = change.links();
        let key = |link: &Link| Key::Link(link.edge.clone(), link.rkey.clone());
        adds.extend(added.map(|link| (key(&link), at, Some(Cell::Row(Row::Link(link))))));
        deletes.extend(removed.map(|link| (key(&link), at, None)));
    }
}
