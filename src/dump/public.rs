//! What a store holds that anyone may know.

use std::sync::Arc;

use foldhash::HashSet;
use futures_util::{Stream, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::{
    coverage::{Caveats, has_the_network, lacks, survey},
    format::json::{self, Spelt},
    graph::{Account, Awaiting, Did, Event, Note, Notes, Repair, Resync, Status, Sweep},
    ingest::resyncs,
    log::Recovery,
    store::{Result, Row, Table, scan_table},
};

/// Comes before the rows.
pub struct Opening {
    pub notes: Notes,
    pub is_sorted: bool,
    /// The resyncs that were under way.
    pub unfinished: Vec<(Did, Resync)>,
}

/// A line of `/v1/dump`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Line {
    Opening { notes: <Notes as Spelt>::Form, sorted: bool, unfinished: Vec<(Did, json::Resync)> },
    Events(Vec<json::Event>),
    End {},
}

impl Opening {
    /// What the source lacks. To be behind is no lack, since the cursors say how far it had got.
    pub fn caveats(&self) -> Caveats {
        let notes = &self.notes;
        let mut lacks = lacks(notes, None, survey(notes).is_some_and(|survey| !survey.is_done));
        lacks.set(Caveats::PARTIAL, notes.contains_key(Note::SKIPPED) && !has_the_network(notes));
        lacks
    }

    /// The accounts whose rows are given in full, tombstones and all.
    pub fn in_full(&self) -> HashSet<Did> {
        self.unfinished.iter().map(|(did, _)| did.clone()).collect()
    }
}

/// The pages end with an error unless they are whole.
pub async fn public_graph(
    recovery: Arc<Recovery>,
) -> Result<(Opening, impl Stream<Item = Result<Vec<Event>>>)> {
    let ((opened, opening), (pages, mut received)) =
        (tokio::sync::oneshot::channel(), mpsc::channel(2));
    let reading =
        tokio::spawn(
            async move { read(&recovery, |opening| drop(opened.send(opening)), &pages).await },
        );
    let outcome = async { reading.await.expect("the scan of a dump panicked") };
    let Ok(opening) = opening.await else {
        return Err(outcome.await.expect_err("it opens or fails"));
    };
    let pages = futures_util::StreamExt::map(
        stream::poll_fn(move |context| received.poll_recv(context)),
        Ok,
    );
    Ok((
        opening,
        futures_util::StreamExt::chain(pages, stream::once(outcome).map_ok(|()| Vec::new())),
    ))
}

async fn read(
    recovery: &Recovery,
    open: impl FnOnce(Opening),
    pages: &mpsc::Sender<Vec<Event>>,
) -> Result<()> {
    let whole = recovery.whole().await?;
    let store = &**whole.rows;
    let mut notes = store.notes().await?;
    let sweeps = Sweep::all(&notes).to_vec();
    notes.retain(|name, note| {
        Note::is_of_stream(name)
            || matches!(note, Note::Backfill(_) | Note::Survey(_) | Note::Skipped(_))
    });
    // Those of an import that was cut short are that import's to finish.
    let mut unfinished = resyncs::pending(store).await?;
    unfinished.retain(|(_, resync)| resync.repair != Repair::File);
    let opening = Opening { notes, is_sorted: store.is_sorted(), unfinished };
    let in_full = opening.in_full();
    open(opening);

    let to_event = |row| match row {
        Row::Account(did, account) => {
            let is_usual = account.status == Status::Active && account.awaiting != Awaiting::Return;
            let account = Account { held: Default::default(), ..account };
            (!is_usual || in_full.contains(&did)).then_some(Event::Account { did, account })
        }
        Row::Record(key, record) => {
            let is_wanted = key.collection.is_public()
                && (record.body.is_some() || in_full.contains(&key.author));
            (is_wanted && Sweep::voiding(&sweeps, &key, &record).is_none())
                .then_some(Event::Record { key, record })
        }
        _ => None,
    };
    for table in [Table::Accounts, Table::Records] {
        let mut scan = scan_table(store, table);
        while let Some(rows) = scan.try_next().await? {
            if pages.send(rows.into_iter().filter_map(to_event).collect()).await.is_err() {
                return Ok(());
            }
        }
    }
    // The replay may not show why these began meanwhile.
    let later = resyncs::pending(store)
        .await?
        .into_iter()
        .filter(|(did, resync)| resync.repair.is_fetch() && !in_full.contains(did));
    let later = later.map(|(did, resync)| Event::Resync {
        did,
        resync: Resync { repair: Repair::Refetch, ..resync },
    });
    let _ = pages.send(later.collect()).await;
    whole.confirm().await
}

impl Line {
    pub fn of(Opening { notes, is_sorted, unfinished }: Opening) -> Self {
        let unfinished =
            unfinished.into_iter().map(|(did, resync)| (did, resync.spell())).collect();
        Self::Opening { notes: notes.spell(), sorted: is_sorted, unfinished }
    }

    pub fn into_opening(self) -> Option<Opening> {
        let Self::Opening { notes, sorted, unfinished } = self else { return None };
        let unfinished =
            unfinished.into_iter().map(|(did, resync)| (did, Resync::from_form(resync))).collect();
        Some(Opening { notes: Notes::from_form(notes), is_sorted: sorted, unfinished })
    }
}
