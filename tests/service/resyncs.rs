//! A resync from {r1, r2} to {r2, r3} removes r1, and never lets r2 read as absent.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use ipld_core::{ipld, ipld::Ipld};
use reqwest::StatusCode;

use crate::support::{http::Upstream, *};

on_both_stores!(on_jetstream_v2_after_the_grace_period, on_a_firehose_after_a_refetch);

fn before() -> [Value; 2] {
    [block("a", "one", "r1", 1), block("a", "two", "r2", 2)]
}

fn after() -> [Value; 2] {
    [block("a", "two", "r2", 9), block("a", "three", "r3", 9)]
}

async fn blocked(instance: &Instance) -> Vec<u64> {
    let reply = instance
        .check(json!({"actor": did("a"), "others": [did("one"), did("two"), did("three")]}))
        .await;
    let numbers: Vec<_> = reply["matches"]
        .as_array()
        .unwrap()
        .iter()
        .map(|found| found["index"].as_u64().unwrap() + 1)
        .collect();
    assert!(numbers.contains(&2), "the surviving block reads as absent");
    numbers
}

async fn on_jetstream_v2_after_the_grace_period(site: Site) {
    let scene = Scene::new(&site, V2, &[]).await;
    let replayed = before().map(timed);
    scene.play(replayed.clone()).await;
    scene.play([sync("a", 9)]).await;
    scene.until(|status| status["sources"][0]["pendingResyncs"] == 1).await;
    assert_eq!(blocked(&scene).await, [1, 2]);
    scene.play(after()).await;
    assert_eq!(blocked(&scene).await, [1, 2, 3]);

    // The pending sweep survives a restart.
    let Scene { instance, stream } = scene;
    instance.stop().await;
    let instance = site.serve(&[&stream.flags()[..], &["--resync-grace", "500ms"]].concat()).await;
    eventually(async || (blocked(&instance).await == [2, 3]).then_some(())).await;
    instance
        .reached(stream.extend(replayed.into_iter().chain([sync("a", 9)]).chain(after())))
        .await;
    eventually(async || (blocked(&instance).await == [2, 3]).then_some(())).await;
}

async fn on_a_firehose_after_a_refetch(site: Site) {
    let (stream, is_served, repo) = (
        Replay::new(FIREHOSE).await,
        Arc::new(AtomicBool::new(false)),
        car("a", 9, &after()).await,
    );
    let (serves, bytes) = (is_served.clone(), repo.clone());
    let pds = Upstream::new(Some(&stream), move |call| {
        assert_eq!(call.query["did"], did("a"));
        // At first the download is cut short, which must not pass for a smaller repository.
        (
            StatusCode::OK,
            bytes[..if serves.load(Relaxed) { bytes.len() } else { bytes.len() / 2 }].to_vec(),
        )
    })
    .await;
    assert!(site.import(as_lines(before()), &[]).await.0);
    let instance = site.serve(&["--stream", &pds.socket(FIREHOSE), "--cursor", "0"]).await;
    let sync = ipld!({"seq": 1, "did": did("a"), "rev": rev(9), "time": now().to_string(), "blocks": Ipld::Bytes(repo)});
    stream.push(1, frame("#sync", sync));

    instance.process.logged("could not fetch").await;
    assert_eq!(blocked(&instance).await, [1, 2]);
    is_served.store(true, Relaxed);
    eventually(async || (blocked(&instance).await == [2, 3]).then_some(())).await;
    instance.until(|status| status["sources"][0]["pendingResyncs"] == 0).await;
}

#[tokio::test]
async fn from_a_car_or_a_captured_v2_stream() {
    for is_car in [true, false] {
        let site = Site::embedded().await;
        assert!(site.import(as_lines(before()), &[]).await.0);
        assert!(site.import("kind,actor,subject\nblock,did:web:a,did:web:one\n", &[]).await.0);
        let captured = [sync("a", 9)].into_iter().chain(after()).zip(1..);
        let captured: String =
            captured.map(|(event, seq)| format!("{}\n", as_v2(&event, seq))).collect();
        let file = if is_car { car("a", 9, &after()).await } else { captured.into() };
        assert!(site.import(file, &[]).await.0);
        assert_eq!(blocked(&site.serve(&[]).await).await, [2, 3]);
    }
}

#[tokio::test]
async fn an_import_finishes_no_resync_but_its_own() {
    let site = Site::embedded().await;
    assert!(site.import(as_lines(before()), &[]).await.0);
    let instance = site.serve(&[]).await;
    // What an import leaves that is killed between a resync and its replacements.
    let resync = json!({"did": did("a"), "replacement": {"file": rev(9)}});
    instance.ok(Method::POST, "/v1/admin/events", Some(json!([{"begin": resync}]))).await;
    let another = format!("{}\n", as_v2(&sync("other", 9), 1));
    assert!(site.import(another, &["--server", &instance.url]).await.0);
    assert_eq!(blocked(&instance).await, [1, 2]);
}
