//! A damaged embedded store says so. It never passes for one with fewer blocks.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{released_formats::unpack, support::*};

const MUTES: usize = 200;

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
    let mut files: Vec<_> = paths
        .flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] })
        .collect();
    files.sort();
    files
}

fn remove(path: &Path) {
    if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }.unwrap();
}

fn zero_a_sector(path: &Path) {
    let mut bytes = fs::read(path).unwrap();
    let start = bytes.len() / 2 / 512 * 512;
    bytes[start..].iter_mut().take(512).for_each(|byte| *byte = 0);
    fs::write(path, bytes).unwrap();
}

async fn copy_of(site: &Site) -> Site {
    let (copy, mut command) = (Site::embedded().await, std::process::Command::new("cp"));
    command.arg("-R").arg(site.path().join(".")).arg(copy.path());
    assert!(run(command).await.0);
    copy
}

/// Half of its mutes are in the tables, and half only in the log, as after a kill.
async fn half_flushed() -> Site {
    let site = Site::embedded().await;
    for half in [0..MUTES / 2, MUTES / 2..MUTES] {
        let instance = site.serve(&[]).await;
        for number in half.clone() {
            instance.mute(Method::PUT, "a", &format!("s{number}")).await;
        }
        if half.start == 0 {
            instance.stop().await;
        }
    }
    site
}

/// Whether the store was refused. If not, it must hold every mute.
async fn is_refused_or_whole(site: &Site, damage: &str) -> bool {
    let mut process = Process::spawn(site.command("serve", &["--listen", "127.0.0.1:0"]));
    let url = eventually(async || {
        let url = process
            .log()
            .split_once("listening on ")
            .and_then(|(_, rest)| rest.lines().next().map(String::from));
        (url.is_some() || process.exit_status().is_some()).then_some(url)
    })
    .await;
    let Some(url) = url else {
        assert!(process.logged("is damaged").await.contains("Restore"), "{damage}");
        return true;
    };
    let instance = Instance { process, url, client: http_client() };
    let others: Vec<_> = (0..MUTES).map(|number| did(&format!("s{number}"))).collect();
    let body = json!({"actor": did("a"), "others": others, "include": ["mutes"]});
    match instance.call(Method::POST, "/v1/check", Some(body)).await {
        (200, reply) => assert_eq!(reply["matches"].as_array().unwrap().len(), MUTES, "{damage}"),
        (status, reply) => {
            assert!(status == 503 && reply.to_string().contains("damaged"), "{damage}: {reply}")
        }
    }
    false
}

#[tokio::test]
async fn no_missing_or_zeroed_file_loses_a_write_silently() {
    let site = half_flushed().await;
    let store = site.path().join("store");
    let folders = ["", "log", "tables", "tables/edges"].map(|name| store.join(name));
    let is_of_note = |path: &PathBuf| {
        ["edges", "records", "log", "manifest"]
            .iter()
            .any(|name| path.iter().any(|part| part == *name))
    };
    let mut refusals = 0;
    for path in files_under(&store).into_iter().filter(is_of_note).chain(folders) {
        let name = path.strip_prefix(site.path()).unwrap();
        for (how, damage) in [("removed", remove as fn(&Path)), ("zeroed", zero_a_sector)] {
            if how == "removed" || path.is_file() {
                let copy = copy_of(&site).await;
                damage(&copy.path().join(name));
                let before = files_under(copy.path());
                if is_refused_or_whole(&copy, &format!("{} {how}", name.display())).await {
                    refusals += 1;
                    let tables = |files: Vec<PathBuf>| {
                        files
                            .into_iter()
                            .filter(|file| file.parent().unwrap().ends_with("tables"))
                            .count()
                    };
                    assert_eq!(tables(files_under(copy.path())), tables(before), "{name:?} {how}");
                }
            }
        }
    }
    assert!(refusals >= 18, "{refusals}");
}

