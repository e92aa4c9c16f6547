//! `serve --on-demand`: accounts are fetched when they are asked about, and what is not known is no no.

use crate::support::{http::plc, servers::Servers, *};

on_both_stores!(
    an_account_is_fetched_once_and_then_followed,
    a_gap_is_mended_with_no_operator,
    a_large_list_is_fetched_and_replaced
);

/// What a check says of one pair: its flags or its error.
pub async fn verdict(instance: &Instance, viewer: &str, other: &str, wait: &str) -> String {
    let page = json!({"actor": plc(viewer), "others": [plc(other)], "wait": wait});
    let (_, reply) = instance.call(Method::POST, "/v1/check", Some(page)).await;
    let error = reply["error"].as_str().or(reply["matches"][0]["error"].as_str());
    error.map_or_else(|| reply["matches"].get(0).map(set_flags).unwrap_or_default(), Into::into)
}

async fn flags(instance: &Instance, viewer: &str, other: &str) -> String {
    verdict(instance, viewer, other, "30s").await
}

async fn comes_to(instance: &Instance, (viewer, other): (&str, &str), expected: &str) {
    eventually(async || (flags(instance, viewer, other).await == expected).then_some(())).await;
}

fn trolls() -> [Value; 2] {
    [
        list(&plc("owner"), "l", "modlist", 1),
        item(&plc("owner"), &list_uri(&plc("owner"), "l"), &plc("troll"), "i", 1),
    ]
}

fn subscription(name: &str) -> Value {
    subscribe(&plc(name), &list_uri(&plc("owner"), "l"), "s", 1)
}

async fn an_account_is_fetched_once_and_then_followed(site: Site) {
    let blocks = (0..120)
        .map(|n| block(&plc("a"), &plc(["b", "c"][usize::from(n == 119)]), &format!("r{n}"), 1));
    let servers = Servers::new(blocks.chain(trolls()).chain([subscription("fan")])).await;
    let scene = Scene::new(&site, V2, &servers.flags()).await;
    assert_eq!(
        [
            flags(&scene, "c", "a").await,
            flags(&scene, "troll", "fan").await,
            flags(&scene, "a", "fan").await
        ],
        ["blockedBy", "blockedByList", ""]
    );
    let accounts = &scene.status().await["accounts"];
    assert_eq!([&accounts["known"], &accounts["wanted"], &accounts["unreachable"]], [5, 0, 0]);

    let calls = std::mem::take(&mut servers.truth().calls);
    assert!(
        calls.iter().all(|(did, asked)| asked == "getRepoStatus"
            || (*did == plc("owner")) != asked.ends_with("block")),
        "{calls:?}"
    );
    let strangers = [
        block(&plc("stranger"), &plc("a"), "r", 2),
        account(&plc("stranger"), "deactivated"),
        block(&plc("owner"), &plc("stranger"), "r", 2),
    ];
    scene
        .play(
            strangers.into_iter().chain([
                delete(&plc("a"), "block", "r119", 2),
                block(&plc("fan"), &plc("a"), "r", 2),
            ]),
        )
        .await;
    assert_eq!([flags(&scene, "c", "a").await, flags(&scene, "a", "fan").await], ["", "blockedBy"]);

    let Scene { instance, stream } = scene;
    instance.stop().await;
    assert!(!site.exported(&[]).await.concat().contains("stranger"));
    let instance = site.serve(&[&stream.flags()[..], &servers.flags()[..]].concat()).await;
    assert_eq!(verdict(&instance, "troll", "fan", "0s").await, "blockedByList");
    assert_eq!(servers.truth().calls, []);
}

