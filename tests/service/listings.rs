//! Listings and counts speak of accounts, however many records there are.

use crate::support::*;

on_both_stores!(
    listings_page_stably_with_each_account_once,
    counts_follow_the_records_and_survive_restarts
);

async fn listings_page_stably_with_each_account_once(site: Site) {
    let scene = Scene::new(&site, V1, &[]).await;
    let mut fans: Vec<_> = (0..40).map(|number| did(&format!("fan{number}"))).collect();
    let copies = |fan: &String| {
        (0..fan.len() * 7 % 5 + 1)
            .map(|copy| block(fan, "star", &format!("r{copy}"), 1))
            .collect::<Vec<_>>()
    };
    scene
        .play(
            fans.iter()
                .flat_map(copies)
                .chain([block("star", "star", "r0", 1), block("star", "fan1", "r1", 1)]),
        )
        .await;

    let (mut listed, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = scene.get(&format!("/v1/blocks?subject=did:web:star&limit=7{cursor}")).await;
        listed.extend(
            page["blocks"]
                .as_array()
                .unwrap()
                .iter()
                .map(|block| block["actor"].as_str().unwrap().to_owned()),
        );
        let Some(next) = page["cursor"].as_str() else { break };
        assert_eq!(page["blocks"].as_array().unwrap().len(), 7);
        // The cursor's own account going, and one coming before it, move nothing.
        let unblocks = (0..5).map(|copy| delete(next, "block", &format!("r{copy}"), 2));
        scene
            .play(unblocks.chain([block(&format!("early{}", listed.len()), "star", "r0", 1)]))
            .await;
        cursor = format!("&cursor={next}");
    }
    fans.sort();
    assert_eq!(listed, fans);
    assert_eq!(
        scene.get("/v1/blocks?actor=did:web:star").await,
        json!({"blocks": [{"actor": "did:web:star", "subject": "did:web:fan1", "uri": "at://did:web:star/app.bsky.graph.block/r1"}], "caveats": ["noBackfill"]})
    );
    assert_eq!(
        scene.call(Method::GET, "/v1/blocks?actor=did:web:star&limit=1001", None).await.0,
        400
    );
    assert_eq!(
        scene.call(Method::GET, "/v1/counts?did=did:web:star", None).await.1["error"],
        "NotEnabled"
    );
}

async fn expect_counts(instance: &Instance, name: &str, blocking: u64, blocked_by: u64) {
    let expected = json!({"blocking": blocking, "blockedBy": blocked_by, "blockedByList": 0, "approximate": true});
    eventually(async || {
        let mut counts =
            instance.call(Method::GET, &format!("/v1/counts?did={}", did(name)), None).await.1;
        counts.as_object_mut()?.remove("caveats");
        (counts == expected).then_some(())
    })
    .await;
}

async fn counts_follow_the_records_and_survive_restarts(site: Site) {
    assert!(
        site.import(
            as_lines([
                block("a", "b", "r1", 1),
                block("a", "b", "r2", 1),
                block("a", "a", "r3", 1)
            ]),
            &[]
        )
        .await
        .0
    );
    let scene = Scene::new(&site, V1, &["--counts"]).await;
    expect_counts(&scene, "a", 1, 0).await;

    // Duplicates come and go while the store is being counted again.
    let churn = async {
        for fan in (0..30).map(|number| format!("fan{number}")) {
            for event in [
                block(&fan, "b", "r1", 1),
                block(&fan, "b", "r2", 2),
                delete(&fan, "block", "r1", 3),
            ] {
                scene.stream.extend([event]);
                tokio::time::sleep(std::time::Duration::from_millis(5)).await;
            }
        }
    };
    tokio::join!(churn, scene.rebuild());
    scene
        .play([
            delete("a", "block", "r1", 2),
            delete("fan0", "block", "r2", 4),
            block("b", "a", "r1", 1),
        ])
        .await;
    expect_counts(&scene, "b", 1, 30).await;
    // The direct counts are in memory. Only the account's lists are read, from their 16 buckets.
    let reads = async || scene.status().await["lookups"]["storeReads"].as_u64().unwrap();
    let before = reads().await;
    expect_counts(&scene, "b", 1, 30).await;
    assert_eq!(reads().await - before, 16);
    scene.instance.stop().await;

    // What an import logged meanwhile is followed from the saved counts.
    assert!(
        site.import(
            as_lines([block("c", "b", "r1", 1), block("c", "b", "r2", 1), account("a", "deleted")]),
            &[]
        )
        .await
        .0
    );
    let instance = site.serve(&["--counts"]).await;
    expect_counts(&instance, "a", 0, 1).await;
    expect_counts(&instance, "b", 1, 30).await;
    assert!(!instance.process.log().contains("not used"));
    drop(instance);

    std::fs::write(site.path().join("counts.snapshot"), "damaged").unwrap();
    expect_counts(&site.serve(&["--counts"]).await, "b", 1, 30).await;
}
