//! Who is blocked through which list, and the search for lists.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::*;

on_both_stores!(agree_with_the_reference_appview, search_finds_words_and_forgets_them_at_once);

/// One field of every item, three to a page.
async fn all(instance: &Instance, path: &str, name: &str, field: &str) -> Vec<String> {
    let (mut values, mut cursor) = (Vec::new(), String::new());
    loop {
        let reply = instance.get(&format!("{path}&limit=3{cursor}")).await;
        let items = reply[name].as_array().unwrap().iter();
        values.extend(items.map(|item| item[field].as_str().unwrap().to_owned()));
        let Some(next) = reply["cursor"].as_str() else { break };
        cursor = format!("&cursor={next}");
    }
    values.sort();
    values
}

async fn agree_with_the_reference_appview(site: Site) {
    let scene = Scene::new(&site, V1, &["--counts"]).await;
    let events = json_lines(&fixture("reference/plain/jetstream.jsonl"));
    scene.play(events.clone()).await;
    let answers = json_lines(&fixture("reference/plain/answers.jsonl"));
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let active = BTreeSet::from_iter(answers.iter().map(|row| text(&row["actor"])));
    let by_list = answers.iter().filter(|row| row["blockingByList"] == true);
    let expected =
        BTreeSet::from_iter(by_list.map(|row| (text(&row["actor"]), text(&row["other"]))));
    assert!(!expected.is_empty());
    // A list mute must show nowhere.
    let some_list = events.iter().find_map(|event| event["commit"]["record"]["list"].as_str());
    scene.mute(Method::PUT, "muter", some_list.unwrap()).await;
    assert_eq!(all(&scene, "/v1/lists?subscriber=did:web:muter", "lists", "uri").await, [""; 0]);

    // Each list in force, from its owner, with its subscribers and members.
    let mut lists = BTreeMap::new();
    for owner in &active {
        for uri in all(&scene, &format!("/v1/lists?owner={owner}"), "lists", "uri").await {
            let list = &scene.get(&format!("/v1/lists?list={uri}")).await["lists"][0];
            let is_it = |event: &&Value| {
                event["did"] == **owner
                    && uri.ends_with(event["commit"]["rkey"].as_str().unwrap_or(" "))
            };
            let record = &events.iter().rfind(is_it).unwrap()["commit"]["record"];
            assert_eq!([&list["name"], &list["purpose"]], [&record["name"], &record["purpose"]]);
            let subscribers =
                all(&scene, &format!("/v1/lists/subscribers?list={uri}"), "subscribers", "did")
                    .await;
            let members =
                all(&scene, &format!("/v1/lists/members?list={uri}"), "members", "did").await;
            assert_eq!(
                [&list["subscribers"], &list["members"]],
                [subscribers.len(), members.len()]
            );
            assert!(!subscribers.contains(&did("muter")));
            if list["inForce"] == true {
                lists.insert(uri, (subscribers, members));
            }
        }
    }
    let mut ours = BTreeSet::new();
    for (subscribers, members) in lists.values() {
        for actor in subscribers.iter().filter(|did| active.contains(*did)) {
            let others = members.iter().filter(|did| active.contains(*did) && *did != actor);
            ours.extend(others.map(|other| (actor.clone(), other.clone())));
        }
    }
    assert_eq!(ours, expected);

    for did in &active {
        let with = lists.iter().filter(|(_, (_, members))| members.contains(did));
        let followed = lists.iter().filter(|(_, (subscribers, _))| subscribers.contains(did));
        for (selector, expected) in
            [("member", Vec::from_iter(with.clone())), ("subscriber", followed.collect())]
        {
            let mut found =
                all(&scene, &format!("/v1/lists?{selector}={did}"), "lists", "uri").await;
            found.retain(|uri| lists.contains_key(uri));
            assert!(found.iter().eq(expected.iter().map(|list| list.0)), "{selector} {did}");
        }
        let reach: usize = with.map(|(_, (subscribers, _))| subscribers.len()).sum();
        assert_eq!(scene.get(&format!("/v1/counts?did={did}")).await["blockedByList"], reach);
    }
}

