//! A block that stands at every position is reported, however it moves between records.

use std::time::Duration;

use crate::support::*;

on_both_stores!(a_block_that_moves_between_a_list_and_a_record_is_never_missed);

async fn a_block_that_moves_between_a_list_and_a_record_is_never_missed(site: Site) {
    let (scene, trolls) = (Scene::new(&site, V1, &[]).await, list_uri("o", "l"));
    // They make the reads of a trace take long enough to be overtaken.
    let others =
        (0..300).map(|n| subscribe("a", &list_uri("o", &format!("l{n}")), &format!("s{n}"), 1));
    let by_list = [
        list("o", "l", "modlist", 1),
        subscribe("a", &trolls, "s", 1),
        item("o", &trolls, "b", "i", 1),
    ];
    scene.play(others.chain(by_list)).await;
    let moving = async {
        for round in (2..300).step_by(2) {
            let (direct, listed) =
                (block("a", "b", "r", round), item("o", &trolls, "b", "i", round + 1));
            for events in [
                [direct, delete("o", "listitem", "i", round)],
                [listed, delete("a", "block", "r", round + 1)],
            ] {
                scene.stream.extend(events);
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
    };
    let asking = async || {
        loop {
            assert_eq!(
                scene.get("/v1/blocked?subject=did:web:b&by=did:web:a").await["blocked"],
                true
            );
            assert_ne!(
                scene.get("/v1/explain?actor=did:web:a&other=did:web:b").await["flags"],
                json!({})
            );
        }
    };
    tokio::select! {
        () = moving => {}
        _ = async { tokio::join!(asking(), asking(), asking()) } => {}
    }
}
