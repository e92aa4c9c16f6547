//! A dump's size, its writing beside `export`, and its loading beside PostgreSQL's.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use crate::{
    instance::{Process, blocksieve},
    load::disk_bytes,
    postgres::Postgres,
    report::{count, folder, memory, ratio, row, table},
    scaled,
    workload::{LARGE, cache, loaded, network},
};

/// Its seconds, and its peak memory in MB.
async fn measure(words: &[&str], path: &Path, data_dir: &Path) -> (f64, f64) {
    let mut command = blocksieve();
    command.args(words).arg(path).arg("--data-dir").arg(data_dir);
    let (began, mut process, mut peak) = (Instant::now(), Process::spawn(command), 0f64);
    while process.exit_status().is_none() {
        peak = peak.max(memory(process.id(), "VmHWM"));
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert!(process.wait().await.success(), "{}", process.log());
    (began.elapsed().as_secs_f64(), peak / 1e6)
}

pub async fn run() {
    let columns = [
        "rows",
        "bytes a row",
        "`dump`, s",
        "its peak, MB",
        "`export`, s",
        "`import`, s",
        "its peak, MB",
        "PostgreSQL, s",
    ];
    table("Dumps", &columns);
    for edges in [10_000_000, LARGE] {
        let (network, scratch) = (network(scaled(edges)), tempfile::tempdir_in(folder()).unwrap());
        let (store, [graph, export, copy]) =
            (loaded(network), ["graph", "export", "copy"].map(|name| scratch.path().join(name)));
        cache(&store);
        let (writing, writing_peak) =
            measure(&["dump", "--allow", "noBackfill"], &graph, &store).await;
        let (exporting, _) = measure(&["export", "--output"], &export, &store).await;
        std::fs::remove_file(export).unwrap();
        let (loading, loading_peak) = measure(&["import"], &graph, &copy).await;
        std::fs::remove_dir_all(copy).unwrap();
        let manifest: serde_json::Value =
            serde_json::from_slice(&std::fs::read(graph.join("manifest.json")).unwrap()).unwrap();
        let rows: f64 = manifest["files"]
            .as_array()
            .unwrap()
            .iter()
            .map(|part| part["rows"].as_f64().unwrap())
            .sum();
        // At the larger size PostgreSQL would take 40 GB.
        let mut theirs = String::new();
        if edges != LARGE {
            let (records, seconds) = Postgres::start().await.load(network);
            theirs = format!(
                "{seconds:.0}, so we load {:.2}× as fast",
                ratio("Loading a dump vs PostgreSQL COPY", rows / loading / (records / seconds))
            );
        }
        row!(
            "{} | {:.1} | {writing:.1} | {writing_peak:.0} | {exporting:.1} | {loading:.1} | {loading_peak:.0} | {theirs}",
            count(rows),
            disk_bytes(&graph) / rows
        );
    }
}
