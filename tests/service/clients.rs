//! What a careless client or operator can and cannot do to an instance.

use rustix::process::Signal;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UnixStream},
};

use crate::support::*;

async fn connect(instance: &Instance) -> TcpStream {
    TcpStream::connect(instance.url.trim_start_matches("http://")).await.unwrap()
}

async fn status_of(instance: &Instance, path: &str) -> u16 {
    http_client().get(format!("{}{path}", instance.url)).send().await.unwrap().status().as_u16()
}

#[tokio::test]
async fn idle_connections_leave_room_for_probes_and_for_the_store() {
    let (site, stream) = (Site::embedded().await, Replay::new(V1).await);
    let (serve, mut limited) =
        (site.command("serve", &stream.flags()), std::process::Command::new("sh"));
    limited
        .args(["-c", r#"ulimit -n 200 && exec "$@""#, "sh"])
        .arg(serve.get_program())
        .args(serve.get_args())
        .arg("--strict=false");
    let instance = Instance::spawn(limited).await.ready().await;
    let mut idlers = Vec::new();
    for _ in 0..300 {
        idlers.push(connect(&instance).await);
    }
    for (path, status) in
        [("/healthz", 200), ("/readyz", 200), ("/metrics", 200), ("/v1/status", 503)]
    {
        assert_eq!(status_of(&instance, path).await, status, "{path}");
    }
    // On the connection that it had before, the store still writes and scans.
    instance.reached(stream.extend([block("a", "b", "r", 1)])).await;
    instance.rebuild().await;
    assert_eq!(instance.flags("a", "b").await, "blocking");
}

#[tokio::test]
async fn a_client_that_stops_reading_an_export_is_dropped() {
    let (site, long) = (Site::embedded().await, "x".repeat(500));
    let blocks = (0..20_000).map(|n| block("a", &format!("{long}{n}"), &format!("{long}{n}"), 1));
    assert!(site.import(as_lines(blocks), &[]).await.0);
    let instance = site.serve(&["--client-timeout", "1s", "--max-connections", "1"]).await;
    let mut stalled = eventually(async || {
        let (mut socket, mut start) = (connect(&instance).await, [0; 12]);
        socket.write_all(b"GET /v1/admin/export HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n").await.ok()?;
        socket.read_exact(&mut start).await.ok()?;
        (start == *b"HTTP/1.1 200").then_some(socket)
    })
    .await;
    eventually(async || (status_of(&instance, "/v1/status").await == 200).then_some(())).await;
    let mut rest = Vec::new();
    let _ = stalled.read_to_end(&mut rest).await;
    assert!(!String::from_utf8_lossy(&rest).contains("endOfExport"));
}

/// As Python's client does, which reads nothing until it has sent everything.
#[tokio::test]
async fn an_oversized_body_gets_its_413_after_it_is_sent() {
    let site = Site::embedded().await;
    let instance = site.serve(&[]).await;
    let (mut socket, mut reply) = (connect(&instance).await, String::new());
    let head = "POST /v1/check HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 20000000\r\n\r\n";
    socket.write_all(&[head.as_bytes(), &vec![b' '; 20_000_000]].concat()).await.unwrap();
    socket.read_to_string(&mut reply).await.unwrap();
    assert!(reply.starts_with("HTTP/1.1 413"), "{reply}");
}

#[tokio::test]
async fn a_near_miss_of_a_parameter_is_refused_and_others_are_ignored() {
    let site = Site::embedded().await;
    let instance = site.serve(&["--history", "1d"]).await;
    for (method, path, right) in [
        (Method::PUT, "/v1/mutes?actor=did:web:a&subject=did:web:b&onlyRepost=true", "onlyReposts"),
        (
            Method::PUT,
            "/v1/mutes?actor=did:web:a&subject=did:web:b&only_reposts=true",
            "onlyReposts",
        ),
        (Method::GET, "/v1/history/summary?subjct=did:web:b", "subject"),
        (Method::GET, "/v1/history/summary?utm_source=x", "bucket"),
        (Method::GET, "/v1/status?_=1", "none"),
    ] {
        let (status, reply) = instance.call(method, path, None).await;
        assert!(
            status == 400
                && reply["message"]
                    .as_str()
                    .unwrap()
                    .split_once("takes")
                    .unwrap()
                    .1
                    .contains(right),
            "{reply}"
        );
    }
    assert_eq!(instance.flags("a", "b").await, "");
    instance.get("/xrpc/app.bsky.graph.getRelationships?actor=did:web:a&t=2").await;
}

#[tokio::test]
async fn secrets_in_urls_and_private_mutes_reach_no_log() {
    let (site, url) = (Site::embedded().await, "user:hunter2@127.0.0.1:1/?key=hunter2");
    for (name, flag, scheme) in [
        ("export", "--server", "http"),
        ("export", "--server", "ftp"),
        ("serve", "--labeler", "ftp"),
        ("serve", "--bsync", "ftp"),
    ] {
        let (succeeded, output) =
            run(site.command(name, &[flag, &format!("{scheme}://{url}")])).await;
        assert!(!succeeded && !output.contains("hunter2"), "{output}");
    }
    let sources = [
        "--log",
        "trace",
        "--labeler",
        &format!("ws://{url}"),
        "--bsync",
        &format!("http://{url}"),
        "--bsync-key",
        "k",
    ];
    let scene = Scene::new(&site, V1, &sources).await;
    scene.play([put("a", "mute", "m", 1, json!({"subject": did("private")}))]).await;
    scene.mute(Method::PUT, "b", "private").await;
    assert_eq!(scene.flags("b", "private").await, "muted");
    let has_failed = |source: &&Value| source["lastError"].is_string();
    let status = scene
        .until(|status| {
            status["sources"].as_array().unwrap().iter().filter(has_failed).count() == 2
        })
        .await;
    let shown = scene.process.log() + &status.to_string();
    assert!(!shown.contains("hunter2") && !shown.contains("did:web:private"), "{shown}");
}

#[tokio::test]
async fn sighup_reads_the_tokens_again_and_keeps_them_if_the_file_is_bad() {
    let site = Site::embedded().await;
    let file = site.path().join("tokens");
    std::fs::write(&file, "TOKEN=the-first-long-token:check").unwrap();
    let instance =
        Instance::spawn(site.command("serve", &["--tokens-file", file.to_str().unwrap()])).await;
    instance.process.logged("variable's name").await;
    let status = async |token| {
        instance
            .request(Method::GET, "/v1/status")
            .bearer_auth(token)
            .send()
            .await
            .unwrap()
            .status()
    };
    for (content, said) in
        [("the-second-long-token:check", "read again"), ("no scopes", "keeping the old")]
    {
        std::fs::write(&file, content).unwrap();
        instance.process.signal(Signal::HUP);
        instance.process.logged(said).await;
        assert_eq!(
            [status("TOKEN=the-first-long-token").await, status("the-second-long-token").await],
            [401, 200]
        );
    }
}

#[tokio::test]
async fn a_unix_socket_serves_and_is_taken_over_after_a_crash() {
    let site = Site::embedded().await;
    assert!(site.import(as_lines([block("a", "b", "r", 1)]), &[]).await.0);
    let path = site.path().join("socket");
    for _ in 0..2 {
        let process = Process::spawn(
            site.command("serve", &["--listen", &format!("unix:{}", path.display())]),
        );
        process.logged("listening on unix:").await;
        let (mut socket, mut reply) = (UnixStream::connect(&path).await.unwrap(), String::new());
        let request = "GET /v1/blocked?subject=did:web:b&by=did:web:a HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n";
        socket.write_all(request.as_bytes()).await.unwrap();
        socket.read_to_string(&mut reply).await.unwrap();
        assert!(reply.ends_with(r#"{"blocked":true}"#), "{reply}");
    }
}

#[tokio::test]
#[ignore = "needs a CQL server; use scripts/test"]
async fn a_healthy_reader_does_not_say_that_it_is_not_connected_on_cql() {
    let site = Site::cql().await;
    let (scene, other) = (Scene::new(&site, V1, &[]).await, Site::on(site.store.clone()));
    scene.play([block("a", "b", "r", 1)]).await;
    let (reader, mut status) = (other.serve(&scene.stream.flags()).await, blocksieve());
    status.args(["status", "--server", &reader.url]);
    let (succeeded, output) = run(status).await;
    assert!(
        succeeded && output.contains("reader") && !output.contains("not connected"),
        "{output}"
    );
}
