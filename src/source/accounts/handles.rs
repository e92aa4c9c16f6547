//! Handles to DIDs and back. A handle counts only if its domain names the DID and the DID's document
//! names it, since either alone can be claimed by anyone.

use std::{
    sync::{Arc, Mutex},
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

use super::{Directory, Host, Internet, Pace, Place};
use crate::graph::{Did, is_handle};

const LIFE: Duration = Duration::from_secs(3600);
const FAILURE_LIFE: Duration = Duration::from_secs(30);
const MOST_REMEMBERED: usize = 100_000;
const AT_ONCE: usize = 32;
const DEADLINE: Duration = Duration::from_secs(5);
const MOST_PRIVATE_SERVERS: usize = 16;
/// No public name ends in these.
const RESERVED: [&str; 9] =
    ["alt", "arpa", "example", "internal", "invalid", "local", "localhost", "onion", "test"];

/// A name and a DID that agree.
type Known = Option<(Did, Arc<str>)>;

pub struct Handles {
    directory: Directory,
    /// Whether a handle's own domain may be asked. A private network's names never leave it.
    is_public: bool,
    /// A private network's servers, which answer for its handles in place of the DNS.
    private_servers: Mutex<Vec<Url>>,
    web: Arc<Internet>,
    directory_pace: Arc<Pace>,
    dns: OnceCell<Option<TokioResolver>>,
    /// By DID and by handle, each with its expiry.
    remembered: Mutex<IndexMap<String, (Known, Instant)>>,
    turns: Semaphore,
}

impl Handles {
    /// `private_stream` is the stream's host, if that is private.
    pub fn new(directory: Directory, is_public: bool, private_stream: Option<Url>) -> Self {
        let private_directory = match &directory {
            Directory::Plc { url, is_private } => is_private.then(|| url.clone()),
            Directory::OneHost(_) => None,
        };
        let private_servers =
            Mutex::new(private_stream.into_iter().chain(private_directory).collect());
        let (web, directory_pace, dns, remembered) = Default::default();
        Self {
            directory,
            is_public,
            private_servers,
            web,
            directory_pace,
            dns,
            remembered,
            turns: Semaphore::new(AT_ONCE),
        }
    }

    /// `handle` is in lower case. `None` if it is nobody's, or that cannot be shown now.
    pub async fn did_of(&self, handle: &str) -> Option<Did> {
        let finding = async {
            let did = self.named_by(handle).await?;
            Some((did.clone(), self.claimed_by(&did).await.filter(|claimed| **claimed == *handle)?))
        };
        self.remembering(handle, finding).await.map(|(did, _)| did)
    }

    pub async fn handle_of(&self, did: &Did) -> Option<Arc<str>> {
        let finding = async {
            let handle = self.claimed_by(did).await?;
            Some((self.named_by(&handle).await.filter(|named| named == did)?, handle))
        };
        self.remembering(did, finding).await.map(|(_, handle)| handle)
    }

    async fn remembering(&self, name: &str, finding: impl Future<Output = Known>) -> Known {
        let remembered = || self.remembered.lock().expect("never held across a panic");
        if let Some((known, _)) =
            remembered().get(name).filter(|(_, expires)| *expires > Instant::now())
        {
            return known.clone();
        }
        let _turn = timeout(2 * DEADLINE, self.turns.acquire()).await.ok()?;
        let known = timeout(DEADLINE, finding).await.ok().flatten();
        let expires = Instant::now() + if known.is_some() { LIFE } else { FAILURE_LIFE };
        let remembered = &mut *remembered();
        for name in known.iter().flat_map(|(did, handle)| [&**did, handle]).chain([name]) {
            if remembered.len() >= MOST_REMEMBERED {
                remembered.swap_remove_index(fastrand::usize(..MOST_REMEMBERED));
            }
            remembered.insert(name.into(), (known.clone(), expires));
        }
        known
    }

    fn host(&self, url: Url, may_be_private: bool) -> Host {
        Host { place: Place { url, may_be_private }, web: self.web.clone(), pace: Arc::default() }
    }

    /// The first handle in the account's document.
    async fn claimed_by(&self, did: &Did) -> Option<Arc<str>> {
        let Place { url, may_be_private } = self.directory.place_of(did).ok()?;
        let mut host = self.host(url, may_be_private);
        // Only what the operator named may be private, and any other host is a did:web's own.
        match may_be_private {
            true => host.pace = self.directory_pace.clone(),
            false => self.is_public.then_some(())?,
        }
        let document = self.directory.document(&host, did).await.ok()?;
        if let (Directory::Plc { is_private: true, .. }, false, Ok(Some(server))) =
            (&self.directory, self.is_public, document.server())
        {
            let servers = &mut *self.private_servers.lock().expect("never held across a panic");
            if !servers.contains(&server) && servers.len() < MOST_PRIVATE_SERVERS {
                servers.insert(0, server);
            }
        }
        let handle = document
            .names
            .as_array()?
            .iter()
            .find_map(|name| name.as_str()?.strip_prefix("at://"))?;
        is_handle(handle).then(|| handle.to_ascii_lowercase().into())
    }

    /// The DID that the handle's domain names.
    async fn named_by(&self, handle: &str) -> Option<Did> {
        let servers = self.private_servers.lock().expect("never held across a panic").clone();
        for server in servers {
            let host = self.host(server, true);
            let reply = host
                .json::<Value>(
                    host.url("xrpc/com.atproto.identity.resolveHandle", &[("handle", handle)]),
                )
                .await;
            if let Some(did) = reply.ok().and_then(|reply| reply["did"].as_str()?.parse().ok()) {
                return Some(did);
            }
        }
        (self.is_public && !RESERVED.contains(&handle.rsplit('.').next()?)).then_some(())?;
        // Where the two differ, the protocol prefers the DNS.
        match timeout(DEADLINE / 2, self.named_in_the_dns(handle)).await {
            Ok(Some(did)) => Some(did),
            _ => self.named_on_the_web(handle).await,
        }
    }

    async fn named_in_the_dns(&self, handle: &str) -> Option<Did> {
        let dns = self
            .dns
            .get_or_init(async || TokioResolver::builder_tokio().ok()?.build().ok())
            .await
            .as_ref()?;
        let found = dns.txt_lookup(format!("_atproto.{handle}.")).await.ok()?;
        let texts = found.answers().iter().map(|record| record.data.to_string());
        let mut dids =
            Vec::from_iter(texts.filter_map(|text| text.strip_prefix("did=")?.parse::<Did>().ok()));
        dids.dedup();
        dids.pop().filter(|_| dids.is_empty())
    }

    async fn named_on_the_web(&self, handle: &str) -> Option<Did> {
        let host = self.host(format!("https://{handle}").parse().ok()?, false);
        let reply = host.get(host.url(".well-known/atproto-did", &[])).await.ok()?;
        str::from_utf8(&host.body(reply).await.ok()?).ok()?.trim().parse().ok()
    }
}
