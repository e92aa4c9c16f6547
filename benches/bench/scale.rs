//! What a larger graph, a viewer's subscriptions and a second core do to the rate of fresh pages.

use std::fmt::Write;

use blocksieve::unstable::sim::{Network, Oracle, Page};

use crate::{
    client::{CONNECTIONS, Speed, once},
    instance::{Instance, blocksieve},
    report::folder,
    scaled,
    service::{PAGES_A_ROUND, in_turn, start},
    workload::{LARGE, PAGE, POSITIVES, cache, loaded, network, of_posts, serve, settled},
};

const SUBSCRIPTIONS: u32 = 20;
const SUBSCRIBERS: u32 = 5000;

/// Pages that no other round has, for the viewers that `pick` draws.
fn ask(
    instance: &Instance,
    oracle: &Oracle,
    seed: usize,
    pick: impl Fn(&mut fastrand::Rng) -> u32,
) -> Speed {
    let random = &mut fastrand::Rng::with_seed(seed as u64);
    let pages: Vec<Page> = (0..PAGES_A_ROUND)
        .map(|_| oracle.page_for(pick(random), random, PAGE, POSITIVES))
        .collect();
    let requests = of_posts(oracle, &pages);
    cache(&loaded(oracle.network).join("store/tables"));
    once(&instance.url, CONNECTIONS, &[], &requests)
}

fn anyone(network: Network) -> impl Fn(&mut fastrand::Rng) -> u32 {
    move |random| random.u32(..network.accounts())
}

/// Adds viewers beyond the network's own accounts, who pick lists as its accounts do.
fn add_subscribers(oracle: &mut Oracle) {
    let (network, random) = (oracle.network, &mut fastrand::Rng::with_seed(1));
    let (picks, mut rows) = (oracle.list_blocks.0.len(), "kind,actor,subject,rkey\n".to_owned());
    for viewer in (network.accounts()..).take(SUBSCRIBERS as usize) {
        let mut lists = std::collections::BTreeSet::new();
        while lists.len() < SUBSCRIPTIONS as usize {
            lists.insert(oracle.list_blocks.0[random.usize(..picks)].1);
        }
        for list in lists {
            oracle.list_blocks.0.push((viewer, list));
            writeln!(rows, "listblock,{},{},r{list}", network.did(viewer), network.list_uri(list))
                .unwrap();
        }
    }
    let file = tempfile::NamedTempFile::new_in(folder()).unwrap();
    std::fs::write(&file, rows).unwrap();
    let mut import = blocksieve();
    assert!(
        import
            .arg("import")
            .arg(file.path())
            .arg("--data-dir")
            .arg(loaded(network))
            .output()
            .unwrap()
            .status
            .success()
    );
}

pub async fn run() {
    let (small, large) = (network(scaled(10_000_000)), network(scaled(LARGE)));
    let (mut oracle, large_oracle) = (Oracle::new(small), Oracle::new(large));
    add_subscribers(&mut oracle);
    let (ours, larger) = (start(small).await, start(large).await);
    let with_none = |random: &mut fastrand::Rng| loop {
        let (viewer, all) = (random.u32(..small.accounts()), &oracle.list_blocks.0);
        if all.binary_search_by_key(&viewer, |pair| pair.0).is_err() {
            return viewer;
        }
    };
    let with_many = |random: &mut fastrand::Rng| small.accounts() + random.u32(..SUBSCRIBERS);
    let [usual, at_scale, none, many] = in_turn(
        "Post URIs, 1% matches, on one core",
        "pages a second",
        [
            ("10 million records", &|round| ask(&ours, &oracle, round, anyone(small))),
            ("100 million", &|round| ask(&larger, &large_oracle, round, anyone(large))),
            ("10 million, viewers with no subscription", &|round| {
                ask(&ours, &oracle, 100 + round, with_none)
            }),
            ("Viewers with 20", &|round| ask(&ours, &oracle, 200 + round, with_many)),
        ],
    );
    println!(
        "\nAt 100 million that is {:.2} of the rate at 10, and with 20 subscriptions {:.2} of that with none.",
        at_scale.over(&usual),
        many.over(&none)
    );
    println!(
        "The larger process takes {:.0} MB.",
        crate::report::memory(larger.process.id(), "VmRSS") / 1e6
    );
    larger.stop().await;
    ours.stop().await;

    let ours = settled(serve(&loaded(small), &[])).await;
    let [on_two] = in_turn(
        "On two cores, one of which also runs the client",
        "pages a second",
        [("10 million records", &|round| ask(&ours, &oracle, round, anyone(small)))],
    );
    println!("\nThat is {:.2}× one core.", on_two.over(&usual));
}
