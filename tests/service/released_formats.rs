//! What each release stored still opens, whole. `tests/fixtures/README.md` says how to add one.

use std::path::{Path, PathBuf};

use futures_util::future::join_all;

use crate::support::*;

/// The labeler is never reached; naming one is what turns labels on.
const FLAGS: [&str; 5] = ["--counts", "--history", "36000d", "--labeler", "ws://127.0.0.1:1"];

async fn holds_the_sample_graph(instance: &Instance) {
    for (other, expected) in
        [("b", "blocking"), ("c", "blockingByList"), ("d", "mutedReposts"), ("e", "")]
    {
        assert_eq!(instance.flags("a", other).await, expected);
    }
    eventually(async || {
        (instance.call(Method::GET, "/v1/counts?did=did:web:b", None).await.1["blockedBy"] == 1)
            .then_some(())
    })
    .await;
    assert_eq!(instance.get("/v1/counts?did=did:web:c").await["blockedByList"], 1);
    assert_eq!(
        instance.get("/v1/lists?member=did:web:c").await["lists"][0]["uri"],
        list_uri("o", "trolls")
    );
    let subscribers =
        instance.get(&format!("/v1/lists/subscribers?list={}", list_uri("o", "trolls"))).await;
    assert_eq!(subscribers["subscribers"][0]["did"], did("a"));
    assert_eq!(
        instance.get("/xrpc/com.atproto.label.queryLabels?uriPatterns=did:web:*").await["labels"]
            [0]["val"],
        "spam"
    );
}

on_both_stores!(this_release_stores_the_sample_graph);

fn releases() -> Vec<PathBuf> {
    let folders = std::fs::read_dir(fixture_path("releases")).unwrap();
    let releases: Vec<_> = folders.map(|release| release.unwrap().path()).collect();
    assert!(!releases.is_empty());
    releases
}

pub async fn unpack(archive: &Path, site: &Site) {
    let mut unpack = std::process::Command::new("tar");
    unpack.arg("-xzf").arg(archive).arg("-C").arg(site.path());
    assert!(run(unpack).await.0);
}

async fn migrate(site: &Site) {
    let mut migrate = blocksieve();
    migrate.args(["migrate", "--store-timeout", "30s", "--store", site.store.as_ref().unwrap()]);
    let (succeeded, output) = run(migrate).await;
    assert!(succeeded, "{output}");
}

async fn opens_whole(site: &Site, export: &Path) {
    let instance = site.serve(&FLAGS).await;
    assert!(!instance.process.log().contains("set aside"));
    holds_the_sample_graph(&instance).await;
    let history = instance.get("/v1/history?actor=did:web:a").await;
    assert_eq!(
        (history["changes"].as_array().unwrap().len(), &history["pruned"]["rowsOpened"]),
        (4, &json!(1))
    );
    let log = instance.process.log();
    assert!(!log.contains("not used") && !log.contains("cannot be read"), "{log}");
    instance.stop().await;

    let restored = Site::embedded().await;
    assert!(restored.import(std::fs::read(export).unwrap(), &[]).await.0);
    assert_eq!(restored.exported(&[]).await, site.exported(&[]).await);
    holds_the_sample_graph(&restored.serve(&FLAGS).await).await;

    // Without the files made from it, the change log alone gives the same history.
    std::fs::remove_dir_all(site.path().join("history")).unwrap();
    let instance = site.serve(&FLAGS).await;
    // 0.1.0 kept no URIs.
    let without_uris = |mut reply: Value| {
        reply["changes"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|change| change["uri"] = Value::Null);
        reply["changes"].take()
    };
    assert_eq!(
        without_uris(instance.get("/v1/history?actor=did:web:a").await),
        without_uris(history)
    );
    instance.mute(Method::PUT, "a", "e").await;
    assert_eq!(instance.flags("a", "e").await, "muted");
}

