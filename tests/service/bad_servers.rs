//! A bad server is counted, and costs only its own accounts. Every address here is a listener of our own.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use axum::{
    Json,
    response::{IntoResponse, Redirect, Response},
};
use reqwest::StatusCode;

use crate::{
    on_demand::verdict,
    support::{
        http::{Call, Upstream, document, plc},
        servers::Servers,
        *,
    },
};

/// Counts the calls for records.
async fn counting(
    answer: impl Fn(Call, usize) -> Response + Send + Sync + 'static,
) -> (Upstream, Arc<AtomicUsize>) {
    let calls = Arc::<AtomicUsize>::default();
    let counted = calls.clone();
    let answer = move |call: Call| match &*call.method {
        "getRepoStatus" => Json(json!({"active": true})).into_response(),
        _ => answer(call, counted.fetch_add(1, Relaxed)),
    };
    (Upstream::new(None, answer).await, calls)
}

fn page_of(did: &str, call: &Call, cursor: Option<usize>) -> Response {
    let uri = format!("at://{did}/{}/r", call.query.get("collection").map_or("", |name| name));
    Json(json!({"records": [{"uri": uri, "value": {"$type": "app.bsky.graph.block", "subject": plc("v")}}], "cursor": cursor.map(|cursor| cursor.to_string())})).into_response()
}

#[tokio::test(flavor = "multi_thread")]
async fn each_kind_is_counted_and_holds_up_nobody_else() {
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let patient = counting(|_, _| {
        (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "86400")]).into_response()
    })
    .await;
    let bad = [
        (
            "looping",
            "malformed",
            counting(|call, _| page_of(&plc("looping"), &call, Some(1))).await.0,
        ),
        ("foreign", "malformed", counting(|call, _| page_of(&plc("another"), &call, None)).await.0),
        (
            "portal",
            "malformed",
            counting(|_, _| Json(json!({"welcome": true})).into_response()).await.0,
        ),
        ("missing", "refused", counting(|_, _| StatusCode::NOT_FOUND.into_response()).await.0),
        ("huge", "tooLarge", counting(|_, _| vec![b' '; 5 << 20].into_response()).await.0),
        (
            "endless",
            "tooLarge",
            counting(|call, number| match &*call.method {
                "listRecords" => {
                    Json(json!({"records": [], "cursor": number.to_string()})).into_response()
                }
                _ => StatusCode::NOT_FOUND.into_response(),
            })
            .await
            .0,
        ),
    ];
    let mut places =
        Vec::from_iter(bad.iter().map(|(name, cause, server)| (*name, *cause, server.url.clone())));
    places.extend([
        ("dead", "dead", "http://127.0.0.1:1".into()),
        ("patient", "rateLimited", patient.0.url.clone()),
    ]);
    places.push(("slow", "slow", format!("http://{}", silent.local_addr().unwrap())));

    let (site, servers) =
        (Site::embedded().await, Servers::new([block(&plc("good"), &plc("v"), "r", 1)]).await);
    servers
        .truth()
        .elsewhere
        .extend(places.iter().map(|(name, _, url)| (plc(name), Some(url.clone()))));
    let scene = Scene::new(&site, V2, &servers.flags()).await;
    let dids = Vec::from_iter(places.iter().map(|place| plc(place.0)));
    scene.ok(Method::POST, "/v1/accounts", Some(json!({"dids": dids}))).await;
    assert_eq!(verdict(&scene, "v", "good", "10s").await, "blockedBy");

    let status = scene.until(|status| status["accounts"]["unreachable"] == dids.len()).await;
    for (name, cause, _) in places {
        assert_eq!(verdict(&scene, "v", name, "30s").await, "NotKnown", "{name}");
        assert!(
            status["accounts"]["failures"][cause].is_u64()
                || scene.status().await["accounts"]["failures"][cause].is_u64(),
            "{name}: {status}"
        );
    }

    assert!(patient.1.load(Relaxed) <= 2, "the two that began together");
}

#[tokio::test]
async fn a_rate_limit_is_waited_out_and_its_end_is_kept_for_pages() {
    let (server, calls) = counting(|_, number| match number {
        0 => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response(),
        _ => (
            [
                ("ratelimit-limit", "3000"),
                ("ratelimit-remaining", "200"),
                ("ratelimit-reset", "300"),
            ],
            Json(json!({"records": []})),
        )
            .into_response(),
    })
    .await;
    let (site, servers) = (Site::embedded().await, Servers::new([]).await);
    servers.truth().elsewhere.extend(
        ["first", "announced", "awaited"].map(|name| (plc(name), Some(server.url.clone()))),
    );
    let scene = Scene::new(&site, V2, &servers.flags()).await;
    assert_eq!(verdict(&scene, "v", "first", "30s").await, "");
    let before = calls.load(Relaxed);
    scene
        .ok(Method::POST, "/v1/accounts", Some(json!({"dids": [plc("announced"), plc("awaited")]})))
        .await;
    scene.until(|status| status["accounts"]["wanted"] == 2).await;
    assert_eq!(verdict(&scene, "v", "awaited", "30s").await, "");
    assert_eq!(calls.load(Relaxed), before + 2);
    let accounts = &scene.status().await["accounts"];
    assert_eq!([&accounts["known"], &accounts["wanted"], &accounts["unreachable"]], [3, 1, 0]);
}

#[tokio::test]
async fn a_directory_that_is_no_directory_makes_nobody_known() {
    let (site, wrong) =
        (Site::embedded().await, Upstream::new(None, |_| StatusCode::NOT_FOUND).await);
    let scene = Scene::new(
        &site,
        V2,
        &["--on-demand", "--strict", "--quiet-stream", "--directory", &wrong.url],
    )
    .await;
    assert_eq!(verdict(&scene, "a", "b", "30s").await, "NotKnown");
}

#[tokio::test]
async fn a_local_directory_is_no_leave_to_call_private_addresses() {
    let calls = Arc::<AtomicUsize>::default();
    let counted = calls.clone();
    let inner = Upstream::new(None, move |_| counted.fetch_add(1, Relaxed).to_string()).await;
    let (by_address, by_name) =
        (inner.url.clone(), inner.url.replace("http://127.0.0.1", "https://localhost"));
    let directory = Upstream::new(None, move |Call { method: did, .. }| {
        if did == plc("redirected") {
            return Redirect::temporary(&by_address).into_response();
        }
        document(&did, if did == plc("named") { &by_name } else { &by_address }).into_response()
    })
    .await;
    let site = Site::embedded().await;
    let mut serve =
        site.command("serve", &["--on-demand", "--strict", "--directory", &directory.url]);
    serve.env_remove("BLOCKSIEVE_PRIVATE_NETWORK");
    let instance = Instance::spawn(serve).await.ready().await;
    let web = format!("did:web:localhost%3A{}", inner.url.rsplit(':').next().unwrap());
    let dids = [plc("numbered"), plc("named"), plc("redirected"), web];
    instance.ok(Method::POST, "/v1/accounts", Some(json!({"dids": dids}))).await;
    let status = instance.until(|status| status["accounts"]["unreachable"] == dids.len()).await;
    let causes = Vec::from_iter(status["accounts"]["failures"].as_object().unwrap().keys());
    assert_eq!(causes, ["privateAddress"]);
    assert_eq!(calls.load(Relaxed), 0);
}
