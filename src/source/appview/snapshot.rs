//! Reads the graph's tables as of one moment.

use std::pin::pin;

use anyhow::{Result, bail};
use futures_util::TryStreamExt;
use serde::Deserialize;
use tokio_postgres::{IsolationLevel, Row, error::SqlState, types::Type};

use super::{Database, key_of, lag::NewestRows, standing};
use crate::{
    graph::{About, Body, Collection, Event, Micros, MuteScope, Record, Rev},
    source::{Sink, wire::Decoded},
};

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
    standing(text(row, 0), row.try_get(1)?, Micros::now())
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
                r#"SELECT did, "upstreamStatus" FROM {actors} WHERE "upstreamStatus" IS NOT NULL"#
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
            rows += client
                .query_typed_one(guess, &[(&self.table(name), Type::TEXT)])
                .await?
                .get::<_, i64>(0) as u64;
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
    let (mut client, mut newest) = (database.connect().await?, NewestRows::new(Micros::now()));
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
        let failed = |error| in_words(database, error);
        let rows = snapshot
            .query_typed_raw(&statement, std::iter::empty::<(&str, Type)>())
            .await
            .map_err(failed)?;
        let mut batches = pin!(rows.try_chunks(sink.batch_events()));
        while let Some(rows) = batches.try_next().await.map_err(|failure| failed(failure.1))? {
            let mut decoded = Decoded::default();
            rows.iter().for_each(|row| decoded.add(parse(row)));
            decoded.events.iter().for_each(|event| newest.hear(event));
            let count = decoded.events.len() as u64;
            sink.commit(decoded.events).await?;
            on_batch(count, decoded.refused);
        }
    }
    Ok(newest.indexed_until())
}

fn in_words(database: &Database, error: tokio_postgres::Error) -> anyhow::Error {
    // A read-only snapshot has no other way to fail to serialize.
    let advice = if error.code() == Some(&SqlState::T_R_SERIALIZATION_FAILURE) {
        ". It is a standby, which cancels long reads: import from the primary, or set max_standby_streaming_delay = -1 there until the import has ended"
    } else {
        ""
    };
    anyhow::anyhow!("could not read {}: {:#}{advice}", database.name, anyhow::Error::from(error))
}
