//! A stream is current only while its own events show that it is.

use std::time::Duration;

use blocksieve::unstable::graph::Micros;

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

async fn declared(site: &Site, stream: &Replay, flags: &[&str]) -> Instance {
    assert!(run(site.command("backfill", &["--declare-complete"])).await.0);
    site.serve_by_default(&[&stream.flags(), flags].concat()).await
}

async fn is_answered(instance: &Instance) -> bool {
    let (code, reply) =
        instance.call(Method::GET, "/v1/blocked?subject=did:web:b&by=did:web:a", None).await;
    assert!(code == 200 || code == 503, "{reply}");
    code == 200
}

async fn is_refused_for(instance: &Instance, cursor: u64, span: Duration) {
    instance.until(|status| status["sources"][0]["cursor"] == json!(cursor.to_string())).await;
    let began = std::time::Instant::now();
    while began.elapsed() < span {
        assert!(!is_answered(instance).await);
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    instance.until(|status| status["notReady"].to_string().contains("behind")).await;
}

fn dated(author: &str, time: Micros) -> Value {
    let mut event = block(author, "x", "r", 1);
    (event["time_us"], event["host_time"]) = (json!(time.0), json!(time.to_string()));
    event
}

#[tokio::test]
async fn a_stream_that_only_answers_pings_falls_behind_until_it_sends_again() {
    let (site, stream) = (Site::embedded().await, Replay::new(V2).await);
    let instance = declared(&site, &stream, &["--max-lag", "3s"]).await;
    for _ in 0..2 {
        eventually(async || {
            stream.extend([dated("a", now())]);
            is_answered(&instance).await.then_some(())
        })
        .await;
        instance.until(|status| status["caveats"][0] == "behind").await;
        is_refused_for(&instance, stream.cursor(), Duration::from_secs(2)).await;
    }
}

#[tokio::test]
async fn a_pause_in_a_replay_is_not_its_end() {
    for flags in [&[][..], &["--quiet-stream"]] {
        let (site, stream) = (Site::embedded().await, Replay::new(V2).await);
        let old = || stream.extend([dated("a", now().minus(20 * HOUR))]);
        let (first, instance) = (old(), declared(&site, &stream, flags).await);
        is_refused_for(&instance, first, Duration::from_millis(1500)).await;
        if !flags.is_empty() {
            eventually(async || is_answered(&instance).await.then_some(())).await;
            // The silence proves to have been a longer pause.
            old();
            eventually(async || (!is_answered(&instance).await).then_some(())).await;
        }
    }
}

#[tokio::test]
async fn no_one_hosts_clock_speaks_for_a_firehose_even_after_a_restart() {
    let (site, stream) = (Site::embedded().await, Replay::new(FIREHOSE).await);
    let send = async |author: &str, time| {
        let seq = stream.cursor() + 1;
        stream.push(seq, as_frame(&dated(author, time), seq).await);
        seq
    };
    send("a", now().minus(10 * HOUR)).await;
    let instance = declared(&site, &stream, &[]).await;
    for (author, time) in
        [("b", now().plus(24 * HOUR)), ("c", now().plus(24 * HOUR)), ("d", now()), ("d", now())]
    {
        is_refused_for(&instance, send(author, time).await, Duration::from_millis(300)).await;
    }
    instance.stop().await;
    let instance = site.serve_by_default(&stream.flags()).await;
    is_refused_for(&instance, stream.cursor(), Duration::from_millis(1500)).await;
    for author in ["e", "f", "g"] {
        send(author, now()).await;
    }
    eventually(async || is_answered(&instance).await.then_some(())).await;
}
