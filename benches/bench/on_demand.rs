//! A feed of 20,000 viewers and 200,000 authors, fetched on demand, beside an instance that has loaded them.

use std::{
    path::Path,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use blocksieve::unstable::sim::{Oracle, Page};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    client::{CONNECTIONS, once},
    instance::{Instance, Process, blocksieve},
    report::{count, folder, memory, row, table},
    scaled,
    servers::{self, Counts, Graph, REQUESTS, WINDOW},
    service::{ROUNDS, in_turn, of_dids},
    workload::{POSITIVES, SERVER_CORE, cache, loaded, network, number, pinned, serve, settled},
};

struct Feed {
    instance: Instance,
    counts: Arc<Counts>,
    data_dir: tempfile::TempDir,
}

impl Feed {
    async fn start(graph: &Arc<Graph>, stream: &str, shares_one_budget: bool) -> Self {
        let (counts, data_dir) =
            (Arc::<Counts>::default(), tempfile::tempdir_in(folder()).unwrap());
        let directory = servers::start(graph.clone(), counts.clone(), shares_one_budget).await;
        let mut command = blocksieve();
        command
            .args([
                "serve",
                "--on-demand",
                "--stream",
                stream,
                "--private-network",
                "--directory",
                &directory,
                "--data-dir",
            ])
            .arg(data_dir.path());
        Self {
            instance: Instance::spawn(pinned(SERVER_CORE, &command)).await.ready().await,
            counts,
            data_dir,
        }
    }

    async fn announce(&self, dids: &[String]) {
        for dids in dids.chunks(10_000) {
            self.instance.ok(Method::POST, "/v1/accounts", Some(json!({"dids": dids}))).await;
        }
    }

    async fn known(&self) -> f64 {
        number(&self.instance.status().await["accounts"]["known"])
    }
}

fn disk(folder: &Path) -> u64 {
    let size = |entry: std::fs::DirEntry| {
        entry
            .metadata()
            .map_or(0, |file| if file.is_dir() { disk(&entry.path()) } else { file.len() })
    };
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(size).sum()
}

pub async fn run() {
    let network = network(scaled(2_200_000));
    let (oracle, graph) = (&Oracle::new(network), &Arc::new(Graph::new(network)));
    let dids = Vec::from_iter((0..network.accounts()).map(|account| network.did(account)));
    let (mut random, viewers) = (fastrand::Rng::with_seed(1), network.accounts() / 11);
    // No server gives out an inactive account's blocks, so a page with one is never wholly known.
    let served = Vec::from_iter(
        (0..network.accounts()).map(|account| graph.is_active(&dids[account as usize])),
    );
    let is_served = |page: &Page| {
        page.others.iter().chain([&page.viewer]).all(|&account| served[account as usize])
    };
    let mut pages = std::iter::repeat_with(|| {
        oracle.page_for(11 * random.u32(..viewers), &mut random, 100, POSITIVES)
    })
    .filter(is_served);
    let mut live = blocksieve();
    live.args(["simulate", "--edges", &network.edges.to_string(), "--listen", "127.0.0.1:0"]);
    let live = Process::spawn(live);
    let stream = live.logged("streaming on ").await;

    let (feed, first) = (Feed::start(graph, &stream, false).await, pages.next().unwrap());
    let mut request: Value = serde_json::from_str(&oracle.request_of_posts(&first)).unwrap();
    request["wait"] = "30s".into();
    let began = Instant::now();
    let reply = feed.instance.check(request).await;
    let first_page = began.elapsed();
    let indexes =
        reply["matches"].as_array().unwrap().iter().map(|found| number(&found["index"]) as usize);
    assert!(indexes.eq(first.matches.iter().map(|found| found.0)), "{reply}");

    feed.announce(&dids).await;
    let has_all = |accounts: &Value| {
        accounts["wanted"] == 0
            && number(&accounts["known"]) + number(&accounts["unreachable"]) >= dids.len() as f64
    };
    while !has_all(&feed.instance.status().await["accounts"]) {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    let (all, requests) = (began.elapsed(), feed.counts.servers.load(Relaxed) as f64);
    let each = |requests: f64| requests / dids.len() as f64;
    table(&format!("{} accounts on demand", count(dids.len() as f64)), &["", ""]);
    row!("A first page of 100 unknown authors | {:.2} s", first_page.as_secs_f64());
    row!("Requests an account, to its server | {:.2}", each(requests));
    row!("And to the directory | {:.2}", each(feed.counts.directory.load(Relaxed) as f64));
    row!("Requests that got 429 | {}", feed.counts.refused.load(Relaxed));
    row!("All of them, with a budget for each server | {:.1} min", all.as_secs_f64() / 60.0);
    row!("Peak memory | {:.0} MB", memory(feed.instance.process.id(), "VmHWM") / 1e6);
    row!("Disk | {:.0} MB", disk(feed.data_dir.path()) as f64 / 1e6);

    feed.instance.rebuild().await;
    let whole = settled(pinned(SERVER_CORE, &serve(&loaded(network), &[]))).await;
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| Vec::from_iter(pages.by_ref().take(20_000))));
    let ask = |instance: &Instance, data_dir: &Path, round: usize| {
        cache(data_dir);
        once(&instance.url, CONNECTIONS, &[], &of_dids(oracle, &rounds[round]))
    };
    let [known, loaded] = in_turn(
        "Bare DIDs, 1% matches",
        "pages a second",
        [
            ("**On demand**, all known", &|round| ask(&feed.instance, feed.data_dir.path(), round)),
            ("A whole instance", &|round| ask(&whole, &loaded(network), round)),
        ],
    );
    println!(
        "\nThat is {} of a whole instance, and {:.0} MB at the most.",
        known.beside(&loaded),
        memory(feed.instance.process.id(), "VmHWM") / 1e6
    );
    drop((feed, whole));

    // The rest would be hours of the same, so one window is measured.
    let shared = Feed::start(graph, &stream, true).await;
    shared.announce(&dids[..dids.len().min(20_000)]).await;
    tokio::time::sleep(Duration::from_secs(30)).await;
    let (known, sent) = (shared.known().await, shared.counts.servers.load(Relaxed));
    let hours = requests / sent.min(REQUESTS) as f64 * WINDOW.as_secs_f64() / 3600.0;
    println!(
        "\nWith one shared budget, its first window took {sent} requests, of which {} got 429, and made {known} accounts known. At that rate all take {hours:.1} hours.",
        shared.counts.refused.load(Relaxed)
    );
}
