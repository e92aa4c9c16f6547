//! People name accounts by handles and links, and are shown handles and true rankings.

use crate::support::{
    http::{Upstream, plc},
    *,
};

async fn printed(instance: &Instance, words: &[&str]) -> (bool, String) {
    let mut command = blocksieve();
    command.args(words).args(["--server", &instance.url]);
    run(command).await
}

#[tokio::test(flavor = "multi_thread")]
async fn handles_and_links_name_accounts_and_only_verified_handles_show() {
    let (site, directory, [a, b, thief]) =
        (Site::embedded().await, Upstream::handles().await, ["a", "b", "thief"].map(plc));
    let scene = Scene::new(&site, V1, &["--directory", &directory.url]).await;
    let pests = list_uri(&a, "l");
    let events = [
        block(&a, &b, "r", 1),
        block(&thief, &b, "r", 1),
        list(&a, "l", "modlist", 1),
        item(&a, &pests, &b, "i", 1),
        account(&thief, "suspended"),
    ];
    scene.play(events).await;

    for other in [
        "b.test".into(),
        "\u{202a}@B.test\u{202c}".into(),
        format!("bsky.app/profile/{b}"),
        "https://bsky.app/profile/b.test/post/3l3qo2vutsw2b".to_owned(),
    ] {
        let request = scene
            .request(Method::GET, "/v1/explain")
            .query(&[("actor", "a.test"), ("other", &other)]);
        let reply: Value = request.send().await.unwrap().json().await.unwrap();
        assert_eq!(
            (&reply["other"], &reply["flags"]["blocking"]),
            (&json!(b), &json!(true)),
            "{other}"
        );
        assert!(
            printed(&scene, &["check", "a.test", &other]).await.1.contains("  blocking"),
            "{other}"
        );
    }
    for (other, cause) in [
        (&b[..31], "24 characters"),
        ("bsky.app/search", "Paste a handle"),
        ("thief.test", "no account was found"),
    ] {
        let (status, reply) =
            scene.call(Method::GET, &format!("/v1/explain?actor={a}&other={other}"), None).await;
        assert!(status == 400 && reply.to_string().contains(cause), "{reply}");
        let (succeeded, output) = printed(&scene, &["check", &a, other]).await;
        assert!(!succeeded && output.contains(cause), "{output}");
    }
    let related =
        scene.get(&format!("/xrpc/app.bsky.graph.getRelationships?actor=a.test&others={b}")).await;
    assert!(
        related["actor"] == a && related["relationships"][0]["blocking"].is_string(),
        "{related}"
    );
    assert_eq!(scene.call(Method::GET, "/v1/blocked?by=a.test&subject=b.test", None).await.0, 400);

    let names = scene.get(&format!("/v1/names?did={a}&did={thief}")).await;
    let expected = json!([{"did": a, "handle": "a.test", "status": "active"}, {"did": thief, "handle": null, "status": "suspended"}]);
    assert_eq!(names["accounts"], expected);
    let table = printed(&scene, &["blockers", "b.test"]).await.1;
    assert!(
        table.contains(&format!("{a}  a.test")) && table.contains(&format!("{thief}  (suspended)")),
        "{table}"
    );
    let members =
        printed(&scene, &["members", "bsky.app/profile/a.test/lists/l", "--format", "csv"]).await.1;
    assert!(members.contains(",b.test,active"), "{members}");
}

