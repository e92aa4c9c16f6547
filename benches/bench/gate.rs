//! The gate by itself: the extremes of lists, and a snapshot of 100 million keys.

use std::sync::Arc;

use blocksieve::{
    filter::hash,
    unstable::{
        gate::{GateOptions, View, parts::*},
        graph::{Edge, EdgeKind, Flags, Link, MuteScope},
        sim::Network,
        store::{Identity, Mark},
    },
};

use crate::{
    report::{count, folder, median, row, seconds, table},
    ribbon, scaled,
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

fn view(base: Base, base_keys: usize, lists: ListEdits, rate: f64) -> View {
    let mut generations = Generations::new(HASHER, Mark::default(), None);
    generations.begin_scan(Live::new(base_keys, rate));
    generations.finish_scan(Scanned {
        base,
        base_keys,
        lists: Lists::new(lists),
        label_prefixes: None,
        rate,
    });
    generations.current.unwrap()
}

/// Lists below 1,000 are the ones with subscribers. List 0 has a million members.
fn graph(network: Network) -> (Vec<u64>, ListEdits) {
    let (mut keys, mut lists, mut random) =
        (Vec::new(), ListEdits::default(), fastrand::Rng::with_seed(1));
    let uris: Vec<_> = (0..LISTS).map(|list| network.list_uri(list)).collect();
    let mut add = |kind: EdgeKind, source: &str, target: &str| {
        let edge = Edge::new(kind, source, target);
        HASHER.add_keys(edge.borrowed(), &mut keys);
        lists.link(HASHER, &Link { edge, rkey: "key".into(), scope: MuteScope::FULL }, true);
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
    (keys, lists)
}

fn lists() {
    let network = network(10 * ACCOUNTS as usize);
    let (keys, lists) = graph(network);
    // Unsealed, which is the less accurate of the two kinds of gate.
    let filter = blocksieve::filter::OneHashFilter::new(keys.len(), 0.0008);
    filter.insert_all(keys.iter().copied());
    let view = view(Base::Open(Arc::new(filter)), keys.len(), lists, 0.001);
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
    let filter = ribbon::build(keys, 0.00008, |spill| {
        (0..keys).for_each(|number| spill.extend(&[hash(&number.to_le_bytes(), 0)]).unwrap());
    });
    let mut lists = ListEdits::default();
    for number in 0..keys / 50 {
        let edge =
            Edge::new(EdgeKind::ListBlock, (number / 3).to_string(), (number % 5000).to_string());
        lists.link(HASHER, &Link { edge, rkey: "key".into(), scope: MuteScope::FULL }, true);
    }
    let view = view(Base::Sealed(Arc::new(filter)), keys, lists, 0.0001);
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
