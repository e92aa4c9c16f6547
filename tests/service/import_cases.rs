//! Files that people really hold. Each loads as it means, or is refused with what it seems to be.

use crate::support::*;

const A: &str = "did:plc:q336in72uwt7zyk5dxolt2xk";
const B: &str = "did:plc:5hlr6xxhzeww3spjf7622f5y";
const C: &str = "did:plc:qssrnba3u55fwrsi3ywnbx6l";

fn case(name: &str) -> String {
    std::fs::read_to_string(fixture_path("cases").join(name)).unwrap()
}

/// Into a new store: whether it succeeded, what it printed, and an instance on the result.
async fn imported(content: &str, flags: &[&str]) -> (bool, String, Instance, Site) {
    let site = Site::embedded().await;
    let (succeeded, output) = site.import(content, flags).await;
    (succeeded, output, site.serve(&[]).await, site)
}

async fn blocks_of_a(instance: &Instance) -> Vec<Value> {
    instance.get(&format!("/v1/blocks?actor={A}")).await["blocks"].as_array().unwrap().clone()
}

#[tokio::test]
async fn what_would_be_misread_is_refused_with_its_cause() {
    let twice = format!("kind,actor,subject,rkey\nblock,{A},{B},1\nblock,{A},{C},1\n");
    let mut wrong_type = timed(block(A, B, "r", 1));
    wrong_type["commit"]["rkey"] = json!(7);
    for (content, cause, blocks) in [
        (&*case("error-saved-as-car/repo.car"), "RepoNotFound", 0),
        (&case("history-csv-imported/history.csv"), "the column `action`", 0),
        (&case("list-records-dump/getMutes.json"), "--mutes-of", 0),
        (&twice, "line 2 has the same key", 1),
        (&wrong_type.to_string(), "commit.rkey", 0),
        ("<!doctype html><title>502</title>", "a web page", 0),
        (r#"{"blocks": []}"#, "use listRecords", 0),
        (r#"{"users": []}"#, "with the fields [\"users\"]", 0),
    ] {
        let (succeeded, output, instance, _site) = imported(content, &[]).await;
        assert!(!succeeded && output.contains(cause), "{cause}: {output}");
        assert!(output.contains("0 not about blocks"), "{output}");
        assert_eq!(blocks_of_a(&instance).await.len(), blocks, "{cause}");
    }
}

#[tokio::test]
async fn a_word_for_no_value_is_no_record_key() {
    for word in ["NULL", "\\N", "None", "nan", "#N/A"] {
        let (succeeded, output, instance, _site) =
            imported(&case("null-as-rkey/NULL.csv").replace("NULL", word), &[]).await;
        assert!(succeeded, "{output}");
        assert_eq!(blocks_of_a(&instance).await.len(), 3, "{word}");
    }
}

#[tokio::test]
async fn a_mistyped_plc_is_refused_with_its_line() {
    let (succeeded, output, instance, _site) = imported(&case("mistyped-plc/typed.csv"), &[]).await;
    assert!(!succeeded && output.contains("0 loaded, 3 refused"), "{output}");
    assert!((2..=4).all(|line| output.contains(&format!("line {line}"))), "{output}");
    assert_eq!(blocks_of_a(&instance).await.len(), 0);
}

#[tokio::test]
async fn a_sync_in_what_jetstreams_client_prints_replaces_the_repository() {
    let (succeeded, output, instance, _site) =
        imported(&case("jetstream-client-print/print.jsonl"), &[]).await;
    assert!(succeeded, "{output}");
    assert_eq!([instance.flags(A, B).await, instance.flags(A, C).await], ["", "blocking"]);
}

#[tokio::test]
async fn saved_replies_load_in_each_layout() {
    let records = json_lines(&case("list-records-dump/records.jsonl"));
    let mut expected = Vec::from_iter(records.iter().map(|record| record["uri"].to_string()));
    expected.sort();
    for name in ["listRecords.json", "listRecords-pretty.json", "records.jsonl"] {
        let (succeeded, output, instance, _site) =
            imported(&case(&format!("list-records-dump/{name}")), &[]).await;
        assert!(succeeded, "{output}");
        let mut uris = Vec::from_iter(
            blocks_of_a(&instance).await.iter().map(|block| block["uri"].to_string()),
        );
        uris.sort();
        assert_eq!(uris, expected, "{name}");
    }
    let (succeeded, output, instance, _site) =
        imported(&case("list-records-dump/getMutes.json"), &["--mutes-of", A]).await;
    assert!(succeeded, "{output}");
    assert_eq!(instance.flags(A, B).await, "muted");
}

#[tokio::test]
async fn an_appviews_tables_load_with_the_keys_of_their_uris() {
    for name in ["actor_block.csv", "copy-text.tsv", "uri-as-rkey.csv"] {
        let (succeeded, output, instance, _site) =
            imported(&case(&format!("appview-copy/{name}")), &["--bulk", "always"]).await;
        assert!(succeeded, "{output}");
        assert_eq!(
            blocks_of_a(&instance).await[0]["uri"],
            format!("at://{A}/app.bsky.graph.block/3n5klmtg6fu22")
        );
    }
    let owner = "did:plc:k6jdhmwepesbki6luxr26voq";
    let rest = format!(
        "kind,actor,subject,rkey,purpose\nlist,{owner},,l,modlist\nlistblock,{A},{},s,\n",
        list_uri(owner, "l")
    );
    let (succeeded, output, instance, _site) =
        imported(&(case("appview-copy/list_item.csv") + &rest), &[]).await;
    assert!(succeeded, "{output}");
    assert_eq!(instance.flags(A, B).await, "blockingByList");
}

#[tokio::test]
async fn control_and_direction_characters_are_never_printed_raw() {
    let (site, nasty) = (Site::embedded().await, "x\u{1b}[2J\u{9b}\u{202e}\u{2067}y");
    let is_inert = |output: &str| {
        output.contains("[2J") && !output.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\u{2067}'])
    };
    let export = [json!({"blocksieveExport": 2}), json!({nasty: {}}), json!({"endOfExport": 1})];
    let (succeeded, output) =
        site.import(export.map(|line| format!("{line}\n")).concat(), &[]).await;
    assert!(!succeeded && is_inert(&output), "{output:?}");

    let named =
        put("o", "list", "l", 1, json!({"name": nasty, "purpose": "app.bsky.graph.defs#modlist"}));
    assert!(site.import(as_lines([named]), &[]).await.0);
    let (instance, mut lists) = (site.serve(&[]).await, blocksieve());
    lists.args(["lists", "--owner", "did:web:o", "--format", "json", "--server", &instance.url]);
    let output = run(lists).await.1;
    assert!(is_inert(&output), "{output:?}");
    let row: Value =
        serde_json::from_str(output.lines().find(|line| line.starts_with('{')).unwrap()).unwrap();
    assert_eq!(row["name"], nasty);
}

#[tokio::test]
async fn saved_replies_about_lists_load() {
    let replies = ["getList", "getListMutes"]
        .map(|name| case(&format!("saved-list-replies/{name}.json")).trim().to_owned())
        .join("\n");
    let (succeeded, output, instance, _site) = imported(&replies, &["--mutes-of", A]).await;
    assert!(succeeded, "{output}");
    assert_eq!(instance.flags(A, B).await, "mutedByList");
    let (succeeded, output, ..) = imported(&replies, &[]).await;
    assert!(!succeeded && output.contains("--mutes-of"), "{output}");
}

#[tokio::test]
async fn a_repository_of_version_2_loads() {
    let site = Site::embedded().await;
    let (succeeded, output) = site
        .import(std::fs::read(fixture_path("cases/version-2-repository/repo.car")).unwrap(), &[])
        .await;
    assert!(succeeded, "{output}");
    assert_eq!(site.serve(&[]).await.flags(A, B).await, "blocking");
}

#[tokio::test]
async fn an_appviews_spare_outlives_its_original_in_any_order_of_tables() {
    let [blocks, spares, stream] = ["actor_block.csv", "duplicate_record.csv", "stream.jsonl"]
        .map(|name| case(&format!("appview-spare-block/{name}")));
    let spares =
        spares + &format!("at://{A}/app.bsky.feed.like/2,bafy,at://{A}/app.bsky.feed.like/1,\n");
    let orders = [
        vec![blocks.clone() + &spares],
        vec![spares.clone() + &blocks],
        vec![blocks, spares.clone()],
    ];
    for (files, bulk) in orders.iter().flat_map(|files| [(files, "always"), (files, "never")]) {
        let site = Site::embedded().await;
        for file in files.iter().chain([&stream]) {
            let (succeeded, output) = site.import(file, &["--bulk", bulk]).await;
            assert!(succeeded, "{output}");
        }
        let left = blocks_of_a(&site.serve(&[]).await).await;
        assert_eq!(left[0]["uri"], format!("at://{A}/app.bsky.graph.block/3n5su6clnhh22"));
    }
    let (_, output) = Site::embedded().await.import(&spares, &[]).await;
    assert!(output.contains("lacks the record that they duplicate"), "{output}");
}

#[tokio::test]
async fn an_appviews_inactive_owner_voids_a_list() {
    let [actors, rest @ ..] = ["actor", "list", "list_block", "list_item"]
        .map(|name| case(&format!("appview-suspended-owner/{name}.csv")));
    for (standing, flags) in
        [(",,suspended", ""), (",BSKY-1,", "blockingByList"), (",,", "blockingByList")]
    {
        let (succeeded, output, instance, _site) =
            imported(&(actors.replace(",,suspended", standing) + &rest.concat()), &[]).await;
        assert!(succeeded, "{output}");
        assert_eq!(instance.flags(A, B).await, flags, "{standing}");
    }
}

#[tokio::test]
async fn an_appviews_own_takedown_that_a_release_imported_is_lifted() {
    let site = Site::embedded().await;
    crate::released_formats::unpack(&fixture_path("cases/own-takedown-by-0.3.0.tar.gz"), &site)
        .await;
    assert_eq!(site.serve(&[]).await.flags(A, B).await, "blockingByList");
}
