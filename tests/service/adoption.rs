//! What ships beside the service: the status page, the dashboard and the API's
//! description.

use std::{
    collections::BTreeSet,
    path::PathBuf,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use crate::support::*;

pub fn shipped(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(path)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Node.js, Chromium and a CQL server; use scripts/test"]
async fn node_drives_a_readers_page_in_chromium_on_cql() {
    let (site, token) = (Site::cql().await, "a-token-for-the-page");
    let (trolls, spam) = (list_uri("o", "trolls"), list_uri("o", "spam"));
    let (alice, bob) = (http::plc("alice"), http::plc("bob"));
    let named = |rkey, name: &str| {
        put("o", "list", rkey, 1, json!({"name": name, "purpose": "app.bsky.graph.defs#modlist"}))
    };
    let events = [
        delete("o", "list", "trolls", 2),
        item("o", &trolls, &bob, "i1", 1),
        subscribe(&alice, &trolls, "s1", 1),
        block(&bob, &alice, "r1", 1),
        block(&alice, "host.test%3A8443", "r1", 1),
        named("spam", "<img src=x> Spammers"),
        named("blank", " \u{200b}\u{3164}"),
        named("long", &"=1+1 Fałszywe\n".repeat(50)),
        item("o", &spam, &alice, "i2", 1),
        item("o", &list_uri("o", "blank"), &alice, "i3", 1),
        item("o", &list_uri("o", "long"), &alice, "i4", 1),
        subscribe("d", &spam, "s2", 1),
        account("d", "suspended"),
        put(
            "lost",
            "list",
            "l",
            1,
            json!({"name": "Lost", "purpose": "app.bsky.graph.defs#curatelist"}),
        ),
        item("lost", &list_uri("lost", "l"), "x", "i", 1),
    ];
    let events = (0..30).map(|n| block(&format!("p{n}"), &alice, "r", 1)).chain(events);
    let edge_of = |(name, hours): (&str, i64)| {
        let mut event = block("early", name, name, 1);
        event["time_us"] = json!(now().0 - (hours * 60 - 5) * 60_000_000);
        event
    };
    assert!(
        site.import(as_lines([("month", 720), ("week", 168), ("day", 24)].map(edge_of)), &[])
            .await
            .0
    );
    // More unblocks than a page holds.
    let passing = |n| {
        [
            block("passing", "forgiven", &format!("r{n}"), 1),
            delete("passing", "block", &format!("r{n}"), 2),
        ]
    };
    let events =
        events.chain([block("first", "forgiven", "r", 1)]).chain((0..15).flat_map(passing));
    let stream = Replay::new(V1).await;
    let writer = site.serve(&[&stream.flags()[..], &["--quiet-stream"]].concat()).await;
    writer.reached(stream.extend(events)).await;
    let doubt = json!([{"inDoubt": {"did": did("lost")}}]);
    writer.ok(Method::POST, "/v1/admin/events", Some(doubt)).await;
    let directory = http::Upstream::handles().await;
    let (other_site, tokens) = (Site::on(site.store.clone()), format!("{token}:check,investigate"));
    let flags = [
        "--tokens",
        &tokens,
        "--counts",
        "--list-search",
        "--history",
        "1d",
        "--directory",
        &directory.url,
        "--max-lag",
        "3s",
    ];
    let reader =
        Instance::spawn(other_site.command("serve", &[&stream.flags()[..], &flags].concat())).await;

    let mut node = Command::new("node");
    node.arg(shipped("tests/browser/status-page.mjs")).args([&reader.url, token]);
    let mut browser = Process::spawn(node);
    let mut asks = async |request: &str| {
        eventually(async || {
            (browser.log().contains(request) || browser.exit_status().is_some()).then_some(())
        })
        .await;
    };
    asks("please backfill").await;
    assert!(run(site.command("backfill", &["--declare-complete"])).await.0);
    asks("please end the stream").await;
    drop((stream, writer));
    asks("please freeze the service").await;
    reader.process.signal(rustix::process::Signal::STOP);
    asks("please stop the service").await;
    drop(reader);
    assert!(browser.wait().await.success(), "{}", browser.log());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Node.js and Chromium; use scripts/test"]
async fn node_drives_the_page_on_demand_in_chromium() {
    let servers =
        servers::Servers::new([block(&http::plc("bob"), &http::plc("alice"), "r", 1)]).await;
    let (is_down, server) = (Arc::new(AtomicBool::new(true)), servers.server.url.clone());
    let is_still_down = is_down.clone();
    let directory = http::Upstream::new(None, move |call| {
        if is_still_down.load(Relaxed) {
            return Err(reqwest::StatusCode::BAD_GATEWAY);
        }
        Ok(http::document(&call.method, &server))
    })
    .await;
    let site = Site::embedded().await;
    let instance = site.serve(&["--on-demand", "--strict", "--directory", &directory.url]).await;
    let mut node = Command::new("node");
    node.arg(shipped("tests/browser/status-page.mjs")).arg(&instance.url);
    let mut browser = Process::spawn(node);
    browser.logged("please mend the directory").await;
    is_down.store(false, Relaxed);
    assert!(browser.wait().await.success(), "{}", browser.log());
}

#[tokio::test]
async fn every_metric_that_the_dashboard_and_alerts_name_exists() {
    let site = Site::embedded().await;
    let scene = Scene::new(&site, V1, &[]).await;
    let metrics =
        scene.request(Method::GET, "/metrics").send().await.unwrap().text().await.unwrap();
    let exported: BTreeSet<_> =
        metrics.lines().filter_map(|line| line.split([' ', '{']).next()).collect();
    for file in ["deploy/alerts.yml", "deploy/grafana/dashboard.json"] {
        let text = std::fs::read_to_string(shipped(file)).unwrap();
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let named: BTreeSet<_> = words.filter(|word| word.starts_with("blocksieve_")).collect();
        assert!(
            named.len() > 5 && named.is_subset(&exported),
            "{file}: {:?}",
            named.difference(&exported)
        );
    }
}

#[tokio::test]
async fn the_openapi_document_describes_exactly_the_routes_that_the_access_test_tries() {
    let site = Site::embedded().await;
    let document = site.serve(&[]).await.get("/openapi.json").await;
    let mut described = BTreeSet::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            assert!(operation["operationId"].is_string(), "{path} has no description");
            described.insert(format!("{} {path}", method.to_uppercase()));
        }
    }
    let tried = crate::access::REQUESTS
        .iter()
        .map(|(request, _)| request.split([' ', '?']).take(2).collect::<Vec<_>>().join(" "));
    assert_eq!(described, tried.collect());
}

#[tokio::test]
async fn logs_can_be_json() {
    let site = Site::embedded().await;
    let process =
        Process::spawn(site.command("serve", &["--listen", "127.0.0.1:0", "--log-format", "json"]));
    process.logged("are in memory").await;
    assert!(
        json_lines(&process.log())
            .iter()
            .all(|line| line["level"].is_string() && line["message"].is_string())
    );
}
