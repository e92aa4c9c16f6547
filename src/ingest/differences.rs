//! Cuts whole repositories down to what they would change. An archive dates every record by its
//! crawl, so taken as it comes it would rewrite, and log, each row of a store that was already right.

use foldhash::{HashMap, HashSet};

use super::resolve::{Arrival, Bounds, Resolved, resolve};
use crate::{
    graph::{Awaiting, Body, Change, Did, Event, Record, RecordKey, Status, Sweep},
    store::{Result, Rows},
};

/// An account with more records than this is logged as it comes.
pub const MOST_COMPARED: usize = 100_000;

/// What a change does to answers.
#[derive(PartialEq)]
enum Effect<'a> {
    Record(&'a RecordKey, Option<&'a Body>),
    Status(Status),
}

fn body(record: &Option<Record>) -> Option<&Body> {
    record.as_ref()?.body.as_ref()
}

fn effects(changes: &[Change]) -> HashMap<&Did, Vec<Effect<'_>>> {
    let mut effects = HashMap::<_, Vec<_>>::default();
    for change in changes {
        match change {
            Change::Record { key, old, new, .. } if body(old) != body(new) => {
                effects.entry(&key.author).or_default().push(Effect::Record(key, body(new)));
            }
            Change::Account { did, account } if account.status != Status::Active => {
                effects.entry(did).or_default().push(Effect::Status(account.status));
            }
            _ => {}
        }
    }
    effects
}

/// Events with the same effect as `events`, which must be all of their accounts', in order.
pub async fn differences(store: &dyn Rows, events: Vec<Event>) -> Result<Vec<Event>> {
    let notes = store.notes().await?;
    let bounds = Bounds {
        keeps_only_wanted: false,
        sweeps: Sweep::all(&notes),
        account_records: MOST_COMPARED,
        batch_records: usize::MAX,
    };
    let (Resolved { changes: wanted, unread, .. }, _) =
        resolve(store, &Arrival::all(&events), bounds).await?;
    let mut plain: Vec<_> = wanted.iter().filter_map(to_event).collect();
    plain.extend(events.iter().filter(|event| matches!(event, Event::Account { .. })).cloned());
    let got = resolve(store, &Arrival::all(&plain), bounds).await?.0.changes;

    // Where revisions fell, or a repository is awaited, only the resync itself will do.
    let (wanted_effects, got) = (effects(&wanted), effects(&got));
    let mut whole: HashSet<&Did> = wanted_effects.keys().chain(got.keys()).copied().collect();
    whole.retain(|did| {
        let of = |effects| HashMap::get(effects, did).map_or(&[][..], Vec::as_slice);
        let records =
            |effects| of(effects).iter().filter(|effect| matches!(effect, Effect::Record(..)));
        let status =
            |effects| of(effects).iter().find(|effect| matches!(effect, Effect::Status(_)));
        !records(&wanted_effects).eq(records(&got))
            || status(&got).is_some_and(|got| Some(got) != status(&wanted_effects))
    });
    whole.extend(wanted.iter().filter_map(|change| match change {
        Change::Resync { did, .. } => Some(did),
        Change::Record { key, old: Some(old), new: Some(new), .. } if new.rev < old.rev => {
            Some(&key.author)
        }
        _ => None,
    }));
    let mut dids: Vec<_> = events.iter().filter_map(Event::author).cloned().collect();
    dids.dedup();
    let accounts = store.accounts(&dids).await?;
    // A commit is all that shows some accounts to be active again.
    let unusual = dids
        .iter()
        .zip(accounts)
        .filter(|(_, held)| held.awaiting != Awaiting::Nothing || held.status != Status::Active);
    whole.extend(unusual.map(|(did, _)| did).chain(&unread));

    let is_whole = |event: &Event| event.author().is_none_or(|did| whole.contains(did));
    plain.retain(|event| !is_whole(event));
    plain.extend(events.iter().filter(|event| is_whole(event)).cloned());
    Ok(plain)
}

fn to_event(change: &Change) -> Option<Event> {
    let Change::Record { key, old, new, time, .. } = change else { return None };
    // Just above what was read, so that it loses to anything that the stream has brought since.
    let removal =
        |old: &Record| Record { rev: old.rev.next(), seen: old.seen.max(*time), body: None };
    let record = new.clone().or(old.as_ref().map(removal)).filter(|_| body(old) != body(new))?;
    Some(Event::Record { key: key.clone(), record })
}
