//! Turns a batch of events into net changes: reads the rows that they concern, plays the events over
//! those in order, and compares. It reads no clock. Where two witnesses disagree it does not guess,
//! but puts the account in doubt.

mod accounts;
mod load;
mod records;
mod replacements;
#[cfg(test)]
mod tests;
mod workspace;

pub use load::bears_on;
pub use workspace::Resolved;
use workspace::Workspace;

use crate::{
    graph::{Event, Micros, Parts, Rev, Sweep},
    store::{Result, Rows},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// Events come in the order in which they happened, but for replays.
    Stream,
    /// A file, an archive or a request, which may be of any age.
    Elsewhere,
}

#[derive(Clone, Copy)]
pub struct Arrival<'a> {
    pub event: &'a Event,
    pub origin: Origin,
}

/// What kind of instance is writing.
#[derive(Clone, Copy, Default)]
pub struct Policy {
    /// Whether it can have an account in doubt fetched.
    pub can_ask: bool,
    /// Whether the stream's events are left out for accounts that nobody has asked about.
    pub keeps_only_wanted: bool,
}

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub policy: Policy,
    /// As the store has them.
    pub sweeps: &'a [Sweep],
    /// An account with more records is not read, and is left to a sweep.
    pub account_records: usize,
    /// Once this many have been read, the rest of the events are left for another batch.
    pub batch_records: usize,
    /// Dates the changes that have no date of their own.
    pub now: Micros,
}

/// Returns also how many of the arrivals it has taken, which is at least one.
pub async fn resolve(
    store: &dyn Rows,
    arrivals: &[Arrival<'_>],
    context: Context<'_>,
) -> Result<(Resolved, usize)> {
    let (work, taken) = load::load(store, arrivals, context).await?;
    Ok((play(work, &arrivals[..taken]), taken))
}

/// For events of files that are all that is known of their accounts.
pub fn from_nothing(events: &[Event], now: Micros) -> Resolved {
    let arrivals =
        Vec::from_iter(events.iter().map(|event| Arrival { event, origin: Origin::Elsewhere }));
    play(load::blank(&arrivals, now), &arrivals)
}

fn play(mut work: Workspace, arrivals: &[Arrival<'_>]) -> Resolved {
    work.drop_void_records();
    let mut dropped_at = Vec::new();
    for (at, &Arrival { event, origin }) in arrivals.iter().enumerate() {
        if origin == Origin::Stream && work.policy.keeps_only_wanted && !work.is_wanted(event) {
            work.skip(event);
            continue;
        }
        work.is_given_mutes |= origin == Origin::Elsewhere && is_operators_mute(event);
        work.take(event, origin);
        dropped_at.resize(work.dropped.len(), at);
    }
    work.finish(dropped_at)
}

/// From the API, or typed into a file and so without a revision.
fn is_operators_mute(event: &Event) -> bool {
    match event {
        Event::Mute { .. } => true,
        Event::Record { record, .. } | Event::Copied { record, .. } => {
            record.rev == Rev::default() && event.is_published_mute()
        }
        _ => false,
    }
}

impl Workspace {
    fn is_wanted(&self, event: &Event) -> bool {
        let wanted = |did: &crate::graph::Did| self.accounts[did].new.wanted;
        match event {
            Event::Record { key, .. } => wanted(&key.author).contains(Parts::of(key.collection)),
            _ => load::account_of(event).is_none_or(|did| !wanted(did).is_empty()),
        }
    }

    fn skip(&mut self, event: &Event) {
        self.has_skipped |= !matches!(event, Event::Identity { .. });
        // A commit to a part that is not held still shows that its account is active.
        if let Event::Record { key, record } = event
            && !self.account(&key.author).wanted.is_empty()
        {
            self.take_sign_of_life(&key.author, record, Origin::Stream);
        }
    }

    fn take(&mut self, event: &Event, origin: Origin) {
        match event {
            Event::Record { key, record } => self.take_commit(key, record, origin),
            Event::Copied { key, record } => self.offer(key, record, Origin::Elsewhere),
            Event::Fetched { ticket, key, record } => self.take_fetched(*ticket, key, record),
            Event::Spare { key, of } => self.take_spare(key, of),
            Event::Mute { actor, subject, scope } => self.set_mute(actor, subject, *scope),
            Event::ClearMutes { actor } => self.clear_mutes(actor),
            Event::Label(label) => self.take_label(label),

            Event::Status { did, status, stamp } => self.take_status(did, *status, *stamp, origin),
            Event::Throttled { did } => self.throttle(did),
            Event::Identity { did } => self.take_identity(did),
            Event::Doubt { did } => self.doubt(did),
            Event::InDoubt { did } => self.account(did).doubt(),
            Event::Want { did, parts, asked, is_private, sponsor } => {
                self.want(did, *parts, *asked, *is_private, *sponsor)
            }
            Event::Queue { did, epoch } => self.queue(did, *epoch),
            Event::Hurry { did } => self.hurry(did),
            Event::Forget { did, asked } => self.forget(did, *asked),

            Event::MaybeWhole { did, rev } => self.doubt_if_older(did, *rev),
            Event::Begin { did, replacement } => self.begin(did, *replacement),
            Event::End { did, replacement } => self.end(did, *replacement),
            Event::FetchEnded { did, ticket, outcome, visit } => {
                self.end_fetch(did, *ticket, *outcome, visit)
            }
            // Loading the record was enough: void ones are dropped first.
            Event::Sweep { .. } => {}
            Event::Swept { did, voids, slow_until } => self.end_sweep(did, voids, *slow_until),

            Event::Note { name, note } => _ = self.notes.insert(name.clone(), note.clone()),
            Event::InitialNote { name, .. } if self.stored_notes.contains_key(name) => {}
            Event::InitialNote { name, note } => {
                self.notes.entry(name.clone()).or_insert_with(|| note.clone());
            }
        }
    }
}
