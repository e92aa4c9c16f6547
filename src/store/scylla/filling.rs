//! Writes a bulk load's rows, with no reads. A request costs both ends more than a row does, so rows
//! that are bound for the same replicas travel together.

use std::{collections::HashMap, path::Path};

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use scylla::statement::batch::{Batch, BatchType};

use super::{
    Scylla,
    apply::{WRITES_IN_FLIGHT, Write, writes},
    labels::list_pages,
};
use crate::store::{Bulk, Filling, Patience, Result, Staged, retry};

/// Cassandra warns of a batch that has more partitions.
const BATCH_ROWS: usize = 10;

/// All rows take one time, which is before that of any entry to come.
struct Blind<'a> {
    store: &'a Scylla,
    at: i64,
}

#[async_trait]
impl Bulk for Scylla {
    async fn clear(&self) -> Result<()> {
        let tables = "records edges blockers memberships subscribers list_links accounts resyncs labels label_pages";
        for table in tables.split(' ') {
            super::migrate::run(&self.session, &format!("TRUNCATE {table}")).await?;
        }
        Ok(())
    }
    fn filling(&self, _: &Path) -> Box<dyn Filling + '_> {
        Box::new(Blind { store: self, at: self.clock.now().0 })
    }
}

#[async_trait]
impl Filling for Blind<'_> {
    fn is_gradual(&self) -> bool {
        true
    }

    async fn write(&mut self, Staged { changes, .. }: Staged) -> Result<()> {
        let writes = writes(self.store, &changes, self.at);
        let batches = by_destination(self.store, &writes);
        stream::iter(0..batches.len())
            .map(|at| send(self.store, &batches[at]))
            .buffer_unordered(WRITES_IN_FLIGHT)
            .try_collect::<()>()
            .await?;
        list_pages(self.store, &changes, self.at).await
    }
}

/// A batch's rows share a table and all their replicas, down to the shard, so no server has to sort
/// them for others. A row whose replicas are unknown goes alone, which teaches the driver its tablet.
fn by_destination<'a>(store: &Scylla, writes: &'a [Write<'a>]) -> Vec<Vec<&'a Write<'a>>> {
    let cluster = store.session.get_cluster_state();
    let destination = |(statement, values): &'a Write<'a>| {
        let (keyspace, table) = (statement.get_keyspace_name()?, statement.get_table_name()?);
        let token = statement.calculate_token(values).ok()??;
        let replicas = cluster.get_token_endpoints(keyspace, table, token);
        let mut replicas =
            Vec::from_iter(replicas.iter().map(|(node, shard)| (node.host_id, *shard)));
        replicas.sort_unstable();
        (!replicas.is_empty()).then_some((table, replicas))
    };
    let mut groups: HashMap<_, Vec<_>> = HashMap::new();
    for write in writes {
        groups.entry(destination(write)).or_default().push(write);
    }
    let mut batches = Vec::new();
    for (destination, rows) in groups {
        let most = if destination.is_some() { BATCH_ROWS } else { 1 };
        batches.extend(rows.chunks(most).map(<[_]>::to_vec));
    }
    batches
}

async fn send(store: &Scylla, rows: &[&Write<'_>]) -> Result<()> {
    if rows.len() > 1 {
        let statements = rows.iter().map(|(statement, _)| (*statement).clone().into()).collect();
        let mut batch = Batch::new_with_statements(BatchType::Unlogged, statements);
        batch.set_is_idempotent(true);
        let values = Vec::from_iter(rows.iter().map(|(_, values)| values));
        if store.session.batch(&batch, values).await.is_ok() {
            return Ok(());
        }
    }
    // Long rows can make a batch too large, and a server that is shedding load needs less at a time.
    for (statement, values) in rows {
        retry(Patience::SHORT, || store.write(statement, &**values)).await?;
    }
    Ok(())
}
