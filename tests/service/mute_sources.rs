//! Mutes are known only while a source that the operator named is current.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use axum::Json;

use crate::support::{http::Upstream, *};

async fn muted(instance: &Instance) -> Value {
    let reply = instance
        .check(json!({"actor": did("a"), "others": [did("b")], "include": ["mutes"]}))
        .await;
    json!({"muted": reply["matches"][0]["muted"] == true, "caveats": reply["caveats"]})
}

#[tokio::test]
async fn a_streams_mute_records_count_only_if_the_operator_says_so() {
    let mut mute = block("a", "b", "r", 1);
    mute["commit"]["collection"] = json!("app.bsky.graph.mute");
    mute["commit"]["record"]["$type"] = json!("app.bsky.graph.mute");
    for (flags, expected) in [
        (&[][..], json!({"muted": false, "caveats": ["noBackfill", "noMutes"]})),
        (&["--stream-mutes"], json!({"muted": true, "caveats": ["noBackfill"]})),
    ] {
        let site = Site::embedded().await;
        let scene = Scene::new(&site, V1, flags).await;
        scene.play([mute.clone()]).await;
        eventually(async || (muted(&scene).await == expected).then_some(())).await;
    }
}

#[tokio::test]
async fn bsync_counts_only_from_the_end_of_its_log_until_it_fails() {
    let (site, replies) = (Site::embedded().await, Arc::new(AtomicU32::new(1)));
    let left = replies.clone();
    let bsync = Upstream::new(None, move |call| {
        left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1))
            .or(Err(reqwest::StatusCode::BAD_GATEWAY))?;
        let after = call.body["cursor"].as_str().unwrap().parse().unwrap_or(0);
        let mute = |(subject, id): (_, usize)| {
            json!({"id": id.to_string(), "type": "TYPE_ADD", "actorDid": did("a"), "subject": did(subject)})
        };
        let page = Vec::from_iter(["c", "d", "e", "b"].into_iter().zip(1..).skip(after).take(2).map(mute));
        Ok::<_, reqwest::StatusCode>(Json(json!({"cursor": (after + page.len()).to_string(), "operations": page})))
    })
    .await;
    let instance = site.serve(&["--bsync", &bsync.url]).await;
    instance.mute(Method::PUT, "x", "y").await;
    instance.until(|status| status["sources"][0]["lastError"].is_string()).await;
    assert_eq!(
        muted(&instance).await,
        json!({"muted": false, "caveats": ["noBackfill", "noMutes"]})
    );
    for (left, caveats) in
        [(u32::MAX, json!(["noBackfill"])), (0, json!(["noBackfill", "noMutes"]))]
    {
        replies.store(left, Relaxed);
        eventually(async || {
            (muted(&instance).await == json!({"muted": true, "caveats": caveats})).then_some(())
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_restart_bsync_is_current_without_an_empty_poll() {
    let site = Site::embedded().await;
    let bsync = Upstream::new(None, move |call| {
        if call.body["cursor"] == "7" {
            // The real one holds it for ten seconds.
            return axum::body::Body::from_stream(futures_util::stream::pending::<
                std::io::Result<Vec<u8>>,
            >());
        }
        let mute =
            json!({"id": "7", "type": "TYPE_ADD", "actorDid": did("a"), "subject": did("b")});
        json!({"operations": [mute], "cursor": "7"}).to_string().into()
    })
    .await;
    for is_muted in [true, false] {
        let instance = site.serve(&["--bsync", &bsync.url]).await;
        instance.until(|status| status["coverage"]["mutes"] == true).await;
        assert_eq!(muted(&instance).await["muted"], is_muted);
        // The operation that is read again must not undo this.
        instance.mute(Method::DELETE, "a", "b").await;
        instance.stop().await;
    }
}
