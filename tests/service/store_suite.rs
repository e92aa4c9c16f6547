//! One suite for both stores, through the trait.

use std::{sync::Arc, time::Duration};

use blocksieve::unstable::{
    graph::*,
    ingest::Ingest,
    log::{Appended, Following, Log},
    store::*,
};
use futures_util::TryStreamExt;

use crate::support::{Site, did, on_both_stores};

on_both_stores!(
    rows_are_read_back_by_every_route,
    records_are_read_by_any_set_of_collections,
    the_log_admits_one_entry_to_a_slot_and_is_trimmed
);

pub async fn open(site: &Site) -> Arc<dyn Store> {
    let Some(url) = &site.store else { return Arc::new(Embedded::open(site.path()).unwrap()) };
    let mut options = ScyllaOptions::new(url).unwrap();
    options.timeout = Duration::from_secs(20);
    Arc::new(Scylla::connect(&options).await.unwrap())
}

fn account(name: &str) -> Did {
    did(name).parse().unwrap()
}

fn block(actor: &str, subject: &str, rkey: &str) -> (RecordKey, Record) {
    let key = RecordKey::new(account(actor), Collection::Block, rkey.parse().unwrap());
    (
        key,
        Record {
            epoch: 3,
            rev: Rev(1),
            seen: Micros(2),
            body: Some(Body::Block { subject: account(subject) }),
        },
    )
}

fn add((key, record): (RecordKey, Record)) -> Change {
    Change::Record { key, old: None, passed: Vec::new(), new: Some(record), time: Micros(2) }
}

async fn subjects(store: &dyn Store, actor: &str) -> Vec<String> {
    let links = store
        .listing(EdgeKind::Block, &account(actor), Direction::Outgoing, "", 100)
        .await
        .unwrap();
    links.iter().map(|link| link.edge.target.to_string()).collect()
}

async fn records_are_read_by_any_set_of_collections(site: Site) {
    let store = open(&site).await;
    let (subject, list) = (account("s"), ListUri::new(&account("a"), "l"));
    let bodies = [
        Body::Block { subject: subject.clone() },
        Body::List { modlist: true, about: None },
        Body::ListItem { list: list.clone(), subject },
        Body::ListBlock { list },
    ];
    let mut changes = Vec::new();
    for author in ["a", "b"] {
        for (collection, body) in Collection::PUBLIC.into_iter().zip(bodies.clone()) {
            let (key, record) = block(author, "s", "l");
            let key = RecordKey { collection, ..key };
            changes.push(add((key, Record { body: Some(body), ..record })));
        }
    }
    Log::new(store.clone()).append(&mut Head::default(), changes).await.unwrap();

    for set in 1..16 {
        let chosen = (0..4).filter(|bit| set >> bit & 1 == 1);
        let asked = Vec::from_iter(chosen.map(|bit| Collection::PUBLIC[bit]));
        let records = store.records_by(&account("a"), &asked, 9).await.unwrap();
        let mut found = Vec::from_iter(records.iter().map(|(key, _)| key.collection));
        found.sort();
        assert_eq!(found, asked);
    }
}

