//! Which of these accounts are on the caller's own lists?

use crate::support::{http::plc, servers::Servers, *};

on_both_stores!(only_a_list_that_exists_and_whose_owner_is_active_holds_anyone);

fn records() -> Vec<Value> {
    let (owner, other) = (plc("owner"), plc("other"));
    vec![
        list(&owner, "curated", "curatelist", 1),
        list(&other, "mod", "modlist", 1),
        item(&owner, &list_uri(&owner, "curated"), &plc("a"), "i", 1),
        item(&other, &list_uri(&other, "mod"), &plc("a"), "i", 1),
        item(&other, &list_uri(&other, "mod"), &plc("b"), "j", 1),
        // A stranger's item.
        item(&other, &list_uri(&owner, "curated"), &plc("c"), "k", 1),
        block(&plc("c"), &plc("viewer"), "r", 1),
    ]
}

fn lists() -> [String; 2] {
    [list_uri(&plc("owner"), "curated"), list_uri(&plc("other"), "mod")]
}

async fn holds_both(instance: &Instance) {
    let ([a, b, c], lists) = (["a", "b", "c"].map(plc), lists());
    let mut page = json!({"others": [a, b, c, "nonsense"], "lists": lists, "wait": "10s"});
    let on = [
        json!({"index": 0, "did": a, "onLists": lists}),
        json!({"index": 1, "did": b, "onLists": [lists[1]]}),
    ];
    let invalid = json!({"index": 3, "error": "InvalidDid"});
    assert_eq!(instance.check(page.clone()).await["matches"], json!([on[0], on[1], invalid]));
    page["actor"] = json!(plc("viewer"));
    let blocker = json!({"index": 2, "did": c, "blockedBy": true});
    assert_eq!(instance.check(page).await["matches"], json!([on[0], on[1], blocker, invalid]));

    let items = json!([{"post": a}, {"post": c, "repost": b}, {"post": c, "parent": a}]);
    let feed =
        instance.ok(Method::POST, "/v1/feed", Some(json!({"items": items, "lists": lists}))).await;
    assert_eq!(
        feed["hidden"],
        json!([{"index": 0, "reasons": ["authorListed"]}, {"index": 1, "reasons": ["reposterListed"]}])
    );
}

async fn only_a_list_that_exists_and_whose_owner_is_active_holds_anyone(site: Site) {
    for flags in [&["--no-gate"][..], &[]] {
        let site = if flags.is_empty() { &site } else { &Site::embedded().await };
        let scene = Scene::new(site, V2, flags).await;
        scene.play(records()).await;
        holds_both(&scene).await;
        scene
            .play([
                delete(&plc("owner"), "list", "curated", 2),
                account(&plc("other"), "deactivated"),
            ])
            .await;
        assert_eq!(
            scene.check(json!({"others": [plc("a")], "lists": lists()})).await["matches"],
            json!([])
        );

        let page = json!({"actor": lists()[0], "others": []});
        let (status, reply) = scene.call(Method::POST, "/v1/check", Some(page)).await;
        assert!(status == 400 && reply["message"].as_str().unwrap().contains("`lists`"), "{reply}");
    }
}

#[tokio::test]
async fn on_demand_the_list_is_fetched_and_its_members_are_not() {
    let (site, servers) = (Site::embedded().await, Servers::new(records()).await);
    let scene = Scene::new(&site, V2, &servers.flags()).await;
    scene.check(json!({"others": [plc("a")], "lists": lists(), "wait": "10s"})).await;
    assert!(servers.truth().calls.iter().all(|call| call.0 != plc("a")));
    holds_both(&scene).await;

    servers.truth().is_down = true;
    let unreachable = list_uri(&plc("away"), "l");
    let page = json!({"others": [plc("a")], "lists": [unreachable], "wait": "10s"});
    let (status, reply) = scene.call(Method::POST, "/v1/check", Some(page)).await;
    assert_eq!((status, &reply["notKnown"][0]["list"]), (503, &json!(unreachable)));
}
