//! Reads the graph's tables as of one moment.

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result, bail};
use futures_util::TryStreamExt;
use serde::Deserialize;
use tokio_postgres::{IsolationLevel, Row};

use super::{Database, key_of, standing};
use crate::{
    graph::{About, Body, Collection, Event, Micros, MuteScope, Record, Rev},
    source::{Sink, wire::Decoded},
};

/// An indexer takes accounts side by side, so some may be behind its latest row.
const MARGIN: Duration = Duration::from_secs(3600);
/// With the columns that [`record`] takes after the URI and the time.
const RECORDS: [(&str, &str); 4] = [
    ("actor_block", r#"t."subjectDid", NULL, NULL"#),
    ("list_block", r#"t."subjectUri", NULL, NULL"#),
    ("list_item", r#"t."subjectDid", t."listUri", NULL"#),
    ("list", "t.name, t.description, t.purpose"),
];
const OTHERS: [&str; 4] = ["duplicate_record", "actor", "mute", "list_mute"];

type Parse = fn(&Row) -> Result<Option<Event>>;

fn text(row: &Row, column: usize) -> &str {
    row.try_get::<_, Option<&str>>(column).ok().flatten().unwrap_or_default()
}

/// The AppView dates a row by the event that brought it.
fn record_of(row: &Row, [first, second, third]: [&str; 3]) -> Result<Option<Event>> {
    let Some(key) = key_of(text(row, 0))? else { return Ok(None) };
    let body = match key.collection {
        Collection::Block => Body::Block { subject: first.parse()? },
        Collection::ListBlock => Body::ListBlock { list: first.parse()? },
        Collection::ListItem => Body::ListItem { subject: first.parse()?, list: second.parse()? },
        Collection::List => Body::list(About::new(first, second, third)),
        _ => bail!("it is no public record"),
    };
    let seen = text(row, 1).parse().unwrap_or(Micros(i64::MAX)).min(Micros::now());
    Ok(Some(Event::Record { key, record: Record::new(Rev::default(), seen, Some(body)) }))
}

fn record(row: &Row) -> Result<Option<Event>> {
    record_of(row, [2, 3, 4].map(|column| text(row, column)))
}

fn orphan(row: &Row) -> Result<Option<Event>> {
    #[derive(Deserialize)]
    struct Fields {
        subject: String,
        #[serde(default)]
        list: String,
    }
    let Fields { subject, list } = serde_json::from_str(text(row, 2))?;
    record_of(row, [&subject, &list, ""])
}

fn actor(row: &Row) -> Result<Option<Event>> {
    standing(text(row, 0), row.try_get(1)?, row.try_get(2)?, Micros::now())
}

fn mute(row: &Row) -> Result<Option<Event>> {
    let scope = MuteScope { only_reposts: row.try_get(2)?, only_quoteposts: row.try_get(3)? };
    Ok(Some(Event::Mute {
        actor: text(row, 0).parse()?,
        subject: text(row, 1).parse()?,
        scope: Some(scope),
    }))
}

fn statements(database: &Database, has_records: bool) -> Vec<(String, Parse)> {
    let [spares, actors, mutes, list_mutes] = OTHERS.map(|name| database.table(name));
    let mut statements: Vec<(String, Parse)> = Vec::new();
    for (name, columns) in RECORDS {
        let table = database.table(name);
        statements.push((
            format!(r#"SELECT t.uri, t."indexedAt"::text, {columns} FROM {table} t"#),
            record,
        ));
        if name != "list" {
            let spares = format!(
                r#"SELECT d.uri, d."indexedAt"::text, {columns} FROM {spares} d JOIN {table} t ON t.uri = d."duplicateOf""#
            );
            statements.push((spares, record));
        }
    }
    // When it promotes one spare, the AppView leaves the others pointing at a record that is gone.
    if has_records {
        let records = database.table("record");
        let orphans = format!(
            r#"SELECT d.uri, d."indexedAt"::text, r.json::text FROM {spares} d JOIN {records} r USING (uri)
            WHERE split_part(d.uri, '/', 4) IN ('app.bsky.graph.block', 'app.bsky.graph.listblock', 'app.bsky.graph.listitem')
            AND NOT EXISTS (SELECT FROM {records} WHERE uri = d."duplicateOf")"#
        );
        statements.push((orphans, orphan));
    }
    // An older AppView has no columns for a mute's scope.
    let scope = |name| format!("coalesce((to_jsonb(m) ->> '{name}')::bool, false)");
    let others: [(String, Parse); 3] = [
        (
            format!(
                r#"SELECT did, "upstreamStatus", "takedownRef" IS NOT NULL FROM {actors} WHERE "upstreamStatus" IS NOT NULL OR "takedownRef" IS NOT NULL"#
            ),
            actor,
        ),
        (
            format!(
                r#"SELECT "mutedByDid", "subjectDid", {}, {} FROM {mutes} m"#,
                scope("onlyReposts"),
                scope("onlyQuoteposts")
            ),
            mute,
        ),
        (format!(r#"SELECT "mutedByDid", "listUri", false, false FROM {list_mutes}"#), mute),
    ];
    statements.extend(others);
    statements
}

impl Database {
    /// Checks that the tables are there, and guesses their rows from PostgreSQL's statistics.
    pub async fn records(&self) -> Result<u64> {
        let (client, mut rows) = (self.connect().await?, 0);
        for name in RECORDS.map(|(name, _)| name).into_iter().chain(OTHERS) {
            self.require_table(&client, name).await?;
        }
        for (name, _) in RECORDS {
            let guess = "SELECT greatest(reltuples::int8, pg_relation_size(oid) / 1000) FROM pg_class WHERE oid = to_regclass($1)";
            rows += client.query_one(guess, &[&self.table(name)]).await?.get::<_, i64>(0) as u64;
        }
        Ok(rows)
    }
}

/// Stores every row in `sink`, and tells `on_batch` how many were stored and which skipped. Returns the
/// time from which the stream must be read.
pub async fn read(
    database: &Database,
    sink: &dyn Sink,
    mut on_batch: impl FnMut(u64, Vec<String>),
) -> Result<Micros> {
    let (mut client, began, mut latest) =
        (database.connect().await?, Micros::now(), Micros::default());
    let has_records = database.has_table(&client, "record").await?;
    let snapshot = client
        .build_transaction()
        .isolation_level(IsolationLevel::RepeatableRead)
        .read_only(true)
        .start()
        .await?;
    snapshot
        .batch_execute(
            "SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0",
        )
        .await?;
    for (statement, parse) in statements(database, has_records) {
        let rows = snapshot
            .query_raw(&statement, [""; 0])
            .await
            .with_context(|| format!("could not read {}", database.name))?;
        let mut batches = pin!(rows.try_chunks(sink.batch_events()));
        while let Some(rows) = batches.try_next().await.map_err(|failure| failure.1)? {
            let mut decoded = Decoded::default();
            rows.iter().for_each(|row| decoded.add(parse(row)));
            for event in &decoded.events {
                if let Event::Record { record, .. } = event
                    && record.seen < began
                {
                    latest = latest.max(record.seen);
                }
            }
            let count = decoded.events.len() as u64;
            sink.commit(decoded.events).await?;
            on_batch(count, decoded.refused);
        }
    }
    // The AppView may itself be behind, and stores no cursor.
    Ok(if latest == Micros::default() { began } else { latest }.minus(MARGIN))
}
