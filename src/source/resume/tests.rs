//! Where each kind of host is asked to start, and which answers are gaps.

use super::*;
use crate::{coverage, graph::Backfill};

const MINUTE: Duration = Duration::from_secs(60);

fn endpoint(protocol: Protocol) -> Endpoint {
    format!("ws://host{}", protocol.path()).parse().unwrap()
}

fn save(resume: &mut Resume, notes: &mut Notes) {
    if let Some(Event::Note { name, note }) = resume.note() {
        notes.insert(name, note);
    }
}

/// As a restart finds it, after an event with this cursor and time.
fn after_one_event(protocol: Protocol, cursor: u64, time: Micros) -> (Resume, Notes) {
    let (mut resume, mut notes) =
        (Resume::new(&endpoint(protocol), &Notes::new(), None), Notes::new());
    resume.connected();
    assert!(resume.advance(cursor, Some(time)));
    save(&mut resume, &mut notes);
    (Resume::new(&endpoint(protocol), &notes, None), notes)
}

#[test]
fn a_stream_that_sent_nothing_is_asked_again_from_before_we_first_asked() {
    for protocol in [Protocol::JetstreamV1, Protocol::JetstreamV2, Protocol::Firehose] {
        let (mut resume, mut notes) =
            (Resume::new(&endpoint(protocol), &Notes::new(), None), Notes::new());
        assert_eq!(resume.cursor(), None);
        save(&mut resume, &mut notes);
        resume.disconnected();
        for cursor in [resume.cursor(), Resume::new(&endpoint(protocol), &notes, None).cursor()] {
            assert!(cursor.unwrap() < Micros::now().minus(MINUTE).0 as u64);
            assert_eq!(cursor == Some(0), protocol == Protocol::Firehose);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn v2_must_send_our_last_event_again_or_is_asked_by_time() {
    let time = Micros::now();
    for (first, is_in_place) in [
        (Some((9, time)), true),
        (Some((9, time.next())), false),
        (Some((10, time)), false),
        (None, false),
    ] {
        let (mut resume, _) = after_one_event(Protocol::JetstreamV2, 9, time);
        resume.connected();
        let is_accepted = first.is_none_or(|(seq, time)| resume.advance(seq, Some(time)));
        tokio::time::advance(MINUTE).await;
        assert_eq!(is_accepted && resume.tick(), is_in_place);
        assert_eq!(
            resume.cursor(),
            Some(if is_in_place { 9 } else { time.minus(5 * MINUTE).0 as u64 })
        );
        assert_eq!(resume.progress.gaps, []);
    }
}

#[test]
fn a_clamped_rewind_is_a_gap_only_if_it_starts_after_our_last_event() {
    let time = Micros::now();
    for (first, gaps) in [(time.minus(MINUTE), 0), (time.plus(MINUTE), 1)] {
        let (mut resume, _) = after_one_event(Protocol::JetstreamV2, 9, time);
        resume.rewind();
        resume.connected();
        resume.clamped();
        assert!(resume.advance(1, Some(first)));
        assert_eq!(resume.progress.gaps.len(), gaps);
    }
}

#[tokio::test(start_paused = true)]
async fn v1_is_asked_again_for_what_a_young_connection_may_have_skipped() {
    let start = Micros::now().minus(10 * MINUTE);
    let (mut resume, _) = after_one_event(Protocol::JetstreamV1, start.0 as u64, start);
    let mut connection = async |events: &[i64], lasting: Duration| {
        resume.connected();
        for time in events.iter().map(|micros| Micros(start.0 + micros)) {
            assert!(resume.advance(time.0 as u64, Some(time)) && resume.tick());
        }
        for _ in 0..3 {
            tokio::time::advance(lasting).await;
            assert!(resume.tick());
        }
        resume.disconnected();
        resume.cursor().unwrap() as i64 - start.0
    };
    assert_eq!(connection(&[0, 5], Duration::ZERO).await, 0);
    assert_eq!(connection(&[0, 9], Duration::ZERO).await, 0);
    // A host that always cuts us off early still gets somewhere.
    assert_eq!(connection(&[0, 3, 5, 9, 12], Duration::ZERO).await, 9);
    assert_eq!(connection(&[9, 12, 20], MINUTE).await, 20);
}

#[test]
fn a_backfill_made_while_we_were_down_leaves_no_gap() {
    let (stopped, backfilled) = (Micros::now().minus(5000 * MINUTE), Micros::now().minus(MINUTE));
    let run =
        Backfill { host: "host".into(), whole_as_of: Some(backfilled), ..Backfill::default() };

    let (_, mut notes) = after_one_event(Protocol::JetstreamV2, 9, stopped);
    let archive = Backfill { archive: true, reached: Some((700, backfilled)), ..run.clone() };
    notes.insert("backfill".into(), Note::Backfill(archive));
    assert_eq!(Resume::new(&endpoint(Protocol::JetstreamV2), &notes, None).cursor(), Some(700));

    for (oldest_kept, open) in [(backfilled.minus(MINUTE), 0), (backfilled.next(), 1)] {
        let (mut resume, mut notes) = after_one_event(Protocol::Firehose, 9, stopped);
        notes.insert("backfill".into(), Note::Backfill(run.clone()));
        resume.connected();
        resume.clamped();
        resume.advance(700, Some(oldest_kept));
        save(&mut resume, &mut notes);
        assert_eq!(coverage::open_gaps(&notes, Some("host")).len(), open);
    }
}

#[test]
fn what_was_heard_before_a_replay_is_remembered_until_the_replay_passes_it() {
    let (time, v2) = (Micros::now(), endpoint(Protocol::JetstreamV2));
    let (mut resume, mut notes) = after_one_event(Protocol::JetstreamV2, 9, time);
    resume.connected();
    assert!(!resume.advance(9, Some(time.next())), "the number was given to another event");
    resume.connected();
    let replay = [(1, time.minus(2 * MINUTE)), (2, time.minus(MINUTE)), (3, time.plus(MINUTE))];
    for (seq, dated) in replay {
        assert!(resume.advance(seq, Some(dated)));
        save(&mut resume, &mut notes);
        let progress = crate::source::cursors::progress(&notes, &v2.note_name()).unwrap();
        assert_eq!(progress.went_back_from, Some(time).filter(|_| dated < time));
        // Another writer takes over.
        resume = Resume::new(&v2, &notes, None);
    }
}
