//! One process's connection to the simulated server. Every query takes time, and may fail before or
//! after it has had its effect.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use blocksieve::unstable::{graph::*, store::*};
use tokio::time::{Instant, sleep};

use super::{
    clock::true_time,
    server::{Cell, Key, Server, State, plan},
};

const TIMEOUT: Duration = Duration::from_secs(2);
const LEASE_TERM: Duration = Duration::from_secs(8);
/// Few, so that a scan takes several pages.
const PAGE_ROWS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Line {
    Open,
    /// Each query takes up to this many milliseconds each way.
    Slow(u64),
    /// One query in five times out.
    Flaky,
    Cut,
    /// Nothing moves in either direction, as when the process is paused.
    Frozen,
    /// No time passes, and another of shuttle's threads may run at each query.
    Raced,
}

pub struct Client {
    server: Server,
    line: Mutex<Line>,
    may_write: bool,
}

fn unavailable<T>(cause: &str) -> Result<T> {
    Err(StoreError::Unavailable(cause.into()))
}

impl Client {
    pub fn new(server: &Server, line: Line, may_write: bool) -> Arc<Self> {
        Arc::new(Self { server: server.clone(), line: line.into(), may_write })
    }

    pub fn set(&self, line: Line) {
        *self.line.lock().unwrap() = line;
    }

    fn line(&self) -> Line {
        *self.line.lock().unwrap()
    }

    /// The way to the server, or back.
    async fn travel(&self) -> Result<()> {
        match self.line() {
            Line::Raced => shuttle::future::yield_now().await,
            Line::Cut => {
                sleep(Duration::from_millis(1)).await;
                return unavailable("the connection is refused");
            }
            Line::Flaky if fastrand::u8(..10) == 0 => {
                sleep(TIMEOUT).await;
                return unavailable("the query timed out");
            }
            Line::Slow(most) => sleep(Duration::from_millis(fastrand::u64(1..most))).await,
            _ => sleep(Duration::from_millis(fastrand::u64(1..4))).await,
        }
        while self.line() == Line::Frozen {
            sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    async fn query<T>(&self, run: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        self.travel().await?;
        let outcome = match &mut *self.server.state() {
            state if state.is_down => unavailable("the server is down"),
            state => run(state),
        };
        self.travel().await.and(outcome)
    }

    async fn write<T>(&self, run: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        if !self.may_write {
            self.server.state().writes_without_a_grant += 1;
            return self.query(|_| unavailable("no grant")).await;
        }
        self.query(run).await
    }

    async fn each<K: Sync, T>(&self, keys: &[K], read: impl Fn(&State, &K) -> T) -> Result<Vec<T>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        self.query(|state| Ok(keys.iter().map(|key| read(state, key)).collect())).await
    }
}

fn live_lease(state: &State) -> Option<Lease> {
    state.lease.clone().filter(|(_, since)| since.elapsed() < LEASE_TERM).map(|(lease, _)| lease)
}

#[async_trait]
impl LogStore for Client {
    fn identity(&self) -> Identity {
        Identity { id: 1, hash_seed: 2 }
    }

    /// Small, so that batches are often cut into several entries.
    fn batch_sizes(&self) -> BatchSizes {
        BatchSizes {
            batch_events: 16,
            entry_bytes: 600,
            bulk_events: 0,
            local_record_bytes: 0,
            whole_records: self.server.state().whole_records.unwrap_or(1000),
        }
    }

    fn now(&self) -> Micros {
        true_time()
    }

    async fn head(&self) -> Result<Head> {
        self.query(|state| {
            let mut head = Head::default();
            if let Some(&Cell::Head(mark, written)) = state.get(&Key::Head) {
                (head.mark, head.written) = (mark, written);
            }
            if let Some(&Cell::LogStart(start)) = state.get(&Key::LogStart) {
                head.start = start;
            }
            Ok(head)
        })
        .await
    }

    async fn append(&self, entry: &Arc<Entry>) -> Result<bool> {
        self.write(|state| {
            let is_free = !state.log.contains_key(&entry.mark.position);
            state.log.entry(entry.mark.position).or_insert_with(|| entry.encode());
            for change in entry.changes.iter().filter(|_| is_free) {
                if let Change::Note { note: Note::Source(at), .. } = change {
                    state.cursors.entry((at.cursor, at.updated)).or_insert(entry.mark.position);
                }
            }
            Ok(is_free)
        })
        .await
    }

