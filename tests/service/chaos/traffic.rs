//! The writes, reads and reseals that go on through every fault.
//!
//! Edge N is between `a` and account N. In turn it is a mute by the API, a block on the stream, a list
//! item on the stream, an imported block, and account N's own block of `a`, which outlasts a resync
//! and goes with another or with the account.

use std::{ops::Range, sync::Arc, time::Duration};

use fastrand::Rng;
use tokio::task::JoinSet;

use super::{
    faults::{Addresses, Cluster},
    ledger::Ledger,
};
use crate::support::*;

const RECENT: usize = 20;
/// Twice what a debug build has taken, on cores that it shared with other work.
const RESTORING_AN_ENTRY: Duration = Duration::from_millis(50);

#[derive(Clone)]
struct Traffic {
    addresses: Addresses,
    stream: Arc<Replay>,
    ledger: Arc<Ledger>,
    client: reqwest::Client,
    store: Option<String>,
}

pub fn start(cluster: &Cluster, ledger: &Arc<Ledger>, seed: u64) -> JoinSet<()> {
    let traffic = Traffic::of(cluster, ledger);
    traffic
        .stream
        .extend([list("o", "l", "modlist", 1), subscribe("a", &list_uri("o", "l"), "s", 1)]);
    let mut tasks = JoinSet::new();
    for (role, pause) in [(0, 60), (0, 60), (1, 30), (1, 30), (2, 700)] {
        let (traffic, mut random) =
            (traffic.clone(), Rng::with_seed(seed + 1000 * tasks.len() as u64));
        tasks.spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_millis(random.u64(..2 * pause))).await;
                let url = random.choice(traffic.addresses.lock().unwrap().clone()).unwrap();
                match role {
                    0 => traffic.write(&url, &mut random).await,
                    1 => _ = traffic.read(&url, &mut random).await,
                    _ => {
                        _ = traffic.call(Method::POST, &url, "/v1/admin/rebuild", json!(null)).await
                    }
                }
            }
        });
    }
    tasks
}

/// Waits until every instance takes a write and holds the whole stream, and has it answer for the
/// latest edges with everything acknowledged so far.
pub async fn converge(cluster: &Cluster, ledger: &Arc<Ledger>, latest: usize) {
    let (traffic, cursor) = (Traffic::of(cluster, ledger), cluster.stream.cursor());
    // No writer here may live long enough to learn that its rows are on disk. A restart of the store
    // then has the whole log applied again.
    let restoring = RESTORING_AN_ENTRY * ledger.highest_position() as u32;
    for url in cluster.addresses.lock().map(|urls| urls.clone()).unwrap() {
        eventually_after(restoring, async || {
            traffic
                .call(Method::PUT, &url, "/v1/mutes?actor=did:web:x&subject=did:web:y", json!(null))
                .await
        })
        .await;
        eventually(async || traffic.note_progress(&url).await.filter(|reached| *reached >= cursor))
            .await;
        let (edges, position) = (ledger.edges(), ledger.highest_position());
        for first in (edges.saturating_sub(latest)..edges).step_by(200) {
            eventually(async || {
                traffic.check(&url, first..edges.min(first + 200), Some(position)).await
            })
            .await;
        }
    }
}

/// Waits until what resyncs took away is gone.
pub async fn finish_resyncs(cluster: &Cluster, ledger: &Arc<Ledger>) {
    let (traffic, url) =
        (Traffic::of(cluster, ledger), cluster.addresses.lock().unwrap()[0].clone());
    let others: Vec<_> =
        ledger.removed_gradually().iter().map(|edge| did(&edge.to_string())).collect();
    let body = json!({"actor": did("a"), "others": others});
    eventually(async || {
        let reply = traffic.call(Method::POST, &url, "/v1/check", body.clone()).await?;
        (reply["matches"] == json!([])).then_some(())
    })
    .await;
}

impl Traffic {
    fn of(cluster: &Cluster, ledger: &Arc<Ledger>) -> Self {
        Self {
            addresses: cluster.addresses.clone(),
            stream: cluster.stream.clone(),
            ledger: ledger.clone(),
            client: http_client(),
            store: cluster.store.clone(),
        }
    }

    /// `None` for any failure: during a fault, no answer is a right answer.
    async fn call(&self, method: Method, url: &str, path: &str, body: Value) -> Option<Value> {
        let request = self
            .client
            .request(method, format!("{url}{path}"))
            .json(&body)
            .timeout(Duration::from_secs(3));
        request.send().await.ok()?.error_for_status().ok()?.json().await.ok()
    }

