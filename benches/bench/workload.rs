//! Synthetic networks loaded into embedded stores, and instances pinned to a core.

use std::{
    path::PathBuf,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use blocksieve::unstable::sim::{Network, Oracle, Page};
use serde_json::Value;

use crate::{
    client::{self, Request},
    instance::{Instance, blocksieve},
    report::folder,
};

pub const SERVER_CORE: &str = "0";
pub const CLIENT_CORE: &str = "1";
/// Edges that leave about 100 million records.
pub const LARGE: usize = 105_000_000;
pub const PAGE: usize = 100;
pub const POSITIVES: f64 = 0.01;

pub fn network(edges: usize) -> Network {
    Network { seed: 1, edges: edges as u64, ends: None }
}

pub fn pages(oracle: &Oracle, seed: u64, count: usize, positives: f64) -> Vec<Page> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| oracle.page(&mut random, PAGE, positives)).collect()
}

pub fn of_posts(oracle: &Oracle, pages: &[Page]) -> Vec<Request> {
    pages.iter().map(|page| client::check(&oracle.request_of_posts(page), page)).collect()
}

/// Post URIs for random viewers. Enough of them that their probes don't stay in the processor's cache.
pub fn page_requests(oracle: &Oracle) -> Vec<Request> {
    of_posts(oracle, &pages(oracle, 7, 40_000, POSITIVES))
}

pub fn pin_this_thread(core: &str) {
    let mut cores = rustix::thread::CpuSet::new();
    cores.set(core.parse().unwrap());
    rustix::thread::sched_setaffinity(None, &cores).unwrap();
}

pub fn simulate(network: Network) -> Command {
    let mut command = blocksieve();
    command.args(["simulate", "--edges", &network.edges.to_string()]);
    command
}

/// Writes the network's history as JSON Lines.
pub fn print(network: Network, path: &std::path::Path) {
    let file = std::fs::File::create(path).unwrap();
    assert!(simulate(network).arg("--print").stdout(file).status().unwrap().success());
}

pub fn store_path(network: Network) -> PathBuf {
    folder().join(format!("store-{}", network.edges))
}

/// The data directory of a store that holds the network. It is kept for later runs.
pub fn loaded(network: Network) -> PathBuf {
    let path = store_path(network);
    if !path.exists() {
        let partial = tempfile::tempdir_in(folder()).unwrap();
        let mut printing = simulate(network).arg("--print").stdout(Stdio::piped()).spawn().unwrap();
        let mut import = blocksieve();
        import
            .args(["import", "-", "--data-dir"])
            .arg(partial.path())
            .stdin(printing.stdout.take().unwrap());
        assert!(import.output().unwrap().status.success() && printing.wait().unwrap().success());
        std::fs::rename(partial.keep(), &path).unwrap();
    }
    path
}

/// Two instances are compared each on a copy, so that their files were written in the same way.
pub fn copy_of(network: Network) -> tempfile::TempDir {
    let copy = tempfile::tempdir_in(folder()).unwrap();
    let copying = Command::new("cp").arg("-aT").arg(loaded(network)).arg(copy.path()).status();
    assert!(copying.unwrap().success());
    copy
}

/// Reads a store into the page cache. The peers hold their rows in memory, while some virtual machines
/// drop a file's pages when they have been idle for a minute.
pub fn cache(data_dir: &std::path::Path) {
    let mut find = Command::new("find");
    find.arg(data_dir).args(["-type", "f", "-exec", "cat", "{}", "+"]);
    find.stdout(Stdio::null()).status().unwrap();
}

pub fn pinned(core: &str, command: &Command) -> Command {
    let mut pinned = Command::new("taskset");
    pinned.args(["--cpu-list", core]).arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => pinned.env(name, value),
            None => pinned.env_remove(name),
        };
    }
    pinned
}

pub fn serve(data_dir: &std::path::Path, flags: &[&str]) -> Command {
    let mut command = blocksieve();
    command.args(["serve", "--strict=false", "--data-dir"]).arg(data_dir).args(flags);
    command
}

/// Like [`Instance::until`], with no limit on the time. Returns how long it took.
pub async fn wait(instance: &Instance, holds: impl Fn(&Value) -> bool) -> f64 {
    let began = Instant::now();
    while !holds(&instance.status().await) {
        tokio::time::sleep((began.elapsed() / 100).min(Duration::from_millis(100))).await;
    }
    began.elapsed().as_secs_f64()
}

/// Starts an instance, and waits until its gate is sealed and it has nothing left to do.
pub async fn settled(command: Command) -> Instance {
    let instance = Instance::spawn(command).await;
    wait(&instance, |status| status["ready"] == true).await;
    if number(&instance.status().await["filter"]["sealedKeys"]) == 0.0 {
        instance.rebuild().await;
    }
    // Compactions left over from the load would be charged to the lookups.
    let ticks = || {
        let stat =
            std::fs::read_to_string(format!("/proc/{}/stat", instance.process.id())).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>()
    };
    loop {
        let before = ticks();
        tokio::time::sleep(Duration::from_secs(1)).await;
        if ticks() - before < 5 {
            return instance;
        }
    }
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}