    async fn apply(&self, entries: &[Entry]) -> Result<()> {
        let Some(last) = entries.last() else { return Ok(()) };
        // Rivals may finish one another's latest entry, but nobody else has cause to go further back.
        let is_stale = entries[0].mark.position + 10 < self.server.state().acknowledged.0;
        self.server.state().stale_entries_applied += u64::from(is_stale && entries.len() > 1);
        let mut phases = Default::default();
        entries.iter().for_each(|entry| plan(entry, &mut phases));
        for mut writes in phases {
            fastrand::shuffle(&mut writes);
            let later = writes.split_off(writes.len() / 2);
            for writes in [writes, later].into_iter().filter(|writes| !writes.is_empty()) {
                self.write(|state| writes.into_iter().try_for_each(|write| state.write(write)))
                    .await?;
            }
        }
        self.write(|state| {
            state.write((Key::Head, last.written.0, Some(Cell::Head(last.mark, last.written))))?;
            for entry in entries.iter().filter(|entry| entry.mark.position > 0) {
                if entry.mark.position > state.acknowledged.0 {
                    let cursor = entry.changes.iter().find_map(|change| match change {
                        Change::Note { name, note: Note::Source(progress) }
                            if Note::is_of_stream(name) =>
                        {
                            progress.cursor
                        }
                        _ => None,
                    });
                    state.acknowledged = (entry.mark.position, cursor.or(state.acknowledged.1));
                }
            }
            Ok(())
        })
        .await
    }

    async fn entries(&self, from: Position, limit: usize) -> Result<Vec<Entry>> {
        self.query(|state| {
            let slots = (from..).take(limit).map_while(|position| state.log.get(&position));
            slots.map(|bytes| Entry::decode(bytes)).collect()
        })
        .await
    }

    async fn settled_entry(&self, position: Position) -> Result<Option<Entry>> {
        Ok(self.entries(position, 1).await?.pop())
    }

    async fn trim(&self, start: Position) -> Result<()> {
        self.write(|state| state.write((Key::LogStart, start as i64, Some(Cell::LogStart(start)))))
            .await?;
        self.write(|state| {
            state.log = state.log.split_off(&start);
            Ok(())
        })
        .await
    }

    fn lease_term(&self) -> Option<Duration> {
        Some(LEASE_TERM)
    }

    async fn lease(&self) -> Result<Option<Lease>> {
        self.query(|state| Ok(live_lease(state))).await
    }

    async fn swap_lease(&self, expected: Option<u64>, claim: &Lease) -> Result<bool> {
        self.query(|state| {
            if !self.may_write {
                return unavailable("no grant");
            }
            let is_as_expected = live_lease(state).map(|lease| lease.holder) == expected;
            if is_as_expected {
                state.lease = Some((claim.clone(), Instant::now()));
            }
            Ok(is_as_expected)
        })
        .await
    }

    async fn release_lease(&self, holder: u64) -> Result<()> {
        self.write(|state| Ok(state.lease.take_if(|(lease, _)| lease.holder == holder)))
            .await
            .map(drop)
    }

    async fn nodes(&self) -> Result<Nodes> {
        self.query(|state| Ok([("node".into(), state.starts)].into())).await
    }

    async fn recovery_record(&self) -> Result<Option<RecoveryRecord>> {
        self.query(|state| match state.get(&Key::RecoveryRecord) {
            Some(Cell::RecoveryRecord(record)) => Ok(Some(record.clone())),
            _ => Ok(None),
        })
        .await
    }

    async fn set_recovery_record(&self, record: &RecoveryRecord) -> Result<()> {
        let cell = Some(Cell::RecoveryRecord(record.clone()));
        self.write(|state| state.write((Key::RecoveryRecord, record.version as i64, cell))).await
    }

    fn chunks(&self) -> Option<&dyn Chunks> {
        Some(self)
    }
}

#[async_trait]
impl Chunks for Client {
    async fn put_chunk(&self, generation: u64, index: u64, bytes: Vec<u8>) -> Result<()> {
        let write = (Key::Chunk(generation, index), 1, Some(Cell::Chunk(bytes.into())));
        self.write(|state| state.write(write)).await
    }

    async fn chunk(&self, generation: u64, index: u64) -> Result<Option<Vec<u8>>> {
        self.query(|state| match state.get(&Key::Chunk(generation, index)) {
            Some(Cell::Chunk(bytes)) => Ok(Some(bytes.to_vec())),
            _ => Ok(None),
        })
        .await
    }

    async fn drop_chunk(&self, generation: u64, index: u64) -> Result<()> {
        self.write(|state| state.write((Key::Chunk(generation, index), 2, None))).await
    }
}

#[async_trait]
impl Rows for Client {
    async fn records(&self, keys: &[RecordKey]) -> Result<Vec<Option<Record>>> {
        self.each(keys, |state, key| match state.get(&Key::Record(key.clone())) {
            Some(Cell::Row(Row::Record(_, record))) => Some(record.clone()),
            _ => None,
        })
        .await
    }

    async fn records_by(
        &self,
        author: &Did,
        of: &[Collection],
        limit: usize,
    ) -> Result<Vec<(RecordKey, Record)>> {
        let to_record = |row: &Row| match row {
            Row::Record(key, record) if key.author == *author && of.contains(&key.collection) => {
                Some((key.clone(), record.clone()))
            }
            _ => None,
        };
        self.query(|state| Ok(state.rows().filter_map(to_record).take(limit).collect())).await
    }

    async fn owned_lists(&self, _: &Did, _: &str, _: usize) -> Result<Vec<(RecordKey, Record)>> {
        unreachable!("the simulation asks for no owner's lists")
    }

