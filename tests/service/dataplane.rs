//! The data plane when things go wrong. `scripts/interop` runs it under the real AppView.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{HeaderMap, Request, Response, body::Incoming, service::service_fn};
use hyper_util::{
    client::legacy::Client,
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio_util::task::AbortOnDropHandle;

use crate::support::*;

/// One pair, `did:web:a` and `did:web:b`.
const PAIR: &[u8] = b"\0\0\0\0\x18\x0a\x16\x0a\x09did:web:a\x12\x09did:web:b";
const NO_BLOCK: &[u8] = b"\0\0\0\0\x05\x0a\x01\0\x12\0";
const BLOCK: &[u8] =
    b"\0\0\0\0\x2c\x0a\x01\x01\x12\x27\x12\x25at://did:web:a/app.bsky.graph.block/r";

/// Knows of no block, fails any other call, and keeps the headers that it gets.
async fn upstream() -> (String, Arc<Mutex<Vec<HeaderMap>>>, AbortOnDropHandle<()>) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, calls) =
        (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<Vec<_>>>::default());
    let seen = calls.clone();
    let service = service_fn(move |request: Request<Incoming>| {
        seen.lock().unwrap().push(request.headers().clone());
        let is_known = request.uri().path().ends_with("/GetBlockExistence");
        let mut trailers = HeaderMap::new();
        trailers.insert("grpc-status", if is_known { 0 } else { 5 }.into());
        trailers.insert("x-cost", 7.into());
        let body =
            Full::new(Bytes::from(NO_BLOCK)).with_trailers(std::future::ready(Some(Ok(trailers))));
        let reply = Response::builder()
            .header("content-type", "application/grpc")
            .header("trailer", "grpc-status, x-cost");
        std::future::ready(Ok::<_, Infallible>(
            reply.header("transfer-encoding", "chunked").body(body).unwrap(),
        ))
    });
    let accepting = tokio::spawn(async move {
        let mut connections = tokio::task::JoinSet::new();
        while let Ok((socket, _)) = listener.accept().await {
            let (server, service) = (auto::Builder::new(TokioExecutor::new()), service.clone());
            connections
                .spawn(async move { server.serve_connection(TokioIo::new(socket), service).await });
        }
    });
    (url, calls, AbortOnDropHandle::new(accepting))
}

/// The body, and the headers and trailers together.
async fn call(instance: &Instance, method: &str, is_http2: bool) -> Option<(Bytes, HeaderMap)> {
    let url = instance.process.logged("the data plane is at ").await;
    let request = Request::post(format!("{url}/bsky.Service/{method}"))
        .header("content-type", "application/grpc");
    let request =
        request.header("te", "trailers").header("grpc-timeout", "20S").header("x-trace", "t");
    let client = Client::builder(TokioExecutor::new()).http2_only(is_http2).build_http();
    let (head, body) = client
        .request(request.body(Full::new(Bytes::from(PAIR))).unwrap())
        .await
        .ok()?
        .into_parts();
    let (body, mut fields) = (body.collect().await.unwrap(), head.headers);
    fields.extend(body.trailers().cloned().unwrap_or_default());
    Some((body.to_bytes(), fields))
}

async fn site_with_a_block(is_complete: bool) -> Site {
    let site = Site::embedded().await;
    assert!(site.import(as_lines([block("a", "b", "r", 1)]), &[]).await.0);
    assert!(!is_complete || run(site.command("backfill", &["--declare-complete"])).await.0);
    site
}

