//! From a URL and credentials to a driver session.

use std::{collections::HashMap, fmt, net::SocketAddr, str::FromStr, sync::Arc, time::Duration};

use async_trait::async_trait;
use scylla::{
    client::{
        execution_profile::{ExecutionProfile, ExecutionProfileHandle},
        session::Session,
        session_builder::SessionBuilder,
    },
    errors::{DbError, ExecutionError, RequestAttemptError, TranslationError},
    policies::{
        address_translator::{AddressTranslator, UntranslatedPeer},
        load_balancing::{DefaultPolicy, NodeIdentifier, SingleTargetLoadBalancingPolicy},
        speculative_execution::SimpleSpeculativeExecutionPolicy,
    },
    statement::{Consistency, SerialConsistency, Statement},
};

use super::{failed, tls::Tls};
use crate::store::{Result, StoreError};

const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(1);
const LEAST_KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(3);
/// A server that is silent for this share of the timeout has its query sent to another as well.
const SPECULATION_FRACTION: u32 = 10;

/// `scylla://HOST:PORT[,HOST:PORT]/KEYSPACE`
#[derive(Clone, Debug, PartialEq)]
pub struct ScyllaUrl {
    nodes: Vec<String>,
    /// Safe to write into a statement: only lower-case letters, digits and underscores.
    pub(super) keyspace: String,
}

impl FromStr for ScyllaUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        const SHAPE: &str = "expected scylla://HOST:PORT[,HOST:PORT]/KEYSPACE";
        let rest = text.strip_prefix("scylla://").ok_or(SHAPE)?;
        let (nodes, keyspace) = rest.split_once('/').ok_or(SHAPE)?;
        if nodes.contains('@') {
            return Err("give credentials with --store-user and --store-password, not in the URL");
        }
        if nodes.split(',').any(str::is_empty) {
            return Err(SHAPE);
        }
        let is_name = keyspace.len() <= 48
            && keyspace.starts_with(|first: char| first.is_ascii_alphabetic())
            && keyspace.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_name {
            return Err("a keyspace is a letter and then up to 47 letters, digits or underscores");
        }
        Ok(Self {
            nodes: nodes.split(',').map(Into::into).collect(),
            keyspace: keyspace.to_lowercase(),
        })
    }
}

impl fmt::Display for ScyllaUrl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "scylla://{}/{}", self.nodes.join(","), self.keyspace)
    }
}

/// How to reach ScyllaDB. The fields are as the `--store-*` flags of `blocksieve serve`.
#[derive(Clone)]
pub struct ScyllaOptions {
    pub(crate) url: ScyllaUrl,
    /// User and password.
    pub credentials: Option<(String, String)>,
    pub tls: Option<Tls>,
    pub datacenter: Option<String>,
    /// Where to reach the servers that announce addresses which cannot be reached.
    pub addresses: HashMap<SocketAddr, SocketAddr>,
    /// For one query.
    pub timeout: Duration,
}

/// A driver session, all of whose queries go to one datacenter.
pub(super) struct Cluster {
    pub session: Session,
    pub datacenter: String,
    /// For statements that must be sent to one server only.
    pub unhurried: ExecutionProfileHandle,
    /// What ScyllaDB says that it supports; `None` for Cassandra.
    pub features: Option<Vec<String>>,
}

struct Translation(HashMap<SocketAddr, SocketAddr>);

#[async_trait]
impl AddressTranslator for Translation {
    async fn translate_address(
        &self,
        peer: &UntranslatedPeer,
    ) -> std::result::Result<SocketAddr, TranslationError> {
        let announced = peer.untranslated_address();
        Ok(self.0.get(&announced).copied().unwrap_or(announced))
    }
}

