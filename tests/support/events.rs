//! Events in Jetstream v1's shape, without a time, and their forms in the other protocols.

use blocksieve::unstable::graph::{Micros, Rev};
use cid::{Cid, multihash::Multihash};
use ipld_core::{ipld, ipld::Ipld};
use serde_json::{Value, json};

/// `alice` stands for `did:web:alice`; anything with a colon, for itself.
pub fn did(name: &str) -> String {
    if name.contains(':') { name.into() } else { format!("did:web:{name}") }
}

pub fn list_uri(owner: &str, rkey: &str) -> String {
    format!("at://{}/app.bsky.graph.list/{rkey}", did(owner))
}

/// A revision from 2025, the later the higher `number` is.
pub fn rev(number: u64) -> String {
    Rev((1_750_000_000_000_000 + number) << 10).to_string()
}

pub fn put(author: &str, collection: &str, rkey: &str, number: u64, mut record: Value) -> Value {
    let mut event = delete(author, collection, rkey, number);
    record["$type"] = event["commit"]["collection"].clone();
    event["commit"]["operation"] = json!("create");
    event["commit"]["record"] = record;
    event
}

pub fn delete(author: &str, collection: &str, rkey: &str, number: u64) -> Value {
    let collection = format!("app.bsky.graph.{collection}");
    let commit =
        json!({"rev": rev(number), "operation": "delete", "collection": collection, "rkey": rkey});
    json!({"did": did(author), "kind": "commit", "commit": commit})
}

pub fn block(actor: &str, subject: &str, rkey: &str, number: u64) -> Value {
    put(
        actor,
        "block",
        rkey,
        number,
        json!({"subject": did(subject), "createdAt": "2026-01-01T00:00:00Z"}),
    )
}

pub fn list(owner: &str, rkey: &str, purpose: &str, number: u64) -> Value {
    put(
        owner,
        "list",
        rkey,
        number,
        json!({"name": rkey, "purpose": format!("app.bsky.graph.defs#{purpose}")}),
    )
}

pub fn item(author: &str, list: &str, member: &str, rkey: &str, number: u64) -> Value {
    put(author, "listitem", rkey, number, json!({"list": list, "subject": did(member)}))
}

pub fn subscribe(actor: &str, list: &str, rkey: &str, number: u64) -> Value {
    put(actor, "listblock", rkey, number, json!({"subject": list}))
}

/// `active` or an inactive status, as of now.
pub fn account(name: &str, status: &str) -> Value {
    let mut account =
        json!({"active": status == "active", "did": did(name), "time": now().to_string()});
    if status != "active" {
        account["status"] = json!(status);
    }
    json!({"did": did(name), "kind": "account", "account": account})
}

/// Only Jetstream v2 carries these.
pub fn sync(name: &str, number: u64) -> Value {
    json!({"did": did(name), "kind": "sync", "sync": {"did": did(name), "rev": rev(number)}})
}

/// Never the same twice.
pub fn now() -> Micros {
    static LAST: std::sync::Mutex<Micros> = std::sync::Mutex::new(Micros(0));
    let mut last = LAST.lock().unwrap();
    *last = Micros::now().max(Micros(last.0 + 1));
    *last
}

/// Gives an event the present time, unless it has one.
pub fn timed(mut event: Value) -> Value {
    if event["time_us"].is_null() {
        event["time_us"] = json!(now().0);
    }
    event
}

pub fn as_lines(events: impl IntoIterator<Item = Value>) -> String {
    events.into_iter().map(|event| format!("{}\n", timed(event))).collect()
}

pub fn as_v2(event: &Value, seq: u64) -> Value {
    let kind = event["kind"].as_str().unwrap();
    let mut payload =
        if kind == "commit" { event["commit"].clone() } else { json!({kind: event[kind]}) };
    payload["$type"] = json!(format!("network.bsky.jetstream.subscribeEvents#{kind}"));
    payload["seq"] = json!(seq);
    payload["did"] = event["did"].clone();
    payload["time"] = json!(event["time_us"].as_i64().map_or_else(now, Micros).to_string());
    json!({"$type": "message", "payload": payload})
}

pub fn as_tap(event: &Value, id: u64) -> Value {
    if event["kind"] == "commit" {
        let mut record = event["commit"].clone();
        record["action"] = record["operation"].take();
        (record["did"], record["live"]) = (event["did"].clone(), json!(true));
        return json!({"id": id, "type": "record", "record": record});
    }
    let status = event["account"]["status"].as_str().unwrap_or("active");
    let identity = json!({"did": event["did"], "handle": "a.test", "is_active": status == "active", "status": status});
    json!({"id": id, "type": "identity", "identity": identity})
}

pub fn cbor(value: &impl serde::Serialize) -> Vec<u8> {
    serde_ipld_dagcbor::to_vec(value).unwrap()
}

/// A message of an atproto event stream.
pub fn frame(kind: &str, body: Ipld) -> Vec<u8> {
    let header = if kind == "error" { ipld!({"op": -1}) } else { ipld!({"op": 1, "t": kind}) };
    [cbor(&header), cbor(&body)].concat()
}

fn cid_of(bytes: &[u8]) -> Cid {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes);
    Cid::new_v1(0x71, Multihash::wrap(0x12, digest.as_ref()).unwrap())
}

async fn car_of(root: Cid, blocks: Vec<Vec<u8>>) -> Vec<u8> {
    let mut car = iroh_car::CarWriter::new(iroh_car::CarHeader::new_v1(vec![root]), Vec::new());
    for bytes in blocks {
        car.write(cid_of(&bytes), bytes).await.unwrap();
    }
    car.finish().await.unwrap()
}

