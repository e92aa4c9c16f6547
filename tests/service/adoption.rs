//! What ships beside the service: the examples, the status page, the dashboard and the API's
//! description.

use std::{collections::BTreeSet, path::PathBuf, process::Command};

use crate::support::*;

fn shipped(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(path)
}

async fn filters_the_feed(example: Command) {
    let site = Site::embedded().await;
    assert!(site.import(as_lines([block("troll", "viewer", "r1", 1)]), &[]).await.0);
    let token = "a-token-that-only-checks";
    let instance =
        Instance::spawn(site.command("serve", &["--tokens", &format!("{token}:check")])).await;
    let post =
        |author: &str, number: usize| format!("at://{}/app.bsky.feed.post/{number}", did(author));
    // More are hidden than one call asks about.
    let mut posts: Vec<_> =
        (0..40).map(|number| post("troll", number)).chain([post("bad:name", 0)]).collect();
    let shown: Vec<_> = (0..35).map(|number| post("friend", number)).collect();
    posts.extend(shown.clone());
    let with_token = |token: &str| {
        let mut command = Command::new(example.get_program());
        command.args(example.get_args()).arg(did("viewer")).args(&posts);
        command.envs([
            ("BLOCKSIEVE_SERVER", &*instance.url),
            ("BLOCKSIEVE_TOKEN", token),
            ("no_proxy", "*"),
        ]);
        command
    };
    assert_eq!(run(with_token(token)).await, (true, shown[..30].join("\n") + "\nCURSOR=71\n"));
    let mut second = with_token(token);
    second.env("CURSOR", "71");
    assert_eq!(run(second).await, (true, shown[30..].join("\n") + "\n"));
    let (succeeded, output) = run(with_token("wrong")).await;
    assert!(!succeeded && output.contains("send a valid token"), "{output}");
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
    ];
    let events = (0..30).map(|n| block(&format!("p{n}"), &alice, "r", 1)).chain(events);
    let stream = Replay::new(V1).await;
    let writer = site.serve(&[&stream.flags()[..], &["--quiet-stream"]].concat()).await;
    writer.reached(stream.extend(events)).await;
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
