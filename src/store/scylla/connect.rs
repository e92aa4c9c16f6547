//! From a URL and credentials to a driver session.

use std::{fmt, path::PathBuf, str::FromStr, sync::Arc, time::Duration};

use rustls::pki_types::{CertificateDer, pem::PemObject};
use scylla::{
    client::{
        execution_profile::ExecutionProfile, session::Session, session_builder::SessionBuilder,
    },
    policies::load_balancing::DefaultPolicy,
    statement::{Consistency, SerialConsistency},
};

use crate::store::{Result, StoreError};

const KEEPALIVE: Duration = Duration::from_secs(5);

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

#[derive(Clone)]
pub struct ScyllaOptions {
    pub url: ScyllaUrl,
    /// User and password.
    pub credentials: Option<(String, String)>,
    pub tls: bool,
    /// Trusted in place of the system's authorities. Implies TLS.
    pub ca_file: Option<PathBuf>,
    pub datacenter: Option<String>,
    /// For one query.
    pub timeout: Duration,
}

impl ScyllaOptions {
    pub fn new(url: ScyllaUrl) -> Self {
        let timeout = Duration::from_secs(2);
        Self { url, credentials: None, tls: false, ca_file: None, datacenter: None, timeout }
    }

    /// Connects, and names the datacenter that all queries go to.
    pub(super) async fn session(&self) -> Result<(Session, String)> {
        let mut routing = DefaultPolicy::builder().permit_dc_failover(false);
        if let Some(datacenter) = &self.datacenter {
            routing = routing.prefer_datacenter(datacenter.clone());
        }
        let profile = ExecutionProfile::builder()
            .consistency(Consistency::LocalQuorum)
            .serial_consistency(Some(SerialConsistency::LocalSerial))
            .request_timeout(Some(self.timeout))
            .load_balancing_policy(routing.build());
        let mut builder = SessionBuilder::new()
            .known_nodes(&self.url.nodes)
            .keyspaces_to_fetch([&self.url.keyspace])
            .keepalive_interval(KEEPALIVE)
            .keepalive_timeout(KEEPALIVE)
            .default_execution_profile_handle(profile.build().into_handle());
        if let Some((user, password)) = &self.credentials {
            builder = builder.user(user, password);
        }
        if self.tls || self.ca_file.is_some() {
            builder = builder.tls_context(Some(Arc::new(self.tls_config()?)));
        }
        let session = builder.build().await.map_err(|error| {
            StoreError::Unavailable(format!(
                "could not connect to {}: {error}; check that it is up, and the --store flags",
                self.url
            ))
        })?;
        let datacenter = self.pick_datacenter(&session)?;
        Ok((session, datacenter))
    }

    /// Conditional writes agree only within a datacenter, so the choice must not be left to chance.
    fn pick_datacenter(&self, session: &Session) -> Result<String> {
        let cluster = session.get_cluster_state();
        let mut names: Vec<_> =
            cluster.get_nodes_info().iter().filter_map(|node| node.datacenter.clone()).collect();
        names.sort();
        names.dedup();
        match (&self.datacenter, &names[..]) {
            (Some(named), _) if names.contains(named) => Ok(named.clone()),
            (None, [only]) => Ok(only.clone()),
            _ => Err(StoreError::Unusable(format!(
                "set --store-datacenter to one of {names:?}, the same on every instance"
            ))),
        }
    }

    fn tls_config(&self) -> Result<rustls::ClientConfig> {
        let authorities = match &self.ca_file {
            None => rustls_native_certs::load_native_certs().certs,
            Some(path) => CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(
                |error| StoreError::Unusable(format!("could not read {}: {error}", path.display())),
            )?,
        };
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(authorities);
        if roots.is_empty() {
            return Err(StoreError::Unusable(
                "no certificate authority to trust; give --store-ca a PEM file".into(),
            ));
        }
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions();
        Ok(builder.map_err(super::unavailable)?.with_root_certificates(roots).with_no_client_auth())
    }
}
