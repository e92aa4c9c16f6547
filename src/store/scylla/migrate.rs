//! Creates and upgrades the keyspace from the numbered files in `migrations/`.

use std::time::Duration;

use scylla::{client::session::Session, statement::Statement};

use super::{ScyllaOptions, unavailable};
use crate::store::{Identity, Result, StoreError};

/// Statements must be safe to repeat: a migration that was cut short runs again from its start.
const MIGRATIONS: [&str; 2] = [
    include_str!("../../../migrations/0001_graph.cql"),
    include_str!("../../../migrations/0002_labels.cql"),
];
const SCHEMA_TIMEOUT: Duration = Duration::from_secs(60);
const FIRST_WITH_TABLETS: (u32, u32) = (6, 0);
const FIRST_WITH_CONDITIONAL_WRITES_ON_TABLETS: (u32, u32) = (2025, 4);

/// Returns the schema version before and after.
pub async fn migrate(
    options: &ScyllaOptions,
    replication_factor: Option<u16>,
) -> Result<(usize, usize)> {
    let (session, datacenter) = options.session().await?;
    let keyspace = &options.url.keyspace;
    let scylla_version = scylla_version(&session).await;
    let before = schema_version(&session, keyspace).await?;

    if session.get_cluster_state().get_keyspace(keyspace).is_none() {
        create_keyspace(&session, keyspace, &datacenter, replication_factor, scylla_version)
            .await?;
    }
    session.use_keyspace(keyspace, true).await.map_err(unavailable)?;
    run(&session, "CREATE TABLE IF NOT EXISTS migrations (version int PRIMARY KEY)").await?;
    for (script, version) in MIGRATIONS.iter().zip(1..).skip(before) {
        for mut statement in statements_of(script) {
            // ScyllaDB may otherwise purge a tombstone at once, and a redone entry revive its row.
            if scylla_version.is_some() && statement.starts_with("CREATE TABLE") {
                statement += " WITH tombstone_gc = {'mode': 'timeout'}";
            }
            run(&session, &statement).await?;
        }
        if version == 1 {
            let Identity { id, hash_seed } = Identity::random();
            let (id, hash_seed) = (id as i64, hash_seed as i64);
            let columns = "identity (singleton, store_id, hash_seed)";
            run(
                &session,
                &format!("INSERT INTO {columns} VALUES (0, {id}, {hash_seed}) IF NOT EXISTS"),
            )
            .await?;
        }
        run(&session, &format!("INSERT INTO migrations (version) VALUES ({version})")).await?;
    }
    Ok((before, MIGRATIONS.len()))
}

pub(super) async fn require_current_schema(
    session: &Session,
    options: &ScyllaOptions,
) -> Result<()> {
    let url = &options.url;
    match schema_version(session, &url.keyspace).await? {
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
    let result = session.query_unpaged(query, ()).await.map_err(unavailable)?;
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
    session: &Session,
    keyspace: &str,
    datacenter: &str,
    replication_factor: Option<u16>,
    scylla_version: Option<(u32, u32)>,
) -> Result<()> {
    let cluster = session.get_cluster_state();
    let nodes = cluster.get_nodes_info().iter();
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
    let too_old = FIRST_WITH_TABLETS..FIRST_WITH_CONDITIONAL_WRITES_ON_TABLETS;
    if scylla_version.is_some_and(|version| too_old.contains(&version)) {
        tracing::warn!(
            "conditional writes on tablets need ScyllaDB 2025.4; making the keyspace without tablets"
        );
        statement += " AND tablets = {'enabled': false}";
    }
    run(session, &statement).await
}

/// `None` on Cassandra, which has no such table.
async fn scylla_version(session: &Session) -> Option<(u32, u32)> {
    let result = session.query_unpaged("SELECT version FROM system.versions", ()).await.ok()?;
    let (version,) = result.into_rows_result().ok()?.first_row::<(String,)>().ok()?;
    let mut numbers = version.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

fn statements_of(script: &str) -> Vec<String> {
    let code: Vec<_> = script.lines().filter(|line| !line.starts_with("--")).collect();
    let code = code.join("\n");
    code.split(';').map(str::trim).filter(|text| !text.is_empty()).map(Into::into).collect()
}

async fn run(session: &Session, text: &str) -> Result<()> {
    let mut statement = Statement::new(text);
    statement.set_request_timeout(Some(SCHEMA_TIMEOUT));
    session.query_unpaged(statement, ()).await.map(drop).map_err(|error| {
        StoreError::Unavailable(format!("{error}, in `{}`", text.lines().next().unwrap_or(text)))
    })
}
