//! The whole service on one core, beside Redis, PostgreSQL and the floor.

use std::{process::Command, time::Instant};

use blocksieve::{
    Flags, Sieve,
    unstable::sim::{Network, Oracle, Page},
};

use crate::{
    client::{self, CONNECTIONS, Reply, Request, Speed, flat_out, once},
    floor,
    instance::{Instance, Process},
    postgres::Postgres,
    redis::Redis,
    report::{count, median, memory, ratio, row, spread, table},
    scaled,
    workload::{
        POSITIVES, SERVER_CORE, cache, copy_of, loaded, network, number, of_posts, pages,
        pin_this_thread, pinned, serve, settled,
    },
};

pub const ROUNDS: usize = 7;
pub const PAGES_A_ROUND: usize = 20_000;

pub async fn start(network: Network) -> Instance {
    settled(pinned(SERVER_CORE, &serve(&loaded(network), &[]))).await
}

/// Is given the number of the round.
type Run<'a> = (&'a str, &'a dyn Fn(usize) -> Speed);

/// One contender's rate in each round.
pub struct Rates(Vec<f64>);

impl Rates {
    /// The median of the rounds' ratios.
    pub fn over(&self, other: &Self) -> f64 {
        median(self.ratios(other))
    }

    /// The same with their range, in words.
    pub fn beside(&self, other: &Self) -> String {
        spread(self.ratios(other))
    }

    fn ratios(&self, other: &Self) -> Vec<f64> {
        self.0.iter().zip(&other.0).map(|(ours, theirs)| ours / theirs).collect()
    }
}

/// Takes turns between the runs, so that drift in the machine's speed falls on all alike.
pub fn in_turn<const N: usize>(title: &str, unit: &str, runs: [Run; N]) -> [Rates; N] {
    let mut samples = [(); N].map(|()| Vec::new());
    for round in 0..ROUNDS {
        runs.iter().zip(&mut samples).for_each(|((_, run), samples)| samples.push(run(round)));
    }
    table(title, &["", unit, "p99, ms"]);
    for ((name, _), samples) in runs.iter().zip(&samples) {
        let speed = Speed::median(samples.clone());
        row!("{name} | {} | {:.2}", count(speed.per_second), speed.p99_millis);
    }
    samples.map(|samples| Rates(samples.iter().map(|speed| speed.per_second).collect()))
}

/// New pages for each round.
fn rounds(oracle: &Oracle, seed: u64, positives: f64) -> Vec<Vec<Page>> {
    let mut all = pages(oracle, seed, ROUNDS * PAGES_A_ROUND, positives);
    (0..ROUNDS).map(|_| all.drain(..PAGES_A_ROUND).collect()).collect()
}

pub fn of_dids(oracle: &Oracle, pages: &[Page]) -> Vec<Request> {
    pages.iter().map(|page| client::check(&oracle.request(page), page)).collect()
}

fn send(address: &str, requests: &[Request]) -> Speed {
    once(address, CONNECTIONS, &[], requests)
}

pub async fn run() {
    let network = network(scaled(10_000_000));
    let (oracle, ours, floor) = (&Oracle::new(network), start(network).await, floor::start().await);
    let redis = Redis::load(network, oracle).await;
    let [dids, posts, dense] =
        [1, 2, 3].map(|seed| rounds(oracle, seed, if seed == 3 { 0.05 } else { POSITIVES }));
    let ask_redis = |pages: &[Page], request: fn(&Redis, &Page) -> Request| {
        send(&redis.address(), &Vec::from_iter(pages.iter().map(|page| request(&redis, page))))
    };
    let ask_floor = |round: usize| {
        let mut requests = of_dids(oracle, &dids[round]);
        requests.iter_mut().for_each(|request| request.reply = Reply::Matches(Vec::new()));
        send(&floor.url, &requests)
    };
    let [by_dids, by_redis, by_posts, by_joins, ..] = in_turn(
        "Pages of 100, both directions, 1% matches",
        "pages a second",
        [
            ("**Bare DIDs**", &|round| {
                cache(&loaded(network));
                send(&ours.url, &of_dids(oracle, &dids[round]))
            }),
            ("Redis, direct blocks only", &|round| ask_redis(&dids[round], Redis::page)),
            ("**Post URIs**", &|round| send(&ours.url, &of_posts(oracle, &posts[round]))),
            ("Redis, joining lists too", &|round| ask_redis(&posts[round], Redis::joined_page)),
            ("Bare DIDs, 5% matches", &|round| send(&ours.url, &of_dids(oracle, &dense[round]))),
            ("The floor", &ask_floor),
        ],
    );
    table("Ratios", &["", "against Redis", "against Redis with lists"]);
    for (name, rates) in [("Bare DIDs", &by_dids), ("Post URIs", &by_posts)] {
        row!("{name} | {} | {}", rates.beside(&by_redis), rates.beside(&by_joins));
        ratio(&format!("{name} vs Redis"), rates.over(&by_redis));
        ratio(&format!("{name} vs Redis with lists"), rates.over(&by_joins));
    }
    if let Ok(program) = std::env::var("BENCH_OTHER") {
        beside_another_build(&program, oracle).await;
    }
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
        scope.spawn(|| in_process(network, &dids, &|pages| ask_redis(pages, Redis::page)));
    });
}

