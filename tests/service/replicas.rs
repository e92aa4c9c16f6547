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
    let status = first.until(|status| status["sources"][0]["connected"] == false).await;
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
        imported = site.import(file, &[]) => imported,
        () = stream => unreachable!(),
    };
    assert!(succeeded, "{output}");
    scene.play([block("live", "b", "last", 1)]).await;
    let reply = scene.check(json!({"actor": did("a"), "others": blockers})).await;
    assert_eq!(reply["matches"].as_array().unwrap().len(), 2000);
}
