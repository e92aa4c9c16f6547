//! Which rows a batch of events reads.

use std::sync::Arc;

use foldhash::{HashSet, fast::RandomState};
use futures_util::{StreamExt, TryStreamExt, stream};
use indexmap::{IndexMap, IndexSet};

use super::{
    Arrival, Bounds,
    workspace::{Edit, Workspace, label_key},
};
use crate::{
    graph::{
        Awaiting, Change, Collection, Did, Event, Micros, Note, Record, RecordKey, Status, Step,
    },
    store::{Result, Rows},
};

const REPOSITORIES_IN_FLIGHT: usize = 16;

fn distinct<'a, T: std::hash::Hash + Eq + Clone + 'a>(all: impl Iterator<Item = &'a T>) -> Vec<T> {
    all.collect::<IndexSet<_, RandomState>>().into_iter().cloned().collect()
}

fn keys_of(event: &Event) -> impl Iterator<Item = RecordKey> {
    let mut original = None;
    let own = match event {
        Event::Spare { key, of } => {
            original = Some(of.clone());
            Some(key.clone())
        }
        Event::Record { key, .. } | Event::Copied { key, .. } | Event::Sweep { key } => {
            Some(key.clone())
        }
        Event::Mute { actor, subject, .. } => {
            Some(RecordKey::of_direct_mute(actor.clone(), subject.clone()))
        }
        _ => None,
    };
    own.into_iter().chain(original)
}

/// The account that an event is about as a whole.
fn repository_of(event: &Event) -> Option<&Did> {
    match event {
        Event::Account { did, .. }
        | Event::Resync { did, .. }
        | Event::Resynced { did, .. }
        | Event::Hold { did, .. }
        | Event::Unserved { did, .. } => Some(did),
        _ => None,
    }
}

fn account_of(event: &Event) -> Option<&Did> {
    match event {
        Event::Record { key, .. } | Event::Copied { key, .. } | Event::Spare { key, .. } => {
            Some(&key.author)
        }
        _ => repository_of(event),
    }
}

