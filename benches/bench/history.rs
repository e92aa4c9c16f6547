//! History beside a plain scan and SQLite, and counts beside a hash map.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufWriter, Write},
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use blocksieve::{
    filter::hash,
    unstable::{
        QuotientFilter,
        counts::FINGERPRINT_BITS,
        graph::{Body, Change, Collection, Micros, Record, RecordKey, Rev},
        history::{Cascade, Cursor, Filter, Party, Shelf},
        sim::{Network, Op},
        store::{Entry, Head, Mark},
    },
};

use crate::{
    report::{count, folder, median, ratio, row, seconds, spread, table},
    scaled,
    service::ROUNDS,
    workload::network,
};

const SEGMENTS: usize = 100;
/// Ten million changes then span a month.
const MICROS_APART: i64 = 259_200;
const HOUR: Duration = Duration::from_secs(3600);

pub fn run() {
    history();
    counts();
}

/// The synthetic network's blocks, but for a few whose subject is blocked only that once.
fn blocks(network: Network) -> impl Iterator<Item = (String, String)> {
    let pairs = (0..).filter_map(move |event| match network.op(event % network.edges) {
        Op::Block { actor, subject } => Some((actor, subject)),
        _ => None,
    });
    pairs.zip(0u32..).map(move |((actor, subject), number)| {
        (
            network.did(actor),
            network.did(if number.is_multiple_of(50_000) { u32::MAX - number } else { subject }),
        )
    })
}

fn history() {
    let (changes, scratch) = (scaled(10_000_000), tempfile::tempdir_in(folder()).unwrap());
    let (network, csv_path) = (network(2 * changes), scratch.path().join("changes.csv"));
    let (mut shelf, mut csv) = (
        Shelf::open(&scratch.path().join("history"), 1).unwrap(),
        BufWriter::new(File::create(&csv_path).unwrap()),
    );
    let (mut blocks, mut place, mut closing) =
        (blocks(network).zip(0..), (Mark::default(), Micros(0)), 0.0);
    for _ in 0..SEGMENTS {
        let to_change = |((actor, subject), number): ((String, String), i64)| {
            let time = Micros(number * MICROS_APART);
            writeln!(csv, "{},add,block,{actor},{subject}", time.0).unwrap();
            let key =
                RecordKey::new(actor.parse().unwrap(), Collection::Block, "key".parse().unwrap());
            let new = Some(Record {
                epoch: 0,
                rev: Rev(1),
                seen: time,
                body: Some(Body::Block { subject: subject.parse().unwrap() }),
            });
            Change::Record { key, old: None, passed: Vec::new(), new, time }
        };
        let entry = Entry::after(
            &Head { mark: place.0, written: place.1, start: 0 },
            Micros::now(),
            blocks.by_ref().take(changes / SEGMENTS).map(to_change).collect(),
        );
        place = (entry.mark, entry.written);
        closing += seconds(|| {
            shelf.take_in(&entry);
            shelf.close().unwrap();
        });
    }
    drop(csv);
    let database = scratch.path().join("changes.sqlite");
    let schema =
        "CREATE TABLE changes (time INTEGER, action TEXT, kind TEXT, actor TEXT, subject TEXT);";
    let indexes = ["actor, time", "subject, time", "time"]
        .map(|on| format!("CREATE INDEX \"by {on}\" ON changes ({on});"));
    let pragmas = "PRAGMA journal_mode = OFF; PRAGMA cache_size = -1000000;";
    sqlite(
        &database,
        &format!(
            "{pragmas}{schema}\n.import --csv '{}' changes\n{}",
            csv_path.display(),
            indexes.concat()
        ),
    );

    let about = |subject: &str| Filter {
        names: vec![(Party::Subject, subject.into())],
        ..Filter::default()
    };
    let rare: Vec<_> =
        (0..changes as u32).step_by(50_000).map(|number| network.did(u32::MAX - number)).collect();
    let (mut most_opened, filters) =
        (0, rare.iter().map(|subject| about(subject)).collect::<Vec<_>>());
    let find = |filter| {
        let mut cascade = Cascade::new(&shelf, filter);
        assert_eq!(cascade.changes(Cursor::default(), 100).len(), 1);
        most_opened = most_opened.max(cascade.pruned.rows_opened);
    };
    let ours_rare = seconds(|| filters.iter().for_each(find)) / rare.len() as f64;
    let queries: String = rare
        .iter()
        .map(|subject| format!("SELECT * FROM changes WHERE subject = '{subject}' LIMIT 100;"))
        .collect();
    let sqlite_rare = sqlite(&database, &queries) / rare.len() as f64;
    let scan = seconds(|| {
        let blocks = shelf.segments.iter().flat_map(|segment| {
            (0..segment.header.block_ends.len()).map(|at| segment.block(at).unwrap())
        });
        assert_eq!(blocks.flatten().filter(|row| filters[0].matches(row)).count(), 1);
    });

    let summarise = |filter: &Filter, condition: &str| {
        let ours = || {
            let mut cascade = Cascade::new(&shelf, filter);
            assert!(!cascade.summary(HOUR, 10).unwrap().buckets.is_empty());
            assert_eq!(cascade.pruned.row_blocks, 0);
        };
        let from = format!("count(*) FROM changes WHERE {condition} GROUP BY 1");
        let theirs = format!(
            "SELECT time / 3600000000, {from}; SELECT subject, {from} ORDER BY 2 DESC LIMIT 10;"
        );
        Vec::from_iter((0..ROUNDS).map(|_| (seconds(ours), sqlite(&database, &theirs))))
    };
    let day = Micros(changes as i64 * MICROS_APART / 30);
    let of_day =
        summarise(&Filter { to: Some(day), ..Filter::default() }, &format!("time < {}", day.0));
    let of_famous = summarise(&about(&network.did(0)), &format!("subject = '{}'", network.did(0)));

    let size = |path: &Path| std::fs::metadata(path).unwrap().len() as f64 / 1e6;
    let ours_size: f64 = std::fs::read_dir(scratch.path().join("history"))
        .unwrap()
        .map(|file| size(&file.unwrap().path()))
        .sum();
    table(
        &format!("{} changes in {SEGMENTS} segments, in the page cache", count(changes as f64)),
        &["", "**blocksieve**", "SQLite, three indexes", "SQLite's time over ours"],
    );
    row!(
        "changes about a rare account, ms | {:.2} | {:.2} |",
        ours_rare * 1000.0,
        sqlite_rare * 1000.0
    );
    for (name, rounds) in [("a day", of_day), ("the most blocked account", of_famous)] {
        let ratios = spread(rounds.iter().map(|(ours, theirs)| theirs / ours).collect());
        let [ours, theirs] = <[Vec<f64>; 2]>::from(rounds.into_iter().unzip()).map(median);
        row!("summary of {name}, ms | {:.0} | {:.0} | {ratios}", ours * 1000.0, theirs * 1000.0);
    }
    row!("on disk, MB | {ours_size:.0} | {:.0} |", size(&database));
    ratio("History on disk vs SQLite", size(&database) / ours_size);
    ratio("History of a rare account vs SQLite", sqlite_rare / ours_rare);
    println!(
        "\nA rare account's query opens the rows of at most {most_opened} segment(s), and is {}× as fast as a scan of {scan:.1} s. \
         No summary opens rows. Closing takes {} changes a second.",
        count(scan / ours_rare),
        count(changes as f64 / closing),
    );
}

