//! The whole service on one core, beside Redis, PostgreSQL and the floor.

use std::{process::Command, time::Instant};

use blocksieve::{
    Flags, Sieve,
    unstable::sim::{Network, Oracle, Page},
};

use crate::{
    client::{self, CONNECTIONS, Reply, Request, Speed, flat_out, once, wrk},
    floor,
    instance::{Instance, Process},
    postgres::Postgres,
    redis::Redis,
    report::{count, folder, memory, ratio, row, table},
    scaled,
    workload::{
        POSITIVES, SERVER_CORE, Viewers, cache, loaded, network, number, of_posts, pages,
        pin_this_thread, pinned, print, serve, settled,
    },
};

pub const ROUNDS: usize = 7;
pub const PAGES_A_ROUND: usize = 20_000;

pub async fn start(network: Network) -> Instance {
    settled(pinned(SERVER_CORE, &serve(&loaded(network), &[]))).await
}

/// Is given the number of the round.
type Run<'a> = (&'a str, &'a dyn Fn(usize) -> Speed);

/// Takes turns between the runs, so that drift in the machine's speed falls on all alike.
pub fn in_turn<const N: usize>(title: &str, unit: &str, runs: [Run; N]) -> [f64; N] {
    let mut samples = [(); N].map(|()| Vec::new());
    for round in 0..ROUNDS {
        runs.iter().zip(&mut samples).for_each(|((_, run), samples)| samples.push(run(round)));
    }
    table(title, &["", unit, "p99, ms"]);
    let speeds = samples.map(Speed::median);
    for ((name, _), speed) in runs.iter().zip(speeds) {
        row!("{name} | {} | {:.2}", count(speed.per_second), speed.p99_millis);
    }
    speeds.map(|speed| speed.per_second)
}

/// New pages for each round.
fn rounds(oracle: &Oracle, viewers: Viewers, positives: f64) -> Vec<Vec<Page>> {
    let seed = (positives * 1e6) as u64 + viewers as u64;
    let mut all = pages(oracle, seed, ROUNDS * PAGES_A_ROUND, viewers, positives);
    (0..ROUNDS).map(|_| all.drain(..PAGES_A_ROUND).collect()).collect()
}

fn of_dids(oracle: &Oracle, pages: &[Page]) -> Vec<Request> {
    pages.iter().map(|page| client::check(&oracle.request(page), page)).collect()
}

fn send(address: &str, requests: &[Request]) -> Speed {
    once(address, CONNECTIONS, &[], requests)
}

