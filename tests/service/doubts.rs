//! An account in doubt gives no "no", and a block that we hold is still reported. In each case `b`
//! blocks `a`, or comes to.

use ipld_core::{ipld, ipld::Ipld};

use crate::support::{http::plc, servers::Servers, *};

on_both_stores!(a_restored_account_is_not_known_until_it_is_fetched);

pub fn the_block(number: u64) -> Value {
    block(&plc("b"), &plc("a"), "r", number)
}

pub fn trolls() -> String {
    list_uri(&plc("owner"), "l")
}

/// `b` blocks `a` through the list.
pub fn by_list() -> Vec<Value> {
    vec![
        list(&plc("owner"), "l", "modlist", 1),
        item(&plc("owner"), &trolls(), &plc("a"), "i", 1),
        subscribe(&plc("b"), &trolls(), "s", 1),
    ]
}

/// Whether `b` blocks `a`, or the cause of that not being known.
pub async fn answer(instance: &Instance) -> String {
    let path = format!("/v1/blocked?subject={}&by={}&wait=10s", plc("a"), plc("b"));
    let (_, reply) = instance.call(Method::GET, &path, None).await;
    match reply["blocked"].as_bool() {
        Some(is_blocked) => is_blocked.to_string(),
        None => reply["notKnown"][0]["cause"].as_str().unwrap_or("refused").into(),
    }
}

/// Fails on any "no" before then.
pub async fn comes_to_a_block(instance: &Instance) {
    comes_to(instance, "true").await
}

async fn comes_to(instance: &Instance, expected: &str) {
    eventually(async || {
        let answer = answer(instance).await;
        assert_ne!(answer, "false");
        (answer == expected).then_some(())
    })
    .await
}

/// An instance that has been told that it has the whole network.
pub async fn whole(site: &Site, servers: &Servers, stream: &Replay) -> Instance {
    assert!(run(site.command("backfill", &["--declare-complete"])).await.0);
    site.serve(&[&stream.flags()[..], &servers.flags()[1..]].concat()).await
}

pub fn lie(servers: &Servers, name: &str, method: &'static str, status: u16, body: Value) {
    servers.truth().lies.insert((plc(name), method), (status, body));
}

fn identity(name: &str) -> Value {
    json!({"did": plc(name), "kind": "identity", "identity": {"did": plc(name)}})
}

async fn a_restored_account_is_not_known_until_it_is_fetched(site: Site) {
    let (servers, stream) = (Servers::new([the_block(1)]).await, Replay::new(V2).await);
    let instance = whole(&site, &servers, &stream).await;
    lie(&servers, "b", "*", 500, json!({}));
    let events = [the_block(1), account(&plc("b"), "deleted"), account(&plc("b"), "active")];
    instance.reached(stream.extend(events)).await;
    assert_eq!(answer(&instance).await, "unreachable");

    // From a snapshot, and with no gate.
    instance.stop().await;
    let flags = [&stream.flags()[..], &servers.flags()[1..]].concat();
    let ungated = site.serve(&[&flags[..], &["--no-gate"]].concat()).await;
    comes_to(&ungated, "unreachable").await;
    ungated.stop().await;
    let instance = site.serve(&flags).await;
    comes_to(&instance, "unreachable").await;

    // The doubt goes with an export.
    let restored = Site::embedded().await;
    let mut export = site.command("export", &["--server", &instance.url]);
    export.stderr(std::process::Stdio::null());
    assert!(restored.import(run(export).await.1, &[]).await.0);
    let copy = restored.serve(&["--strict"]).await;
    let path = format!("/v1/blocked?subject={}&by={}&wait=0s", plc("a"), plc("b"));
    assert_eq!(copy.call(Method::GET, &path, None).await.1["error"], "NotKnown");

    servers.truth().lies.clear();
    comes_to_a_block(&instance).await;
}

#[tokio::test]
async fn a_server_that_denies_a_repository_once_is_asked_again() {
    let (site, servers) = (Site::embedded().await, Servers::new([the_block(1)]).await);
    lie(&servers, "b", "listRecords", 400, json!({"error": "RepoNotFound"}));
    let scene = Scene::new(&site, V2, &servers.flags()).await;
    assert_eq!(answer(&scene).await, "unreachable");
    servers.truth().lies.clear();
    comes_to_a_block(&scene).await;
}

#[tokio::test]
async fn a_repository_that_every_call_denies_has_no_blocks_but_those_held() {
    let (site, servers) = (Site::embedded().await, Servers::new([the_block(1)]).await);
    let scene = Scene::new(&site, V2, &servers.flags()).await;
    assert_eq!(answer(&scene).await, "true");
    lie(&servers, "b", "*", 400, json!({"error": "RepoNotFound"}));
    scene.play([sync(&plc("b"), 2)]).await;
    assert_eq!(answer(&scene).await, "true");
    assert_eq!(crate::on_demand::verdict(&scene, "b", "c", "10s").await, "");
}

