//! Scans past many removed rows. Cassandra fails a page that meets 100,000 of them.

use futures_util::{StreamExt, stream};
use scylla::client::session::Session;

use crate::support::*;

/// More than a page, so that a scan meets the tombstones in the middle of its range.
const LIVE: usize = 5500;
/// Each of two partitions gets this many, as one of a million-record account's sixteen does.
const REMOVED: usize = 62_500;

/// A table, what selects an author's first bucket in it, and a removal of rows from that.
const TABLES: [(&str, &str, &str); 2] = [
    ("records", "author = ? AND bucket = 0", "collection = 'block' AND rkey IN ?"),
    ("edges", "kind = 'block' AND source = ? AND bucket = 0", "target = 'gone' AND rkey IN ?"),
];

/// By the rule of docs/storage.md.
fn is_in_first_bucket(text: &str) -> bool {
    text.bytes().map(usize::from).sum::<usize>() % 16 == 0
}

/// Five authors whose partitions come first in a table, in that order.
fn neighbours(session: &Session, table: &str) -> Vec<String> {
    let (cluster, keyspace) = (session.get_cluster_state(), session.get_keyspace().unwrap());
    let mut authors = Vec::from_iter((0..5000).map(|n| format!("{table}{n}")));
    authors.sort_by_cached_key(|author| match table {
        "records" => cluster.compute_token(&keyspace, table, &(did(author), 0i8)).unwrap(),
        _ => cluster.compute_token(&keyspace, table, &("block", did(author), 0i8)).unwrap(),
    });
    authors.truncate(5);
    authors
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a CQL server; use scripts/test"]
async fn scans_pass_the_rows_of_swept_accounts_on_cql() {
    let site = Site::cql().await;
    let session = site.session().await;
    let names = || (0..).map(|n| format!("n{n}"));
    let subjects = names().filter(|name| is_in_first_bucket(&did(name)));
    let rows = Vec::from_iter(subjects.zip(names().filter(|n| is_in_first_bucket(n))).take(LIVE));
    let authors = TABLES.map(|(table, ..)| neighbours(&session, table));
    let live = authors.iter().flat_map(|five| [(&five[0], LIVE), (&five[2], 1), (&five[4], 1)]);
    let blocks = live.clone().flat_map(|(author, count)| {
        rows[..count].iter().map(move |(subject, rkey)| block(author, subject, rkey, 1))
    });
    let (succeeded, output) = site.import(as_lines(blocks), &[]).await;
    assert!(succeeded, "{output}");
    let whole = site.exported(&[]).await;

    // Sweeping two million records would leave the same, and take minutes.
    let removed = Vec::from_iter(names().take(REMOVED));
    for ((table, partition, rows), five) in TABLES.iter().zip(&authors) {
        let removal = format!("DELETE FROM {table} WHERE {partition} AND {rows}");
        let mut removal = session.prepare(removal).await.unwrap();
        removal.set_is_idempotent(true);
        for author in [&five[1], &five[3]] {
            stream::iter(removed.chunks(100))
                .for_each_concurrent(4, async |rkeys| {
                    session.execute_unpaged(&removal, (did(author), rkeys)).await.unwrap();
                })
                .await;
        }
    }

    assert_eq!(site.exported(&[]).await, whole);
    let instance = site.serve(&[]).await;
    instance.rebuild().await;
    assert_eq!(instance.status().await["filter"]["keys"], 2 * (LIVE + 2));
    for (author, count) in live {
        assert_eq!(instance.flags(author, &rows[count - 1].0).await, "blocking");
    }
}
