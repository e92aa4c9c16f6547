//! What a consumer does to a message's events before they are stored, by what only it knows: who
//! sent them, and what came before them on the socket.

use foldhash::HashMap;

use super::{
    Endpoint, Health, Protocol,
    chains::Chains,
    wire::{self, Decoded, Envelope},
};
use crate::graph::{Did, Event, Micros, Rev, Status};

const STATUSES_REMEMBERED: usize = 100_000;

#[derive(Default)]
pub struct Intake {
    chains: Chains,
    /// Tap's number for each account's latest status on this connection.
    statuses: HashMap<Did, u64>,
    /// The revision of each repository that Tap has lately fetched and sent.
    resent: HashMap<Did, Rev>,
    /// The date of the last event on a firehose.
    clock: Micros,
}

impl Intake {
    /// `continued_from` is the time of the last event, if the new connection goes on exactly there.
    pub fn connected(&mut self, continued_from: Option<Micros>) {
        // Tap's numbers start again when it does.
        self.statuses.clear();
        self.clock = continued_from.unwrap_or_default();
        if continued_from.is_none() {
            self.chains = Chains::default();
        }
    }

    /// A firehose's times are those of each account's own host, which may be wrong. The stream's own
    /// time never goes back, and is never ahead of ours.
    fn date(&mut self, claimed: Micros, events: &mut [Event]) -> Micros {
        self.clock = self.clock.next().max(claimed.min(Micros::now()));
        for event in events {
            match event {
                Event::Record { record, .. } => record.seen = self.clock,
                Event::Status { stamp, .. } => stamp.time = stamp.time.min(self.clock),
                _ => {}
            }
        }
        self.clock
    }

    pub fn take(
        &mut self,
        endpoint: &Endpoint,
        message: &[u8],
        health: &Health,
    ) -> (Vec<Event>, Envelope) {
        let mut decoded = Decoded::default();
        let mut envelope = wire::decode(endpoint.protocol, message, &mut decoded);
        health.note_losses(&decoded);
        let mut events = decoded.events;
        if endpoint.protocol == Protocol::Firehose {
            envelope.time = envelope.time.map(|claimed| self.date(claimed, &mut events));
        }
        let broken = envelope.commit.as_ref().filter(|commit| self.chains.is_broken_by(commit));
        let mut doubted = broken.map(|commit| commit.did.clone());
        events.retain(|event| match event {
            Event::Label(label) if endpoint.foreign_labelers.contains(&label.src) => {
                health.reject("a label claims to be from an authoritative labeler on another host");
                false
            }
            Event::Status { did, stamp, .. } if stamp.number > 0 => {
                self.is_latest(did, stamp.number)
            }
            Event::Status { did, status, .. } => {
                // Jetstream may lack the records of an account that has moved, or was away during its crawl.
                if endpoint.can_fetch
                    && endpoint.protocol.is_jetstream()
                    && *status == Status::Active
                {
                    doubted = Some(did.clone());
                }
                true
            }
            _ => endpoint.has_mutes || !event.is_published_mute(),
        });
        // Tap sends a repository that it has fetched without a word of what has gone from it.
        let is_fetched =
            endpoint.can_fetch && endpoint.protocol == Protocol::Tap && envelope.dated.is_none();
        if let Some(Event::Record { key, record }) = events.first().filter(|_| is_fetched) {
            if self.resent.len() >= STATUSES_REMEMBERED {
                self.resent.clear();
            }
            if self.resent.insert(key.author.clone(), record.rev) != Some(record.rev) {
                events.insert(0, Event::MaybeWhole { did: key.author.clone(), rev: record.rev });
            }
        }
        events.extend(doubted.map(|did| Event::Doubt { did }));
        if endpoint.can_fetch {
            events.extend(envelope.identity.clone().map(|did| Event::Identity { did }));
        }
        (events, envelope)
    }

    fn is_latest(&mut self, did: &Did, number: u64) -> bool {
        if self.statuses.len() >= STATUSES_REMEMBERED {
            self.statuses.clear();
        }
        let latest = self.statuses.entry(did.clone()).or_default();
        *latest = number.max(*latest);
        *latest == number
    }
}
