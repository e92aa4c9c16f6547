//! Hosts that crash, lag, resend and stall. `scripts/interop` meets most of these on the real ones.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use axum::{Json, response::IntoResponse};
use futures_util::StreamExt;
use ipld_core::{ipld, ipld::Ipld};
use reqwest::StatusCode;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::{http::Upstream, *};

on_both_stores!(
    a_newer_archive_removes_what_was_unblocked_meanwhile,
    an_account_that_was_not_served_is_fetched_on_its_return
);

async fn comes_to(instance: &Instance, (actor, other): (&str, &str), expected: &str) {
    eventually(async || (instance.flags(actor, other).await == expected).then_some(())).await;
}

fn a_list_that_blocks_b() -> [Value; 3] {
    let uri = list_uri("o", "l");
    [list("o", "l", "modlist", 1), item("o", &uri, "b", "i", 1), subscribe("a", &uri, "s", 1)]
}

/// An archive of one segment, with this socket.
async fn archive_of(rows: &[(u64, Value)], stream: &Replay) -> Upstream {
    let (segment, tip) = (archive_segment(&[archive_block(rows)]), rows.len());
    Upstream::new(Some(stream), move |call| match &*call.method {
        "getSegment" => segment.clone().into_response(),
        _ => Json(plan_of(tip)).into_response(),
    })
    .await
}

fn plan_of(tip: usize) -> Value {
    json!({"sealedTipSeq": tip, "plannedThroughSeq": tip, "segments": [{"name": "one", "mode": "segment"}]})
}

#[tokio::test]
async fn jetstream_gives_the_numbers_of_lost_events_to_new_ones() {
    let site = Site::embedded().await;
    let scene = Scene::new(&site, V2, &[]).await;
    scene.play((0..5).map(|number| block("a", "x", &format!("r{number}"), 1))).await;
    scene.stream.crash(2);
    scene.stream.extend([block("a", "b", "late", 2)]);
    comes_to(&scene, ("a", "b"), "blocking").await;
    assert_eq!(scene.status().await["sources"][0]["gaps"], 0);
}

#[tokio::test]
async fn a_stop_before_the_first_event_loses_nothing() {
    for path in [V1, V2] {
        let (site, stream) = (Site::embedded().await, Replay::new(path).await);
        let instance = site.serve(&["--stream", &stream.url]).await;
        instance.until(|status| status["sources"][0]["connected"] == true).await;
        drop(instance);
        stream.extend([block("a", "b", "r1", 1)]);
        comes_to(&site.serve(&["--stream", &stream.url]).await, ("a", "b"), "blocking").await;
    }
}

#[tokio::test]
async fn a_moved_accounts_sync_is_newer_than_the_repository_that_is_served() {
    let (site, stream) = (Site::embedded().await, Replay::new(FIREHOSE).await);
    let repo = car("a", 1, &[block("a", "b", "r1", 1)]).await;
    stream.push(1, frame("#sync", ipld!({"seq": 1, "did": did("a"), "rev": rev(9), "time": now().to_string(), "blocks": Ipld::Bytes(repo.clone())})));
    let pds = Upstream::new(Some(&stream), move |_| repo.clone()).await;
    comes_to(
        &site.serve(&["--stream", &pds.socket(FIREHOSE), "--cursor", "0"]).await,
        ("a", "b"),
        "blocking",
    )
    .await;
}

#[tokio::test]
async fn tap_resends_statuses_in_any_order_and_starts_its_numbers_again() {
    let (site, host) = (Site::embedded().await, Host::new(TAP).await);
    assert!(site.import(as_lines(a_list_that_blocks_b()), &[]).await.0);
    for (statuses, expected) in [
        (&[(8, "active"), (7, "deactivated")][..], "blockingByList"),
        (&[(7, "deactivated")], "blockingByList"),
        (&[(10, "deactivated"), (9, "active")], ""),
        (&[(1, "active")], "blockingByList"),
    ] {
        let (instance, mut connection) =
            (site.serve(&["--stream", &host.url]).await, host.accept().await);
        for &(id, status) in statuses {
            connection.send(as_tap(&account("o", status), id).to_string()).await;
            assert!(connection.socket.next().await.unwrap().unwrap().is_text());
        }
        assert_eq!(instance.flags("a", "b").await, expected, "{statuses:?}");
    }
}

#[tokio::test]
async fn a_deletion_takes_a_block_that_jetstream_saw_late() {
    let site = Site::embedded().await;
    let (scene, deletion) = (Scene::new(&site, V2, &[]).await, account("a", "deleted"));
    scene.play([block("a", "b", "r1", 1), deletion]).await;
    assert_eq!(scene.flags("a", "b").await, "");
}

