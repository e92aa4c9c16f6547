//! The unit is the record, not the pair.

use crate::support::*;

on_both_stores!(blocks_follow_their_records, mutes_have_scopes_and_sources);

async fn blocks_follow_their_records(site: Site) {
    let scene = Scene::new(&site, V1, &[]).await;

    // Two records for a pair.
    scene
        .play([block("a", "b", "r1", 1), block("a", "b", "r2", 2), delete("a", "block", "r1", 3)])
        .await;
    assert_eq!(
        [scene.flags("a", "b").await, scene.flags("b", "a").await],
        ["blocking", "blockedBy"]
    );
    scene.play([delete("a", "block", "r2", 4)]).await;
    assert_eq!(scene.flags("a", "b").await, "");

    // A delete before its create, which nobody can be asked about; and one commit that deletes a key and then makes it again.
    scene.play([delete("c", "block", "r1", 9), delete("c", "block", "r2", 9)]).await;
    scene.play([block("c", "a", "r1", 8), block("c", "b", "r2", 9)]).await;
    assert_eq!([scene.flags("c", "a").await, scene.flags("c", "b").await], ["blocking"; 2]);
    scene.play([delete("c", "block", "r1", 9)]).await;
    assert_eq!(scene.flags("c", "a").await, "");

    // An edit that moves the subject, and then a replay of the first version.
    let mut edit = block("d", "b", "r1", 2);
    edit["commit"]["operation"] = json!("update");
    for event in [block("d", "a", "r1", 1), edit, block("d", "a", "r1", 1)] {
        scene.play([event]).await;
    }
    assert_eq!([scene.flags("d", "a").await, scene.flags("d", "b").await], ["", "blocking"]);

    // 200 operations under one revision.
    let subjects: Vec<_> = (0..200).map(|number| did(&format!("many{number}"))).collect();
    scene
        .play(
            subjects
                .iter()
                .enumerate()
                .map(|(number, subject)| block("e", subject, &format!("r{number}"), 1)),
        )
        .await;
    let reply = scene.check(json!({"actor": did("e"), "others": subjects})).await;
    assert_eq!(reply["matches"].as_array().unwrap().len(), 200);

    // A key that is no TID, a did:web with a port, and dates that are wrong or missing.
    let with_port = "did:web:localhost%3A1234";
    scene
        .play([
            block("f", with_port, "my:own~key.", 1),
            put(
                "f",
                "block",
                "r1",
                1,
                json!({"subject": did("a"), "createdAt": "2026-01-01T00:00:00"}),
            ),
            put("f", "block", "r2", 1, json!({"subject": did("b")})),
            block("f", "f", "self", 1),
        ])
        .await;
    assert_eq!(
        scene.get("/v1/blocked?subject=did:web:localhost%253A1234&by=did:web:f").await,
        json!({"blocked": true})
    );
    assert_eq!(
        [scene.flags("f", "a").await, scene.flags("f", "b").await],
        ["blocking", "blocking"]
    );
    assert_eq!(scene.flags("f", "f").await, "");
    assert_eq!(scene.status().await["sources"][0]["rejected"], 0);
}

async fn mutes_have_scopes_and_sources(site: Site) {
    let scene = Scene::new(&site, V1, &["--stream-mutes"]).await;
    assert_eq!(scene.status().await["coverage"]["mutes"], false);
    for (scope, expected) in [
        ("", "muted"),
        ("&onlyReposts=true", "mutedReposts"),
        ("&onlyReposts=true&onlyQuoteposts=true", "mutedQuoteposts mutedReposts"),
        ("&onlyQuoteposts=true", "mutedQuoteposts"),
    ] {
        scene.mute(Method::PUT, "a", &format!("b{scope}")).await;
        assert_eq!(scene.flags("a", "b").await, expected);
        assert_eq!(
            scene.get("/v1/muted?subject=did:web:b&by=did:web:a").await["muted"],
            scope.is_empty()
        );
    }
    assert_eq!(scene.flags("b", "a").await, "");
    scene.play([account("a", "active")]).await;
    scene.until(|status| status["coverage"]["mutes"] == true).await;

    // A list mute overrides the scope.
    let noisy = list_uri("o", "noisy");
    scene.play([list("o", "noisy", "modlist", 1), item("o", &noisy, "b", "i1", 2)]).await;
    scene.mute(Method::PUT, "a", &noisy).await;
    assert_eq!(scene.flags("a", "b").await, "mutedByList");
    let only_scoped = json!({"actor": did("a"), "others": [did("b")], "include": ["scopedMutes"]});
    assert_eq!(scene.check(only_scoped).await["matches"], json!([]));
    scene.mute(Method::DELETE, "a", &noisy).await;
    scene.mute(Method::DELETE, "a", "b").await;
    assert_eq!(scene.flags("a", "b").await, "");

    scene
        .play([
            put("c", "mute", "m1", 1, json!({"subject": did("a")})),
            put("c", "mute", "m2", 1, json!({"subject": noisy})),
        ])
        .await;
    assert_eq!(
        [scene.flags("c", "a").await, scene.flags("c", "b").await],
        ["muted", "mutedByList"]
    );
    scene.play([delete("c", "mute", "m1", 2)]).await;
    assert_eq!(scene.flags("c", "a").await, "");
}

#[tokio::test]
async fn bsync_clears_mutes_and_skips_threads() {
    let operation = |id: u32, kind: Value, subject: &str| json!({"id": id.to_string(), "type": kind, "actorDid": did("a"), "subject": subject});
    let mut scoped = operation(5, json!("TYPE_ADD"), &did("d"));
    scoped["onlyReposts"] = json!(true);
    let operations = [
        operation(1, json!("TYPE_ADD"), &did("b")),
        operation(2, json!(1), &did("c")),
        operation(3, json!("TYPE_CLEAR"), ""),
        operation(4, json!("TYPE_ADD"), "at://did:web:b/app.bsky.feed.post/thread"),
        scoped,
        operation(6, json!("TYPE_ADD"), "handle.test"),
    ];
    let bsync = http::Upstream::new(None, move |call| {
        let after = call.body["cursor"].as_str().unwrap().parse().unwrap_or(0);
        let page = Vec::from_iter(operations.iter().skip(after).take(2));
        axum::Json(json!({"cursor": (after + page.len()).to_string(), "operations": page}))
    })
    .await;
    let site = Site::embedded().await;
    let instance = site.serve(&["--bsync", &bsync.url]).await;
    assert_eq!(instance.reached(6).await["sources"][0]["rejected"], 1);
    for (other, expected) in [("b", ""), ("c", ""), ("d", "mutedReposts")] {
        assert_eq!(instance.flags("a", other).await, expected);
    }
    assert!(!instance.process.log().contains("handle.test"));
}
