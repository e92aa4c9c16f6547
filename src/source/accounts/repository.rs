//! An account's status and records, from its server. Either of `listRecords` and `getRepo` stands in
//! for the other, since each fails on some real servers.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::{TryStreamExt, future::try_join_all};
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio_util::io::StreamReader;

use super::{Host, Trouble, listing::Listing};
use crate::{
    graph::{Body, Collection, Did, Event, Micros, Parts, Record, Rev, Status},
    source::{file::repo, wire::Decoded, xrpc::Refusal},
};

/// For a collection with more, one `getRepo` is the lighter load on its server.
const PAGES_BEFORE_GET_REPO: usize = 10;
/// Twice the largest lists known.
const MOST_PAGES: usize = 20_000;
/// What an account's records may decode to. A list of a million takes 150 MB.
const MOST_DECODED_BYTES: usize = 256 << 20;
const REPO_DEADLINE: Duration = Duration::from_secs(600);
const LONG_LISTING_DEADLINE: Duration = Duration::from_secs(3600);

#[derive(Debug, thiserror::Error)]
#[error("the account's records come to over 256 MiB")]
struct OverTheLimit;

/// What a server says of an account.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reply {
    /// All its records have been sent on. They include every commit up to this revision.
    Served(Rev),
    Inactive(Status),
    NoRepository,
}

#[derive(Deserialize)]
struct RepoStatus {
    active: bool,
    status: Option<String>,
    rev: Option<String>,
}

/// One reading of one account.
pub struct Reading<'a> {
    pub host: &'a Host,
    pub did: &'a Did,
    /// Dates the records.
    pub began: Micros,
    parts: Parts,
    has_mutes: bool,
    out: mpsc::Sender<Decoded>,
    decoded_bytes: AtomicUsize,
}

impl<'a> Reading<'a> {
    /// Records go to `out` as they come, so some may have gone before a failure.
    pub fn new(host: &'a Host, did: &'a Did, parts: Parts, out: mpsc::Sender<Decoded>) -> Self {
        Self {
            host,
            did,
            began: Micros::now(),
            parts,
            has_mutes: false,
            out,
            decoded_bytes: 0.into(),
        }
    }

    /// For a private network, whose repositories hold mutes.
    pub fn with_mutes(self) -> Self {
        Self { has_mutes: true, ..self }
    }

    /// The status is asked first. So its revision is no later than any record that follows, and whatever
    /// the stream says of later revisions can simply be applied.
    pub async fn run(self) -> Result<Reply> {
        let url = self.host.url("xrpc/com.atproto.sync.getRepoStatus", &[("did", self.did)]);
        let status: RepoStatus = match self.host.json(url).await {
            Ok(status) => status,
            Err(error) => return self.without_status(error).await,
        };
        // Only a relay says the last two, and they are no fault of the account's.
        if !status.active
            && !matches!(status.status.as_deref(), Some("throttled" | "desynchronized"))
        {
            return Ok(Reply::Inactive(inactive(status.status.as_deref().unwrap_or_default())));
        }
        let rev = status.rev.as_deref().and_then(Rev::from_tid).unwrap_or_default();
        self.read_records(rev).await.map(Reply::Served)
    }

    async fn without_status(&self, error: anyhow::Error) -> Result<Reply> {
        match refusal_of(&error) {
            Some(Reply::NoRepository) => self.confirm_absence().await,
            Some(reply) => Ok(reply),
            // Some servers list an unknown account's records as empty, so only a CAR shows that it is there.
            None if lacks_the_call(&error) => match self.get_repo(Rev::default()).await {
                Ok(rev) => Ok(Reply::Served(rev)),
                Err(error) => refusal_of(&error).ok_or(error),
            },
            None => Err(error),
        }
    }

    async fn confirm_absence(&self) -> Result<Reply> {
        match Listing::new(Collection::Block, Rev::default()).next_page(self).await {
            Ok(page) if !page.events.is_empty() => {
                bail!("the server denies the repository, and lists its records")
            }
            Err(error) if !lacks_the_call(&error) => Err(error),
            _ => Ok(Reply::NoRepository),
        }
    }

    fn collections(&self) -> impl Iterator<Item = Collection> {
        self.parts.collections().chain(self.has_mutes.then_some(Collection::Mute))
    }

    async fn read_records(&self, rev: Rev) -> Result<Rev> {
        let mut listings =
            Vec::from_iter(self.collections().map(|collection| Listing::new(collection, rev)));
        // For one part, two small requests do where a repository is often megabytes.
        if !self.parts.is_all() {
            match self.list(&mut listings, PAGES_BEFORE_GET_REPO).await {
                Ok(true) => return Ok(rev),
                Ok(false) => {}
                Err(error) if may_stand_in(&error) => {
                    return self.get_repo(rev).await.map_err(|second| both(error, second));
                }
                Err(error) => return Err(error),
            }
        }
        let error = match self.get_repo(rev).await {
            Err(error) if may_stand_in(&error) => error,
            outcome => return outcome,
        };
        let listing =
            tokio::time::timeout(LONG_LISTING_DEADLINE, self.list(&mut listings, MOST_PAGES));
        match listing.await.context(Trouble::Slow)? {
            Ok(true) => Ok(rev),
            Ok(false) => bail!(Trouble::TooLarge),
            Err(second) => Err(both(second, error)),
        }
    }