    async fn accounts(&self, dids: &[Did]) -> Result<Vec<Account>> {
        self.each(dids, |state, did| match state.get(&Key::Account(did.clone())) {
            Some(Cell::Row(Row::Account(_, account))) => account.clone(),
            _ => Account::default(),
        })
        .await
    }

    async fn links(&self, edges: &[Edge], limit: usize) -> Result<Vec<Vec<Link>>> {
        self.each(edges, |state, wanted| state.links(|edge| edge == wanted, limit)).await
    }

    async fn subscriptions(&self, dids: &[Arc<str>], limit: usize) -> Result<Vec<Vec<Link>>> {
        let kinds = [EdgeKind::ListBlock, EdgeKind::ListMute];
        self.each(dids, |state, did| {
            state.links(|edge| edge.source == *did && kinds.contains(&edge.kind), limit)
        })
        .await
    }

    async fn listing(
        &self,
        kind: EdgeKind,
        end: &str,
        direction: Direction,
        after: &str,
        limit: usize,
    ) -> Result<Vec<Link>> {
        let is_listed = |edge: &Edge| {
            let (near, far) = if direction == Direction::Outgoing {
                (&edge.source, &edge.target)
            } else {
                (&edge.target, &edge.source)
            };
            edge.kind == kind && **near == *end && **far > *after
        };
        self.query(|state| Ok(state.links(is_listed, limit))).await
    }

    async fn labels_on(&self, uris: &[Arc<str>]) -> Result<Vec<Vec<Label>>> {
        self.each(uris, |_, _| Vec::new()).await
    }

    async fn labels_under(&self, _: &str, _: LabelKey<'_>, _: usize) -> Result<Vec<Label>> {
        unreachable!("the simulated network has no labelers")
    }

    async fn notes(&self) -> Result<Notes> {
        let to_note = |cell: (&Key, &Cell)| match cell {
            (Key::Note(name), Cell::Note(note)) => Some((name.clone(), note.clone())),
            _ => None,
        };
        self.query(|state| Ok(state.cells().filter_map(to_note).collect())).await
    }
}

/// The table of a row, and a key to resume a scan after it.
fn place(row: &Row) -> (Table, String) {
    match row {
        Row::Record(key, _) => (Table::Records, key.uri()),
        Row::Link(Link { edge, rkey, .. }) => {
            let table = if edge.kind.ends_at_list() { Table::ListLinks } else { Table::Edges };
            (table, [&edge.source, edge.kind.name(), &edge.target, rkey].join(" "))
        }
        Row::Account(did, _) => (Table::Accounts, did.to_string()),
        Row::Label(label) => (Table::Labels, label.uri.to_string()),
    }
}

#[async_trait]
impl Scans for Client {
    fn ranges(&self, _: Table) -> usize {
        1
    }

    async fn scan(&self, table: Table, _: usize, resume: ScanCursor) -> Result<Page<Row>> {
        self.query(|state| {
            state.edge_scans += u64::from(table == Table::Edges && resume.is_none());
            let rows = state.cells();
            let rows = rows.filter_map(|(_, cell)| match cell {
                Cell::Row(row) => Some((place(row), row)).filter(|(place, _)| place.0 == table),
                _ => None,
            });
            let rows = rows.map(|((_, key), row)| (Some(key.into_bytes()), row));
            let rest: std::collections::BTreeMap<_, _> =
                rows.filter(|(key, _)| *key > resume).collect();
            let next = rest.keys().nth(PAGE_ROWS - 1).cloned().flatten();
            Ok(Page { items: rest.into_values().take(PAGE_ROWS).cloned().collect(), next })
        })
        .await
    }

    async fn scan_author(&self, author: &Did, _: ScanCursor) -> Result<Page<(RecordKey, Record)>> {
        Ok(Page {
            items: self.records_by(author, &Collection::PUBLIC, usize::MAX).await?,
            next: None,
        })
    }

    async fn scan_hashes(
        &self,
        range: usize,
        resume: ScanCursor,
        hasher: EdgeHasher,
    ) -> Result<Page<u64>> {
        let (page, mut items) = (self.scan(Table::Edges, range, resume).await?, Vec::new());
        for row in page.items {
            if let Row::Link(link) = row {
                hasher(link.edge.borrowed(), &mut items);
            }
        }
        Ok(Page { items, next: page.next })
    }
}

struct Blind<'a>(&'a Client, Micros);

#[async_trait]
impl Bulk for Client {
    async fn clear(&self) -> Result<()> {
        unreachable!("the simulation's input never changes")
    }
    fn filling(&self, _: &std::path::Path) -> Box<dyn Filling + '_> {
        Box::new(Blind(self, true_time()))
    }
}

#[async_trait]
impl Filling for Blind<'_> {
    fn is_gradual(&self) -> bool {
        true
    }

    async fn write(&mut self, Staged { changes, .. }: Staged) -> Result<()> {
        let mut phases = Default::default();
        plan(&Entry::after(&Head::default(), self.1, changes), &mut phases);
        for write in phases.into_iter().flatten() {
            self.0.write(|state| state.write(write)).await?;
        }
        Ok(())
    }
}
