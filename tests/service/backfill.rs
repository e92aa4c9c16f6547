//! Backfills from an archive and from a PDS.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use axum::{Json, response::IntoResponse};
use blocksieve::unstable::graph::Rev;
use reqwest::StatusCode;

use crate::support::{http::Upstream, *};

on_both_stores!(an_archive_backfill_is_killed_resumed_and_handed_over);

async fn an_archive_backfill_is_killed_resumed_and_handed_over(site: Site) {
    let first = archive_segment(&[
        archive_block(&[(1, block("a", "unblocked", "r1", 1)), (2, block("a", "b", "r2", 2))]),
        archive_block(&[]),
        archive_block(&[
            (3, block("c", "swept", "r1", 1)),
            (4, put("c", "follow", "r1", 1, json!({}))),
        ]),
    ]);
    let second = archive_block(&[(5, sync("c", 5)), (6, block("c", "d", "r2", 5))]);
    let stream = Replay::new(V2).await;
    // After the sealed tip, and before the serving instance connects.
    stream.push(7, as_v2(&block("e", "f", "r1", 1), 7).to_string());

    let (is_limiting, calls) = (Arc::new(AtomicBool::new(true)), Arc::new(Mutex::new(Vec::new())));
    let (limits, log) = (is_limiting.clone(), calls.clone());
    let archive = Upstream::new(Some(&stream), move |call| {
        log.lock().unwrap().push(call.method.clone());
        let plan = |through: u64, segments| {
            Json(json!({"sealedTipSeq": 6, "plannedThroughSeq": through, "segments": segments}))
        };
        match (&*call.method, call.body["afterSeq"].as_u64()) {
            _ if call.authorization != "Bearer key" => {
                (StatusCode::UNAUTHORIZED, "bad key").into_response()
            }
            ("planSnapshot", Some(0)) => {
                plan(4, json!([{"name": "one", "mode": "segment"}])).into_response()
            }
            ("planSnapshot", Some(4)) => plan(
                6,
                json!([{"name": "two", "mode": "blocks", "blocks": [{"first": 3, "last": 3}]}]),
            )
            .into_response(),
            ("getSegment", _) => first.clone().into_response(),
            ("getBlock", _) if limits.load(Relaxed) => {
                (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response()
            }
            ("getBlock", _) if call.query["blockIndex"] == "3" => second.clone().into_response(),
            _ => StatusCode::BAD_REQUEST.into_response(),
        }
    })
    .await;

    // The unblock arrives before the archive's copy of the block.
    let instance = site.serve(&["--stream", &archive.socket(V2), "--cursor", "8"]).await;
    instance.reached(stream.extend([delete("a", "block", "r1", 3)])).await;
    let through = if site.store.is_some() { vec![] } else { vec!["--server", &*instance.url] };
    let backfill = |key| {
        site.command(
            "backfill",
            &[&["--jetstream", &archive.url, "--api-key", key], &through[..]].concat(),
        )
    };
    let (succeeded, output) = run(backfill("wrong")).await;
    assert!(!succeeded && output.contains("401"), "{output}");

    let killed = Process::spawn(backfill("key"));
    killed.logged("limiting our rate").await;
    let has_first_segment = |notes: Value| notes.to_string().contains(r#","4"]"#).then_some(());
    eventually(async || has_first_segment(instance.get("/v1/admin/notes").await)).await;
    drop(killed);
    assert_eq!(instance.status().await["coverage"]["backfilled"], false);

    is_limiting.store(false, Relaxed);
    let (succeeded, output) = run(backfill("key")).await;
    assert!(succeeded, "{output}");
    instance.until(|status| status["coverage"]["backfilled"] == true).await;
    assert_eq!(calls.lock().unwrap().iter().filter(|method| *method == "getSegment").count(), 1);
    for (actor, other, expected) in [
        ("a", "unblocked", ""),
        ("a", "b", "blocking"),
        ("c", "swept", ""),
        ("c", "d", "blocking"),
        ("e", "f", "blocking"),
    ] {
        assert_eq!(instance.flags(actor, other).await, expected, "{actor} and {other}");
    }

    // Where no stream has run yet, it starts where the backfill stopped.
    let fresh = Site::embedded().await;
    assert!(
        run(fresh.command("backfill", &["--jetstream", &archive.url, "--api-key", "key"])).await.0
    );
    let last = stream.extend([block("g", "h", "r1", 1)]);
    let instance = fresh.serve(&["--stream", &archive.socket(V2)]).await;
    instance.reached(last).await;
    assert_eq!(instance.flags("g", "h").await, "blocking");
}

#[tokio::test]
async fn a_pds_counts_as_backfilled_only_when_every_repository_loaded() {
    let cars = [
        car("a", 1, &[block("a", "x", "r1", 1)]).await,
        car("b", 1, &[block("b", "x", "r1", 1)]).await,
    ];
    let is_broken = Arc::new(AtomicBool::new(true));
    let breaks = is_broken.clone();
    let pds = Upstream::new(None, move |call| {
        match (call.query.get("did").map(String::as_str), call.query.get("cursor")) {
            (None, None) => Json(
                json!({"cursor": "next", "repos": [{"did": did("b")}, {"did": did("asleep")}]}),
            )
            .into_response(),
            (None, _) => Json(json!({"repos": [{"did": did("a")}]})).into_response(),
            (Some("did:web:a"), _) => cars[0].clone().into_response(),
            // Another account's repository.
            (Some("did:web:b"), _) => {
                cars[usize::from(!breaks.load(Relaxed))].clone().into_response()
            }
            _ => {
                (StatusCode::BAD_REQUEST, Json(json!({"error": "RepoDeactivated"}))).into_response()
            }
        }
    })
    .await;
    let site = Site::embedded().await;
    let instance = site.serve(&[]).await;
    let backfill = async |more: &[&str]| {
        run(site
            .command("backfill", &[&["--pds", &pds.url, "--server", &instance.url], more].concat()))
        .await
    };

    assert!(backfill(&["did:web:a"]).await.0);
    assert_eq!(instance.flags("a", "x").await, "blocking");
    let (succeeded, output) = backfill(&[]).await;
    assert!(!succeeded && output.contains("1 repositories could not be loaded"), "{output}");
    assert_eq!(instance.status().await["coverage"]["backfilled"], false);

    is_broken.store(false, Relaxed);
    assert!(backfill(&[]).await.0);
    assert_eq!(instance.flags("b", "x").await, "blocking");
    assert_eq!(instance.status().await["coverage"]["backfilled"], true);
}

#[tokio::test]
async fn a_repository_that_is_served_brings_its_account_back() {
    let uri = list_uri("o", "l");
    let owned = [list("o", "l", "modlist", 1), item("o", &uri, "b", "i", 1)];
    let repo = car("o", 1, &owned).await;
    let pds = Upstream::new(None, move |_| repo.clone()).await;
    for status in ["deactivated", "deleted"] {
        let site = Site::embedded().await;
        let events = owned.iter().cloned().chain([subscribe("a", &uri, "s", 1)]);
        assert!(site.import(as_lines(events), &[]).await.0);
        assert!(site.import(as_lines([account("o", status)]), &[]).await.0);
        assert_eq!(site.serve(&[]).await.flags("a", "b").await, "");
        assert!(run(site.command("backfill", &["--pds", &pds.url, "did:web:o"])).await.0);
        assert_eq!(site.serve(&[]).await.flags("a", "b").await, "blockingByList", "{status}");
    }
}

#[tokio::test]
async fn the_first_commit_after_a_crawl_is_not_taken_for_a_whole_repository() {
    let site = Site::embedded().await;
    assert!(
        site.import(
            as_lines((0..50).map(|n| block("a", &format!("s{n}"), &format!("r{n}"), 1))),
            &[]
        )
        .await
        .0
    );
    let mut fresh = block("a", "new", "r", 1);
    fresh["commit"]["rev"] = Rev::at(now()).to_string().into();
    let segment =
        archive_segment(&[archive_block(&[(1, block("crawled", "b", "r", 1)), (2, fresh)])]);
    let stream = Replay::new(V2).await;
    let archive = Upstream::new(Some(&stream), move |call| match &*call.method { "planSnapshot" => Json(json!({"sealedTipSeq": 2, "plannedThroughSeq": 2, "segments": [{"name": "one", "mode": "segment"}]})).into_response(),
        _ => segment.clone().into_response(),
    }).await;
    let (succeeded, output) = run(site.command("backfill", &["--jetstream", &archive.url])).await;
    assert!(succeeded, "{output}");
    let blocks = site.serve(&[]).await.get("/v1/blocks?actor=did:web:a").await;
    assert_eq!(blocks["blocks"].as_array().unwrap().len(), 51);
}
