//! Some parts of a repository by `listRecords`, or all of it by `getRepo`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use foldhash::HashSet;
use futures_util::{TryStreamExt, future::try_join_all};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::Semaphore;
use tokio_util::io::StreamReader;

use super::{Host, Trouble, Turn};
use crate::{
    graph::{Collection, Did, Event, Micros, Parts, Rev, split_record_uri},
    source::{
        file::repo::{self, Repo},
        repos::{Fetched, Listed, Repositories, fetch_repo, unserved},
        wire::{
            Decoded,
            record::{Operation, Payload},
        },
        xrpc::Refusal,
    },
};

/// A page has no revision. This one is below any real one, so whatever the stream says wins.
const LISTED: Rev = Rev(2);
const PAGE_RECORDS: usize = 100;
/// For a collection with more, one `getRepo` is the lighter load on its server.
const PAGES_BEFORE_GET_REPO: usize = 10;
/// Twice the largest lists known, for a server that has no `getRepo`.
const MOST_PAGES: usize = 20_000;
const REPO_DEADLINE: Duration = Duration::from_secs(600);
const LONG_LISTING_DEADLINE: Duration = Duration::from_secs(3600);
/// A repository of more than this is large.
const SMALL_REPO_BYTES: usize = 4 << 20;

/// A large account is held in memory until it is whole, so few are read at once.
static LARGE_ACCOUNTS: Semaphore = Semaphore::const_new(4);

#[derive(Deserialize)]
struct Page<'a> {
    cursor: Option<String>,
    #[serde(borrow)]
    records: Vec<Entry<'a>>,
}

#[derive(Deserialize)]
struct Entry<'a> {
    uri: String,
    #[serde(borrow)]
    value: &'a RawValue,
}

#[async_trait]
impl Repositories for Host {
    async fn status(&self, did: &Did) -> Option<Listed> {
        self.ask_status(did).await.ok()
    }

    async fn get_repo(&self, did: &Did) -> Result<Repo> {
        let reply = self.get(self.url("xrpc/com.atproto.sync.getRepo", &[("did", did)])).await?;
        let chunks = futures_util::stream::try_unfold(
            (reply, 0, None),
            async |(mut reply, read, mut leave)| {
                if read > SMALL_REPO_BYTES && leave.is_none() {
                    leave = LARGE_ACCOUNTS.acquire().await.ok();
                }
                let chunk = tokio::time::timeout(super::REPLY_DEADLINE, reply.chunk()).await?;
                let chunk = chunk.map_err(|error| std::io::Error::other(error.without_url()))?;
                std::io::Result::Ok(
                    chunk.map(|chunk| (chunk.clone(), (reply, read + chunk.len(), leave))),
                )
            },
        );
        let reading = repo::read(StreamReader::new(Box::pin(chunks.into_stream())));
        tokio::time::timeout(REPO_DEADLINE, reading).await.context(Trouble::Slow)?
    }
}

/// The records are dated by when they were `asked` for.
pub async fn list_records(host: &Host, did: &Did, parts: Parts, asked: Micros) -> Result<Fetched> {
    // Some servers list an inactive account's records, and its lists must be void all the same.
    let status = async { if parts.contains(Parts::LISTS) { host.status(did).await } else { None } };
    let (status, listed) =
        tokio::join!(status, host.list_parts(did, parts, asked, PAGES_BEFORE_GET_REPO));
    if let Some(refusal) = status.and_then(|status| status.refusal()) {
        return Ok(refusal);
    }
    match listed {
        Ok(Some(repo)) => Ok(Fetched::Whole(repo)),
        Ok(None) => fetch_large(host, did, parts, asked).await,
        // The reference says only that it could not find the repository, whatever the cause.
        Err(error) if is_refusal(&error) => match unserved(&error) {
            Some(refusal) => Ok(refusal),
            None => host
                .ask_status(did)
                .await
                .map_or_else(|denial| unserved(&denial), |status| status.refusal())
                .ok_or(error),
        },
        Err(error) => Err(error),
    }
}

fn is_refusal(error: &anyhow::Error) -> bool {
    error
        .downcast_ref()
        .is_some_and(|refusal: &Refusal| refusal.status.is_client_error() || refusal.status == 501)
}

