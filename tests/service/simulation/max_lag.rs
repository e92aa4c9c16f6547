//! `--max-lag` holds to the millisecond, whenever the instance last looked at its clock.

use std::time::Duration;

use blocksieve::{
    Ask, Flags, Sieve,
    unstable::{app::Settings, graph::Micros, source::Protocol, store::Row},
};
use tokio::time::sleep;

use super::{
    clock::true_time,
    seeded,
    truth::name,
    world::{READER, World, pause},
};

const MILLISECOND: Duration = Duration::from_millis(1);

async fn is_answered(sieve: &Sieve, wait: Duration) -> bool {
    let Ok(reading) = sieve.enter(Ask::from(Flags::BLOCKING).wait(wait)).await else {
        return false;
    };
    reading.check(&[(&name(0), &name(1))]).await.is_ok()
}

/// Just before the limit the instance is asked for its health, as by a load balancer.
async fn refuses_after_max_lag(world: &World, replica: usize, since: Micros) -> Result<(), String> {
    let sieve = world.with_node(replica, |node| node.sieve.clone()).unwrap();
    sleep(since.plus(Settings::default().max_lag).since(true_time()) - MILLISECOND).await;
    let _ = world.with_node(replica, |node| node.coverage.readiness());
    sleep(2 * MILLISECOND).await;
    match is_answered(&sieve, Duration::ZERO).await {
        true => Err(format!("with an answer from {:?} ago", true_time().since(since))),
        false => Ok(()),
    }
}

/// The replica has no stream, so nothing keeps its copy current.
async fn a_copy_ages(seed: u64) -> Result<(), String> {
    let world = World { is_on_demand: true, ..World::new(Protocol::JetstreamV2, true, false) };
    world.start(READER).await;
    let sieve = world.with_node(READER, |node| node.sieve.clone()).unwrap();
    // A copy's age is counted from a whole second, so the seeds begin their fetches around one.
    let next_second = 1000 - true_time().0 as u64 / 1000 % 1000;
    sleep(Duration::from_millis(next_second + 19_850 + 20 * seed)).await;
    assert!(is_answered(&sieve, Duration::from_secs(10)).await);
    let fetched = world.server.state().rows().find_map(|row| match row {
        Row::Account(did, account) if **did == name(0) => Some(account.visit.time),
        _ => None,
    });
    refuses_after_max_lag(&world, READER, fetched.unwrap()).await
}

async fn the_stream_falls_silent() -> Result<(), String> {
    let world = World::new(Protocol::JetstreamV2, true, false);
    world.start(0).await;
    world.declare_complete().await;
    pause(5000..6000).await;
    let last_event = true_time();
    world.network.hosts().tick();
    pause(5000..6000).await;
    let sieve = world.with_node(0, |node| node.sieve.clone()).unwrap();
    assert!(is_answered(&sieve, Duration::ZERO).await);
    refuses_after_max_lag(&world, 0, last_event).await
}

#[test]
fn a_copy_that_no_stream_carries_is_not_used_past_it() {
    (0..10).try_for_each(|seed| seeded(seed, a_copy_ages(seed))).unwrap();
}

#[test]
fn a_silent_stream_is_not_trusted_past_it() {
    (0..3).try_for_each(|seed| seeded(seed, the_stream_falls_silent())).unwrap();
}