    async fn write(&self, url: &str, random: &mut Rng) {
        let recent = self.ledger.edges().checked_sub(random.usize(1..RECENT));
        let removed = recent.filter(|&edge| random.u8(..3) == 0 && self.ledger.begin_remove(edge));
        let edge = removed.unwrap_or_else(|| self.ledger.begin_add());
        let name = edge.to_string();
        let events = match (edge % 5, removed) {
            (1, None) => vec![block("a", &name, &name, 2)],
            (1 | 3, Some(_)) => vec![delete("a", "block", &name, 3)],
            (2, None) => vec![item("o", &list_uri("o", "l"), &name, &name, 2)],
            (2, _) => vec![delete("o", "listitem", &name, 3)],
            (3, None) => return self.import(url, edge).await,
            (4, None) => vec![block(&name, "a", "r", 2), sync(&name, 3), block(&name, "a", "r", 3)],
            (4, _) if random.bool() => vec![account(&name, "deleted")],
            (4, _) => {
                self.ledger.remove_gradually(edge);
                vec![sync(&name, 4)]
            }
            _ => {
                let method = if removed.is_some() { Method::DELETE } else { Method::PUT };
                let reply = self
                    .call(
                        method,
                        url,
                        &format!("/v1/mutes?actor=did:web:a&subject={}", did(&name)),
                        json!(null),
                    )
                    .await;
                return self.ledger.sent(
                    edge,
                    None,
                    reply.and_then(|reply| reply["position"].as_u64()),
                );
            }
        };
        // One at a time, so that cursors rise.
        let _turn = self.addresses.lock().unwrap();
        self.ledger.sent(edge, Some(self.stream.extend(events)), None);
    }

    /// By the command: through the instance, or on a shared store beside it.
    async fn import(&self, url: &str, edge: usize) {
        let (site, name) = (Site::on(self.store.clone()), edge.to_string());
        let flags = if self.store.is_some() { vec![] } else { vec!["--server", url] };
        std::fs::write(site.path().join("input"), as_lines([block("a", &name, &name, 2)])).unwrap();
        let mut import = site.command("import", &flags);
        import.arg(site.path().join("input"));
        let mut import = Process::spawn(import);
        // One that takes long is killed, as a fault of its own.
        let deadline = std::time::Instant::now() + Duration::from_secs(2);
        while import.exit_status().is_none() && std::time::Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        if import.exit_status().is_some_and(|status| status.success()) {
            // The command names no position, but a later write's includes it.
            let reply = self
                .call(Method::PUT, url, "/v1/mutes?actor=did:web:x&subject=did:web:y", json!(null))
                .await;
            self.ledger.sent(edge, None, reply.and_then(|reply| reply["position"].as_u64()));
        }
    }

    async fn read(&self, url: &str, random: &mut Rng) -> Option<()> {
        self.note_progress(url).await?;
        let end = if random.u8(..5) == 0 {
            random.usize(..=self.ledger.edges())
        } else {
            self.ledger.edges()
        };
        self.check(url, end.saturating_sub(RECENT)..end, None).await
    }

    async fn note_progress(&self, url: &str) -> Option<u64> {
        let status = self.call(Method::GET, url, "/v1/status", json!(null)).await?;
        let cursor = status["sources"][0]["cursor"].as_str()?.parse().unwrap();
        self.ledger.stream_reached(cursor, status["position"].as_u64().unwrap());
        Some(cursor)
    }

    async fn check(&self, url: &str, edges: Range<usize>, min_position: Option<u64>) -> Option<()> {
        let others: Vec<_> = edges.clone().map(|edge| did(&edge.to_string())).collect();
        let body = json!({"actor": did("a"), "others": others, "include": ["blocks", "mutes"], "minPosition": min_position});
        let began = std::time::Instant::now();
        let reply = self.call(Method::POST, url, "/v1/check", body).await?;
        let present = reply["matches"]
            .as_array()
            .unwrap()
            .iter()
            .map(|found| edges.start + found["index"].as_u64().unwrap() as usize);
        self.ledger.answered(
            edges.clone(),
            present.collect(),
            reply["position"].as_u64().unwrap(),
            began,
        );
        Some(())
    }
}