fn flags<'a>(upstream: &'a str, more: &[&'a str]) -> Vec<&'a str> {
    [&["--dataplane-listen", "127.0.0.1:0", "--dataplane-upstream", upstream], more].concat()
}

#[tokio::test]
async fn other_calls_pass_with_their_headers_trailers_and_errors() {
    let (site, (url, calls, _upstream)) = (site_with_a_block(true).await, upstream().await);
    let instance = site.serve(&flags(&url, &[])).await;
    for is_http2 in [false, true] {
        assert_eq!(call(&instance, "GetBlockExistence", is_http2).await.unwrap().0, BLOCK);
        assert!(calls.lock().unwrap().is_empty());
        let (body, fields) = call(&instance, "GetActors", is_http2).await.unwrap();
        assert_eq!(body, NO_BLOCK);
        assert_eq!([&fields["grpc-status"], &fields["x-cost"]], ["5", "7"]);
        let headers = calls.lock().unwrap().pop().unwrap();
        assert_eq!([&headers["grpc-timeout"], &headers["x-trace"]], ["20S", "t"]);
    }
}

#[tokio::test]
async fn when_blocks_may_be_missing_upstream_answers_or_nobody_does() {
    let (site, (url, _, _upstream)) = (site_with_a_block(false).await, upstream().await);
    for (flags, body, status) in [
        (flags(&url, &[]), NO_BLOCK, "0"),
        (flags(&url, &["--dataplane-mode", "sole"]), b"", "14"),
        (flags("http://127.0.0.1:1", &[]), b"", "14"),
    ] {
        let instance = site.serve(&flags).await;
        for is_http2 in [false, true] {
            let reply = call(&instance, "GetBlockExistence", is_http2).await.unwrap();
            assert_eq!((&reply.0[..], reply.1["grpc-status"].to_str().unwrap()), (body, status));
        }
    }
}

#[tokio::test]
async fn shadow_mode_serves_upstreams_answer_and_counts_the_difference() {
    let (site, (url, _, _upstream)) = (site_with_a_block(true).await, upstream().await);
    let instance = site.serve(&flags(&url, &["--dataplane-mode", "shadow"])).await;
    eventually(async || {
        assert_eq!(call(&instance, "GetBlockExistence", true).await.unwrap().0, NO_BLOCK);
        (instance.status().await["dataplane"]["onlyOurs"] == 1).then_some(())
    })
    .await;
}

#[tokio::test]
async fn only_allowed_networks_may_call() {
    let site = site_with_a_block(true).await;
    let open = ["--dataplane-listen", "0.0.0.0:0", "--dataplane-upstream", "http://127.0.0.1:1"];
    let (succeeded, output) = run(site.command("serve", &open)).await;
    assert!(!succeeded && output.contains("--dataplane-allow"), "{output}");
    let instance =
        site.serve(&flags("http://127.0.0.1:1", &["--dataplane-allow", "10.0.0.0/8"])).await;
    assert_eq!(call(&instance, "GetBlockExistence", false).await, None);
}

#[tokio::test]
async fn large_calls_share_one_budget_of_memory() {
    // It accepts connections, and never reads from them.
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (site, upstream) =
        (site_with_a_block(true).await, format!("http://{}", silent.local_addr().unwrap()));
    let instance = site.serve(&flags(&upstream, &[])).await;
    let (url, before) =
        (instance.process.logged("the data plane is at ").await, instance.process.peak_megabytes());
    let empty_pairs = b"\x0a\0".repeat(8_000_000);
    let body =
        Bytes::from([&[0][..], &(empty_pairs.len() as u32).to_be_bytes(), &empty_pairs].concat());
    let send = || {
        let request = http_client().post(format!("{url}/bsky.Service/GetBlockExistence"));
        request
            .header("content-type", "application/grpc")
            .header("grpc-timeout", "2S")
            .body(body.clone())
            .send()
    };
    send().await.unwrap();
    assert!(
        instance.process.peak_megabytes() < before + 100,
        "{}",
        instance.process.peak_megabytes()
    );
    futures_util::future::join_all((0..40).map(|_| send())).await;
    assert!(
        instance.process.peak_megabytes() < before + 400,
        "{}",
        instance.process.peak_megabytes()
    );
    assert_eq!(call(&instance, "GetBlockExistence", false).await.unwrap().0, BLOCK);
}

#[tokio::test]
async fn upstream_answers_as_soon_as_our_stream_is_cut() {
    let (site, (url, _, _upstream)) = (site_with_a_block(true).await, upstream().await);
    let stream = Replay::new(V1).await;
    let instance =
        site.serve(&[&flags(&url, &["--quiet-stream"])[..], &stream.flags()].concat()).await;
    let answers = async |expected| {
        eventually(async || {
            (call(&instance, "GetBlockExistence", true).await.unwrap().0 == expected).then_some(())
        })
        .await
    };
    answers(BLOCK).await;
    stream.drop_connections();
    drop(stream);
    answers(NO_BLOCK).await;
    assert_eq!(instance.status().await["caveats"], json!(["noMutes"]));
}
