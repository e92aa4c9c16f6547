//! The HTTP edge: parse, call, print.

mod access;
mod admin;
mod body;
mod check;
mod error;
mod explain;
mod history;
mod labels;
mod leading_dids;
mod listings;
mod metrics;
mod mutes;
mod openapi;
mod page;
mod request;
mod routes;
mod schemas;
mod server;
mod status;

use std::sync::Arc;

pub use access::{Access, Tokens};
pub use metrics::Latencies;
pub use mutes::forwarding_client;
pub use server::{Limits, serve};
use tokio::sync::watch;

use crate::{
    counts::Counts, gate::Gate, history::History, ingest::Ingest, log::Role, lookup::Lookup,
    source::Health, store::Store,
};

/// What the handlers call.
pub struct Api {
    pub access: Access,
    pub limits: Limits,
    pub lookup: Lookup,
    pub ingest: Ingest,
    pub gate: Arc<Gate>,
    pub store: Arc<dyn Store>,
    pub counts: Option<Arc<Counts>>,
    pub history: Option<History>,
    pub has_labels: bool,
    pub role: watch::Receiver<Role>,
    pub sources: Vec<Arc<Health>>,
    /// The host of the stream, if there is one.
    pub stream_host: Option<String>,
    pub latencies: Latencies,
    /// For forwarding writes to the writer, where the store is shared.
    pub peers: Option<reqwest::Client>,
}

type Request = hyper::Request<hyper::body::Incoming>;
type Reply = Result<axum::response::Response, error::ApiError>;
