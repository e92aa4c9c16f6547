//! The real keeper between a writer, a scan and a reader, in many interleavings.

use std::sync::Arc;

use blocksieve::{
    filter::OneHashFilter,
    unstable::{
        gate::{View, parts::*},
        graph::*,
        log::{Appended, Log, Recovery},
        store::{EdgeHasher, Head, LogStore, Scans},
    },
};
use shuttle::future::{block_on, spawn, yield_now};

use super::{
    client::{Client, Line},
    server::Server,
};

const ACTOR: &str = "did:web:actor";
const ENTRIES: u64 = 4;

fn subject(position: u64) -> String {
    format!("did:web:subject{position}")
}

fn block(position: u64) -> Vec<Change> {
    let key = RecordKey::new(
        ACTOR.parse().unwrap(),
        Collection::Block,
        position.to_string().parse().unwrap(),
    );
    let body = Some(Body::Block { subject: subject(position).parse().unwrap() });
    let new = Some(Record::new(Rev(1), Micros(0), body));
    vec![Change::Record { key, old: None, passed: Vec::new(), new, time: Micros(0) }]
}

async fn rebuild(keeper: &KeeperHandle, store: &Client, lists: Lists) {
    let _ticket = keeper.begin_scan(Live::new(0, 1e-6)).await;
    let hasher = Hasher { seed: store.identity().hash_seed };
    let to_keys: EdgeHasher = Arc::new(move |edge, keys| hasher.add_keys(edge, keys));
    let keys = store.scan_hashes(0, None, to_keys).await.unwrap().items;
    let filter = OneHashFilter::new(10, 1e-6);
    filter.insert_all(keys.iter().copied());
    let base = Base::Open(Arc::new(filter));
    let scanned = Scanned {
        base,
        base_keys: keys.len(),
        members: Arc::new(MemberFilter::new(0)),
        lists,
        label_prefixes: None,
        rate: 1e-6,
    };
    assert!(keeper.end_scan(Some(scanned)).await);
}

fn check(view: &View) {
    for position in 1..=view.position() {
        let maybes = view.screen(&[(ACTOR, &subject(position))], Flags::BLOCKING);
        assert_eq!(maybes.unwrap().len(), 1, "block {position} is missing");
    }
}

async fn race(no_lists: Lists) {
    let store = Client::new(&Server::default(), Line::Raced, true);
    let (recovery, mut recovery_task) = Recovery::new(store.clone(), || true);
    recovery_task.settle(std::time::Duration::MAX).await.unwrap();
    let (keeper, task) = Keeper::alone(recovery, Arc::default());
    spawn(task.run());
    keeper.poll().await;
    rebuild(&keeper, &store, no_lists.clone()).await;

    let (log, gate) = (Log::new(store.clone()), keeper.0.clone());
    let writing = spawn(async move {
        let mut head = Head::default();
        for position in 1..=ENTRIES {
            let Ok(Appended::Applied(entry)) = log.append(&mut head, block(position)).await else {
                panic!("nobody else writes")
            };
            // The others reach the keeper by the log, as another instance's do.
            if position % 2 == 0 {
                gate.applied(entry).await;
            }
        }
    });
    let polled = keeper.clone();
    let reading = spawn(async move {
        for _ in 0..4 {
            polled.poll().await;
            check(&polled.0.view().unwrap());
            yield_now().await;
        }
    });
    rebuild(&keeper, &store, no_lists).await;
    writing.await.unwrap();
    reading.await.unwrap();
    let view = keeper.0.view().unwrap();
    assert_eq!(view.position(), ENTRIES);
    check(&view);
}

#[test]
fn an_insert_racing_a_swap_is_never_lost() {
    super::clock::start();
    let no_lists = Lists::new(ListEdits::default());
    let mut config = shuttle::Config::new();
    config.stack_size = 1 << 20;
    shuttle::Runner::new(shuttle::scheduler::RandomScheduler::new_from_seed(1, 1000), config)
        .run(move || block_on(race(no_lists.clone())));
}