#[cfg(debug_assertions)]
#[tokio::test]
async fn a_reactivation_counts_though_our_clock_is_30_hours_behind() {
    let (site, stream) = (Site::embedded().await, Replay::new(V1).await);
    let events = a_list_that_blocks_b().into_iter().chain([account("o", "deactivated")]);
    site.serve(&stream.flags()).await.reached(stream.extend(events)).await;
    let mut serve = site.command("serve", &stream.flags());
    serve.env("BLOCKSIEVE_CLOCK_SHIFT", (-30 * 3600).to_string());
    let instance = Instance::spawn(serve).await;
    instance.reached(stream.extend([account("o", "active")])).await;
    assert_eq!(instance.flags("a", "b").await, "blockingByList");
}

#[tokio::test]
async fn a_sync_whose_replacements_fell_into_a_gap_erases_nothing_and_is_named() {
    let (site, host) = (Site::embedded().await, Host::new(V2).await);
    let instance = site.serve(&["--stream", &host.url, "--resync-grace", "1s"]).await;
    let mut connection = host.accept().await;
    for (seq, event) in (1..).zip([block("a", "b", "r1", 1), sync("a", 2)]) {
        connection.send(as_v2(&event, seq).to_string()).await;
    }
    drop(connection);
    let mut connection = host.accept().await;
    let info =
        json!({"$type": "network.bsky.jetstream.subscribeEvents#info", "name": "OutdatedCursor"});
    connection.send(json!({"$type": "message", "payload": info}).to_string()).await;
    let mut later = block("x", "y", "r1", 3);
    later["time_us"] = json!(now().0 + 3_600_000_000);
    connection.send(as_v2(&later, 900).to_string()).await;

    eventually(async || {
        let reply = instance.get("/v1/explain?actor=did:web:b&other=did:web:a").await;
        assert!(
            reply["flags"]["blockedBy"] == true || reply["position"].as_u64() < Some(2),
            "{reply}"
        );
        let stuck = &reply["stuck"][0];
        (stuck["did"] == did("a") && stuck["reason"].to_string().contains("fetched again"))
            .then_some(())
    })
    .await;
}

async fn a_newer_archive_removes_what_was_unblocked_meanwhile(site: Site) {
    let before = [
        block("a", "b", "r1", 1),
        block("a", "c", "r2", 2),
        block("d", "b", "r1", 1),
        block("uncrawled", "b", "r1", 1),
    ];
    assert!(site.import(as_lines(before), &[]).await.0);
    let crawl = [block("a", "c", "r2", 5), put("d", "follow", "f", 5, json!({}))];
    let heard = [account("uncrawled", "active"), block("uncrawled", "c", "r2", 6)];
    let stream = Replay::new(V2).await;
    let archive =
        archive_of(&(1..).zip(crawl.into_iter().chain(heard)).collect::<Vec<_>>(), &stream).await;
    let (succeeded, output) = run(site.command("backfill", &["--jetstream", &archive.url])).await;
    assert!(succeeded, "{output}");
    let instance = site.serve(&[]).await;
    for (actor, other, expected) in
        [("a", "b", ""), ("a", "c", "blocking"), ("d", "b", ""), ("uncrawled", "b", "blocking")]
    {
        assert_eq!(instance.flags(actor, other).await, expected, "{actor} and {other}");
    }
}

async fn an_account_that_was_not_served_is_fetched_on_its_return(site: Site) {
    let (stream, is_back) = (Replay::new(FIREHOSE).await, Arc::new(AtomicBool::new(false)));
    let (repo, serves) = (car("a", 1, &[block("a", "b", "r1", 1)]).await, is_back.clone());
    let pds = Upstream::new(Some(&stream), move |call| match &*call.method {
        "listRepos" => Json(json!({"repos": [{"did": did("a")}]})).into_response(),
        _ if serves.load(Relaxed) => repo.clone().into_response(),
        _ => (StatusCode::BAD_REQUEST, Json(json!({"error": "RepoTakendown"}))).into_response(),
    })
    .await;
    let (succeeded, output) = run(site.command("backfill", &["--pds", &pds.url])).await;
    assert!(succeeded && output.contains("1 inactive accounts"), "{output}");
    is_back.store(true, Relaxed);
    // Before we first connect, which must not skip it.
    stream.push(
        1,
        frame(
            "#account",
            ipld!({"seq": 1, "did": did("a"), "active": true, "time": now().to_string()}),
        ),
    );
    comes_to(&site.serve(&["--stream", &pds.socket(FIREHOSE)]).await, ("a", "b"), "blocking").await;
}

#[tokio::test]
async fn an_account_that_jetstream_never_crawled_is_fetched_when_it_is_active() {
    let a = &http::plc("a");
    let repo = car(a, 1, &[block(a, "b", "r1", 1)]).await;
    let (site, pds) = (Site::embedded().await, Upstream::new(None, move |_| repo.clone()).await);
    let directory = pds.directory().await;
    let scene = Scene::new(&site, V2, &["--directory", &directory.url]).await;
    scene.play([account(a, "active")]).await;
    comes_to(&scene, (a, "b"), "blocking").await;
}

