//! A queue for each server, so that a slow one holds up only its own accounts.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tokio::time::Instant;
use url::Url;

use crate::{
    graph::{Did, Micros},
    source::accounts::{Pace, Turn, name_of},
};

/// Fetches at once, on all servers together. The last quarter is for pages that are waiting.
const MOST_RUNNING: usize = 256;

/// Lower goes first: what a page waits for, and then the most recently asked.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub is_awaited: Reverse<bool>,
    pub asked: Reverse<Micros>,
}

#[derive(Default)]
struct Queue {
    waiting: BTreeMap<(Rank, Did), Arc<Url>>,
    /// The last that was named, which nearly all its accounts then share.
    place: Option<Arc<Url>>,
    running: usize,
    pace: Arc<Pace>,
}

#[derive(Default)]
pub struct Queues {
    by_server: BTreeMap<Arc<str>, Queue>,
    /// Those with accounts that are waiting.
    busy: BTreeSet<Arc<str>>,
    running: usize,
}

/// An account's turn at a server, to be handed back with [`Queues::done`].
pub struct Permit {
    pub did: Did,
    pub server: Arc<str>,
    pub place: Arc<Url>,
    pub pace: Arc<Pace>,
}

impl Queues {
    /// Returns the name of its queue.
    pub fn push(&mut self, place: &Url, rank: Rank, did: Did) -> Arc<str> {
        let name = name_of(place);
        let name = self
            .by_server
            .get_key_value(&*name)
            .map_or_else(|| name.as_str().into(), |(name, _)| name.clone());
        let queue = self.by_server.entry(name.clone()).or_default();
        let shared = queue.place.take().filter(|last| **last == *place);
        let place = queue.place.insert(shared.unwrap_or_else(|| place.clone().into()));
        queue.waiting.insert((rank, did), place.clone());
        self.busy.insert(name.clone());
        name
    }

    pub fn remove(&mut self, server: &str, rank: Rank, did: &Did) -> Option<Arc<Url>> {
        self.by_server.get_mut(server)?.waiting.remove(&(rank, did.clone()))
    }

    pub fn done(&mut self, permit: &Permit) {
        self.running -= 1;
        self.by_server.get_mut(&permit.server).expect("a queue that is running is kept").running -=
            1;
    }

    /// Those whose turn it is, and when a rate limit next ends.
    pub fn take_due(&mut self) -> (Vec<Permit>, Option<Instant>) {
        let (mut due, mut next) = (Vec::new(), None::<Instant>);
        let mut servers = Vec::from_iter(self.busy.iter().cloned());
        // One from each in turn, the least served first.
        servers.sort_by_key(|server| self.by_server[server].running);
        while !servers.is_empty() {
            servers.retain(|server| {
                let queue = self.by_server.get_mut(server).expect("a busy queue is kept");
                let Some(first) = queue.waiting.first_entry() else {
                    self.busy.remove(server);
                    return false;
                };
                let is_awaited = first.key().0.is_awaited.0;
                let room = if is_awaited { MOST_RUNNING } else { MOST_RUNNING * 3 / 4 };
                match queue.pace.turn(is_awaited) {
                    Turn::Now(width) if queue.running < width && self.running < room => {
                        let ((_, did), place) = first.remove_entry();
                        due.push(Permit {
                            did,
                            server: server.clone(),
                            place,
                            pace: queue.pace.clone(),
                        });
                        queue.running += 1;
                        self.running += 1;
                        return true;
                    }
                    Turn::At(turn) => next = Some(next.map_or(turn, |next| next.min(turn))),
                    Turn::Now(_) => {}
                }
                false
            });
        }
        (due, next)
    }

    /// Anyone can name any number of servers, so beyond the real network's the idle ones are forgotten.
    pub fn tidy(&mut self) {
        if self.by_server.len() > 10_000 {
            self.by_server.retain(|name, queue| {
                queue.running > 0 || self.busy.contains(name) || !queue.pace.is_at_rest()
            });
        }
    }
}
