//! The bulk path: filling an empty store. An archive, which goes through the log, is held to the same answers.

use blocksieve::unstable::source::{Protocol, wire};

use crate::support::{http::Upstream, *};

on_both_stores!(
    a_bulk_load_stores_what_the_log_would,
    one_command_loads_an_archive_and_follows_its_stream
);

const BULK: [&str; 2] = ["--bulk", "always"];

/// A synthetic network, a real capture, and what neither has: a resync, a deletion, mutes and labels.
fn varied_input() -> String {
    let printed = blocksieve().args(["simulate", "--print", "--edges", "3000"]).output().unwrap();
    let rare = [
        block("resynced", "gone", "r1", 1),
        sync("resynced", 5),
        block("resynced", "kept", "r2", 5),
        block("deleted", "gone", "r1", 1),
        account("deleted", "deleted"),
        item("stranger", &list_uri("owner", "l"), "b", "r1", 1),
    ];
    let rare: String =
        rare.iter().zip(1..).map(|(event, seq)| format!("{}\n", as_v2(event, seq))).collect();
    let exported = [
        json!({"blocksieveExport": 2}),
        json!({"mute": {"actor": did("a"), "subject": {"account": did("b")}, "scope": {}}}),
        json!({"label": {"uri": did("b"), "src": did("l"), "val": "spam", "cts": "2026-01-01T00:00:00Z"}}),
        json!({"label": {"uri": did("a"), "src": did("l"), "val": "spam", "cts": "2026-01-01T00:00:00Z"}}),
        json!({"endOfExport": 3}),
    ];
    let exported: String = exported.iter().map(|line| format!("{line}\n")).collect();
    // A file with a refused row ends none of its resyncs.
    let is_sound = |line: &&str| {
        let mut decoded = wire::Decoded::default();
        wire::decode(Protocol::JetstreamV1, line.as_bytes(), &mut decoded);
        decoded.refused.is_empty()
    };
    String::from_utf8(printed.stdout).unwrap()
        + &fixture("reference/quirks/jetstream.jsonl")
            .split_inclusive('\n')
            .filter(is_sound)
            .collect::<String>()
        + &rare
        + &exported
}

async fn through_the_log(input: &str) -> Vec<String> {
    let site = Site::embedded().await;
    site.import(input, &["--bulk", "never"]).await;
    site.exported(&[]).await
}

async fn a_bulk_load_stores_what_the_log_would(site: Site) {
    let input = varied_input();
    let (_, output) = site.import(&input, &BULK).await;
    assert!(output.contains("loaded, "), "{output}");
    assert_eq!(site.exported(&[]).await, through_the_log(&input).await);
    assert!(!site.path().join("load").exists());

    let instance = site.serve(&[]).await;
    assert_eq!(instance.status().await["warmUp"]["from"], "snapshot");
    assert_eq!(
        [instance.flags("resynced", "kept").await, instance.flags("resynced", "gone").await],
        ["blocking", ""]
    );
    assert_eq!(
        instance.get("/v1/blocks?subject=did:web:kept").await["blocks"][0]["actor"],
        "did:web:resynced"
    );
    verify(&instance, "3000").await;
}

/// Holds the instance to the synthetic network's oracle.
async fn verify(instance: &Instance, edges: &str) {
    let mut load = blocksieve();
    load.args([
        "load",
        "--edges",
        edges,
        "--server",
        &instance.url,
        "--duration",
        "300ms",
        "--positives",
        "0.2",
    ]);
    load.args(["--pages", "200", "--connections", "2", "--page", "50"]);
    let (succeeded, output) = run(load).await;
    assert!(succeeded && output.contains(" 0 wrong"), "{output}");
}