pub async fn run() {
    let network = network(scaled(10_000_000));
    let (oracle, ours, floor) = (&Oracle::new(network), start(network).await, floor::start().await);
    let (redis, postgres) = (Redis::load(network, oracle).await, Postgres::start().await);
    postgres.load(network);
    postgres.prepare_to_serve(oracle);

    let [unmatched, bare, feed, dense] =
        [0.0, 0.001, POSITIVES, 0.05].map(|positives| rounds(oracle, Viewers::Random, positives));
    let returning = rounds(oracle, Viewers::Returning, POSITIVES);
    let ask_redis = |pages: &[Page]| {
        send(&redis.address(), &Vec::from_iter(pages.iter().map(|page| redis.page(page))))
    };
    let ask_postgres = |round: usize, planning| {
        let requests = Vec::from_iter(feed[round].iter().map(|page| Postgres::page(network, page)));
        once(&format!("127.0.0.1:{}", postgres.port), 4, &Postgres::greetings(planning), &requests)
    };
    let ask_floor = |round: usize| {
        let mut requests = of_posts(oracle, &feed[round]);
        requests.iter_mut().for_each(|request| request.reply = Reply::Matches(Vec::new()));
        send(&floor.url, &requests)
    };
    let [posts, _, _, by_floor, by_redis, generic, custom, no_matches, dids, dids_by_redis] =
        in_turn(
            "Pages of 100, both directions",
            "pages a second",
            [
                ("**Post URIs, 1% matches**", &|round| {
                    cache(&loaded(network));
                    send(&ours.url, &of_posts(oracle, &feed[round]))
                }),
                ("The same for returning viewers", &|round| {
                    send(&ours.url, &of_posts(oracle, &returning[round]))
                }),
                ("5% matches", &|round| send(&ours.url, &of_posts(oracle, &dense[round]))),
                ("The floor, with the first row's bodies", &ask_floor),
                ("Redis, with the first row's authors", &|round| ask_redis(&feed[round])),
                ("PostgreSQL, likewise, planned once", &|round| {
                    ask_postgres(round, "force_generic_plan")
                }),
                ("PostgreSQL, planned for each page", &|round| {
                    ask_postgres(round, "force_custom_plan")
                }),
                ("Bare DIDs, no matches", &|round| {
                    send(&ours.url, &of_dids(oracle, &unmatched[round]))
                }),
                ("Bare DIDs, 0.1% matches", &|round| {
                    send(&ours.url, &of_dids(oracle, &bare[round]))
                }),
                ("Redis, with those", &|round| ask_redis(&bare[round])),
            ],
        );
    println!(
        "\nPost URIs run at {:.2} of bare DIDs with no matches and {:.2} of the floor, {:.2}× Redis and {:.0}× PostgreSQL's better row. \
         Bare DIDs run at {:.2}× Redis. ",
        posts / no_matches,
        posts / by_floor,
        ratio("Pages of post URIs vs Redis", posts / by_redis),
        ratio("Pages of post URIs vs PostgreSQL", posts / generic.max(custom)),
        ratio("Pages of bare DIDs vs Redis", dids / dids_by_redis),
    );
    drop(postgres);
    single_checks(&ours, &floor, &redis, oracle);

    let filter = &ours.status().await["filter"];
    let gate = number(&filter["bytes"]) + number(&filter["listBytes"]);
    let sets: f64 = redis.info("used_memory").parse().unwrap();
    let resident = |process: &Process| memory(process.id(), "VmRSS") / 1e6;
    table("Memory after those runs", &["", "gate or sets, MB", "whole process, MB"]);
    row!("**blocksieve**, embedded store | {:.1} | {:.0}", gate / 1e6, resident(&ours.process));
    row!(
        "Redis {} | {:.0} | {:.0}",
        redis.info("redis_version"),
        sets / 1e6,
        resident(&redis.process)
    );
    ratio("Process memory vs Redis", resident(&redis.process) / resident(&ours.process));

    ours.stop().await;
    std::thread::scope(|scope| {
        scope.spawn(|| in_process(network, &bare, &ask_redis));
    });
}

fn single_checks(ours: &Instance, floor: &Instance, redis: &Redis, oracle: &Oracle) {
    let (network, mut random) = (oracle.network, fastrand::Rng::with_seed(7));
    let pairs = Vec::from_iter((0..200_000).map(|_| oracle.page(&mut random, 1, 0.001)));
    let get = |pair: &Page| {
        let [subject, by] = [pair.others[0], pair.viewer].map(|account| network.did(account));
        client::get(&format!("/v1/blocked?subject={subject}&by={by}"))
    };
    let gets = Vec::from_iter(pairs.iter().map(get));
    let members = Vec::from_iter(pairs.iter().map(|pair| redis.single(pair)));
    let [by_us, by_floor, by_redis, _] = in_turn(
        "Single checks",
        "requests a second",
        [
            ("**blocksieve**", &|_| flat_out(&ours.url, &gets)),
            ("The floor", &|_| flat_out(&floor.url, &gets)),
            ("Redis `SISMEMBER`", &|_| flat_out(&redis.address(), &members)),
            ("**blocksieve**, asked by `wrk`", &|_| wrk(&ours.url, &gets)),
        ],
    );
    println!(
        "\nThat is {:.2} of the floor, and {:.2}× Redis.",
        by_us / by_floor,
        ratio("Single checks vs Redis", by_us / by_redis)
    );
}

