//! What it costs a whole instance's pages that some accounts are in doubt.

use blocksieve::unstable::sim::{Oracle, Page};
use reqwest::Method;
use serde_json::json;

use crate::{
    client::{CONNECTIONS, once},
    instance::Instance,
    report::spread,
    scaled,
    service::{PAGES_A_ROUND, ROUNDS, in_turn, of_dids},
    workload::{POSITIVES, SERVER_CORE, cache, copy_of, network, pages, pinned, serve, settled},
};

const IN_DOUBT: u32 = 10_000;
/// Two processes of one build differ by more than is looked for, so many pairs are compared.
const TRIALS: usize = 9;

pub async fn run() {
    let oracle = &Oracle::new(network(scaled(10_000_000)));
    let (pages, mut ratios) = (pages(oracle, 5, ROUNDS * PAGES_A_ROUND, POSITIVES), Vec::new());
    for _ in 0..TRIALS {
        ratios.push(trial(oracle, &pages).await);
    }
    println!("\nThat is {} of an instance with no doubts.", spread(ratios));
}

async fn trial(oracle: &Oracle, pages: &[Page]) -> f64 {
    let network = oracle.network;
    let (copy, other) = (copy_of(network), copy_of(network));
    let doubting = settled(pinned(SERVER_CORE, &serve(copy.path(), &[]))).await;
    // None is on a page, or the page would rightly differ. One owns a list that somebody subscribes to.
    let stranger = |number: u32| network.did(u32::MAX - number);
    let events =
        Vec::from_iter((0..IN_DOUBT).map(|number| json!({"inDoubt": {"did": stranger(number)}})));
    doubting.ok(Method::POST, "/v1/admin/events", Some(events.into())).await;
    let mute = format!(
        "/v1/mutes?actor={}&subject=at://{}/app.bsky.graph.list/l",
        stranger(1),
        stranger(0)
    );
    doubting.ok(Method::PUT, &mute, None).await;
    assert_eq!(doubting.status().await["accounts"]["wanted"], IN_DOUBT);
    let sure = settled(pinned(SERVER_CORE, &serve(other.path(), &[]))).await;

    let ask = |instance: &Instance, store: &std::path::Path, round: usize| {
        cache(store);
        once(
            &instance.url,
            CONNECTIONS,
            &[],
            &of_dids(oracle, &pages[round * PAGES_A_ROUND..][..PAGES_A_ROUND]),
        )
    };
    let [with, without] = in_turn(
        "Bare DIDs, 1% matches",
        "pages a second",
        [
            ("10,000 accounts in doubt", &|round| ask(&doubting, copy.path(), round)),
            ("None", &|round| ask(&sure, other.path(), round)),
        ],
    );
    with.over(&without)
}
