//! What ships beside the service: the examples, the status page, the dashboard and the API's
//! description.

use std::{collections::BTreeSet, path::PathBuf, process::Command};

use crate::support::*;

fn shipped(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(path)
}

async fn filters_the_feed(mut example: Command) {
    let site = Site::embedded().await;
    let scene = Scene::new(&site, V1, &[]).await;
    scene.play([block("troll", "viewer", "r1", 1)]).await;
    let posts = ["friend", "troll", "bad:name"]
        .map(|author| format!("at://{}/app.bsky.feed.post/1", did(author)));
    example
        .env("BLOCKSIEVE_SERVER", &scene.url)
        .env("no_proxy", "*")
        .arg(did("viewer"))
        .args(&posts);
    assert_eq!(run(example).await, (true, format!("{}\n", posts[0])));
}

#[tokio::test]
#[ignore = "needs Python; use scripts/test"]
async fn the_python_example_filters_a_feed() {
    let mut python = Command::new("python3");
    python.arg(shipped("examples/filter_feed.py"));
    filters_the_feed(python).await;
}

#[tokio::test]
#[ignore = "needs Node.js; use scripts/test"]
async fn node_runs_the_typescript_example() {
    let mut tsx = Command::new(shipped("node_modules/.bin/tsx"));
    tsx.arg(shipped("examples/filter-feed.mts"));
    filters_the_feed(tsx).await;
}

#[tokio::test]
#[ignore = "needs Node.js and Chromium; use scripts/test"]
async fn node_drives_the_status_page_in_chromium() {
    let (site, trolls, token) =
        (Site::embedded().await, list_uri("o", "trolls"), "a-token-for-the-page");
    let events = [
        delete("o", "list", "trolls", 2),
        item("o", &trolls, "b", "i1", 1),
        subscribe("a", &trolls, "s1", 1),
        block("b", "a", "r1", 1),
    ];
    assert!(site.import(as_lines(events), &[]).await.0);
    let host = Host::new(V1).await;
    let flags = [
        "--tokens",
        &format!("{token}:check"),
        "--stream",
        &host.url,
        "--cursor",
        "1000000000000000",
    ];
    let instance = Instance::spawn(site.command("serve", &flags)).await;
    let mut connection = host.accept().await;
    connection.send_v1(block("x", "y", "r1", 1)).await;

    let mut node = Command::new("node");
    node.arg(shipped("tests/browser/status-page.mjs")).args([&instance.url, token]);
    let (succeeded, output) = run(node).await;
    assert!(succeeded, "{output}");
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
    process.logged("the gate is warm").await;
    assert!(
        json_lines(&process.log())
            .iter()
            .all(|line| line["level"].is_string() && line["message"].is_string())
    );
}
