//! What servers other than the reference really do. In each case `b` blocks `a`, or comes to.

use std::sync::{Arc, Mutex};

use axum::{Json, response::IntoResponse};
use ipld_core::ipld;
use reqwest::StatusCode;

use crate::{
    doubts::{answer, by_list, comes_to_a_block, lie, the_block, trolls, whole},
    support::{
        http::{Upstream, plc},
        servers::{Servers, Truth, serve},
        *,
    },
};

async fn backfilled(site: &Site, servers: &Servers) -> Instance {
    let flags = ["--pds", &servers.server.url, "--directory", &servers.directory.url];
    let (succeeded, output) = run(site.command("backfill", &flags)).await;
    assert!(succeeded, "{output}");
    site.serve(&[]).await
}

#[tokio::test]
async fn a_server_with_no_get_repo_is_listed() {
    let (site, servers) = (Site::embedded().await, Servers::new([the_block(1)]).await);
    lie(&servers, "b", "getRepo", 501, json!({"error": "MethodNotImplemented"}));
    assert_eq!(answer(&backfilled(&site, &servers).await).await, "true");

    let (site, stream) = (Site::embedded().await, Replay::new(V2).await);
    let instance = whole(&site, &servers, &stream).await;
    instance.reached(stream.extend([sync(&plc("b"), 1)])).await;
    comes_to_a_block(&instance).await;
}

#[tokio::test]
async fn a_mirror_that_is_behind_erases_nothing() {
    let (site, servers, stream) =
        (Site::embedded().await, Servers::new([the_block(2)]).await, Replay::new(V2).await);
    let stale = car(&plc("b"), 1, &[]).await;
    servers.truth().cars.insert(plc("b"), stale);
    let instance = whole(&site, &servers, &stream).await;
    let events = [the_block(2), account(&plc("b"), "deactivated"), account(&plc("b"), "active")];
    instance.reached(stream.extend(events)).await;
    instance.until(|status| status["accounts"]["wanted"] == 0).await;
    assert!(servers.truth().calls.iter().any(|call| call.1 == "getRepo"));
    assert_eq!(answer(&instance).await, "true");
}

#[tokio::test]
async fn a_listing_that_cannot_be_read_gives_way_to_the_car() {
    let (site, servers) = (Site::embedded().await, Servers::new([the_block(1)]).await);
    servers.truth().wraps_values = true;
    servers.truth().has_get_repo = true;
    assert_eq!(answer(&*Scene::new(&site, V2, &servers.flags()).await).await, "true");
}

#[tokio::test]
async fn a_car_that_lacks_a_block_gives_way_to_the_listing() {
    let others =
        (0..1200).map(|n| item(&plc("owner"), &trolls(), &format!("m{n}"), &format!("r{n}"), 1));
    let (site, servers) = (Site::embedded().await, Servers::new(others.chain(by_list())).await);
    let mut broken = car(&plc("owner"), 1, &by_list()[..2]).await;
    broken.truncate(broken.len() / 2);
    servers.truth().cars.insert(plc("owner"), broken);
    comes_to_a_block(&*Scene::new(&site, V2, &servers.flags()).await).await;
}

#[tokio::test]
async fn a_takedown_is_known_by_either_spelling() {
    for spelling in ["takedown", "takendown"] {
        let (site, servers) = (Site::embedded().await, Servers::new(by_list()).await);
        lie(&servers, "owner", "listRecords", 500, json!({}));
        lie(&servers, "owner", "getRepoStatus", 200, json!({"active": false, "status": spelling}));
        assert_eq!(answer(&*Scene::new(&site, V2, &servers.flags()).await).await, "false");
    }
}

#[tokio::test]
async fn an_account_that_is_listed_as_active_is_asked_for_its_status() {
    let (site, servers) = (Site::embedded().await, Servers::new(by_list()).await);
    let status = json!({"active": false, "status": "deactivated"});
    lie(&servers, "owner", "getRepoStatus", 200, status);
    assert_eq!(answer(&backfilled(&site, &servers).await).await, "false");
}

