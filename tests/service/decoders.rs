//! Damaged and hostile input is refused, and never panics a decoder.

use blocksieve::unstable::source::{
    Protocol, bsync,
    file::{csv, json_lines as lines, segment},
    wire::{self, Decoded},
};

use crate::support::*;

/// Each sample, damaged in many seeded ways.
fn mutations(samples: Vec<Vec<u8>>, count: usize) -> impl Iterator<Item = Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..count).map(move |_| {
        let mut bytes = random.choice(&samples).unwrap().clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len().max(1));
            match random.u8(..5) {
                _ if bytes.is_empty() => {}
                0 => bytes.truncate(at),
                1 => _ = bytes.remove(at),
                2 => bytes.insert(at, random.u8(..)),
                3 => {
                    bytes[at] =
                        random.choice([0, 0x1b, 0x5b, 0x7f, 0x9b, 0xbb, 0xff, b'"', b'9']).unwrap()
                }
                _ => bytes[at] ^= 1 << random.u8(..8),
            }
        }
        bytes
    })
}

fn events() -> Vec<Value> {
    json_lines(&fixture("reference/plain/jetstream.jsonl"))
}

#[test]
fn damaged_messages_are_refused_or_give_valid_events() {
    let texts = |shape: fn(&Value) -> Value| {
        events().iter().map(|event| shape(event).to_string().into()).collect()
    };
    for (protocol, samples) in [
        (Protocol::JetstreamV1, texts(Value::clone)),
        (Protocol::JetstreamV2, texts(|event| as_v2(event, 1))),
        (Protocol::Tap, texts(|event| as_tap(event, 1))),
        (Protocol::Labels, base64_lines(&fixture("reference/plain/labels.b64"))),
        (Protocol::Firehose, base64_lines(&fixture("reference/plain/frames.b64"))),
    ] {
        let mut decoded = Decoded::default();
        mutations(samples, 10_000)
            .for_each(|message| _ = wire::decode(protocol, &message, &mut decoded));
        assert!(decoded.refused.len() > 1000 && decoded.events.len() > 100, "{protocol:?}");
        assert!(decoded.events.iter().all(|event| event.validate().is_ok()));
    }
}

#[tokio::test]
async fn a_damaged_car_is_refused_or_gives_exactly_the_records_of_the_whole_one() {
    let whole =
        std::fs::read(fixture_path("reference/plain/repos/4tkgpqamre7ppez5izwsar4i.car")).unwrap();
    let expected = records_of(&whole).await.unwrap();
    let cuts = (0..whole.len()).step_by(7).map(|length| whole[..length].to_vec());
    for damaged in mutations(vec![whole.clone()], 1500).chain(cuts) {
        if let Ok(records) = records_of(&damaged).await {
            assert_eq!(records, expected);
        }
    }
}

#[test]
fn damaged_files_and_replies_are_refused() {
    let rows: Vec<_> = (1..)
        .zip(events().into_iter().filter(|event| event["kind"] != "identity").skip(60).take(8))
        .collect();
    let unpacked = zstd::decode_all(&archive_block(&rows)[..]).unwrap();
    let read_block = |block: &[u8]| {
        segment::for_each_row(&zstd::encode_all(block, 1).unwrap(), |row| _ = row.event()).is_ok()
    };
    let scans: Value = serde_json::from_str(&fixture("reference/plain/bsync-scan.json")).unwrap();
    let read_csv = |text: &[u8]| csv::read(text, |_, row: anyhow::Result<_>| row.map(drop)).is_ok();
    let read_lines =
        |text: &[u8]| lines::read(text, None, |_, row: anyhow::Result<_>| row.map(drop)).is_ok();
    let readers = [
        (unpacked, &read_block as &dyn Fn(&[u8]) -> bool),
        (scans[0]["body"].to_string().into(), &|reply: &[u8]| bsync::decode(reply, None).is_ok()),
        (
            "kind,actor,subject,rev\r\nblock,\"did:web:a\",did:web:b,3l3qo2vutsw2b\r\n".into(),
            &read_csv,
        ),
        (as_lines(events().into_iter().skip(100).take(3)).into(), &read_lines),
    ];
    for (sample, accepts) in readers {
        assert!(accepts(&sample));
        assert!(mutations(vec![sample], 1000).filter(|damaged| !accepts(damaged)).count() > 200);
    }
}

#[test]
fn bombs_and_deep_nesting_are_refused() {
    let bomb = zstd::encode_all(std::io::Read::take(std::io::repeat(0), 300 << 20), 1).unwrap();
    let error = segment::for_each_row(&bomb, |_| {}).unwrap_err();
    assert!(error.to_string().contains("limit of 256 MiB"), "{error}");

    let header = cbor(&json!({"op": 1, "t": "#commit"}));
    let nested = [&header[..], b"\xa1\x61x", &[0x81; 100_000], b"\x00"].concat();
    let endless = [&header[..], b"\xa1\x63ops\x9b\x7f\xff\xff\xff\xff\xff\xff\xff"].concat();
    for message in [nested, endless] {
        let mut decoded = Decoded::default();
        wire::decode(Protocol::Firehose, &message, &mut decoded);
        assert_eq!(decoded.refused.len(), 1);
    }
}