/// Returns also how many of the arrivals have all their rows.
pub async fn load(
    store: &dyn Rows,
    arrivals: &[Arrival<'_>],
    bounds: Bounds<'_>,
) -> Result<(Workspace, usize)> {
    let events = || arrivals.iter().map(|arrival| arrival.event);
    let (dids, keys): (_, Vec<_>) =
        (distinct(events().filter_map(account_of)), events().flat_map(keys_of).collect());
    let (accounts, records) = tokio::try_join!(store.accounts(&dids), store.records(&keys))?;
    let mut work = Workspace {
        accounts: dids.into_iter().zip(accounts.into_iter().map(Edit::of)).collect(),
        records: keys.into_iter().zip(records.into_iter().map(Edit::of)).collect(),
        sweeps: Edit::of(bounds.sweeps.to_vec()),
        keeps_only_wanted: bounds.keeps_only_wanted,
        ..Workspace::default()
    };
    let taken = load_wholes(store, arrivals, bounds, &mut work).await?;

    work.keyless = find_keyless(store, &arrivals[..taken], bounds, &work).await?;

    // Any other account may gain a resync too, when it returns, but then none of its own matter.
    let awaited = events().filter_map(|event| match event {
        Event::Account { did, .. } => {
            (work.accounts[did].old.awaiting == Awaiting::Replacements).then_some(did)
        }
        Event::Record { key, .. } | Event::Copied { key, .. } => {
            work.accounts[&key.author].old.has_unread_past().then_some(&key.author)
        }
        _ => repository_of(event),
    });
    let dids = distinct(awaited);
    for (resyncs, did) in store.resyncs(&dids).await?.into_iter().zip(dids) {
        work.resyncs.insert(
            did,
            Edit::of(resyncs.into_iter().map(|resync| (resync.rev, resync)).collect()),
        );
    }
    let uris: Vec<Arc<str>> = distinct(events().filter_map(|event| match event {
        Event::Label(label) => Some(&label.uri),
        _ => None,
    }));
    let labels = store.labels_on(&uris).await?.into_iter().flatten();
    work.labels = labels.map(|label| (label_key(&label), Edit::of(Some(label)))).collect();
    if events().any(|event| matches!(event, Event::InitialNote { .. })) {
        work.stored_notes = store.notes().await?;
    }
    Ok((work, taken))
}

/// A delete names only a key. If we hold nothing under it, it may be of a record that came without one.
async fn find_keyless(
    store: &dyn Rows,
    arrivals: &[Arrival<'_>],
    bounds: Bounds<'_>,
    work: &Workspace,
) -> Result<Vec<Did>> {
    let unmatched = arrivals
        .iter()
        .filter(|arrival| arrival.is_live && !bounds.keeps_only_wanted)
        .filter_map(|arrival| match arrival.event {
            Event::Record { key, record }
                if record.body.is_none() && key.collection.is_public() =>
            {
                // A fetch leaves no such record.
                let was_fetched = work.accounts[&key.author].old.floor_time.is_some();
                (work.records[key].old.is_none() && !was_fetched).then_some(&key.author)
            }
            _ => None,
        });
    let reads = distinct(unmatched).into_iter().map(async |did: Did| {
        let records = read_whole(store, &did, &Collection::PUBLIC, bounds).await?;
        Result::Ok(
            records
                .is_none_or(|records| records.iter().any(|(key, _)| key.is_derived()))
                .then_some(did),
        )
    });
    let found: Vec<_> =
        stream::iter(Vec::from_iter(reads)).buffered(REPOSITORIES_IN_FLIGHT).try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}

/// What [`load`] finds in an empty store.
pub fn blank(arrivals: &[Arrival<'_>]) -> Workspace {
    let events = || arrivals.iter().map(|arrival| arrival.event);
    let mut work = Workspace::default();
    work.records.reserve(arrivals.len());
    for event in events() {
        account_of(event).inspect(|&did| _ = work.accounts.entry(did.clone()).or_default());
        work.records.extend(keys_of(event).map(|key| (key, Edit::default())));
    }
    work.note_wholes(events().filter_map(|event| match event {
        Event::ClearMutes { actor } => Some(actor),
        _ => repository_of(event),
    }));
    work
}

/// Reads all the records of the accounts that an event may erase from, within the bounds. Returns how
/// many of the arrivals that was done for.
async fn load_wholes(
    store: &dyn Rows,
    arrivals: &[Arrival<'_>],
    bounds: Bounds<'_>,
    work: &mut Workspace,
) -> Result<usize> {
    // Each with the first arrival that needs it.
    let mut wanted = IndexMap::<_, _, RandomState>::default();
    for (at, arrival) in arrivals.iter().enumerate() {
        let whole = match arrival.event {
            Event::ClearMutes { actor } => Some((actor, &[Collection::DirectMute][..])),
            Event::Account { did, account }
                // A status from a file may be older than a commit that we hold.
                if (arrival.is_live || account.status == Status::Active) && account.erased_before == Micros::default()
                    && account.floor <= work.accounts[did].old.floor =>
            {
                None
            }
            Event::Hold { step, .. } if !matches!(step, Step::Forget { .. }) => None,
            Event::Unserved { .. } => None,
            event => repository_of(event).map(|did| (did, &Collection::PUBLIC[..])),
        };
        whole.map(|whole| wanted.entry(whole).or_insert(at));
    }
    if wanted.is_empty() {
        return Ok(arrivals.len());
    }
    let reads: Vec<_> = wanted
        .keys()
        .map(|&(did, collections)| read_whole(store, did, collections, bounds))
        .collect();
    let (mut reads, mut room, mut taken) = (
        stream::iter(reads).buffered(REPOSITORIES_IN_FLIGHT),
        bounds.batch_records,
        arrivals.len(),
    );
    for (&(did, _), &first) in &wanted {
        if room == 0 {
            taken = first;
            break;
        }
        let Some(records) = reads.try_next().await?.flatten() else {
            work.unread.push(did.clone());
            continue;
        };
        room = room.saturating_sub(records.len());
        for (key, record) in records {
            work.records.entry(key).or_insert_with(|| Edit::of(Some(record)));
        }
    }
    work.note_wholes(wanted.keys().map(|&(did, _)| did));
    Ok(taken)
}

/// `None` if they are too many. Direct mutes come from the operator's own side, and have no limit.
async fn read_whole(
    store: &dyn Rows,
    did: &Did,
    collections: &[Collection],
    bounds: Bounds<'_>,
) -> Result<Option<Vec<(RecordKey, Record)>>> {
    let most = if collections[0].is_public() { bounds.account_records } else { usize::MAX - 1 };
    if collections[0].is_public() && bounds.sweeps.iter().any(|sweep| sweep.did == *did) {
        return Ok(None);
    }
    Ok(Some(store.records_by(did, collections, most + 1).await?)
        .filter(|records| records.len() <= most))
}

/// Tells whether another writer's change may alter what these events resolve to.
pub fn bears_on<'a>(arrivals: &[Arrival<'a>]) -> impl Fn(&Change) -> bool + 'a {
    let events = || arrivals.iter().map(|arrival| arrival.event);
    let keys: HashSet<_> = events().flat_map(keys_of).collect();
    let accounts: HashSet<_> = events().filter_map(account_of).collect();
    // Accounts, notes and subjects of which everything may be read.
    let wholes = events().filter_map(|event| match event {
        Event::ClearMutes { actor } => Some(&**actor),
        Event::Note { name, .. } | Event::InitialNote { name, .. } => Some(name),
        Event::Label(label) => Some(&label.uri),
        _ => repository_of(event).map(|did| &**did),
    });
    let wholes: HashSet<&str> = wholes.collect();
    // All sweeps share one note, which these events may rewrite.
    let may_sweep = events().any(|event| {
        repository_of(event).is_some() || matches!(event, Event::Sweep { .. } | Event::Swept { .. })
    });
    move |change| match change {
        Change::Note { note: Note::Sweeps(sweeps), .. } => {
            may_sweep || sweeps.iter().any(|sweep| accounts.contains(&sweep.did))
        }
        Change::Record { key, .. } => keys.contains(key) || wholes.contains(&*key.author),
        Change::Account { did, .. } | Change::Resync { did, .. } => accounts.contains(did),
        Change::Note { name, note } => note.is_internal() || wholes.contains(&**name),
        Change::Label(label) => wholes.contains(&*label.uri),
    }
}
