//! An answer that may be incomplete is refused, or if that is allowed, says so.

use axum::Json;

use crate::support::{http::Upstream, *};

const BLOCKED: &str = "/v1/blocked?subject=did:web:b&by=did:web:a";

fn page(include: &str) -> Value {
    json!({"actor": did("a"), "others": [did("b")], "include": [include]})
}

/// Of a check of blocks, whose body and header must agree with the other routes'.
async fn caveats(instance: &Instance) -> String {
    let header = async |request: reqwest::RequestBuilder| {
        let reply = request.send().await.unwrap().error_for_status().unwrap();
        let names =
            reply.headers().get("blocksieve-caveats").map_or("", |names| names.to_str().unwrap());
        (names.to_owned(), reply.json::<Value>().await.unwrap())
    };
    eventually(async || {
        let (names, body) =
            header(instance.request(Method::POST, "/v1/check").json(&page("blocks"))).await;
        let listed = (!names.is_empty()).then(|| names.split(", ").collect::<Vec<_>>());
        assert_eq!(body["caveats"], json!(listed));
        (header(instance.request(Method::GET, BLOCKED)).await.0 == names).then_some(names)
    })
    .await
}

async fn come_to(instance: &Instance, expected: &str) {
    eventually(async || (caveats(instance).await == expected).then_some(())).await;
}

async fn command(instance: &Instance, arguments: &[&str]) -> String {
    let mut command = blocksieve();
    command.args(arguments).args(["--server", &instance.url]);
    let (succeeded, output) = run(command).await;
    assert!(succeeded, "{output}");
    output
}

#[tokio::test]
async fn an_empty_store_with_a_dead_stream_says_so_in_every_way() {
    let site = Site::embedded().await;
    let instance = site.serve(&["--stream", "ws://127.0.0.1:1/subscribe"]).await;
    assert_eq!(caveats(&instance).await, "noBackfill, behind");
    let all = json!(["noBackfill", "behind", "noMutes"]);
    assert_eq!(instance.check(page("mutes")).await["caveats"], all);
    assert_eq!(instance.get("/v1/explain?actor=did:web:a&other=did:web:b").await["caveats"], all);
    instance
        .until(|status| status["sources"][0]["lastError"].to_string().contains("refused"))
        .await;
    for arguments in [
        &["status"][..],
        &["check", "did:web:a", "did:web:b"],
        &["check", "--explain", "did:web:a", "did:web:b"],
    ] {
        let output = command(&instance, arguments).await;
        assert!(
            output.contains("never loaded whole") && output.contains("down or behind"),
            "{output}"
        );
    }
}

#[tokio::test]
async fn each_caveat_comes_and_goes_with_its_cause() {
    let (site, stream) = (Site::embedded().await, Replay::new(FIREHOSE).await);
    let pds =
        Upstream::new(Some(&stream), |_| Json(json!({"repos": [], "availableUserDomains": []})))
            .await;
    let instance =
        site.serve(&["--stream", &pds.socket(FIREHOSE), "--cursor", "5", "--max-lag", "2s"]).await;
    // A PDS may have nothing to send.
    come_to(&instance, "noBackfill").await;
    command(&instance, &["backfill", "--pds", &pds.url]).await;
    assert_eq!(caveats(&instance).await, "oneHost");
    stream.push(5, frame("#info", ipld_core::ipld!({"name": "OutdatedCursor"})));
    come_to(&instance, "oneHost, gap").await;
    command(&instance, &["backfill", "--declare-complete"]).await;
    assert_eq!(caveats(&instance).await, "");
    drop((pds, stream));
    come_to(&instance, "behind").await;
}

#[tokio::test]
async fn behind_ends_with_the_event_that_catches_up() {
    // Several starts, since a caveat that only a timer cleared would be gone in time now and then.
    for _ in 0..5 {
        let site = Site::embedded().await;
        let scene = Scene::new(&site, V1, &[]).await;
        let status = scene.reached(scene.stream.extend([block("a", "b", "r1", 1)])).await;
        assert!(!status["caveats"].to_string().contains("behind"), "{status}");
    }
}

const READS: [&str; 12] = [
    BLOCKED,
    "/v1/muted?subject=did:web:b&by=did:web:a",
    "/v1/explain?actor=did:web:a&other=did:web:b",
    "/xrpc/app.bsky.graph.getRelationships?actor=did:web:a&others=did:web:b",
    "/v1/blocks?subject=did:web:a",
    "/v1/mutes?actor=did:web:a",
    "/v1/counts?did=did:web:a",
    "/v1/lists?member=did:web:a",
    "/v1/lists?q=spam",
    "/v1/lists/members?list=at://did:web:a/app.bsky.graph.list/l",
    "/v1/history?actor=did:web:a",
    "/v1/history/summary?actor=did:web:a",
];

