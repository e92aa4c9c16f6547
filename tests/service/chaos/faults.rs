//! The instances under test, and what is done to them.

use std::{
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    process::Command,
    sync::{Arc, Mutex},
    time::Duration,
};

use fastrand::Rng;
use rustix::process::Signal;

use crate::support::{
    proxy::{Line, Proxy},
    *,
};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Kill,
    CrashAt(&'static str),
    /// Long enough, on a shared store, for the other instance to take over.
    PauseWriter,
    DropStream,
    DamageSnapshot,
    /// A file of the embedded store is lost. It must be refused, until the file is put back.
    DamageStore,
    FillDisk,
    CutOffStore,
    StallStore,
    RestartStore,
}

pub type Addresses = Arc<Mutex<Vec<String>>>;

struct Node {
    site: Site,
    proxy: Option<Proxy>,
    instance: Option<Instance>,
}

pub struct Cluster {
    nodes: Vec<Node>,
    pub stream: Arc<Replay>,
    pub addresses: Addresses,
    pub store: Option<String>,
}

/// A small file system that holds the data directories, if the script could mount one.
fn small_disk() -> Option<PathBuf> {
    std::env::var_os("CHAOS_SMALL_DISK").map(Into::into)
}

async fn pause(random: &mut Rng, millis: std::ops::Range<u64>) {
    tokio::time::sleep(Duration::from_millis(random.u64(millis))).await;
}

impl Cluster {
    pub async fn start(site: Site) -> Self {
        let mut nodes = Vec::new();
        for _ in 0..if site.store.is_some() { 2 } else { 1 } {
            let proxy = match site.store {
                Some(_) => Some(Proxy::to(&site).await),
                None => None,
            };
            let store = proxy.as_ref().and_then(|proxy| proxy.site.store.clone());
            let site = Site::within(&small_disk().unwrap_or_else(std::env::temp_dir), store);
            nodes.push(Node { site, proxy, instance: None });
        }
        let addresses = Arc::new(Mutex::new(vec![String::new(); nodes.len()]));
        let mut cluster =
            Self { nodes, stream: Arc::new(Replay::new(V2).await), addresses, store: site.store };
        for node in 0..cluster.nodes.len() {
            cluster.restart(node, "").await;
        }
        cluster
    }

    pub fn faults(&self) -> Vec<Fault> {
        use Fault::*;
        let points = [
            "before-append",
            "after-append",
            "mid-apply",
            "after-apply",
            "mid-scan",
            "before-swap",
            "mid-snapshot",
        ];
        let mut faults =
            [&points.map(CrashAt)[..], &[Kill, PauseWriter, DropStream, DamageSnapshot]].concat();
        faults.extend(small_disk().map(|_| FillDisk));
        if self.nodes.len() > 1 {
            faults.extend([CutOffStore, StallStore, RestartStore, CrashAt("mid-publish")]);
        } else {
            faults.push(DamageStore);
        }
        faults
    }

    fn instance(&mut self, node: usize) -> &mut Instance {
        self.nodes[node].instance.as_mut().unwrap()
    }

    /// Kills the node's process, if it has one, and starts another.
    async fn restart(&mut self, node: usize, crash_at: &str) {
        self.nodes[node].instance = None;
        // The audit is off: it would mend the very damage that this test looks for.
        let flags = [
            &self.stream.flags()[..],
            &["--audit-rate", "0", "--store-timeout", "2s", "--resync-grace", "1s"],
        ]
        .concat();
        let mut command = self.nodes[node].site.command("serve", &flags);
        command.env("BLOCKSIEVE_CRASH_AT", crash_at);
        let instance = Instance::spawn(command).await;
        self.addresses.lock().unwrap()[node] = instance.url.clone();
        self.nodes[node].instance = Some(instance);
    }

    async fn stop(&mut self, node: usize) {
        self.nodes[node].instance.take().unwrap().stop().await;
    }

    async fn writer(&mut self) -> usize {
        eventually(async || {
            for node in 0..self.nodes.len() {
                if self.instance(node).status().await["role"] == "writer" {
                    return Some(node);
                }
            }
            None
        })
        .await
    }

