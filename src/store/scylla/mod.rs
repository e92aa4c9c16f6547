//! The shared store: ScyllaDB, or anything else that speaks CQL.

mod apply;
mod connect;
mod filling;
mod labels;
mod migrate;
mod nodes;
mod query;
mod reads;
mod rows;
mod scans;
mod statements;
mod tls;
mod window;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
pub use connect::ScyllaOptions;
pub use migrate::migrate;
use scylla::{
    client::session::Session,
    errors::{DbError, ExecutionError, RequestAttemptError},
};
use statements::Statements;
pub use tls::Tls;

use super::{
    BatchSizes, Chunks, Entry, Head, Identity, Lease, LogStore, Mark, Nodes, Position,
    RecoveryRecord, Result, StoreError,
};
use crate::{format::json, graph::Micros};

/// Bounds a partition of the log at 32 MiB.
const ENTRIES_PER_PAGE: u64 = 128;
const LEASE_SECONDS: i32 = 8;

pub struct Scylla {
    session: Session,
    statements: Statements,
    identity: Identity,
    datacenter: String,
    clock: nodes::Clock,
    /// The servers that answered the last survey, if any did not.
    responsive: Mutex<Vec<Arc<scylla::cluster::Node>>>,
}

/// The key of the tables that have one row. It is bound, since the driver can't route by a literal.
const ONLY: i32 = 0;

fn failed(error: ExecutionError) -> StoreError {
    match &error {
        ExecutionError::LastAttemptError(RequestAttemptError::DbError(cause, message)) => {
            match cause {
                DbError::Unauthorized => {
                    StoreError::Refused(format!("{message}; see the grants in docs/operations.md"))
                }
                DbError::Invalid | DbError::SyntaxError | DbError::ConfigError => {
                    StoreError::Refused(message.clone())
                }
                _ => unavailable(error),
            }
        }
        _ => unavailable(error),
    }
}

fn unavailable(error: impl std::fmt::Display) -> StoreError {
    StoreError::Unavailable(error.to_string())
}

fn log_slot(position: Position) -> (i64, i64) {
    ((position / ENTRIES_PER_PAGE) as i64, position as i64)
}

impl Scylla {
    pub async fn connect(options: &ScyllaOptions) -> Result<Self> {
        let cluster = options.connect().await?;
        migrate::require_current_schema(&cluster, options).await?;
        Self::on(cluster, options).await
    }

    async fn on(cluster: connect::Cluster, options: &ScyllaOptions) -> Result<Self> {
        cluster.session.use_keyspace(&options.url.keyspace, true).await.map_err(unavailable)?;
        let statements = Statements::prepare(&cluster).await?;
        let (identity, clock) = (Identity { id: 0, hash_seed: 0 }, nodes::Clock::default());
        let connect::Cluster { session, datacenter, .. } = cluster;
        let mut store =
            Self { session, statements, identity, datacenter, clock, responsive: Mutex::default() };
        // Sets the clock.
        store.nodes().await?;
        let to_identity =
            |(id, seed): (i64, i64)| Ok(Identity { id: id as u64, hash_seed: seed as u64 });
        let identity = store.select(&store.statements.identity, (ONLY,), to_identity).await?.pop();
        store.identity =
            identity.ok_or_else(|| StoreError::damaged("the identity table is empty"))?;
        Ok(store)
    }
}

#[async_trait]
impl LogStore for Scylla {
    fn identity(&self) -> Identity {
        self.identity
    }

    fn now(&self) -> Micros {
        self.clock.now()
    }

    /// An entry stays well under the size at which ScyllaDB warns about a cell.
    fn batch_sizes(&self) -> BatchSizes {
        BatchSizes {
            batch_events: 2048,
            entry_bytes: 160 << 10,
            bulk_events: 200_000,
            local_record_bytes: 0,
            whole_records: 2000,
        }
    }

    async fn head(&self) -> Result<Head> {
        type Number = Option<i64>;
        let to_head = |row: (Number, Number, Number, Number)| {
            let [position, id, written, start] = <[_; 4]>::from(row).map(Option::unwrap_or_default);
            let mark = Mark { position: position as u64, id: id as u64 };
            Ok(Head { mark, written: Micros(written), start: start as u64 })
        };
        Ok(self.select(&self.statements.head, (ONLY,), to_head).await?.pop().unwrap_or_default())
    }

    async fn append(&self, entry: &Arc<Entry>) -> Result<bool> {
        let (page, position) = log_slot(entry.mark.position);
        self.write_if(&self.statements.append, (page, position, entry.encode())).await
    }