#[tokio::test]
async fn by_default_every_read_is_refused_until_the_command_that_it_names_is_run() {
    let site = Site::embedded().await;
    let instance = site.serve_by_default(&["--counts", "--list-search", "--history", "1d"]).await;
    let status =
        instance.until(|status| status["notReady"].to_string().contains("noBackfill")).await;
    instance.mute(Method::PUT, "x", "y").await;
    let feed = json!({"viewer": did("a"), "items": []});
    let posts = [("/v1/check?", page("blocks")), ("/v1/feed?", feed)]
        .map(|(path, body)| (Method::POST, path, Some(body)));
    let reads =
        Vec::from_iter(READS.map(|path| (Method::GET, path, None)).into_iter().chain(posts));
    for (method, path, body) in reads.clone() {
        let with = async |terms| {
            instance.call(method.clone(), &format!("{path}{terms}"), body.clone()).await
        };
        for terms in ["", "&allow=behind,gap"] {
            let (code, refusal) = with(terms).await;
            assert_eq!((code, &refusal["message"]), (503, &status["notReady"]), "{path}");
        }
        let allowing = instance.request(method.clone(), &format!("{path}&allow=gap,noBackfill"));
        let reply = allowing
            .body(json!(body).to_string())
            .send()
            .await
            .unwrap()
            .error_for_status()
            .unwrap();
        assert_eq!(reply.headers()["blocksieve-caveats"], "noBackfill", "{path}");
        assert_eq!(with("&allow=nobackfil").await.0, 400, "{path}");
    }
    let allowing = json!({"actor": did("a"), "others": [], "allow": ["noBackfill"]});
    assert_eq!(instance.check(allowing).await["caveats"], json!(["noBackfill"]));
    assert_eq!(instance.call(Method::GET, "/readyz", None).await.0, 503);
    let mut blockers = blocksieve();
    blockers.args(["blockers", "did:web:a", "--server", &instance.url]);
    assert!(matches!(run(blockers).await, (false, output) if output.contains("noBackfill")));
    let output = command(&instance, &["blockers", "did:web:a", "--allow", "noBackfill"]).await;
    assert!(output.contains("never loaded whole"), "{output}");

    let remedy =
        status["notReady"].as_str().unwrap().split('`').find(|part| part.contains("--declare"));
    let mut mending = blocksieve();
    mending.args(remedy.unwrap().split(' ').skip(1));
    assert!(run(mending).await.0);
    for (method, path, body) in reads {
        assert_eq!(instance.ok(method, path, body).await.get("caveats"), None, "{path}");
    }
    instance.get("/readyz").await;
    assert_eq!(instance.status().await["coverage"]["establishedBy"], "declared");
}

#[tokio::test]
async fn what_is_not_applied_is_counted_by_cause() {
    let site = Site::embedded().await;
    let scene = Scene::new(&site, V1, &[]).await;
    let stale = account("a", "deactivated");
    let repeat = block("a", "b", "r1", 5);
    let events = [repeat.clone(), repeat, delete("a", "block", "r1", 4), account("a", "active")];
    scene
        .play(events.into_iter().chain([account("a", "throttled"), block("a", "b", "bad key", 1)]))
        .await;
    site.import(as_lines([stale]), &["--server", &scene.url]).await;
    let expected = json!({"olderRevision": 1, "olderStatus": 1, "noOriginal": 0, "unknownStatus": 1, "malformed": 1, "beforeResync": 0, "beforeDeletion": 0});
    scene.until(|status| status["dropped"] == expected).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a CQL server; use scripts/test"]
async fn a_reader_knows_how_the_writers_stream_is_doing_on_cql() {
    let site = Site::cql().await;
    let (writer, elsewhere) =
        (Scene::new(&site, V1, &["--quiet-stream"]).await, Site::on(site.store.clone()));
    let reader = elsewhere.serve(&["--stream", &writer.stream.url, "--max-lag", "4s"]).await;
    reader
        .until(|status| status["role"] == "reader" && status["sources"][0]["connected"] == true)
        .await;
    come_to(&reader, "noBackfill").await;
    let Scene { instance: _writer, stream } = writer;
    drop(stream);
    come_to(&reader, "noBackfill, behind").await;
    reader.until(|status| status["sources"][0]["lastError"].is_string()).await;
}
