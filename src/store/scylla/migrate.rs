//! Creates and upgrades the keyspace from the numbered files in `migrations/`.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use scylla::{client::session::Session, cluster::metadata::Strategy, statement::Statement};

use super::{Scylla, ScyllaOptions, connect::Cluster, failed, log_slot, rows::bucket, unavailable};
use crate::{
    graph::Did,
    store::{
        Entry, Identity, LogStore, Patience, Result, StoreError, UNSYNCED_SPAN, retry,
        upgrade::upgrade,
    },
};

/// Statements must be safe to repeat: a migration that was cut short runs again from its start.
const MIGRATIONS: [&str; 7] = [
    include_str!("../../../migrations/0001_graph.cql"),
    include_str!("../../../migrations/0002_labels.cql"),
    include_str!("../../../migrations/0003_recovery_and_cutoffs.cql"),
    include_str!("../../../migrations/0004_generations.cql"),
    include_str!("../../../migrations/0005_lists_and_datacenter.cql"),
    include_str!("../../../migrations/0006_holdings.cql"),
    include_str!("../../../migrations/0007_epochs.cql"),
];
const SCHEMA_TIMEOUT: Duration = Duration::from_secs(60);
const WRITES_IN_FLIGHT: usize = 128;

/// Returns the schema version before and after.
pub async fn migrate(
    options: &ScyllaOptions,
    replication_factor: Option<u16>,
) -> Result<(usize, usize)> {
    let (cluster, keyspace) = (options.connect().await?, &options.url.keyspace);
    let session = &cluster.session;
    let before = schema_version(session, keyspace).await?;
    if session.get_cluster_state().get_keyspace(keyspace).is_none() {
        create_keyspace(&cluster, keyspace, replication_factor).await?;
    }
    require_conditional_writes(&cluster, keyspace)?;
    session.use_keyspace(keyspace, true).await.map_err(unavailable)?;
    run(session, "CREATE TABLE IF NOT EXISTS migrations (version int PRIMARY KEY)").await?;

    for (script, version) in MIGRATIONS.iter().zip(1..).skip(before) {
        for statement in statements_of(script) {
            if !is_added_already(session, keyspace, &statement) {
                run(session, &statement).await?;
            }
        }
        if version == 5 {
            let datacenter = cluster.datacenter.replace('\'', "''");
            run(session, &format!("UPDATE identity SET datacenter = '{datacenter}' WHERE singleton = 0 IF datacenter = null")).await?;
            if before > 0 {
                index_lists(session).await?;
            }
        }
        if version == 7 && before > 0 {
            let store = Scylla::on(options.connect().await?, options).await?;
            write_unapplied_resyncs(&store, session).await?;
            upgrade(&store, resyncing(session).await?).await?;
        }
        if version == 1 {
            let Identity { id, hash_seed } = Identity::random();
            let (id, hash_seed) = (id as i64, hash_seed as i64);
            let columns = "identity (singleton, store_id, hash_seed)";
            run(
                session,
                &format!("INSERT INTO {columns} VALUES (0, {id}, {hash_seed}) IF NOT EXISTS"),
            )
            .await?;
        }
        run(session, &format!("INSERT INTO migrations (version) VALUES ({version})")).await?;
    }
    tune_tables(&cluster, keyspace).await?;
    Ok((before, MIGRATIONS.len()))
}

/// 0.1.0 may have logged a resync and stopped before its row. Later releases noted one in its account too.
async fn write_unapplied_resyncs(store: &Scylla, session: &Session) -> Result<()> {
    let slot = log_slot(store.head().await?.mark.position + 1);
    let to_dids = |(bytes,): (Vec<u8>,)| Entry::resyncs_in(&bytes);
    for did in store.select(&store.statements.settled_entry, slot, to_dids).await?.concat() {
        let insert = "INSERT INTO resyncs (did, rev) VALUES (?, '')";
        session.query_unpaged(insert, (&*did,)).await.map_err(failed)?;
    }
    Ok(())
}

/// The accounts that a release up to 0.3.0 was resyncing. Only the upgrade uses that table now.
async fn resyncing(session: &Session) -> Result<Vec<Did>> {
    let mut scan = Statement::new("SELECT did FROM resyncs");
    scan.set_request_timeout(Some(SCHEMA_TIMEOUT));
    let rows = session.query_iter(scan, ()).await.map_err(unavailable)?;
    let rows = rows.rows_stream::<(String,)>().map_err(StoreError::damaged)?;
    rows.map(|row| Ok(row.map_err(unavailable)?.0.parse()?)).try_collect().await
}