#[tokio::test]
async fn rankings_count_distinct_people_whose_block_still_stands() {
    let site = Site::embedded().await;
    let scene = Scene::new(&site, V1, &["--history", "1d", "--history-segment-rows", "40"]).await;
    let (pests, stale) = (list_uri("o", "pests"), list_uri("o", "stale"));
    let toggled = (0..80).flat_map(|n| {
        [
            block("fickle", "toggled", &format!("r{n}"), 1),
            delete("fickle", "block", &format!("r{n}"), 2),
        ]
    });
    let copies = (0..9).map(|n| block("fickle", "copied", &format!("c{n}"), 1));
    let crowd = (0..5).map(|n| block(&format!("p{n}"), "victim", "r", 1));
    let lists = [
        item("o", &pests, "x", "i1", 1),
        item("o", &pests, "y", "i2", 1),
        item("o", &pests, "y", "i3", 1),
        item("o", &stale, "x", "i4", 1),
        delete("o", "listitem", "i4", 2),
        subscribe("p0", &pests, "s1", 1),
        subscribe("p0", &pests, "s2", 1),
    ];
    scene.play(toggled.chain(copies).chain(crowd).chain(lists)).await;
    let end = blocksieve::unstable::graph::Micros::now().to_string();
    scene.play([delete("p0", "block", "r", 2)]).await;

    let summary = scene.get(&format!("/v1/history/summary?top=3&to={end}")).await;
    let ranked = summary["topSubjects"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| (row["subject"].clone(), row["people"].clone()));
    assert_eq!(
        json!(Vec::from_iter(ranked)),
        json!([[did("victim"), 4], [did("copied"), 1], [did("toggled"), 0]])
    );
    assert_eq!(
        [&summary["listsByMembers"], &summary["listsBySubscribers"]],
        [&json!([{"list": pests, "gained": 2}]), &json!([{"list": pests, "gained": 1}])]
    );
    let table =
        printed(&scene, &["history", "--summary", "--top", "1", "--table", "subjects"]).await.1;
    assert!(
        table.contains("victim") && !table.contains("copied") && table.contains("are unknown"),
        "{table}"
    );
}

#[tokio::test]
async fn an_impostors_own_server_cannot_give_it_a_handle() {
    let liar = Upstream::new(None, |_| axum::Json(json!({"did": plc("thief")}))).await;
    let place = liar.url.clone();
    let directory = Upstream::new(None, move |call| {
        if call.query.contains_key("handle") {
            return axum::Json(json!({"did": plc("a")}));
        }
        let mut document = http::document(&call.method, &place);
        document["alsoKnownAs"] = json!(["at://a.test"]);
        document
    })
    .await;
    let site = Site::embedded().await;
    let instance = site.serve(&["--directory", &directory.url]).await;
    let names = instance.get(&format!("/v1/names?did={}", plc("thief"))).await;
    assert!(!names.to_string().contains("a.test"), "{names}");
    let explained = instance.get(&format!("/v1/explain?actor=a.test&other={}", plc("a"))).await;
    assert_eq!(explained["actor"], plc("a"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_handle_follows_its_holder_and_an_outage_is_no_misspelling() {
    // `None` while the directory is down.
    let holder = std::sync::Arc::new(std::sync::Mutex::new(Some("a")));
    let held = holder.clone();
    let directory = Upstream::new(None, move |call| {
        let holder = plc(held.lock().unwrap().ok_or(reqwest::StatusCode::BAD_GATEWAY)?);
        if call.query.contains_key("handle") {
            return Ok(axum::Json(json!({"did": holder})));
        }
        if call.method == plc("nobody") {
            return Err(reqwest::StatusCode::GONE);
        }
        let names = if call.method == holder { json!(["at://prize.test"]) } else { json!([]) };
        Ok(axum::Json(json!({"id": call.method, "alsoKnownAs": names})))
    })
    .await;
    let site = Site::embedded().await;
    let scene = Scene::new(&site, V2, &["--directory", &directory.url]).await;
    assert_eq!(scene.get("/v1/resolve?handle=prize.test").await["did"], plc("a"));
    *holder.lock().unwrap() = Some("b");
    let identity =
        |name| json!({"did": plc(name), "kind": "identity", "identity": {"did": plc(name)}});
    scene.play(["a", "b"].map(identity)).await;
    assert_eq!(scene.get("/v1/resolve?handle=prize.test").await["did"], plc("b"));

    let explain = |other| format!("/v1/explain?actor={}&other={}", plc("b"), plc(other));
    assert_eq!(scene.get(&explain("nobody")).await["notFound"], json!([plc("nobody")]));
    *holder.lock().unwrap() = None;
    assert_eq!(scene.get(&explain("c")).await["notConfirmed"], json!([plc("c")]));
    assert_eq!(scene.call(Method::GET, "/v1/resolve?handle=other.test", None).await.0, 503);
    let names = scene.get(&format!("/v1/names?did={}", plc("c"))).await;
    assert_eq!(names["accounts"][0]["lookupFailed"], true);
}
