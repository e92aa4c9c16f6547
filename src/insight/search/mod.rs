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

use crate::{
    chaos::blocking,
    filter,
    graph::{Body, Change, Collection, EdgeKind, ListUri, Record, RecordKey},
    log::{Following, Recovery},
    store::{Entry, Mark, Patience, Position, Row, Table, retry, scan_table},
};

const RETRY: Duration = Duration::from_secs(1);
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

    /// Whether the index reaches `position` soon enough.
    pub async fn caught_up(&self, position: Position) -> bool {
        let mut positions = self.position.subscribe();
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
        mut head: watch::Receiver<Position>,
    ) -> Result<()> {
        let mut mark = None;
        loop {
            head.mark_unchanged();
            match self.follow(&recovery, &mut mark).await {
                Ok(()) => head.changed().await?,
                Err(error) => {
                    if !recovery.is_loading() {
                        tracing::warn!("the list search is falling behind: {error:#}");
                    }
                    tokio::time::sleep(RETRY).await;
                }
            }
        }
    }

    async fn follow(&self, recovery: &Recovery, mark: &mut Option<Mark>) -> Result<()> {
        let log = &recovery.log;
        loop {
            let from = match *mark {
                Some(from) => from,
                None => *mark.insert(self.build(recovery).await?),
            };
            match log.follow_rows(from, &log.store().head().await?).await? {
                Following::UpToDate => {
                    self.position.send_replace(Some(from.position));
                    return Ok(());
                }
                Following::Entries(entries) => {
                    let is_worn = self.take_in(&entries);
                    *mark = entries.last().map(|last| last.mark).filter(|_| !is_worn);
                }
                Following::Lost(_) => *mark = None,
            }
        }
    }

    /// Returns whether the index should be built afresh.
    fn take_in(&self, entries: &[Entry]) -> bool {
        let mut index = self.index.write().expect("never held across a panic");
        for change in entries.iter().flat_map(|entry| &entry.changes) {
            if let Change::Record { key, new, .. } = change
                && key.collection == Collection::List
            {
                index.set(
                    self.id(&ListUri::new(&key.author, &key.rkey)),
                    self.document(key, new.as_ref()),
                );
            }
        }
        index.is_worn()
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
