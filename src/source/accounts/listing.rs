//! One collection of an account, a page of `listRecords` at a time.

use std::hash::BuildHasher;

use anyhow::{Result, ensure};
use foldhash::HashSet;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use super::{Reading, Trouble};
use crate::{
    graph::{Collection, Rev, split_record_uri},
    source::wire::{
        Decoded,
        record::{Operation, Payload},
    },
};

const PAGE_RECORDS: usize = 100;
/// A server may end a listing with an empty page, or filter a few down to nothing.
const MOST_EMPTY_PAGES: usize = 20;
const LONGEST_CURSOR: usize = 2048;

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

#[derive(Deserialize)]
struct Typed {
    #[serde(rename = "$type")]
    _kind: IgnoredAny,
}

pub struct Listing {
    collection: Collection,
    /// A page has no revision, so its records get the account's.
    rev: String,
    cursor: Option<String>,
    /// Hashes of the cursors so far.
    passed: HashSet<u64>,
    pub pages: usize,
    empty_pages: usize,
    pub is_done: bool,
}

impl Listing {
    pub fn new(collection: Collection, rev: Rev) -> Self {
        Self {
            collection,
            rev: rev.to_string(),
            cursor: None,
            passed: HashSet::default(),
            pages: 0,
            empty_pages: 0,
            is_done: false,
        }
    }

    pub async fn next_page(&mut self, reading: &Reading<'_>) -> Result<Decoded> {
        let (host, did, collection) = (reading.host, reading.did, self.collection.nsid());
        let mut parameters = vec![("repo", &**did), ("collection", collection), ("limit", "100")];
        if let Some(cursor) = &self.cursor {
            parameters.push(("cursor", cursor));
        }
        let reply = host.get(host.url("xrpc/com.atproto.repo.listRecords", &parameters)).await?;
        let is_reference =
            reply.headers().get("x-powered-by").is_some_and(|name| name == "Express");
        let body = host.body(reply).await?;
        let Page { cursor, records } = serde_json::from_slice(&body)?;
        let cursor = cursor.filter(|cursor| !cursor.is_empty());
        ensure!(
            records.len() <= PAGE_RECORDS
                && cursor.as_ref().is_none_or(|cursor| cursor.len() <= LONGEST_CURSOR),
            Trouble::TooLarge
        );
        let mut decoded = Decoded::default();
        for Entry { uri, value } in &records {
            let (author, named, rkey) = split_record_uri(uri)?;
            ensure!(
                author == *did && named == collection,
                "the server sent a record of another account or kind"
            );
            // A bad record is skipped, as an AppView does. But this is no record: some servers wrap them.
            ensure!(
                serde_json::from_str::<Typed>(value.get()).is_ok(),
                "the server's page holds something other than records"
            );
            let operation = Operation {
                author: did,
                collection,
                rkey: &rkey,
                rev: &self.rev,
                action: "create",
                payload: Some(Payload::Json(value)),
                seen: reading.began,
            };
            decoded.add(operation.event());
        }

        self.pages += 1;
        self.empty_pages += usize::from(records.is_empty());
        ensure!(self.empty_pages <= MOST_EMPTY_PAGES, Trouble::TooLarge);
        let Some(cursor) = cursor else {
            self.is_done = true;
            return Ok(decoded);
        };
        // The reference gives its last key as the cursor even of the last page, and fills every other.
        // Elsewhere a short page shows nothing.
        let ends_at_its_cursor =
            records.last().is_some_and(|last| last.uri.rsplit('/').next() == Some(&cursor));
        self.is_done = is_reference && ends_at_its_cursor && records.len() < PAGE_RECORDS;
        if !self.passed.insert(self.passed.hasher().hash_one(&cursor)) {
            ensure!(records.is_empty(), "the server's listing does not advance");
            self.is_done = true;
        }
        self.cursor = Some(cursor);
        Ok(decoded)
    }
}
