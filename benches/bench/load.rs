//! A first load beside PostgreSQL's, and the largest network that is loaded for real.

use std::{
    fs::File,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use blocksieve::unstable::sim::Network;
use serde_json::json;

use crate::{
    instance::{Instance, Process, blocksieve, http_client},
    postgres::Postgres,
    report::{count, folder, memory, ratio, row, table},
    restart, scaled,
    workload::{self, network, number, serve, simulate, wait},
};

pub fn disk_bytes(path: &Path) -> f64 {
    let du = Command::new("du").arg("-sb").arg(path).output().unwrap().stdout;
    String::from_utf8(du).unwrap().split('\t').next().unwrap().parse().unwrap_or(0.0)
}

pub async fn beside_postgres() {
    let network = network(scaled(10_000_000));
    let scratch = tempfile::tempdir_in(folder()).unwrap();
    let (file, data_dir) = (scratch.path().join("events.jsonl"), scratch.path().join("data"));
    workload::print(network, &file);
    File::open(&file).unwrap().sync_all().unwrap();

    let mut import = blocksieve();
    import.arg("import").arg(&file).arg("--data-dir").arg(&data_dir);
    let (began, mut import, mut peak) = (Instant::now(), Process::spawn(import), 0f64);
    while import.exit_status().is_none() {
        peak = peak.max(memory(import.id(), "VmHWM"));
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert!(import.wait().await.success());
    let (ours, our_bytes) = (began.elapsed().as_secs_f64(), disk_bytes(&data_dir));
    std::fs::remove_file(file).unwrap();
    // Spares later benchmarks loading it again.
    let _ = std::fs::remove_dir_all(workload::store_path(network));
    std::fs::rename(data_dir, workload::store_path(network)).unwrap();

    let postgres = Postgres::start().await;
    let (records, theirs) = postgres.load(network);
    table(
        &format!("A first load of {} records", count(records)),
        &["", "records a second", "bytes a record", "peak memory, MB"],
    );
    row!(
        "**blocksieve** `import`, from JSON, gate included | {} | {:.0} | {:.0}",
        count(records / ours),
        our_bytes / records,
        peak / 1e6
    );
    row!(
        "PostgreSQL `COPY` and indexes, from parsed rows | {} | {:.0} |",
        count(records / theirs),
        postgres.bytes() / records
    );
    println!(
        "\nThat is {:.2}× PostgreSQL's rate.",
        ratio("First load vs PostgreSQL COPY", theirs / ours)
    );
}

pub async fn whole_network() {
    let columns = [
        "records",
        "to ready, s",
        "records a second",
        "peak memory, MB",
        "peak disk, GB",
        "disk after, GB",
    ];
    table(
        "`serve --backfill` from an archive of only our records, whose host shares the two cores",
        &columns,
    );
    backfill(network(scaled(10_000_000))).await;

    let data_dir = workload::loaded(network(scaled(workload::LARGE)));
    let (instance, [restart, _]) = restart::start(&data_dir, &[], "snapshot").await;
    let began = Instant::now();
    let rebuild = instance
        .request(reqwest::Method::POST, "/v1/admin/rebuild")
        .timeout(Duration::from_secs(3600));
    rebuild.send().await.unwrap().error_for_status().unwrap();
    let (rebuilt, resealing) =
        (began.elapsed().as_secs_f64(), memory(instance.process.id(), "VmHWM"));
    let filter = &instance.status().await["filter"];
    let gate = number(&filter["bytes"]) + number(&filter["listBytes"]);
    table(
        "The large network, once imported",
        &["disk, GB", "gate, MB", "restart, s", "reseal, s", "its peak, MB"],
    );
    row!(
        "{:.1} | {:.0} | {restart:.2} | {rebuilt:.0} | {:.0}",
        disk_bytes(&data_dir) / 1e9,
        gate / 1e6,
        resealing / 1e6
    );
    instance.stop().await;
}

async fn backfill(network: Network) {
    let mut host = simulate(network);
    host.args(["--listen", "127.0.0.1:0", "--live-rate", "20"]);
    let host = Process::spawn(host);
    let address = host
        .logged("streaming on ws://")
        .await
        .replace("/subscribe", "/xrpc/network.bsky.jetstream.");
    // The host lays its archive out at the first call, which is not ours to be timed for.
    let plan = http_client()
        .post(format!("http://{address}planSnapshot"))
        .json(&json!({}))
        .timeout(Duration::from_secs(3600));
    let records = number(
        &plan.send().await.unwrap().json::<serde_json::Value>().await.unwrap()["sealedTipSeq"],
    );

    let (data_dir, began) = (tempfile::tempdir_in(folder()).unwrap(), Instant::now());
    let stream = format!("ws://{address}subscribeEvents");
    let instance =
        Instance::spawn(serve(data_dir.path(), &["--stream", &stream, "--backfill"])).await;
    let mut peak_disk = 0f64;
    let watching = async {
        loop {
            peak_disk = peak_disk.max(disk_bytes(data_dir.path()));
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::select! {
        _ = wait(&instance, |status| status["coverage"]["backfilled"] == true) => {}
        () = watching => {}
    }
    let (took, peak) = (began.elapsed().as_secs_f64(), memory(instance.process.id(), "VmHWM"));
    instance.stop().await;
    row!(
        "{} | {took:.0} | {} | {:.0} | {:.1} | {:.1}",
        count(records),
        count(records / took),
        peak / 1e6,
        peak_disk / 1e9,
        disk_bytes(data_dir.path()) / 1e9
    );
}
