//! Filters for labelled URIs, against queries that match nothing.

use blocksieve::{
    filter::{RibbonFilter, hash},
    unstable::{RangeFilter, Suffix, gate::parts::stem, graph::Rev, sim::Network},
};
use fst::{Automaton, IntoStreamer, Streamer, automaton::Str};

use crate::{
    report::{count, row, seconds, table},
    scaled,
    workload::network,
};

const QUERIES: u32 = 500_000;

type Ask<'a> = Option<&'a dyn Fn(&str) -> bool>;

/// A post from some moment of a year.
fn post(network: Network, account: u32, random: &mut fastrand::Rng) -> String {
    let rkey = Rev((1_735_689_600_000_000 + random.u64(..31_536_000_000_000)) << 10);
    format!("at://{}/app.bsky.feed.post/{rkey}", network.did(account))
}

pub fn run() {
    let (keys, mut random) = (scaled(10_000_000), fastrand::Rng::with_seed(1));
    let (network, accounts) = (network(keys), keys as u32 / 2);
    // Most labelled accounts have one or two labelled posts, and a few have thousands.
    let labelled = |random: &mut fastrand::Rng| {
        post(network, (random.f64().powi(2) * f64::from(accounts)) as u32, random)
    };
    let mut uris: Vec<_> = (0..keys).map(|_| labelled(&mut random)).collect();
    uris.sort_unstable();
    uris.dedup();
    let unlabelled_posts: Vec<_> = (0..QUERIES).map(|_| labelled(&mut random)).collect();
    let unlabelled_accounts: Vec<_> =
        (0..QUERIES).map(|number| format!("at://{}/", network.did(accounts + number))).collect();

    let columns =
        ["", "bits a URI", "exact: false positives", "ns", "account prefix: false positives", "ns"];
    table(&format!("{} labelled URIs", count(keys as f64)), &columns);
    let report = |name: &str, bytes: usize, exact: Ask, prefix: Ask| {
        let measure = |ask: Ask, queries: &[String]| {
            ask.map_or("n/a | n/a".into(), |ask| {
                let mut maybes = 0;
                let took = seconds(|| maybes = queries.iter().filter(|query| ask(query)).count());
                format!(
                    "{:.3}% | {:.0}",
                    100.0 * maybes as f64 / f64::from(QUERIES),
                    took * 1e9 / f64::from(QUERIES)
                )
            })
        };
        let bits = bytes as f64 * 8.0 / keys as f64;
        row!(
            "{name} | {bits:.1} | {} | {}",
            measure(exact, &unlabelled_posts),
            measure(prefix, &unlabelled_accounts)
        );
    };

    let ribbon =
        RibbonFilter::new(uris.iter().map(|uri| hash(uri.as_bytes(), 0)).collect(), 0.00008);
    report(
        "**Ribbon** (used for exact subjects)",
        ribbon.bytes(),
        Some(&|uri| ribbon.contains(hash(uri.as_bytes(), 0))),
        None,
    );
    let mut stems: Vec<_> = uris.iter().map(|uri| stem(uri).0).collect();
    stems.sort_unstable();
    stems.dedup();
    let variants =
        [("base", Suffix::None), ("hashed suffix", Suffix::Hashed), ("real suffix", Suffix::Real)];
    for (name, suffix) in variants {
        let filter = RangeFilter::new(&stems, suffix);
        let by_stem = |prefix: &str| {
            let (stem, settled) = stem(prefix);
            filter.may_contain_prefix(&stem[..settled])
        };
        let name = format!("SuRF of stems, {name}");
        let name =
            if suffix == Suffix::Real { format!("**{name}** (used for prefixes)") } else { name };
        report(&name, filter.bytes(), None, Some(&by_stem));
    }
    for (name, suffix) in variants {
        let filter = RangeFilter::new(&uris, suffix);
        let (exact, prefix) = (
            |uri: &str| filter.may_contain(uri.as_bytes()),
            |prefix: &str| filter.may_contain_prefix(prefix.as_bytes()),
        );
        report(&format!("SuRF of whole URIs, {name}"), filter.bytes(), Some(&exact), Some(&prefix));
    }
    let set = fst::Set::from_iter(&uris).unwrap();
    let has_prefix =
        |prefix: &str| set.search(Str::new(prefix).starts_with()).into_stream().next().is_some();
    report(
        "`fst`, which is exact",
        set.as_fst().size(),
        Some(&|uri| set.contains(uri)),
        Some(&has_prefix),
    );
}
