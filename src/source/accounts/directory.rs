//! From a DID to the account's own server.

use anyhow::{Context, Result, bail, ensure};
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::Host;
use crate::{graph::Did, source::xrpc::Refusal};

/// Where accounts are found.
#[derive(Clone)]
pub enum Directory {
    /// A PLC directory; and for a `did:web`, the host that it names.
    Plc { url: Url, is_private_network: bool },
    /// There is none, but the stream's host has its accounts or redirects to their servers.
    OneHost(Url),
}

/// What the directory says of a DID.
pub enum Resolved {
    At(Url),
    /// A replica that is catching up says this of real accounts too.
    NotRegistered,
    Tombstone,
}

#[derive(Deserialize)]
pub(super) struct Document {
    id: String,
    #[serde(default)]
    service: Vec<Value>,
    #[cfg(feature = "server")]
    #[serde(default, rename = "alsoKnownAs")]
    pub names: Value,
}

impl Document {
    pub fn server(&self) -> Result<Option<Url>> {
        let is_pds = |service: &&Value| {
            let id = service["id"].as_str().unwrap_or_default();
            id.strip_prefix(&self.id).unwrap_or(id) == "#atproto_pds"
        };
        let Some(service) = self.service.iter().find(is_pds) else { return Ok(None) };
        let named: Url = service["serviceEndpoint"]
            .as_str()
            .context("the document's server is no URL")?
            .parse()?;
        Ok(Some(named.origin().ascii_serialization().parse()?))
    }
}

impl Directory {
    pub fn is_at(&self, url: &Url) -> bool {
        let (Self::Plc { url: own, .. } | Self::OneHost(own)) = self;
        own == url
    }

    /// Who is to be asked where the account is.
    pub fn place_of(&self, did: &Did) -> Result<Url> {
        match (self, did.strip_prefix("did:web:")) {
            (Self::Plc { is_private_network, .. }, Some(host)) => {
                ensure!(!host.contains(':'), "a did:web with a path is no account");
                // The protocol's one exception to HTTPS, for trials.
                let port = host.strip_prefix("localhost%3A").filter(|_| *is_private_network);
                let url = match port {
                    Some(port) => format!("http://localhost:{}", port.parse::<u16>()?),
                    None => format!("https://{}", host.replacen("%3A", ":", 1)),
                };
                Ok(url.parse()?)
            }
            (Self::Plc { .. }, None) if !did.starts_with("did:plc:") => {
                bail!("only did:plc and did:web are accounts")
            }
            (Self::Plc { url, .. } | Self::OneHost(url), _) => Ok(url.clone()),
        }
    }

    /// `host` is that of [`Directory::place_of`].
    pub async fn resolve(&self, host: &Host, did: &Did) -> Result<Resolved> {
        if let Self::OneHost(url) = self {
            return Ok(Resolved::At(url.clone()));
        }
        match self.document(host, did).await {
            Ok(document) => {
                Ok(Resolved::At(document.server()?.context("the document names no server")?))
            }
            Err(error) => {
                let refusal = error.downcast_ref().filter(|_| did.starts_with("did:plc:"));
                refusal.and_then(denial_of).ok_or(error)
            }
        }
    }

    pub(super) async fn document(&self, host: &Host, did: &Did) -> Result<Document> {
        let is_plc = did.starts_with("did:plc:");
        let document: Document = match self {
            Self::OneHost(_) => {
                let described = host.url("xrpc/com.atproto.repo.describeRepo", &[("repo", did)]);
                serde_json::from_value(host.json::<Value>(described).await?["didDoc"].clone())?
            }
            _ => {
                host.json(host.url(if is_plc { did } else { ".well-known/did.json" }, &[])).await?
            }
        };
        ensure!(document.id == **did, "the document is of another DID");
        Ok(document)
    }
}

/// Any web server gives a bare 404, and a mistyped `--directory` must not make everyone unblocked.
fn denial_of(Refusal { status, body, .. }: &Refusal) -> Option<Resolved> {
    let reply: Value = serde_json::from_str(body).ok()?;
    let message = reply["message"].as_str().filter(|message| message.starts_with("DID not"))?;
    match *status {
        StatusCode::NOT_FOUND if message.starts_with("DID not registered") => {
            Some(Resolved::NotRegistered)
        }
        StatusCode::NOT_FOUND if message.starts_with("DID not available") => {
            Some(Resolved::Tombstone)
        }
        StatusCode::GONE => Some(Resolved::Tombstone),
        _ => None,
    }
}
