//! What each release stored still opens, whole. `tests/fixtures/README.md` says how to add one.

use crate::support::*;

/// The labeler is never reached; naming one is what turns labels on.
const FLAGS: [&str; 5] = ["--counts", "--history", "99y", "--labeler", "ws://127.0.0.1:1"];

async fn holds_the_sample_graph(instance: &Instance) {
    for (other, expected) in
        [("b", "blocking"), ("c", "blockingByList"), ("d", "mutedReposts"), ("e", "")]
    {
        assert_eq!(instance.flags("a", other).await, expected);
    }
    assert_eq!(instance.get("/v1/counts?did=did:web:b").await["blockedBy"], 1);
    assert_eq!(
        instance.get("/xrpc/com.atproto.label.queryLabels?uriPatterns=did:web:*").await["labels"]
            [0]["val"],
        "spam"
    );
}

#[tokio::test]
async fn each_releases_data_directory_and_export_open() {
    let releases: Vec<_> = std::fs::read_dir(fixture_path("releases"))
        .unwrap()
        .map(|release| release.unwrap().path())
        .collect();
    assert!(!releases.is_empty());
    for release in releases {
        let (site, restored) = (Site::embedded().await, Site::embedded().await);
        let mut unpack = std::process::Command::new("tar");
        unpack.arg("-xzf").arg(release.join("data.tar.gz")).arg("-C").arg(site.path());
        assert!(run(unpack).await.0);
        let instance = site.serve(&FLAGS).await;
        assert_eq!(instance.status().await["warmUp"]["from"], "snapshot");
        holds_the_sample_graph(&instance).await;
        let history = instance.get("/v1/history?actor=did:web:a").await;
        assert_eq!(
            (history["changes"].as_array().unwrap().len(), &history["pruned"]["rowsOpened"]),
            (4, &json!(1))
        );
        let log = instance.process.log();
        assert!(!log.contains("not used") && !log.contains("rebuilding"), "{log}");
        drop(instance);

        assert!(restored.import(std::fs::read(release.join("export.jsonl")).unwrap(), &[]).await.0);
        assert_eq!(restored.exported(&[]).await, site.exported(&[]).await);
        holds_the_sample_graph(&restored.serve(&FLAGS).await).await;

        // Without the files made from it, the change log alone gives the same history.
        std::fs::remove_dir_all(site.path().join("history")).unwrap();
        assert_eq!(
            site.serve(&FLAGS).await.get("/v1/history?actor=did:web:a").await["changes"],
            history["changes"]
        );
    }
}

/// Writes this release's fixtures, if `WRITE_RELEASE_FIXTURES` is set; checks the sample anyway.
#[tokio::test]
async fn this_release_stores_the_sample_graph() {
    let (site, trolls) = (Site::embedded().await, list_uri("o", "trolls"));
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
        let folder = fixture_path("releases").join(env!("CARGO_PKG_VERSION"));
        std::fs::create_dir_all(&folder).unwrap();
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