/// Fills `memberships` and `subscribers` from the rows that are there, at a time before any entry's.
async fn index_lists(session: &Session) -> Result<()> {
    let copies = [
        ("member", "edges", "memberships (target, source, rkey) VALUES (:target, :source, :rkey)"),
        (
            "listblock",
            "list_links",
            "subscribers (target, bucket, source, rkey) VALUES (:target, :bucket, :source, :rkey)",
        ),
    ];
    let mut copied = 0u64;
    for (wanted, from, into) in copies {
        let insert = &session
            .prepare(format!("INSERT INTO {into} USING TIMESTAMP 0"))
            .await
            .map_err(unavailable)?;
        let mut scan = Statement::new(format!("SELECT kind, source, target, rkey FROM {from}"));
        scan.set_request_timeout(Some(SCHEMA_TIMEOUT));
        scan.set_is_idempotent(true);
        let rows = session.query_iter(scan, ()).await.map_err(unavailable)?;
        let rows =
            rows.rows_stream::<(String, String, String, String)>().map_err(StoreError::damaged)?;
        let rows = rows.map_err(unavailable).try_filter(|row| std::future::ready(row.0 == wanted));
        let copy = |(_, source, target, rkey): (String, String, String, String)| async move {
            let write = || async {
                let written = match wanted {
                    "member" => session.execute_unpaged(insert, (&target, &source, &rkey)).await,
                    _ => {
                        session
                            .execute_unpaged(insert, (&target, bucket(&source), &source, &rkey))
                            .await
                    }
                };
                written.map(drop).map_err(failed)
            };
            retry(Patience::SHORT, write).await
        };
        let mut writes = std::pin::pin!(rows.map_ok(copy).try_buffer_unordered(WRITES_IN_FLIGHT));
        while writes.next().await.transpose()?.is_some() {
            copied += 1;
            if copied.is_multiple_of(1_000_000) {
                tracing::info!("indexing lists: {copied} rows so far");
            }
        }
    }
    if copied > 0 {
        tracing::info!(
            "indexed {copied} rows of lists; waiting {UNSYNCED_SPAN:?} for the servers to sync them"
        );
        tokio::time::sleep(UNSYNCED_SPAN).await;
    }
    Ok(())
}

/// Sets the options that depend on the number of copies, which may have changed since the last run.
async fn tune_tables(
    Cluster { session, datacenter, features, .. }: &Cluster,
    keyspace: &str,
) -> Result<()> {
    session.refresh_metadata().await.map_err(unavailable)?;
    let state = session.get_cluster_state();
    let Some(known) = state.get_keyspace(keyspace) else { return Ok(()) };
    let copies = match &known.strategy {
        Strategy::NetworkTopologyStrategy { datacenter_repfactors } => {
            datacenter_repfactors.get(datacenter).copied()
        }
        Strategy::SimpleStrategy { replication_factor } => Some(*replication_factor),
        _ => None,
    };
    let mut options = Vec::new();
    if features.is_some() {
        // With replicas, a tombstone must wait for a repair, or a replica that missed an unblock brings
        // the block back. With none that mode purges at once, and a redone entry would revive its row.
        let mode = if copies > Some(1) { "repair" } else { "timeout" };
        options.push(format!("tombstone_gc = {{'mode': '{mode}'}}"));
    }
    if copies > Some(2) {
        // How long a server waits for a silent replica before it asks the spare one. The default is
        // the table's 99th percentile, which each outage raises, until it outlasts our timeout.
        options.push("speculative_retry = '50ms'".into());
    }
    if options.is_empty() {
        return Ok(());
    }
    // The others are ScyllaDB's own, for conditional writes.
    for table in known.tables.keys().filter(|name| !name.contains('$')) {
        run(session, &format!("ALTER TABLE \"{table}\" WITH {}", options.join(" AND "))).await?;
    }
    Ok(())
}

/// Whether this is a ScyllaDB from 6.0 to 2025.3.
fn has_tablets_without_conditional_writes(cluster: &Cluster) -> bool {
    let has = |name: &str| cluster.features.iter().flatten().any(|feature| feature == name);
    has("TABLETS") && !has("LWT_WITH_TABLETS")
}

fn require_conditional_writes(cluster: &Cluster, keyspace: &str) -> Result<()> {
    let has_tablets = cluster
        .session
        .get_cluster_state()
        .get_keyspace(keyspace)
        .is_some_and(|known| known.tablet_based);
    match has_tablets && has_tablets_without_conditional_writes(cluster) {
        true => Err(StoreError::Unusable(
            "the keyspace uses tablets, on which conditional writes need ScyllaDB 2025.4; upgrade it, or let `migrate` create the keyspace".into(),
        )),
        false => Ok(()),
    }
}

