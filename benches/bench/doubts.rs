//! What it costs a whole instance's pages that some accounts are in doubt.

use blocksieve::unstable::sim::Oracle;
use reqwest::Method;
use serde_json::json;

use crate::{
    client::{CONNECTIONS, once},
    instance::Instance,
    scaled,
    service::{PAGES_A_ROUND, ROUNDS, in_turn, of_dids},
    workload::{POSITIVES, SERVER_CORE, cache, copy_of, network, pages, pinned, serve, settled},
};

const IN_DOUBT: u32 = 10_000;

pub async fn run() {
    let network = network(scaled(10_000_000));
    let (oracle, copy, other) = (&Oracle::new(network), copy_of(network), copy_of(network));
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

    let pages = pages(oracle, 5, ROUNDS * PAGES_A_ROUND, POSITIVES);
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
    println!("\nThat is {} of an instance with no doubts.", with.beside(&without));
}
