//! An archive may send its downloads to a CDN, which must never see the key. A relay sends `getRepo`
//! to the account's own server.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use axum::{
    Json,
    response::{IntoResponse, Redirect},
};

use crate::support::{http::Upstream, *};

#[tokio::test]
async fn a_relays_redirect_leads_to_the_accounts_server_and_waits_for_its_rate_limit() {
    let (repo, has_refused) =
        (car("a", 1, &[block("a", "b", "r", 1)]).await, Arc::<AtomicBool>::default());
    let pds = Upstream::new(None, move |_| match has_refused.swap(true, Relaxed) {
        true => repo.clone().into_response(),
        false => (reqwest::StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response(),
    })
    .await;
    let there = format!("{}/xrpc/com.atproto.sync.getRepo?did=did:web:a", pds.url);
    let relay = Upstream::new(None, move |_| Redirect::temporary(&there)).await;
    let site = Site::embedded().await;
    let backfill = |did| run(site.command("backfill", &["--pds", &relay.url, did]));

    let (succeeded, output) = backfill("did:web:a").await;
    assert!(succeeded, "{output}");
    let (succeeded, output) = backfill("did:web:other").await;
    assert!(!succeeded && output.contains("sent the repository of did:web:a"), "{output}");
    assert_eq!(site.serve(&[]).await.flags("a", "b").await, "blocking");
}

#[tokio::test]
async fn an_archives_redirects_are_followed_without_its_key() {
    let (site, stream, seen) =
        (Site::embedded().await, Replay::new(V2).await, Arc::<Mutex<String>>::default());
    let heard = seen.clone();
    // A second hop within the CDN is where a client that compares only with the last would send the key.
    let cdn = Upstream::new(None, move |call| {
        *heard.lock().unwrap() += &format!("{:?} {:?}\n", call.headers, call.query);
        match call.method.as_str() {
            "signed" => Redirect::temporary("/edge").into_response(),
            _ => archive_block(&[(1, block("a", "b", "r", 1))]).into_response(),
        }
    })
    .await;
    let signed = format!("{}/signed", cdn.url);
    let archive = Upstream::new(Some(&stream), move |call| {
        let segment = json!({"name": "s", "mode": "blocks", "blocks": [{"first": 0, "last": 0}]});
        match (call.method.as_str(), call.authorization.as_str()) {
            ("planSnapshot", "Bearer hunter2") => {
                Json(json!({"sealedTipSeq": 1, "plannedThroughSeq": 1, "segments": [segment]}))
                    .into_response()
            }
            ("getBlock", "Bearer hunter2") => Redirect::temporary(&signed).into_response(),
            _ => reqwest::StatusCode::UNAUTHORIZED.into_response(),
        }
    })
    .await;
    let (succeeded, output) =
        run(site.command("backfill", &["--jetstream", &archive.url, "--api-key", "hunter2"])).await;
    assert!(succeeded, "{output}");
    assert_eq!(site.serve(&[]).await.flags("a", "b").await, "blocking");
    let seen = seen.lock().unwrap();
    assert!(seen.lines().count() == 2 && !seen.contains("hunter2"), "{seen}");
}
