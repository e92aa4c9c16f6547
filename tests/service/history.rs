//! History gives what a plain scan would, and says what it lacks.

use std::{collections::BTreeMap, time::Duration};

use blocksieve::unstable::{
    graph::{self, Account, Body, Change, Collection, Micros, Record, RecordKey, Rev, Status},
    history::{Action, Cascade, Cursor, Filter, Kind, Party, Row, Shelf},
    store::{Entry, Head, Mark},
};
use proptest::{collection::vec, option, prelude::*, sample::select, test_runner::RngSeed};

use crate::support::*;

on_both_stores!(public_changes_are_kept_and_a_deleted_accounts_are_hidden);

const FLAGS: [&str; 4] = ["--history", "30d", "--history-segment-rows", "3"];

/// Each change as `action kind actor subject`.
async fn changes(instance: &Instance, query: &str) -> Vec<String> {
    let reply = instance.get(&format!("/v1/history?limit=1000&{query}")).await;
    let in_words = |change: &Value| {
        ["action", "kind", "actor", "subject"].map(|name| change[name].as_str().unwrap()).join(" ")
    };
    reply["changes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|change| in_words(change).replace("did:web:", ""))
        .collect()
}

async fn public_changes_are_kept_and_a_deleted_accounts_are_hidden(site: Site) {
    let (scene, trolls) = (Scene::new(&site, V1, &FLAGS).await, list_uri("o", "trolls"));
    // In one batch, so that the short-lived block never reaches a row.
    let batch = [block("a", "b", "r1", 1), delete("a", "block", "r1", 2), block("c", "b", "r1", 1)];
    assert!(site.import(as_lines(batch), &["--server", &scene.url]).await.0);
    let middle = now();
    scene
        .play([
            block("c", "d", "r1", 2),
            item("o", &trolls, "b", "i1", 1),
            put("a", "mute", "m1", 1, json!({"subject": did("b")})),
        ])
        .await;
    scene.mute(Method::PUT, "c", "b").await;
    scene.play([subscribe("a", &trolls, "s1", 1)]).await;

    let about_b = [
        "add block a b",
        "remove block a b",
        "add block c b",
        "remove block c b",
        "add listitem o b",
    ];
    assert_eq!(changes(&scene, "subject=did:web:b").await, about_b);
    assert_eq!(changes(&scene, &format!("subject=did:web:b&to={middle}")).await, about_b[..3]);
    assert_eq!(
        changes(&scene, &format!("subject=did:web:b&kind=block&from={middle}")).await,
        about_b[3..4]
    );
    assert_eq!(changes(&scene, &format!("list={trolls}")).await.len(), 2);
    let summary = scene.get("/v1/history/summary?bucket=36500d&top=1").await;
    assert_eq!((&summary["total"], &summary["pruned"]["rowBlocks"]), (&json!(7), &json!(0)));
    assert_eq!(
        summary["topSubjects"],
        json!([{"subject": did("d"), "people": 1, "adds": 1, "removes": 0}])
    );

    let mut command = blocksieve();
    command.args([
        "history",
        "--server",
        &scene.url,
        "--actor",
        "did:web:o",
        "--from",
        "1h",
        "--format",
        "csv",
    ]);
    let (_, csv) = run(command).await;
    assert!(
        csv.starts_with("\u{feff}time,action,kind,actor,subject,list,uri,actorHandle,")
            && csv.contains(&format!("Z,add,listitem,did:web:o,did:web:b,{trolls},at://did:web:o/app.bsky.graph.listitem/i1,")),
        "{csv}"
    );

    scene.play([account("c", "deleted")]).await;
    assert_eq!(changes(&scene, "actor=did:web:c").await, [""; 0]);
    drop(scene);
    let instance = site.serve(&FLAGS).await;
    assert_eq!(changes(&instance, "subject=did:web:b").await, [about_b[0], about_b[1], about_b[4]]);
    assert_eq!(instance.get("/v1/history/summary").await["total"], 4);
}

async fn six_blocks_in_two_segments(site: &Site) {
    let scene = Scene::new(site, V1, &FLAGS).await;
    for number in 0..6 {
        scene.play([block("a", &number.to_string(), &number.to_string(), 1)]).await;
    }
    assert_eq!(changes(&scene, "").await.len(), 6);
    scene.instance.stop().await;
}

fn flip_last_byte(site: &Site, name: &str) {
    let path = site.path().join("history").join(name);
    let mut bytes = std::fs::read(&path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(path, bytes).unwrap();
}

#[tokio::test]
async fn a_damaged_index_is_rebuilt_and_damaged_rows_are_reported() {
    let site = Site::embedded().await;
    six_blocks_in_two_segments(&site).await;
    flip_last_byte(&site, "0000000000.index");
    std::fs::remove_file(site.path().join("history/0000000001.index")).unwrap();
    let instance = site.serve(&FLAGS).await;
    let reply = instance.get("/v1/history?subject=did:web:1").await;
    // The one span is all that lies before the first change.
    assert_eq!(
        (&reply["changes"][0]["subject"], reply["missed"].as_array().unwrap().len()),
        (&json!(did("1")), 1)
    );
    assert_eq!(reply["pruned"]["rowsOpened"], 1);
    assert_eq!(instance.process.log().matches("rebuilding a history index").count(), 2);

    flip_last_byte(&site, "0000000000.rows");
    let reply = instance.get("/v1/history?actor=did:web:a").await;
    assert_eq!(
        [&reply["changes"], &reply["missed"]].map(|list| list.as_array().unwrap().len()),
        [3, 2]
    );
}

#[tokio::test]
async fn a_span_that_was_trimmed_from_the_log_meanwhile_is_reported() {
    let site = Site::embedded().await;
    six_blocks_in_two_segments(&site).await;
    let before = now();
    assert!(site.import(as_lines([account("a", "deleted")]), &[]).await.0);
    for subject in ["lost", "kept"] {
        assert!(site.import(as_lines([block("b", subject, subject, 1)]), &[]).await.0);
    }
    blocksieve::unstable::log::Log::new(crate::store_suite::open(&site).await)
        .trim(Duration::ZERO, u64::MAX)
        .await
        .unwrap();
    let instance = site.serve(&FLAGS).await;
    assert_eq!(changes(&instance, "").await, ["add block b kept"]);
    assert_eq!(
        instance.get(&format!("/v1/history?from={before}")).await["missed"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    let long_ago = instance.get("/v1/history?to=2020-01-01T00:00:00Z").await;
    assert_eq!(
        (&long_ago["missed"][0]["from"], &long_ago["missed"][1]),
        (&json!("1970-01-01T00:00:00Z"), &Value::Null)
    );
}

#[tokio::test]
async fn a_gap_in_the_stream_is_reported() {
    let site = Site::embedded().await;
    let stream = Replay::new(V1).await;
    let instance = site
        .serve(&[&FLAGS[..], &["--stream", &stream.url, "--cursor", "1000000000000000"]].concat())
        .await;
    for number in 0..5 {
        instance.reached(stream.extend([block("a", "b", &number.to_string(), 1)])).await;
    }
    // With no gap, only the time before the first change would be missed.
    let reply = instance.get("/v1/history").await;
    let [first, missed] = [&reply["changes"][0]["time"], &reply["missed"][0]["to"]]
        .map(|time| time.as_str().unwrap().parse::<Micros>().unwrap());
    assert!(first < missed, "{reply}");
}

#[tokio::test]
async fn expired_segments_are_erased() {
    let site = Site::embedded().await;
    six_blocks_in_two_segments(&site).await;
    let instance = site.serve(&["--history", "1s"]).await;
    eventually(async || changes(&instance, "").await.is_empty().then_some(())).await;
    assert!(!site.path().join("history/0000000001.rows").exists());
    instance.stop().await;
    // The log still holds them, and they must not come back from there.
    assert_eq!(changes(&site.serve(&FLAGS).await, "").await, [""; 0]);
}

#[cfg(debug_assertions)]
#[tokio::test]
async fn a_kill_while_a_segment_closes_loses_and_repeats_nothing() {
    let site = Site::embedded().await;
    for number in 0..14 {
        assert!(
            site.import(as_lines([block("a", &number.to_string(), &number.to_string(), 1)]), &[])
                .await
                .0
        );
    }
    for point in ["mid-close:2", "after-close:1", "mid-close:1"] {
        let mut command =
            site.command("serve", &[&FLAGS[..], &["--listen", "127.0.0.1:0"]].concat());
        command.env("BLOCKSIEVE_CRASH_AT", point);
        assert_eq!(Process::spawn(command).wait().await.code(), None);
    }
    let expected: Vec<_> = (0..14).map(|number| format!("add block a {number}")).collect();
    assert_eq!(changes(&site.serve(&FLAGS).await, "").await, expected);
}

fn name(number: u8) -> graph::Did {
    did(&number.to_string()).parse().unwrap()
}

fn random_change(random: &mut fastrand::Rng) -> Change {
    let (author, subject, time) = (
        name(random.u8(..6)),
        name(random.u8(..40).min(random.u8(..40))),
        Micros(random.i64(1..1000)),
    );
    let list = graph::ListUri::new(&author, "l");
    let (collection, body) = match random.u16(..1000) {
        0 => {
            return Change::Account {
                did: name(0),
                account: Account {
                    status: Status::Deleted,
                    deleted_at: Micros(500),
                    ..Account::default()
                },
            };
        }
        1..200 => (Collection::ListBlock, Body::ListBlock { list }),
        200..400 => (Collection::ListItem, Body::ListItem { list, subject }),
        _ => (Collection::Block, Body::Block { subject }),
    };
    let record = Some(Record::new(Rev(1), time, Some(body)));
    let (old, new) = if random.bool() { (None, record) } else { (record, None) };
    Change::Record {
        key: RecordKey::new(author, collection, "r".parse().unwrap()),
        old,
        passed: Vec::new(),
        new,
        time,
    }
}

fn filters() -> impl Strategy<Value = Filter> {
    let named = (select(&Party::ALL[..]), 0..45u8).prop_map(|(role, number)| match role {
        Party::List => (role, graph::ListUri::new(&name(number % 7), "l").to_string()),
        Party::Actor => (role, name(number % 7).to_string()),
        Party::Subject => (role, name(number).to_string()),
    });
    let (kinds, actions) = (
        select(&[Kind::Block, Kind::ListBlock, Kind::ListItem][..]),
        select(&[Action::Add, Action::Remove][..]),
    );
    let time = || option::of((0..1100i64).prop_map(Micros));
    (vec(named, 0..3), option::of(kinds), option::of(actions), time(), time())
        .prop_map(|(names, kind, action, from, to)| Filter { names, kind, action, from, to })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_cascade_agrees_with_a_plain_scan(
        seed: u64,
        entries in vec((prop_oneof![0..20usize, 900..1400usize], any::<bool>()), 1..8),
        queries in vec((filters(), 40..700usize), 12),
    ) {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed));
        let (mut shelf, mut place) = (Shelf::open(folder.path(), 1).unwrap(), (Mark::default(), Micros(0)));
        let (mut all, mut has_deletion) = (Vec::new(), false);
        for (size, closes) in entries {
            let entry = Entry::after(&Head { mark: place.0, written: place.1, start: 0 }, Micros::now(), (0..size).map(|_| random_change(&mut random)).collect());
            place = (entry.mark, entry.written);
            has_deletion |= entry.changes.iter().any(|change| matches!(change, Change::Account { .. }));
            all.extend(Row::all_of(&entry));
            shelf.take_in(&entry);
            if closes {
                shelf.close().unwrap();
                shelf = Shelf::open(folder.path(), 2).unwrap();
            }
        }
        all.retain(|row| !(has_deletion && *row.actor == *name(0) && row.time <= Micros(500)));

        for (filter, limit) in queries {
            let expected: Vec<_> = all.iter().filter(|row| filter.matches(row)).cloned().collect();
            let (mut paged, mut cascade) = (Vec::<Row>::new(), Cascade::new(&shelf, &filter));
            while let page = cascade.changes(paged.last().map_or(Cursor::default(), |row| row.cursor), limit) && !page.is_empty() {
                prop_assert!(page.len() == limit || paged.len() + page.len() == expected.len());
                paged.extend(page);
            }
            prop_assert_eq!(&paged, &expected);
            paged.clear();
            let end = Cursor { written: Micros(i64::MAX), index: 0 };
            while let page = cascade.latest(paged.last().map_or(end, |row| row.cursor), limit) && !page.is_empty() {
                paged.extend(page);
            }
            prop_assert!(paged.iter().rev().eq(&expected));

            let (mut buckets, mut subjects) = (BTreeMap::<_, [u64; 2]>::new(), BTreeMap::<_, [u64; 2]>::new());
            for row in &expected {
                buckets.entry(Micros(row.time.0 / 100 * 100)).or_default()[row.action as usize] += 1;
                subjects.entry(row.subject.to_string()).or_default()[row.action as usize] += 1;
            }
            let summary = cascade.summary(Duration::from_micros(100), 100).unwrap();
            prop_assert_eq!(summary.buckets, buckets);
            prop_assert_eq!(BTreeMap::from_iter(summary.top_subjects.into_iter().map(|leader| (leader.name, leader.changes))), subjects);
            prop_assert!(cascade.missed.iter().all(|span| span.0 == Micros(0)));
        }
    }
}

#[tokio::test]
async fn old_blocks_that_are_imported_are_no_pile_on() {
    let site = Site::embedded().await;
    // The key is of June 2023.
    let rows = String::from_iter(
        (0..40)
            .map(|n| format!("block,did:web:p{n},did:web:old,{}\n", ["3jzfcijpj2z2a", ""][n % 2])),
    );
    assert!(site.import(format!("kind,actor,subject,rkey\n{rows}"), &[]).await.0);
    let scene = Scene::new(&site, V1, &["--history", "30d"]).await;
    scene.play([block("a", "new", "r", 1)]).await;
    for is_closed in [false, true] {
        if is_closed {
            scene.ok(Method::POST, "/v1/admin/history", None).await;
        }
        let summary = scene.get("/v1/history/summary").await;
        let only = json!([{"subject": did("new"), "people": 1, "adds": 1, "removes": 0}]);
        assert_eq!((&summary["total"], &summary["topSubjects"]), (&json!(1), &only));
        let dated = scene.get("/v1/history?subject=did:web:old&to=2024-01-01").await;
        let changes = dated["changes"].as_array().unwrap();
        assert_eq!(changes.len(), 20);
        assert!(
            changes[0]["time"].as_str().unwrap().starts_with("2023-06-30")
                && changes[0]["learnedAt"].is_string()
        );
    }
}