    pub async fn suffer(&mut self, fault: Fault, random: &mut Rng) {
        let (node, is_shared) = (random.usize(..self.nodes.len()), self.nodes.len() > 1);
        match fault {
            Fault::Kill => self.restart(node, "").await,
            Fault::CrashAt(point) => {
                let passes = if matches!(point, "mid-snapshot" | "before-swap" | "mid-publish") {
                    2..4
                } else {
                    15..40
                };
                // With both stopped, the armed instance starts as the writer.
                for node in 0..self.nodes.len() {
                    self.stop(node).await;
                }
                self.restart(node, &format!("{point}:{}", random.u32(passes))).await;
                if is_shared {
                    self.restart(1 - node, "").await;
                }
                assert_eq!(self.instance(node).process.wait().await.signal(), Some(9));
            }
            Fault::PauseWriter => {
                let writer = self.writer().await;
                self.instance(writer).process.signal(Signal::STOP);
                if is_shared {
                    self.instance(1 - writer).until(|status| status["role"] == "writer").await;
                }
                pause(random, 200..1500).await;
                self.instance(writer).process.signal(Signal::CONT);
            }
            Fault::DropStream => self.stream.drop_connections(),
            Fault::DamageSnapshot => {
                self.instance(node).rebuild().await;
                self.stop(node).await;
                let path = self.nodes[node].site.path().join("gate.snapshot");
                let mut bytes = std::fs::read(&path).unwrap();
                let at = random.usize(..bytes.len());
                if random.bool() {
                    bytes.truncate(at)
                } else {
                    bytes[at] ^= 1 << random.u8(..8)
                }
                std::fs::write(path, bytes).unwrap();
                self.restart(node, "").await;
                self.instance(node).process.logged("snapshot set aside").await;
            }
            Fault::DamageStore => {
                self.nodes[node].instance = None;
                let site = &self.nodes[node].site;
                let names = ["manifest", "log", "tables/edges/current", "tables/records", ""];
                let path = site.path().join("store").join(random.choice(names).unwrap());
                let (path, aside) = (path.components().as_path(), site.path().join("aside"));
                std::fs::rename(path, &aside).unwrap();
                let (succeeded, output) = run(site.command("export", &[])).await;
                assert!(!succeeded && output.contains("is damaged"), "{output}");
                std::fs::rename(aside, path).unwrap();
                self.restart(node, "").await;
            }
            Fault::FillDisk => {
                let mut filler = tempfile::tempfile_in(small_disk().unwrap()).unwrap();
                let full = std::io::copy(&mut std::io::repeat(1), &mut filler).unwrap_err();
                assert_eq!(full.kind(), std::io::ErrorKind::StorageFull);
                match is_shared {
                    true => _ = self.instance(node).process.logged("No space left").await,
                    // The embedded store cannot go on, so the instance says why and stops.
                    false => assert_eq!(self.instance(node).process.wait().await.code(), Some(1)),
                }
            }
            Fault::CutOffStore | Fault::StallStore => {
                let proxy = self.nodes[node].proxy.as_ref().unwrap();
                proxy.set(if matches!(fault, Fault::StallStore) {
                    Line::Stalled
                } else {
                    Line::Cut
                });
                pause(random, 500..9000).await;
                proxy.set(Line::Open);
            }
            Fault::RestartStore => {
                for action in ["kill", "start"] {
                    let mut script =
                        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/cql-server"));
                    script.arg(action);
                    let (succeeded, output) = run(script).await;
                    assert!(succeeded, "{output}");
                }
            }
        }
        for node in 0..self.nodes.len() {
            let expected = matches!(fault, Fault::CrashAt(_) | Fault::FillDisk);
            if self.nodes[node]
                .instance
                .as_mut()
                .is_none_or(|instance| instance.process.exit_status().is_some())
            {
                assert!(expected, "an instance died of {fault:?}");
                self.restart(node, "").await;
            }
        }
    }
}
