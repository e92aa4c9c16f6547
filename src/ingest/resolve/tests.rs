//! The resolver's rules, an event at a time and all in one batch.

use std::sync::Arc;

use super::*;
use crate::{
    graph::*,
    ingest::drops::Cause,
    log::Log,
    store::{Direction, Embedded, LogStore},
};

/// Seconds from a moment in 2025.
fn at(seconds: i64) -> Micros {
    Micros((1_750_000_000 + seconds) * 1_000_000)
}

fn rev(seconds: i64) -> Rev {
    Rev((at(seconds).0 as u64) << 10)
}

fn author() -> Did {
    "did:web:a".parse().unwrap()
}

/// The block whose key and subject are `name`, or its tombstone.
fn version(name: &str, is_block: bool, made: i64, seen: i64) -> Event {
    let body =
        is_block.then(|| Body::Block { subject: format!("did:web:{name}").parse().unwrap() });
    let key = RecordKey::new(author(), Collection::Block, name.parse().unwrap());
    Event::Record { key, record: Record { rev: rev(made), seen: at(seen), body } }
}

fn block(name: &str, made: i64, seen: i64) -> Event {
    version(name, true, made, seen)
}

fn status(status: Status, claimed: i64, seen: i64) -> Event {
    Event::Account {
        did: author(),
        account: Account::with_status(status, Some(at(claimed)), at(seen)),
    }
}

fn resync(repair: Repair, made: i64, time: i64) -> [Event; 2] {
    let resync = Resync { rev: rev(made), time: at(time), repair };
    [Event::Resync { did: author(), resync }, Event::Resynced { did: author(), resync }]
}

/// Who is blocked, the author's status, what was dropped, and whether a fetch is still to come.
type Outcome = (String, Status, Vec<Cause>, bool);

#[derive(Clone, Copy, PartialEq)]
enum Size {
    Small,
    SweptAtOnce,
    SweptAtTheEnd,
}

/// Events, each with whether it comes on a live stream.
type Story = Vec<(Event, bool)>;

fn told(events: &[Event], is_live: bool) -> Story {
    events.iter().map(|event| (event.clone(), is_live)).collect()
}

fn heard(events: &[Event]) -> Story {
    told(events, true)
}

fn fetched(events: &[Event]) -> Story {
    told(events, false)
}

async fn play_in(batches_of: usize, size: Size, story: &Story) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    let store = Arc::new(Embedded::open(folder.path()).unwrap());
    let (mut dropped, account_records) = (Vec::new(), if size == Size::Small { 100 } else { 0 });
    let mut commit = async |story: &[(Event, bool)]| {
        let arrivals =
            Vec::from_iter(story.iter().map(|&(ref event, is_live)| Arrival { event, is_live }));
        let notes = store.notes().await.unwrap();
        let bounds = super::Bounds {
            sweeps: Sweep::all(&notes),
            account_records,
            batch_records: 1000,
            keeps_only_wanted: false,
        };
        let (resolved, _) = resolve(&*store, &arrivals, bounds).await.unwrap();
        dropped.extend(resolved.dropped);
        Log::new(store.clone())
            .append(&mut store.head().await.unwrap(), resolved.changes)
            .await
            .unwrap();
    };
    let mut batches = story.chunks(batches_of).peekable();
    while let Some(events) = batches.next() {
        commit(events).await;
        if size == Size::SweptAtTheEnd && batches.peek().is_some() {
            continue;
        }
        for Sweep { did, cutoffs, .. } in Sweep::all(&store.notes().await.unwrap()).to_vec() {
            let records = store.records_by(&did, &Collection::PUBLIC, 100).await.unwrap();
            let sweeps = records.into_iter().map(|(key, _)| (Event::Sweep { key }, false));
            commit(&Vec::from_iter(sweeps)).await;
            commit(&[(Event::Swept { did, cutoffs, left_many: false }, false)]).await;
        }
    }
    let blocks = store
        .listing(crate::graph::EdgeKind::Block, &author(), Direction::Outgoing, "", 9)
        .await
        .unwrap();
    let names: Vec<_> = blocks.iter().map(|link| &*link.rkey).collect();
    let pending = store.resyncs(&[author()]).await.unwrap().concat();
    let will_fetch = pending.iter().any(|resync| resync.repair == Repair::Refetch);
    (names.join(" "), store.accounts(&[author()]).await.unwrap()[0].status, dropped, will_fetch)
}

