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
        // With nobody to ask, the stream's order decides. A replay ends where the stream had got to.
        let active = account("owner", "active");
        scene.play([active.clone(), inactive, active]).await;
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
    assert_eq!(answers().await, ["", ""]);
    assert_eq!(
        [scene.flags("c", "owner").await, scene.flags("owner", "d").await],
        ["blocking", "muted"]
    );

    // A deletion from an old file spares newer records.
    scene.play([block("owner", "b", "r2", 2)]).await;
    site.import(as_lines([deletion]), &["--server", &scene.url]).await;
    assert_eq!(answers().await, ["", "blocking"]);
}

const A: &str = "did:plc:q336in72uwt7zyk5dxolt2xk";
const B: &str = "did:plc:5hlr6xxhzeww3spjf7622f5y";

fn stream_of(name: &str) -> Vec<Value> {
    json_lines(str::from_utf8(&case(&format!("{name}/stream.jsonl"))).unwrap())
}

fn case(name: &str) -> Vec<u8> {
    std::fs::read(fixture_path("cases").join(name)).unwrap()
}

#[tokio::test]
async fn a_restored_accounts_repository_counts_though_its_revision_is_old() {
    let site = Site::embedded().await;
    let scene = Scene::new(&site, V1, &[]).await;
    scene.play(stream_of("restored-account")).await;
    let (succeeded, output) =
        site.import(case("restored-account/repo.car"), &["--server", &scene.url]).await;
    assert!(succeeded && output.contains("1 loaded"), "{output}");
    assert_eq!(scene.flags(A, B).await, "blocking");
}

#[tokio::test]
async fn a_block_seen_again_after_a_deletion_stands_in_any_order() {
    for order in [[1, 2, 3], [1, 3, 2], [2, 1, 3], [2, 3, 1], [3, 1, 2], [3, 2, 1]] {
        let site = Site::embedded().await;
        for number in order {
            site.import(case(&format!("deletion-heard-last/{number}.jsonl")), &[]).await;
        }
        assert_eq!(site.serve(&[]).await.flags(A, B).await, "blocking", "{order:?}");
    }
}

#[tokio::test]
async fn a_repository_that_is_served_for_an_inactive_account_revives_nothing() {
    use axum::response::IntoResponse;
    let (site, subscriber) = (Site::embedded().await, "did:plc:fcmuiekd4kfo44uh5dnd24qr");
    let listed = json!({"repos": [{"did": "did:plc:k6jdhmwepesbki6luxr26voq", "active": false, "status": "deactivated"}]});
    let pds = http::Upstream::new(None, move |call| match &*call.method {
        "listRepos" => axum::Json(listed.clone()).into_response(),
        _ => case("inactive-but-served/owner.car").into_response(),
    })
    .await;
    let (scene, mut events) = (Scene::new(&site, V1, &[]).await, stream_of("inactive-but-served"));
    let deactivation = events.pop();
    scene.play(events).await;
    assert_eq!(scene.flags(subscriber, B).await, "blockingByList");
    scene.play(deactivation).await;
    let (succeeded, output) =
        run(site.command("backfill", &["--pds", &pds.url, "--server", &scene.url])).await;
    assert!(succeeded, "{output}");
    assert_eq!(scene.flags(subscriber, B).await, "");
}
