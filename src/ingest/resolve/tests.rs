use super::*;
use crate::graph::{
    Account, Body, Change, Collection, Did, Outcome, Record, RecordKey, Replacement, Stamp, Status,
    Visit,
};

fn did() -> Did {
    "did:web:a".parse().unwrap()
}

fn record(rkey: &str, rev: u64, is_present: bool) -> (RecordKey, Record) {
    let body = is_present.then(|| Body::Block { subject: "did:web:b".parse().unwrap() });
    (
        RecordKey::new(did(), Collection::Block, rkey.parse().unwrap()),
        Record::new(Rev(rev), Micros(1), body),
    )
}

fn create(rkey: &str, rev: u64) -> Event {
    let (key, record) = record(rkey, rev, true);
    Event::Record { key, record }
}

fn delete(rkey: &str, rev: u64) -> Event {
    let (key, record) = record(rkey, rev, false);
    Event::Record { key, record }
}

fn begin(ticket: u64) -> Event {
    Event::Begin { did: did(), replacement: Replacement::Fetch(ticket) }
}

fn fetched(ticket: u64, rkey: &str, rev: u64) -> Event {
    let (key, record) = record(rkey, rev, true);
    Event::Fetched { ticket, key, record }
}

fn served(ticket: u64, rev: u64) -> Event {
    let outcome = Outcome::Served(Parts::all(), Rev(rev));
    Event::FetchEnded { did: did(), ticket, outcome, visit: Visit::default() }
}

fn status(status: Status, time: i64) -> Event {
    Event::Status { did: did(), status, stamp: Stamp::at(Micros(time)) }
}

/// The keys of the blocks that stand after these events on a stream, and whether the copy is good.
fn outcome(events: &[Event]) -> (String, bool) {
    let arrivals =
        Vec::from_iter(events.iter().map(|event| Arrival { event, origin: Origin::Stream }));
    let mut work = load::blank(&arrivals, Micros(0));
    work.policy.can_ask = true;
    let (mut keys, mut row) = (Vec::new(), Account::default());
    for change in play(work, &arrivals).changes {
        match change {
            Change::Record { key, new: Some(Record { body: Some(_), .. }), .. } => {
                keys.push(key.rkey)
            }
            Change::Account { account, .. } => row = account,
            _ => {}
        }
    }
    keys.sort();
    (keys.concat(), row.doubted.is_empty())
}

#[test]
fn a_fetch_replaces_the_copy_whatever_its_revisions() {
    let events = [
        create("a", 90),
        create("b", 90),
        begin(1),
        fetched(1, "b", 5),
        fetched(1, "c", 5),
        served(1, 5),
    ];
    assert_eq!(outcome(&events[..5]), ("abc".into(), true));
    assert_eq!(outcome(&events), ("bc".into(), true));
}

#[test]
fn what_the_stream_says_during_a_fetch_wins_only_if_it_is_later() {
    let later = [begin(1), delete("a", 6), create("b", 7), fetched(1, "a", 5), served(1, 5)];
    assert_eq!(outcome(&later), ("b".into(), true));
    let replayed = [begin(1), delete("a", 4), fetched(1, "a", 5), served(1, 5)];
    assert_eq!(outcome(&replayed), ("a".into(), true));
}

#[test]
fn an_event_that_a_fetch_should_include_changes_nothing_or_is_a_doubt() {
    let after = |event| outcome(&[begin(1), fetched(1, "a", 5), served(1, 5), event]);
    assert_eq!(after(create("a", 4)), ("a".into(), true));
    assert_eq!(after(delete("b", 4)), ("a".into(), true));
    assert_eq!(after(delete("a", 4)), ("a".into(), false));
    assert_eq!(after(create("b", 5)), ("a".into(), false));
    assert_eq!(after(delete("a", 6)), ("".into(), true));
}

#[test]
fn a_new_doubt_disowns_a_fetch() {
    for doubt in
        [Event::Doubt { did: did() }, Event::Identity { did: did() }, status(Status::Takendown, 9)]
    {
        let events = [create("a", 1), begin(1), doubt, fetched(1, "b", 5), served(1, 5)];
        assert_eq!(outcome(&events), ("a".into(), false));
    }
}

#[test]
fn an_older_deletion_erases_nothing() {
    let events = [status(Status::Active, 9), create("a", 1), status(Status::Deleted, 8)];
    assert_eq!(outcome(&events), ("a".into(), false));
}
