//! Runs blocksieve and its peers in turn, and prints the tables of `docs/performance.md`.
//! Use `scripts/bench`.

mod archive;
mod baselines;
mod client;
mod cql;
mod doubts;
mod dump;
mod filters;
mod floor;
mod gate;
mod history;
mod ingest;
#[path = "../../tests/support/instance.rs"]
#[expect(dead_code, reason = "shared with the tests, which use the rest")]
mod instance;
mod labels;
mod load;
mod on_demand;
mod postgres;
mod redis;
mod report;
mod restart;
mod ribbon;
mod scale;
mod search;
mod servers;
mod service;
mod workload;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build().unwrap();
    match arguments[..] {
        ["filters", ..] => filters::run(),
        ["ribbon", ..] => ribbon::run(),
        ["gate", ..] => runtime.block_on(gate::run()),
        ["ingest", ..] => runtime.block_on(ingest::run()),
        ["load", ..] => runtime.block_on(load::beside_postgres()),
        ["dump", ..] => runtime.block_on(dump::run()),
        ["network", ..] => runtime.block_on(load::whole_network()),
        ["archive", ..] => runtime.block_on(archive::run()),
        ["restart", ..] => runtime.block_on(restart::run()),
        ["service", ..] => runtime.block_on(service::run()),
        ["scale", ..] => runtime.block_on(scale::run()),
        ["postgres", ..] => runtime.block_on(service::beside_postgres()),
        ["on-demand", ..] => runtime.block_on(on_demand::run()),
        ["doubts", ..] => runtime.block_on(doubts::run()),
        ["search", ..] => search::run(),
        ["cql", ..] => runtime.block_on(cql::run()),
        ["history", ..] => history::run(),
        ["labels", ..] => labels::run(),
        ["chart", path, ..] => report::chart(path),
        // The benchmarks run these as processes of their own.
        ["floor", ..] => runtime.block_on(floor::serve()),
        ["build-ribbon", ..] => ribbon::build_alone(),
        _ => eprintln!("run scripts/bench"),
    }
}

/// A size from the docs, times `BENCH_SCALE` for a quicker run.
fn scaled(size: usize) -> usize {
    let scale = std::env::var("BENCH_SCALE")
        .map_or(1.0, |scale| scale.parse().expect("BENCH_SCALE is a number"));
    (size as f64 * scale) as usize
}
