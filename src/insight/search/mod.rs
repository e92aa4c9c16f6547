//! Full-text search of moderation lists' names and descriptions. The index is in memory alone: it is
//! built from the store at each start, and then follows the log.

mod index;
mod segment;
mod words;

use std::{
    sync::{Arc, RwLock},
    time::Duration,
};

use anyhow::Result;
use futures_util::TryStreamExt;
pub use index::{Found, Index};
use segment::Document;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::follower::{Follower, keep_up};
use crate::{
    blocking::blocking,
    filter,
    graph::{Body, Change, Collection, EdgeKind, ListUri, Record, RecordKey},
    log::Recovery,
    sieve::Lister,
    store::{Entry, Mark, Patience, Position, Row, Table, retry, scan_table},
};

const CATCH_UP_DEADLINE: Duration = Duration::from_secs(2);

pub struct Search {
    seed: u64,
    index: RwLock<Index>,
    /// The last entry taken in; `None` until the first build is done.
    position: watch::Sender<Option<Position>>,
}

impl Search {
    pub fn new(seed: u64) -> Self {
        Self { seed, index: RwLock::default(), position: watch::Sender::default() }
    }

    /// Whether the index reaches the reader's position soon enough.
    pub async fn caught_up(&self, lister: &Lister<'_>) -> bool {
        let (mut positions, position) = (self.position.subscribe(), lister.position());
        let reaching =
            async { positions.wait_for(|reached| *reached >= Some(position)).await.is_ok() };
        tokio::time::timeout(CATCH_UP_DEADLINE, reaching).await == Ok(true)
    }

    /// The lists that have all of the words. `None` if there is no word among them.
    pub fn find(&self, words: &str, cursor: Option<u64>, limit: usize) -> Option<Found> {
        let terms = Some(words::terms(words, true, self.seed)).filter(|terms| !terms.is_empty())?;
        Some(self.index.read().expect("never held across a panic").find(
            &terms,
            cursor.unwrap_or(0),
            limit,
        ))
    }

    fn id(&self, list: &ListUri) -> u64 {
        filter::hash(list.as_bytes(), self.seed)
    }

    pub fn document(&self, key: &RecordKey, record: Option<&Record>) -> Option<Document> {
        let Body::List { modlist: true, about: Some(about) } = record?.body.as_ref()? else {
            return None;
        };
        let (uri, text) = (
            ListUri::new(&key.author, &key.rkey),
            format!("{}\n{}", about.name, about.description),
        );
        Some(Document::new(self.id(&uri), &uri, words::terms(&text, false, self.seed)))
    }

    pub fn replace(&self, index: Index) {
        *self.index.write().expect("never held across a panic") = index;
    }

    /// `head` is the position that the gate has reached.
    pub async fn run(
        self: Arc<Self>,
        recovery: Arc<Recovery>,
        head: watch::Receiver<Position>,
    ) -> Result<()> {
        let mut indexer = Indexer { search: &self, recovery: &recovery, mark: None };
        keep_up(&mut indexer, &recovery, head, &CancellationToken::new()).await;
        Ok(())
    }

    /// False if the index should be built afresh.
    fn take_in(&self, entry: &Entry) -> bool {
        let mut index = self.index.write().expect("never held across a panic");
        for change in &entry.changes {
            if let Change::Record { key, new, .. } = change
                && key.collection == Collection::List
            {
                index.set(
                    self.id(&ListUri::new(&key.author, &key.rkey)),
                    self.document(key, new.as_ref()),
                );
            }
        }
        !index.is_worn()
    }

    /// Returns the entry to follow the log from.
    async fn build(&self, recovery: &Recovery) -> Result<Mark> {
        let whole = recovery.whole().await?;
        let store = &**whole.rows;
        let (start, mut documents) = (store.head().await?.mark, Vec::new());
        let mut pages = scan_table(store, Table::ListLinks);
        while let Some(rows) = pages.try_next().await? {
            let key_of = |row: &Row| match row {
                Row::Link(link) if link.edge.kind == EdgeKind::ModList => link.key(),
                _ => None,
            };
            let keys: Vec<_> = rows.iter().filter_map(key_of).collect();
            let records = retry(Patience::SHORT, || store.records(&keys)).await?;
            tokio::task::block_in_place(|| {
                documents.extend(
                    keys.iter()
                        .zip(&records)
                        .filter_map(|(key, record)| self.document(key, record.as_ref())),
                );
            });
        }
        whole.confirm().await?;
        self.replace(blocking(move || Index::new(documents)).await);
        Ok(start)
    }
}

struct Indexer<'a> {
    search: &'a Search,
    recovery: &'a Recovery,
    mark: Option<Mark>,
}

impl Follower for Indexer<'_> {
    const NAME: &'static str = "the list search";

    async fn step(&mut self) -> Result<bool> {
        let Self { search, recovery, mark } = self;
        let from = match mark {
            Some(from) => from,
            None => mark.insert(search.build(recovery).await?),
        };
        let head = recovery.log.store().head().await?;
        match recovery.log.replay_rows(from, &head, |entry| search.take_in(entry)).await? {
            true => _ = search.position.send_replace(Some(from.position)),
            false => *mark = None,
        }
        Ok(mark.is_none())
    }
}
