//! The real sources, resolver, log, recovery, gate and lookups of three replicas, on one thread and a
//! clock that the test owns, through seeded faults. `scripts/simulate` runs it at length.

mod bsync;
mod client;
mod clock;
mod faults;
mod hosts;
mod judge;
mod keeper_race;
mod lists;
mod loads;
mod max_lag;
mod moves;
mod network;
mod server;
mod servers;
mod truth;
mod world;

use std::collections::BTreeMap;

use blocksieve::unstable::source::Protocol;
use fastrand::Rng;
use faults::Fault;
use futures_util::future::join_all;
use world::{REPLICAS, World, pause};

/// Each seed is a new world, which meets this many faults.
const FAULTS_A_WORLD: usize = 25;

const PROTOCOLS: [Protocol; 5] = [
    Protocol::Tap,
    Protocol::JetstreamV2,
    Protocol::Firehose,
    Protocol::JetstreamV1,
    Protocol::JetstreamV2,
];

#[derive(Debug, Default, PartialEq)]
struct Tally {
    faults: BTreeMap<Fault, u64>,
    answers: u64,
    not_known: u64,
    entries: u64,
}

impl Tally {
    fn add(&mut self, world: &World) {
        let judge = world.judge.lock().unwrap();
        self.answers += judge.answers;
        self.not_known += judge.not_known;
        self.entries += world.server.state().acknowledged.0;
    }

    /// An instance that knew nothing would never be wrong.
    fn report(&self, kind: &str) {
        let Self { faults, answers, not_known, entries } = self;
        assert!(answers > not_known, "{answers} answers, and {not_known} pairs not known");
        let count: u64 = faults.values().sum();
        println!(
            "{kind}: {count} faults, {entries} log entries, {answers} answers, none wrong, {not_known} not known: {faults:?}"
        );
    }
}

/// `chosen` are the faults to meet, in place of random ones.
async fn live(seed: u64, chosen: Option<&[Fault]>, tally: &mut Tally) -> Result<(), String> {
    let mut random = Rng::with_seed(seed);
    let protocol = PROTOCOLS[seed as usize % PROTOCOLS.len()];
    let world = World::new(
        protocol,
        random.bool(),
        seed % 4 == 1 || chosen == Some(&[Fault::BsyncFailsHalfWay]),
    );
    world.server.state().whole_records = seed.is_multiple_of(3).then_some(2);
    world.begin(&mut random).await;
    world.import(client::Line::Open).await?;
    world.settle().await.map_err(|cause| format!("at its start: {cause}"))?;
    for number in 1..=chosen.map_or(FAULTS_A_WORLD, <[_]>::len) {
        let fault =
            chosen.map_or_else(|| Fault::draw(protocol, &mut random), |chosen| chosen[number - 1]);
        tracing::info!("at {}: {fault:?}", clock::true_time());
        let outcome = endure(&world, fault, &mut random).await;
        outcome
            .inspect_err(|_| world.show_the_end())
            .map_err(|cause| format!("at fault {number}, {fault:?}: {cause}"))?;
        *tally.faults.entry(fault).or_default() += 1;
    }
    tally.add(&world);
    Ok(())
}

async fn endure(world: &World, fault: Fault, random: &mut Rng) -> Result<(), String> {
    let work = || {
        let state = world.server.state();
        (state.stale_entries_applied, state.edge_scans)
    };
    let (before, actions) = (work(), random.fork());
    let story = async {
        let suffering = async {
            pause(1000..5000).await;
            world.suffer(fault, random).await
        };
        tokio::select! {
            outcome = suffering => outcome?,
            _ = async { tokio::join!(world.act(actions), world.write()) } => unreachable!(),
        }
        world.settle().await
    };
    tokio::select! {
        outcome = story => outcome?,
        _ = join_all((0..REPLICAS).map(|number| world.read(number))) => unreachable!(),
    }
    match work() {
        (redone, _) if fault.needs_no_redo() && redone > before.0 => {
            Err("the log was redone for nothing".into())
        }
        (_, scans) if fault.needs_no_scan() && scans > before.1 => {
            Err("a sound gate was thrown away".into())
        }
        _ => Ok(()),
    }
}

