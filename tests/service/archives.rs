//! An archive as the hosted one is: metered, compacted, and now and then rebuilt.

use std::sync::{Arc, Mutex};

use axum::{Json, response::IntoResponse};
use reqwest::StatusCode;

use crate::support::{http::Upstream, *};

/// Each event is a segment of its own, numbered from 1.
#[derive(Default)]
struct Shelf {
    events: Vec<Value>,
    /// Of the first segment: its checksum, its count of events and its earliest time.
    first: (&'static str, u64, i64),
    /// Downloads from this number on are rate limited.
    limited_from: Option<usize>,
    /// So many calls get 502.
    failures: usize,
    downloaded: Vec<usize>,
}

async fn archive(socket: &str, shelf: Shelf) -> (Upstream, Arc<Mutex<Shelf>>) {
    let shelf = Arc::new(Mutex::new(shelf));
    let served = shelf.clone();
    let host = Upstream::beside(Some(socket), move |call| {
        let shelf = &mut *served.lock().unwrap();
        let ((checksum, count, earliest), tip) = (shelf.first, shelf.events.len());
        let segment = |seq: usize| json!({"name": seq.to_string(), "mode": "segment", "sizeBytes": 500_000_000_000u64, "checksum": checksum,
            "eventCount": count, "minWitnessedAt": earliest, "maxWitnessedAt": earliest + 100});
        let quota = [("headwind-quota-burst-bytes", "1000000000"), ("headwind-quota-refill-bytes", "2000000"), ("headwind-quota-refill-period-seconds", "1")];
        match &*call.method {
            _ if shelf.failures > 0 => (shelf.failures -= 1, StatusCode::BAD_GATEWAY).1.into_response(),
            "listSegments" => Json(json!({"segments": Vec::from_iter((1..=tip).map(segment))})).into_response(),
            "planSnapshot" => {
                let segments = Vec::from_iter((call.body["afterSeq"].as_u64().unwrap() as usize + 1..=tip).map(segment));
                (quota, Json(json!({"sealedTipSeq": tip, "plannedThroughSeq": tip, "segments": segments}))).into_response()
            }
            _ => match call.query["name"].parse().unwrap() {
                seq if shelf.limited_from.is_some_and(|from| seq >= from) => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "2")]).into_response(),
                seq => {
                    shelf.downloaded.push(seq);
                    archive_segment(&[archive_block(&[(seq as u64, shelf.events[seq - 1].clone())])]).into_response()
                }
            },
        }
    }).await;
    (host, shelf)
}

