//! The shape of requests and replies, and the limits on them.

use rustix::process::Signal;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::*;

async fn connect(instance: &Instance, first_bytes: &str) -> TcpStream {
    let mut socket = TcpStream::connect(instance.url.trim_start_matches("http://")).await.unwrap();
    socket.write_all(first_bytes.as_bytes()).await.unwrap();
    socket
}

async fn rest_of(mut socket: TcpStream) -> String {
    let mut reply = Vec::new();
    let _ = socket.read_to_end(&mut reply).await;
    String::from_utf8(reply).unwrap()
}

#[tokio::test]
async fn a_page_reports_matches_and_bad_items_in_order() {
    let site = Site::embedded().await;
    let scene = Scene::new(&site, V1, &[]).await;
    scene.play([block("a", "b", "r1", 1), block("c", "a", "r1", 1)]).await;
    scene.mute(Method::PUT, "a", "d").await;
    let others = [
        "bob.test",
        "did:web:b",
        "did:web:d",
        "\"",
        "at://did:web:c/app.bsky.feed.post/1",
        "did:web:b",
        "at://bob.test",
    ];
    let invalid = |index| json!({"index": index, "error": "InvalidDid"});
    assert_eq!(
        scene.check(json!({"actor": did("a"), "others": others})).await,
        json!({"position": scene.status().await["position"], "matches": [
            invalid(0),
            {"index": 1, "did": "did:web:b", "blocking": true},
            invalid(3),
            {"index": 4, "did": "did:web:c", "blockedBy": true},
            {"index": 5, "did": "did:web:b", "blocking": true},
            invalid(6),
        ], "caveats": ["noBackfill"]})
    );
    let pairs = json!({"pairs": [["a.test", did("b")], [did("b"), did("a")]]});
    assert_eq!(
        scene.check(pairs).await["matches"],
        json!([invalid(0), {"index": 1, "did": "did:web:a", "blockedBy": true}])
    );
    assert_eq!(scene.check(json!({"actor": did("a"), "others": []})).await["matches"], json!([]));

    let escaped = r#" { "others" : ["did:web:\u0062"], "actor":"did:web:a" } "#;
    let reply: Value = scene
        .request(Method::POST, "/v1/check")
        .body(escaped)
        .send()
        .await
        .unwrap()
        .json()
        .await
        .unwrap();
    assert_eq!(reply["matches"][0]["did"], "did:web:b");
}