#[tokio::test]
async fn a_directory_that_is_catching_up_is_asked_again() {
    let (site, servers) = (Site::embedded().await, Servers::new([the_block(1)]).await);
    servers.truth().elsewhere.insert(plc("b"), None);
    let scene = Scene::new(&site, V2, &servers.flags()).await;
    assert_eq!(answer(&scene).await, "notRegistered");
    servers.truth().elsewhere.clear();
    comes_to_a_block(&scene).await;
}

#[tokio::test]
async fn a_did_of_a_method_that_atproto_lacks_has_no_blocks_and_is_not_stored() {
    let subscription = subscribe(&plc("b"), "at://did:key:z6Mk/app.bsky.graph.list/l", "s", 1);
    let (site, servers) = (Site::embedded().await, Servers::new([subscription]).await);
    let scene = Scene::new(&site, V2, &servers.flags()).await;
    let page =
        scene.check(json!({"actor": plc("b"), "others": ["did:key:z6Mk"], "wait": "10s"})).await;
    assert_eq!(page["matches"], json!([]));
    assert_eq!(scene.status().await["accounts"]["known"], 1);
}

#[tokio::test]
async fn a_list_blocks_again_once_its_owner_has_moved() {
    let (site, servers) = (Site::embedded().await, Servers::new(by_list()).await);
    let scene = Scene::new(&site, V2, &servers.flags()).await;
    assert_eq!(answer(&scene).await, "true");
    servers.truth().inactive.push(plc("owner"));
    scene.play([sync(&plc("owner"), 2)]).await;
    assert_eq!(
        answer(&scene).await,
        "false",
        "the server that the directory names calls it inactive"
    );
    let new_host = Servers::new(by_list()).await;
    servers.truth().elsewhere.insert(plc("owner"), Some(new_host.server.url.clone()));
    scene.play([identity("owner")]).await;
    comes_to_a_block(&scene).await;
}

#[tokio::test]
async fn a_commit_shows_that_a_deactivation_was_the_old_hosts() {
    let (site, servers) = (Site::embedded().await, Servers::new(by_list()).await);
    let scene = Scene::new(&site, V2, &servers.flags()).await;
    assert_eq!(answer(&scene).await, "true");
    // A block is not of the part that is held of the owner.
    scene
        .play([account(&plc("owner"), "deactivated"), block(&plc("owner"), &plc("c"), "r", 2)])
        .await;
    comes_to_a_block(&scene).await;
}

#[tokio::test]
async fn an_account_that_its_server_calls_inactive_is_not_known() {
    let (site, servers) = (Site::embedded().await, Servers::new([the_block(1)]).await);
    servers.truth().inactive.push(plc("b"));
    assert_eq!(answer(&*Scene::new(&site, V2, &servers.flags()).await).await, "inactive");
}

#[tokio::test]
async fn what_a_relay_dropped_while_it_throttled_an_account_is_fetched() {
    let (site, servers, stream) =
        (Site::embedded().await, Servers::new([]).await, Replay::new(FIREHOSE).await);
    let instance = whole(&site, &servers, &stream).await;
    stream.push(1, as_frame(&account(&plc("b"), "throttled"), 1).await);
    instance.reached(1).await;
    assert_eq!(answer(&instance).await, "false");
    servers.truth().records.push(the_block(1));
    stream.push(2, as_frame(&account(&plc("b"), "active"), 2).await);
    instance.reached(2).await;
    comes_to_a_block(&instance).await;
}

#[tokio::test]
async fn a_delete_whose_revision_has_fallen_is_asked_about() {
    let (site, servers, stream) =
        (Site::embedded().await, Servers::new([]).await, Replay::new(V2).await);
    let instance = whole(&site, &servers, &stream).await;
    let mut unblock = delete(&plc("b"), "block", "r", 0);
    unblock["commit"]["rev"] = json!("2222222222a22");
    instance.reached(stream.extend([the_block(1), unblock])).await;
    assert_eq!(answer(&instance).await, "false");
}

#[tokio::test]
async fn a_commit_that_a_chain_of_trees_lacks_is_fetched() {
    let (site, servers, stream) =
        (Site::embedded().await, Servers::new([the_block(2)]).await, Replay::new(FIREHOSE).await);
    let instance = whole(&site, &servers, &stream).await;
    // Each commit's tree holds its own record alone, which is enough to tell them apart.
    let mut previous = Ipld::Null;
    for number in 1..=4 {
        let blocks =
            car(&plc("b"), number, &[block(&plc("b"), &plc("c"), &format!("r{number}"), number)])
                .await;
        let body = ipld!({"seq": number, "repo": plc("b"), "rev": rev(number), "since": null, "ops": [],
            "prevData": previous.clone(), "blocks": Ipld::Bytes(blocks.clone())});
        previous = tree_of(&blocks).await;
        // The third is dropped.
        if number != 3 {
            stream.push(number, frame("#commit", body));
            instance.reached(number).await;
            assert_eq!(answer(&instance).await, (number == 4).to_string());
        }
    }
}

async fn tree_of(car: &[u8]) -> Ipld {
    let mut car = iroh_car::CarReader::new(car).await.unwrap();
    while let Some((_, block)) = car.next_block().await.unwrap() {
        if let Ok(Some(tree)) = serde_ipld_dagcbor::from_slice::<Ipld>(&block).unwrap().take("data")
        {
            return tree;
        }
    }
    panic!("it has no commit")
}

