//! A node with its optional followers and its edges.

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::OptionFuture;
use tokio::net::TcpListener;

use super::listener::Listener;
use crate::{
    holdings::Holdings,
    insight::{
        counts::Counts,
        history::{History, HistoryOptions},
        search::Search,
    },
    node::{Node, NodeOptions},
    server::{
        dataplane::{self, DataPlane},
        http::{self, Access, Api, Latencies, Limits},
    },
    store::Store,
};

pub struct Options {
    pub node: NodeOptions,
    pub access: Access,
    pub limits: Limits,
    pub counts: bool,
    pub history: Option<HistoryOptions>,
    pub list_search: bool,
    pub dataplane: Option<(TcpListener, dataplane::Options)>,
}

/// A running instance.
pub struct Service {
    /// Where it listens.
    pub url: String,
    pub api: Arc<Api>,
    pub node: Node,
}

impl Service {
    pub async fn start(
        store: Arc<dyn Store>,
        listener: Listener,
        mut options: Options,
    ) -> Result<Self> {
        let url = listener.url()?;
        if options.node.address.is_empty() && listener.is_reachable_at_its_url() {
            options.node.address = url.clone();
        }
        let (data_dir, has_labels) =
            (options.node.data_dir.clone(), !options.node.sources.labelers.is_empty());
        if url.starts_with("http") {
            options.node.target = format!("--server {url}");
        }
        let (seed, handles) = (store.identity().hash_seed, options.node.sources.handles.clone());
        let mut node = Node::start(store, options.node).await?;
        let Holdings { recovery, mirror, .. } = &node.holdings;
        let opening =
            options.history.map(|history| History::open(recovery.clone(), &data_dir, history));
        let (history, archivist) = OptionFuture::from(opening).await.transpose()?.unzip();
        let sieve = node.sieve.clone();
        let (counts, counter) =
            options.counts.then(|| Counts::new(recovery.clone(), &data_dir)).unzip();
        let dataplane = options
            .dataplane
            .map(|(listener, options)| (listener, DataPlane::new(sieve.clone(), options)));
        let api = Arc::new(Api {
            access: options.access,
            limits: options.limits,
            sieve,
            coverage: node.coverage.clone(),
            holdings: node.holdings.clone(),
            counters: node.counters.clone(),
            ingest: node.ingest.clone(),
            counts,
            history,
            search: options.list_search.then(|| Search::new(seed).into()),
            handles,
            dataplane: dataplane.as_ref().map(|(_, plane)| plane.outcomes.clone()),
            has_labels,
            scans: tokio::sync::Semaphore::new(Api::MOST_SCANS).into(),
            latencies: Latencies::default(),
            peers: Default::default(),
            document: Default::default(),
        });

        let (front, back) = (&mut node.front, &mut node.back);
        if let Some(counter) = counter {
            front.spawn_graceful("counting", counter.run(mirror.positions(), front.stop.clone()));
        }
        if let Some(archivist) = archivist {
            back.spawn_graceful("history", archivist.run(mirror.positions(), back.stop.clone()));
        }
        if let Some(search) = api.search.clone() {
            back.spawn("the list search", search.run(recovery.clone(), mirror.positions()));
        }
        if let Some((listener, plane)) = dataplane {
            tracing::info!("the data plane is at http://{}", listener.local_addr()?);
            front.spawn_graceful(
                "the data plane",
                dataplane::serve(plane.into(), listener, front.stop.clone()),
            );
        }
        front.spawn_graceful(
            "the HTTP server",
            http::serve(api.clone(), listener, front.stop.clone()),
        );
        Ok(Self { url, api, node })
    }
}
