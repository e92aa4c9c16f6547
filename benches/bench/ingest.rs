//! How fast events get into the embedded store, from a file and from each kind of socket.

use std::{
    fs::File,
    time::{Duration, Instant},
};

use blocksieve::unstable::{
    graph::{Micros, Rev},
    sim::Network,
};
use cid::{Cid, multihash::Multihash};
use futures_util::SinkExt;
use ipld_core::{ipld, ipld::Ipld};
use serde_json::json;
use tokio_tungstenite::tungstenite::Message;

use crate::{
    instance::{Instance, Process, blocksieve},
    report::{count, folder, memory, row, table},
    scaled,
    workload::{self, network, number, serve, simulate, wait},
};

pub async fn run() {
    table(
        "Into an empty embedded store",
        &["", "events", "a second", "peak memory, MB", "of which filters, MB"],
    );
    for events in [scaled(1_000_000), scaled(10_000_000)] {
        from_file(network(events)).await;
    }
    for events in [scaled(1_000_000), scaled(10_000_000)] {
        let mut stream = simulate(network(events));
        stream.args(["--listen", "127.0.0.1:0", "--live-rate", "0"]);
        let stream = Process::spawn(stream);
        from_socket(
            "Jetstream v1",
            &stream.logged("streaming on ").await,
            events,
            network(events).last_cursor(),
        )
        .await;
    }
    from_firehose(scaled(500_000)).await;
}

async fn from_file(network: Network) {
    let (scratch, events) = (tempfile::tempdir_in(folder()).unwrap(), network.edges as f64);
    let file = scratch.path().join("events.jsonl");
    assert!(
        simulate(network)
            .arg("--print")
            .stdout(File::create(&file).unwrap())
            .status()
            .unwrap()
            .success()
    );
    File::open(&file).unwrap().sync_all().unwrap();
    let mut import = blocksieve();
    let data_dir = scratch.path().join("data");
    import.arg("import").arg(file).arg("--data-dir").arg(&data_dir);
    let (began, mut import, mut peak) = (Instant::now(), Process::spawn(import), 0f64);
    while import.exit_status().is_none() {
        peak = peak.max(memory(import.id(), "VmHWM"));
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert!(import.wait().await.success());
    row!(
        "`import` | {} | {} | {:.0} | 0",
        count(events),
        count(events / began.elapsed().as_secs_f64()),
        peak / 1e6
    );
    // Spares later benchmarks loading it again.
    let _ = std::fs::rename(data_dir, workload::store_path(network));
}

async fn from_socket(name: &str, url: &str, events: usize, last_cursor: u64) {
    let scratch = tempfile::tempdir_in(folder()).unwrap();
    let instance =
        Instance::spawn(serve(scratch.path(), &["--stream", url, "--cursor", "0"])).await;
    let took =
        wait(&instance, |status| status["sources"][0]["cursor"] == json!(last_cursor.to_string()))
            .await;
    let (status, peak) = (instance.status().await, memory(instance.process.id(), "VmHWM"));
    assert_eq!(status["sources"][0]["rejected"], 0);
    let filters = number(&status["filter"]["bytes"]) + number(&status["filter"]["listBytes"]);
    let events = events as f64;
    row!(
        "{name} | {} | {} | {:.0} | {:.0}",
        count(events),
        count(events / took),
        peak / 1e6,
        filters / 1e6
    );
}

async fn from_firehose(count: usize) {
    let mut frames = Vec::with_capacity(count);
    for seq in 1..=count as u64 {
        frames.push(Message::binary(commit_frame(network(10_000_000), seq).await));
    }
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url =
        format!("ws://{}/xrpc/com.atproto.sync.subscribeRepos", listener.local_addr().unwrap());
    let sending = async {
        let mut socket =
            tokio_tungstenite::accept_async(listener.accept().await.unwrap().0).await.unwrap();
        for frame in frames {
            socket.feed(frame).await.unwrap();
        }
        socket.flush().await.unwrap();
        socket
    };
    tokio::join!(
        sending,
        from_socket("firehose frames of 5 kB, 2% ours", &url, count, count as u64)
    );
}

/// A commit of one record, with tree nodes stood in for by blocks of their usual size.
async fn commit_frame(network: Network, seq: u64) -> Vec<u8> {
    let collection =
        if seq.is_multiple_of(50) { "app.bsky.graph.block" } else { "app.bsky.feed.like" };
    let encode = |value: &Ipld| serde_ipld_dagcbor::to_vec(value).unwrap();
    let cid = |number: u8| Cid::new_v1(0x71, Multihash::wrap(0x12, &[number; 32]).unwrap());
    let record = ipld!({"$type": collection, "subject": network.did(seq as u32 + 1), "createdAt": "2026-01-01T00:00:00Z"});
    let mut car = iroh_car::CarWriter::new(iroh_car::CarHeader::new_v1(vec![cid(1)]), Vec::new());
    for number in 1..10 {
        car.write(cid(number), [number; 480]).await.unwrap();
    }
    car.write(cid(0), encode(&record)).await.unwrap();
    let rev = Rev(seq << 20).to_string();
    let body = ipld!({
        "seq": seq, "repo": network.did(seq as u32), "rev": rev.clone(), "since": rev.clone(), "time": Micros::now().to_string(),
        "commit": cid(1), "prevData": cid(2), "blobs": [], "rebase": false, "tooBig": false,
        "blocks": Ipld::Bytes(car.finish().await.unwrap()),
        "ops": [{"action": "create", "path": format!("{collection}/{rev}"), "cid": cid(0)}],
    });
    [encode(&ipld!({"op": 1, "t": "#commit"})), encode(&body)].concat()
}
