//! The network's servers as a relay knows them, and the accounts that each says it has.

use anyhow::{Result, ensure};
use serde::{Deserialize, de::DeserializeOwned};

use super::{Host, Trouble, Turn};
use crate::graph::{Did, Micros, Rev};

/// Far more than the network has.
const MOST_SERVERS: usize = 100_000;
/// Of a thousand accounts each.
const MOST_PAGES: usize = 5000;
const MOST_WAITS: usize = 5;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Server {
    pub hostname: String,
    pub account_count: Option<usize>,
    status: Option<String>,
}

impl Server {
    pub fn is_blueskys(&self) -> bool {
        self.hostname == "bsky.social" || self.hostname.ends_with(".bsky.network")
    }
}

#[derive(Deserialize)]
struct Servers {
    cursor: Option<String>,
    hosts: Vec<Server>,
}

#[derive(Deserialize)]
pub struct Listed {
    pub did: Did,
    pub active: Option<bool>,
    pub rev: Option<String>,
}

#[derive(Deserialize)]
pub struct Accounts {
    /// Where the next page begins, if there is one.
    pub cursor: Option<String>,
    pub repos: Vec<Listed>,
}

impl Host {
    async fn page<T: DeserializeOwned>(&self, method: &str, cursor: Option<&str>) -> Result<T> {
        let parameters = Vec::from_iter(
            [("limit", "1000")].into_iter().chain(cursor.map(|cursor| ("cursor", cursor))),
        );
        let url = self.url(&format!("xrpc/com.atproto.sync.{method}"), &parameters);
        for _ in 0..MOST_WAITS {
            match (self.json(url.clone()).await, self.pace.turn(false)) {
                (Err(error), Turn::At(turn)) if Trouble::of(&error) == Trouble::RateLimited => {
                    tokio::time::sleep_until(turn).await
                }
                (outcome, _) => return outcome,
            }
        }
        self.json(url).await
    }

    /// Of a relay: the servers that are not banned, in order of name.
    pub async fn servers(&self) -> Result<Vec<Server>> {
        let (mut servers, mut cursor) = (Vec::new(), None);
        loop {
            let mut page: Servers = self.page("listHosts", cursor.as_deref()).await?;
            cursor = page.cursor.filter(|cursor| !cursor.is_empty() && !page.hosts.is_empty());
            servers.append(&mut page.hosts);
            ensure!(servers.len() <= MOST_SERVERS, Trouble::TooLarge);
            if cursor.is_none() {
                break;
            }
        }
        servers.retain(|server| {
            server.hostname.len() < 256 && server.status.as_deref() != Some("banned")
        });
        servers.sort_by(|a, b| a.hostname.cmp(&b.hostname));
        Ok(servers)
    }

    /// Of a PDS: the accounts that may have committed since this time, by its own clock.
    pub async fn accounts_changed_since(&self, time: Micros) -> Result<Vec<Did>> {
        /// Some servers count revisions from 1970, which then say nothing of time.
        const FIRST_YEAR: Micros = Micros(1_640_995_200_000_000);
        let (mut dids, mut cursor) = (Vec::new(), None);
        for _ in 0..MOST_PAGES {
            let page = self.accounts(cursor.as_deref()).await?;
            for listed in page.repos.into_iter().filter(|listed| listed.active != Some(false)) {
                let committed = listed.rev.as_deref().and_then(Rev::from_tid).map(Rev::time);
                if committed.is_none_or(|committed| !(FIRST_YEAR..time).contains(&committed)) {
                    dids.push(listed.did);
                }
            }
            cursor = page.cursor;
            if cursor.is_none() {
                return Ok(dids);
            }
        }
        Err(Trouble::TooLarge.into())
    }

    /// A page of the accounts that a server claims.
    pub async fn accounts(&self, cursor: Option<&str>) -> Result<Accounts> {
        let Accounts { cursor: next, repos } = self.page("listRepos", cursor).await?;
        let next = next.filter(|next| !next.is_empty() && !repos.is_empty());
        ensure!(
            next.is_none() || next.as_deref() != cursor,
            "the server's listing does not advance"
        );
        Ok(Accounts { cursor: next, repos })
    }
}
