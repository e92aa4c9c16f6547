//! Handles to DIDs and back. A handle counts only if its domain names the DID and the DID's document
//! names it, since either alone can be claimed by anyone.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use hickory_resolver::TokioResolver;
use indexmap::IndexMap;
use serde_json::Value;
use tokio::{
    sync::{OnceCell, Semaphore},
    time::{Instant, timeout},
};
use url::Url;

use super::{Directory, Host, Pace, Web, directory::Document};
use crate::{
    graph::{Did, is_handle, is_resolvable},
    source::http::Refusal,
};

/// Only the writer hears `#identity`, so on other instances a former handle lasts this long.
const LIFE: Duration = Duration::from_secs(600);
/// Of the finding that a name is nobody's.
const ABSENCE_LIFE: Duration = Duration::from_secs(30);
const MOST_REMEMBERED: usize = 100_000;
const AT_ONCE: usize = 32;
const DEADLINE: Duration = Duration::from_secs(5);
const MOST_PRIVATE_SERVERS: usize = 16;
/// No public name ends in these.
const RESERVED: [&str; 9] =
    ["alt", "arpa", "example", "internal", "invalid", "local", "localhost", "onion", "test"];

/// Whoever could say did not answer, so the name may be anybody's.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the directory, or a server that knows the name, did not answer")]
pub struct Unanswered;

type Result<T> = std::result::Result<T, Unanswered>;

/// What is known of a name.
#[derive(Clone)]
pub enum Identity {
    Nobody,
    /// With its handle, if it has one that can be verified.
    Account(Did, Option<Arc<str>>),
}

pub struct Handles {
    directory: Directory,
    /// Whether a handle's own domain may be asked. A private network's names never leave it.
    is_public: bool,
    /// The operator's private hosts, which answer for handles in place of the DNS.
    named_servers: Vec<Url>,
    /// Those that a private network's documents have named, the first met first.
    met_servers: Mutex<Vec<Url>>,
    web: Arc<dyn Web>,
    directory_pace: Arc<Pace>,
    dns: OnceCell<Option<TokioResolver>>,
    /// By DID and by handle, each with its expiry.
    remembered: Mutex<IndexMap<String, (Identity, Instant)>>,
    turns: Semaphore,
}

/// `None` if a host says that there is no such thing.
fn found<T>(outcome: anyhow::Result<T>) -> Result<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|refusal: &Refusal| refusal.status.is_client_error()) =>
        {
            Ok(None)
        }
        Err(_) => Err(Unanswered),
    }
}

impl Handles {
    pub fn new(
        directory: Directory,
        web: Arc<dyn Web>,
        is_public: bool,
        named_servers: Vec<Url>,
    ) -> Self {
        Self {
            directory,
            is_public,
            named_servers,
            met_servers: Mutex::default(),
            web,
            directory_pace: Arc::default(),
            dns: OnceCell::new(),
            remembered: Mutex::default(),
            turns: Semaphore::new(AT_ONCE),
        }
    }

    /// `handle` is in lower case. `None` if it is nobody's.
    pub async fn did_of(&self, handle: &str) -> Result<Option<Did>> {
        let finding = async {
            let Some(did) = self.named_by(handle).await? else { return Ok(Identity::Nobody) };
            Ok(match self.document(&did).await?.and_then(|document| document.handle()) {
                Some(claimed) if *claimed == *handle => Identity::Account(did, Some(claimed)),
                _ => Identity::Nobody,
            })
        };
        Ok(match self.remembering(handle, finding).await? {
            Identity::Account(did, _) => Some(did),
            Identity::Nobody => None,
        })
    }

    pub async fn identity_of(&self, did: &Did) -> Result<Identity> {
        let finding = async {
            let Some(document) = self.document(did).await? else { return Ok(Identity::Nobody) };
            let mut handle = document.handle();
            if let Some(claimed) = &handle
                && self.named_by(claimed).await.ok().flatten().as_ref() != Some(did)
            {
                handle = None;
            }
            Ok(Identity::Account(did.clone(), handle))
        };
        self.remembering(did, finding).await
    }

    /// Whether the account has a document.
    pub async fn exists(&self, did: &Did) -> Result<bool> {
        if let Some(Identity::Account(..)) = self.recall(did) {
            return Ok(true);
        }
        let _turn = self.turns.acquire().await;
        Ok(self.document(did).await?.is_some())
    }

    /// Call when an account's document may have changed.
    pub fn forget(&self, did: &str) {
        let mut remembered = self.remembered();
        if let Some((Identity::Account(_, Some(handle)), _)) = remembered.swap_remove(did) {
            remembered.swap_remove(&*handle);
        }
    }

