//! On the CQL server, which shares the machine's cores with everything else.

use std::time::{Duration, Instant};

use blocksieve::unstable::{
    sim::{Network, Oracle},
    store::{Scylla, ScyllaOptions},
};
use futures_util::{StreamExt, stream};
use reqwest::Method;
use scylla::{
    client::{session::Session, session_builder::SessionBuilder},
    serialize::row::SerializeRow,
    statement::batch::{Batch, BatchType},
};
use serde_json::json;

use crate::{
    client::drive,
    instance::{Instance, Site, cql_server, run as run_command},
    report::{count, median, ratio, row, table},
    restart, scaled,
    service::page_requests,
    workload::{PAGE, network, number, serve, settled, simulate, wait},
};

const INSERT_EDGE: &str =
    "INSERT INTO edges (kind, source, bucket, target, rkey) VALUES (?, ?, ?, ?, 'bulk')";

fn bucket(text: &str) -> i8 {
    (text.bytes().map(u32::from).sum::<u32>() % 16) as i8
}

async fn connect(site: &Site) -> Session {
    let keyspace = site.store.as_ref().unwrap().rsplit('/').next().unwrap();
    SessionBuilder::new()
        .known_node(cql_server())
        .use_keyspace(keyspace, true)
        .build()
        .await
        .unwrap()
}

pub async fn run() {
    let site = Site::cql().await;
    ingest(&site).await;
    replicas(&Site::cql().await).await;

    let (site, network) = (Site::cql().await, network(scaled(10_000_000)));
    let oracle = Oracle::new(network);
    bulk_load(&connect(&site).await, network, &oracle).await;
    let url = site.store.as_deref().unwrap();
    let open = async || Scylla::connect(&ScyllaOptions::new(url.parse().unwrap())).await.unwrap();
    restart::compare("CQL server", site.path(), &["--store", url], open).await;

    let pages = page_requests(&oracle);
    table(
        "The gate on and off, 8 connections",
        &["", "pairs a second", "store reads a pair", "a page"],
    );
    let mut speeds = Vec::new();
    for (name, flags) in [("on", &[][..]), ("off (`--no-gate`)", &["--no-gate"])] {
        let command = serve(
            site.path(),
            &[&["--store", url, "--store-timeout", "20s", "--max-store-reads", "2048"], flags]
                .concat(),
        );
        let instance =
            if flags.is_empty() { settled(command).await } else { Instance::spawn(command).await };
        // The first run warms the server's compiler and caches.
        let speed = [5, 15]
            .map(|seconds| drive(&instance.url, 8, &pages, |elapsed| elapsed.as_secs() < seconds))
            [1];
        let lookups = &instance.status().await["lookups"];
        let reads = number(&lookups["storeReads"]) / number(&lookups["pairs"]);
        row!(
            "{name} | {} | {reads:.4} | {:.2}",
            count(speed.per_second * PAGE as f64),
            reads * PAGE as f64
        );
        speeds.push(speed.per_second);
    }
    println!(
        "\nThe gate answers {:.0}× as many pairs.",
        ratio("Gate on vs gate off, CQL server", speeds[0] / speeds[1])
    );
}

async fn ingest(site: &Site) {
    let network = network(scaled(200_000));
    let file = site.path().join("events.jsonl");
    assert!(
        simulate(network)
            .arg("--print")
            .stdout(std::fs::File::create(&file).unwrap())
            .status()
            .unwrap()
            .success()
    );
    let session = connect(site).await;
    let insert = session.prepare(INSERT_EDGE).await.unwrap();
    let bare_rate = async |kind: &str| {
        let began = Instant::now();
        let write = async |number| {
            let did = network.did(number as u32);
            session.execute_unpaged(&insert, (kind, &did, bucket(&did), &did)).await.unwrap();
        };
        stream::iter(0..network.edges).for_each_concurrent(256, &write).await;
        network.edges as f64 / began.elapsed().as_secs_f64()
    };
    // Once to warm the server's compiler.
    bare_rate("mute").await;
    let bare = bare_rate("block").await;
    let began = Instant::now();
    let (succeeded, output) = run_command(site.command("import", &[file.to_str().unwrap()])).await;
    assert!(succeeded, "{output}");
    table(
        &format!("{} events into the CQL server", count(network.edges as f64)),
        &["", "a second"],
    );
    row!(
        "`import`: events, each up to two reads and three writes | {}",
        count(network.edges as f64 / began.elapsed().as_secs_f64())
    );
    row!("the driver alone: single inserts | {}", count(bare));
}

