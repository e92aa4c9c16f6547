//! What the store confirmed is remembered until the log touches it.

use crate::support::*;

on_both_stores!(a_page_that_is_asked_again_reads_nothing_until_it_changes);

async fn a_page_that_is_asked_again_reads_nothing_until_it_changes(site: Site) {
    let (scene, trolls) = (Scene::new(&site, V1, &["--audit-rate", "0"]).await, list_uri("o", "l"));
    scene
        .play([
            block("a", "b", "r1", 1),
            block("a", "gone", "r2", 1),
            list("o", "l", "modlist", 1),
            item("o", &trolls, "c", "i", 1),
            subscribe("a", &trolls, "s", 1),
        ])
        .await;
    scene.play([delete("a", "block", "r2", 2)]).await;
    let page = async || {
        let reads = async || scene.status().await["lookups"]["storeReads"].as_u64().unwrap();
        let before = reads().await;
        let flags = [
            scene.flags("a", "b").await,
            scene.flags("a", "c").await,
            scene.flags("a", "gone").await,
        ];
        (flags.join(","), reads().await > before)
    };
    assert_eq!(page().await, ("blocking,blockingByList,".into(), true));
    scene.play([block("x", "y", "r", 1)]).await;
    assert_eq!(page().await, ("blocking,blockingByList,".into(), false));

    for (event, expected) in [
        (block("a", "gone", "r3", 3), "blocking,blockingByList,blocking"),
        (delete("a", "block", "r1", 4), ",blockingByList,blocking"),
        (account("o", "deactivated"), ",,blocking"),
        (account("o", "active"), ",blockingByList,blocking"),
        (list("o", "l", "curatelist", 2), ",,blocking"),
    ] {
        scene.play([timed(event)]).await;
        assert_eq!(page().await.0, expected);
        assert_eq!(page().await, (expected.into(), false));
    }
}
