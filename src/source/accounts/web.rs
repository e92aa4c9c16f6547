//! Requests to addresses that strangers chose.

use std::{net::IpAddr, time::Duration};

use anyhow::{Result, ensure};
use async_trait::async_trait;
use reqwest::{
    Client, Request, Response,
    dns::{Addrs, Name, Resolve, Resolving},
};
use url::{Host, Origin, Url};

use super::Trouble;
use crate::source::{
    address::{is_public, unwrapped},
    http,
};

/// Sends a GET: over the network, or within a simulation.
#[async_trait]
pub trait Web: Send + Sync {
    async fn get(&self, url: Url) -> Result<Response>;
}

#[derive(Default)]
pub struct Internet {
    /// The hosts that the operator has named, which may have any address.
    named: Vec<Origin>,
    is_private_network: bool,
    /// One for public addresses, and one for private ones too. Each is made when first needed.
    clients: [tokio::sync::OnceCell<Client>; 2],
}

/// No server is on a link-local address, where clouds keep their credentials.
fn is_allowed(address: IpAddr, may_be_private: bool) -> bool {
    let is_link_local = match unwrapped(address) {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => {
            address.is_unicast_link_local() || address.segments()[..2] == [0xfd00, 0xec2]
        }
    };
    is_public(address) || may_be_private && !is_link_local
}

/// What can be told before resolving. A literal address never reaches the resolver.
fn may_call(url: &Url, may_be_private: bool) -> bool {
    let is_in_reach = match url.host() {
        Some(Host::Ipv4(address)) => is_allowed(address.into(), may_be_private),
        Some(Host::Ipv6(address)) => is_allowed(address.into(), may_be_private),
        name => name.is_some(),
    };
    is_in_reach && (url.scheme() == "https" || url.scheme() == "http" && may_be_private)
}

/// The connection is made to the very addresses that were checked, so a name cannot change in between.
struct Guard {
    may_be_private: bool,
}

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let may_be_private = self.may_be_private;
        Box::pin(async move {
            let found = Vec::from_iter(tokio::net::lookup_host((name.as_str(), 0)).await?);
            match found.iter().all(|address| is_allowed(address.ip(), may_be_private)) {
                true => Ok(Box::new(found.into_iter()) as Addrs),
                false => Err(Trouble::PrivateAddress.into()),
            }
        })
    }
}

impl Internet {
    pub fn new<'a>(named: impl IntoIterator<Item = &'a Url>, is_private_network: bool) -> Self {
        Self {
            named: named.into_iter().map(Url::origin).collect(),
            is_private_network,
            ..Self::default()
        }
    }

    async fn client(&self, may_be_private: bool) -> Result<&Client> {
        // A proxy would resolve names itself, past the guard.
        let make = async || {
            let client = http::client(true).no_proxy().dns_resolver(Guard { may_be_private });
            client.pool_max_idle_per_host(16).pool_idle_timeout(Duration::from_secs(4)).build()
        };
        Ok(self.clients[usize::from(may_be_private)].get_or_try_init(make).await?)
    }

    async fn send(&self, request: Request, may_be_private: bool) -> Result<Response> {
        ensure!(may_call(request.url(), may_be_private), Trouble::PrivateAddress);
        self.client(may_be_private).await?.execute(request).await.map_err(|error| {
            let error = anyhow::Error::from(error.without_url());
            let guarded = error.chain().find_map(|cause| cause.downcast_ref::<Trouble>()).copied();
            error.context(guarded.unwrap_or(Trouble::Dead))
        })
    }
}

#[async_trait]
impl Web for Internet {
    async fn get(&self, url: Url) -> Result<Response> {
        let is_named = |url: &Url| self.named.contains(&url.origin());
        // A stranger's redirect could name any path on one of the operator's hosts.
        let began_named = is_named(&url);
        let send = |request: Request| {
            let may_be_private = self.is_private_network || began_named && is_named(request.url());
            self.send(request, may_be_private)
        };
        let request =
            self.client(self.is_private_network || began_named).await?.get(url).build()?;
        http::follow(request, send).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stranger_may_name_only_public_https() {
        // Whether a stranger may name it, and whether it may be called on a private network.
        for (url, expected) in [
            ("https://pds.example", [true, true]),
            ("https://1.1.1.1", [true, true]),
            ("http://pds.example", [false, true]),
            ("https://127.0.0.1", [false, true]),
            ("https://0x7f.1", [false, true]),
            ("https://2130706433", [false, true]),
            ("https://pds.example@10.0.0.1", [false, true]),
            ("https://[::ffff:192.168.0.1]", [false, true]),
            ("https://169.254.169.254", [false, false]),
            ("https://[fd00:ec2::254]", [false, false]),
            ("https://[64:ff9b::808:808]", [true, true]),
            ("https://[64:ff9b::a00:1]", [false, true]),
            ("https://[64:ff9b::a9fe:a9fe]", [false, false]),
            ("file:///etc/passwd", [false, false]),
            ("ftp://pds.example", [false, false]),
        ] {
            assert_eq!(
                [false, true].map(|private| may_call(&url.parse().unwrap(), private)),
                expected,
                "{url}"
            );
        }
    }
}
