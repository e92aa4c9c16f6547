//! Which rows a batch of events reads.

use std::sync::Arc;

use foldhash::{HashSet, fast::RandomState};
use futures_util::{StreamExt, TryStreamExt, stream};
use indexmap::{IndexMap, IndexSet};

use super::{
    Arrival, Context, Origin,
    workspace::{Edit, Workspace, label_key},
};
use crate::{
    graph::{
        Change, Collection, Did, Event, Micros, Note, Outcome, Record, RecordKey, Replacement,
        Status,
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
        Event::Record { key, .. }
        | Event::Copied { key, .. }
        | Event::Fetched { key, .. }
        | Event::Sweep { key } => Some(key.clone()),
        Event::Mute { actor, subject, .. } => {
            Some(RecordKey::of_direct_mute(actor.clone(), subject.clone()))
        }
        _ => None,
    };
    own.into_iter().chain(original)
}

/// The account whose own row an event reads.
pub fn account_of(event: &Event) -> Option<&Did> {
    match event {
        Event::Mute { .. } | Event::ClearMutes { .. } => None,
        Event::Sweep { .. } | Event::Swept { .. } => None,
        _ => event.author(),
    }
}

/// The account that an event may erase from or must look through, and in which collections.
fn whole_of(event: &Event) -> Option<(&Did, &'static [Collection])> {
    match event {
        Event::ClearMutes { actor } => Some((actor, &[Collection::DirectMute])),
        Event::Begin { replacement: Replacement::Fetch(_) | Replacement::File(_), .. }
        | Event::FetchEnded { outcome: Outcome::Failed(..), .. } => None,
        Event::Status { did, status: Status::Deleted, .. }
        | Event::MaybeWhole { did, .. }
        | Event::Begin { did, .. }
        | Event::End { did, .. }
        | Event::FetchEnded { did, .. }
        | Event::Forget { did, .. } => Some((did, &Collection::PUBLIC)),
        _ => None,
    }
}

/// Returns also how many of the arrivals have all their rows.
pub async fn load(
    store: &dyn Rows,
    arrivals: &[Arrival<'_>],
    context: Context<'_>,
) -> Result<(Workspace, usize)> {
    let events = || arrivals.iter().map(|arrival| arrival.event);
    let (dids, keys): (_, Vec<_>) =
        (distinct(events().filter_map(account_of)), events().flat_map(keys_of).collect());
    let (accounts, records) = tokio::try_join!(store.accounts(&dids), store.records(&keys))?;
    let mut work = Workspace {
        accounts: dids.into_iter().zip(accounts.into_iter().map(Edit::of)).collect(),
        records: keys.into_iter().zip(records.into_iter().map(Edit::of)).collect(),
        sweeps: Edit::of(context.sweeps.to_vec()),
        policy: context.policy,
        now: context.now,
        ..Workspace::default()
    };
    let taken = load_wholes(store, arrivals, context, &mut work).await?;

    work.keyless = find_keyless(store, &arrivals[..taken], context, &work).await?;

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
    context: Context<'_>,
    work: &Workspace,
) -> Result<Vec<Did>> {
    let unmatched = arrivals.iter().filter_map(|arrival| match arrival.event {
        Event::Record { key, record }
            if arrival.origin == Origin::Stream && record.body.is_none() =>
        {
            // A fetch leaves no such record.
            let was_fetched = work.accounts[&key.author].old.visit.server.is_some();
            let is_unmatched = key.collection.is_public() && work.records[key].old.is_none();
            (is_unmatched && !was_fetched && !context.policy.keeps_only_wanted)
                .then_some(&key.author)
        }
        _ => None,
    });
    let reads = distinct(unmatched).into_iter().map(async |did: Did| {
        let records = read_whole(store, &did, &Collection::PUBLIC, context).await?;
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
pub fn blank(arrivals: &[Arrival<'_>], now: Micros) -> Workspace {
    let events = || arrivals.iter().map(|arrival| arrival.event);
    let mut work = Workspace { now, ..Workspace::default() };
    work.records.reserve(arrivals.len());
    for event in events() {
        if let Some(did) = account_of(event) {
            work.accounts.entry(did.clone()).or_default();
        }
        work.records.extend(keys_of(event).map(|key| (key, Edit::default())));
    }
    work.note_wholes(events().filter_map(whole_of).map(|(did, _)| did));
    work
}

/// Reads all the records of the accounts that an event may erase from, within the context. Returns how
/// many of the arrivals that was done for.
async fn load_wholes(
    store: &dyn Rows,
    arrivals: &[Arrival<'_>],
    context: Context<'_>,
    work: &mut Workspace,
) -> Result<usize> {
    // Each with the first arrival that needs it.
    let mut wanted = IndexMap::<_, _, RandomState>::default();
    for (at, arrival) in arrivals.iter().enumerate() {
        if let Some(whole) = whole_of(arrival.event) {
            wanted.entry(whole).or_insert(at);
        }
    }
    if wanted.is_empty() {
        return Ok(arrivals.len());
    }
    let reads: Vec<_> = wanted
        .keys()
        .map(|&(did, collections)| read_whole(store, did, collections, context))
        .collect();
    let (mut reads, mut room, mut taken) = (
        stream::iter(reads).buffered(REPOSITORIES_IN_FLIGHT),
        context.batch_records,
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
    context: Context<'_>,
) -> Result<Option<Vec<(RecordKey, Record)>>> {
    let most = if collections[0].is_public() { context.account_records } else { usize::MAX - 1 };
    if collections[0].is_public() && context.sweeps.iter().any(|sweep| sweep.did == *did) {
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
        Event::Note { name, .. } | Event::InitialNote { name, .. } => Some(&**name),
        Event::Label(label) => Some(&label.uri),
        _ => whole_of(event).map(|(did, _)| &**did),
    });
    let wholes: HashSet<&str> = wholes.collect();
    // All sweeps share one note, which these events may rewrite.
    let may_sweep = events().any(|event| {
        whole_of(event).is_some() || matches!(event, Event::Sweep { .. } | Event::Swept { .. })
    });
    move |change| match change {
        Change::Note { note: Note::Sweeps(sweeps), .. } => {
            may_sweep || sweeps.iter().any(|sweep| accounts.contains(&sweep.did))
        }
        Change::Record { key, .. } => keys.contains(key) || wholes.contains(&*key.author),
        Change::Account { did, .. } => accounts.contains(did),
        Change::Note { name, note } => note.is_internal() || wholes.contains(&**name),
        Change::Label(label) => wholes.contains(&*label.uri),
    }
}