    fn remembered(&self) -> MutexGuard<'_, IndexMap<String, (Identity, Instant)>> {
        self.remembered.lock().expect("never held across a panic")
    }

    fn recall(&self, name: &str) -> Option<Identity> {
        let remembered = self.remembered();
        let (identity, expires) = remembered.get(name)?;
        // A handle is forgotten by way of its DID, so it must not outlive that.
        let is_whole = match identity {
            Identity::Account(did, _) => remembered.contains_key(&**did),
            Identity::Nobody => true,
        };
        (is_whole && *expires > Instant::now()).then(|| identity.clone())
    }

    async fn remembering(
        &self,
        name: &str,
        finding: impl Future<Output = Result<Identity>>,
    ) -> Result<Identity> {
        if let Some(identity) = self.recall(name) {
            return Ok(identity);
        }
        let _turn = timeout(2 * DEADLINE, self.turns.acquire()).await.map_err(|_| Unanswered)?;
        let identity = timeout(DEADLINE, finding).await.map_err(|_| Unanswered)??;
        let (names, life) = match &identity {
            Identity::Account(did, Some(handle)) => {
                self.forget(did);
                (vec![&**did, handle], LIFE)
            }
            _ => (vec![name], ABSENCE_LIFE),
        };
        let mut remembered = self.remembered();
        for name in names {
            if remembered.len() >= MOST_REMEMBERED {
                remembered.swap_remove_index(fastrand::usize(..MOST_REMEMBERED));
            }
            remembered.insert(name.into(), (identity.clone(), Instant::now() + life));
        }
        drop(remembered);
        Ok(identity)
    }

    fn host(&self, url: Url) -> Host {
        Host::new(url, self.web.clone())
    }

    async fn document(&self, did: &Did) -> Result<Option<Document>> {
        let Some(url) = self.directory.place_of(did).ok().filter(|_| is_resolvable(did)) else {
            return Ok(None);
        };
        let mut host = self.host(url);
        if self.directory.is_at(&host.url) {
            host.pace = self.directory_pace.clone();
        } else if !self.is_public && host.url.host_str() != Some("localhost") {
            return Err(Unanswered);
        }
        let document = found(self.directory.document(&host, did).await)?;
        if let Some(server) = document.as_ref().and_then(|document| document.server().ok()?)
            && !self.is_public
        {
            let servers = &mut *self.met_servers.lock().expect("never held across a panic");
            if !servers.contains(&server) && servers.len() < MOST_PRIVATE_SERVERS {
                servers.push(server);
            }
        }
        Ok(document)
    }

    /// The DID that the handle's domain names.
    async fn named_by(&self, handle: &str) -> Result<Option<Did>> {
        for server in &self.named_servers {
            if let Some(did) = self.named_on(server, handle).await? {
                return Ok(Some(did));
            }
        }
        let met = self.met_servers.lock().expect("never held across a panic").clone();
        for server in met {
            // A server speaks only for its own accounts, and a later one cannot take an earlier one's handle.
            if let Some(did) = self.named_on(&server, handle).await?
                && let Some(document) = self.document(&did).await?
                && document.server().is_ok_and(|own| own.as_ref() == Some(&server))
            {
                return Ok(Some(did));
            }
        }
        if !self.is_public || RESERVED.contains(&handle.rsplit('.').next().unwrap_or_default()) {
            return Ok(None);
        }
        // Where the two differ, the protocol prefers the DNS.
        match timeout(DEADLINE / 2, self.named_in_the_dns(handle)).await.unwrap_or(Err(Unanswered))
        {
            Ok(Some(did)) => Ok(Some(did)),
            // A mistyped handle often has no web server at all.
            by_dns => self.named_on_the_web(handle).await.map_or(by_dns, |did| Ok(Some(did))),
        }
    }

    async fn named_on(&self, server: &Url, handle: &str) -> Result<Option<Did>> {
        let host = self.host(server.clone());
        let url = host.url("xrpc/com.atproto.identity.resolveHandle", &[("handle", handle)]);
        let reply = match host.json::<Value>(url).await {
            // It is not called at all.
            Err(error) if super::Trouble::of(&error) == super::Trouble::PrivateAddress => None,
            outcome => found(outcome)?,
        };
        Ok(reply.and_then(|reply| reply["did"].as_str()?.parse().ok()))
    }

    async fn named_in_the_dns(&self, handle: &str) -> Result<Option<Did>> {
        let dns =
            self.dns.get_or_init(async || TokioResolver::builder_tokio().ok()?.build().ok()).await;
        let found =
            match dns.as_ref().ok_or(Unanswered)?.txt_lookup(format!("_atproto.{handle}.")).await {
                Ok(found) => found,
                Err(error) if error.is_no_records_found() => return Ok(None),
                Err(_) => return Err(Unanswered),
            };
        let texts = found.answers().iter().map(|record| record.data.to_string());
        let mut dids =
            Vec::from_iter(texts.filter_map(|text| text.strip_prefix("did=")?.parse::<Did>().ok()));
        dids.dedup();
        Ok(dids.pop().filter(|_| dids.is_empty()))
    }

    async fn named_on_the_web(&self, handle: &str) -> Option<Did> {
        let host = self.host(format!("https://{handle}").parse().ok()?);
        let reply = host.get(host.url(".well-known/atproto-did", &[])).await.ok()?;
        str::from_utf8(&host.body(reply).await.ok()?).ok()?.trim().parse().ok()
    }
}

impl Document {
    /// The first that it claims.
    fn handle(&self) -> Option<Arc<str>> {
        let handle =
            self.names.as_array()?.iter().find_map(|name| name.as_str()?.strip_prefix("at://"))?;
        is_handle(handle).then(|| handle.to_ascii_lowercase().into())
    }
}
