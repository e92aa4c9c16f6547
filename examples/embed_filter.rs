//! The filters in a program of your own: `cargo run --example embed_filter`.

use blocksieve::filter::{OneHashFilter, RibbonFilter, hash};

/// Draw this at random, and keep it secret, if strangers choose the keys.
const SEED: u64 = 42;

fn key(actor: &str, subject: &str) -> u64 {
    hash(format!("{actor} {subject}").as_bytes(), SEED)
}

/// The accounts on a page that are worth asking the database about.
fn maybes(page: &[&'static str]) -> Vec<&'static str> {
    // A sealed filter for what is already known, and a live one, shared by any threads, for news.
    let sealed = RibbonFilter::new(vec![key("alice", "bob")], 0.0001);
    let live = OneHashFilter::new(10_000, 0.0001);
    live.insert(key("alice", "dave"));

    let keys = page.iter().map(|other| key("alice", other));
    let mut maybes = Vec::new();
    sealed.find(keys.clone(), |index| maybes.push(page[index]));
    live.find(keys, |index| maybes.push(page[index]));
    maybes
}

fn main() {
    println!("{:?}", maybes(&["bob", "carol", "dave"]));
}

#[test]
fn only_the_blocked_are_maybes() {
    assert_eq!(maybes(&["bob", "carol", "dave"]), ["bob", "dave"]);
}
