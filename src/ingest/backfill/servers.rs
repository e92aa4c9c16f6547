//! The hosted archive lacks many accounts of servers that are not Bluesky's own. So once it is loaded,
//! every account that those list is wanted. The fetcher then goes by the account's document, so a
//! server that lists a stranger's account is not believed about it.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use tokio::time::sleep;
use url::Url;

use crate::{
    coverage::{is_of_an_archive, survey},
    graph::{Event, Note, Survey},
    log::Mirror,
    source::{
        Health, Sink,
        accounts::{Host, Server, Trouble, Web, name_of},
    },
};

const SERVERS_AT_ONCE: usize = 32;
/// Listing waits while this many accounts have yet to be fetched.
const MOST_WANTED: u64 = 100_000;
/// For a server whose accounts the relay has not counted.
const MOST_ACCOUNTS: usize = 2_000_000;
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(6 * 3600);

pub struct Surveyor {
    pub relay: Url,
    pub is_private_network: bool,
    pub web: Arc<dyn Web>,
    pub mirror: Arc<Mirror>,
    pub sink: Arc<dyn Sink>,
    pub stream: Arc<Health>,
}

impl Surveyor {
    pub async fn run(self) -> Result<()> {
        while !is_of_an_archive(&self.mirror.notes()) {
            sleep(LOOK_INTERVAL).await;
        }
        let mut pause = FIRST_RETRY;
        loop {
            let is_done = self.round().await.unwrap_or_else(|error| {
                tracing::warn!(
                    "could not list the network's servers from {}; trying again: {error:#}",
                    name_of(&self.relay)
                );
                false
            });
            sleep(if is_done { pause } else { pause.min(Duration::from_secs(60)) }).await;
            pause = LONGEST_RETRY.min(pause * 2);
        }
    }

    /// Goes through the servers that have not been listed yet, or could not be.
    async fn round(&self) -> Result<bool> {
        let mut state = survey(&self.sink.notes().await?).cloned().unwrap_or_default();
        if state.is_done && state.unreached.is_empty() {
            return Ok(true);
        }
        let mut servers = self.host(self.relay.clone()).servers().await?;
        servers.retain(|server| !server.is_blueskys());
        state.unreached.retain(|name| servers.iter().any(|server| server.hostname == *name));
        servers.retain(|server| match state.is_done {
            true => state.unreached.contains(&server.hostname),
            false => server.hostname > state.after,
        });
        for servers in servers.chunks(SERVERS_AT_ONCE) {
            for (server, outcome) in servers
                .iter()
                .zip(join_all(servers.iter().map(|server| self.want_accounts_of(server))).await)
            {
                state.unreached.retain(|name| *name != server.hostname);
                if let Err(error) = outcome {
                    self.stream.fail_fetch(Trouble::of(&error).into(), || {
                        format!("the accounts of {}: {error:#}", server.hostname)
                    });
                    state.unreached.push(server.hostname.clone());
                }
                state.after = state.after.max(server.hostname.clone());
            }
            self.save(&state).await?;
        }
        // The second look from now is the first that surely began after our last write.
        let looks = self.stream.fetches().looks + 2;
        while let fetches = self.stream.fetches()
            && !state.is_done
            && (fetches.looks < looks || fetches.wanted > 0)
        {
            sleep(LOOK_INTERVAL).await;
        }
        self.save(&Survey { is_done: true, ..state }).await.map(|()| true)
    }

    async fn want_accounts_of(&self, server: &Server) -> Result<()> {
        let url: Url = format!(
            "{}://{}",
            if self.is_private_network { self.relay.scheme() } else { "https" },
            server.hostname
        )
        .parse()?;
        let host = self.host(name_of(&url).parse()?);
        // A server may list without end, but only what the relay knows of reaches the stream.
        let (mut cursor, mut room) = (
            None,
            server
                .account_count
                .map_or(MOST_ACCOUNTS, |count| count.saturating_mul(2).saturating_add(10_000)),
        );
        loop {
            while self.stream.fetches().wanted > MOST_WANTED {
                sleep(LOOK_INTERVAL).await;
            }
            let page = host.accounts(cursor.as_deref()).await?;
            let active = page.repos.into_iter().filter(|listed| listed.active != Some(false));
            let dids = Vec::from_iter(active.map(|listed| listed.did));
            ensure!(room > dids.len(), Trouble::TooLarge);
            room -= dids.len().max(100).min(room);
            self.sink
                .commit_all(dids.into_iter().map(|did| Event::Doubt { did }).collect())
                .await?;
            cursor = page.cursor;
            if cursor.is_none() {
                return Ok(());
            }
        }
    }

    fn host(&self, url: Url) -> Host {
        Host::new(url, self.web.clone())
    }

    async fn save(&self, state: &Survey) -> Result<()> {
        self.sink
            .commit(vec![Event::Note {
                name: Note::SURVEY.into(),
                note: Note::Survey(state.clone()),
            }])
            .await
    }
}