    /// Goes on with each listing up to this page, and returns whether all have ended.
    async fn list(&self, listings: &mut [Listing], last_page: usize) -> Result<bool> {
        let go_on = async |listing: &mut Listing| {
            while !listing.is_done && listing.pages < last_page {
                if listing.pages >= PAGES_BEFORE_GET_REPO {
                    // A long listing outlasts a rate limit's window, so it waits here and keeps its place.
                    self.host.wait_for_turn().await;
                }
                self.send(listing.next_page(self).await?).await?;
            }
            anyhow::Ok(listing.is_done)
        };
        let mut all = Vec::new();
        for listing in listings {
            all.push(go_on(listing));
        }
        Ok(try_join_all(all).await?.into_iter().all(|is_done| is_done))
    }

    /// Returns the revision that the copy is good for. Fails if the CAR is older than `least`.
    async fn get_repo(&self, least: Rev) -> Result<Rev> {
        let url = self.host.url("xrpc/com.atproto.sync.getRepo", &[("did", self.did)]);
        let reply = self.host.get(url).await?;
        let chunks = futures_util::stream::try_unfold(reply, async |mut reply| {
            let chunk = tokio::time::timeout(super::REPLY_DEADLINE, reply.chunk()).await?;
            let chunk = chunk.map_err(|error| std::io::Error::other(error.without_url()))?;
            std::io::Result::Ok(chunk.map(|chunk| (chunk, reply)))
        });
        let reading = repo::read(StreamReader::new(Box::pin(chunks.into_stream())));
        let mut repo =
            tokio::time::timeout(REPO_DEADLINE, reading).await.context(Trouble::Slow)??;
        ensure!(repo.did == *self.did, "the server sent the repository of {}", repo.did);
        ensure!(repo.rev >= least, "the server's CAR is older than its repository");
        while let Some(mut decoded) = repo.next().await? {
            decoded.events.retain_mut(|event| {
                let Event::Record { key, record } = event else { return false };
                record.seen = self.began;
                self.collections().any(|wanted| wanted == key.collection)
            });
            self.send(decoded).await?;
        }
        // Pages that were listed first may hold what has been deleted since.
        Ok(if least == Rev::default() { repo.rev } else { least })
    }

    async fn send(&self, decoded: Decoded) -> Result<()> {
        let bytes: usize = decoded.events.iter().map(size_of_event).sum();
        if self.decoded_bytes.fetch_add(bytes, Relaxed) + bytes > MOST_DECODED_BYTES {
            return Err(anyhow!(OverTheLimit).context(Trouble::TooLarge));
        }
        self.out.send(decoded).await.map_err(|_| anyhow!("the fetch was stopped"))
    }
}

/// About what it takes to store.
pub fn size_of_event(event: &Event) -> usize {
    let Event::Record { key, record: Record { body: Some(body), .. } } = event else { return 0 };
    let body = match body {
        Body::Block { subject } => subject.len(),
        Body::List { about, .. } => about
            .as_ref()
            .map_or(0, |about| about.name.len() + about.description.len() + about.purpose.len()),
        Body::ListItem { list, subject } => list.len() + subject.len(),
        Body::ListBlock { list } => list.len(),
        Body::Mute { subject, .. } => std::sync::Arc::<str>::from(subject.clone()).len(),
    };
    key.author.len() + key.rkey.len() + body
}

/// Only the stream may say that an account is deleted, since that erases.
fn inactive(status: &str) -> Status {
    match status {
        "takendown" | "takedown" => Status::Takendown,
        "suspended" => Status::Suspended,
        _ => Status::Deactivated,
    }
}

/// The server's word on the account, if that is what its refusal is.
fn refusal_of(error: &anyhow::Error) -> Option<Reply> {
    let reply: serde_json::Value =
        serde_json::from_str(&error.downcast_ref::<Refusal>()?.body).ok()?;
    match reply["error"].as_str()? {
        "RepoNotFound" => Some(Reply::NoRepository),
        "RepoDeactivated" => Some(Reply::Inactive(Status::Deactivated)),
        "RepoSuspended" => Some(Reply::Inactive(Status::Suspended)),
        "RepoTakendown" => Some(Reply::Inactive(Status::Takendown)),
        _ => None,
    }
}

/// Whether the server is up, and will not answer this call however often it is asked.
fn lacks_the_call(error: &anyhow::Error) -> bool {
    match error.downcast_ref::<Refusal>() {
        Some(refusal) => refusal.status.is_client_error() || refusal.status == 501,
        None => Trouble::of(error) == Trouble::Malformed,
    }
}

/// Whether the other call may do better.
fn may_stand_in(error: &anyhow::Error) -> bool {
    !error.is::<OverTheLimit>()
        && !matches!(Trouble::of(error), Trouble::RateLimited | Trouble::PrivateAddress)
}

fn both(first: anyhow::Error, second: anyhow::Error) -> anyhow::Error {
    if Trouble::of(&second) == Trouble::RateLimited || second.is::<repo::TooLarge>() {
        return second;
    }
    first.context(format!("one call failed ({second:#}), and so did the other"))
}
