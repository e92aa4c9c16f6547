//! History can be followed, backed up and restored, and names who is behind a wave.

use crate::support::*;

const FLAGS: [&str; 2] = ["--history", "30d"];

fn history(instance: &Instance, flags: &[&str]) -> std::process::Command {
    let mut command = blocksieve();
    command.args(["history", "--server", &instance.url]).args(flags);
    command
}

async fn total(instance: &Instance) -> Value {
    instance.get("/v1/history/summary").await["total"].clone()
}

#[tokio::test]
async fn a_tail_waits_for_what_comes_later() {
    let site = Site::embedded().await;
    let scene = Scene::new(&site, V1, &FLAGS).await;
    scene.play([block("a", "b", "old", 1)]).await;
    let last_page = scene.get("/v1/history").await;
    assert_eq!(last_page.get("cursor"), None);
    let later =
        format!("/v1/history?subject=did:web:b&cursor={}", last_page["tail"].as_str().unwrap());
    assert_eq!(scene.get(&format!("{later}&wait=10ms")).await["changes"], json!([]));

    let follower = Process::spawn(history(&scene, &["--follow", "--from", "2023-01-01"]));
    follower.logged("block/old").await;
    let waiting = format!("{later}&wait=60s");
    let (reply, ()) = tokio::join!(scene.get(&waiting), async {
        scene.play([block("a", "other", "r", 2)]).await;
        // The specification's example of a key, and its time.
        scene.play([block("c", "b", "3jzfcijpj2z2a", 1)]).await;
    });
    assert_eq!(reply["changes"].as_array().unwrap().len(), 1);
    assert_eq!(reply["changes"][0]["uri"], "at://did:web:c/app.bsky.graph.block/3jzfcijpj2z2a");
    assert_eq!(reply["changes"][0]["createdAt"], "2023-06-30T15:03:01.887007Z");
    follower.logged("block/3jzfcijpj2z2a").await;
    assert_eq!(follower.log().matches("block/old").count(), 1);
}

#[tokio::test]
async fn a_summary_names_the_actors_and_puts_victims_before_the_curated() {
    let site = Site::embedded().await;
    let scene = Scene::new(&site, V1, &FLAGS).await;
    let praise = (0..9)
        .map(|n| item("fan", &list_uri("fan", &format!("l{n}")), "star", &format!("i{n}"), 1));
    let wave = (0..3).map(|n| block("troll", &format!("victim{}", n / 2), &format!("r{n}"), 1));
    scene.play(praise.chain(wave)).await;
    let summary = scene.get("/v1/history/summary?top=1").await;
    assert_eq!(
        summary["topSubjects"],
        json!([{"subject": did("victim0"), "people": 1, "adds": 2, "removes": 0}])
    );
    assert_eq!(
        summary["topActors"],
        json!([{"actor": did("troll"), "people": 2, "adds": 3, "removes": 0}])
    );
}

#[tokio::test]
async fn a_backup_of_a_running_instance_is_whole_and_a_restore_does_not_double_it() {
    let (site, restored) = (Site::embedded().await, Site::embedded().await);
    let scene = Scene::new(&site, V1, &FLAGS).await;
    scene.play((0..30).map(|n| block("a", &format!("b{n}"), &format!("r{n}"), 1))).await;
    scene.play([delete("a", "block", "r0", 2)]).await;
    let folder = restored.path().join("history");
    let (succeeded, output) = run(history(&scene, &["--backup", folder.to_str().unwrap()])).await;
    assert!(succeeded, "{output}");
    let export =
        scene.request(Method::GET, "/v1/admin/export").send().await.unwrap().text().await.unwrap();

    assert!(restored.import(export, &[]).await.0);
    let scene = Scene::new(&restored, V1, &FLAGS).await;
    assert_eq!(total(&scene).await, 31);
    scene.play([block("a", "c", "new", 3)]).await;
    assert_eq!(total(&scene).await, 32);
}

#[tokio::test]
#[ignore = "needs a CQL server; use scripts/test"]
async fn a_backup_seeds_a_new_replica_on_cql() {
    let site = Site::cql().await;
    let (scene, replica) = (Scene::new(&site, V1, &FLAGS).await, Site::on(site.store.clone()));
    scene.play([block("a", "b", "r1", 1), block("a", "c", "r2", 1)]).await;
    assert!(
        run(history(&scene, &["--backup", replica.path().join("history").to_str().unwrap()]))
            .await
            .0
    );
    scene.play([block("a", "d", "r3", 2)]).await;
    let replica = replica.serve(&FLAGS).await;
    assert_eq!(total(&replica).await, 3);
    let reply = replica.get("/v1/history").await;
    assert_eq!(
        reply["missed"],
        json!([{"from": "1970-01-01T00:00:00Z", "to": reply["changes"][0]["time"]}])
    );
}
