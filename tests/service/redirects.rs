//! An archive may send its downloads to a CDN, which must never see the key.

use std::sync::{Arc, Mutex};

use axum::{
    Json,
    response::{IntoResponse, Redirect},
};

use crate::support::{http::Upstream, *};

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
