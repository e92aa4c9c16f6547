//! What deactivation, takedown and deletion do to an account's records.

use crate::support::*;

on_both_stores!(only_deletion_destroys_anything);

async fn only_deletion_destroys_anything(site: Site) {
    let (scene, trolls) = (Scene::new(&site, V1, &[]).await, list_uri("owner", "trolls"));
    let records = [
        list("owner", "trolls", "modlist", 1),
        item("owner", &trolls, "b", "i1", 1),
        subscribe("a", &trolls, "s1", 1),
        block("owner", "b", "r1", 1),
        block("c", "owner", "r1", 1),
    ]
    .map(timed);
    scene.play(records.clone()).await;
    scene.mute(Method::PUT, "owner", "d").await;
    let answers = async || [scene.flags("a", "b").await, scene.flags("owner", "b").await];

    for status in ["deactivated", "suspended", "takendown"] {
        let inactive = account("owner", status);
        scene.play([inactive.clone()]).await;
        assert_eq!(answers().await, ["", "blocking"], "{status}");
        // The event's own time orders it, not its arrival.
        scene.play([account("owner", "active"), inactive]).await;
        assert_eq!(answers().await, ["blockingByList", "blocking"], "after {status}");
    }
    scene
        .play([
            account("owner", "throttled"),
            account("owner", "unheard-of"),
            account("a", "deactivated"),
        ])
        .await;
    assert_eq!(answers().await, ["blockingByList", "blocking"]);

    let deletion = account("owner", "deleted");
    scene.play([deletion.clone(), account("owner", "active")]).await;
    assert!(site.import(as_lines(records), &["--server", &scene.url]).await.0);
    assert_eq!(answers().await, ["", ""]);
    assert_eq!(
        [scene.flags("c", "owner").await, scene.flags("owner", "d").await],
        ["blocking", "muted"]
    );

    // A replayed deletion spares newer records.
    scene.play([block("owner", "b", "r2", 2)]).await;
    scene.play([deletion]).await;
    assert_eq!(answers().await, ["", "blocking"]);
}
