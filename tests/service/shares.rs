//! No account, server or client takes more than its share, or learns of another's mutes.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::{Json, body::Body, response::IntoResponse};
use reqwest::StatusCode;
use tokio::io::AsyncWriteExt;

use crate::{
    doubts::{answer, by_list, lie, the_block, trolls},
    support::{
        http::{Upstream, plc},
        servers::Servers,
        *,
    },
};

const MOST_MEGABYTES: u64 = 250;

fn list_of(number: usize) -> String {
    let name = String::from_iter(format!("{number:05}").bytes().map(|digit| (digit + 49) as char));
    list_uri(&plc(&format!("o{name}")), "l")
}

#[tokio::test]
async fn a_muted_list_changes_nothing_for_a_token_without_mutes() {
    let (site, servers) = (Site::embedded().await, Servers::new(by_list()[..2].to_vec()).await);
    lie(&servers, "owner", "*", 500, json!({}));
    let scene = Scene::new(&site, V2, &servers.flags()).await;
    scene
        .ok(Method::PUT, &format!("/v1/mutes?actor={}&subject={}", plc("b"), trolls()), None)
        .await;
    assert_eq!(answer(&scene).await, "false");
    scene.check(json!({"actor": plc("b"), "others": [plc("a")], "wait": "10s"})).await;
    assert!(servers.truth().calls.iter().all(|call| call.0 != plc("owner")));

    servers.truth().lies.clear();
    let page =
        json!({"actor": plc("b"), "others": [plc("a")], "include": ["mutes"], "wait": "10s"});
    assert_eq!(scene.check(page).await["matches"][0]["mutedByList"], true);
    let dump = scene.request(Method::GET, "/v1/dump").send().await.unwrap().text().await.unwrap();
    assert!(dump.contains("end") && !dump.contains(&plc("owner")), "{dump}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_small_car_that_decodes_to_much_is_refused() {
    let (site, servers) = (Site::embedded().await, Servers::new([]).await);
    let long = format!("did:web:{}", "a".repeat(2000));
    let record = item(&plc("b"), &list_uri(&long, "l"), &long, "r", 1);
    let swollen = car_of_one_record(&plc("b"), &record, 200_000).await;
    assert!(swollen.len() < 20 << 20);
    servers.truth().cars.insert(plc("b"), swollen);
    lie(&servers, "b", "listRecords", 500, json!({}));
    let flags = ["--pds", &servers.server.url, "--directory", &servers.directory.url, &plc("b")];
    let mut backfill = Process::spawn(site.command("backfill", &flags));
    let mut peak = 0;
    while backfill.exit_status().is_none() {
        peak = backfill.try_peak_megabytes().unwrap_or(peak);
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    backfill.logged("over the limit").await;
    assert!(peak < 2 * MOST_MEGABYTES, "{peak} MB");
}

#[tokio::test(flavor = "multi_thread")]
async fn one_accounts_slow_lists_leave_turns_for_others() {
    let subscriptions = (0..320).map(|n| subscribe(&plc("c"), &list_of(n), &format!("s{n}"), 1));
    let (site, servers) =
        (Site::embedded().await, Servers::new(subscriptions.chain([the_block(1)])).await);
    static HELD: AtomicUsize = AtomicUsize::new(0);
    let mut slow = Vec::new();
    for number in 0..320 {
        let never = |_| {
            HELD.fetch_add(1, Relaxed);
            Body::from_stream(futures_util::stream::pending::<std::io::Result<Vec<u8>>>())
        };
        slow.push(Upstream::new(None, never).await);
        let owner = list_of(number).split('/').nth(2).unwrap().to_owned();
        servers.truth().elsewhere.insert(owner, Some(slow[number].url.clone()));
    }
    let scene = Scene::new(&site, V2, &servers.flags()).await;
    let page = json!({"actor": plc("c"), "others": [plc("a")], "wait": "3s"});
    assert_eq!(scene.call(Method::POST, "/v1/check", Some(page)).await.0, 503);
    eventually(async || (HELD.load(Relaxed) >= 32).then_some(())).await;
    assert_eq!(answer(&scene).await, "true");
    assert!(HELD.load(Relaxed) <= 64, "{HELD:?}");
}

#[tokio::test]
async fn new_subscriptions_are_not_fetched_until_somebody_asks() {
    let (site, servers) = (Site::embedded().await, Servers::new([the_block(1)]).await);
    let scene = Scene::new(&site, V2, &servers.flags()).await;
    assert_eq!(answer(&scene).await, "true");
    let subscriptions = (0..200).map(|n| subscribe(&plc("b"), &list_of(n), &format!("s{n}"), 2));
    servers.truth().records.extend(subscriptions);
    scene.play([sync(&plc("b"), 2)]).await;
    scene.until(|status| status["accounts"]["wanted"] == 0).await;
    assert!(servers.truth().calls.iter().all(|call| call.0 == plc("b")));
}

#[tokio::test]
async fn a_server_that_always_limits_us_does_not_keep_a_backfill_from_ending() {
    let server = Upstream::new(None, |call| match &*call.method {
        "listRepos" => Json(json!({"repos": [{"did": plc("b")}]})).into_response(),
        _ => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "0")]).into_response(),
    })
    .await;
    let (succeeded, output) =
        run(Site::embedded().await.command("backfill", &["--pds", &server.url])).await;
    assert!(!succeeded && output.contains("limiting our rate"), "{output}");
}

#[tokio::test(flavor = "multi_thread")]
async fn dumps_that_nobody_reads_are_few() {
    let site = Site::embedded().await;
    let long = "a".repeat(1000);
    let rows =
        String::from_iter((0..20_000).map(|n| format!("block,did:web:{long}{n},did:web:{long}\n")));
    assert!(site.import(format!("kind,actor,subject\n{rows}"), &[]).await.0);
    let instance = site.serve(&[]).await;
    let mut unread = Vec::new();
    for _ in 0..400 {
        let address = instance.url.trim_start_matches("http://");
        let mut socket = tokio::net::TcpStream::connect(address).await.unwrap();
        socket.write_all(b"GET /v1/dump HTTP/1.1\r\nhost: localhost\r\n\r\n").await.unwrap();
        unread.push(socket);
    }
    let mut begun = 0;
    for socket in &unread {
        let mut start = [0; 12];
        socket.peek(&mut start).await.unwrap();
        begun += usize::from(start.ends_with(b"200"));
    }
    assert_eq!(begun, 2);
    assert!(instance.process.peak_megabytes() < MOST_MEGABYTES);
}
