//! Everything in a store, as the events that would rebuild it. Exports and dumps both come from here.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::{mpsc, oneshot};

use crate::{
    coverage::has_the_network,
    graph::{Body, Collection, Event, Notes, Parts, Record, RecordKey, Replacement, Status, Sweep},
    log::Recovery,
    source::file::export::{FORMAT_VERSION, Footer, Header, write_event, write_line},
    store::{Result, Row, Table, scan_table},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Everything,
    /// What anyone may know: no mutes, no labels, and nothing that was deleted.
    Public,
}

/// Comes before the rows.
pub struct Opening {
    /// Read first, so that the cursors lead a restored store through whatever changes meanwhile.
    pub notes: Notes,
    /// Whether accounts and records come in the order of their DIDs.
    pub is_sorted: bool,
}

/// Accounts come first, then records and labels. Last come the replacements that a stream has begun,
/// each followed by its `Copied` records so far. The pages end with an error unless they are whole.
pub async fn scan(
    recovery: Arc<Recovery>,
    extent: Extent,
) -> Result<(Opening, impl Stream<Item = Result<Vec<Event>>>)> {
    let (opened, opening) = oneshot::channel();
    let (pages, mut received) = mpsc::channel(1);
    let reading = tokio::spawn(async move { read(&recovery, extent, opened, &pages).await });
    let outcome = async { reading.await.expect("the scan of a store panicked") };
    let Ok(opening) = opening.await else {
        return Err(outcome.await.expect_err("it opens or fails"));
    };
    let pages = stream::poll_fn(move |context| received.poll_recv(context)).map(Ok);
    Ok((opening, pages.chain(stream::once(outcome).map_ok(|()| Vec::new()))))
}

async fn read(
    recovery: &Recovery,
    extent: Extent,
    opened: oneshot::Sender<Opening>,
    pages: &mpsc::Sender<Vec<Event>>,
) -> Result<()> {
    let whole = recovery.whole().await?;
    let store = &**whole.rows;
    let mut notes = store.notes().await?;
    let sweeps = Sweep::all(&notes).to_vec();
    notes.retain(|_, note| !note.is_internal());
    // A store with the whole network has every list, whoever mutes it.
    let hides_muted_lists = extent == Extent::Public && !has_the_network(&notes);
    let _ = opened.send(Opening { notes, is_sorted: store.is_sorted() });

    let is_public = extent == Extent::Public;
    let (mut replacing, mut private_owners) = (HashMap::default(), HashSet::default());
    let (mut beginnings, mut replacements) = (Vec::new(), Vec::new());
    let tables = [Table::Accounts, Table::Records, Table::Labels];
    for &table in &tables[..if is_public { 2 } else { 3 }] {
        let mut scan = scan_table(store, table);
        while let Some(rows) = scan.try_next().await? {
            let mut page = Vec::with_capacity(rows.len());
            for row in rows {
                match row {
                    Row::Account(did, account)
                        if hides_muted_lists && account.is_wanted_privately =>
                    {
                        if account.wanted.contains(Parts::BLOCKS)
                            && account.doubted.contains(Parts::BLOCKS)
                        {
                            page.push(Event::InDoubt { did: did.clone() });
                        }
                        private_owners.insert(did);
                    }
                    Row::Account(did, account) => {
                        let mut events = account.as_events(&did);
                        if is_public {
                            events.retain(|event| {
                                !matches!(event, Event::Status { status: Status::Active, .. })
                            });
                        }
                        page.append(&mut events);
                        if let Some(replacement @ Replacement::Stream(..)) = account.replacement {
                            replacing.insert(did.clone(), account.epoch);
                            beginnings.push(Event::Begin { did, replacement });
                        }
                    }
                    Row::Record(key, record) => {
                        let is_private = !key.collection.is_public()
                            || Parts::of(key.collection) == Parts::LISTS
                                && private_owners.contains(&key.author);
                        if Sweep::is_void(&sweeps, &key, &record)
                            || is_public && (is_private || record.body.is_none())
                        {
                            continue;
                        }
                        if replacing.get(&key.author) == Some(&record.epoch) && !is_private {
                            replacements
                                .push(Event::Copied { key: key.clone(), record: record.clone() });
                        }
                        page.push(record_event(key, record));
                    }
                    Row::Label(label) => page.push(Event::Label(label)),
                    Row::Link(_) => {}
                }
            }
            if pages.send(page).await.is_err() {
                return Ok(());
            }
        }
    }
    beginnings.append(&mut replacements);
    let _ = pages.send(beginnings).await;
    whole.confirm().await
}

fn record_event(key: RecordKey, record: Record) -> Event {
    match record.body {
        Some(Body::Mute { subject, scope }) if key.collection == Collection::DirectMute => {
            Event::Mute { actor: key.author, subject, scope: Some(scope) }
        }
        _ => Event::Record { key, record },
    }
}

/// The export's bytes, a page at a time. After a failure it ends without its footer.
pub async fn export(recovery: Arc<Recovery>) -> Result<impl Stream<Item = Result<Vec<u8>>>> {
    let (Opening { notes, .. }, pages) = scan(recovery, Extent::Everything).await?;
    // Last, so that a restore which is cut short has no cursors.
    let notes =
        Vec::from_iter(notes.into_iter().map(|(name, note)| Event::InitialNote { name, note }));
    let pages = pages.map_ok(Some).chain(stream::iter([Ok(Some(notes)), Ok(None)]));
    let mut header = Vec::new();
    write_line(&mut header, &Header { blocksieve_export: FORMAT_VERSION });
    let (mut count, mut has_failed) = (0, false);
    let lines = pages
        .take_while(move |page| {
            std::future::ready(!std::mem::replace(&mut has_failed, page.is_err()))
        })
        .map_ok(move |page| {
            let mut bytes = Vec::new();
            match page {
                Some(events) => {
                    count += events.len() as u64;
                    events.into_iter().for_each(|event| write_event(&mut bytes, event));
                }
                None => write_line(&mut bytes, &Footer { end_of_export: count }),
            }
            bytes
        });
    Ok(stream::iter([Ok(header)]).chain(lines))
}
