//! The websocket consumer against hosts that misbehave.

use std::sync::Arc;

use futures_util::{SinkExt, StreamExt};

use crate::support::*;

#[tokio::test]
async fn asks_only_for_our_collections_and_resumes_from_the_durable_cursor() {
    let (site, host) = (Site::embedded().await, Host::new(V1).await);
    let instance = site.serve(&["--stream", &host.url]).await;
    let mut connection = host.accept().await;
    let asked: Vec<_> =
        connection.query.iter().map(|(name, value)| format!("{name}={value}")).collect();
    assert_eq!(
        asked,
        ["block", "list", "listitem", "listblock", "mute"]
            .map(|name| format!("wantedCollections=app.bsky.graph.{name}"))
    );

    let cursor = connection.send_v1(block("a", "b", "r1", 1)).await;
    instance.reached(cursor).await;
    drop(connection);
    let mut connection = host.accept().await;
    assert_eq!(connection.cursor(), Some(cursor));

    // Irrelevant events move the cursor too. But so young a connection may have skipped ahead to
    // one, so the next begins where this did.
    let identity = json!({"did": did("a"), "kind": "identity", "identity": {}});
    instance.reached(connection.send_v1(identity).await).await;
    drop(instance);
    let _instance = site.serve(&["--stream", &host.url, "--cursor", "5"]).await;
    assert_eq!(host.accept().await.cursor(), Some(cursor));
}

#[tokio::test]
async fn bad_events_are_counted_and_skipped() {
    let (site, host) = (Site::embedded().await, Host::new(V1).await);
    let instance = site.serve(&["--stream", &host.url]).await;
    let mut connection = host.accept().await;
    connection.send_v1(block("a", "b", "r1", 1)).await;
    connection.send(r#"{"did":"did:web:a","time_us":17"#).await;
    connection.send(vec![0xff; 9]).await;
    connection.send("[".repeat(1 << 20)).await;
    connection.send(" ".repeat(6 << 20)).await;
    connection.send_v1(put("a", "block", "r2", 1, json!({"subject": "handle.test"}))).await;
    connection.send_v1(block("a", "c", "bad key", 1)).await;
    connection.send_v1(json!({"did": did("a"), "kind": "Commit"})).await;
    let cursor = connection.send_v1(block("a", "d", "r3", 1)).await;

    let status = instance.reached(cursor).await;
    assert_eq!([&status["sources"][0]["rejected"], &status["sources"][0]["gaps"]], [7, 0]);
    for (other, expected) in [("b", "blocking"), ("c", ""), ("d", "blocking")] {
        assert_eq!(instance.flags("a", other).await, expected);
    }
}

#[tokio::test]
async fn a_message_too_large_to_read_is_stepped_over_and_reported_as_a_gap() {
    let site = Site::embedded().await;
    let scene = Scene::new(&site, V2, &[]).await;
    scene.play([block("a", "b", "r1", 1)]).await;
    scene.stream.push(2, " ".repeat(33 << 20));
    scene.play([block("a", "c", "r2", 2)]).await;
    assert_eq!(scene.status().await["sources"][0]["gaps"], 1);
    assert_eq!(scene.flags("a", "c").await, "blocking");
}

#[tokio::test]
async fn a_silent_socket_is_replaced_but_a_quiet_one_is_kept() {
    let (site, host) = (Site::embedded().await, Host::new(V1).await);
    let instance = site.serve(&["--stream", &host.url, "--stream-timeout", "1500ms"]).await;
    let _never_read = host.accept().await;
    let mut connection = host.accept().await;
    instance.process.logged("the host has been silent").await;
    // Together these pings span more than the timeout.
    for _ in 0..5 {
        assert!(connection.socket.next().await.unwrap().unwrap().is_ping());
        connection.socket.flush().await.unwrap();
    }
}

#[tokio::test]
async fn speaks_tls_to_a_host_that_it_trusts_and_no_other() {
    let certificate = |name: &str| rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
    let (trusted, impostor) = (certificate("127.0.0.1"), certificate("127.0.0.1"));
    let acceptor = |key: &rcgen::CertifiedKey<rcgen::KeyPair>| {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap();
        let secret = key.signing_key.serialize_der().try_into().unwrap();
        let config = config
            .with_no_client_auth()
            .with_single_cert(vec![key.cert.der().clone()], secret)
            .unwrap();
        tokio_rustls::TlsAcceptor::from(Arc::new(config))
    };
    let (site, host) = (Site::embedded().await, Host::new(V1).await);
    std::fs::write(site.path().join("ca.pem"), trusted.cert.pem()).unwrap();
    let mut command = site.command("serve", &["--stream", &host.url.replace("ws:", "wss:")]);
    command.env("SSL_CERT_FILE", site.path().join("ca.pem"));
    let instance = Instance::spawn(command).await;

    assert!(acceptor(&impostor).accept(host.accept_tcp().await).await.is_err());
    let stream = acceptor(&trusted).accept(host.accept_tcp().await).await.unwrap();
    let mut connection = Connection::upgrade(stream).await.unwrap();
    instance.reached(connection.send_v1(block("a", "b", "r1", 1)).await).await;
    assert_eq!(instance.flags("a", "b").await, "blocking");
}

/// In process, with a sink that waits for the test, since no store can be held up for that long
/// without losing the lease.
#[tokio::test(flavor = "multi_thread")]
async fn pings_are_answered_while_the_store_is_stuck_and_nothing_is_lost() {
    use blocksieve::unstable::{
        graph::{Event, Notes},
        source::{
            Endpoint, Resume, Sink,
            socket::{Consumer, Websockets},
        },
    };

    struct Stuck(tokio::sync::Mutex<usize>);

    #[async_trait::async_trait]
    impl Sink for Stuck {
        async fn commit(&self, events: Vec<Event>) -> anyhow::Result<()> {
            *self.0.lock().await +=
                events.iter().filter(|event| matches!(event, Event::Record { .. })).count();
            Ok(())
        }

        async fn notes(&self) -> anyhow::Result<Notes> {
            unreachable!()
        }

        async fn settle(&self) -> anyhow::Result<()> {
            unreachable!()
        }
    }

    let (host, sink) = (Host::new(V2).await, Arc::new(Stuck(0.into())));
    let endpoint: Endpoint = host.url.parse().unwrap();
    let resume = Resume::new(&endpoint, &Notes::new(), Some(0));
    let stuck = sink.0.lock().await;
    tokio::spawn(
        Consumer::new(
            endpoint,
            Arc::new(Websockets),
            resume,
            sink.clone(),
            Arc::default(),
            std::time::Duration::from_secs(600),
        )
        .run(),
    );

    let mut connection = host.accept().await;
    for seq in 1..=4 * sink.batch_events() as u64 {
        connection
            .socket
            .feed(as_v2(&block("a", "b", "r1", seq), seq).to_string().into())
            .await
            .unwrap();
    }
    connection.send(Message::Ping("there?".into())).await;
    assert_eq!(connection.socket.next().await.unwrap().unwrap(), Message::Pong("there?".into()));

    // It kept no more than two batches, and asks again from exactly their end.
    drop(stuck);
    let cursor = host.accept().await.cursor().unwrap() as usize;
    assert_eq!(*sink.0.lock().await, cursor);
    assert!(cursor <= 2 * sink.batch_events());
}
