//! Turns a batch of events into net changes: reads the rows that they concern, plays the events over
//! those in order, and compares.

mod holdings;
mod load;
mod records;
mod repositories;
mod sweeps;
#[cfg(test)]
mod tests;
mod workspace;

pub use load::bears_on;
pub use workspace::Resolved;
use workspace::Workspace;

use crate::{
    graph::{Event, Rev, Sweep},
    store::{Result, Rows},
};

#[derive(Clone, Copy)]
pub struct Arrival<'a> {
    pub event: &'a Event,
    /// From a stream, as it happens, so that nothing which we heard before it is later.
    pub is_live: bool,
}

impl<'a> Arrival<'a> {
    /// From a file or an archive.
    pub fn all(events: &'a [Event]) -> Vec<Self> {
        events.iter().map(|event| Self { event, is_live: false }).collect()
    }
}

/// What keeps a batch's work from growing with what its accounts have published.
#[derive(Clone, Copy)]
pub struct Bounds<'a> {
    /// As the store has them.
    pub sweeps: &'a [Sweep],
    /// An account with more records is not read, and is left to a sweep.
    pub account_records: usize,
    /// Once this many have been read, the rest of the events are left for another batch.
    pub batch_records: usize,
    /// Whether the stream's events are left out for accounts that nobody has asked about.
    pub keeps_only_wanted: bool,
}

/// Returns also how many of the arrivals it has taken, which is at least one.
pub async fn resolve(
    store: &dyn Rows,
    arrivals: &[Arrival<'_>],
    bounds: Bounds<'_>,
) -> Result<(Resolved, usize)> {
    let (work, taken) = load::load(store, arrivals, bounds).await?;
    Ok((play(work, &arrivals[..taken]), taken))
}

/// For events that are all that is known of their accounts.
pub fn from_nothing(events: &[Event]) -> Resolved {
    let arrivals = Arrival::all(events);
    play(load::blank(&arrivals), &arrivals)
}

fn play(mut work: Workspace, arrivals: &[Arrival<'_>]) -> Resolved {
    work.drop_void_records();
    let mut dropped_at = Vec::new();
    for (at, &Arrival { event, is_live }) in arrivals.iter().enumerate() {
        let is_typed =
            matches!(event, Event::Record { record, .. } if record.rev == Rev::default());
        work.is_given_mutes |= !is_live
            && (matches!(event, Event::Mute { .. }) || is_typed && event.is_published_mute());
        match event {
            _ if is_live && work.keeps_only_wanted && !work.is_wanted(event) => {
                work.has_skipped = true
            }
            Event::Hold { did, step } => work.take_step(did, *step),
            Event::Record { key, record } => work.offer_record(key, record, is_live),
            Event::Copied { key, record } => work.offer_copy(key, record),
            Event::Spare { key, of } => work.offer_spare(key, of),
            Event::Mute { actor, subject, scope } => work.set_mute(actor, subject, *scope),
            Event::ClearMutes { actor } => work.clear_mutes(actor),
            Event::Label(label) => work.offer_label(label),
            Event::Account { did, account } => work.hear(did, account, is_live),
            Event::Resync { did, resync } => work.begin_resync(did, *resync),
            Event::Resynced { did, resync } => work.finish_resync(did, *resync),
            Event::Unserved { did, asked } => work.await_return(did, *asked),
            Event::Sweep { .. } => {}
            Event::Swept { did, cutoffs, left_many } => work.end_sweep(did, cutoffs, *left_many),
            Event::Note { name, note } => _ = work.notes.insert(name.clone(), note.clone()),
            Event::InitialNote { name, .. } if work.stored_notes.contains_key(name) => {}
            Event::InitialNote { name, note } => {
                work.notes.entry(name.clone()).or_insert_with(|| note.clone());
            }
        }
        dropped_at.resize(work.dropped.len(), at);
    }
    work.finish(dropped_at)
}
