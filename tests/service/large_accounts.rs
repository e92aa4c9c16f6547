//! What one account's records can cost, which anyone can publish.

use std::time::{Duration, Instant};

use crate::support::*;

on_both_stores!(
    duplicate_blocks_cost_one_read,
    many_subscriptions_cost_a_few_reads_a_pair,
    one_of_many_lists_settles_a_pair_once,
    a_large_account_goes_at_once_and_its_rows_later
);

async fn reads(instance: &Instance) -> u64 {
    instance.status().await["lookups"]["storeReads"].as_u64().unwrap()
}

async fn load(site: &Site, events: impl IntoIterator<Item = Value>) {
    let (succeeded, output) = site.import(as_lines(events), &[]).await;
    assert!(succeeded, "{output}");
}

async fn duplicate_blocks_cost_one_read(site: Site) {
    load(&site, (0..10_000).map(|n| block("a", "b", &format!("r{n}"), 1))).await;
    let instance = site.serve(&["--audit-rate", "0"]).await;
    let before = instance.process.peak_megabytes();
    let posts = Vec::from_iter((0..1000).map(|n| format!("at://did:web:a/app.bsky.feed.post/{n}")));
    let reply = instance
        .check(json!({"actor": did("b"), "others": posts, "include": ["blocks", "records"]}))
        .await;
    assert_eq!(reply["matches"].as_array().unwrap().len(), 1000);
    assert_eq!(reads(&instance).await, 1);
    assert!(instance.process.peak_megabytes() < before + 20);
}

async fn many_subscriptions_cost_a_few_reads_a_pair(site: Site) {
    let uri = |n| list_uri("o", &format!("l{n}"));
    let lists = (0..1000).flat_map(|n| {
        [
            list("o", &format!("l{n}"), "modlist", 1),
            subscribe("viewer", &uri(n), &format!("s{n}"), 1),
        ]
    });
    load(
        &site,
        lists.chain((0..100).map(|n| item("o", &uri(500), &format!("m{n}"), &format!("i{n}"), 1))),
    )
    .await;
    let scene = Scene::new(&site, V1, &["--audit-rate", "0"]).await;
    scene.play((1..100).map(|n| delete("o", "listitem", &format!("i{n}"), 2))).await;
    let others = Vec::from_iter((0..100).map(|n| did(&format!("m{n}"))));
    let reply = scene.check(json!({"actor": did("viewer"), "others": others})).await;
    assert_eq!(reply["matches"], json!([{"index": 0, "did": did("m0"), "blockingByList": true}]));
    assert!(reads(&scene).await < 300, "{}", reads(&scene).await);
}

async fn one_of_many_lists_settles_a_pair_once(site: Site) {
    let lists = (0..5000).flat_map(|n| {
        let (key, uri) = (format!("l{n}"), list_uri("x", &format!("l{n}")));
        [
            list("x", &key, "modlist", 1),
            item("x", &uri, "v", &key, 1),
            subscribe("x", &uri, &key, 1),
        ]
    });
    load(
        &site,
        lists.chain([item("x", &list_uri("x", "l77"), "w", "w", 1), block("y", "v", "r", 1)]),
    )
    .await;
    let posts = |author: &str| {
        Vec::from_iter((0..5000).map(|n| format!("at://{}/app.bsky.feed.post/{n}", did(author))))
    };
    for flags in [&[][..], &["--no-gate"]] {
        let instance = site.serve(&[flags, &["--audit-rate", "0"]].concat()).await;
        let before = instance.process.peak_megabytes();
        for (viewer, author, expected) in [
            ("v", "x", "blockedByList"),
            ("x", "v", "blockingByList"),
            ("w", "x", "blockedByList"),
            ("z", "x", ""),
        ] {
            let others = [posts(author), vec![did("y")]].concat();
            let reply = instance.check(json!({"actor": did(viewer), "others": others})).await;
            let found = Vec::from_iter(reply["matches"].as_array().unwrap().iter().map(set_flags));
            let mut all = vec![expected; if expected.is_empty() { 0 } else { 5000 }];
            all.extend((viewer == "v").then_some("blockedBy"));
            assert!(found == all, "{viewer} and {author}: {} matches", found.len());
        }
        assert!(instance.process.peak_megabytes() < before + 60);
        assert!(!flags.is_empty() || reads(&instance).await < 100);
        instance.stop().await;
    }
}

/// `LARGE_ACCOUNT=1000000` runs it at full size.
async fn a_large_account_goes_at_once_and_its_rows_later(site: Site) {
    let records = std::env::var("LARGE_ACCOUNT").map_or(12_000, |records| records.parse().unwrap());
    let blocks =
        |author| (0..records).map(move |n| block(author, &format!("s{n}"), &format!("r{n}"), 1));
    load(&site, blocks("deleted").chain(blocks("resynced"))).await;
    let scene = Scene::new(&site, V2, &[]).await;
    let (before, last) = (scene.process.peak_megabytes(), format!("s{}", records - 1));
    assert_eq!(scene.flags("deleted", &last).await, "blocking");

    scene.play([account("deleted", "deleted"), block("other", "s0", "r", 1)]).await;
    assert_eq!(
        [scene.flags("deleted", &last).await, scene.flags("other", "s0").await],
        ["", "blocking"]
    );
    // The second resync meets what the first left behind.
    for (number, kept) in [(2, "s1"), (3, "s2")] {
        let repository = car("resynced", number, &[block("resynced", kept, "kept", number)]).await;
        let (succeeded, output) = site.import(repository, &["--server", &scene.url]).await;
        assert!(succeeded, "{output}");
        for subject in ["s1", "s2", &last] {
            assert_eq!(scene.flags("resynced", subject).await == "blocking", subject == kept);
        }
        scene.mute(Method::PUT, "other", kept).await;
        let is_swept =
            async || !scene.get("/v1/admin/notes").await.to_string().contains(r#""cutoffs":[{"#);
        let (sweep, began) = (Duration::from_millis(records), Instant::now());
        eventually_after(sweep, async || is_swept().await.then_some(())).await;
        println!("swept in {:.0?}", began.elapsed());
    }
    let after = scene.process.peak_megabytes();
    println!("the peak rose from {before} to {after} MB");
    drop(scene);
    let rows = site.exported(&[]).await;
    assert_eq!(
        rows.iter()
            .filter(|row| row.contains(r#""subject":"did:web:s"#) && row.contains("block"))
            .count(),
        2
    );
    // The bound of docs/performance.md: it grows with the account only until the fixed caches are full.
    assert!(after < before + (40 + records / 2000).min(256));
}
