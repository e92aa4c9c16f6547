//! The search of a million lists, beside SQLite's FTS5. Both are in memory, and both give URIs.

use std::{fmt::Write, process::Command};

use blocksieve::unstable::{
    graph::{About, Body, Collection, Record, RecordKey},
    search::{Index, Search},
};

use crate::{
    report::{count, folder, ratio, row, seconds, table},
    scaled,
    workload::network,
};

const VOCABULARY: f64 = 2e6;
const QUERIES: usize = 20_000;
const LIMIT: usize = 100;

/// Consonants that neither side's stemmer touches.
fn word(rank: u64) -> String {
    let letters = (0..6).map(|place| b"bcfghjkpqrvwz"[(rank / 13u64.pow(place) % 13) as usize]);
    letters.map(char::from).collect()
}

pub fn run() {
    let (lists, mut random, search) =
        (scaled(1_000_000), fastrand::Rng::with_seed(7), Search::new(1));
    // By Zipf's law, as in any language.
    let mut words = |count| {
        Vec::from_iter((0..count).map(|_| word(VOCABULARY.powf(random.f64()) as u64))).join(" ")
    };
    let (mut records, mut rows) = (Vec::new(), String::new());
    for number in 0..lists {
        let (owner, rkey) = (network(1).did(number as u32), format!("list{number}"));
        let (name, description) = (
            format!("{} {}", words(2), word(VOCABULARY as u64 + number as u64)),
            words(number % 20),
        );
        writeln!(rows, "at://{owner}/app.bsky.graph.list/{rkey}|{name}|{description}").unwrap();
        let body = Some(Body::list(About::new(&name, &description, About::MODLIST)));
        let key = RecordKey::new(owner.parse().unwrap(), Collection::List, rkey.parse().unwrap());
        records.push((key, Record::new(Default::default(), Default::default(), body)));
    }
    let documents = records.iter().flat_map(|(key, record)| search.document(key, Some(record)));
    let building = seconds(|| search.replace(Index::new(documents.collect())));

    let mut queries = |query: &mut dyn FnMut(&mut fastrand::Rng) -> String| {
        Vec::from_iter((0..QUERIES).map(|_| query(&mut random)))
    };
    let kinds = [
        (
            "a word of one list",
            queries(&mut |random| word(VOCABULARY as u64 + random.u64(..lists as u64))),
        ),
        ("a word of about 100", queries(&mut |random| word(random.u64(6000..12_000)))),
        ("a common word", queries(&mut |random| word(random.u64(1..100)))),
        (
            "two common words",
            queries(&mut |random| {
                format!("{} {}", word(random.u64(1..100)), word(random.u64(1..100)))
            }),
        ),
    ];
    let theirs = sqlite(&rows, kinds.iter().map(|kind| &kind.1[..]));
    table(
        &format!("{} lists, the first {LIMIT} results", count(lists as f64)),
        &["", "**blocksieve**, µs", "SQLite FTS5, µs", "most segments opened"],
    );
    let mut worst = f64::MAX;
    for ((name, queries), (their_results, theirs)) in kinds.iter().zip(theirs) {
        let (mut results, mut opened) = (0, 0);
        let ours = seconds(|| {
            for found in queries.iter().map(|query| search.find(query, None, LIMIT).unwrap()) {
                (results, opened) = (results + found.lists.len(), opened.max(found.opened));
            }
        });
        assert_eq!(results, their_results, "{name}");
        row!(
            "{name} | {:.1} | {:.1} | {opened}",
            ours * 1e6 / QUERIES as f64,
            theirs * 1e6 / QUERIES as f64
        );
        worst = worst.min(theirs / ours);
    }
    println!(
        "\nAt worst that is {:.1}× FTS5. Indexing takes {building:.1} s.",
        ratio("List search vs SQLite FTS5, at worst", worst)
    );
}

/// For each kind of query, how many results there were and the seconds that they took. One statement
/// runs them all, so that SQLite is not charged for parsing or printing.
fn sqlite<'a>(rows: &str, kinds: impl Iterator<Item = &'a [String]>) -> Vec<(usize, f64)> {
    let scratch = tempfile::tempdir_in(folder()).unwrap();
    std::fs::write(scratch.path().join("lists"), rows).unwrap();
    let mut script = String::from(
        "CREATE VIRTUAL TABLE lists USING fts5(uri UNINDEXED, name, description, tokenize = 'porter unicode61', detail = none);\n\
         .import lists lists\nINSERT INTO lists(lists) VALUES ('optimize');\n",
    );
    for (number, queries) in kinds.enumerate() {
        std::fs::write(scratch.path().join(format!("q{number}")), queries.join("\n") + "\n")
            .unwrap();
        writeln!(
            script,
            "CREATE TABLE q{number} (words);\n.import q{number} q{number}\n.timer on\n\
             SELECT sum((SELECT count(uri) FROM (SELECT uri FROM lists WHERE lists MATCH words LIMIT {LIMIT}))) FROM q{number};\n.timer off"
        )
        .unwrap();
    }
    std::fs::write(scratch.path().join("script"), script).unwrap();
    let output = Command::new("sqlite3")
        .args([":memory:", ".read script"])
        .current_dir(scratch.path())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let output = String::from_utf8(output.stdout).unwrap();
    let lines = Vec::from_iter(output.lines());
    lines
        .chunks(2)
        .map(|pair| (pair[0].parse().unwrap(), pair[1].split(' ').nth(3).unwrap().parse().unwrap()))
        .collect()
}