#[tokio::test]
async fn each_releases_data_directory_and_export_open() {
    for release in releases() {
        let site = Site::embedded().await;
        unpack(&release.join("data.tar.gz"), &site).await;
        opens_whole(&site, &release.join("export.jsonl")).await;
        if release.join("dump").exists() {
            let copy = Site::embedded().await;
            let (succeeded, output) =
                run(copy.command("import", &[release.join("dump").to_str().unwrap()])).await;
            assert!(succeeded, "{output}");
            let instance = copy.serve(&[]).await;
            let flags = [
                instance.flags("a", "b").await,
                instance.flags("a", "c").await,
                instance.flags("a", "d").await,
            ];
            assert_eq!(flags, ["blocking", "blockingByList", ""]);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a CQL server; use scripts/test"]
async fn each_releases_keyspace_opens_once_migrated_on_cql() {
    let opens = async |release: PathBuf| {
        let site =
            Site::restored(&std::fs::read_to_string(release.join("keyspace.jsonl")).unwrap()).await;
        unpack(&release.join("data.tar.gz"), &site).await;
        // The second is as after a first that was cut short before it could note its success.
        for _ in 0..2 {
            site.session()
                .await
                .query_unpaged("DELETE FROM migrations WHERE version IN (3, 4, 5, 6, 7)", ())
                .await
                .unwrap();
            migrate(&site).await;
        }
        opens_whole(&site, &release.join("export.jsonl")).await;
    };
    // Side by side, since a migration mostly waits for the server to sync.
    join_all(releases().into_iter().map(|release| opens(release.join("cql")))).await;
}

/// 0.3.0 had fetched `known` and `clear` on demand, and been refused `away`. It was then killed with a
/// resync and the sweep of a deleted account's 2,100 blocks under way.
#[tokio::test]
async fn what_a_release_left_unfinished_is_finished_or_in_doubt() {
    let (site, servers) = (Site::embedded().await, servers::Servers::new([]).await);
    unpack(&fixture_path("cases/unfinished-by-0.3.0.tar.gz"), &site).await;
    let exported = site.exported(&[]).await.concat();
    assert!(!exported.contains("did:web:s1"), "the sweep is finished");
    assert!(exported.contains(r#"{"doubt":{"did":"did:web:resyncing"}}"#), "{exported}");
    let instance = site.serve(&[]).await;
    assert_eq!(
        [instance.flags("big", "s0").await, instance.flags("resyncing", "s0").await],
        ["", "blocking"]
    );
    instance.stop().await;

    servers.truth().is_down = true;
    let stream = Replay::new(V2).await;
    let instance = site.serve(&[&stream.flags()[..], &servers.flags()].concat()).await;
    for (other, expected) in [("known", "blockedBy"), ("clear", ""), ("away", "NotKnown")] {
        assert_eq!(
            crate::on_demand::verdict(&instance, "v", other, "10s").await,
            expected,
            "{other}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a CQL server; use scripts/test"]
async fn a_sweep_that_a_release_left_unfinished_is_finished_on_cql() {
    let rows = std::fs::read_to_string(fixture_path("releases/0.3.0/cql/keyspace.jsonl")).unwrap();
    let site = Site::restored(&rows).await;
    // As in the embedded store of the test above.
    let cutoff =
        json!({"below": "jzzzzzzzzzzzz", "before": now().0, "horizon": null, "isAnnounced": false});
    let note = json!({"sweeps": [{"did": did("a"), "cutoffs": [cutoff], "slowUntil": 0}]});
    let insert =
        "INSERT INTO notes (singleton, name, note) VALUES (0, 'sweeps', ?) USING TIMESTAMP 1";
    site.session().await.query_unpaged(insert, (note.to_string(),)).await.unwrap();
    migrate(&site).await;
    let instance = site.serve(&[]).await;
    assert_eq!(
        [instance.flags("a", "b").await, instance.flags("a", "d").await],
        ["", "mutedReposts"]
    );
}

/// The keyspace as it was if 0.1.0 had been killed just after it logged its fourth entry.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a CQL server; use scripts/test"]
async fn a_resync_that_was_logged_and_not_applied_is_in_doubt_on_cql() {
    let rows = std::fs::read_to_string(fixture_path("releases/0.1.0/cql/keyspace.jsonl")).unwrap();
    let site = Site::restored(&rows).await;
    for statement in [
        "DELETE FROM log USING TIMESTAMP 1 WHERE page = 0 AND position > 4",
        "DELETE FROM resyncs USING TIMESTAMP 1 WHERE did = 'did:web:o'",
        "UPDATE log_head USING TIMESTAMP 1 SET position = 3 WHERE singleton = 0",
    ] {
        site.session().await.query_unpaged(statement, ()).await.unwrap();
    }
    migrate(&site).await;
    let exported = site.exported(&[]).await.concat();
    assert!(exported.contains(r#"{"doubt":{"did":"did:web:o"}}"#), "{exported}");
}

#[cfg(debug_assertions)]
#[tokio::test]
async fn an_upgrade_survives_a_kill_at_each_step() {
    let release = fixture_path("releases/0.1.0");
    for step in 1..=7 {
        let site = Site::embedded().await;
        unpack(&release.join("data.tar.gz"), &site).await;
        let mut export = site.command("export", &[]);
        export.env("BLOCKSIEVE_CRASH_AT", format!("mid-setup:{step}"));
        let (succeeded, output) = run(export).await;
        assert!(!succeeded && output.contains("upgrading the data directory"), "{output}");
        holds_the_sample_graph(&site.serve(&FLAGS).await).await;
        assert!(!site.path().join("store.old").exists() && !site.path().join("store.new").exists());
    }
}

/// Writes this release's fixtures, if `WRITE_RELEASE_FIXTURES` is set; checks the sample anyway.
async fn this_release_stores_the_sample_graph(site: Site) {
    let trolls = list_uri("o", "trolls");
    let scene = Scene::new(&site, V2, &FLAGS).await;
    scene
        .play([
            list("o", "trolls", "modlist", 1),
            item("o", &trolls, "c", "i1", 1),
            subscribe("a", &trolls, "s1", 1),
        ])
        .await;
    scene
        .play([
            block("a", "b", "r1", 1),
            block("a", "e", "r2", 1),
            account("gone", "deleted"),
            sync("o", 2),
        ])
        .await;
    let label = json!([{"label": {"src": did("mod"), "uri": did("b"), "val": "spam", "cts": "2026-01-01T00:00:00Z", "sig": [1, 2]}}]);
    scene.ok(Method::POST, "/v1/admin/events", Some(label)).await;
    // So that the snapshot has both a sealed and a live filter.
    scene.rebuild().await;
    scene.play([delete("a", "block", "r2", 2)]).await;
    scene.mute(Method::PUT, "a", "d&onlyReposts=true").await;
    holds_the_sample_graph(&scene).await;
    scene.get("/v1/history").await;
    scene.instance.stop().await;

    if std::env::var_os("WRITE_RELEASE_FIXTURES").is_some() {
        let mut folder = fixture_path("releases").join(env!("CARGO_PKG_VERSION"));
        folder.extend(site.store.as_ref().map(|_| "cql"));
        std::fs::create_dir_all(&folder).unwrap();
        if site.store.is_some() {
            std::fs::write(folder.join("keyspace.jsonl"), site.dump().await).unwrap();
        } else {
            assert!(
                run(site.command(
                    "dump",
                    &["--allow", "noBackfill", folder.join("dump").to_str().unwrap()]
                ))
                .await
                .0
            );
        }
        assert!(
            run(site
                .command("export", &["--output", folder.join("export.jsonl").to_str().unwrap()]))
            .await
            .0
        );
        let mut pack = std::process::Command::new("tar");
        pack.args(["--sparse", "--numeric-owner", "-czf"])
            .arg(folder.join("data.tar.gz"))
            .arg("-C")
            .arg(site.path())
            .arg(".");
        assert!(run(pack).await.0);
    }
}
