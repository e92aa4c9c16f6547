//! A dump gives the next instance its source's answers, and an analyst plain tables.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt};

use crate::support::*;

on_both_stores!(a_dump_of_a_moving_graph_catches_up_to_its_source);

fn sample() -> Vec<Value> {
    let pests = list_uri("owner", "l");
    vec![
        block("a", "x", "r1", 1),
        block("a", "x", "r2", 1),
        block("a", "x", "r3", 1),
        block("a", "y", "r4", 1),
        block("b", "y", "r1", 1),
        list("owner", "l", "modlist", 1),
        item("owner", &pests, "x", "i1", 1),
        item("stranger", &pests, "y", "i1", 1),
        subscribe("b", &pests, "s", 1),
        list("away", "l", "modlist", 1),
        item("away", &list_uri("away", "l"), "y", "i1", 1),
        subscribe("c", &list_uri("away", "l"), "s", 1),
        account("away", "suspended"),
    ]
}

async fn dump(site: &Site, name: &str, flags: &[&str]) -> PathBuf {
    let folder = site.path().join(name);
    let (succeeded, output) =
        run(site.command("dump", &[&[folder.to_str().unwrap()], flags].concat())).await;
    assert!(succeeded, "{output}");
    folder
}

async fn whole_sample() -> (Site, PathBuf) {
    let site = Site::embedded().await;
    assert!(site.import(as_lines(sample()), &[]).await.0);
    assert!(run(site.command("backfill", &["--declare-complete"])).await.0);
    let folder = dump(&site, "graph", &[]).await;
    (site, folder)
}

async fn import(site: &Site, named: impl AsRef<Path>) -> (bool, String) {
    run(site.command("import", &[named.as_ref().to_str().unwrap()])).await
}

async fn holds_the_sample(site: &Site) {
    let instance = site.serve(&[]).await;
    assert_eq!(instance.status().await["caveats"], json!(["noMutes"]));
    let flags = [
        instance.flags("a", "x").await,
        instance.flags("b", "x").await,
        instance.flags("c", "y").await,
    ];
    assert_eq!(flags, ["blocking", "blockingByList", ""]);
}

/// Every public record in force, and every inactive account.
async fn graph(site: &Site, instance: &Instance) -> BTreeSet<String> {
    let lines = json_lines(&site.exported(&["--server", &instance.url]).await.join("\n"));
    let fact = |line: &Value| match (&line["record"], &line["account"]) {
        (record, _) if record["record"]["body"].is_object() => {
            Some(format!("{} {}", record["key"], record["record"]["body"]))
        }
        (_, row) if row.is_object() && row["account"]["status"] != "active" => {
            Some(format!("{} {}", row["did"], row["account"]["status"]))
        }
        _ => None,
    };
    lines.iter().filter_map(fact).collect()
}

