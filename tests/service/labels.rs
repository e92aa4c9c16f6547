//! Labels from labelers' streams, behind the gate.

use blocksieve::unstable::graph::Micros;
use ipld_core::{ipld, ipld::Ipld};

use crate::support::*;

on_both_stores!(
    the_reference_labelers_replies_less_what_is_not_in_force,
    takedowns_by_an_authority_void_lists
);

const LABELS: &str = "/xrpc/com.atproto.label.subscribeLabels";
const QUERY: &str = "/xrpc/com.atproto.label.queryLabels";

/// Every page of a query, sorted.
async fn all_pages(instance: &Instance, request: &str) -> Vec<String> {
    let (mut labels, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = instance.get(&format!("{request}&cursor={cursor}")).await;
        labels.extend(page["labels"].as_array().unwrap().iter().map(Value::to_string));
        let Some(next) = page["cursor"].as_str() else { break };
        cursor = next.into();
    }
    labels.sort();
    labels
}

async fn the_reference_labelers_replies_less_what_is_not_in_force(site: Site) {
    let labeler = Replay::new(LABELS).await;
    let instance = site.serve(&["--labeler", &labeler.url]).await;
    base64_lines(&fixture("reference/plain/labels.b64"))
        .into_iter()
        .zip(1..)
        .for_each(|(frame, seq)| labeler.push(seq, frame));
    assert_eq!(instance.reached(13).await["sources"][0]["rejected"], 0);

    let captured: Vec<Value> =
        serde_json::from_str(&fixture("reference/plain/queryLabels.json")).unwrap();
    let in_force = |reply: &Value| {
        let has_expired = |label: &Value| {
            label["exp"].as_str().is_some_and(|exp| exp.parse::<Micros>().unwrap() < now())
        };
        let labels = reply["body"]["labels"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|label| label["neg"] != true && !has_expired(label));
        let mut labels: Vec<_> = labels.map(Value::to_string).collect();
        labels.sort();
        labels
    };
    let compare = async |instance: &Instance| {
        for reply in &captured {
            match reply["request"].as_str().unwrap() {
                request if reply["status"] == 400 => {
                    assert_eq!(instance.call(Method::GET, request, None).await.0, 400)
                }
                // Ozone's cursors are its own row numbers.
                request if request.contains("cursor") => {}
                request if request.contains("limit") => {
                    assert_eq!(all_pages(instance, request).await, in_force(&captured[0]))
                }
                request => {
                    assert_eq!(all_pages(instance, request).await, in_force(reply), "{request}")
                }
            }
        }
        let overlapping = format!(
            "{QUERY}?uriPatterns=did:*&uriPatterns=at*&uriPatterns=did:plc:j*&uriPatterns=did:plc:onyfmyfvzcfcsb2nlp254qci&limit=1"
        );
        assert_eq!(all_pages(instance, &overlapping).await, in_force(&captured[0]));

        let reads = instance.status().await["lookups"]["storeReads"].clone();
        let nothing = format!(
            "{QUERY}?uriPatterns=at://did:plc:aaaaaaaaaaaaaaaaaaaaaaaa/*&uriPatterns=did:web:nobody"
        );
        assert_eq!(instance.get(&nothing).await, json!({"labels": []}));
        assert_eq!(instance.status().await["lookups"]["storeReads"], reads);
    };
    compare(&instance).await;
    instance.rebuild().await;
    drop(instance);
    let instance = site.serve(&["--labeler", &labeler.url]).await;
    assert_eq!(instance.status().await["warmUp"]["from"], "snapshot");
    compare(&instance).await;
    drop(instance);

    let unlabelled = site.serve(&[]).await;
    assert_eq!(
        unlabelled.call(Method::GET, &format!("{QUERY}?uriPatterns=*"), None).await.1["error"],
        "NotEnabled"
    );
    assert_eq!(unlabelled.status().await["filter"]["keys"], 0);
    drop(unlabelled);
    assert_eq!(
        site.exported(&[]).await.iter().filter(|line| line.starts_with(r#"{"label""#)).count(),
        9
    );
}

async fn takedowns_by_an_authority_void_lists(site: Site) {
    let (labelers, trolls) =
        ([Replay::new(LABELS).await, Replay::new(LABELS).await], list_uri("o", "trolls"));
    let authority = format!("did:web:mod={}", labelers[0].url);
    let flags = [
        "--labeler",
        &labelers[0].url,
        "--labeler",
        &labelers[1].url,
        "--authoritative-labeler",
        &authority,
    ];
    let scene = Scene::new(&site, V1, &flags).await;
    scene
        .play([
            list("o", "trolls", "modlist", 1),
            item("o", &trolls, "b", "i1", 1),
            subscribe("a", &trolls, "s1", 1),
        ])
        .await;
    let emit = async |from: usize, label: Ipld| {
        let seq = labelers[from].cursor() + 1;
        labelers[from].push(
            seq,
            frame("#labels", ipld!({"seq": seq, "labels": [{"val": "malformed"}, label]})),
        );
        scene.until(|status| status["sources"][1 + from]["cursor"] == json!(seq.to_string())).await;
        scene.flags("a", "b").await
    };
    let label = |src: &str, uri: &str, val: &str, day: u8, neg: bool, exp: &str| ipld!({"src": did(src), "uri": did(uri), "val": val, "cts": format!("2026-01-{day:02}T00:00:00Z"), "neg": neg, "exp": format!("{exp}-01-01T00:00:00Z")});
    for (from, label, expected) in [
        (1, label("other", &trolls, "!takedown", 1, false, "2999"), "blockingByList"),
        // Another host speaking for the authority.
        (1, label("mod", &trolls, "!takedown", 9, false, "2999"), "blockingByList"),
        (0, label("mod", "o", "!suspend", 1, false, "2020"), "blockingByList"),
        (0, label("mod", &trolls, "!takedown", 2, false, "2999"), ""),
        (0, label("mod", &trolls, "!takedown", 1, true, "2999"), ""),
        (0, label("mod", &trolls, "!takedown", 3, true, "2999"), "blockingByList"),
        (0, label("mod", "o", "!suspend", 2, false, "2999"), ""),
    ] {
        assert_eq!(emit(from, label.clone()).await, expected, "{label:?}");
    }
    let explained = scene.get("/v1/explain?actor=did:web:a&other=did:web:b").await;
    assert_eq!(
        explained["paths"][0]["reason"],
        "an authoritative labeler took down the list or its owner"
    );

    let reply = scene.check(json!({"actor": did("a"), "others": ["x.test", did("b"), trolls, did("o")], "include": ["labels"]})).await;
    let values = |found: &Value| {
        found["labels"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|label| label["val"].clone())
            .collect::<Value>()
    };
    let found: Value = reply["matches"]
        .as_array()
        .unwrap()
        .iter()
        .map(|found| json!([found["index"], values(found)]))
        .collect();
    assert_eq!(found, json!([[0, []], [2, ["!suspend", "!takedown"]], [3, ["!suspend"]]]));
}
