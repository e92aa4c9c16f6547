//! Two real processes on one keyspace.

use rustix::process::Signal;

use crate::support::*;

async fn muted_at(instance: &Instance, position: u64) -> bool {
    let body = json!({"actor": did("a"), "others": [did("b")], "include": ["mutes"], "minPosition": position});
    let reply = instance.check(body).await;
    assert!(reply["position"].as_u64().unwrap() >= position);
    reply["matches"][0]["muted"] == true
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a CQL server; use scripts/test"]
async fn a_reader_follows_forwards_and_takes_over_and_the_woken_writer_does_no_harm() {
    let site = Site::cql().await;
    let (first, other_site) = (Scene::new(&site, V1, &[]).await, Site::on(site.store.clone()));
    let second = other_site.serve(&first.stream.flags()).await;
    assert_eq!(
        [&first.status().await["role"], &second.status().await["role"]],
        ["writer", "reader"]
    );

    second.reached(first.stream.extend([block("a", "c", "r1", 1)])).await;
    assert_eq!(second.flags("a", "c").await, "blocking");
    assert!(muted_at(&second, first.mute(Method::PUT, "a", "b").await).await);
    assert!(!muted_at(&first, second.mute(Method::DELETE, "a", "b").await).await);
    let metrics =
        first.request(Method::GET, "/metrics").send().await.unwrap().text().await.unwrap();
    assert!(
        metrics.contains(r#"duration_seconds_count{route="/v1/mutes"} 2"#),
        "the write was not forwarded"
    );

    // The paused writer has these in its socket when it wakes.
    first.process.signal(Signal::STOP);
    let cursor = first.stream.extend([block("a", "d", "r2", 2), delete("a", "block", "r1", 3)]);
    assert_eq!(second.reached(cursor).await["role"], "writer");
    let position = second.mute(Method::PUT, "a", "b").await;
    first.process.signal(Signal::CONT);
    assert_eq!(first.flags("a", "d").await, "blocking");
    assert!(muted_at(&first, position).await);
    let status = first.until(|status| status["role"] == "reader").await;
    assert_eq!(
        (&status["role"], &second.status().await["position"]),
        (&json!("reader"), &json!(position))
    );

    // A clean exit hands the lease over.
    second.stop().await;
    first.play([block("a", "e", "r3", 4)]).await;
    assert_eq!([first.flags("a", "c").await, first.flags("a", "e").await], ["", "blocking"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a CQL server; use scripts/test"]
async fn an_import_gets_through_beside_a_busy_stream() {
    let site = Site::cql().await;
    let scene = Scene::new(&site, V1, &[]).await;
    let blockers: Vec<_> = (0..2000).map(|number| did(&format!("s{number}"))).collect();
    let file = as_lines(blockers.iter().map(|blocker| block(blocker, "a", "r1", 1)));
    let stream = async {
        for number in 1.. {
            scene.stream.extend([block("live", "a", &format!("r{number}"), number)]);
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    };
    let (succeeded, output) = tokio::select! {
        // The second changes nothing, and so has no entry of its own to show that it is done.
        imported = async {
            assert!(site.import(&file, &[]).await.0);
            site.import(&file, &[]).await
        } => imported,
        () = stream => unreachable!(),
    };
    assert!(succeeded, "{output}");
    scene.play([block("live", "b", "last", 1)]).await;
    let reply = scene.check(json!({"actor": did("a"), "others": blockers})).await;
    assert_eq!(reply["matches"].as_array().unwrap().len(), 2000);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a CQL server; use scripts/test"]
async fn the_lease_goes_to_an_instance_with_a_stream_and_another_stream_is_reported() {
    let site = Site::cql().await;
    let sites = [(); 2].map(|()| Site::on(site.store.clone()));
    let idle = site.serve(&[]).await;
    assert_eq!(idle.status().await["role"], "writer");
    let scene = Scene::new(&sites[0], V1, &[]).await;
    scene.play([block("a", "b", "r1", 1)]).await;
    idle.until(|status| status["role"] == "reader").await;

    let other = Scene::new(&sites[1], V2, &[]).await;
    assert!(other.process.logged("nobody reads ").await.starts_with(&other.stream.url));
    assert_eq!(scene.status().await["role"], "writer");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a CQL server; use scripts/test"]
async fn ten_replicas_that_start_at_once_cause_one_scan() {
    let site = Site::cql().await;
    assert!(site.import(as_lines([block("a", "b", "r1", 1)]), &[]).await.0);
    let sites: Vec<_> = (0..10).map(|_| Site::on(site.store.clone())).collect();
    let fleet = futures_util::future::join_all(sites.iter().map(|site| site.serve(&[]))).await;
    let mut origins = Vec::new();
    for instance in &fleet {
        assert_eq!(instance.flags("a", "b").await, "blocking");
        origins.push(instance.status().await["warmUp"]["from"].as_str().unwrap().to_owned());
    }
    origins.sort();
    assert_eq!(origins, [vec!["published"; 9], vec!["scan"]].concat());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a CQL server; use scripts/test"]
async fn a_published_gate_catches_up_and_a_damaged_or_missing_one_means_a_scan() {
    let site = Site::cql().await;
    let writer = Scene::new(&site, V1, &[]).await;
    writer.process.logged("the gate is published").await;
    writer.play([block("a", "b", "r1", 1)]).await;
    let origin = async |flags: &[&str]| {
        let elsewhere = Site::on(site.store.clone());
        let reader = elsewhere.serve(&[flags, &["--audit-rate", "0"]].concat()).await;
        assert_eq!(reader.flags("a", "b").await, "blocking");
        reader.status().await["warmUp"]["from"].take()
    };
    assert_eq!(origin(&[]).await, "published");
    assert_eq!(origin(&["--false-positive-rate", "1%"]).await, "scan");

    let session = site.session().await;
    let rows = session.query_unpaged("SELECT id, bytes FROM generations", ()).await.unwrap();
    for row in rows.into_rows_result().unwrap().rows::<(i64, Vec<u8>)>().unwrap() {
        let (id, mut bytes) = row.unwrap();
        bytes[200] ^= 1;
        let damage = "UPDATE generations SET bytes = ? WHERE id = ? AND chunk = 0";
        session.query_unpaged(damage, (bytes, id)).await.unwrap();
    }
    assert_eq!(origin(&[]).await, "scan");
    site.truncate(&["generations"]).await;
    assert_eq!(origin(&[]).await, "scan");
}