#[tokio::test]
async fn a_tombstone_is_a_deletion() {
    let (site, stream) = (Site::embedded().await, Replay::new(FIREHOSE).await);
    let instance = site.serve(&stream.flags()).await;
    stream.push(1, as_frame(&the_block(1), 1).await);
    instance.reached(1).await;
    assert_eq!(answer(&instance).await, "true");
    stream.push(
        2,
        frame("#tombstone", ipld!({"seq": 2, "did": plc("b"), "time": now().to_string()})),
    );
    instance.reached(2).await;
    assert_eq!(answer(&instance).await, "false");
}

/// The block is made after the first fetch, and no event tells of it.
async fn is_seen_unheard(instance: &Instance, servers: &Servers) {
    eventually(async || (answer(instance).await == "false").then_some(())).await;
    instance.until(|status| status["accounts"]["notCarried"] == 1).await;
    servers.truth().records.push(the_block(1));
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    comes_to_a_block(instance).await;
}

#[tokio::test]
async fn an_account_that_no_stream_carries_is_fetched_again() {
    let relay = Upstream::new(None, |_| {
        Json(json!({"hosts": [{"hostname": "other.test", "status": "active"}]}))
    })
    .await;
    let (stream, site, servers) =
        (Replay::new(V2).await, Site::embedded().await, Servers::new([]).await);
    let flags = [&servers.flags()[..], &["--max-lag", "3s"]].concat();
    let relayed = [&flags[..], &stream.flags(), &["--relay", &relay.url]].concat();
    is_seen_unheard(&site.serve(&relayed).await, &servers).await;

    servers.truth().records.clear();
    is_seen_unheard(&Site::embedded().await.serve(&flags).await, &servers).await;
}

/// A PDS with its own stream, whose `describeServer` fails at first.
async fn pds(truth: Arc<Mutex<Truth>>, stream: &Replay) -> Upstream {
    let has_failed = std::sync::atomic::AtomicBool::new(false);
    Upstream::new(Some(stream), move |call| match &*call.method {
        "describeServer" if !has_failed.swap(true, std::sync::atomic::Ordering::Relaxed) => {
            StatusCode::BAD_GATEWAY.into_response()
        }
        "describeServer" => Json(json!({"availableUserDomains": [".test"]})).into_response(),
        _ => serve(&mut truth.lock().unwrap(), &call),
    })
    .await
}

#[tokio::test]
async fn a_pds_carries_only_its_own_accounts_although_its_probe_fails_once() {
    let (stream, site, servers) =
        (Replay::new(FIREHOSE).await, Site::embedded().await, Servers::new([]).await);
    let socket = pds(Arc::default(), &stream).await;
    let url = socket.socket(FIREHOSE);
    let flags = [&servers.flags()[..], &["--max-lag", "3s", "--stream", &url]].concat();
    is_seen_unheard(&site.serve(&flags).await, &servers).await;
}

#[tokio::test]
async fn a_commit_that_a_pds_skips_without_a_word_is_fetched() {
    let (stream, site, truth) =
        (Replay::new(FIREHOSE).await, Site::embedded().await, Arc::<Mutex<Truth>>::default());
    let server = pds(truth.clone(), &stream).await;
    let (directory, url) = (server.directory().await, server.socket(FIREHOSE));
    let flags = ["--on-demand", "--strict", "--stream", &url, "--directory", &directory.url];
    let instance = site.serve(&flags).await;
    let commit = |number| block(&plc("c"), &plc("d"), "r", number);
    stream.push(1, as_frame(&commit(1), 1).await);
    instance.reached(1).await;
    assert_eq!(answer(&instance).await, "false");
    instance.stop().await;

    truth.lock().unwrap().records.push(the_block(2));
    stream.push(3, as_frame(&commit(3), 3).await);
    let instance = site.serve(&flags).await;
    instance.reached(3).await;
    comes_to_a_block(&instance).await;
}