#[tokio::test]
async fn what_is_not_known_is_never_a_no() {
    let (site, servers) = (
        Site::embedded().await,
        Servers::new(
            [block(&plc("late"), &plc("v"), "r", 1), block(&plc("v"), &plc("b"), "r", 1)]
                .into_iter()
                .chain(trolls()),
        )
        .await,
    );
    let scene = Scene::new(&site, V2, &servers.flags()).await;
    assert_eq!(
        [flags(&scene, "v", "b").await, flags(&scene, "v", "troll").await],
        ["blocking", ""]
    );
    servers.truth().is_down = true;

    let page = scene
        .check(json!({"actor": plc("v"), "others": [plc("late"), plc("troll"), plc("b")]}))
        .await;
    assert_eq!(
        page["matches"],
        json!([{"index": 0, "did": plc("late"), "error": "NotKnown"}, {"index": 2, "did": plc("b"), "blocking": true}])
    );
    let items = json!([{"post": plc("troll")}, {"post": plc("troll"), "parent": plc("late")}]);
    let feed =
        scene.ok(Method::POST, "/v1/feed", Some(json!({"viewer": plc("v"), "items": items}))).await;
    assert_eq!(feed["hidden"], json!([{"index": 1, "reasons": ["notKnown"]}]));
    let (v, late) = (plc("v"), plc("late"));
    for path in [
        format!("/v1/blocked?subject={v}&by={late}"),
        format!("/v1/explain?actor={v}&other={late}"),
        format!("/v1/blocks?actor={late}"),
        format!("/xrpc/app.bsky.graph.getRelationships?actor={v}&others={late}"),
        format!("/v1/lists/members?list={}", list_uri(&v, "l")),
    ] {
        let (status, reply) = scene.call(Method::GET, &path, None).await;
        assert_eq!((status, &reply["error"]), (503, &json!("NotKnown")), "{path}");
    }
    assert_eq!(
        scene.call(Method::POST, "/v1/check", Some(json!({"actor": late, "others": [v]}))).await.0,
        503
    );
    let mut check = blocksieve();
    check.args(["check", "--server", &scene.url, &v, &late]);
    let (succeeded, output) = run(check).await;
    assert!(!succeeded && !output.contains("no block"), "{output}");

    // A new subscription makes a known account unknown until the list is held.
    servers.truth().records.push(subscription("v"));
    scene.play([subscription("v")]).await;
    assert_eq!(flags(&scene, "v", "troll").await, "NotKnown");
    servers.truth().is_down = false;
    comes_to(&scene, ("v", "troll"), "blockingByList").await;
    comes_to(&scene, ("v", "late"), "blockedBy").await;
}

#[tokio::test]
async fn by_default_it_is_ready_and_refuses_only_what_needs_the_whole_network() {
    let (site, servers, stream) = (
        Site::embedded().await,
        Servers::new([block(&plc("a"), &plc("b"), "r", 1)]).await,
        Replay::new(V2).await,
    );
    let instance = site
        .serve_by_default(&[&stream.flags()[..], &servers.flags()[..]].concat())
        .await
        .ready()
        .await;
    let announced = json!({"dids": [plc("a"), plc("b"), plc("a")]});
    let announce =
        async || instance.ok(Method::POST, "/v1/accounts", Some(announced.clone())).await;
    assert_eq!(announce().await, json!({"known": 0, "wanted": 2}));
    instance.until(|status| status["accounts"]["known"] == 2).await;
    assert_eq!(announce().await, json!({"known": 2, "wanted": 0}));
    assert_eq!(verdict(&instance, "a", "b", "0").await, "blocking");
    let who_blocks = format!("/v1/blocks?subject={}", plc("b"));
    let (status, refusal) = instance.call(Method::GET, &who_blocks, None).await;
    assert_eq!((status, &refusal["caveats"]), (503, &json!(["partial"])));
    assert_eq!(
        instance.get(&(who_blocks + "&allow=partial")).await["blocks"][0]["actor"],
        plc("a")
    );
}

