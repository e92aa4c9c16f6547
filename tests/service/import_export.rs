//! Files as people save them, and backups that come back whole.

use blocksieve::unstable::{
    graph::{Body, Event},
    source::file::csv,
};

use crate::support::*;

const CLEAN: &str = "kind,actor,subject\nblock,did:web:a,did:web:b\nmute,did:web:a,did:web:c\n";

/// Each row as `line: subject`, or its refusal.
fn rows(text: &str) -> Vec<String> {
    let mut rows = Vec::new();
    let outcome = csv::read(text.as_bytes(), |line, row: anyhow::Result<Option<Event>>| {
        rows.push(match row {
            Ok(Some(Event::Record { record, .. })) => match record.body {
                Some(Body::Block { subject }) => format!("{line}: {subject}"),
                other => format!("{line}: {other:?}"),
            },
            Ok(other) => format!("{line}: {other:?}"),
            Err(error) => format!("{line}: {error:#}"),
        });
        Ok(())
    });
    rows.extend(outcome.err().map(|error| format!("{error:#}")));
    rows
}

#[tokio::test]
async fn csv_as_spreadsheets_save_it_loads_like_the_clean_file() {
    let site = Site::embedded().await;
    let (succeeded, output) = site.import(CLEAN, &[]).await;
    assert!(
        succeeded && output.contains("2 loaded, 0 refused") && output.contains("had no rkey"),
        "{output}"
    );
    let instance = site.serve(&[]).await;
    assert_eq!(
        [instance.flags("a", "b").await, instance.flags("a", "c").await],
        ["blocking", "muted"]
    );
    let position = instance.status().await["position"].clone();

    let utf16 = format!("\u{feff}{}", CLEAN.replace(',', "\t"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for variant in [
        CLEAN.into(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into_bytes(),
        CLEAN.replace('\n', "\r").into(),
        format!("sep=;\n{}", CLEAN.replace(',', ";")).into(),
        utf16,
        format!("Our blocks, December\n\n{CLEAN},,\n\n").into(),
        CLEAN.replace(',', " , ").into(),
        b"Subject,Note,KIND,Actor\ndid:web:b,caf\xe9,Block,did:web:a\n\"did:web:c\",\"two\nlines\",MUTE,did:web:a".into(),
    ] {
        let (succeeded, output) = site.import(&variant, &["--server", &instance.url]).await;
        assert!(succeeded && output.contains("2 loaded, 0 refused"), "{}: {output}", String::from_utf8_lossy(&variant));
        // Exactly the rows already there, so nothing is logged.
        assert_eq!(instance.status().await["position"], position);
    }
}

#[test]
fn a_bad_csv_row_is_named_by_its_line_and_cause() {
    let text = "title\r\n\r\nkind,actor,subject\r\n\r\nblock,did:web:a,bob.test\r\nfollow,did:web:a,did:web:b\r\nblock,did:web:a,did:web:c";
    assert_eq!(
        rows(text),
        [
            r#"5: subject: "bob.test" is not a DID or a list URI"#,
            r#"6: kind: "follow" is not block, mute, list, listitem or listblock"#,
            "7: did:web:c",
        ]
    );
    let unclosed =
        "kind,actor,subject,note\nblock,did:web:a,did:web:b,\"oops\nblock,did:web:a,did:web:c,\n";
    assert_eq!(rows(unclosed), ["2: a quote is not closed, and has swallowed the rows after it"]);
    assert!(rows("block,did:web:a,did:web:b\n")[0].contains("no header"));
    assert!(rows("kind,actor,subject,Subject\n")[0].contains("two columns are named subject"));
    assert!(
        rows(&format!("kind,actor,subject\n\"{}", "x".repeat(3 << 20)))[0]
            .contains("limit of 1 MiB")
    );
}

#[tokio::test]
async fn refused_rows_fail_the_import_and_the_others_are_kept() {
    let site = Site::embedded().await;
    let file = as_lines([block("a", "b", "r1", 1)])
        + "{broken\n\n"
        + &"x".repeat(6 << 20)
        + "\n"
        + &as_lines([block("a", "c", "r2", 1)]);
    let (succeeded, output) = site.import(file, &[]).await;
    assert!(!succeeded && output.contains("2 loaded, 2 refused"), "{output}");
    assert!(
        output.contains("line 2: not a Jetstream event")
            && output.contains("line 4: the line is over the limit"),
        "{output}"
    );
    assert_eq!(site.serve(&[]).await.flags("a", "c").await, "blocking");
}

#[tokio::test]
async fn files_that_cannot_be_used_say_why() {
    let site = Site::embedded().await;
    let whole = car("a", 1, &[block("a", "b", "r1", 1)]).await;
    let mut altered = whole.clone();
    altered[100] ^= 1;
    for (file, cause) in [
        (Vec::new(), "empty"),
        (zstd::encode_all(CLEAN.as_bytes(), 1).unwrap(), "compressed"),
        (whole[..whole.len() - 5].to_vec(), "cut short"),
        (altered, "does not match its hash"),
        (b"{\"blocksieveExport\":1}\n".into(), "incomplete"),
        (b"{\"blocksieveExport\":99}\n".into(), "upgrade blocksieve"),
    ] {
        let (succeeded, output) = site.import(file, &[]).await;
        assert!(!succeeded && output.contains(cause), "{cause}: {output}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a CQL server; use scripts/test"]
async fn an_export_moves_everything_to_the_other_store_and_back() {
    let (first, second, third) =
        (Site::embedded().await, Site::cql().await, Site::embedded().await);
    let scene = Scene::new(&first, V2, &[]).await;
    scene.play(json_lines(&fixture("reference/quirks/jetstream.jsonl"))).await;
    scene.play([block("a", "b", "r1", 1)]).await;
    scene
        .play([
            sync("a", 2),
            sync("new", 2),
            put("a", "mute", "m1", 1, json!({"subject": did("c")})),
        ])
        .await;
    scene.mute(Method::PUT, "a", "b&onlyReposts=true").await;
    scene.mute(Method::PUT, "a", &list_uri("o", "l")).await;
    let original = first.exported(&["--server", &scene.url]).await;
    for kind in ["record", "status", "begin", "mute", "initialNote"] {
        assert!(
            original.iter().any(|line| line.starts_with(&format!("{{\"{kind}\""))),
            "no {kind}"
        );
    }
    drop(scene);

    for (from, to) in [(&first, &second), (&second, &third)] {
        let file = from.path().join("backup.jsonl");
        assert!(run(from.command("export", &["--output", file.to_str().unwrap()])).await.0);
        let (succeeded, output) = run(to.command("import", &[file.to_str().unwrap()])).await;
        assert!(succeeded, "{output}");
        assert_eq!(to.exported(&[]).await, original);
    }
}

#[tokio::test]
async fn an_export_that_lacks_lines_leaves_no_claim_of_completeness() {
    let site = Site::embedded().await;
    assert!(
        site.import(
            as_lines((0..100).map(|n| block("a", &format!("s{n}"), &format!("r{n}"), 1))),
            &[]
        )
        .await
        .0
    );
    assert!(run(site.command("backfill", &["--declare-complete"])).await.0);
    let export = run(site.command("export", &[])).await.1;
    for (lacks, bulk) in [(true, "never"), (true, "always"), (false, "never"), (false, "always")] {
        let lines = export
            .lines()
            .filter(|line| line.starts_with('{') && !(lacks && line.contains("did:web:s5")));
        let copy = Site::embedded().await;
        assert_eq!(
            copy.import(Vec::from_iter(lines).join("\n"), &["--bulk", bulk]).await.0,
            !lacks
        );
        assert_eq!(
            copy.serve(&[]).await.status().await["coverage"]["backfilled"],
            !lacks,
            "{bulk}"
        );
    }
}
