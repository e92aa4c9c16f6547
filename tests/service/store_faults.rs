//! The real CQL server, cut off, stalled, or written to behind our back.

use std::time::Duration;

use futures_util::future::join_all;

use crate::support::{
    proxy::{Line, Proxy},
    *,
};

const BLOCKED: &str = "/v1/blocked?subject=did:web:b&by=did:web:a";
const UNRELATED: &str = "/v1/blocked?subject=did:web:x&by=did:web:y";

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a CQL server; use scripts/test"]
async fn a_store_that_is_down_gives_503_never_false_and_recovers_unaided() {
    let proxy = Proxy::to(&Site::cql().await).await;
    let scene = Scene::new(&proxy.site, V1, &["--max-staleness", "2s"]).await;
    scene.play([block("a", "b", "r1", 1)]).await;

    proxy.set(Line::Cut);
    eventually(async || {
        let (status, reply) = scene.call(Method::GET, BLOCKED, None).await;
        assert_ne!(reply["blocked"], false);
        (status == 503).then_some(())
    })
    .await;
    let cursor = scene.stream.extend([block("a", "c", "r2", 2)]);
    // Once the gate may be stale, even its noes are withheld.
    scene.until(|status| status["ready"] == false).await;
    for (method, path) in [
        (Method::GET, UNRELATED),
        (Method::GET, "/readyz"),
        (Method::PUT, "/v1/mutes?actor=did:web:a&subject=did:web:b"),
    ] {
        let reply = scene.request(method, path).send().await.unwrap();
        assert!(reply.status() == 503 && reply.headers().contains_key("retry-after"), "{path}");
    }

    proxy.set(Line::Open);
    scene.reached(cursor).await;
    assert_eq!(
        [scene.flags("a", "b").await, scene.flags("a", "c").await],
        ["blocking", "blocking"]
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a CQL server; use scripts/test"]
async fn a_failed_scan_page_is_read_again() {
    let site = Site::cql().await;
    let subjects: Vec<_> = (0..300).map(|number| did(&format!("s{number}"))).collect();
    assert!(
        site.import(as_lines(subjects.iter().map(|subject| block(subject, "a", "r1", 1))), &[])
            .await
            .0
    );
    let proxy = Proxy::to(&site).await;
    let instance = proxy.site.serve(&[]).await;

    // A stall can also catch a query that comes before the scan. Then the scan never waits.
    let is_scanning = || instance.process.log().contains("scanning the store");
    let stall_a_rebuild = async || {
        proxy.set(Line::Stalled);
        let mend = async {
            let scanning = instance.process.logged("scanning the store");
            if tokio::time::timeout(Duration::from_secs(8), scanning).await.is_ok() {
                proxy.set(Line::Cut);
                instance.process.logged("a query failed").await;
            }
            proxy.set(Line::Open);
        };
        tokio::join!(instance.rebuild(), mend);
        is_scanning().then_some(())
    };
    eventually(stall_a_rebuild).await;
    assert_eq!(instance.status().await["filter"]["sealedKeys"], 300);
    let reply = instance.check(json!({"actor": did("a"), "others": subjects})).await;
    assert_eq!(reply["matches"].as_array().unwrap().len(), 300);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a CQL server; use scripts/test"]
async fn lookups_beyond_the_limit_are_shed() {
    let proxy = Proxy::to(&Site::cql().await).await;
    let instance = proxy.site.serve(&["--no-gate", "--max-store-reads", "2"]).await;
    proxy.set(Line::Stalled);
    let mend = async {
        instance.until(|status| status["lookups"]["shed"].as_u64() >= Some(5)).await;
        proxy.set(Line::Open);
    };
    let (replies, ()) =
        tokio::join!(join_all((0..10).map(|_| instance.call(Method::GET, UNRELATED, None))), mend);
    assert!(
        replies
            .iter()
            .filter(|(status, reply)| *status == 503
                && reply["message"].to_string().contains("too many"))
            .count()
            >= 5
    );
    assert_eq!(instance.get(UNRELATED).await, json!({"blocked": false}));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a CQL server; use scripts/test"]
async fn rows_written_behind_our_back_are_found_by_the_audit() {
    let site = Site::cql().await;
    let instance = site.serve(&[]).await;
    let bucket = bucket("b");
    let insert = format!(
        "INSERT INTO edges (kind, source, bucket, target, rkey) VALUES ('block', 'did:web:a', {bucket}, 'did:web:b', 'r1')"
    );
    site.session().await.query_unpaged(insert, ()).await.unwrap();

    eventually(async || (instance.get(BLOCKED).await["blocked"] == true).then_some(())).await;
    let status =
        instance.until(|status| status["ready"] == true && status["filter"]["keys"] == 1).await;
    assert_eq!(status["lookups"]["auditMisses"], 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a CQL server; use scripts/test"]
async fn rows_that_a_server_crash_lost_are_redone_from_the_log() {
    let site = Site::cql().await;
    assert!(site.import(as_lines([block("a", "b", "r1", 1)]), &[]).await.0);
    site.truncate(&["edges", "records", "log_head"]).await;
    let instance = site.serve(&[]).await;
    let reply =
        instance.check(json!({"actor": did("a"), "others": [did("b")], "minPosition": 1})).await;
    assert_eq!(set_flags(&reply["matches"][0]), "blocking");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a CQL server; use scripts/test"]
async fn a_schema_that_is_too_old_or_too_new_is_refused_with_the_remedy() {
    let absent = Site::on(Some(format!("scylla://{}/never_migrated", cql_server())));
    let (succeeded, output) = run(absent.command("serve", &["--listen", "127.0.0.1:0"])).await;
    assert!(!succeeded && output.contains("run `blocksieve migrate"), "{output}");

    let site = Site::cql().await;
    site.session()
        .await
        .query_unpaged("INSERT INTO migrations (version) VALUES (99)", ())
        .await
        .unwrap();
    let (succeeded, output) = run(site.command("serve", &["--listen", "127.0.0.1:0"])).await;
    assert!(!succeeded && output.contains("upgrade blocksieve"), "{output}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a CQL server; use scripts/test"]
async fn a_block_that_moved_to_a_list_ahead_of_the_gate_is_found() {
    let (site, uri) = (Site::cql().await, list_uri("o", "l"));
    let events =
        [block("a", "b", "r1", 1), list("o", "l", "modlist", 1), item("o", &uri, "b", "i", 1)];
    assert!(site.import(as_lines(events), &[]).await.0);
    site.serve(&[]).await.stop().await;
    let (session, head) = (site.session().await, "SELECT JSON * FROM log_head");
    let rows = session.query_unpaged(head, ()).await.unwrap().into_rows_result().unwrap();
    let (old_head,): (String,) = rows.single_row().unwrap();
    // As a reader finds an entry whose rows are written, before its writer has moved the head.
    let moved = [subscribe("a", &uri, "s", 2), delete("a", "block", "r1", 2)];
    assert!(site.import(as_lines(moved), &[]).await.0);
    session.query_unpaged("INSERT INTO log_head JSON ?", (&old_head,)).await.unwrap();

    let instance = site.serve(&["--audit-rate", "0"]).await;
    // The first stood at the reply's position, and the second has come since.
    assert_eq!(instance.flags("a", "b").await, "blocking blockingByList");
    assert_eq!(instance.status().await["filter"]["subscriptions"], 0, "the gate has caught up");
}

fn bucket(account: &str) -> u32 {
    did(account).bytes().map(u32::from).sum::<u32>() % 16
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a CQL server; use scripts/test"]
async fn a_stalled_store_is_not_sent_what_the_gate_would_dismiss() {
    let proxy = Proxy::to(&Site::cql().await).await;
    let instance = proxy.site.serve(&["--max-staleness", "1s"]).await;

    proxy.set(Line::Stalled);
    instance.until(|status| status["ready"] == false).await;
    let replies = join_all((0..20).map(|_| instance.call(Method::GET, UNRELATED, None))).await;
    assert!(replies.iter().all(|(status, _)| *status == 503));
    proxy.set(Line::Open);

    let instance = instance.ready().await;
    assert_eq!(instance.status().await["lookups"]["storeReads"], 0);
}