#[tokio::test]
async fn a_bad_request_is_told_the_field_or_the_limit() {
    let site = Site::embedded().await;
    let (instance, a) = (site.serve(&[]).await, did("a"));
    let checks = [
        (json!({"actor": "alice.test", "others": []}), 400, "actor:"),
        (json!({"actor": a}), 400, "others:"),
        (json!({"actor": a, "others": [7]}), 400, "others[0]:"),
        (json!({"actor": a, "others": [], "include": ["everything"]}), 400, "include[0]:"),
        (json!({"actor": a, "others": [], "include": []}), 400, "include:"),
        (json!({"actor": a, "others": [], "includes": ["mutes"]}), 400, "includes"),
        (json!({"actor": a, "pairs": []}), 400, "pairs:"),
        (json!({"actor": a, "others": vec![&a; 10_001]}), 413, "10,000 items"),
        (json!({"actor": a, "others": [], "minPosition": 99}), 503, "position 99"),
    ];
    let checks =
        checks.map(|(body, status, cause)| (Method::POST, "/v1/check", Some(body), status, cause));
    let others = [
        (Method::GET, "/v1/blocked?subject=did:web:a", None, 400, "by: missing"),
        (
            Method::GET,
            "/v1/blocked?subject=did:web:a&by=did:web:b&by=did:web:c",
            None,
            400,
            "by: given more than once",
        ),
        (
            Method::PUT,
            "/v1/mutes?actor=did:web:a&subject=at://did:web:b/app.bsky.feed.post/1",
            None,
            400,
            "subject:",
        ),
        (
            Method::PUT,
            "/v1/mutes?actor=did:web:a&subject=did:web:b&onlyReposts=yes",
            None,
            400,
            "onlyReposts:",
        ),
        (Method::GET, "/v1/check", None, 405, "POST"),
        (Method::GET, "/v2", None, 404, "no such route"),
    ];
    for (method, path, body, expected, cause) in checks.into_iter().chain(others) {
        let (status, reply) = instance.call(method, path, body).await;
        assert!(
            status == expected && reply["message"].as_str().unwrap().contains(cause),
            "{cause}: {status} {reply}"
        );
    }
    let refused = instance.request(Method::POST, "/v1/mutes").send().await.unwrap();
    assert_eq!(refused.headers()["allow"], "DELETE, GET, HEAD, PUT");
    assert_eq!(instance.call(Method::HEAD, "/healthz", None).await, (200, Value::Null));
    instance.check(json!({"actor": a, "others": vec![&a; 10_000]})).await;

    let nested = instance
        .request(Method::POST, "/v1/check")
        .body(format!(r#"{{"pairs":{}"#, "[".repeat(1 << 20)));
    assert_eq!(nested.send().await.unwrap().status(), 400);
    let huge = connect(
        &instance,
        "POST /v1/check HTTP/1.1\r\nConnection: close\r\nContent-Length: 99999999999\r\n\r\n",
    )
    .await;
    assert!(rest_of(huge).await.contains("4 MiB"));
}

#[tokio::test]
async fn slow_clients_are_dropped_and_surplus_connections_refused() {
    let site = Site::embedded().await;
    let instance = Instance::spawn(
        site.command("serve", &["--client-timeout", "1s", "--max-connections", "2"]),
    )
    .await;
    let slow_head = connect(&instance, "GET /healthz HT").await;
    let slow_body =
        connect(&instance, "POST /v1/check HTTP/1.1\r\nContent-Length: 9\r\n\r\n{").await;
    let surplus = rest_of(connect(&instance, "GET /v1/status HTTP/1.1\r\n\r\n").await).await;
    assert!(
        surplus.starts_with("HTTP/1.1 503") && surplus.contains("--max-connections"),
        "{surplus}"
    );
    assert_eq!(rest_of(slow_head).await, "");
    assert!(rest_of(slow_body).await.starts_with("HTTP/1.1 408"));
    eventually(async || {
        (instance.call(Method::GET, "/healthz", None).await.0 == 200).then_some(())
    })
    .await;
}

#[tokio::test]
async fn large_bodies_share_a_budget_that_leaves_small_ones_alone() {
    let site = Site::embedded().await;
    let instance = site.serve(&[]).await;
    let small = json!({"actor": did("a"), "others": [did("b")]});
    let large = format!("{small}{}", " ".repeat((4 << 20) - small.to_string().len()));
    let unfinished = format!(
        "POST /v1/check HTTP/1.1\r\nContent-Length: {}\r\n\r\n{}",
        large.len(),
        &large[..large.len() - 1]
    );
    let is_answered = async |status: u16| {
        let probe = instance.request(Method::POST, "/v1/check").body(large[..3 << 20].to_owned());
        probe.send().await.ok().filter(|reply| reply.status() == status)
    };
    let mut hogs = Vec::new();
    let refusal = eventually(async || {
        let mut hog = connect(&instance, "").await;
        // It may be refused itself.
        let _ = hog.write_all(unfinished.as_bytes()).await;
        hogs.push(hog);
        assert!(hogs.len() < 100, "never refused");
        is_answered(503).await
    })
    .await;
    assert!(hogs.len() >= 32, "refused after only {}", hogs.len());
    assert!(refusal.text().await.unwrap().contains("128 MiB"));
    instance.check(small).await;

    drop(hogs);
    eventually(async || is_answered(200).await).await;
}

#[tokio::test]
async fn sigterm_lets_a_request_finish_and_exits_cleanly() {
    let site = Site::embedded().await;
    let mut instance = site.serve(&[]).await;
    let body = json!({"actor": did("a"), "others": [did("b")]}).to_string();
    let head = format!(
        "POST /v1/check HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    let mut socket = connect(&instance, &head).await;
    socket.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).await.unwrap();

    instance.process.signal(Signal::TERM);
    instance.process.logged("shutting down").await;
    socket.write_all(body.as_bytes()).await.unwrap();
    assert!(rest_of(socket).await.ends_with(r#""matches":[],"caveats":["noBackfill"]}"#));
    assert!(instance.process.wait().await.success());
}
