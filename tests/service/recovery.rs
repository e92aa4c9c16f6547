//! What follows when the real CQL server has lost rows, and what must not follow when it has not.
//! `scripts/chaos` also kills the server itself.

use rustix::process::Signal;

use crate::support::{
    proxy::{Line, Proxy},
    *,
};

const BLOCKED: &str = "/v1/blocked?subject=did:web:b&by=did:web:a";

/// Leaves the keyspace as a restart would: the log whole, the rows and the head gone, and a server
/// that is not the one on record.
async fn lose_rows(site: &Site) {
    site.truncate(&["log_head", "recovery", "edges", "records"]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a CQL server; use scripts/test"]
async fn a_reader_gives_503_until_the_writer_has_restored_lost_rows_and_keeps_its_gate() {
    let site = Site::cql().await;
    let (writer, elsewhere) = (Scene::new(&site, V1, &[]).await, Site::on(site.store.clone()));
    let cursor = writer.stream.extend([block("a", "b", "r1", 1)]);
    let reader =
        elsewhere.serve(&[&writer.stream.flags()[..], &["--audit-rate", "0"]].concat()).await;
    reader.reached(cursor).await;

    writer.process.signal(Signal::STOP);
    lose_rows(&site).await;
    eventually(async || {
        let (status, reply) = reader.call(Method::GET, BLOCKED, None).await;
        assert_ne!(reply["blocked"], false);
        (status == 200).then_some(())
    })
    .await;
    let log = reader.process.log();
    assert!(log.contains("now the writer") && !log.contains("set aside"), "{log}");
    assert_eq!(reader.status().await["filter"]["keys"], 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a CQL server; use scripts/test"]
async fn a_replica_that_starts_while_rows_are_missing_misses_none() {
    let site = Site::cql().await;
    let writer = Scene::new(&site, V1, &[]).await;
    writer.play([block("a", "b", "r1", 1)]).await;
    writer.process.signal(Signal::STOP);
    lose_rows(&site).await;
    let elsewhere = Site::on(site.store.clone());
    assert_eq!(elsewhere.serve(&["--audit-rate", "0"]).await.flags("a", "b").await, "blocking");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a CQL server; use scripts/test"]
async fn neither_a_start_nor_a_lost_connection_writes_old_entries_again() {
    let site = Site::cql().await;
    assert!(site.import(as_lines([block("a", "b", "r1", 1)]), &[]).await.0);
    // Any redo would bring this table's row back.
    site.truncate(&["blockers"]).await;
    let proxy = Proxy::to(&site).await;
    let scene = Scene::new(&proxy.site, V1, &[]).await;
    proxy.set(Line::Cut);
    scene.process.logged("cannot follow the change log").await;
    proxy.set(Line::Open);
    scene.play([block("a", "c", "r2", 2)]).await;
    assert_eq!(scene.get("/v1/blocks?subject=did:web:b").await["blocks"], json!([]));
}

#[cfg(debug_assertions)]
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a CQL server; use scripts/test"]
async fn a_writer_whose_clock_is_days_ahead_goes_by_the_stores() {
    let site = Site::cql().await;
    let mut serve = site.command("serve", &[]);
    serve.env("BLOCKSIEVE_CLOCK_SHIFT", (5 * 86_400).to_string());
    Instance::spawn(serve).await.ready().await.mute(Method::PUT, "a", "b").await;
    let rows = site.session().await.query_unpaged("SELECT writetime(scope) FROM edges", ()).await;
    let (written,): (i64,) = rows.unwrap().into_rows_result().unwrap().single_row().unwrap();
    assert!(written.abs_diff(now().0) < 3_600_000_000);
}