pub async fn beside_postgres() {
    let network = network(scaled(10_000_000));
    let (oracle, ours, postgres) =
        (&Oracle::new(network), start(network).await, Postgres::start().await);
    postgres.load(network);
    postgres.prepare_to_serve(oracle);
    let pages = rounds(oracle, 1, POSITIVES);
    let ask_postgres = |round: usize, planning| {
        let requests =
            Vec::from_iter(pages[round].iter().map(|page| Postgres::page(network, page)));
        once(&format!("127.0.0.1:{}", postgres.port), 4, &Postgres::greetings(planning), &requests)
    };
    let [by_us, generic, custom] = in_turn(
        "Pages of 100 bare DIDs, 1% matches",
        "pages a second",
        [
            ("**blocksieve**", &|round| {
                cache(&loaded(network));
                send(&ours.url, &of_dids(oracle, &pages[round]))
            }),
            ("PostgreSQL, planned once", &|round| ask_postgres(round, "force_generic_plan")),
            ("PostgreSQL, planned for each page", &|round| {
                ask_postgres(round, "force_custom_plan")
            }),
        ],
    );
    let times = ratio("Bare DIDs vs PostgreSQL", by_us.over(&generic).min(by_us.over(&custom)));
    println!("\nThat is {times:.0}× PostgreSQL's better row.");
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
    let [by_us, by_floor, by_redis] = in_turn(
        "Single checks",
        "requests a second",
        [
            ("**blocksieve**", &|_| flat_out(&ours.url, &gets)),
            ("The floor", &|_| flat_out(&floor.url, &gets)),
            ("Redis `SISMEMBER`", &|_| flat_out(&redis.address(), &members)),
        ],
    );
    println!(
        "\nThat is {:.2} of the floor, and {:.2}× Redis.",
        by_us.over(&by_floor),
        ratio("Single checks vs Redis", by_us.over(&by_redis))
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
        "Bare DIDs, 1% matches",
        "pages a second",
        [
            ("**`Sieve::check`**, in process", &|round| {
                cache(&loaded(network));
                runtime.block_on(ask(&rounds[round]))
            }),
            ("Redis", &|round| ask_redis(&rounds[round])),
        ],
    );
    println!("\nThat is {:.1}× Redis.", ratio("In process vs Redis", by_us.over(&by_redis)));
    runtime.block_on(sieve.close()).unwrap();
}

/// Against another build that reads the same formats, such as one made without a profile.
async fn beside_another_build(program: &str, oracle: &Oracle) {
    let (store, copy) = (copy_of(oracle.network), copy_of(oracle.network));
    let ours = &settled(pinned(SERVER_CORE, &serve(store.path(), &[]))).await;
    let mut other = Command::new(program);
    other.args(["serve", "--strict=false", "--data-dir"]).arg(copy.path());
    let (theirs, pages) =
        (settled(pinned(SERVER_CORE, &other)).await, rounds(oracle, 4, POSITIVES));
    let ask = |instance: &Instance, store: &std::path::Path, round: usize| {
        cache(store);
        send(&instance.url, &of_dids(oracle, &pages[round]))
    };
    let [by_us, by_them] = in_turn(
        "Bare DIDs, 1% matches",
        "pages a second",
        [
            ("**This build**", &|round| ask(ours, store.path(), round)),
            ("The other", &|round| ask(&theirs, copy.path(), round)),
        ],
    );
    println!("\nThat is {} times the other build.", by_us.beside(&by_them));
}