async fn rows_are_read_back_by_every_route(site: Site) {
    let store = open(&site).await;
    // More than a page of a scan, an `IN` and a log entry can hold.
    let count = if site.store.is_some() { 7_000 } else { 21_000 };
    let blocks: Vec<_> =
        (0..count).map(|number| block("a", &format!("s{number}"), &format!("r{number}"))).collect();
    let (log, mut head) = (Log::new(store.clone()), Head::default());
    for piece in log.pieces(blocks.iter().cloned().map(add).collect()) {
        assert!(matches!(log.append(&mut head, piece).await, Ok(Appended::Applied(_))));
    }
    assert!(head.mark.position > 1 || site.store.is_none());

    let (mut keys, records): (Vec<_>, Vec<_>) =
        blocks.into_iter().map(|(key, record)| (key, Some(record))).unzip();
    keys.push(block("a", "b", "absent").0);
    assert_eq!(store.records(&keys).await.unwrap(), [records, vec![None]].concat());
    assert_eq!(
        store.records_by(&account("a"), &Collection::PUBLIC, usize::MAX).await.unwrap().len(),
        count
    );
    assert_eq!(store.records_by(&account("a"), &[Collection::List], 9).await.unwrap(), []);

    // `s1` is a prefix of `s10`.
    let edges =
        ["s1", "s"].map(|subject| Edge::new(EdgeKind::Block, account("a"), account(subject)));
    let link = Link { edge: edges[0].clone(), rkey: "r1".into(), scope: MuteScope::FULL };
    assert_eq!(store.links(&edges, 9).await.unwrap(), [vec![link.clone()], vec![]]);
    assert_eq!(
        store.listing(EdgeKind::Block, &account("s1"), Direction::Incoming, "", 5).await.unwrap(),
        [link]
    );
    let page = store
        .listing(EdgeKind::Block, &account("a"), Direction::Outgoing, &did("s1"), 2)
        .await
        .unwrap();
    assert_eq!(page.iter().map(|link| &*link.rkey).collect::<Vec<_>>(), ["r10", "r100"]);

    let (mut rows, mut hashes) = (0, 0);
    let hasher: EdgeHasher = Arc::new(|_, hashes| hashes.push(0));
    for range in 0..store.ranges(Table::Edges) {
        rows += scan_pages(|resume| store.scan(Table::Edges, range, resume))
            .try_concat()
            .await
            .unwrap()
            .len();
        hashes += scan_pages(|resume| store.scan_hashes(range, resume, hasher.clone()))
            .try_concat()
            .await
            .unwrap()
            .len();
    }
    assert_eq!((rows, hashes), (count, count));
}

async fn the_log_admits_one_entry_to_a_slot_and_is_trimmed(site: Site) {
    let store = open(&site).await;
    let (log, mut head) = (Log::new(store.clone()), Head::default());
    let (key, record) = block("a", "b", "r1");
    let appended = log.append(&mut head, vec![add((key.clone(), record.clone()))]).await;
    let Ok(Appended::Applied(first)) = appended else { panic!("the first slot was taken") };
    let append_late = async || {
        log.append(&mut Head::default(), vec![add(block("a", "rival", "r2"))]).await.unwrap()
    };
    assert!(matches!(append_late().await, Appended::Overtaken(_)));

    // Applying an old entry again revives nothing.
    log.append(
        &mut head,
        vec![Change::Record {
            key,
            old: Some(record),
            passed: Vec::new(),
            new: None,
            time: Micros(3),
        }],
    )
    .await
    .unwrap();
    for count in [1, 2] {
        store.apply(&store.entries(1, count).await.unwrap()).await.unwrap();
        assert_eq!((store.head().await.unwrap(), subjects(&*store, "a").await), (head, vec![]));
    }

    // An entry that a crashed writer logged is finished before the next write.
    let stranded =
        Arc::new(Entry::after(&head, store.now(), vec![add(block("a", "stranded", "r3"))]));
    assert!(store.append(&stranded).await.unwrap());
    let ingest = Ingest::standalone(store.clone()).await.unwrap();
    assert_eq!(ingest.submit(Arc::default(), None).await.unwrap(), 3);

    // Past a partition of the CQL log, so that the first slot is really dropped.
    head = store.head().await.unwrap();
    while head.mark.position < 130 {
        log.append(&mut head, Vec::new()).await.unwrap();
    }
    let mut mark = first.mark;
    while let Following::Entries(entries) = log.follow(mark, &head).await.unwrap() {
        mark = entries.last().unwrap().mark;
    }
    assert_eq!(mark, head.mark);
    log.trim(Duration::ZERO, u64::MAX).await.unwrap();
    assert!(matches!(
        log.follow(first.mark, &store.head().await.unwrap()).await.unwrap(),
        Following::Lost(_)
    ));
    // A writer that slept through all this finds that slot empty, and must still do no harm.
    assert!(matches!(append_late().await, Appended::Overtaken(_)));
    assert_eq!(subjects(&*store, "a").await, [did("stranded")]);
}