#[tokio::test]
async fn an_account_that_is_away_is_not_known_and_is_fetched_when_it_returns() {
    let (site, servers) = (
        Site::embedded().await,
        Servers::new(
            [block(&plc("away"), &plc("v"), "r", 1), subscription("v")].into_iter().chain(trolls()),
        )
        .await,
    );
    servers.truth().inactive = vec![plc("away"), plc("owner")];
    servers.truth().elsewhere.insert(plc("nobody"), None);
    let scene = Scene::new(&site, V2, &servers.flags()).await;
    assert_eq!(
        [
            flags(&scene, "v", "away").await,
            flags(&scene, "v", "troll").await,
            flags(&scene, "v", "nobody").await
        ],
        ["NotKnown", "", "NotKnown"]
    );
    servers.truth().inactive.clear();
    servers.truth().is_down = true;
    scene.play([account(&plc("away"), "active")]).await;
    assert_eq!(flags(&scene, "v", "away").await, "NotKnown", "its records were never held");
    servers.truth().is_down = false;
    comes_to(&scene, ("v", "away"), "blockedBy").await;
    scene.play([account(&plc("owner"), "active")]).await;
    assert_eq!(flags(&scene, "v", "troll").await, "blockingByList");
}

async fn a_gap_is_mended_with_no_operator(site: Site) {
    let servers = Servers::new([
        block(&plc("a"), &plc("old"), "r", 1),
        block(&plc("idle"), &plc("old"), "r", 1),
    ])
    .await;
    let scene = Scene::new(&site, V2, &servers.flags()).await;
    assert_eq!(
        [
            flags(&scene, "a", "old").await,
            flags(&scene, "idle", "old").await,
            flags(&scene, "a", "new").await
        ],
        ["blocking", "blocking", ""]
    );
    scene.play([timed(block(&plc("a"), &plc("old"), "r2", 2))]).await;
    scene.instance.stop().await;

    servers.truth().records = vec![block(&plc("a"), &plc("new"), "r", 3)];
    servers.truth().is_down = true;
    let later = Replay::new(V2).await;
    later.extend([timed(block("someone", "else", "r", 1))]);
    let instance = site.serve(&[&later.flags()[..], &servers.flags()[..]].concat()).await;
    instance
        .until(|status| status["sources"][0]["gaps"] == 1 && status["accounts"]["unreachable"] == 4)
        .await;
    assert_eq!(flags(&instance, "a", "old").await, "blocking", "what we hold");
    assert_eq!(flags(&instance, "a", "new").await, "NotKnown", "it was made in the gap");
    servers.truth().is_down = false;
    instance.until(|status| status["accounts"]["known"] == 4).await;
    let verdicts = [
        verdict(&instance, "a", "old", "0s").await,
        verdict(&instance, "idle", "old", "0s").await,
        verdict(&instance, "a", "new", "0s").await,
    ];
    assert_eq!(verdicts, ["", "", "blocking"]);
}

async fn a_large_list_is_fetched_and_replaced(site: Site) {
    let uri = list_uri(&plc("owner"), "l");
    let items = (0..2500).map(|n| item(&plc("owner"), &uri, &format!("m{n}"), &format!("i{n}"), 1));
    let servers = Servers::new(items.chain(trolls()).chain([subscription("v")])).await;
    let scene = Scene::new(&site, V2, &servers.flags()).await;
    assert_eq!(flags(&scene, "v", "troll").await, "blockingByList");
    servers.truth().records.retain(|event| event["commit"]["rkey"] != "i");
    servers.truth().records.push(item(&plc("owner"), &uri, &plc("new"), "j", 2));
    scene.play([account(&plc("owner"), "active")]).await;
    assert_eq!(
        [flags(&scene, "v", "new").await, flags(&scene, "v", "troll").await],
        ["blockingByList", ""]
    );
}

