//! What the handlers share.

use std::sync::{Arc, OnceLock};

use axum::{body::Body, http::request::Parts, response::Response};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{
    access::{Access, Grants},
    error::ApiError,
    metrics::Latencies,
};
use crate::{
    coverage::Coverage,
    holdings::Holdings,
    ingest::Ingest,
    insight::{counts::Counts, history::History, search::Search},
    lookup::Counters,
    server::dataplane::Outcomes,
    sieve::Sieve,
    source::accounts::handles::Handles,
};

#[derive(Clone, Copy)]
pub struct Limits {
    pub max_connections: usize,
    /// How long a client may take to send a request or read a reply, or may stay idle.
    pub client_timeout: std::time::Duration,
}

/// What the handlers call.
pub struct Api {
    pub access: Access,
    pub limits: Limits,
    pub sieve: Sieve,
    pub coverage: Arc<Coverage>,
    pub holdings: Holdings,
    pub counters: Arc<Counters>,
    pub ingest: Ingest,
    pub counts: Option<Arc<Counts>>,
    pub history: Option<History>,
    pub search: Option<Arc<Search>>,
    pub handles: Option<Arc<Handles>>,
    pub dataplane: Option<Arc<Outcomes>>,
    pub has_labels: bool,
    /// For dumps and exports, each of which holds a few pages of rows.
    pub scans: Arc<Semaphore>,
    pub latencies: Latencies,
    /// Set once the routes are known.
    pub document: OnceLock<serde_json::Value>,
    /// For forwarding writes to the writer. Made when it is first needed.
    pub peers: OnceLock<Option<reqwest::Client>>,
}

impl Api {
    pub const MOST_SCANS: usize = 2;

    /// Keep it until the reply has been sent.
    pub(super) fn permit_scan(&self) -> Result<OwnedSemaphorePermit, ApiError> {
        let busy = |_| {
            ApiError::unavailable("two dumps or exports are being sent already; try again later")
        };
        self.scans.clone().try_acquire_owned().map_err(busy)
    }
}

/// A request that its route has let in.
pub struct Call {
    pub api: Arc<Api>,
    pub grants: Grants,
    pub head: Parts,
    pub body: Body,
}

pub type Reply = Result<Response, ApiError>;