/// One page at a time, with the sieve's own tasks on the same core.
fn in_process(network: Network, rounds: &[Vec<Page>], ask_redis: &dyn Fn(&[Page]) -> Speed) {
    pin_this_thread(SERVER_CORE);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let sieve =
        runtime.block_on(Sieve::builder().data_dir(loaded(network)).strict(false).open()).unwrap();
    runtime.block_on(sieve.ready()).unwrap();
    let ask = async |pages: &[Page]| {
        let mut times = Vec::new();
        for page in pages {
            let others = Vec::from_iter(page.others.iter().map(|&other| network.did(other)));
            let (viewer, began) = (network.did(page.viewer), Instant::now());
            let checked = sieve.check(&viewer, &others, Flags::BLOCKS).await.unwrap();
            times.push(began.elapsed().as_secs_f64());
            let expected = page
                .matches
                .iter()
                .map(|&(index, flags)| (index, blocksieve::Match::Related(flags)));
            assert!(checked.matches.into_iter().eq(expected));
        }
        times.sort_by(f64::total_cmp);
        let per_second = times.len() as f64 / times.iter().sum::<f64>();
        Speed { per_second, p99_millis: times[times.len() * 99 / 100] * 1000.0 }
    };
    let [by_us, by_redis] = in_turn(
        "Bare DIDs, 0.1% matches",
        "pages a second",
        [
            ("**`Sieve::check`**, in process", &|round| {
                cache(&loaded(network));
                runtime.block_on(ask(&rounds[round]))
            }),
            ("Redis", &|round| ask_redis(&rounds[round])),
        ],
    );
    println!("\nThat is {:.1}× Redis.", ratio("In process vs Redis", by_us / by_redis));
    runtime.block_on(sieve.close()).unwrap();
}

/// Against the binary that `BENCH_OTHER` names, such as an earlier release. Each loads its own store.
pub async fn beside_another_build() {
    let Ok(program) = std::env::var("BENCH_OTHER") else {
        return eprintln!("set BENCH_OTHER to another build's binary");
    };
    let (network, scratch) = (network(scaled(2_000_000)), tempfile::tempdir_in(folder()).unwrap());
    let (file, data_dir) = (scratch.path().join("events.jsonl"), scratch.path().join("data"));
    print(network, &file);
    let other = |name: &str| {
        let mut command = Command::new(&program);
        command.env("BLOCKSIEVE_STRICT", "false").arg(name).arg("--data-dir").arg(&data_dir);
        command
    };
    assert!(other("import").arg(file).output().unwrap().status.success());
    let (theirs, ours) =
        (settled(pinned(SERVER_CORE, &other("serve"))).await, start(network).await);

    let oracle = &Oracle::new(network);
    let [random, unmatched] =
        [POSITIVES, 0.0].map(|positives| rounds(oracle, Viewers::Random, positives));
    // An earlier release may give answers that have since been corrected.
    let ask_theirs = |mut requests: Vec<Request>| {
        requests.iter_mut().for_each(|request| request.reply = Reply::Unchecked);
        send(&theirs.url, &requests)
    };
    let [posts, their_posts, dids, their_dids] = in_turn(
        &format!("Random viewers, {} edges", count(network.edges as f64)),
        "pages a second",
        [
            ("**Post URIs, 1% matches**", &|round| {
                cache(&loaded(network));
                cache(&data_dir);
                send(&ours.url, &of_posts(oracle, &random[round]))
            }),
            ("The other build", &|round| ask_theirs(of_posts(oracle, &random[round]))),
            ("**Bare DIDs, no matches**", &|round| {
                send(&ours.url, &of_dids(oracle, &unmatched[round]))
            }),
            ("The other build", &|round| ask_theirs(of_dids(oracle, &unmatched[round]))),
        ],
    );
    println!(
        "\nThat is {:.2}× on post URIs, and {:.2}× on bare DIDs.",
        posts / their_posts,
        dids / their_dids
    );
}