fn named(rkey: &str, name: &str, description: &str, number: u64) -> Value {
    let mut event = list("owner", rkey, "modlist", number);
    event["commit"]["record"]["name"] = json!(name);
    event["commit"]["record"]["description"] = json!(description);
    event
}

async fn search_finds_words_and_forgets_them_at_once(site: Site) {
    let mut scene = Scene::new(&site, V1, &["--list-search"]).await;
    scene
        .play([
            named("a", "Crypto Scammers", "Accounts that keep spamming", 1),
            named("b", "CAFÉ trolls", "spam", 1),
            named("c", "スパムアカウント一覧", "迷惑行為をする人", 1),
            named("d", "스팸계정을 차단", "", 1),
            list("owner", "spam", "curatelist", 1),
        ])
        .await;
    let found = async |instance: &Instance, words: &str| {
        let uris = all(instance, &format!("/v1/lists?q={words}"), "lists", "uri").await;
        uris.iter().map(|uri| uri.rsplit('/').next().unwrap()).collect::<String>()
    };
    // First as the index follows the log, and then from the segments of a new start.
    for _ in 0..2 {
        for (words, lists) in [
            ("spam", "ab"),
            ("scammer CRYPTO", "a"),
            ("cafe troll", "b"),
            ("crypto trolls", ""),
            ("スパム", "c"),
            ("ｽﾊﾟﾑ", "c"),
            ("迷惑", "c"),
            ("人", "c"),
            ("계정", "d"),
        ] {
            assert_eq!(found(&scene, words).await, lists, "{words}");
        }
        scene.instance.stop().await;
        scene.instance =
            site.serve(&[&scene.stream.flags()[..], &["--list-search"]].concat()).await;
    }
    scene.play([named("a", "Gardeners", "", 2), delete("owner", "list", "b", 2)]).await;
    assert_eq!([found(&scene, "spam").await, found(&scene, "gardener").await], ["", "a"]);
    assert_eq!(scene.call(Method::GET, "/v1/lists?q=...", None).await.0, 400);
}

#[tokio::test]
async fn the_terminal_prints_one_table_and_keeps_strangers_text_inert() {
    let (site, trolls) = (Site::embedded().await, list_uri("owner", "l"));
    let scene = Scene::new(&site, V1, &["--counts"]).await;
    scene
        .play([
            named("l", "=1+1\u{1b}[2J", "", 1),
            item("owner", &trolls, "b", "i", 1),
            subscribe("a", &trolls, "s", 1),
            block("c", "b", "r", 1),
        ])
        .await;
    let printed = async |words: &str| {
        let mut command = blocksieve();
        command.args(words.split(' ')).args(["--server", &scene.url]);
        run(command).await
    };
    let counts = "\u{feff}did,blocking,blockedBy,blockedByList,handle,status\ndid:web:b,0,1,1,,active\ncaveat    older records were never loaded whole\n";
    assert_eq!(printed("counts did:web:b --format csv").await, (true, counts.into()));
    let (succeeded, output) = printed("counts b.test").await;
    assert!(!succeeded && output.contains("--directory"), "{output}");
    let blockers = json_lines(
        printed("blockers did:web:b --format json --no-handles")
            .await
            .1
            .split("caveat")
            .next()
            .unwrap(),
    );
    assert_eq!(
        blockers,
        [
            json!({"actor": did("c"), "subject": did("b"), "uri": "at://did:web:c/app.bsky.graph.block/r"})
        ]
    );

    // A stranger's name for a list neither drives a terminal nor runs in a spreadsheet.
    let table = printed("lists --member did:web:b").await.1;
    assert!(table.contains("=1+1") && !table.contains('\u{1b}'), "{table}");
    let csv = printed("lists --subscriber did:web:a --format csv").await.1;
    assert!(csv.contains(",'=1+1"), "{csv}");
}
