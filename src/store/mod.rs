//! Where the graph and its change log are kept: three interfaces, and two engines held to one suite.

mod embedded;
mod entry;
mod location;
mod retry;
mod scan;
mod scylla;
mod upgrade;

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use async_trait::async_trait;
pub use embedded::Embedded;
pub use entry::{Entry, Head, Mark, Position};
pub use location::Location;
pub use retry::{Patience, retry};
pub use scan::{Page, Row, ScanCursor, Table, is_empty, scan_pages, scan_table};

pub use self::scylla::{Scylla, ScyllaOptions, Tls, migrate};
use crate::{
    format::bytes::Malformed,
    graph::{
        Account, Change, Collection, Did, Edge, EdgeKind, EdgeRef, Label, LabelKey, Link, Micros,
        Notes, Offer, Record, RecordKey, SourceState, SyntaxError,
    },
};

/// Three times the interval at which a CQL server syncs plain writes.
pub const UNSYNCED_SPAN: Duration = Duration::from_secs(30);

pub type Result<T> = std::result::Result<T, StoreError>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// Worth retrying.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    /// Asking again will not help, but other queries may still work.
    #[error("the store refused a query: {0}")]
    Refused(String),
    /// Some rows cannot be read. The instance stays up to say so, and is not ready.
    #[error("{0}")]
    Damaged(String),
    /// Needs an operator, or at least a restart. The text says what to do.
    #[error("{0}")]
    Unusable(String),
}

impl StoreError {
    fn damaged(what: impl std::fmt::Display) -> Self {
        Self::Unusable(format!(
            "the store holds a damaged row ({what}); mend it or restore a backup"
        ))
    }
}

impl From<SyntaxError> for StoreError {
    fn from(error: SyntaxError) -> Self {
        Self::damaged(error)
    }
}

impl From<Malformed> for StoreError {
    fn from(error: Malformed) -> Self {
        Self::damaged(error)
    }
}

/// Drawn at random when a store is made.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Identity {
    pub id: u64,
    /// Secret, so that nobody can aim for false positives.
    pub hash_seed: u64,
}

impl Identity {
    fn random() -> Self {
        let mut words = [0u64; 2];
        aws_lc_rs::rand::fill(bytemuck::cast_slice_mut(&mut words))
            .expect("no source of randomness");
        Self { id: words[0], hash_seed: words[1] }
    }
}

/// The right to be the instance that reads the streams.
#[derive(Clone, Debug, PartialEq)]
pub struct Lease {
    pub holder: u64,
    /// Where the holder takes forwarded writes; empty if it named no address.
    pub address: String,
    /// What the holder reads.
    pub sources: Vec<SourceState>,
    pub offer: Option<Offer>,
}

/// The servers that answer now, each with a number that changes whenever it starts.
pub type Nodes = BTreeMap<String, i64>;

/// How far the rows are known to have survived. Only [`crate::log::Recovery`] reads or writes it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RecoveryRecord {
    /// Rises with each write, so that a late one loses.
    pub version: u64,
    /// Rises whenever rows may have been lost.
    pub losses: u64,
    /// The servers that may hold rows which they have not yet synced.
    pub nodes: Nodes,
    /// The rows of entries up to this one are on disk.
    pub synced: Position,
    pub redo: Option<Redo>,
}

/// The end of the log is being applied again.
#[derive(Clone, Debug, PartialEq)]
pub struct Redo {
    pub next: Position,
    /// The absent servers whose unsynced rows this copies to the others. If there are none, rows
    /// are missing until it is done.
    pub leaving: Vec<String>,
}

/// How much a store is best given at once.
#[derive(Clone, Copy)]
pub struct BatchSizes {
    pub batch_events: usize,
    pub entry_bytes: usize,
    /// From about this many events on, a bulk load repays its fixed costs.
    pub bulk_events: u64,
    /// What a record takes on this machine's disk during a bulk load.
    pub local_record_bytes: u64,
    /// An account with more records than this is swept in the background.
    pub whole_records: usize,
}

/// Which end of an edge a listing starts from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Outgoing,
    Incoming,
}

/// Turns a scanned edge into hashes, where the row lies.
pub type EdgeHasher = Arc<dyn Fn(EdgeRef, &mut Vec<u64>) + Send + Sync>;

pub trait Store: LogStore + Rows + Scans + Bulk {}
impl<T: LogStore + Rows + Scans + Bulk> Store for T {}

/// The change log, its lease, and what recovery needs to know of the servers.
#[async_trait]
pub trait LogStore: Send + Sync {
    fn identity(&self) -> Identity;
    fn batch_sizes(&self) -> BatchSizes;
    /// The time by the store's clock.
    fn now(&self) -> Micros;

    async fn head(&self) -> Result<Head>;
    /// Durably fills the entry's slot in the log. False if the slot was taken.
    async fn append(&self, entry: &Arc<Entry>) -> Result<bool>;
    /// Writes the rows of consecutive logged entries, adds before deletes, and then makes the last
    /// the head. Repeating this at any later time changes nothing.
    async fn apply(&self, entries: &[Entry]) -> Result<()>;
    /// Up to `limit` entries, starting at `from` and without a hole. May stop short of the end.
    async fn entries(&self, from: Position, limit: usize) -> Result<Vec<Entry>>;
    /// The entry in a slot, after settling any append in progress there.
    async fn settled_entry(&self, position: Position) -> Result<Option<Entry>>;
    /// Records `start` as the first entry of the log, then drops those before it.
    async fn trim(&self, start: Position) -> Result<()>;

