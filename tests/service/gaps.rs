//! Each kind of bad cursor is noticed, kept and shown.

use blocksieve::unstable::graph::Micros;
use ipld_core::ipld;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

const HOUR: i64 = 3_600_000_000;
const REWIND: u64 = 300_000_000;

fn at(mut event: Value, time: i64) -> Value {
    event["time_us"] = json!(time);
    event
}

fn identity_frame(seq: u64, time: i64) -> Vec<u8> {
    frame("#identity", ipld!({"seq": seq, "did": did("a"), "time": Micros(time).to_string()}))
}

async fn expect_gap(instance: &Instance, cause: &str) {
    let status = instance.until(|status| status["sources"][0]["gaps"] != 0).await;
    let gaps = status["sources"][0]["gapDetails"].as_array().unwrap();
    assert!(gaps.len() == 1 && gaps[0]["cause"].as_str().unwrap().contains(cause), "{gaps:?}");
    let metrics =
        instance.request(Method::GET, "/metrics").send().await.unwrap().text().await.unwrap();
    assert!(
        metrics
            .lines()
            .any(|line| line.starts_with("blocksieve_source_gaps{") && line.ends_with(" 1.0")),
        "{metrics}"
    );
}

#[tokio::test]
async fn v1_starts_later_than_asked_and_the_gap_outlives_a_restart() {
    let (site, host) = (Site::embedded().await, Host::new(V1).await);
    let instance = site.serve(&["--stream", &host.url]).await;
    instance
        .reached(
            host.accept().await.send_v1(at(block("a", "b", "r1", 1), now().0 - 48 * HOUR)).await,
        )
        .await;
    let mut connection = host.accept().await;
    connection.send_v1(at(block("a", "c", "r2", 2), now().0 - 24 * HOUR)).await;
    expect_gap(&instance, "older").await;
    assert!(
        instance
            .process
            .logged("events may have been missed")
            .await
            .contains("blocksieve backfill")
    );
    drop(instance);
    expect_gap(&site.serve(&["--stream", &host.url]).await, "older").await;
}

#[tokio::test]
async fn v1_is_given_a_future_cursor() {
    let (site, host) = (Site::embedded().await, Host::new(V1).await);
    let instance =
        site.serve(&["--stream", &host.url, "--cursor", &(now().0 + HOUR).to_string()]).await;
    instance.reached(host.accept().await.send_v1(block("a", "b", "r1", 1)).await).await;
    expect_gap(&instance, "ahead").await;
}

#[tokio::test]
async fn a_cursor_in_milliseconds_is_refused() {
    let (succeeded, output) =
        run(Site::embedded().await.command("serve", &["--cursor", "1766674800000"])).await;
    assert!(!succeeded && output.contains("milliseconds"), "{output}");
}

#[tokio::test]
async fn v2_refuses_an_old_cursor_and_is_asked_again_by_time() {
    let (site, host) = (Site::embedded().await, Host::new(V2).await);
    let instance = site.serve(&["--stream", &host.url, "--cursor", "7"]).await;
    let mut refused = host.accept_tcp().await;
    assert!(refused.read(&mut [0; 4096]).await.unwrap() > 0);
    refused
        .write_all(
            b"HTTP/1.1 400 Bad Request\r\ncontent-length: 24\r\n\r\n{\"error\":\"CursorTooOld\"}",
        )
        .await
        .unwrap();
    drop(refused);

    let mut connection = host.accept().await;
    assert_eq!(connection.cursor(), Some(1_000_000_000_000_000));
    let info =
        json!({"$type": "network.bsky.jetstream.subscribeEvents#info", "name": "OutdatedCursor"});
    connection.send(json!({"$type": "message", "payload": info}).to_string()).await;
    connection.send(as_v2(&block("a", "b", "r1", 1), 900).to_string()).await;
    instance.reached(900).await;
    expect_gap(&instance, "older").await;
}

