//! The whole service on one core, beside Redis and an empty axum handler.

use std::process::Command;

use blocksieve::unstable::sim::{Network, Oracle};

use crate::{
    client::{self, Request, Speed, flat_out, wrk},
    instance::{Instance, Process},
    redis::Redis,
    report::{count, folder, memory, ratio, row, table},
    scaled,
    workload::{
        self, CLIENT_CORE, PAGE, SERVER_CORE, loaded, network, number, pinned, serve, settled,
        simulate,
    },
};

const ROUNDS: usize = 9;
/// Five times the busiest that the real network gets.
const LIVE_EVENTS: &str = "100";

pub async fn empty_axum() {
    use axum::serve::ListenerExt;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    println!("listening on http://{}", listener.local_addr().unwrap());
    let router = axum::Router::new()
        .route("/v1/blocked", axum::routing::get(async || r#"{"blocked":false}"#));
    axum::serve(listener.tap_io(|socket| socket.set_nodelay(true).unwrap()), router).await.unwrap();
}

pub fn page_requests(oracle: &Oracle) -> Vec<Request> {
    let pages = workload::pages(oracle, 20_000, PAGE);
    pages.iter().map(|page| client::check(&oracle.request(page), page.matches.len())).collect()
}

async fn start(network: Network) -> Instance {
    settled(pinned(SERVER_CORE, &serve(&loaded(network), &[]))).await
}

/// Takes turns between the runs, so that drift in the machine's speed falls on all alike.
fn in_turn<const N: usize>(
    title: &str,
    unit: &str,
    runs: [(&str, &dyn Fn() -> Speed); N],
) -> [Speed; N] {
    let mut samples = [(); N].map(|()| Vec::new());
    for _ in 0..ROUNDS {
        runs.iter().zip(&mut samples).for_each(|((_, run), samples)| samples.push(run()));
    }
    table(title, &["", unit, "p99, ms"]);
    let speeds = samples.map(Speed::median);
    for ((name, _), speed) in runs.iter().zip(speeds) {
        row!("{name} | {} | {:.2}", count(speed.per_second), speed.p99_millis);
    }
    speeds
}

pub async fn run() {
    let large = network(scaled(10_000_000));
    let (oracle, ours) = (Oracle::new(large), start(large).await);
    let redis = Redis::load(large, &oracle).await;
    let our_pages = page_requests(&oracle);
    let redis_pages: Vec<_> = workload::pages(&oracle, our_pages.len(), PAGE)
        .iter()
        .map(|page| redis.page(page))
        .collect();

    let [by_wrk, by_client, by_redis] = in_turn(
        "Pages of 100, both directions",
        "pages a second",
        [
            ("**blocksieve**, `wrk`", &|| wrk(&ours.url, &our_pages)),
            ("**blocksieve**, the benchmark's client", &|| flat_out(&ours.url, &our_pages)),
            (
                &format!("Redis {}, two `SMISMEMBER`s, that client", redis.info("redis_version")),
                &|| flat_out(&redis.address(), &redis_pages),
            ),
        ],
    );
    let lookups = &ours.status().await["lookups"];
    println!(
        "\nThat is {:.2}× Redis with `wrk`, and {:.2}× with the same client, at {:.3} store reads a page.",
        ratio("Pages of 100 vs Redis", by_wrk.per_second / by_redis.per_second),
        by_client.per_second / by_redis.per_second,
        number(&lookups["storeReads"]) / number(&lookups["pairs"]) * PAGE as f64,
    );
    single_checks(&ours, &redis, large, &oracle).await;

    let filter = &ours.status().await["filter"];
    let (gate, sets) = (
        number(&filter["bytes"]) + number(&filter["listBytes"]),
        redis.info("used_memory").parse::<f64>().unwrap(),
    );
    let resident = |process: &Process| memory(process.id(), "VmRSS") / 1e6;
    table("Memory after those runs", &["", "gate or sets, MB", "whole process, MB"]);
    row!("**blocksieve**, embedded store | {:.1} | {:.0}", gate / 1e6, resident(&ours.process));
    row!("Redis | {:.0} | {:.0}", sets / 1e6, resident(&redis.process));
    println!(
        "\nThe gate is {:.0}× smaller than the sets.",
        ratio("Gate memory vs Redis sets", sets / gate)
    );
    drop(redis);
    scaling(ours, large, &our_pages).await;
}

async fn single_checks(ours: &Instance, redis: &Redis, network: Network, oracle: &Oracle) {
    let pairs = workload::pages(oracle, 200_000, 1);
    let path = |viewer, other| {
        format!("/v1/blocked?subject={}&by={}", network.did(other), network.did(viewer))
    };
    let gets: Vec<_> =
        pairs.iter().map(|pair| client::get(&path(pair.viewer, pair.others[0]))).collect();
    let members: Vec<_> = pairs.iter().map(|pair| redis.single(pair)).collect();
    let mut empty = Command::new(std::env::current_exe().unwrap());
    empty.arg("empty-axum");
    let empty = Instance::spawn(pinned(SERVER_CORE, &empty)).await;

    let [by_wrk, by_axum, by_client, by_redis] = in_turn(
        "Single checks",
        "requests a second",
        [
            ("**blocksieve**, `wrk`", &|| wrk(&ours.url, &gets)),
            ("empty axum handler, `wrk`", &|| wrk(&empty.url, &gets)),
            ("**blocksieve**, the benchmark's client", &|| flat_out(&ours.url, &gets)),
            ("Redis `SISMEMBER`, that client", &|| flat_out(&redis.address(), &members)),
        ],
    );
    println!(
        "\nThat is {:.2}× the empty handler and {:.2}× Redis.",
        ratio("Single checks vs an empty axum handler", by_wrk.per_second / by_axum.per_second),
        ratio("Single checks vs Redis SISMEMBER", by_client.per_second / by_redis.per_second),
    );
}

async fn scaling(ours: Instance, large: Network, large_pages: &[Request]) {
    let small = network(large.edges as usize / 10);
    let (small_pages, small_instance) = (page_requests(&Oracle::new(small)), start(small).await);

    // On a copy, to keep the live events out of later runs. The store's tables are never modified,
    // but its journal is.
    ours.stop().await;
    let copy = tempfile::tempdir_in(folder()).unwrap();
    assert!(
        Command::new("cp")
            .arg("-R")
            .arg(loaded(large).join("."))
            .arg(copy.path())
            .status()
            .unwrap()
            .success()
    );
    let mut stream = simulate(large);
    stream.args(["--listen", "127.0.0.1:0", "--live-rate", LIVE_EVENTS]);
    let stream = Process::spawn(pinned(CLIENT_CORE, &stream));
    let (url, cursor) = (stream.logged("streaming on ").await, large.last_cursor().to_string());
    let ingesting =
        settled(pinned(SERVER_CORE, &serve(copy.path(), &["--stream", &url, "--cursor", &cursor])))
            .await;
    let ours = start(large).await;

    // Stopped while it is not being measured, since all three share the server's core.
    let while_ingesting = || {
        stream.signal(rustix::process::Signal::CONT);
        let speed = wrk(&ingesting.url, large_pages);
        stream.signal(rustix::process::Signal::STOP);
        speed
    };
    stream.signal(rustix::process::Signal::STOP);
    let edges = |network: Network| format!("{} edges", count(network.edges as f64));
    let [small, large, busy] = in_turn(
        "Pages as the graph grows, `wrk`",
        "pages a second",
        [
            (&edges(small), &|| wrk(&small_instance.url, &small_pages)),
            (&edges(large), &|| wrk(&ours.url, large_pages)),
            (
                &format!("the same, ingesting {LIVE_EVENTS} events a second or more"),
                &while_ingesting,
            ),
        ],
    );
    let drop = |speed: Speed| 100.0 * (1.0 - speed.per_second / small.per_second);
    println!(
        "\nFrom the first row throughput drops by {:.0}% and by {:.0}%.",
        drop(large),
        drop(busy)
    );
}