pub(super) async fn require_current_schema(
    cluster: &Cluster,
    options: &ScyllaOptions,
) -> Result<()> {
    let url = &options.url;
    require_conditional_writes(cluster, &url.keyspace)?;
    match schema_version(&cluster.session, &url.keyspace).await? {
        version if version == MIGRATIONS.len() => Ok(()),
        version => Err(StoreError::Unusable(format!(
            "the keyspace has schema version {version} and this release needs {}; run `blocksieve migrate --store {url}`",
            MIGRATIONS.len()
        ))),
    }
}

/// Zero for a keyspace that was never migrated. A version from a later release is an error.
async fn schema_version(session: &Session, keyspace: &str) -> Result<usize> {
    let cluster = session.get_cluster_state();
    if !cluster.get_keyspace(keyspace).is_some_and(|known| known.tables.contains_key("migrations"))
    {
        return Ok(0);
    }
    let query = format!("SELECT max(version) FROM \"{keyspace}\".migrations");
    let result = session.query_unpaged(query, ()).await.map_err(failed)?;
    let rows = result.into_rows_result().map_err(unavailable)?;
    let (version,) = rows.single_row::<(Option<i32>,)>().map_err(StoreError::damaged)?;
    match version.unwrap_or(0) as usize {
        version if version > MIGRATIONS.len() => Err(StoreError::Unusable(format!(
            "the keyspace has schema version {version} and this release reads {}; upgrade blocksieve",
            MIGRATIONS.len()
        ))),
        version => Ok(version),
    }
}

async fn create_keyspace(
    cluster: &Cluster,
    keyspace: &str,
    replication_factor: Option<u16>,
) -> Result<()> {
    let (state, datacenter) = (cluster.session.get_cluster_state(), &*cluster.datacenter);
    let nodes = state.get_nodes_info().iter();
    let nodes = nodes.filter(|node| node.datacenter.as_deref() == Some(datacenter)).count();
    let replication_factor = match replication_factor.map(usize::from) {
        None => nodes.min(3),
        Some(asked) if asked <= nodes => asked,
        Some(asked) => {
            return Err(StoreError::Unusable(format!(
                "--replication-factor is {asked}, but {datacenter} has {nodes} node(s)"
            )));
        }
    };
    let mut statement = format!(
        "CREATE KEYSPACE IF NOT EXISTS \"{keyspace}\" WITH replication = \
         {{'class': 'NetworkTopologyStrategy', '{}': {replication_factor}}}",
        datacenter.replace('\'', "''")
    );
    if replication_factor == 2 {
        tracing::warn!(
            "with 2 copies every query needs both, so no node may fail; use three nodes"
        );
    }
    if has_tablets_without_conditional_writes(cluster) {
        tracing::warn!(
            "conditional writes on tablets need ScyllaDB 2025.4; making the keyspace without tablets"
        );
        statement += " AND tablets = {'enabled': false}";
    }
    run(&cluster.session, &statement).await.map_err(|error| {
        let remedy = match error.to_string().to_lowercase() {
            text if text.contains("tablets") && text.contains("enforce") => {
                "upgrade ScyllaDB to 2025.4, or set tablets_mode_for_new_keyspaces to `enabled`"
            }
            text if text.contains("rack") => "give the number of racks as --replication-factor",
            _ => return error,
        };
        StoreError::Unusable(format!("{error}; {remedy}"))
    })
}

/// ScyllaDB has no `ADD IF NOT EXISTS`.
fn is_added_already(session: &Session, keyspace: &str, statement: &str) -> bool {
    let words: Vec<_> = statement.split_whitespace().collect();
    let ["ALTER", "TABLE", table, "ADD", column, ..] = words[..] else { return false };
    let cluster = session.get_cluster_state();
    let table = cluster.get_keyspace(keyspace).and_then(|known| known.tables.get(table));
    table.is_some_and(|table| table.columns.contains_key(column))
}

fn statements_of(script: &str) -> Vec<String> {
    let code: Vec<_> = script.lines().filter(|line| !line.starts_with("--")).collect();
    let code = code.join("\n");
    code.split(';').map(str::trim).filter(|text| !text.is_empty()).map(Into::into).collect()
}

pub(super) async fn run(session: &Session, text: &str) -> Result<()> {
    let mut statement = Statement::new(text);
    statement.set_request_timeout(Some(SCHEMA_TIMEOUT));
    let place = text.lines().next().unwrap_or(text);
    session.query_unpaged(statement, ()).await.map(drop).map_err(|error| match failed(error) {
        StoreError::Unavailable(cause) => StoreError::Unavailable(format!("{cause}, in `{place}`")),
        refusal => refusal,
    })
}