    /// How long an unrenewed lease lasts. `None` where no other process can take it.
    fn lease_term(&self) -> Option<Duration>;
    async fn lease(&self) -> Result<Option<Lease>>;
    /// Replaces the lease, if it is free or else has this holder, as `expected` says.
    async fn swap_lease(&self, expected: Option<u64>, claim: &Lease) -> Result<bool>;
    async fn release_lease(&self, holder: u64) -> Result<()>;

    async fn nodes(&self) -> Result<Nodes>;
    /// `None` until it has first been written.
    async fn recovery_record(&self) -> Result<Option<RecoveryRecord>>;
    async fn set_recovery_record(&self, soundness: &RecoveryRecord) -> Result<()>;

    /// Where generations are published. `None` where there are no other instances to load them.
    fn chunks(&self) -> Option<&dyn Chunks> {
        None
    }

    /// Upkeep, for a store with no server to do it. Call it every second.
    async fn tidy(&self) -> Result<()> {
        Ok(())
    }

    /// Readies the store for a quick next start.
    async fn close(&self) -> Result<()> {
        Ok(())
    }
}

/// The pieces of published generations. They expire by themselves after a day, and a crash may lose
/// them sooner.
#[async_trait]
pub trait Chunks: Send + Sync {
    async fn put_chunk(&self, generation: u64, index: u64, bytes: Vec<u8>) -> Result<()>;
    async fn chunk(&self, generation: u64, index: u64) -> Result<Option<Vec<u8>>>;
    async fn drop_chunk(&self, generation: u64, index: u64) -> Result<()>;
}

/// Reads by key. Methods that take a slice answer in the same order, with one query for each element.
#[async_trait]
pub trait Rows: Send + Sync {
    async fn records(&self, keys: &[RecordKey]) -> Result<Vec<Option<Record>>>;
    /// Up to `limit` of an account's records, in no order.
    async fn records_by(
        &self,
        author: &Did,
        collections: &[Collection],
        limit: usize,
    ) -> Result<Vec<(RecordKey, Record)>>;

    /// The first `limit` of an account's list records whose keys follow `after`, in the store's order.
    async fn owned_lists(
        &self,
        owner: &Did,
        after: &str,
        limit: usize,
    ) -> Result<Vec<(RecordKey, Record)>>;

    async fn accounts(&self, dids: &[Did]) -> Result<Vec<Account>>;
    /// Up to `limit` of the links behind each edge.
    async fn links(&self, edges: &[Edge], limit: usize) -> Result<Vec<Vec<Link>>>;

    /// The key of one of a block's or membership's records, if the store has one and can tell without
    /// waiting. `None` says nothing.
    fn rkey_at_once(&self, _: EdgeKind, _source: &str, _target: &str) -> Option<Arc<str>> {
        None
    }

    /// Up to `limit` of each account's list blocks and list mutes.
    async fn subscriptions(&self, dids: &[Arc<str>], limit: usize) -> Result<Vec<Vec<Link>>>;

    /// The first `limit` links of a kind at one end, whose other end follows `after`. Accounts come in
    /// the order of their text, and lists in the store's. Mutes have no incoming side.
    async fn listing(
        &self,
        kind: EdgeKind,
        end: &str,
        direction: Direction,
        after: &str,
        limit: usize,
    ) -> Result<Vec<Link>>;

    /// Each subject's labels, negations included, in order of key.
    async fn labels_on(&self, uris: &[Arc<str>]) -> Result<Vec<Vec<Label>>>;
    /// The first `limit` labels after a key whose subjects begin with `prefix`.
    async fn labels_under(
        &self,
        prefix: &str,
        after: LabelKey<'_>,
        limit: usize,
    ) -> Result<Vec<Label>>;
    async fn notes(&self) -> Result<Notes>;
}

/// Reads of whole tables.
#[async_trait]
pub trait Scans: Send + Sync {
    /// Whether records and accounts come in the order of their DIDs.
    fn is_sorted(&self) -> bool {
        false
    }
    /// How many ranges a table is scanned in. They may be scanned in parallel.
    fn ranges(&self, table: Table) -> usize;
    async fn scan(&self, table: Table, range: usize, resume: ScanCursor) -> Result<Page<Row>>;
    /// All of one account's records.
    async fn scan_author(
        &self,
        author: &Did,
        resume: ScanCursor,
    ) -> Result<Page<(RecordKey, Record)>>;

    /// A scan of [`Table::Edges`] that allocates nothing for a row.
    async fn scan_hashes(
        &self,
        range: usize,
        resume: ScanCursor,
        hasher: EdgeHasher,
    ) -> Result<Page<u64>>;
}

/// Writes with no reads and no log entries, to a store that is empty and fenced.
#[async_trait]
pub trait Bulk: Send + Sync {
    /// Durably removes the rows that an unfinished load wrote.
    async fn clear(&self) -> Result<()>;
    /// `scratch` is a folder for temporary files.
    fn filling(&self, scratch: &Path) -> Box<dyn Filling + '_>;
}

pub struct Staged {
    pub changes: Vec<Change>,
    /// Further rows, in a form of the store's own.
    pub encoded: Vec<u8>,
}

/// Filling a store again with the same rows changes nothing.
#[async_trait]
pub trait Filling: Send {
    /// Whether rows last once the servers have synced them. If not, none does before the finish.
    fn is_gradual(&self) -> bool;

    /// The part of a write that needs only the processor. It is called on the thread that made the
    /// changes, since freeing them on another would cost as much as all the rest.
    fn stager(&self) -> fn(Vec<Change>) -> Staged {
        |changes| Staged { changes, encoded: Vec::new() }
    }

    /// Takes the rows of some accounts, which follow those before in the order of packed DIDs. Labels
    /// come last, in order of subject.
    async fn write(&mut self, staged: Staged) -> Result<()>;

    async fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
