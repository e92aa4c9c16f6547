//! A bulk load beside serving replicas, with the loader killed and the store crashing.

use std::time::Duration;

use blocksieve::{
    Ask, Caveats,
    unstable::{
        graph::{Flags, Load},
        ingest::{
            Ingest,
            bulk::{Loader, Plan, Share},
        },
        source::{Protocol, wire},
        store::Rows,
    },
};
use fastrand::Rng;
use indicatif::ProgressBar;
use tokio::time::timeout;

use super::{
    client::{Client, Line},
    seeded,
    world::{REPLICAS, World, pause},
};
use crate::support::{block, did};

const BLOCKS: usize = 120;

async fn load(world: &World, plan: &Plan) -> anyhow::Result<()> {
    let ingest = Ingest::standalone(Client::new(&world.server, Line::Slow(150), true)).await?;
    // An earlier run may have been killed just after it finished.
    let Some(loader) = Loader::filling(&ingest, plan).await? else { return Ok(()) };
    let reading = async {
        for number in 0..BLOCKS {
            let (mut event, mut decoded) =
                (block(&format!("a{number}"), "b", "r", 1), wire::Decoded::default());
            event["time_us"] = 1.into();
            wire::decode(Protocol::JetstreamV1, event.to_string().as_bytes(), &mut decoded);
            loader.sink().commit(decoded.events).await?;
            pause(0..600).await;
        }
        Ok(Some(1))
    };
    loader.run(reading, None, &ProgressBar::hidden()).await.map(drop)
}

/// How many of the blocks a replica reports, if it answers.
async fn reported(world: &World, replica: usize) -> Option<usize> {
    let (sieve, subject) = (world.with_node(replica, |node| node.sieve.clone())?, did("b"));
    let actors: Vec<_> = (0..BLOCKS).map(|number| did(&format!("a{number}"))).collect();
    let pairs: Vec<_> = actors.iter().map(|actor| (&**actor, &*subject)).collect();
    // The fence must hold whatever a request allows.
    let ask = Ask::from(Flags::BLOCKING).allow(Caveats::all());
    Some(sieve.enter(ask).await.ok()?.check(&pairs).await.ok()?.matches.len())
}

async fn story(seed: u64) -> Result<(), String> {
    let (world, folder, mut random) = (
        World::new(Protocol::JetstreamV2, true, false),
        tempfile::tempdir().unwrap(),
        Rng::with_seed(seed),
    );
    for replica in 0..REPLICAS {
        world.start(replica).await;
    }
    let plan = Plan {
        source: "blocks".into(),
        records: 0,
        share: Share::ALL,
        data_dir: folder.path().into(),
    };
    let mut patience = random.fork();
    let loading = async {
        while !matches!(
            timeout(Duration::from_secs(patience.u64(5..200)), load(&world, &plan)).await,
            Ok(Ok(()))
        ) {
            pause(0..5000).await;
        }
        // A crash at once after the end must lose nothing either.
        world.crash_store(&mut patience).await;
        for replica in 0..REPLICAS {
            while reported(&world, replica).await.is_none() {
                pause(200..400).await;
            }
        }
    };
    let crashing = async {
        for _ in 0..3 {
            pause(5000..90_000).await;
            world.crash_store(&mut random).await;
        }
        std::future::pending::<()>().await;
    };
    let asking = async {
        let store = Client::new(&world.server, Line::Open, false);
        while world.server.state().rows().next().is_none()
            && !store.notes().await.is_ok_and(|notes| Load::fence(&notes).is_some())
        {
            pause(100..200).await;
        }
        pause(6000..6001).await;
        loop {
            for replica in 0..REPLICAS {
                if let Some(count @ ..BLOCKS) = reported(&world, replica).await {
                    return format!("with a wrong no: {count} of {BLOCKS} blocks");
                }
            }
            pause(100..900).await;
        }
    };
    tokio::select! {
        ended = timeout(Duration::from_secs(3000), loading) => ended.map_err(|_| "to end")?,
        wrong = asking => return Err(wrong),
        () = crashing => unreachable!(),
    }
    match reported(&world, 0).await {
        Some(count @ ..BLOCKS) => Err(format!("with a wrong no: {count} of {BLOCKS} blocks")),
        _ => Ok(()),
    }
}

#[test]
fn no_answer_comes_from_part_of_a_load() {
    (1..9).try_for_each(|seed| seeded(seed, story(seed))).unwrap();
}