async fn play(events: &[Event], is_live: bool) -> Outcome {
    play_story(&[told(events, is_live)]).await
}

async fn play_story(parts: &[Story]) -> Outcome {
    let story = parts.concat();
    let outcome = play_in(1, Size::Small, &story).await;
    assert_eq!(play_in(usize::MAX, Size::Small, &story).await, outcome, "batching mattered");
    assert_eq!(play_in(1, Size::SweptAtOnce, &story).await, outcome, "its size did");
    assert_eq!(play_in(1, Size::SweptAtTheEnd, &story).await.0, outcome.0, "a slow sweep did");
    outcome
}

#[tokio::test]
async fn an_older_version_is_counted_and_a_repeat_is_not() {
    let events =
        [block("b", 1, 1), version("b", false, 2, 2), version("b", false, 2, 2), block("b", 1, 3)];
    assert_eq!(
        play(&events, true).await,
        ("".into(), Status::Active, vec![Cause::OlderRevision], false)
    );
}

#[tokio::test]
async fn a_resync_replaces_whatever_the_revisions_and_only_at_its_end() {
    // Its revision above, between and below those of the records.
    for announced in [90, 55, 5] {
        let [begin, end] = resync(Repair::Stream, announced, 100);
        let mut events =
            vec![block("gone", 50, 50), block("kept", 60, 60), begin, block("kept", 3, 100)];
        assert_eq!(play(&events, true).await.0, "gone kept");
        events.extend([end, block("new", 4, 101)]);
        assert_eq!(play(&events, true).await.0, "kept new", "{announced}");
    }
}

#[tokio::test]
async fn a_commit_during_a_fetch_survives_it_though_our_clock_is_ahead() {
    let [begin, end] = resync(Repair::Fetching, 10, 3600);
    let events = [block("gone", 5, 5), begin, block("raced", 11, 11), block("kept", 10, 3600), end];
    assert_eq!(play(&events, true).await.0, "kept raced");
}

#[tokio::test]
async fn a_crawl_removes_only_what_is_older_than_itself() {
    let [begin, end] = resync(Repair::Crawl, 10, 20);
    let events = [
        block("gone", 5, 5),
        block("kept", 6, 6),
        block("later", 15, 15),
        begin,
        block("kept", 10, 20),
        end,
    ];
    assert_eq!(play(&events, false).await.0, "kept later");
}

#[tokio::test]
async fn a_fetch_that_was_refused_erases_nothing_then_or_later() {
    let ([begin, end], [ask, _]) =
        (resync(Repair::Stream, 10, 10), resync(Repair::Fetching, 0, 20));
    let refused = Event::Unserved { did: author(), asked: at(20) };
    let events = [block("b", 5, 5), begin, block("b", 10, 10), ask, refused, end];
    assert_eq!(play(&events, true).await.0, "b");
}

#[tokio::test]
async fn a_deletion_goes_by_the_streams_clock_and_does_not_last_for_ever() {
    let mut events = vec![block("b", 10, 12), status(Status::Deleted, 11, 13)];
    assert_eq!(play(&events, true).await.0, "");
    events.push(block("b", 10, 12));
    assert_eq!(play(&events, true).await.2, [Cause::BeforeDeletion]);
    // Back within the stream's lag, and all of it replayed.
    let back = [&events[..2], &[status(Status::Active, 12, 14), block("b", 10, 12)]].concat();
    assert_eq!(play(&back, true).await.0, "");
    // On a host whose clock is behind.
    events.extend([status(Status::Active, 1, 1), block("c", 2, 2)]);
    assert_eq!(play(&events, true).await.0, "c");
}