#[tokio::test]
async fn v2_jumps_harmlessly_but_a_reset_host_is_a_gap() {
    let (site, host, time) = (Site::embedded().await, Host::new(V2).await, now().0);
    let instance = site.serve(&["--stream", &host.url]).await;
    let mut connection = host.accept().await;
    for seq in [10, 5_000_000] {
        connection.send(as_v2(&at(block("a", "b", "r1", 1), time), seq).to_string()).await;
    }
    assert_eq!(instance.reached(5_000_000).await["sources"][0]["gaps"], 0);
    drop(connection);

    host.accept().await.send(as_v2(&block("a", "c", "r2", 2), 3).to_string()).await;
    let mut connection = host.accept().await;
    assert_eq!(connection.cursor(), Some(time as u64 - REWIND));
    connection.send(as_v2(&block("a", "d", "r3", 3), 2).to_string()).await;
    instance.reached(2).await;
    expect_gap(&instance, "ahead").await;
}

/// With nobody to ask, the stream brings the replacements, and these fell in the gap.
#[tokio::test]
async fn a_resync_across_a_gap_removes_nothing() {
    let (site, host) = (Site::embedded().await, Host::new(V2).await);
    let instance = site.serve(&["--stream", &host.url, "--resync-grace", "3s"]).await;
    let mut connection = host.accept().await;
    for (event, seq) in [(block("a", "b", "r1", 1), 5_000_000), (sync("a", 9), 5_000_001)] {
        connection.send(as_v2(&at(event, now().0), seq).to_string()).await;
    }
    instance.until(|status| status["sources"][0]["pendingResyncs"] == 1).await;
    drop(connection);

    host.accept().await.send(as_v2(&block("c", "d", "r2", 2), 3).to_string()).await;
    let mut connection = host.accept().await;
    for seq in 2..32 {
        connection.send(as_v2(&at(block("c", "d", "r2", 2), now().0), seq).to_string()).await;
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    }
    expect_gap(&instance, "ahead").await;
    assert_eq!(instance.flags("a", "b").await, "blocking", "the block was swept");
}

#[tokio::test]
async fn a_pds_says_that_the_cursor_is_bad() {
    for (message, cause) in [
        (frame("#info", ipld!({"name": "OutdatedCursor"})), "older"),
        (frame("error", ipld!({"error": "FutureCursor"})), "ahead"),
    ] {
        let (site, host) = (Site::embedded().await, Host::new(FIREHOSE).await);
        let instance = site.serve(&["--stream", &host.url, "--cursor", "50"]).await;
        host.accept().await.send(message).await;
        expect_gap(&instance, cause).await;
        assert_eq!(host.accept().await.cursor(), Some(if cause == "ahead" { 0 } else { 50 }));
    }
}

#[tokio::test]
async fn a_relay_silently_skips_days() {
    let (site, host) = (Site::embedded().await, Host::new(FIREHOSE).await);
    let instance = site.serve(&["--stream", &host.url]).await;
    host.accept().await.send(identity_frame(10, now().0 - 100 * HOUR)).await;
    instance.reached(10).await;
    host.accept().await.send(identity_frame(9_000, now().0 - 72 * HOUR)).await;
    expect_gap(&instance, "older").await;
}

#[tokio::test]
async fn a_new_host_is_asked_by_time_and_must_reach_back_far_enough() {
    let (site, time) = (Site::embedded().await, now().0 - HOUR);
    let scene = Scene::new(&site, V2, &[]).await;
    scene.play([at(block("a", "b", "r1", 1), time)]).await;
    drop(scene);

    for (first_event, gaps) in [(time - 1, 0), (time + HOUR / 2, 1)] {
        let host = Host::new(V2).await;
        let instance = site.serve(&["--stream", &host.url]).await;
        let mut connection = host.accept().await;
        assert!(connection.cursor().unwrap().abs_diff(time as u64 - REWIND) <= 1);
        connection.send(as_v2(&at(block("a", "b", "r1", 1), first_event), 77).to_string()).await;
        assert_eq!(instance.reached(77).await["sources"][0]["gaps"], gaps);
    }
}

#[tokio::test]
async fn one_v1_event_from_the_future_does_not_hold_the_cursor_there() {
    let (site, host) = (Site::embedded().await, Host::new(V1).await);
    let instance = site.serve(&["--stream", &host.url]).await;
    let mut connection = host.accept().await;
    connection.send_v1(at(block("a", "b", "r1", 1), now().0 + HOUR)).await;
    let cursor = connection.send_v1(at(block("a", "c", "r2", 2), now().0)).await;
    assert_eq!(instance.reached(cursor).await["sources"][0]["gaps"], 0);
}
