//! The two fields of a relationship that we do not hold.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio_postgres::types::Type;

use super::Database;

/// After this, upstream is asked instead.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Follows {
    database: Database,
    query: String,
}

impl Follows {
    /// Checks that the query can run, and by an index.
    pub async fn open(database: Database) -> Result<Self> {
        let (client, table) = (database.connect().await?, database.table("follow"));
        database.require_table(&client, "follow").await?;
        let index = r#"SELECT FROM pg_index WHERE indrelid = to_regclass($1) AND indisvalid AND indpred IS NULL
            AND ARRAY[pg_get_indexdef(indexrelid, 1, true), pg_get_indexdef(indexrelid, 2, true)] @> ARRAY['creator', '"subjectDid"']"#;
        ensure!(
            !client.query_typed(index, &[(&table, Type::TEXT)]).await?.is_empty(),
            r#"{table} has no index on (creator, "subjectDid"), so each page would scan it"#
        );
        // Both columns are fixed in each subquery, so no plan walks a celebrity's followers.
        let query = format!(
            r#"SELECT (SELECT uri::text FROM {table} WHERE creator = $1::text AND "subjectDid" = target LIMIT 1),
                (SELECT uri::text FROM {table} WHERE creator = target AND "subjectDid" = $1::text LIMIT 1)
            FROM unnest($2::text[]) WITH ORDINALITY AS page (target, place) ORDER BY place"#
        );
        client
            .query_typed(&query, &[(&"", Type::TEXT), (&Vec::<String>::new(), Type::TEXT_ARRAY)])
            .await
            .with_context(|| format!("could not read {table}"))?;
        Ok(Self { database, query })
    }

    /// For each target, the URIs of the actor's follow of it and of its follow of the actor.
    pub async fn between(
        &self,
        actor: &str,
        targets: &[String],
    ) -> Result<Vec<[Option<String>; 2]>> {
        let asking = async {
            let client = self.database.connect().await?;
            let rows = client
                .query_typed(&self.query, &[(&actor, Type::TEXT), (&targets, Type::TEXT_ARRAY)])
                .await?;
            Ok(rows.iter().map(|row| [row.get(0), row.get(1)]).collect())
        };
        tokio::time::timeout(PATIENCE, asking).await.context("the database was slow")?
    }
}