/// The seconds that a script takes, less those of starting SQLite.
fn sqlite(database: &Path, script: &str) -> f64 {
    let run = |script: &str| {
        let mut shell = Command::new("sqlite3")
            .arg("-bail")
            .arg(database)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        shell.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
        assert!(shell.wait().unwrap().success());
    };
    seconds(|| run(script)) - seconds(|| run(""))
}

fn counts() {
    let (accounts, mut random) = (scaled(10_000_000) as u64, fastrand::Rng::with_seed(1));
    let (mut filter, mut exact) = (QuotientFilter::new(FINGERPRINT_BITS), HashMap::new());
    for account in 0..accounts {
        // Half have one block, and one in a million has the most.
        let (key, blocks) =
            (hash(&account.to_le_bytes(), 0), (1.0 / random.f64()).min(200_000.0) as u32);
        filter.add(key, blocks.into());
        exact.insert(key, blocks);
    }
    let right =
        exact.iter().filter(|&(&key, &blocks)| filter.count(key) == u64::from(blocks)).count();
    // A control byte for each bucket, of which seven eighths may be used.
    let map_bytes = (exact.capacity() * 8 / 7 * (size_of::<(u64, u32)>() + 1)) as f64;
    println!(
        "\nOf the counts of {} accounts {:.2}% are exact. They take {:.0} MB, against {:.0} MB for a `HashMap<u64, u32>`: {:.1}× less.",
        count(accounts as f64),
        100.0 * right as f64 / accounts as f64,
        filter.bytes() as f64 / 1e6,
        map_bytes / 1e6,
        ratio("Counts memory vs HashMap", map_bytes / filter.bytes() as f64),
    );
}