#[tokio::test]
async fn a_list_on_a_dead_server_is_named_and_hides_no_block() {
    let records = by_list().into_iter().chain([block(&plc("b"), &plc("c"), "r", 1)]);
    let (site, servers) = (Site::embedded().await, Servers::new(records).await);
    lie(&servers, "owner", "*", 500, json!({}));
    let scene = Scene::new(&site, V2, &servers.flags()).await;
    let missing = json!([{"did": plc("owner"), "cause": "unreachable", "server": servers.server.url, "list": trolls()}]);
    let page = |others: &[&str], allow: &[&str]| json!({"actor": plc("b"), "others": Vec::from_iter(others.iter().map(|name| plc(name))), "allow": allow, "wait": "10s"});
    let (status, refusal) = scene.call(Method::POST, "/v1/check", Some(page(&["a"], &[]))).await;
    assert_eq!((status, &refusal["notKnown"]), (503, &missing));

    let blocked = json!({"index": 1, "did": plc("c"), "blocking": true});
    let reply = scene.check(page(&["a", "c"], &[])).await;
    assert_eq!(
        reply["matches"],
        json!([{"index": 0, "did": plc("a"), "error": "NotKnown"}, blocked])
    );
    assert_eq!((&reply["notKnown"], reply.get("caveats")), (&missing, None));
    let reply = scene.check(page(&["a", "c"], &["notKnown"])).await;
    assert_eq!(
        [&reply["matches"], &reply["notKnown"], &reply["caveats"]],
        [&json!([blocked]), &missing, &json!(["notKnown"])]
    );

    let (b, c) = (plc("b"), plc("c"));
    assert_eq!(scene.get(&format!("/v1/blocked?by={b}&subject={c}")).await["blocked"], true);
    assert_eq!(scene.get(&format!("/v1/explain?actor={b}&other={c}")).await["notKnown"], missing);
    let allowed =
        scene.get(&format!("/v1/blocked?by={b}&subject={}&allow=notKnown", plc("a"))).await;
    assert_eq!(allowed, json!({"blocked": false, "caveats": ["notKnown"], "notKnown": missing}));
}

#[tokio::test]
async fn a_labeler_whose_takedowns_void_lists_must_be_current() {
    let site = Site::embedded().await;
    assert!(run(site.command("backfill", &["--declare-complete"])).await.0);
    let flags = ["--labeler", "ws://127.0.0.1:1", "--authoritative-labeler", "did:web:mod"];
    for (flags, expected) in [(&flags[..], "refused"), (&flags[..2], "false")] {
        let instance = site.serve_by_default(flags).await;
        instance.until(|status| status["warmUp"]["from"].is_string()).await;
        assert_eq!(answer(&instance).await, expected);
        instance.stop().await;
    }
}

#[tokio::test]
async fn nothing_is_answered_from_the_middle_of_a_replay() {
    let (site, first) = (Site::embedded().await, Replay::new(V2).await);
    let events = [delete(&plc("b"), "block", "r", 1), the_block(2)].map(timed);
    assert!(run(site.command("backfill", &["--declare-complete"])).await.0);
    let instance = site.serve(&first.flags()).await;
    instance.reached(first.extend(events.clone())).await;
    instance.stop().await;
    let (copy, folder) = (Site::embedded().await, site.path().join("dump"));
    assert!(run(site.command("dump", &[folder.to_str().unwrap()])).await.0);
    assert!(run(copy.command("import", &[folder.to_str().unwrap()])).await.0);

    // Another host, which is asked for the last five minutes.
    let (other, [earlier, later]) = (Replay::new(V2).await, events);
    other.extend([earlier]);
    let instance = copy.serve_by_default(&["--stream", &other.url]).await;
    instance.until(|status| status["sources"][0]["events"] == 1).await;
    assert_eq!(answer(&instance).await, "refused");
    other.extend([later]);
    comes_to_a_block(&instance).await;
}

#[tokio::test]
async fn a_stream_that_does_not_reach_back_to_a_load_has_a_gap() {
    let (site, host) = (Site::embedded().await, Host::new(V2).await);
    let run = json!({"host": "", "archive": true, "running": null, "wholeAsOf": now().0 - 10 * 3_600_000_000});
    let export = [
        json!({"blocksieveExport": 4}),
        json!({"note": {"name": "backfill:x", "note": {"backfill": run}}}),
        json!({"endOfExport": 1}),
    ];
    assert!(site.import(export.map(|line| format!("{line}\n")).concat(), &[]).await.0);
    let instance = site.serve(&["--stream", &host.url]).await;
    let mut connection = host.accept().await;
    let info =
        json!({"$type": "network.bsky.jetstream.subscribeEvents#info", "name": "OutdatedCursor"});
    connection.send(json!({"$type": "message", "payload": info}).to_string()).await;
    connection.send(as_v2(&timed(the_block(1)), 7).to_string()).await;
    assert_eq!(instance.reached(7).await["sources"][0]["gaps"], 1);
}