#[tokio::test]
async fn where_order_and_clocks_disagree_lists_stay_in_force() {
    let (off, on) = (status(Status::Deactivated, 9, 9), status(Status::Active, 5, 10));
    assert_eq!(play(&[off.clone(), on.clone()], true).await.1, Status::Active);
    let replayed = play(&[status(Status::Active, 20, 20), off.clone()], true).await;
    assert_eq!((replayed.1, replayed.2), (Status::Active, vec![Cause::OlderStatus]));
    // A file's order says nothing.
    assert_eq!(play(&[off, on], false).await.1, Status::Deactivated);
}

#[tokio::test]
async fn a_fetch_that_a_move_overtook_does_not_undo_the_new_hosts_commits() {
    let ([ask, end], [moved, _]) =
        (resync(Repair::Fetching, 60, 100), resync(Repair::Refetch, 7, 101));
    let (made, fetched) = (block("b", 8, 102), version("b", false, 60, 100));
    let outcome = play(&[block("old", 50, 50), ask, moved, made, fetched, end], true).await;
    assert_eq!((&*outcome.0, outcome.3), ("b", true));
}

#[tokio::test]
async fn an_account_that_returns_just_after_a_refusal_is_fetched_again() {
    let [ask, _] = resync(Repair::Fetching, 0, 20);
    let (back, refused) =
        (status(Status::Active, 21, 21), Event::Unserved { did: author(), asked: at(20) });
    let away = [block("b", 5, 5), status(Status::Takendown, 19, 19), ask];
    for (last, will_fetch) in [
        (vec![refused.clone()], false),
        (vec![refused.clone(), back.clone()], true),
        (vec![back, refused], true),
    ] {
        assert_eq!(play(&[&away[..], &last].concat(), true).await.3, will_fetch);
    }
}

#[test]
fn taps_records_and_statuses_keep_their_order_when_our_clock_is_set_back() {
    let (now, hours) = (Micros::now(), std::time::Duration::from_secs(5 * 3600));
    let made = |time: Micros, seen| Record { rev: Rev((time.0 as u64) << 10), seen, body: None };
    let before = now.plus(hours);
    assert!(made(before.next(), now).supersedes(&made(before, before)));

    let numbered = |status, seen, status_seq| Account {
        status_seq,
        ..Account::with_status(status, None, seen)
    };
    assert!(numbered(Status::Active, before, 1).hear(&numbered(Status::Takendown, now, 2), true));
}

#[tokio::test]
async fn a_deletion_that_is_sent_again_takes_the_records_that_were_sent_again() {
    let deleted = |seen| status(Status::Deleted, 11, seen);
    let events = [block("b", 10, 12), deleted(13), block("b", 10, 20), deleted(21)];
    assert_eq!(play(&events, true).await.0, "");
}

#[tokio::test]
async fn a_fetch_is_outranked_by_neither_clock_and_outranks_neither() {
    let [ask, end] = resync(Repair::Fetching, 10, 20);
    let fetch = [ask, status(Status::Active, 20, 20), block("b", 10, 20), end];
    // By a host's clock that is two seconds behind ours.
    let then_deleted = [&fetch[..], &[status(Status::Deleted, 19, 21)]].concat();
    assert_eq!(play(&then_deleted, false).await.0, "");
    // By a stream's clock that is ahead.
    let once_deleted =
        [&[status(Status::Deleted, 5, 90), status(Status::Active, 6, 91)], &fetch[..]];
    assert_eq!(play(&once_deleted.concat(), true).await.0, "b");
}

#[tokio::test]
async fn a_replay_from_before_a_move_changes_nothing() {
    let [begin, end] = resync(Repair::Stream, 10, 100);
    let unblock = version("b", false, 90, 90);
    let events = [unblock.clone(), begin, block("b", 10, 100), end, unblock];
    assert_eq!(play(&events, true).await.0, "b");
}

#[tokio::test]
async fn a_date_that_cannot_be_right_saves_no_record() {
    let (misdated, [begin, end]) =
        (block("gone", 5, 2_000_000_000), resync(Repair::Fetching, 10, 10));
    let events =
        [misdated.clone(), block("kept", 6, 2_000_000_000), begin, block("kept", 10, 10), end];
    assert_eq!(play(&events, true).await.0, "kept");
    let events = [misdated, status(Status::Deleted, 10, 10), block("new", 11, 2_000_000_001)];
    assert_eq!(play(&events, true).await.0, "new");
}