#[tokio::test]
async fn a_fetch_replaces_what_a_stream_ahead_of_our_clock_has_dated() {
    let ahead = |mut event: Value, seconds: i64| {
        event["time_us"] = json!(now().0 + seconds * 1_000_000);
        event
    };
    let (site, uri) = (Site::embedded().await, list_uri(&plc("owner"), "l"));
    let items = (0..2500).map(|n| item(&plc("owner"), &uri, &format!("m{n}"), &format!("i{n}"), 1));
    let servers = Servers::new(items.chain(trolls()).chain([subscription("v")])).await;
    let scene = Scene::new(&site, V2, &servers.flags()).await;
    assert_eq!(flags(&scene, "v", "troll").await, "blockingByList");
    scene.play([ahead(item(&plc("owner"), &uri, &plc("old"), "j", 2), 40)]).await;
    assert_eq!(flags(&scene, "v", "old").await, "blockingByList");
    scene.instance.stop().await;

    // The item is edited in a gap.
    servers.truth().records.push(item(&plc("owner"), &uri, &plc("new"), "j", 3));
    let later = Replay::new(V2).await;
    later.extend([ahead(block("someone", "else", "r", 1), 41)]);
    let instance = site.serve(&[&later.flags()[..], &servers.flags()[..]].concat()).await;
    instance.until(|status| status["sources"][0]["gaps"] == 1).await;
    comes_to(&instance, ("v", "new"), "blockingByList").await;
    assert_eq!(flags(&instance, "v", "old").await, "");
}

#[cfg(debug_assertions)]
#[tokio::test]
async fn an_account_that_nobody_asks_about_for_30_days_is_dropped() {
    let (site, stream) = (Site::embedded().await, Replay::new(V2).await);
    let servers = Servers::new(
        [block(&plc("idle"), "x", "r", 1), subscription("v")].into_iter().chain(trolls()),
    )
    .await;
    for (days, asked, known) in [(0, "idle", 4), (20, "v", 4), (40, "v", 3)] {
        let mut serve =
            site.command("serve", &[&stream.flags()[..], &servers.flags()[..]].concat());
        serve.env("BLOCKSIEVE_CLOCK_SHIFT", (days * 86_400).to_string());
        let instance = Instance::spawn(serve).await.ready().await;
        assert_eq!(
            [flags(&instance, "v", asked).await, flags(&instance, "v", "troll").await],
            ["", "blockingByList"]
        );
        let position =
            instance.until(|status| status["accounts"]["known"] == known).await["position"]
                .as_u64();
        // Having been asked is stored in the background.
        instance.mute(Method::PUT, "x", "y").await;
        instance.until(|status| status["position"].as_u64() > position).await;
        instance.stop().await;
    }
    assert!(!site.exported(&[]).await.concat().contains(&plc("idle")));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a CQL server; use scripts/test"]
async fn replicas_share_what_is_known_on_cql() {
    let (site, servers) =
        (Site::cql().await, Servers::new(trolls().into_iter().chain([subscription("v")])).await);
    let (scene, other) =
        (Scene::new(&site, V2, &servers.flags()).await, Site::on(site.store.clone()));
    let reader = other.serve(&[&scene.stream.flags()[..], &servers.flags()[..]].concat()).await;
    assert_eq!(
        (flags(&reader, "v", "troll").await, &reader.status().await["role"]),
        ("blockingByList".into(), &json!("reader"))
    );
    servers.truth().calls.clear();
    assert_eq!(flags(&scene, "troll", "v").await, "blockedByList");
    assert_eq!(servers.truth().calls, []);
}

#[tokio::test]
async fn a_load_that_the_stream_did_not_run_beside_is_not_whole() {
    let (site, servers) = (Site::embedded().await, Servers::new([]).await);
    let scene = Scene::new(&site, V2, &servers.flags()).await;
    let began = now();
    scene.play([block("a", "skipped", "r", 1)]).await;
    let run = json!({"host": "", "archive": true, "running": null, "wholeAsOf": began.0});
    let export = [
        json!({"blocksieveExport": 3}),
        json!({"note": {"name": "backfill:x", "note": {"backfill": run}}}),
        json!({"endOfExport": 1}),
    ];
    let (succeeded, output) = site
        .import(export.map(|line| format!("{line}\n")).concat(), &["--server", &scene.url])
        .await;
    assert!(succeeded, "{output}");
    assert_eq!(scene.status().await["coverage"]["backfilled"], false);
}