#[tokio::test]
async fn a_replay_that_stalls_does_not_end_a_backfill() {
    let (site, host) = (Site::embedded().await, Host::new(V2).await);
    let plan = json!({"sealedTipSeq": 0, "plannedThroughSeq": 0, "segments": []});
    let archive = Upstream::beside(Some(&host.url), move |_| Json(plan.clone())).await;
    let events = [block("a", "b", "r1", 1), block("a", "c", "r2", 2)].map(timed);
    let serve = async {
        // The first replay stalls after one event, and goes on answering pings.
        let mut available = 1;
        loop {
            let mut connection = host.accept().await;
            if connection.cursor().is_some() {
                for (seq, event) in (1..).zip(&events[..std::mem::replace(&mut available, 2)]) {
                    connection.send(as_v2(event, seq).to_string()).await;
                }
            }
            tokio::spawn(connection.socket.for_each(async |_| {}));
        }
    };
    let (succeeded, output) = tokio::select! {
        outcome = run(site.command("backfill", &["--jetstream", &archive.url])) => outcome,
        never = serve => never,
    };
    assert!(succeeded, "{output}");
    assert_eq!(site.serve(&[]).await.flags("a", "c").await, "blocking");
}

#[tokio::test]
async fn a_broken_download_goes_on_where_it_was() {
    let rows: Vec<_> =
        (1..=40).map(|seq| (seq, block("a", &format!("s{seq}"), &format!("r{seq}"), 1))).collect();
    let segment = archive_segment(&rows.chunks(10).map(archive_block).collect::<Vec<_>>());
    let (stream, ranges, half) =
        (Replay::new(V2).await, Arc::new(Mutex::new(Vec::new())), segment.len() / 2);
    let asked = ranges.clone();
    let archive = Upstream::new(Some(&stream), move |call| {
        if call.method != "getSegment" {
            return Json(plan_of(40)).into_response();
        }
        let header = |name| call.headers.get(name).map(|value| value.to_str().unwrap().to_owned());
        asked.lock().unwrap().push(header("range").zip(header("if-range")));
        if header("range").is_some() {
            return (StatusCode::PARTIAL_CONTENT, segment[half..].to_vec()).into_response();
        }
        let cut = futures_util::stream::once(async {
            tokio::time::sleep(std::time::Duration::from_millis(300)).await;
            Err(std::io::Error::other("cut"))
        });
        let body = futures_util::stream::iter([Ok(segment[..half].to_vec())]).chain(cut);
        ([("etag", "\"1\"")], axum::body::Body::from_stream(body)).into_response()
    })
    .await;
    let (succeeded, output) =
        run(Site::embedded().await.command("backfill", &["--jetstream", &archive.url])).await;
    assert!(succeeded && output.contains("40 loaded"), "{output}");
    assert_eq!(*ranges.lock().unwrap(), [None, Some((format!("bytes={half}-"), "\"1\"".into()))]);
}

#[tokio::test]
async fn a_host_with_no_dictionary_is_followed_without_compression() {
    let (site, host) = (Site::embedded().await, Host::new(V2).await);
    let instance = site.serve(&["--stream", &host.url, "--stream-compression", "always"]).await;
    let mut call = host.accept_tcp().await;
    assert!(call.read(&mut [0; 4096]).await.unwrap() > 0);
    call.write_all(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n").await.unwrap();
    host.accept().await.send(as_v2(&block("a", "b", "r1", 1), 1).to_string()).await;
    comes_to(&instance, ("a", "b"), "blocking").await;
}

#[tokio::test]
async fn an_unblock_of_a_record_that_was_imported_without_a_key_has_its_author_fetched() {
    let (site, a) = (Site::embedded().await, &http::plc("a"));
    assert!(
        site.import(
            format!("kind,actor,subject\nblock,{a},did:web:gone\nblock,{a},did:web:kept\n"),
            &[]
        )
        .await
        .0
    );
    let repo = car(a, 3, &[block(a, "kept", "r2", 2)]).await;
    let pds = Upstream::new(None, move |_| repo.clone()).await;
    let directory = pds.directory().await;
    let scene = Scene::new(&site, V2, &["--directory", &directory.url]).await;
    scene.play([delete(a, "block", "r1", 3)]).await;
    comes_to(&scene, (a, "gone"), "").await;
    assert_eq!(scene.flags(a, "kept").await, "blocking");
}

#[tokio::test]
async fn a_repository_that_tap_sends_again_is_fetched_for_what_has_gone() {
    let (site, a, tap) = (Site::embedded().await, &http::plc("a"), Host::new(TAP).await);
    let repo = car(a, 5, &[block(a, "kept", "r2", 5)]).await;
    let pds = Upstream::new(None, move |_| repo.clone()).await;
    let directory = pds.directory().await;
    let instance = site.serve(&["--stream", &tap.url, "--directory", &directory.url]).await;
    let mut connection = tap.accept().await;
    for (id, event, expected) in
        [(1, block(a, "gone", "r1", 1), "blocking"), (2, block(a, "kept", "r2", 5), "")]
    {
        let mut message = as_tap(&event, id);
        message["record"]["live"] = false.into();
        connection.send(message.to_string()).await;
        comes_to(&instance, (a, "gone"), expected).await;
    }
    assert_eq!(instance.flags(a, "kept").await, "blocking");
}