/// An event on the firehose, dated by its `host_time`. A commit has a `since`, and perhaps an
/// operation that comes `first`.
pub async fn as_frame(event: &Value, seq: u64) -> Vec<u8> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (kind, commit) = (text(&event["kind"]), &event["commit"]);
    let record = cbor(&commit["record"]);
    let to_op = |op: &Value| {
        let path = format!("{}/{}", text(&op["collection"]), text(&op["rkey"]));
        let cid = if op["operation"] == "delete" { Ipld::Null } else { cid_of(&record).into() };
        ipld!({"action": text(&op["operation"]), "path": path, "cid": cid})
    };
    let ops: Vec<_> =
        [&event["first"], commit].into_iter().filter(|op| !op.is_null()).map(to_op).collect();
    let body = ipld!({
        "seq": seq,
        "did": text(&event["did"]),
        "time": text(&event["host_time"]),
        "rev": text(&event[&kind]["rev"]),
        "since": text(&event["since"]),
        "ops": ops,
        "blocks": Ipld::Bytes(car_of(cid_of(&record), vec![record]).await),
        "active": event["account"]["active"] == true,
        "status": text(&event["account"]["status"]),
    });
    frame(&format!("#{kind}"), body)
}

/// A repository whose tree is one node. `records` are create events.
pub async fn car(author: &str, number: u64, records: &[Value]) -> Vec<u8> {
    car_at(author, &rev(number), records).await
}

pub async fn car_at(author: &str, rev: &str, records: &[Value]) -> Vec<u8> {
    let mut blocks = Vec::new();
    let mut add = |bytes: Vec<u8>| {
        let cid = cid_of(&bytes);
        blocks.push(bytes);
        cid
    };
    let entry = |event: &Value| {
        let text = |name: &str| event["commit"][name].as_str().unwrap();
        let path = Ipld::Bytes(format!("{}/{}", text("collection"), text("rkey")).into());
        ipld!({"p": 0, "k": path, "v": add(cbor(&event["commit"]["record"])), "t": null})
    };
    let entries: Vec<_> = records.iter().map(entry).collect();
    let tree = add(cbor(&ipld!({"l": null, "e": entries})));
    let root = add(cbor(&ipld!({"did": did(author), "rev": rev, "data": tree, "version": 3})));
    car_of(root, blocks).await
}

/// One compressed block of Jetstream's archive, of events with their sequence numbers.
pub fn archive_block(rows: &[(u64, Value)]) -> Vec<u8> {
    let mut columns: [Vec<u8>; 14] = Default::default();
    for (seq, event) in rows {
        let text = |value: &Value| value.as_str().unwrap_or_default().as_bytes().to_vec();
        let commit = &event["commit"];
        let (kind, payload) = match event["kind"].as_str().unwrap() {
            "account" => (5, cbor(&event["account"])),
            "sync" => (6, cbor(&event["sync"])),
            _ if commit["operation"] == "delete" => (3, Vec::new()),
            _ => (7, cbor(&commit["record"])),
        };
        let texts = [
            text(&commit["collection"]),
            text(&event["did"]),
            text(&commit["rkey"]),
            text(&commit["rev"]),
            payload,
        ];
        let numbers = [*seq, now().0 as u64, 0, kind]
            .into_iter()
            .chain(texts.iter().map(|text| text.len() as u64));
        for ((column, number), width) in
            columns.iter_mut().zip(numbers).zip([8, 8, 8, 1, 1, 2, 1, 1, 4])
        {
            column.extend(&number.to_le_bytes()[..width]);
        }
        columns[9..].iter_mut().zip(texts).for_each(|(column, text)| column.extend(text));
    }
    zstd::encode_all(&[&(rows.len() as u32).to_le_bytes()[..], &columns.concat()].concat()[..], 1)
        .unwrap()
}

pub fn archive_segment(blocks: &[Vec<u8>]) -> Vec<u8> {
    let mut file = [&b"jss0checksum\x01\0"[..], &(blocks.len() as u32).to_le_bytes()].concat();
    file.resize(256, 0);
    blocks
        .iter()
        .for_each(|block| file.extend((block.len() as u64).to_le_bytes().iter().chain(block)));
    file
}

/// What blocksieve reads from a CAR.
pub async fn records_of(car: &[u8]) -> anyhow::Result<Vec<blocksieve::unstable::graph::Event>> {
    let mut repo = blocksieve::unstable::source::file::repo::read(car).await?;
    let mut events = Vec::new();
    while let Some(decoded) = repo.next().await? {
        events.extend(decoded.events);
    }
    Ok(events)
}

/// A repository with so many keys, which all name one record.
pub async fn car_of_one_record(author: &str, event: &Value, keys: usize) -> Vec<u8> {
    let (record, collection) =
        (cbor(&event["commit"]["record"]), event["commit"]["collection"].as_str().unwrap());
    let (cid, mut blocks, mut tree) = (cid_of(&record), vec![record], Ipld::Null);
    for first in (0..keys).step_by(5000) {
        let entry = |number| ipld!({"p": 0, "k": Ipld::Bytes(format!("{collection}/{number:07}").into()), "v": cid, "t": null});
        let entries = Vec::from_iter((first..keys.min(first + 5000)).map(entry));
        blocks.push(cbor(&ipld!({"l": tree, "e": entries})));
        tree = cid_of(&blocks[blocks.len() - 1]).into();
    }
    blocks.push(cbor(&ipld!({"did": author, "rev": rev(1), "data": tree, "version": 3})));
    car_of(cid_of(&blocks[blocks.len() - 1]), blocks).await
}
