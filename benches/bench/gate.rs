//! The gate by itself: the extremes of lists, and a snapshot of 100 million keys.

use blocksieve::unstable::{
    gate::{GateOptions, View, parts::*},
    graph::{Edge, EdgeKind, Flags, Link, MuteScope},
    sim::Network,
    store::{Identity, Mark, Row},
};

use crate::{
    report::{count, folder, median, row, seconds, table},
    scaled,
    workload::{PAGE, network},
};

const HASHER: Hasher = Hasher { seed: 1 };
const ACCOUNTS: u32 = 2_000_000;
const LISTS: u32 = 60_000;
/// Apart from the crowd, so that nobody is related to them by chance.
const MUCH_LISTED: u32 = ACCOUNTS;
const HUGE_LISTS_FAN: u32 = ACCOUNTS + 1;
const SMALL_LISTS_FAN: u32 = ACCOUNTS + 2;
const COLLECTOR: u32 = ACCOUNTS + 3;
/// Everyone asked about is from here up: they subscribe and are listed, but not by the viewers.
const STRANGERS: u32 = ACCOUNTS / 2;

pub async fn run() {
    lists();
    snapshot();
}

fn view(found: Found) -> View {
    found.assemble(&GateOptions::usual(folder()), true).unwrap().into_view(HASHER, Mark::default())
}

fn row(kind: EdgeKind, source: &str, target: &str) -> [Row; 1] {
    [Row::Link(Link {
        edge: Edge::new(kind, source, target),
        rkey: "key".into(),
        scope: MuteScope::FULL,
    })]
}

/// Lists below 1,000 are the ones with subscribers. List 0 has a million members.
fn graph(network: Network) -> Found {
    let (mut found, mut random) = (Found::new(HASHER, folder()), fastrand::Rng::with_seed(1));
    let uris: Vec<_> = (0..LISTS).map(|list| network.list_uri(list)).collect();
    let mut add = |kind: EdgeKind, source: &str, target: &str| {
        found.add_rows(row(kind, source, target)).unwrap()
    };
    let did = |account| network.did(account);
    for (list, uri) in (0..).zip(&uris) {
        add(EdgeKind::ModList, &did(network.owner(list)), uri);
        let members = if list < 1000 { 0..STRANGERS } else { 0..ACCOUNTS };
        (0..30).for_each(|_| add(EdgeKind::Member, uri, &did(random.u32(members.clone()))));
    }
    (0..STRANGERS).for_each(|member| add(EdgeKind::Member, &uris[0], &did(member)));
    uris[10_000..].iter().for_each(|uri| add(EdgeKind::Member, uri, &did(MUCH_LISTED)));
    (0..6_000_000).for_each(|_| {
        add(EdgeKind::Block, &did(random.u32(..ACCOUNTS)), &did(random.u32(..ACCOUNTS)))
    });
    for subscriber in (0..ACCOUNTS).step_by(10) {
        (0..random.u32(1..6))
            .for_each(|_| add(EdgeKind::ListBlock, &did(subscriber), &uris[random.usize(..1000)]));
    }
    add(EdgeKind::ListBlock, &did(HUGE_LISTS_FAN), &uris[0]);
    add(EdgeKind::ListBlock, &did(SMALL_LISTS_FAN), &uris[1]);
    uris[..50].iter().for_each(|uri| add(EdgeKind::ListBlock, &did(COLLECTOR), uri));
    found
}

fn lists() {
    let network = network(10 * ACCOUNTS as usize);
    let view = view(graph(network));
    let strangers: Vec<_> = (STRANGERS..ACCOUNTS).map(|account| network.did(account)).collect();

    table(
        "Screening pages of 100 unrelated accounts, a tenth of which subscribe to lists",
        &["viewer", "ns a pair", "pairs that skip the store"],
    );
    for (name, viewer) in [
        ("ordinary, subscribed to a list of 30", SMALL_LISTS_FAN),
        ("subscribed to a list of a million", HUGE_LISTS_FAN),
        ("on 50,000 lists", MUCH_LISTED),
        ("subscribed to 50 lists", COLLECTOR),
    ] {
        let viewer = network.did(viewer);
        let pairs: Vec<_> = strangers.iter().map(|other| (&*viewer, &**other)).collect();
        let mut maybes = 0;
        let screen = |_| {
            seconds(|| {
                maybes = pairs
                    .chunks(PAGE)
                    .map(|page| view.screen(page, Flags::BLOCKS).unwrap().len())
                    .sum()
            })
        };
        let nanos = median((0..5).map(screen).collect()) * 1e9 / pairs.len() as f64;
        row!("{name} | {nanos:.0} | {:.2}%", 100.0 - 100.0 * maybes as f64 / pairs.len() as f64);
    }
    let size = view.size();
    println!(
        "\n{} subscriptions take {:.1} bytes each, the validity of {} lists included.",
        count(size.subscriptions as f64),
        size.list_bytes as f64 / size.subscriptions as f64,
        count(LISTS.into()),
    );
}

fn snapshot() {
    let keys = scaled(100_000_000);
    let mut found = Found::new(HASHER, folder());
    for first in (0..keys).step_by(1000) {
        let key = |number: usize| HASHER.labelled(&number.to_string());
        found.add_keys(&Vec::from_iter((first..keys.min(first + 1000)).map(key))).unwrap();
    }
    for number in 0..keys / 50 {
        found
            .add_rows(row(
                EdgeKind::ListBlock,
                &(number / 3).to_string(),
                &(number % 5000).to_string(),
            ))
            .unwrap();
    }
    let view = view(found);
    let scratch = tempfile::tempdir_in(folder()).unwrap();
    let options = GateOptions::usual(scratch.path().into());
    let file = SnapshotFile { options, identity: Identity { id: 1, hash_seed: HASHER.seed } };
    let saving = seconds(|| file.save(&view).unwrap());
    let loading = median(
        (0..3).map(|_| seconds(|| assert_eq!(file.load().unwrap().size().keys, keys))).collect(),
    );
    let megabytes =
        std::fs::metadata(scratch.path().join("gate.snapshot")).unwrap().len() as f64 / 1e6;
    println!(
        "\nA snapshot of {} keys and {} subscriptions takes {megabytes:.0} MB, {saving:.2} s to save and sync, and {loading:.2} s to load from the page cache.",
        count(keys as f64),
        count((keys / 50) as f64),
    );
}
