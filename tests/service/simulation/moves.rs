//! A block moves back and forth between a list and a direct record, while a replica on a slow line
//! is asked about it.

use blocksieve::{
    Ask, Caveats, Flags,
    unstable::{
        ingest::LocalSink,
        source::{Protocol, Sink, wire},
    },
};

use super::{
    client::Line,
    clock::true_time,
    seeded,
    world::{World, pause},
};
use crate::support::*;

async fn story(seed: u64) -> Result<(), String> {
    let (world, trolls) = (World::new(Protocol::JetstreamV2, true, false), list_uri("o", "l"));
    world.start(0).await;
    world.start(1).await;
    let sink = LocalSink::of(world.with_node(0, |node| node.ingest.clone()).unwrap());
    let commit = async |mut event: Value| {
        let mut decoded = wire::Decoded::default();
        event["time_us"] = true_time().0.into();
        wire::decode(Protocol::JetstreamV1, event.to_string().as_bytes(), &mut decoded);
        sink.commit(decoded.events).await.unwrap();
    };
    // Each part of the list's path, made and unmade.
    let parts = |number| {
        [
            (item("o", &trolls, "b", "i", number), delete("o", "listitem", "i", number)),
            (subscribe("a", &trolls, "s", number), delete("a", "listblock", "s", number)),
            (list("o", "l", "modlist", number), list("o", "l", "curatelist", number)),
        ]
    };
    for (make, _) in parts(1) {
        commit(make).await;
    }
    pause(3000..3001).await;
    let part = seed as usize % 3;
    let moving = async {
        for round in (2..200).step_by(2) {
            let (unmake, make) = (parts(round)[part].1.clone(), parts(round + 1)[part].0.clone());
            for event in
                [block("a", "b", "r", round), unmake, make, delete("a", "block", "r", round + 1)]
            {
                commit(event).await;
                pause(0..60).await;
            }
        }
    };
    let asking = async {
        world.replicas[1].client.set(Line::Slow(60));
        let (sieve, (a, b)) =
            (world.with_node(1, |node| node.sieve.clone()).unwrap(), (did("a"), did("b")));
        loop {
            let Ok(mut reading) = sieve.enter(Ask::from(Flags::BLOCKS).allow(Caveats::all())).await
            else {
                continue;
            };
            let is_missed =
                reading.check(&[(&a, &b)]).await.is_ok_and(|answer| answer.matches.is_empty())
                    || reading
                        .explain((&a, &b))
                        .await
                        .is_ok_and(|(_, paths)| paths.iter().all(|path| path.void.is_some()));
            if is_missed {
                return format!("with a wrong no at {}", true_time());
            }
        }
    };
    tokio::select! {
        () = moving => Ok(()),
        wrong = asking => Err(wrong),
    }
}

#[test]
fn a_moving_block_is_never_missed() {
    (1..7).try_for_each(|seed| seeded(seed, story(seed))).unwrap();
}
