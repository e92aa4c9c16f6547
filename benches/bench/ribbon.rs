//! Static filters, built on one thread from hashes and queried with 65-byte keys.

use blocksieve::{
    filter::{RibbonFilter, hash},
    unstable::{RibbonBuilder, Spill},
};
use xorf::Filter;

use crate::{
    filters::{Key, timed_over},
    report::{count, folder, median, memory, ratio, row, seconds, table},
    scaled,
};

const PROBES: usize = 10_000_000;
const ROUNDS: usize = 5;

struct Built {
    name: &'static str,
    seconds: f64,
    bytes: usize,
    count: Count,
}

type Count = Box<dyn Fn(&[Key]) -> usize>;

fn hashed(keys: &[Key]) -> impl Iterator<Item = u64> {
    keys.iter().map(|key| hash(key, 0))
}

/// As the gate does it: through a spill file, a shard at a time.
pub fn build(keys: usize, rate: f64, fill: impl FnOnce(&mut Spill)) -> RibbonFilter {
    let mut spill = Spill::new(folder());
    fill(&mut spill);
    let mut builder = RibbonBuilder::new(keys, rate);
    spill.drain(|shard| builder.add_shard(shard)).unwrap();
    builder.finish()
}

fn ours(name: &'static str, hashes: &[u64], rate: f64) -> Built {
    let mut filter = None;
    let seconds =
        seconds(|| filter = Some(build(hashes.len(), rate, |spill| spill.extend(hashes).unwrap())));
    let filter = filter.unwrap();
    let bytes = filter.bytes();
    let count = move |keys: &[Key]| {
        let mut maybes = 0;
        filter.find(hashed(keys), |_| maybes += 1);
        maybes
    };
    Built { name, seconds, bytes, count: Box::new(count) }
}

fn pleat<const BITS: usize>(name: &'static str, hashes: &[u64]) -> Built {
    let mut filter = None;
    let seconds =
        seconds(|| filter = Some(pleat::filter::Ribbon::<BITS>::from_keys_pleated(hashes)));
    let filter = filter.unwrap();
    let bytes = filter.size_bytes();
    let count = move |keys: &[Key]| {
        let mut maybes = vec![false; keys.len()];
        filter.contains_batch(&hashed(keys).collect::<Vec<_>>(), &mut maybes);
        maybes.into_iter().filter(|&maybe| maybe).count()
    };
    Built { name, seconds, bytes, count: Box::new(count) }
}

fn xorf(hashes: &[u64]) -> Built {
    let mut filter = None;
    let seconds = seconds(|| filter = Some(xorf::BinaryFuse8::try_from(hashes).unwrap()));
    let filter = filter.unwrap();
    let bytes = filter.len();
    let count = move |keys: &[Key]| hashed(keys).filter(|hash| filter.contains(hash)).count();
    Built { name: "`xorf` BinaryFuse8, no batched call", seconds, bytes, count: Box::new(count) }
}

pub fn run() {
    let keys = scaled(100_000_000);
    let mut hashes = Vec::with_capacity(keys);
    timed_over(0..keys, |keys| hashes.extend(hashed(keys)));
    let built = [
        ours("**ours**, 8 bits", &hashes, 0.5f64.powi(8)),
        xorf(&hashes),
        ours("**ours**, 14 bits (the gate's)", &hashes, 0.5f64.powi(14)),
        pleat::<14>("`pleat`, 14 bits", &hashes),
    ];
    let mut samples = [(); 4].map(|()| (Vec::new(), 0));
    for round in 0..ROUNDS {
        for (filter, (nanos, maybes)) in built.iter().zip(&mut samples) {
            let first = keys + round * PROBES;
            nanos.push(
                timed_over(first..first + PROBES, |keys| *maybes += (filter.count)(keys)) * 1e9
                    / PROBES as f64,
            );
        }
    }
    let columns = [
        "",
        "bits a key",
        "false positives",
        "over log2(1/rate)",
        "build, s",
        "batched lookup, ns",
    ];
    table(&format!("{} keys", count(keys as f64)), &columns);
    let results =
        samples.map(|(nanos, maybes)| (median(nanos), maybes as f64 / (ROUNDS * PROBES) as f64));
    for (Built { name, seconds, bytes, .. }, (nanos, rate)) in built.iter().zip(results) {
        let bits = *bytes as f64 * 8.0 / keys as f64;
        row!(
            "{name} | {bits:.2} | {:.4}% | {:.1}% | {seconds:.1} | {nanos:.1}",
            100.0 * rate,
            100.0 * (bits / -rate.log2() - 1.0)
        );
    }
    println!(
        "\nOurs builds {:.1}× as fast as `xorf`, and answers {:.1}× as fast as `pleat`.",
        ratio("Ribbon build vs xorf, 100M keys", built[1].seconds / built[0].seconds),
        ratio("Ribbon lookup vs pleat, 100M keys", results[3].0 / results[2].0),
    );
    assert!(
        std::process::Command::new(std::env::current_exe().unwrap())
            .arg("build-ribbon")
            .status()
            .unwrap()
            .success()
    );
}

/// In a process of its own, whose peak memory is then the build's.
pub fn build_alone() {
    let keys = scaled(100_000_000);
    let fill = |spill: &mut Spill| {
        _ = timed_over(0..keys, |keys| spill.extend(&hashed(keys).collect::<Vec<_>>()).unwrap())
    };
    let filter = build(keys, 0.5f64.powi(14), fill);
    let extra = (memory(std::process::id(), "VmHWM") - filter.bytes() as f64) / keys as f64;
    println!(
        "At its peak the build holds {extra:.2} bytes a key beyond the filter, and spills 8 to disk."
    );
}
