//! Everything in a store, as the events that would rebuild it.

use std::sync::Arc;

use futures_util::{Stream, TryStreamExt, stream};
use tokio::sync::mpsc;

use crate::{
    graph::{Account, Body, Collection, Event, Record, Repair, Sweep},
    log::Recovery,
    source::file::export::{FORMAT_VERSION, Footer, Header, write_event, write_line},
    store::{Result, Row, Table, scan_table},
};

/// The export's bytes, a page at a time. After a failure it ends without its footer.
pub fn export(recovery: Arc<Recovery>) -> impl Stream<Item = Result<Vec<u8>>> {
    let (pages, mut received) = mpsc::channel(2);
    tokio::spawn(async move {
        if let Err(error) = write(&recovery, &pages).await {
            let _ = pages.send(Err(error)).await;
        }
    });
    stream::poll_fn(move |context| received.poll_recv(context))
}

async fn write(recovery: &Recovery, pages: &mpsc::Sender<Result<Vec<u8>>>) -> Result<()> {
    let whole = recovery.whole().await?;
    let store = &**whole.rows;
    // Read first, so that the cursors lead a restored store through whatever changes meanwhile;
    // written last, so that a restore which is cut short has none.
    let mut notes = store.notes().await?;
    let sweeps = Sweep::all(&notes).to_vec();
    notes.retain(|_, note| !note.is_internal());
    // Likewise, or one that ends meanwhile would leave neither itself nor its floor. Those of an
    // import that was cut short are that import's to finish.
    let mut resyncs = super::resyncs::pending(store).await?;
    resyncs.retain(|(_, resync)| resync.repair != Repair::File);
    let (mut page, mut count) = (Vec::new(), (resyncs.len() + notes.len()) as u64);
    write_line(&mut page, &Header { blocksieve_export: FORMAT_VERSION });
    // Accounts first: a floor sweeps the records that are there when it arrives.
    for table in [Table::Accounts, Table::Records, Table::Labels] {
        let mut scan = scan_table(store, table);
        while let Some(rows) = scan.try_next().await? {
            let is_void = |row: &Row| matches!(row, Row::Record(key, record) if Sweep::voiding(&sweeps, key, record).is_some());
            for event in rows.into_iter().filter(|row| !is_void(row)).filter_map(to_event) {
                write_event(&mut page, event);
                count += 1;
            }
            if pages.send(Ok(std::mem::take(&mut page))).await.is_err() {
                return Ok(());
            }
        }
    }
    for (did, resync) in resyncs {
        write_event(&mut page, Event::Resync { did, resync });
    }
    for (name, note) in notes {
        write_event(&mut page, Event::InitialNote { name, note });
    }
    whole.confirm().await?;
    write_line(&mut page, &Footer { end_of_export: count });
    let _ = pages.send(Ok(page)).await;
    Ok(())
}

fn to_event(row: Row) -> Option<Event> {
    Some(match row {
        Row::Record(key, Record { body: Some(Body::Mute { subject, scope }), .. })
            if key.collection == Collection::DirectMute =>
        {
            Event::Mute { actor: key.author, subject, scope: Some(scope) }
        }
        Row::Record(key, record) => Event::Record { key, record },
        // A restored store fetches afresh, since it cannot show that it has missed nothing.
        Row::Account(did, account) => {
            Event::Account { did, account: Account { held: Default::default(), ..account } }
        }
        Row::Label(label) => Event::Label(label),
        Row::Link(_) | Row::Resync(..) => return None,
    })
}
