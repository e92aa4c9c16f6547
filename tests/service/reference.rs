//! Captures from Bluesky's reference network give the answers that its AppView gave.

use std::collections::BTreeSet;

use blocksieve::unstable::{
    graph::{Body, Event},
    source::file::repo,
};
use futures_util::StreamExt;

use crate::support::{http::Upstream, *};

on_both_stores!(
    jetstream_v1_with_mutes_by_api_also_after_kill_9,
    firehose_with_mutes_by_bsync,
    quirks_differ_only_where_the_appview_keeps_a_stale_block,
);

fn events(capture: &str) -> Vec<Value> {
    json_lines(&fixture(&format!("reference/{capture}/jetstream.jsonl")))
}

async fn send_mutes(instance: &Instance, capture: &str) {
    for mute in json_lines(&fixture(&format!("reference/{capture}/mutes.jsonl"))) {
        let method = if mute["op"] == "add" { Method::PUT } else { Method::DELETE };
        let scope = if mute["onlyReposts"] == true { "&onlyReposts=true" } else { "" };
        // Thread mutes have a post as their subject, and are not ours to keep.
        let subject = mute["subject"].as_str().unwrap();
        if !subject.contains("app.bsky.feed.post") {
            instance
                .mute(method, mute["actor"].as_str().unwrap(), &format!("{subject}{scope}"))
                .await;
        }
    }
}

/// The rows that we answer differently, as (the AppView's flags, ours).
async fn differences(
    instance: &Instance,
    capture: &str,
    include: &[&str],
) -> Vec<(String, String)> {
    let mut answers = json_lines(&fixture(&format!("reference/{capture}/answers.jsonl")));
    assert_eq!(answers.len(), if capture == "plain" { 1406 } else { 992 });
    if !include.contains(&"mutes") {
        answers
            .iter_mut()
            .for_each(|row| (row["muted"], row["mutedByList"]) = (json!(false), json!(false)));
    }
    let pairs: Vec<_> = answers.iter().map(|row| [&row["actor"], &row["other"]]).collect();
    let mut ours = vec![String::new(); pairs.len()];
    for found in instance.check(json!({"pairs": pairs, "include": include})).await["matches"]
        .as_array()
        .unwrap()
    {
        ours[found["index"].as_u64().unwrap() as usize] = set_flags(found);
    }
    answers.iter().map(set_flags).zip(ours).filter(|(theirs, ours)| theirs != ours).collect()
}

async fn jetstream_v1_with_mutes_by_api_also_after_kill_9(site: Site) {
    let scene = Scene::new(&site, V1, &[]).await;
    scene.play(events("plain")).await;
    send_mutes(&scene, "plain").await;
    assert_eq!(differences(&scene, "plain", &["blocks", "mutes"]).await, []);
    drop(scene);

    let restarted = site.serve(&[]).await;
    assert_eq!(differences(&restarted, "plain", &["blocks", "mutes"]).await, []);
    restarted.rebuild().await;
    assert_eq!(differences(&restarted, "plain", &["blocks", "mutes"]).await, []);
    drop(restarted);
    assert_eq!(
        differences(&site.serve(&["--no-gate"]).await, "plain", &["blocks", "mutes"]).await,
        []
    );
}