async fn replicas(site: &Site) {
    let writer = site.serve(&[]).await;
    let other_site = Site::on(site.store.clone());
    let reader = other_site.serve(&[]).await;
    let mut delays = Vec::new();
    for number in 0..100 {
        // At no fixed point between two of the reader's polls.
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..100))).await;
        let subject = format!("did:web:subject{number}");
        writer
            .ok(Method::PUT, &format!("/v1/mutes?actor=did:web:actor&subject={subject}"), None)
            .await;
        let acknowledged = Instant::now();
        while reader.get(&format!("/v1/muted?by=did:web:actor&subject={subject}")).await
            != json!({"muted": true})
        {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        delays.push(acknowledged.elapsed().as_secs_f64() * 1000.0);
    }
    drop(writer);
    let takeover = wait(&reader, |status| status["role"] == "writer").await;
    let slowest = delays.iter().copied().fold(0.0, f64::max);
    println!(
        "\nOf 100 writes, the median was visible on a reader {:.0} ms after it was acknowledged, and the slowest {slowest:.0} ms. \
         After `kill -9` of the writer the reader took over in {takeover:.1} s.",
        median(delays),
    );
}

/// Writes only the rows that block lookups read, in batches that suit a single node.
async fn bulk_load(session: &Session, network: Network, oracle: &Oracle) {
    let did = |account| network.did(account);
    let edge =
        |kind, source: String, target: u32| (kind, source, bucket(&did(target)), did(target));
    let blocks = oracle.blocks.0.iter().map(|&(actor, subject)| edge("block", did(actor), subject));
    let members = oracle
        .members
        .0
        .iter()
        .map(|&(list, member)| edge("member", network.list_uri(list), member));
    insert_all(session, INSERT_EDGE, blocks.chain(members)).await;

    let subscriptions = oracle
        .list_blocks
        .0
        .iter()
        .map(|&(actor, list)| (did(actor), "listblock", network.list_uri(list)));
    let owned = (0..network.lists())
        .map(|list| (did(network.owner(list)), "modlist", network.list_uri(list)));
    let insert = "INSERT INTO list_links (source, kind, target, rkey) VALUES (?, ?, ?, 'bulk')";
    insert_all(session, insert, subscriptions.chain(owned)).await;

    let lists = (0..network.lists()).map(|list| {
        (did(network.owner(list)), bucket(&format!("list{list}")), format!("list{list}"))
    });
    insert_all(
        session,
        "INSERT INTO records (author, bucket, collection, rkey, flags) VALUES (?, ?, 'list', ?, 1)",
        lists,
    )
    .await;
}

async fn insert_all(
    session: &Session,
    statement: &str,
    rows: impl Iterator<Item = impl SerializeRow>,
) {
    let statement = session.prepare(statement).await.unwrap();
    let insert = async |rows: Vec<_>| {
        let batch = Batch::new_with_statements(
            BatchType::Unlogged,
            vec![statement.clone().into(); rows.len()],
        );
        for _ in 0..10 {
            // The server times writes out while it flushes.
            if session.batch(&batch, &rows).await.is_ok() {
                return;
            }
        }
        panic!("the CQL server keeps refusing a batch");
    };
    stream::iter(rows).chunks(10).for_each_concurrent(64, &insert).await;
}