#[tokio::test]
async fn a_replay_across_a_deletion_or_a_resync_leaves_nothing_behind() {
    let life = [status(Status::Active, 1, 1), block("b", 2, 2), status(Status::Deleted, 3, 3)];
    assert_eq!(play(&[life.clone(), life].concat(), true).await.0, "");

    let ([first, first_end], [second, second_end]) =
        (resync(Repair::Stream, 2, 2), resync(Repair::Stream, 4, 4));
    let life = [block("a", 1, 1), first, block("b", 3, 3), second, first_end, second_end];
    assert_eq!(play(&[life.clone(), life].concat(), true).await.0, "");
}

#[tokio::test]
async fn a_deletion_days_before_a_fetch_keeps_its_blocks_until_they_are_fetched_again() {
    // Either our clock was ahead for the fetch, or the stream is behind.
    let days_later = 5 * 86_400;
    let [ask, end] = resync(Repair::Fetching, 10, days_later);
    let events = [
        ask,
        block("b", 10, days_later),
        end,
        status(Status::Deleted, 11, 11),
        status(Status::Active, 12, 12),
    ];
    let (blocked, _, _, will_fetch) = play(&events, true).await;
    assert_eq!((&*blocked, will_fetch), ("b", true));
}

#[tokio::test]
async fn a_replay_during_a_fetch_lifts_no_block() {
    let [ask, _] = resync(Repair::Fetching, 0, 100);
    // By an earlier commit, by the same one, and by one whose revision lay in the future.
    for unblocked in [10, 20, 2_000_000_000] {
        let unblock = heard(&[version("b", false, unblocked, 19)]);
        let (again, ask) = (heard(&[block("b", 20, 21)]), fetched(std::slice::from_ref(&ask)));
        assert_eq!(play_story(&[unblock.clone(), again, ask, unblock]).await.0, "b");
    }
    // On the host that the account has left.
    let ([moved, end], unblock) = (resync(Repair::Stream, 10, 60), version("b", false, 50, 50));
    let before = heard(&[unblock.clone(), moved, block("b", 10, 60), end]);
    assert_eq!(play_story(&[before, fetched(&[ask]), heard(&[unblock])]).await.0, "b");
}

#[tokio::test]
async fn a_block_that_one_commit_makes_again_outlives_a_fetch_by_a_clock_that_is_ahead() {
    let [ask, end] = resync(Repair::Fetching, 10, 100);
    let fetch = fetched(&[block("b", 1, 1), ask, block("b", 10, 100), end]);
    let commit = heard(&[version("b", false, 20, 20), block("b", 20, 21)]);
    assert_eq!(play_story(&[fetch, commit]).await.0, "b");
}

#[tokio::test]
async fn a_status_that_overtakes_a_fetch_stands_until_the_next() {
    let [ask, end] = resync(Repair::Fetching, 10, 100);
    let answer = fetched(&[status(Status::Active, 100, 100), block("b", 10, 100), end]);
    for (left, blocked) in [(Status::Deleted, ""), (Status::Deactivated, "b")] {
        // By a host's clock that is two seconds behind ours.
        let (ask, leaving) = (fetched(std::slice::from_ref(&ask)), heard(&[status(left, 99, 101)]));
        let outcome = play_story(&[ask, leaving, answer.clone()]).await;
        assert_eq!((&*outcome.0, outcome.1, outcome.3), (blocked, left, true));
    }
}

/// A fetch on demand of the author's blocks, which come without their revisions.
fn listing(names: &[&str], time: i64) -> Story {
    let (did, resync, parts) = (author(), Resync::fetching(at(time)), Parts::BLOCKS);
    let mut events = vec![Event::Resync { did: did.clone(), resync }];
    for name in names {
        let Event::Record { key, record } = block(name, 0, time) else { unreachable!() };
        events.push(Event::Record { key, record: Record { rev: Rev(2), ..record } });
    }
    events.push(Event::Resynced { did: did.clone(), resync: Resync { rev: Rev(2), ..resync } });
    events.push(Event::Hold { did, step: Step::Answered { parts, gaps: 0, is_served: true } });
    fetched(&events)
}

