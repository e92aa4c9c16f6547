//! Lists are joined when asked, and `explain` says why a path counts or not.

use crate::support::*;

on_both_stores!(a_list_counts_only_while_it_is_a_modlist_that_exists, several_paths_to_one_pair);

/// Each path's reason for being void, or "in force".
async fn explained(instance: &Instance, actor: &str, other: &str) -> Vec<String> {
    let reply =
        instance.get(&format!("/v1/explain?actor={}&other={}", did(actor), did(other))).await;
    assert_eq!(set_flags(&reply["flags"]), instance.flags(actor, other).await);
    let paths = reply["paths"].as_array().unwrap().iter();
    paths.map(|path| path["reason"].as_str().unwrap_or("in force").to_owned()).collect()
}

async fn a_list_counts_only_while_it_is_a_modlist_that_exists(site: Site) {
    let (scene, trolls) = (Scene::new(&site, V1, &[]).await, list_uri("owner", "trolls"));
    scene.play([subscribe("a", &trolls, "s1", 1), item("owner", &trolls, "b", "i1", 1)]).await;
    assert!(explained(&scene, "a", "b").await[0].starts_with("the list's record is not known"));

    for (event, expected) in [
        (list("owner", "trolls", "modlist", 2), "in force"),
        (list("owner", "trolls", "curatelist", 3), "the list is not a moderation list"),
        (list("owner", "trolls", "modlist", 4), "in force"),
        (delete("owner", "list", "trolls", 5), "the list was deleted"),
        (list("owner", "trolls", "modlist", 6), "in force"),
    ] {
        scene.play([event]).await;
        assert_eq!(explained(&scene, "a", "b").await, [expected]);
        assert_eq!(
            scene.flags("b", "a").await,
            if expected == "in force" { "blockedByList" } else { "" }
        );
        assert_eq!(
            scene.get("/v1/blocked?subject=did:web:b&by=did:web:a").await["blocked"],
            expected == "in force"
        );
    }

    // Nobody blocks themselves, owning is not subscribing, and a listed owner is blocked.
    scene
        .play([item("owner", &trolls, "a", "i2", 7), item("owner", &trolls, "owner", "i3", 7)])
        .await;
    assert_eq!(explained(&scene, "a", "a").await, ["nobody blocks or mutes themselves"; 2]);
    assert_eq!(
        [scene.flags("owner", "b").await, scene.flags("a", "owner").await],
        ["", "blockingByList"]
    );

    scene.play([item("stranger", &trolls, "c", "i1", 1)]).await;
    assert_eq!(explained(&scene, "a", "c").await, ["the item is not from the list's owner"]);
    assert_eq!(scene.flags("a", "c").await, "");
}

async fn several_paths_to_one_pair(site: Site) {
    let scene = Scene::new(&site, V1, &[]).await;
    let [one, two] = ["one", "two"].map(|name| list_uri("owner", name));
    scene
        .play([
            list("owner", "one", "modlist", 1),
            list("owner", "two", "modlist", 1),
            item("owner", &one, "b", "i1", 2),
            item("owner", &two, "b", "i2", 2),
            item("owner", &two, "b", "i3", 2),
            subscribe("a", &one, "s1", 1),
            subscribe("a", &two, "s2", 1),
            subscribe("a", &two, "s3", 1),
        ])
        .await;
    assert_eq!(explained(&scene, "a", "b").await, ["in force", "in force"]);

    // A dead list beside a live one, whose duplicates go one at a time.
    scene
        .play([
            delete("owner", "list", "one", 3),
            delete("owner", "listitem", "i2", 3),
            delete("a", "listblock", "s2", 2),
        ])
        .await;
    assert_eq!(explained(&scene, "a", "b").await, ["the list was deleted", "in force"]);
    assert_eq!(
        scene.get("/v1/explain?actor=did:web:b&other=did:web:a").await["paths"][1],
        json!({"flag": "blockedByList", "inForce": true, "list": two, "records": [
            "at://did:web:a/app.bsky.graph.listblock/s3", "at://did:web:owner/app.bsky.graph.listitem/i3",
        ]})
    );

    scene.play([block("b", "a", "r1", 1)]).await;
    let path = "/xrpc/app.bsky.graph.getRelationships?actor=did:web:a&others=b.test&others=did:web:b&others=did:web:a";
    let relationship = "app.bsky.graph.defs#relationship";
    assert_eq!(
        scene.get(path).await,
        json!({"actor": "did:web:a", "relationships": [
            {"$type": "app.bsky.graph.defs#notFoundActor", "actor": "b.test", "notFound": true},
            {"$type": relationship, "did": "did:web:b", "blockedBy": "at://did:web:b/app.bsky.graph.block/r1", "blockingByList": two},
            {"$type": relationship, "did": "did:web:a"},
        ]})
    );

    scene.play([delete("a", "listblock", "s3", 3)]).await;
    assert_eq!(scene.flags("a", "b").await, "blockedBy");
}