/// From an empty store, long after the accounts began.
async fn live_on_demand(seed: u64, tally: &mut Tally) -> Result<(), String> {
    let (mut random, protocol) = (Rng::with_seed(seed), PROTOCOLS[1 + seed as usize % 4]);
    let world = World { is_on_demand: true, ..World::new(protocol, true, false) };
    world.server.state().whole_records = seed.is_multiple_of(3).then_some(2);
    world.judge.lock().unwrap().is_loaded = true;
    for _ in 0..60 {
        pause(20..100).await;
        world.change(|hosts| hosts.act(&mut random));
    }
    pause(400_000..400_001).await;
    world.change(|hosts| hosts.before_fetches = Some(hosts.truth.step));
    join_all((0..REPLICAS).map(|number| world.start(number))).await;
    world.network.hosts().tick();
    tokio::select! {
        () = pause(8000..8001) => {}
        _ = async { tokio::join!(world.act(random.fork()), join_all((0..REPLICAS).map(|number| world.read(number)))) } => unreachable!(),
    }
    // A copy from before the stream's first connection may lack something until it expires.
    if !world.network.hosts().untold.is_empty() {
        tokio::time::sleep(judge::MAX_LAG).await;
    }
    // As in any other world, so that `ImportAgain` is a repeat.
    world.import(client::Line::Open).await?;
    world
        .settle()
        .await
        .inspect_err(|_| world.show_the_end())
        .map_err(|cause| format!("at its start: {cause}"))?;
    for number in 1..=FAULTS_A_WORLD {
        let fault = Fault::draw(protocol, &mut random);
        let outcome = endure(&world, fault, &mut random).await;
        outcome
            .inspect_err(|_| world.show_the_end())
            .map_err(|cause| format!("at fault {number}, {fault:?}: {cause}"))?;
        *tally.faults.entry(fault).or_default() += 1;
    }
    tally.add(&world);
    Ok(())
}

/// Runs a world for each seed.
fn simulate(seeds: std::ops::Range<u64>) -> Result<Tally, String> {
    let mut tally = Tally::default();
    for seed in seeds {
        seeded(seed, live(seed, None, &mut tally))?;
    }
    Ok(tally)
}

fn seeded(seed: u64, story: impl Future<Output = Result<(), String>>) -> Result<(), String> {
    if std::env::var_os("SIMULATE_LOG").is_some() {
        let _ = tracing_subscriber::fmt().with_env_filter("debug").without_time().try_init();
    }
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    #[cfg(tokio_unstable)]
    runtime.rng_seed(tokio::runtime::RngSeed::from_bytes(&seed.to_le_bytes()));
    fastrand::seed(seed);
    let outcome = runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
        clock::start();
        story.await
    });
    outcome.map_err(|cause| format!("seed {seed} failed {cause}"))
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

#[test]
fn survives_its_faults_whole() {
    let (first, faults) =
        (setting("SIMULATE_SEED").unwrap_or(1), setting("SIMULATE_FAULTS").unwrap_or(300));
    let seeds = first..first + faults.div_ceil(FAULTS_A_WORLD as u64);
    simulate(seeds).unwrap().report("whole");
}

#[test]
fn survives_its_faults_on_demand() {
    let (first, faults) =
        (setting("SIMULATE_SEED").unwrap_or(1), setting("SIMULATE_FAULTS").unwrap_or(200));
    let mut tally = Tally::default();
    for seed in first..first + faults.div_ceil(FAULTS_A_WORLD as u64) {
        seeded(seed, live_on_demand(seed, &mut tally)).unwrap();
    }
    tally.report("on demand");
}

#[test]
#[cfg(tokio_unstable)]
fn a_seed_replays_exactly() {
    assert_eq!(simulate(7..8).unwrap(), simulate(7..8).unwrap());
}

/// Meets one of the long faults, which the random worlds seldom do, on every protocol that can have it.
fn refuses_through(fault: Fault) {
    for seed in 2..7 {
        if Fault::long_ones(PROTOCOLS[seed as usize % PROTOCOLS.len()]).contains(&fault) {
            seeded(seed, live(seed, Some(&[fault]), &mut Tally::default())).unwrap();
        }
    }
}

#[test]
fn refuses_while_the_stream_stalls() {
    refuses_through(Fault::StreamStalls);
}

#[test]
fn refuses_while_a_replay_pauses() {
    refuses_through(Fault::ReplayPauses);
}

#[test]
fn refuses_after_a_misdated_event() {
    // These are the worlds with a firehose. Only about one in seven would show a date wrongly believed.
    for seed in (2..100).step_by(PROTOCOLS.len()) {
        seeded(seed, live(seed, Some(&[Fault::MisdatedInReplay]), &mut Tally::default())).unwrap();
    }
}

#[test]
fn refuses_mutes_while_bsync_fails() {
    refuses_through(Fault::BsyncFailsHalfWay);
}