impl ScyllaOptions {
    /// For `scylla://HOST:PORT[,HOST:PORT]/KEYSPACE`, with no credentials and no TLS.
    pub fn new(url: &str) -> std::result::Result<Self, crate::Error> {
        let url = url
            .parse()
            .map_err(|cause| crate::Error::new(crate::ErrorKind::InvalidInput, cause))?;
        let (credentials, tls, datacenter, addresses) = Default::default();
        Ok(Self { url, credentials, tls, datacenter, addresses, timeout: Duration::from_secs(2) })
    }
    pub(super) async fn connect(&self) -> Result<Cluster> {
        let mut profile =
            ExecutionProfile::builder().request_timeout(Some(self.timeout)).build().into_handle();
        let mut builder = SessionBuilder::new()
            .known_nodes(&self.url.nodes)
            .keyspaces_to_fetch([&self.url.keyspace])
            .keepalive_interval(KEEPALIVE_INTERVAL)
            .keepalive_timeout(self.timeout.max(LEAST_KEEPALIVE_TIMEOUT))
            .default_execution_profile_handle(profile.clone());
        if let Some((user, password)) = &self.credentials {
            builder = builder.user(user, password);
        }
        if let Some(tls) = &self.tls {
            builder = builder.tls_context(Some(Arc::new(tls.config()?)));
        }
        if !self.addresses.is_empty() {
            // NAT changes the source port, by which the other port picks a shard.
            builder = builder.disallow_shard_aware_port(true);
            builder = builder.address_translator(Arc::new(Translation(self.addresses.clone())));
        }
        let session = builder.build().await.map_err(|error| {
            let hint = match error.to_string() {
                text if text.contains("UnsupportedCertVersion") => {
                    "issue the server a version 3 certificate"
                }
                text if text.contains("not valid for name") => {
                    "give the name on its certificate as --store-tls-name"
                }
                _ => "check that it is up, and the --store flags",
            };
            StoreError::Unavailable(format!("could not connect to {}: {error}; {hint}", self.url))
        })?;

        // Always named: with no preference, the driver would also use a datacenter that joins later.
        let datacenter = self.pick_datacenter(&session).await?;
        let routing = DefaultPolicy::builder()
            .prefer_datacenter(datacenter.clone())
            .permit_dc_failover(false);
        let unhurried = ExecutionProfile::builder()
            .consistency(Consistency::LocalQuorum)
            .serial_consistency(Some(SerialConsistency::LocalSerial))
            .request_timeout(Some(self.timeout))
            .load_balancing_policy(routing.build());
        let retry_interval = self.timeout / SPECULATION_FRACTION;
        let speculation =
            Arc::new(SimpleSpeculativeExecutionPolicy { max_retry_count: 2, retry_interval });
        profile.map_to_another_profile(
            unhurried.clone().speculative_execution_policy(Some(speculation)).build(),
        );

        let features = text_of(&session, "SELECT supported_features FROM system.local").await?;
        let features = features.map(|names| names.split(',').map(Into::into).collect());
        if Option::is_none(&features) {
            require_synced_writes(&session, &datacenter).await?;
        }
        Ok(Cluster { session, datacenter, unhurried: unhurried.build().into_handle(), features })
    }

    /// Two datacenters' quorums could each fill one slot of the log, so the keyspace remembers its own.
    async fn pick_datacenter(&self, session: &Session) -> Result<String> {
        let cluster = session.get_cluster_state();
        let mut names: Vec<_> =
            cluster.get_nodes_info().iter().filter_map(|node| node.datacenter.clone()).collect();
        names.sort();
        names.dedup();
        let query = format!(
            "SELECT datacenter FROM \"{}\".identity WHERE singleton = 0",
            self.url.keyspace
        );
        let is_migrated = cluster
            .get_keyspace(&self.url.keyspace)
            .is_some_and(|known| known.tables.contains_key("identity"));
        let pinned = if is_migrated { text_of(session, query).await? } else { None };
        match (pinned, &self.datacenter, &names[..]) {
            (Some(pinned), Some(named), _) if pinned != *named => {
                Err(StoreError::Unusable(format!(
                    "this keyspace is used from the datacenter {pinned:?}, not {named:?}; to move it, see docs/operations.md"
                )))
            }
            (Some(pinned), ..) if !names.contains(&pinned) => Err(StoreError::Unusable(format!(
                "this keyspace is used from the datacenter {pinned:?}, which is not among {names:?}; to move it, see docs/operations.md"
            ))),
            (Some(pinned), ..) => Ok(pinned),
            (None, Some(named), _) if names.contains(named) => Ok(named.clone()),
            (None, None, [only]) => Ok(only.clone()),
            _ => Err(StoreError::Unusable(format!("set --store-datacenter to one of {names:?}"))),
        }
    }
}

/// By default Cassandra acknowledges a write up to ten seconds before it is on disk. ScyllaDB always
/// syncs the conditional writes that make up our log.
async fn require_synced_writes(session: &Session, datacenter: &str) -> Result<()> {
    let cluster = session.get_cluster_state();
    let local = cluster
        .get_nodes_info()
        .iter()
        .filter(|node| node.datacenter.as_deref() == Some(datacenter));
    for node in local.filter(|node| node.is_connected()) {
        let mut statement =
            Statement::new("SELECT value FROM system_views.settings WHERE name = 'commitlog_sync'");
        statement.set_load_balancing_policy(Some(SingleTargetLoadBalancingPolicy::new(
            NodeIdentifier::Node(node.clone()),
            None,
        )));
        match text_of(session, statement).await {
            Ok(Some(mode)) if mode == "periodic" => {
                return Err(StoreError::Unusable(format!(
                    "Cassandra at {} can lose acknowledged writes in a crash; set `commitlog_sync: batch` in its cassandra.yaml",
                    node.address
                )));
            }
            Err(error) => {
                tracing::warn!(%error, "could not check that {} has `commitlog_sync: batch`; grant SELECT on system_views.settings", node.address)
            }
            Ok(_) => {}
        }
    }
    Ok(())
}

/// The one value that a query finds, or `None` if there is no such row or column.
async fn text_of(session: &Session, query: impl Into<Statement>) -> Result<Option<String>> {
    let mut statement = query.into();
    statement.set_consistency(Consistency::One);
    let rows = match session.query_unpaged(statement, ()).await {
        Err(ExecutionError::LastAttemptError(RequestAttemptError::DbError(
            DbError::Invalid,
            _,
        ))) => return Ok(None),
        result => result.map_err(failed)?.into_rows_result().map_err(StoreError::damaged)?,
    };
    Ok(rows
        .maybe_first_row::<(Option<String>,)>()
        .map_err(StoreError::damaged)?
        .and_then(|row| row.0))
}