async fn a_dump_of_a_moving_graph_catches_up_to_its_source(site: Site) {
    const AUTHORS: usize = 600;
    let name = |author: usize| format!("a{author}");
    let scene = Scene::new(&site, V2, &["--resync-grace", "2s"]).await;
    assert!(run(site.command("backfill", &["--declare-complete", "--server", &scene.url])).await.0);
    let five =
        |author| (0..5).map(move |n| block(&name(author), &format!("s{n}"), &format!("r{n}"), 1));
    scene.play(sample().into_iter().chain((0..AUTHORS).flat_map(five))).await;
    scene.mute(Method::PUT, "a", "secret").await;
    // Under way as the dump begins, with one replacement in and one to come.
    scene.play([sync("a", 9), block("a", "x", "r1", 9)]).await;

    let changing = async {
        for author in 0..AUTHORS / 2 {
            let (author, turn) = (&name(author * 7 % AUTHORS), author % 5);
            scene.stream.extend(match turn {
                0 => vec![delete(author, "block", "r1", 2), block(author, "new", "r9", 3)],
                1 => vec![sync(author, 9), block(author, "s2", "r2", 9)],
                2 => vec![account(author, "deleted")],
                3 => vec![account(author, "deactivated")],
                _ => vec![block(author, "moved", "r0", 2)],
            });
            tokio::time::sleep(std::time::Duration::from_millis(3)).await;
        }
        scene.stream.extend([block("a", "z", "r5", 9)])
    };
    let through = ["--server", &scene.url];
    let (folder, last) = tokio::join!(dump(&site, "graph", &through), changing);

    let copy = if site.store.is_some() { Site::cql().await } else { Site::embedded().await };
    let (succeeded, output) = import(&copy, &folder).await;
    assert!(succeeded, "{output}");
    assert!(!copy.exported(&[]).await.concat().contains("secret"));
    let replica = copy
        .serve(&["--stream", &scene.stream.url, "--resync-grace", "2s", "--quiet-stream"])
        .await;
    for instance in [&scene.instance, &replica] {
        instance.reached(last).await;
    }
    eventually(async || {
        let (theirs, ours) = (graph(&site, &scene).await, graph(&copy, &replica).await);
        // Of each five accounts that changed, one lost four blocks to its resync and one all five.
        let expected = 5 * AUTHORS - 9 * (AUTHORS / 10);
        let blocks = theirs.iter().filter(|fact| {
            fact.contains(r#""block":"#)
                && !fact.contains(r#""did:web:a""#)
                && !fact.contains(r#""did:web:b""#)
        });
        (blocks.count() == expected && theirs == ours && replica.flags("a", "y").await.is_empty())
            .then_some(())
    })
    .await;
    replica.until(|status| status["caveats"] == json!(["noMutes"])).await;
}

#[tokio::test]
async fn an_incomplete_source_is_refused_unless_allowed_and_stays_incomplete() {
    let (site, copy) = (Site::embedded().await, Site::embedded().await);
    assert!(site.import(as_lines(sample()), &[]).await.0);
    let (succeeded, output) =
        run(site.command("dump", &[site.path().join("graph").to_str().unwrap()])).await;
    assert!(!succeeded && output.contains("--allow noBackfill"), "{output}");
    let folder = dump(&site, "graph", &["--allow", "noBackfill"]).await;
    let manifest: Value =
        serde_json::from_slice(&std::fs::read(folder.join("manifest.json")).unwrap()).unwrap();
    assert_eq!(
        (&manifest["complete"], &manifest["caveats"]),
        (&json!(false), &json!(["noBackfill"]))
    );
    assert!(import(&copy, &folder).await.1.contains("never loaded whole"));
    assert!(import(&copy, &folder).await.1.contains("never been used"));
    assert_eq!(copy.serve(&[]).await.status().await["coverage"]["backfilled"], false);
}

#[tokio::test]
async fn a_damaged_dump_is_refused_with_its_cause_and_claims_nothing() {
    const BLOCKS: &str = "blocks/part-00000.parquet";
    let ((_site, folder), copy) = (whole_sample().await, Site::embedded().await);
    let (manifest, blocks) = (folder.join("manifest.json"), folder.join(BLOCKS));
    let (text, bytes) =
        (std::fs::read_to_string(&manifest).unwrap(), std::fs::read(&blocks).unwrap());
    let write = |path: &Path, content: &[u8]| std::fs::write(path, content).unwrap();
    let outside = copy.path().join("outside.parquet");
    write(&outside, &bytes);
    let damages: [(&dyn Fn(), &str); 8] = [
        (&|| std::fs::remove_file(&blocks).unwrap(), "is missing"),
        (&|| write(&blocks, &bytes[1..]), "the manifest says"),
        (&|| write(&blocks, &[b"X", &bytes[1..]].concat()), "has been altered"),
        (
            &|| {
                std::fs::remove_file(&blocks)
                    .and_then(|()| std::os::unix::fs::symlink(&outside, &blocks))
                    .unwrap()
            },
            "outside",
        ),
        (
            &|| write(&manifest, text.replace(BLOCKS, "blocks/../../x.parquet").as_bytes()),
            "outside",
        ),
        (
            &|| write(&manifest, text.replace(BLOCKS, outside.to_str().unwrap()).as_bytes()),
            "outside",
        ),
        (&|| write(&manifest, text.replace(r#"Dump": 2"#, r#"Dump": 3"#).as_bytes()), "upgrade"),
        (&|| std::fs::remove_file(&manifest).unwrap(), "no whole dump"),
    ];
    for (damage, cause) in damages {
        damage();
        let (succeeded, output) = import(&copy, &folder).await;
        assert!(!succeeded && output.contains(cause), "{cause}: {output}");
        assert!(!copy.exported(&[]).await.concat().contains("backfill"), "{cause}");
        let _ = std::fs::remove_file(&blocks);
        write(&blocks, &bytes);
        write(&manifest, text.as_bytes());
    }
    assert!(import(&copy, &manifest).await.0);
    holds_the_sample(&copy).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_download_that_is_cut_goes_on_where_it_was() {
    for knows_ranges in [true, false] {
        let ((_site, folder), copy) = (whole_sample().await, Site::embedded().await);
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, starts) = (
            format!("http://{}/graph/", listener.local_addr().unwrap()),
            Arc::<Mutex<Vec<usize>>>::default(),
        );
        let serving = async {
            loop {
                let mut socket = tokio::io::BufReader::new(listener.accept().await.unwrap().0);
                let mut head = String::new();
                while socket.read_line(&mut head).await.unwrap() > 2 {}
                let path = head.split(' ').nth(1).unwrap().strip_prefix("/graph/").unwrap();
                let from = head
                    .split("range: bytes=")
                    .nth(1)
                    .filter(|_| knows_ranges)
                    .map(|rest| rest.split('-').next().unwrap().parse().unwrap());
                let (bytes, status) = (
                    std::fs::read(folder.join(path)).unwrap(),
                    if from.is_some() { 206 } else { 200 },
                );
                let rest = &bytes[from.unwrap_or(0)..];
                let is_cut = path.starts_with("blocks/") && {
                    let mut starts = starts.lock().unwrap();
                    starts.push(from.unwrap_or(0));
                    starts.len() < 3
                };
                let head = format!(
                    "HTTP/1.1 {status} OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
                    rest.len()
                );
                socket
                    .write_all(
                        &[head.as_bytes(), if is_cut { &rest[..100] } else { rest }].concat(),
                    )
                    .await
                    .unwrap();
            }
        };
        let (succeeded, output) = tokio::select! { outcome = import(&copy, &url) => outcome, () = serving => unreachable!() };
        assert!(succeeded && !copy.path().join("download").exists(), "{output}");
        assert_eq!(*starts.lock().unwrap(), if knows_ranges { [0, 100, 200] } else { [0; 3] });
        holds_the_sample(&copy).await;
    }
}

#[tokio::test]
#[ignore = "needs DuckDB; use scripts/test"]
async fn the_manuals_queries_run_in_python_duckdb() {
    let (site, earlier) = whole_sample().await;
    std::fs::rename(earlier, site.path().join("earlier")).unwrap();
    let pests = list_uri("owner", "l");
    let later = [
        item("owner", &pests, "z", "i2", 2),
        item("owner", &pests, "z", "i3", 2),
        subscribe("d", &pests, "s", 2),
        // By the specification's own example of a TID.
        block("e", "e", "3jzfcijpj2z2a", 2),
    ];
    assert!(site.import(as_lines(later), &[]).await.0);
    dump(&site, "graph", &[]).await;
    let queries = include_str!("../../docs/dumps.md")
        .split("```sql\n")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap());
    let mut answers = Vec::new();
    let dated = "SELECT rkey, epoch_us(created_at) FROM 'graph/blocks/*.parquet' WHERE created_at IS NOT NULL";
    for query in queries.chain([dated]) {
        let mut python =
            std::process::Command::new(std::env::var("DUCKDB_PYTHON").unwrap_or("python3".into()));
        let program = "import duckdb, json, sys; print(json.dumps(duckdb.connect(config={'autoinstall_known_extensions': False}).sql(sys.argv[1]).fetchall()))";
        python.current_dir(site.path()).args(["-c", program, query]);
        let (succeeded, output) = run(python).await;
        assert!(succeeded, "{output}");
        answers.push(serde_json::from_str::<Value>(&output).unwrap());
    }
    let name = &list("owner", "l", "modlist", 1)["commit"]["record"]["name"];
    let expected = [
        json!([[did("y"), 2], [did("x"), 1]]),
        json!([[did("a"), 2], [did("b"), 1]]),
        json!([[pests, name, 2]]),
        json!([[pests, name, 1]]),
        json!([["3jzfcijpj2z2a", 1_688_137_381_887_007_i64]]),
    ];
    assert_eq!(answers, expected);
}