fn blocks(count: usize) -> Vec<Value> {
    Vec::from_iter((1..=count).map(|n| block(&format!("a{n}"), "b", "r", 1)))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_load_begins_again_if_the_archive_was_rebuilt_and_not_if_it_was_compacted() {
    let trial = async |first, is_rebuilt: bool, is_stopped: bool| {
        let (site, stream) = (Site::embedded().await, Replay::new(V2).await);
        let (host, shelf) = archive(
            &stream.url,
            Shelf {
                events: blocks(4),
                first: ("one", 10, 1000),
                limited_from: Some(3),
                ..Shelf::default()
            },
        )
        .await;
        let instance = site.serve(&[]).await;
        let backfill = || {
            Process::spawn(
                site.command("backfill", &["--jetstream", &host.url, "--server", &instance.url]),
            )
        };
        let mut load = backfill();
        eventually(async || {
            instance.get("/v1/admin/notes").await.to_string().contains(r#","2"#).then_some(())
        })
        .await;
        if is_stopped {
            load.signal(rustix::process::Signal::KILL);
            load.wait().await;
        }
        {
            let shelf = &mut *shelf.lock().unwrap();
            (shelf.first, shelf.limited_from, shelf.downloaded) = (first, None, Vec::new());
            if is_rebuilt {
                shelf.events.reverse();
            }
        }
        let mut load = if is_stopped { backfill() } else { load };
        assert!(load.wait().await.success(), "{}", load.log());
        assert_eq!(
            (load.log().contains("begins again"), shelf.lock().unwrap().downloaded.contains(&1)),
            (is_rebuilt, is_rebuilt),
            "{first:?}"
        );
        assert_eq!(
            instance.get("/v1/blocks?subject=did:web:b").await["blocks"].as_array().unwrap().len(),
            4,
            "{first:?}"
        );
    };
    tokio::join!(
        trial(("two", 10, 1000), true, true),
        trial(("two", 9, 5000), true, false),
        trial(("two", 9, 1001), false, true)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outage_is_mended_from_the_last_durable_number() {
    let trial = async |by_command: bool| {
        let (site, stream) = (Site::embedded().await, Host::new(V2).await);
        let (host, shelf) = archive(
            &stream.url,
            Shelf { events: blocks(2), first: ("one", 1, 1000), ..Shelf::default() },
        )
        .await;
        // Its socket reaches back only to the archive's last event, and has one more.
        let replaying = async {
            loop {
                let (mut connection, tip) =
                    (stream.accept().await, shelf.lock().unwrap().events.len() as u64);
                let live = as_v2(&timed(block("live", "b", "r", 1)), tip + 1).to_string();
                match connection.cursor() {
                    Some(cursor) if cursor < tip => {
                        connection.send(json!({"error": "CursorTooOld"}).to_string()).await
                    }
                    _ => connection.send(live).await,
                }
                tokio::spawn(futures_util::StreamExt::count(connection.socket));
            }
        };
        let story = async {
            let backfill = async || {
                let (succeeded, output) =
                    run(site.command("backfill", &["--jetstream", &host.url])).await;
                assert!(
                    succeeded
                        && output.contains(&format!(
                            "writing to the store in {}",
                            site.path().display()
                        )),
                    "{output}"
                );
            };
            backfill().await;
            shelf.lock().unwrap().events = blocks(6);
            shelf.lock().unwrap().downloaded.clear();
            if by_command {
                backfill().await;
            }
            let instance =
                site.serve_by_default(&["--stream", &host.socket(V2), "--backfill"]).await;
            let is_mended = async || {
                instance
                    .call(Method::GET, "/v1/blocked?subject=did:web:b&by=did:web:a5", None)
                    .await
                    .1["blocked"]
                    == true
            };
            eventually(async || is_mended().await.then_some(())).await;
            assert_eq!(shelf.lock().unwrap().downloaded, [4, 5, 6]);
        };
        tokio::select! { () = story => {}, () = replaying => {} }
    };
    tokio::join!(trial(false), trial(true));
}

#[tokio::test]
async fn a_load_outlasts_a_bad_start_and_says_what_it_costs() {
    let (site, stream) = (Site::embedded().await, Replay::new(V2).await);
    let (host, _) = archive(
        &stream.url,
        Shelf { events: blocks(4), limited_from: Some(2), failures: 9, ..Shelf::default() },
    )
    .await;
    let instance =
        Instance::spawn(site.command("serve", &["--stream", &host.socket(V2), "--backfill"])).await;
    let status = instance
        .until(|status| {
            status["coverage"]["load"].as_str().is_some_and(|load| load.contains("waiting 2s"))
        })
        .await;
    // Four segments of 500 GB, at 2 MB a second.
    let cost = "2.00 TB of the archive, which takes 11 days at its host's quota of 2.00 MB/s";
    assert!(
        status["coverage"]["load"].as_str().unwrap().contains(cost)
            && instance.process.log().contains(cost),
        "{status}"
    );
}

#[tokio::test]
async fn with_no_key_it_says_where_to_get_one() {
    let (site, host) =
        (Site::embedded().await, Upstream::new(None, |_| StatusCode::UNAUTHORIZED).await);
    let (succeeded, output) =
        run(site.command("serve", &["--stream", &host.socket(V2), "--backfill"])).await;
    assert!(
        !succeeded && output.contains("bsky.network/account") && output.contains("--api-key"),
        "{output}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_archive_is_whole_only_with_the_independent_servers() {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    let (site, stream, [moved, late]) =
        (Site::embedded().await, Replay::new(V2).await, ["moved", "late"].map(http::plc));
    let (host, _) = archive(&stream.url, Shelf { events: blocks(1), ..Shelf::default() }).await;
    let server = async |did: &str, listed: Value, is_up: Arc<AtomicBool>| {
        let repo = car(did, 1, &[block(did, "b", "r", 1)]).await;
        Upstream::new(None, move |call| match &*call.method {
            _ if !is_up.load(Relaxed) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
            "listRepos" => Json(json!({"repos": listed})).into_response(),
            _ => repo.clone().into_response(),
        })
        .await
    };
    let (is_back, is_relay_up) = (Arc::<AtomicBool>::default(), Arc::<AtomicBool>::default());
    // It also claims an account whose document names the other server.
    let first = server(&moved, json!([{"did": moved}, {"did": late}]), Arc::new(true.into())).await;
    let second = server(&late, json!([{"did": late}]), is_back.clone()).await;
    let (urls, up) = ([first.url.clone(), second.url.clone()], is_relay_up.clone());
    let names = urls.clone().map(|url| url.replace("http://", ""));
    let hosts =
        json!({"hosts": names.iter().map(|name| json!({"hostname": name})).collect::<Value>()});
    let relay = Upstream::new(None, move |_| {
        Json(if up.load(Relaxed) { hosts.clone() } else { json!({}) })
    })
    .await;
    let directory = Upstream::new(None, move |call| {
        http::document(&call.method, &urls[usize::from(call.method.contains("late"))])
    })
    .await;

    let flags = ["--stream", &host.socket(V2), "--backfill", "--quiet-stream", "--stream-mutes"];
    let alone = site.serve_by_default(&flags).await.ready().await;
    assert_eq!(alone.status().await["coverage"]["independentServers"], "notDone");
    alone.stop().await;
    let instance = site
        .serve_by_default(
            &[&flags[..], &["--relay", &relay.url, "--directory", &directory.url]].concat(),
        )
        .await;
    instance
        .until(|status| {
            status["notReady"].as_str().is_some_and(|cause| cause.contains("independent servers"))
        })
        .await;
    is_relay_up.store(true, Relaxed);
    let status = instance.until(|status| status["ready"] == true).await;
    assert_eq!(
        (&status["coverage"]["unreachableServers"], &status["accounts"]["unreachable"]),
        (&json!([names[1]]), &json!(1))
    );
    instance.until(|status| status["coverage"]["mutes"] == true).await;
    assert_eq!(instance.flags(&moved, "b").await, "blocking");
    let (_, refusal) =
        instance.call(Method::GET, &format!("/v1/blocked?by={late}&subject={moved}"), None).await;
    assert_eq!(
        refusal["notKnown"],
        json!([{"did": late, "cause": "unreachable", "server": second.url}])
    );
    is_back.store(true, Relaxed);
    instance
        .until(|status| {
            status["coverage"]["unreachableServers"].is_null()
                && status["accounts"]["unreachable"] == 0
        })
        .await;
    assert_eq!(instance.flags(&late, "b").await, "blocking");
}

#[tokio::test(flavor = "multi_thread")]
async fn pages_are_answered_by_fetching_until_the_load_is_whole() {
    use crate::{
        on_demand::verdict,
        support::{http::plc, servers::Servers},
    };
    let events = ["first", "second"].map(|name| block(&plc(name), &plc("v"), "r", 1));
    let (site, stream, servers) =
        (Site::embedded().await, Replay::new(V2).await, Servers::new(events.clone()).await);
    let (host, shelf) = archive(
        &stream.url,
        Shelf { events: events.into(), limited_from: Some(1), ..Shelf::default() },
    )
    .await;
    let socket = host.socket(V2);
    let instance = site
        .serve_by_default(
            &[&["--stream", &socket, "--backfill", "--stream-mutes"], &servers.flags()[..]]
                .concat(),
        )
        .await;
    eventually(async || {
        (verdict(&instance, "v", "first", "5s").await == "blockedBy").then_some(())
    })
    .await;
    assert_eq!(instance.status().await["coverage"]["backfilled"], false);

    shelf.lock().unwrap().limited_from = None;
    instance.until(|status| status["coverage"]["backfilled"] == true).await;
    assert_eq!(
        [
            verdict(&instance, "v", "second", "0s").await,
            verdict(&instance, "v", "stranger", "0s").await
        ],
        ["blockedBy", ""]
    );
    let asked = std::mem::take(&mut servers.truth().calls);
    assert!(asked.iter().all(|(did, _)| [plc("v"), plc("first")].contains(did)), "{asked:?}");
}