async fn firehose_with_mutes_by_bsync(site: Site) {
    let scans: Value = serde_json::from_str(&fixture("reference/plain/bsync-scan.json")).unwrap();
    let bsync = Upstream::new(None, move |call| {
        assert_eq!((&*call.method, &*call.authorization), ("ScanMuteOperations", "Bearer key"));
        let id = |text: &Value| text.as_str().unwrap().parse().unwrap_or(0);
        let captured = scans
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|scan| scan["body"]["operations"].as_array());
        let later = Vec::from_iter(
            captured.flatten().filter(|one| id(&one["id"]) > id(&call.body["cursor"])),
        );
        let cursor = later.last().map_or(&call.body["cursor"], |last| &last["id"]);
        axum::Json(json!({"operations": later, "cursor": cursor}))
    })
    .await;
    let key_file = site.path().join("key");
    std::fs::write(&key_file, "key\r\n").unwrap();
    let scene = Scene::new(
        &site,
        FIREHOSE,
        &["--bsync", &bsync.url, "--bsync-key-file", key_file.to_str().unwrap()],
    )
    .await;
    let frames = base64_lines(&fixture("reference/plain/frames.b64"));
    let last = frames.len() as u64;
    frames.into_iter().zip(1..).for_each(|(frame, seq)| scene.stream.push(seq, frame));

    scene.reached(last).await;
    let status = scene.until(|status| status["sources"][1]["cursor"] == "193").await;
    assert_eq!(differences(&scene, "plain", &["blocks", "mutes"]).await, []);
    assert_eq!(status["coverage"], json!({"backfilled": false, "mutes": true}));
    assert_eq!([&status["sources"][0]["rejected"], &status["sources"][1]["rejected"]], [0, 0]);
    // Every account began with a sync of an empty repository.
    assert!(!scene.process.log().contains("refetch"));
    drop(scene);
    assert!(!site.exported(&[]).await.iter().any(|line| line.starts_with(r#"{"resync""#)));
}

async fn quirks_differ_only_where_the_appview_keeps_a_stale_block(site: Site) {
    let scene = Scene::new(&site, V1, &[]).await;
    scene.play(events("quirks")).await;
    send_mutes(&scene, "quirks").await;
    let mut stale: Vec<_> = differences(&scene, "quirks", &["blocks", "mutes"])
        .await
        .iter()
        .map(|(theirs, ours)| {
            theirs
                .split(' ')
                .filter(|flag| !ours.split(' ').any(|our| our == *flag))
                .collect::<String>()
        })
        .collect();
    stale.sort();
    assert_eq!(stale, ["blockedBy", "blockedBy", "blocking", "blocking"]);
}

#[tokio::test]
async fn jetstream_v2() {
    let site = Site::embedded().await;
    let scene = Scene::new(&site, V2, &[]).await;
    scene.play(events("plain")).await;
    assert_eq!(differences(&scene, "plain", &["blocks"]).await, []);
}

#[tokio::test]
async fn tap_whose_acknowledged_events_survive_kill_9() {
    let (site, host) = (Site::embedded().await, Host::new(TAP).await);
    let instance = site.serve(&["--stream", &host.url]).await;
    let (mut connection, events) = (host.accept().await, events("plain"));
    for (event, id) in events.iter().zip(0..) {
        connection.send(as_tap(event, id).to_string()).await;
    }
    for id in 0..events.len() {
        let ack = connection.socket.next().await.unwrap().unwrap();
        assert_eq!(
            serde_json::from_slice::<Value>(&ack.into_data()).unwrap(),
            json!({"type": "ack", "id": id})
        );
    }
    drop(instance);
    assert_eq!(differences(&site.serve(&[]).await, "plain", &["blocks"]).await, []);
}

#[tokio::test]
async fn each_car_holds_the_records_that_the_stream_left_its_account_with() {
    let mut cars = 0;
    for file in std::fs::read_dir(fixture_path("reference/plain/repos")).unwrap() {
        let car = std::fs::read(file.unwrap().path()).unwrap();
        let (repo, records) =
            (repo::read(&car[..]).await.unwrap(), records_of(&car).await.unwrap());
        let mut expected = BTreeSet::new();
        for event in events("plain").iter().filter(|event| event["did"] == *repo.did) {
            let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            let (collection, rkey) =
                (text(&event["commit"]["collection"]), text(&event["commit"]["rkey"]));
            expected.retain(|held: &(_, _, _)| (&held.0, &held.1) != (&collection, &rkey));
            if event["commit"]["record"].is_object()
                && collection.contains("graph")
                && !collection.contains("follow")
            {
                expected.insert((collection, rkey, text(&event["commit"]["record"]["subject"])));
            }
        }
        let found = records.iter().filter_map(|event| {
            let Event::Record { key, record } = event else { return None };
            let subject = match record.body.as_ref()? {
                Body::Block { subject } | Body::ListItem { subject, .. } => subject.to_string(),
                Body::ListBlock { list } => list.to_string(),
                _ => String::new(),
            };
            Some((key.collection.nsid().to_owned(), key.rkey.to_string(), subject))
        });
        assert!(!expected.is_empty());
        assert_eq!(found.collect::<BTreeSet<_>>(), expected);
        cars += 1;
    }
    assert_eq!(cars, 5);
}
