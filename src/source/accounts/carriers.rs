//! Which servers' accounts the stream keeps current. Any other copy is good only for `--max-lag`.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::Result;
use serde_json::Value;
use tokio::{sync::watch, time::timeout};
use url::Url;

use super::{Host, Web};
use crate::source::{Endpoint, Protocol, http::Refusal, xrpc::host_of};

const RETRY: Duration = Duration::from_secs(2);
/// How long the first fetches wait to be told. After that they count as not carried.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq)]
pub enum Carried {
    /// Nobody has said yet, so none counts.
    Unknown,
    /// There is no stream.
    Nothing,
    /// The stream is this PDS's own.
    Pds(Url),
    /// A relay's, less those that it has banned.
    Hosts(BTreeSet<String>),
    /// There is a stream, and no relay to ask.
    Everything,
}

impl Carried {
    pub fn includes(&self, server: &Url) -> bool {
        // Loopback has several names.
        let is_local =
            |url: &Url| matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
        match self {
            Self::Unknown | Self::Nothing => false,
            Self::Pds(pds) if is_local(pds) && is_local(server) => pds.port() == server.port(),
            Self::Pds(pds) => host_of(pds) == host_of(server),
            Self::Hosts(hosts) => hosts.contains(host_of(server)),
            Self::Everything => true,
        }
    }
}

pub struct Carriers {
    stream: Option<Endpoint>,
    relay: Option<Url>,
    web: Arc<dyn Web>,
    /// `None` until the first attempt to find out has ended.
    carried: watch::Sender<Option<Arc<Carried>>>,
}

impl Carriers {
    pub fn new(stream: Option<Endpoint>, relay: Option<Url>, web: Arc<dyn Web>) -> Self {
        Self { stream, relay, web, carried: watch::Sender::new(None) }
    }

    pub fn now(&self) -> Arc<Carried> {
        self.carried.borrow().clone().unwrap_or_else(|| Carried::Unknown.into())
    }

    /// Likewise, but gives the first attempt a moment to end.
    pub async fn soon(&self) -> Arc<Carried> {
        let _ = timeout(PATIENCE, self.carried.subscribe().wait_for(Option::is_some)).await;
        self.now()
    }

    pub fn host(&self, url: &Url) -> Host {
        Host::new(url.clone(), self.web.clone())
    }

    /// Asks until it is told, and a relay again at this interval, since it may ban a host.
    pub async fn run(self: Arc<Self>, interval: Duration) -> Result<()> {
        let mut pause = RETRY;
        loop {
            match self.ask().await {
                Ok(carried) => {
                    let may_change = matches!(carried, Carried::Hosts(_));
                    if *self.now() != carried {
                        self.carried.send_replace(Some(carried.into()));
                    }
                    if !may_change {
                        return std::future::pending().await;
                    }
                    pause = interval;
                }
                Err(error) => {
                    if self.carried.borrow().is_none() {
                        tracing::warn!(
                            "could not learn which servers the stream carries; trying again: {error:#}"
                        );
                        self.carried.send_replace(Some(Carried::Unknown.into()));
                    }
                    pause = interval.min(pause * 2);
                }
            }
            tokio::time::sleep(pause).await;
        }
    }

    async fn ask(&self) -> Result<Carried> {
        let Some(stream) = &self.stream else { return Ok(Carried::Nothing) };
        if stream.protocol == Protocol::Firehose {
            let host = self.host(&stream.service());
            let described =
                host.json::<Value>(host.url("xrpc/com.atproto.server.describeServer", &[]));
            if unless_absent(described.await)?
                .is_some_and(|server| server["availableUserDomains"].is_array())
            {
                return Ok(Carried::Pds(stream.service()));
            }
            // A relay knows best what its own stream carries.
            if let Some(hosts) = unless_absent(carried_by(&host).await)? {
                return Ok(hosts);
            }
        }
        match &self.relay {
            Some(relay) => carried_by(&self.host(relay)).await,
            None => Ok(Carried::Everything),
        }
    }
}

async fn carried_by(relay: &Host) -> Result<Carried> {
    Ok(Carried::Hosts(relay.servers().await?.into_iter().map(|server| server.hostname).collect()))
}

/// `None` if the host says that it has no such call. Any other failure shows nothing.
fn unless_absent<T>(outcome: Result<T>) -> Result<Option<T>> {
    let is_absent =
        |refusal: &Refusal| matches!(refusal.status.as_u16(), 400 | 404 | 405 | 426 | 501);
    match outcome {
        Err(error) if error.downcast_ref().is_some_and(is_absent) => Ok(None),
        outcome => outcome.map(Some),
    }
}