#[tokio::test]
async fn a_table_put_back_from_an_older_copy_is_refused() {
    let site = half_flushed().await;
    let older = copy_of(&site).await;
    site.serve(&[]).await.stop().await;
    remove(&site.path().join("store/tables/edges"));
    fs::rename(older.path().join("store/tables/edges"), site.path().join("store/tables/edges"))
        .unwrap();
    assert!(is_refused_or_whole(&site, "an older table").await);
}

#[tokio::test]
async fn a_damaged_table_fails_readiness_though_no_lookup_has_met_it() {
    let site = Site::embedded().await;
    let blocks =
        (0..3000).map(|number| block("a", &format!("s{number}"), &format!("r{number}"), 1));
    assert!(site.import(as_lines(blocks), &[]).await.0);
    site.serve(&[]).await.stop().await;
    zero_a_sector(&files_under(&site.path().join("store/tables/records/tables"))[0]);
    let instance = Instance::spawn(site.command("serve", &[])).await;
    eventually(async || {
        let (status, reply) = instance.call(Method::GET, "/readyz", None).await;
        (status == 503 && reply["message"].to_string().contains("damaged")).then_some(())
    })
    .await;
}

#[tokio::test]
async fn no_write_is_acknowledged_once_the_directory_is_removed() {
    let site = Site::embedded().await;
    let instance = site.serve(&[]).await;
    instance.mute(Method::PUT, "a", "b").await;
    remove(&site.path().join("store"));
    let (status, reply) =
        instance.call(Method::PUT, "/v1/mutes?actor=did:web:a&subject=did:web:c", None).await;
    assert!(status == 503 && reply.to_string().contains("removed"), "{reply}");
    instance.until(|status| status["ready"] == false).await;
}

#[tokio::test]
async fn a_damaged_directory_of_the_first_release_is_refused_and_left_as_it_was() {
    for name in ["version", "0.jnl", "keyspaces/0/current", "keyspaces/1/current", "keyspaces/2"] {
        let site = Site::embedded().await;
        unpack(&fixture_path("releases/0.1.0/data.tar.gz"), &site).await;
        remove(&site.path().join("store").join(name));
        let before = files_under(&site.path().join("store"));
        let (succeeded, output) = run(site.command("export", &[])).await;
        assert!(!succeeded && output.contains("is damaged"), "{name}: {output}");
        assert_eq!(files_under(&site.path().join("store")), before);
    }
}

#[tokio::test]
async fn a_newer_format_is_refused_with_the_remedy() {
    let site = Site::embedded().await;
    site.serve(&[]).await.stop().await;
    let path = site.path().join("store/manifest");
    let mut manifest = fs::read(&path).unwrap();
    manifest[8] += 1;
    fs::write(path, manifest).unwrap();
    let (succeeded, output) = run(site.command("export", &[])).await;
    assert!(!succeeded && output.contains("upgrade blocksieve"), "{output}");
}

#[tokio::test]
async fn a_clean_stop_writes_no_padding() {
    let site = Site::embedded().await;
    let blocks =
        (0..20_000).map(|number| block("a", &format!("s{number}"), &format!("r{number}"), 1));
    assert!(site.import(as_lines(blocks), &[]).await.0);
    let bytes: u64 =
        files_under(site.path()).iter().map(|file| file.metadata().unwrap().len()).sum();
    assert!(bytes < 16 << 20, "{bytes}");
}

#[cfg(debug_assertions)]
#[tokio::test]
async fn a_kill_during_the_first_start_leaves_a_directory_that_opens() {
    for point in ["mid-flush:1", "mid-setup:1", "mid-setup:2", "mid-setup:3"] {
        let site = Site::embedded().await;
        let mut serve = site.command("serve", &["--listen", "127.0.0.1:0"]);
        serve.env("BLOCKSIEVE_CRASH_AT", point);
        assert!(!run(serve).await.0);
        let instance = site.serve(&[]).await;
        instance.mute(Method::PUT, "a", "b").await;
        assert_eq!(instance.flags("a", "b").await, "muted");
    }
}