    async fn apply(&self, entries: &[Entry]) -> Result<()> {
        apply::apply(self, entries).await
    }

    async fn entries(&self, from: Position, limit: usize) -> Result<Vec<Entry>> {
        let (page, position) = log_slot(from);
        let to_entry = |(_, bytes): (i64, Vec<u8>)| Entry::decode(&bytes);
        let entries =
            self.select(&self.statements.entries, (page, position, limit as i32), to_entry).await?;
        let in_sequence =
            entries.into_iter().zip(from..).take_while(|(entry, at)| entry.mark.position == *at);
        Ok(in_sequence.map(|(entry, _)| entry).collect())
    }

    async fn settled_entry(&self, position: Position) -> Result<Option<Entry>> {
        let to_entry = |(bytes,): (Vec<u8>,)| Entry::decode(&bytes);
        let statement = self.around_silence(&self.statements.settled_entry);
        Ok(self.select(&statement, log_slot(position), to_entry).await?.pop())
    }

    async fn trim(&self, start: Position) -> Result<()> {
        let before = self.head().await?.start;
        // The value is its own timestamp, so the start can only move forward.
        self.write(&self.statements.set_log_start, (start as i64, start as i64, ONLY)).await?;
        for page in log_slot(before).0..log_slot(start).0 {
            self.write(&self.statements.drop_log_page, (page,)).await?;
        }
        Ok(())
    }

    /// And so about how long a takeover takes.
    fn lease_term(&self) -> Option<Duration> {
        Some(Duration::from_secs(LEASE_SECONDS as u64))
    }

    async fn lease(&self) -> Result<Option<Lease>> {
        type Text = Option<String>;
        let to_lease = |(holder, address, sources, offer): (Option<i64>, Text, Text, Text)| {
            let sources = json::read(sources.as_deref().unwrap_or("[]").as_bytes())?;
            let offer = json::read(offer.as_deref().unwrap_or("null").as_bytes())?;
            let address = address.unwrap_or_default();
            Ok(holder.map(|holder| Lease { holder: holder as u64, address, sources, offer }))
        };
        Ok(self.select(&self.statements.lease, (ONLY,), to_lease).await?.pop().flatten())
    }

    async fn swap_lease(&self, expected: Option<u64>, claim: &Lease) -> Result<bool> {
        let (cql, holder, address) = (&self.statements, claim.holder as i64, &claim.address);
        let (sources, offer) = (json::write(&claim.sources), json::write(&claim.offer));
        match expected.map(|holder| holder as i64) {
            None => {
                let values = (ONLY, holder, address, sources, offer, LEASE_SECONDS);
                self.write_if(&cql.take_lease, values).await
            }
            Some(expected) => {
                let values = (LEASE_SECONDS, holder, address, sources, offer, ONLY, expected);
                self.write_if(&cql.swap_lease, values).await
            }
        }
    }

    async fn release_lease(&self, holder: u64) -> Result<()> {
        self.write_if(&self.statements.release_lease, (ONLY, holder as i64)).await.map(drop)
    }

    async fn nodes(&self) -> Result<Nodes> {
        nodes::survey(self).await
    }

    async fn recovery_record(&self) -> Result<Option<RecoveryRecord>> {
        Ok(self.select(&self.statements.soundness, (ONLY,), nodes::to_soundness).await?.pop())
    }

    async fn set_recovery_record(&self, soundness: &RecoveryRecord) -> Result<()> {
        let values = (soundness.version as i64, nodes::soundness_json(soundness.clone()), ONLY);
        self.write(&self.statements.set_recovery_record, values).await
    }

    fn chunks(&self) -> Option<&dyn Chunks> {
        Some(self)
    }
}

#[async_trait]
impl Chunks for Scylla {
    async fn put_chunk(&self, generation: u64, index: u64, bytes: Vec<u8>) -> Result<()> {
        self.write(&self.statements.put_chunk, (generation as i64, index as i64, bytes)).await
    }

    async fn chunk(&self, generation: u64, index: u64) -> Result<Option<Vec<u8>>> {
        let (key, to_bytes) = ((generation as i64, index as i64), |(bytes,)| Ok(bytes));
        Ok(self.select(&self.statements.chunk, key, to_bytes).await?.pop())
    }

    async fn drop_chunk(&self, generation: u64, index: u64) -> Result<()> {
        self.write(&self.statements.drop_chunk, (generation as i64, index as i64)).await
    }
}
