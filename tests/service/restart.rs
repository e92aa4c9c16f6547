//! A start uses the snapshot only if it is sound, and leads from it to the log's head.

use crate::support::*;

on_both_stores!(
    a_snapshot_is_loaded_and_the_log_followed_from_it,
    a_snapshot_older_than_the_log_is_set_aside
);

const SNAPSHOT: &str = "gate.snapshot";

async fn a_snapshot_is_loaded_and_the_log_followed_from_it(site: Site) {
    let trolls = list_uri("o", "trolls");
    let instance = site.serve(&[]).await;
    assert_eq!(instance.status().await["warmUp"]["from"], "scan");
    instance.mute(Method::PUT, "a", "b").await;
    instance.stop().await;

    // Written while no instance runs.
    let events = [
        list("o", "trolls", "modlist", 1),
        item("o", &trolls, "c", "i1", 1),
        subscribe("a", &trolls, "s1", 1),
    ];
    assert!(site.import(as_lines(events), &[]).await.0);
    for sealed_keys in [0, 2] {
        let instance = site.serve(&[]).await;
        let status = instance.status().await;
        assert_eq!(
            (&status["warmUp"]["from"], &status["filter"]["sealedKeys"]),
            (&json!("snapshot"), &json!(sealed_keys))
        );
        assert_eq!(
            [instance.flags("a", "b").await, instance.flags("a", "c").await],
            ["muted", "blockingByList"]
        );
        instance.rebuild().await;
    }
}

async fn a_snapshot_older_than_the_log_is_set_aside(site: Site) {
    site.serve(&[]).await.stop().await;
    let old = std::fs::read(site.path().join(SNAPSHOT)).unwrap();
    let instance = site.serve(&[]).await;
    for subject in ["b", "c", "d"] {
        instance.mute(Method::PUT, "a", subject).await;
    }
    instance.stop().await;
    let store = crate::store_suite::open(&site).await;
    blocksieve::unstable::log::Log::new(store)
        .trim(std::time::Duration::ZERO, u64::MAX)
        .await
        .unwrap();
    expect_set_aside(&site, &old, "trimmed").await;
}

async fn expect_set_aside(site: &Site, snapshot: &[u8], reason: &str) {
    std::fs::write(site.path().join(SNAPSHOT), snapshot).unwrap();
    let instance = site.serve(&[]).await;
    let logged = instance.process.logged("snapshot set aside").await;
    assert!(logged.contains(reason), "{logged}");
    assert_eq!(instance.status().await["warmUp"]["from"], "scan");
    assert_eq!(instance.flags("a", "b").await, "muted");
}

async fn snapshot_after_mutes(site: &Site, subjects: &[&str]) -> Vec<u8> {
    let instance = site.serve(&[]).await;
    for subject in subjects {
        instance.mute(Method::PUT, "a", subject).await;
    }
    instance.stop().await;
    std::fs::read(site.path().join(SNAPSHOT)).unwrap()
}

#[tokio::test]
async fn an_unsound_snapshot_is_set_aside() {
    let site = Site::embedded().await;
    let sound = snapshot_after_mutes(&site, &["b"]).await;
    let altered = |at: usize| {
        let mut bytes = sound.clone();
        bytes[at] ^= 2;
        bytes
    };
    expect_set_aside(&site, &sound[..sound.len() - 3], "cut short").await;
    expect_set_aside(&site, &altered(sound.len() / 2), "checksum").await;
    expect_set_aside(&site, &altered(9), "format 516").await;
    expect_set_aside(&site, b"not a snapshot at all", "not the kind of file").await;
    expect_set_aside(
        &site,
        &snapshot_after_mutes(&Site::embedded().await, &["x"]).await,
        "another store",
    )
    .await;
}

#[tokio::test]
async fn a_snapshot_from_after_a_restored_backup_is_set_aside() {
    let (site, restored) = (Site::embedded().await, Site::embedded().await);
    snapshot_after_mutes(&site, &["b"]).await;
    let copied = std::process::Command::new("cp")
        .arg("-R")
        .arg(site.path().join("store"))
        .arg(restored.path())
        .status();
    assert!(copied.unwrap().success());
    let later = snapshot_after_mutes(&site, &["c"]).await;
    expect_set_aside(&restored, &later, "went back").await;
    snapshot_after_mutes(&restored, &["d", "e"]).await;
    expect_set_aside(&restored, &later, "rewritten").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_gate_grows_and_is_rebuilt_under_load_without_a_wrong_answer() {
    let site = Site::embedded().await;
    let mut simulate = blocksieve();
    simulate.args([
        "simulate",
        "--listen",
        "127.0.0.1:0",
        "--edges",
        "90000",
        "--live-rate",
        "200",
    ]);
    let stream = Process::spawn(simulate);
    let instance = site.serve(&["--stream", &stream.logged("streaming on ").await]).await;
    instance.until(|status| status["rebuilds"] != 0).await;

    let mut load = blocksieve();
    load.args([
        "load",
        "--server",
        &instance.url,
        "--edges",
        "90000",
        "--duration",
        "2s",
        "--connections",
        "4",
        "--pages",
        "500",
    ]);
    let resealing = async {
        loop {
            instance.rebuild().await;
        }
    };
    let (succeeded, output) =
        tokio::select! { outcome = run(load) => outcome, never = resealing => never };
    assert!(succeeded && output.contains(" 0 wrong, 0 failed"), "{output}");
    let lookups = &instance.status().await["lookups"];
    let share_read = lookups["storePairs"].as_f64().unwrap() / lookups["pairs"].as_f64().unwrap();
    assert!((0.005..0.015).contains(&share_read), "{lookups}");
    assert_eq!(lookups["auditMisses"], 0);
}
