//! `Sieve`, as another Rust program uses it.

use std::time::Duration;

use blocksieve::{Ask, Builder, Caveats, ErrorKind, Flags, Match, ScyllaOptions, Sieve};

use crate::support::*;

on_both_stores!(a_sieve_follows_a_stream);

fn builder(site: &Site) -> Builder {
    let builder = Sieve::builder().data_dir(site.path());
    let Some(url) = &site.store else { return builder };
    let mut store = ScyllaOptions::new(url).unwrap();
    store.timeout = Duration::from_secs(20);
    builder.store(store)
}

async fn a_sieve_follows_a_stream(site: Site) {
    let stream = Replay::new(V1).await;
    assert!(run(site.command("backfill", &["--declare-complete"])).await.0);
    stream.extend([block("b", "a", "r", 1)]);
    let sieve = builder(&site).stream(&stream.url).cursor(0).open().await.unwrap();
    let page = ["did:web:c", "at://did:web:b/app.bsky.feed.post/1", "b"];
    let clone = sieve.clone();
    clone.ready().await.unwrap();
    let checked = clone.check("did:web:a", &page, Flags::BLOCKS).await.unwrap();
    assert_eq!(checked.matches, [(1, Match::Related(Flags::BLOCKED_BY)), (2, Match::Invalid)]);

    let kind = async |viewer, ask: Ask| clone.check(viewer, &page, ask).await.unwrap_err().kind();
    assert_eq!(kind("a", Flags::BLOCKS.into()).await, ErrorKind::InvalidInput);
    assert_eq!(
        kind("did:web:a", Flags::ALL.into()).await,
        ErrorKind::Incomplete(Caveats::NO_MUTES)
    );
    let too_soon = Ask::from(Flags::BLOCKS).min_position(checked.position + 1000);
    assert_eq!(kind("did:web:a", too_soon).await, ErrorKind::Unavailable);
    sieve.close().await.unwrap();
    assert_eq!(kind("did:web:a", Flags::BLOCKS.into()).await, ErrorKind::Stopped);
    assert_eq!(clone.ready().await.unwrap_err().kind(), ErrorKind::Stopped);
}

#[tokio::test(flavor = "multi_thread")]
async fn ready_fails_with_the_cause_once_a_task_has_died() {
    let site = Site::embedded().await;
    let archive = http::Upstream::new(None, |call| match call.method.as_str() {
        "planSnapshot" => Ok(axum::Json(json!({"sealedTipSeq": 9, "plannedThroughSeq": 9, "segments": [{"name": "s", "mode": "segment"}]}))),
        _ => Err((reqwest::StatusCode::FORBIDDEN, "the key has expired")),
    })
    .await;
    let sieve = builder(&site).stream(archive.socket(V2)).backfill(true).open().await.unwrap();
    let error = sieve.ready().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Stopped);
    assert!(error.to_string().contains("the key has expired"), "{error}");
    assert!(sieve.close().await.is_err());
}

#[tokio::test]
async fn a_wrong_setting_is_told_from_an_outage() {
    let site = Site::embedded().await;
    let nowhere = ScyllaOptions::new("scylla://127.0.0.1:1/blocks").unwrap();
    for (builder, kind) in [
        (builder(&site).stream("https://127.0.0.1:1"), ErrorKind::InvalidInput),
        (builder(&site).backfill(true), ErrorKind::InvalidInput),
        (builder(&site).false_positive_rate(0.0), ErrorKind::InvalidInput),
        (builder(&site).store(nowhere), ErrorKind::Unavailable),
    ] {
        assert_eq!(builder.open().await.err().unwrap().kind(), kind);
    }
}