/// In seconds from that moment in 2025.
fn now() -> i64 {
    Micros::now().since(at(0)).as_secs() as i64
}

fn wish() -> Story {
    let step = Step::Want { parts: Parts::BLOCKS, asked: at(0), fetch: Fetch::Later, gaps: 0 };
    fetched(&[Event::Hold { did: author(), step }])
}

#[tokio::test]
async fn a_listing_replaces_one_that_was_made_with_our_clock_days_ahead() {
    let (now, ahead) = (now(), now() + 5 * 86_400);
    let story = [
        wish(),
        listing(&["gone", "kept"], ahead),
        fetched(&[version("new", false, now - 10, ahead)]),
        listing(&["kept", "new"], now),
    ];
    for size in [Size::Small, Size::SweptAtOnce] {
        assert_eq!(play_in(1, size, &story.concat()).await.0, "kept new");
    }
}

#[tokio::test]
async fn a_large_account_that_was_dated_ahead_is_fetched_once_more() {
    for (hours, size) in [(5, Size::SweptAtOnce), (5 * 24, Size::SweptAtTheEnd)] {
        let (now, ahead) = (now(), now() + hours * 3600);
        let first = [wish(), heard(&[block("old", 1, 1)]), listing(&["gone", "kept"], ahead)];
        let mut story = [first.concat(), listing(&["kept"], now)].concat();
        assert!(play_in(1, size, &story).await.3);
        story.extend(listing(&["kept"], ahead + 1));
        let (blocked, _, _, will_fetch) = play_in(1, size, &story).await;
        assert_eq!((&*blocked, will_fetch), ("kept", false));
    }
}

#[tokio::test]
async fn what_is_dated_before_a_listing_lifts_no_block_and_asks_for_another() {
    let now = now();
    let [announced, _] = resync(Repair::Stream, now - 10, now - 10);
    let served = fetched(&[status(Status::Active, now, now)]);
    let unblock = version("b", false, now - 10, now - 10);
    for late in [unblock, announced, status(Status::Deleted, now - 10, now - 10)] {
        let story = [wish(), listing(&["b"], now), served.clone(), heard(&[late])];
        let (blocked, _, _, will_fetch) = play_story(&story).await;
        assert_eq!((&*blocked, will_fetch), ("b", true));
    }
}

/// Each history is one account's, from hosts that keep time, with some of its commits seen again.
#[tokio::test]
async fn the_order_in_which_files_arrive_does_not_matter() {
    for seed in 0..60 {
        let (mut random, mut events) = (fastrand::Rng::with_seed(seed), Vec::new());
        // For each key, whether it is a block, and when that was committed.
        let (mut held, mut state) = (std::collections::BTreeMap::new(), Status::Active);
        let mut made = std::collections::BTreeMap::new();
        for time in (10..100).step_by(10) {
            let name = ["b", "c"][random.usize(..2)];
            match (random.u8(..6), made.get(name)) {
                (0 | 1, _) => {
                    state =
                        [Status::Active, Status::Deactivated, Status::Deleted][random.usize(..3)];
                    held.retain(|_, _| state != Status::Deleted);
                    events.push(status(state, time, time));
                }
                (2, Some(&(is_block, first))) if is_block => {
                    held.insert(name, is_block);
                    events.push(version(name, is_block, first, time));
                }
                (kind, _) => {
                    (_, _, state) = (
                        held.insert(name, kind > 3),
                        made.insert(name, (kind > 3, time)),
                        Status::Active,
                    );
                    events.push(version(name, kind > 3, time, time));
                }
            }
        }
        let blocked =
            Vec::from_iter(held.iter().filter(|(_, is_block)| **is_block).map(|(name, _)| *name))
                .join(" ");
        for _ in 0..4 {
            let outcome = play_in(random.usize(1..4), Size::Small, &told(&events, false)).await;
            assert_eq!(
                (outcome.0, outcome.1),
                (blocked.clone(), state),
                "seed {seed}: {events:#?}"
            );
            random.shuffle(&mut events);
        }
    }
}