#[cfg(debug_assertions)]
#[tokio::test(flavor = "multi_thread")]
async fn a_killed_load_gives_no_answers_until_it_is_resumed() {
    let input = varied_input();
    let expected = through_the_log(&input).await;
    for point in ["mid-spool:1", "mid-load:2", "mid-fill:1", "mid-fill:3", "before-lift:1"] {
        let site = Site::embedded().await;
        let file = site.path().join("input");
        std::fs::write(&file, &input).unwrap();
        let mut import = site.command("import", &[BULK[0], BULK[1], file.to_str().unwrap()]);
        import.env("BLOCKSIEVE_CRASH_AT", point);
        assert_eq!(Process::spawn(import).wait().await.code(), None, "{point}");

        let instance = Instance::spawn(site.command("serve", &[])).await;
        for (method, path) in [
            (Method::GET, "/v1/blocked?subject=did:web:kept&by=did:web:resynced"),
            (Method::PUT, "/v1/mutes?actor=did:web:a&subject=did:web:b"),
            (Method::GET, "/readyz"),
        ] {
            let (status, reply) = instance.call(method, path, None).await;
            assert!(
                status == 503 && reply.to_string().contains("bulk load"),
                "{point} {path}: {reply}"
            );
        }
        instance.stop().await;
        if point != "mid-spool:1" {
            let (succeeded, output) =
                site.import(as_lines([block("x", "y", "r1", 1)]), &BULK).await;
            assert!(!succeeded && output.contains("holds part of a bulk load"), "{output}");
        }

        site.import(&input, &BULK).await;
        assert_eq!(site.exported(&[]).await, expected, "{point}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a CQL server; use scripts/test"]
async fn loaders_share_a_load_on_cql() {
    let (site, input) = (Site::cql().await, varied_input());
    let (other, instance) = (Site::on(site.store.clone()), Site::on(site.store.clone()));
    let instance = instance.serve(&["--counts"]).await;
    let second = async {
        let is_refused = async || {
            instance.call(Method::GET, "/v1/blocked?subject=did:web:x&by=did:web:y", None).await.0
                == 503
        };
        eventually(async || is_refused().await.then_some(())).await;
        other.import(&input, &["--shard", "2/2"]).await
    };
    let (first, second) = tokio::join!(site.import(&input, &["--shard", "1/2"]), second);
    assert!(first.1.contains("loaded, ") && second.1.contains("loaded, "), "{first:?} {second:?}");

    let instance = instance.ready().await;
    assert_eq!(site.exported(&[]).await, through_the_log(&input).await);
    verify(&instance, "3000").await;
    eventually(async || {
        (instance.call(Method::GET, "/v1/counts?did=did:web:kept", None).await.1["blockedBy"] == 1)
            .then_some(())
    })
    .await;
}

async fn one_command_loads_an_archive_and_follows_its_stream(site: Site) {
    // An earlier start has left a snapshot of the empty store.
    site.serve(&[]).await.stop().await;
    let mut simulate = blocksieve();
    simulate.args(["simulate", "--edges", "6000", "--listen", "127.0.0.1:0"]);
    let network = Process::spawn(simulate);
    let stream = network.logged("streaming on ").await.replace("/subscribe", V2);
    let instance =
        Instance::spawn(site.command("serve", &["--stream", &stream, "--backfill", "--strict"]))
            .await;
    let (status, reply) =
        instance.call(Method::GET, "/v1/blocked?subject=did:web:x&by=did:web:y", None).await;
    assert!(
        status == 503
            || reply["blocked"] == false
                && instance.status().await["coverage"]["backfilled"] == true
    );

    let status = instance
        .until(|status| {
            status["ready"] == true && status["sources"][0]["events"].as_u64() > Some(5)
        })
        .await;
    assert_eq!(
        (&status["caveats"], &status["sources"][0]["gaps"]),
        (&json!(["noMutes"]), &json!(0)),
        "{status}"
    );
    verify(&instance, "6000").await;
    assert!(
        !instance.process.log().contains("set aside")
            && !site.path().join("gate.snapshot.rejected").exists()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backfill_into_a_store_in_use_brings_removals_too() {
    let site = Site::embedded().await;
    let records = |author: &str, number| {
        (0..50)
            .map(|at| block(author, &format!("s{at}"), &format!("r{at}"), number))
            .collect::<Vec<_>>()
    };
    let held = [records("same", 1), records("changed", 1), records("moved", 900)].concat();
    assert!(
        site.import(
            as_lines(held.into_iter().map(|mut event| {
                event["time_us"] = json!(1_750_000_000_001_000u64);
                event
            })),
            &[]
        )
        .await
        .0
    );
    let instance = site.serve(&[]).await;

    let mut crawl = [records("same", 7), records("moved", 7), records("changed", 7)].concat();
    crawl.retain(|event| event["did"] == did("same") || event["commit"]["rkey"] != "r3");
    crawl.push(block("changed", "new", "r99", 7));
    let (tip, rows) = (crawl.len(), (1..).zip(crawl).collect::<Vec<_>>());
    let (segment, stream) = (archive_segment(&[archive_block(&rows)]), Replay::new(V2).await);
    let archive = Upstream::new(Some(&stream), move |call| match &*call.method {
        "planSnapshot" => {
            let segments = json!([{"name": "one", "mode": "segment"}]);
            json!({"sealedTipSeq": tip, "plannedThroughSeq": tip, "segments": segments})
                .to_string()
                .into_bytes()
        }
        _ => segment.clone(),
    })
    .await;
    let (succeeded, output) =
        run(site.command("backfill", &["--jetstream", &archive.url, "--server", &instance.url]))
            .await;
    assert!(succeeded, "{output}");

    for (actor, other, expected) in [
        ("changed", "s3", ""),
        // Its revisions have fallen, so only a fetch can tell. Until then the block is kept.
        ("moved", "s3", "blocking"),
        ("changed", "new", "blocking"),
        ("moved", "s4", "blocking"),
    ] {
        assert_eq!(instance.flags(actor, other).await, expected, "{actor} and {other}");
    }
    let explanation = instance.get("/v1/explain?actor=did:web:moved&other=did:web:changed").await;
    assert_eq!(explanation["stuck"].as_array().unwrap().len(), 1, "{explanation}");
    assert_eq!(instance.status().await["coverage"]["backfilled"], true);
}

#[tokio::test(flavor = "multi_thread")]
async fn disk_comes_back_after_deletions_and_a_trim() {
    let site = Site::embedded().await;
    let printed = |author: usize| {
        (0..30).map(move |at| {
            block(
                &format!("a{author}"),
                &format!("{:032x}", fastrand::u128(..)),
                &format!("r{at}"),
                1,
            )
        })
    };
    assert!(site.import(as_lines((0..1000).flat_map(printed)), &BULK).await.0);
    let bytes = || {
        let du = std::process::Command::new("du")
            .arg("-sb")
            .arg(site.path().join("store/tables"))
            .output()
            .unwrap();
        String::from_utf8_lossy(&du.stdout).split('\t').next().unwrap().parse::<u64>().unwrap()
    };
    let full = bytes();

    assert!(
        site.import(
            as_lines((0..1000).map(|author| account(&format!("a{author}"), "deleted"))),
            &[]
        )
        .await
        .0
    );
    let _instance = site.serve(&["--log-retention", "1s"]).await;
    eventually(async || (bytes() < full / 10).then_some(())).await;
}

#[tokio::test]
#[ignore = "needs a CQL server; use scripts/test"]
async fn rows_too_long_for_a_batch_are_loaded_on_cql() {
    // A quote is stored as two bytes, so ten of these lists pass Cassandra's 50 kB.
    let description = "\"\"".repeat(3000);
    let mut input = "kind,actor,subject,rkey,purpose,name,description\n".to_owned();
    for list in 0..30 {
        input += &format!("list,did:web:owner,,l{list},modlist,Long,\"{description}\"\n");
    }
    let site = Site::cql().await;
    let (succeeded, output) = site.import(&input, &BULK).await;
    assert!(succeeded, "{output}");
    let stored = "\\\"".repeat(3000);
    assert_eq!(site.exported(&[]).await.iter().filter(|line| line.contains(&stored)).count(), 30);
}

#[cfg(debug_assertions)]
#[tokio::test(flavor = "multi_thread")]
async fn a_resumed_load_begins_again_if_its_input_has_changed_anywhere() {
    let rows = (0..5000).map(|n| format!("block,did:web:a{n},did:web:old{n:04},r\n"));
    let before = format!("kind,actor,subject,rkey\n{}", rows.collect::<String>());
    let after = before.replace("old4990", "new4990");
    for point in ["mid-load:1", "mid-fill:1", "before-lift:1"] {
        let site = Site::embedded().await;
        let file = site.path().join("input");
        std::fs::write(&file, &before).unwrap();
        let mut import = site.command("import", &[BULK[0], BULK[1], file.to_str().unwrap()]);
        import.env("BLOCKSIEVE_CRASH_AT", point);
        assert_eq!(Process::spawn(import).wait().await.code(), None, "{point}");
        assert!(site.import(&after, &BULK).await.0);
        let instance = site.serve(&[]).await;
        assert_eq!(
            [instance.flags("a4990", "old4990").await, instance.flags("a4990", "new4990").await],
            ["", "blocking"],
            "{point}"
        );
    }
}

#[cfg(debug_assertions)]
#[tokio::test(flavor = "multi_thread")]
async fn an_abandoned_loads_folder_is_removed() {
    let site = Site::embedded().await;
    let file = site.path().join("abandoned");
    std::fs::write(&file, varied_input()).unwrap();
    let mut import = site.command("import", &[BULK[0], BULK[1], file.to_str().unwrap()]);
    import.env("BLOCKSIEVE_CRASH_AT", "mid-spool:1");
    assert_eq!(Process::spawn(import).wait().await.code(), None);
    assert!(site.path().join("load").exists());
    assert!(site.import(as_lines([block("a", "b", "r", 1)]), &BULK).await.0);
    assert!(!site.path().join("load").exists());
}

#[cfg(debug_assertions)]
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a CQL server; use scripts/test"]
async fn a_replica_finishes_the_backfill_of_a_killed_writer_on_cql() {
    let mut simulate = blocksieve();
    simulate.args(["simulate", "--edges", "6000", "--listen", "127.0.0.1:0"]);
    let (network, site) = (Process::spawn(simulate), Site::cql().await);
    let stream = network.logged("streaming on ").await.replace("/subscribe", V2);
    let (flags, other) = (["--stream", &stream, "--backfill"], Site::on(site.store.clone()));
    let mut loader = site.command("serve", &flags);
    loader.env("BLOCKSIEVE_CRASH_AT", "after-append:2");
    assert_eq!(Process::spawn(loader).wait().await.code(), None);

    let mut replica = Instance::spawn(other.command("serve", &flags)).await;
    replica.until(|status| status["role"] == "writer").await;
    let resumed = Instance::spawn(site.command("serve", &flags)).await;
    for instance in [&resumed, &replica] {
        instance
            .until(|status| status["ready"] == true && status["coverage"]["backfilled"] == true)
            .await;
    }
    assert!(replica.process.exit_status().is_none());
    verify(&replica, "6000").await;
}

/// 0.2.0 was killed while it wrote the rows of `simulate --edges 1000`, having read all of its archive.
#[tokio::test(flavor = "multi_thread")]
async fn an_archive_that_an_earlier_release_left_half_written_is_loaded_afresh() {
    let site = Site::embedded().await;
    crate::released_formats::unpack(
        &fixture_path("cases/archive-half-written-by-0.2.0.tar.gz"),
        &site,
    )
    .await;
    let mut simulate = blocksieve();
    simulate.args(["simulate", "--edges", "1000", "--listen", "127.0.0.1:0"]);
    let network = Process::spawn(simulate);
    let host = network.logged("streaming on ws").await.replace("/subscribe", "");
    let (succeeded, output) =
        run(site.command("backfill", &["--jetstream", &format!("http{host}")])).await;
    assert!(succeeded && !site.path().join("load").exists(), "{output}");
    let instance = site.serve(&[]).await;
    assert_eq!(instance.status().await["coverage"]["backfilled"], true);
    verify(&instance, "1000").await;
}