async fn fetch_large(host: &Host, did: &Did, parts: Parts, asked: Micros) -> Result<Fetched> {
    // It has just listed records, so a refusal says that it has no such call, and nothing of the account.
    match fetch_repo(host, did, Some(&Listed::active(did)), asked).await {
        Ok(Fetched::Whole(mut repo)) => {
            repo.decoded.events.retain(|event| matches!(event, Event::Record { key, .. } if parts.contains(Parts::of(key.collection))));
            return Ok(Fetched::Whole(repo));
        }
        Err(error) if !is_refusal(&error) => return Err(error),
        _ => {}
    }
    let _leave = LARGE_ACCOUNTS.acquire().await?;
    let listing =
        tokio::time::timeout(LONG_LISTING_DEADLINE, host.list_parts(did, parts, asked, MOST_PAGES));
    listing.await.context(Trouble::Slow)??.map(Fetched::Whole).context(Trouble::TooLarge)
}

impl Host {
    async fn ask_status(&self, did: &Did) -> Result<Listed> {
        self.json(self.url("xrpc/com.atproto.sync.getRepoStatus", &[("did", did)])).await
    }

    /// `None` if a collection has more pages than that.
    async fn list_parts(
        &self,
        did: &Did,
        parts: Parts,
        asked: Micros,
        most_pages: usize,
    ) -> Result<Option<Repo>> {
        let mut decoded = Decoded::default();
        for listed in try_join_all(
            parts.collections().map(|collection| self.list(did, collection, asked, most_pages)),
        )
        .await?
        {
            let Some(mut listed) = listed else { return Ok(None) };
            decoded.events.append(&mut listed.events);
            decoded.refused.append(&mut listed.refused);
        }
        Ok(Some(Repo { did: did.clone(), rev: LISTED, decoded }))
    }

    async fn list(
        &self,
        did: &Did,
        collection: Collection,
        seen: Micros,
        most_pages: usize,
    ) -> Result<Option<Decoded>> {
        let (collection, rev) = (collection.nsid(), &LISTED.to_string());
        let (mut decoded, mut cursor, mut cursors) =
            (Decoded::default(), None::<String>, HashSet::default());
        for number in 0..most_pages {
            // A long listing outlasts a rate limit's window, so it waits here and keeps what it has.
            while number >= PAGES_BEFORE_GET_REPO
                && let Turn::At(turn) = self.pace.turn(false)
            {
                tokio::time::sleep_until(turn).await;
            }
            let mut parameters =
                vec![("repo", &**did), ("collection", collection), ("limit", "100")];
            parameters.extend(cursor.as_deref().map(|cursor| ("cursor", cursor)));
            let reply =
                self.get(self.url("xrpc/com.atproto.repo.listRecords", &parameters)).await?;
            let is_reference =
                reply.headers().get("x-powered-by").is_some_and(|name| name == "Express");
            let body = self.body(reply).await?;
            let Page { cursor: next, records } = serde_json::from_slice(&body)?;
            ensure!(
                records.len() <= PAGE_RECORDS
                    && next.as_ref().is_none_or(|next| next.len() <= 2048),
                Trouble::TooLarge
            );
            for Entry { uri, value } in &records {
                let (author, named, rkey) = split_record_uri(uri)?;
                ensure!(
                    author == *did && named == collection,
                    "the server sent a record of another account or kind"
                );
                let payload = Some(Payload::Json(value));
                decoded.add(
                    Operation {
                        author: did,
                        collection,
                        rkey: &rkey,
                        rev,
                        action: "create",
                        payload,
                        seen,
                    }
                    .event(),
                );
            }
            decoded.refused.truncate(PAGE_RECORDS);
            let Some(next) = next.filter(|next| !next.is_empty()) else { return Ok(Some(decoded)) };
            // The reference gives its last key as the cursor even of the last page, and fills every
            // other. Elsewhere a short page shows nothing.
            let ends_at_its_cursor =
                records.last().is_some_and(|last| last.uri.rsplit('/').next() == Some(&next));
            if is_reference && ends_at_its_cursor && records.len() < PAGE_RECORDS {
                return Ok(Some(decoded));
            }
            if !cursors.insert(next.clone()) {
                ensure!(records.is_empty(), "the server's listing does not advance");
                return Ok(Some(decoded));
            }
            cursor = Some(next);
        }
        Ok(None)
    }
}
