//! Where the graph and its change log are kept: one trait, and two engines held to one test suite.

mod embedded;
mod entry;
mod scan;
mod scylla;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
pub use embedded::Embedded;
pub use entry::{Entry, Head, Mark, Position};
pub use scan::{Page, Resume, Row, Table, persistently, scan_pages};

pub use self::scylla::{Scylla, ScyllaOptions, ScyllaUrl, migrate};
use crate::graph::{
    Account, Collection, Did, Edge, EdgeRef, Label, LabelKey, Link, Notes, Record, RecordKey,
    SyntaxError,
};

pub type Result<T> = std::result::Result<T, StoreError>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// Worth retrying.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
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
}

/// How much a store is best given at once.
#[derive(Clone, Copy)]
pub struct Appetite {
    pub batch_events: usize,
    pub entry_bytes: usize,
}

/// Which end of a block a listing starts from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Outgoing,
    Incoming,
}

/// Turns a scanned edge into hashes, where the row lies.
pub type EdgeHasher = Arc<dyn Fn(EdgeRef, &mut Vec<u64>) + Send + Sync>;

/// Methods that take a slice answer in the same order, with one query for each element.
#[async_trait]
pub trait Store: Send + Sync {
    fn identity(&self) -> Identity;
    /// Whether other processes may be writing too.
    fn is_shared(&self) -> bool;
    fn appetite(&self) -> Appetite;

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

    /// Takes or renews the lease for `term` if it is free or already ours. Returns who has it.
    async fn claim_lease(&self, claim: &Lease, term: Duration) -> Result<Option<Lease>>;
    async fn release_lease(&self, holder: u64) -> Result<()>;

    async fn records(&self, keys: &[RecordKey]) -> Result<Vec<Option<Record>>>;
    async fn records_by(
        &self,
        author: &Did,
        collections: &[Collection],
    ) -> Result<Vec<(RecordKey, Record)>>;
    async fn accounts(&self, dids: &[Did]) -> Result<Vec<Account>>;
    /// The links behind each edge that ends at an account.
    async fn links(&self, edges: &[Edge]) -> Result<Vec<Vec<Link>>>;
    /// Each account's list blocks and list mutes.
    async fn subscriptions(&self, dids: &[Arc<str>]) -> Result<Vec<Vec<Link>>>;
    /// The first `limit` block links of an account whose other end sorts after `after`, in order
    /// of that end.
    async fn blocks(
        &self,
        did: &Did,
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

    /// How many ranges a table is scanned in. They may be scanned in parallel.
    fn ranges(&self, table: Table) -> usize;
    async fn scan(&self, table: Table, range: usize, resume: Resume) -> Result<Page<Row>>;
    /// A scan of [`Table::Edges`] that allocates nothing for a row.
    async fn scan_hashes(
        &self,
        range: usize,
        resume: Resume,
        hasher: EdgeHasher,
    ) -> Result<Page<u64>>;

    /// Upkeep that makes reads quicker, for a store with no server to do it. Call it every second.
    async fn tidy(&self) -> Result<()> {
        Ok(())
    }

    /// Readies the store for a quick next start.
    async fn close(&self) -> Result<()> {
        Ok(())
    }
}
