//! `/v1/feed`, records in replies, and an account's mutes. `scripts/interop` holds the feed's rule to
//! the real AppView's.

use crate::support::*;

on_both_stores!(a_feed_item_is_hidden_for_each_part_that_the_appview_weighs);

async fn a_feed_item_is_hidden_for_each_part_that_the_appview_weighs(site: Site) {
    let (scene, trolls) = (Scene::new(&site, V1, &[]).await, list_uri("o", "l"));
    scene
        .play([
            block("blocker", "me", "r", 1),
            list("o", "l", "modlist", 1),
            item("o", &trolls, "listed", "i", 1),
            subscribe("me", &trolls, "s", 1),
        ])
        .await;
    for subject in ["muted", "reposter&onlyReposts=true", "quoter&onlyQuoteposts=true"] {
        scene.mute(Method::PUT, "me", subject).await;
    }
    let cases = [
        ("post:ok", ""),
        ("post:blocker", "authorBlocked"),
        ("post:muted repost:listed", "authorMuted reposterBlocked"),
        ("post:ok repost:muted", "reposterMuted"),
        ("post:ok repost:reposter", "repostsMuted"),
        ("post:reposter", ""),
        ("post:quoter", ""),
        ("post:quoter quote:ok", "quotepostsMuted"),
        ("post:ok quote:blocker", ""),
        ("post:ok parent:muted grandparent:listed", "grandparentBlocked"),
        ("post:ok parent:blocker", "parentBlocked"),
    ];
    let to_item = |parts: &str| {
        let parts = parts.split(' ').flat_map(|part| part.split_once(':'));
        Value::from_iter(
            parts.map(|(part, name)| (part, format!("at://{}/app.bsky.feed.post/1", did(name)))),
        )
    };
    let mut items = Vec::from_iter(cases.iter().map(|case| to_item(case.0)));
    items.push(json!({"post": "at://a.handle/app.bsky.feed.post/1"}));
    let reasons = cases
        .iter()
        .map(|case| case.1)
        .chain(["invalid"])
        .enumerate()
        .filter(|(_, reasons)| !reasons.is_empty());
    let expected = reasons.map(
        |(index, reasons)| json!({"index": index, "reasons": Vec::from_iter(reasons.split(' '))}),
    );
    let body =
        json!({"viewer": did("me"), "items": items, "include": ["blocks", "mutes", "scopedMutes"]});
    assert_eq!(
        scene.ok(Method::POST, "/v1/feed", Some(body)).await["hidden"],
        Value::from_iter(expected)
    );

    let body = json!({"actor": did("me"), "others": [did("blocker"), did("listed")], "include": ["blocks", "records"]});
    let matches = &scene.check(body).await["matches"];
    assert_eq!(
        matches[0]["records"],
        json!({"blockedBy": "at://did:web:blocker/app.bsky.graph.block/r"})
    );
    assert_eq!(matches[1]["records"], json!({"blockingByList": trolls}));

    let mutes = scene.get("/v1/mutes?actor=did:web:me&limit=2").await;
    assert_eq!(
        mutes["mutes"],
        json!([{"subject": did("muted")}, {"subject": did("quoter"), "onlyQuoteposts": true}])
    );
    let rest = scene
        .get(&format!("/v1/mutes?actor=did:web:me&cursor={}", mutes["cursor"].as_str().unwrap()))
        .await;
    let mutes = json!([{"subject": did("reposter"), "onlyReposts": true}]);
    assert_eq!(rest, json!({"mutes": mutes, "caveats": ["noBackfill"]}));
}

#[tokio::test]
async fn only_a_quoted_post_makes_a_quote_post() {
    let site = Site::embedded().await;
    let instance = site.serve(&[]).await;
    instance
        .ok(Method::PUT, "/v1/mutes?actor=did:web:v&subject=did:web:a&onlyQuoteposts=true", None)
        .await;
    let items = ["feed.generator", "graph.list", "feed.post", "graph.starterpack"]
        .map(|kind| json!({"post": "at://did:web:a/app.bsky.feed.post/1", "quote": format!("at://did:web:q/app.bsky.{kind}/1")}));
    let page =
        json!({"viewer": did("v"), "items": items, "include": ["blocks", "mutes", "scopedMutes"]});
    let reply = instance.ok(Method::POST, "/v1/feed", Some(page)).await;
    assert_eq!(reply["hidden"], json!([{"index": 2, "reasons": ["quotepostsMuted"]}]));
}
