//! Holds answers to the truth. A block that has stood since the store acknowledged it must be
//! reported, whatever has happened to the store since; the position in a reply counts for nothing.

use std::time::Duration;

use blocksieve::unstable::graph::{Flags, Micros};
use tokio::time::Instant;

use super::{
    bsync::MUTER,
    clock::true_time,
    hosts::Hosts,
    truth::{ACCOUNTS, Step, Truth},
};

/// The instances' `--max-staleness`.
pub const STALENESS: Duration = Duration::from_secs(2);

/// The default `--max-lag`, and time for an instance to hear that it has passed. Whatever the hosts
/// did that long ago must be in an answer, whether or not they have sent it.
pub const MAX_LAG: Duration = Duration::from_secs(300 + 15);

pub fn pairs() -> impl Iterator<Item = (usize, usize)> {
    (0..ACCOUNTS).flat_map(|a| (0..ACCOUNTS).map(move |b| (a, b))).filter(|(a, b)| a != b)
}

/// The last mute or unmute of a pair.
#[derive(Clone, Copy, Default)]
pub struct Mute {
    pub is_muted: bool,
    /// When it was acknowledged, and with which position. `None` while it is being written.
    pub acknowledged: Option<(Instant, u64)>,
}

/// A question about every pair.
pub struct Question {
    pub began: Instant,
    pub min_position: u64,
    pub has_mutes: bool,
}

/// What an answer says of one pair. If it is not known, only the flags that are set mean anything.
#[derive(Clone, Copy)]
pub struct Said {
    pub flags: Flags,
    pub is_known: bool,
}

pub struct Judge {
    /// Each step that the store has acknowledged, and when.
    acknowledged: Vec<(Instant, Step)>,
    /// Each step since everything last agreed, and when the hosts took it.
    taken: Vec<(Instant, Step)>,
    /// Until then the store lacks what is older than the stream.
    pub is_loaded: bool,
    /// Every record that has stood, and every owner that has been active, since everything last
    /// agreed. A yes may rest on any of them: removals are slow on purpose, and reads not atomic.
    lately: Truth,
    /// While old events are replayed, a block that is gone may come back for a moment.
    pub allows_revivals: bool,
    /// By subject; the actor is account 0.
    pub mutes: [Mute; ACCOUNTS],
    /// Pairs that were known, and so held to the truth.
    pub answers: u64,
    pub not_known: u64,
    pub wrong: Option<String>,
    /// The truth where an answer last differed from it.
    pub last_difference: String,
}

impl Judge {
    pub fn new() -> Self {
        let unmuted = Mute { is_muted: false, acknowledged: Some((Instant::now(), 0)) };
        Self {
            acknowledged: Vec::new(),
            taken: Vec::new(),
            is_loaded: false,
            lately: Truth::new(),
            allows_revivals: false,
            mutes: [unmuted; ACCOUNTS],
            answers: 0,
            not_known: 0,
            wrong: None,
            last_difference: String::new(),
        }
    }

    pub fn acknowledge(&mut self, step: Step) {
        if self.acknowledged.last().is_none_or(|last| last.1 < step) {
            self.acknowledged.push((Instant::now(), step));
        }
    }

    /// Call after every change to the truth.
    pub fn watch(&mut self, hosts: &mut Hosts) {
        self.taken.push((Instant::now(), hosts.truth.step));
        for (author, content) in hosts.truth.made.drain(..) {
            let lately = &mut self.lately.repositories[author].records;
            if lately.values().all(|known| known.0 != content) {
                lately.insert(("", lately.len() as u8), (content, 0));
            }
        }
        for (lately, now) in self.lately.repositories.iter_mut().zip(&hosts.truth.repositories) {
            if now.status.0 == "active" {
                lately.status = now.status;
            }
        }
    }

    /// Every instance agrees with the truth, and has nothing left to do.
    pub fn settle(&mut self, truth: &Truth) {
        self.acknowledged = vec![(Instant::now() - STALENESS, truth.step)];
        self.lately = truth.clone();
        self.taken.clear();
    }

    /// Notes a wrong answer, and returns whether this one is the present truth exactly.
    pub fn weigh(
        &mut self,
        Hosts { truth, untold, .. }: &Hosts,
        bsync: &[(Micros, usize, bool)],
        question: &Question,
        answer: &[Said],
    ) -> bool {
        let is_due = |since: Instant| since + STALENESS <= question.began;
        let due = self.acknowledged.iter().rfind(|(at, _)| is_due(*at)).map_or(0, |due| due.1);
        let overdue = self.taken.iter().rfind(|(at, _)| *at + MAX_LAG <= question.began);
        let (due, mut is_exact) = (due.max(overdue.map_or(0, |overdue| overdue.1)), true);
        let mut wrong =
            Vec::from_iter((!self.is_loaded).then(|| "an answer before any load".into()));
        for ((a, b), &Said { flags, is_known }) in pairs().zip(answer) {
            if is_known {
                self.answers += 1;
            } else {
                self.not_known += 1;
                is_exact = false;
                self.last_difference = format!("and the pair of {a} and {b} is not known");
            }
            let directions = [
                (a, b, [Flags::BLOCKING, Flags::BLOCKING_BY_LIST]),
                (b, a, [Flags::BLOCKED_BY, Flags::BLOCKED_BY_LIST]),
            ];
            for (from, to, ways) in directions {
                for (way, witnesses) in truth.witnesses(from, to).into_iter().enumerate() {
                    let is_reported = flags.intersects(ways[way]);
                    let how = ["directly", "by a list"][way];
                    if is_known && is_reported == witnesses.is_empty() {
                        (is_exact, self.last_difference) =
                            (false, format!("that {from} blocks {to} {how} is {}", !is_reported));
                    }
                    if is_known
                        && !is_reported
                        && witnesses.iter().any(|steps| {
                            steps.iter().all(|step| *step <= due && !untold.contains(step))
                        })
                    {
                        wrong.push(format!("a wrong no: {from} blocks {to} {how}"));
                    }
                    if is_reported
                        && !self.allows_revivals
                        && self.lately.witnesses(from, to)[way].is_empty()
                    {
                        wrong.push(format!("a wrong yes: {from} does not block {to} {how}"));
                    }
                }
            }
            if !question.has_mutes || !is_known {
                continue;
            }
            let last = bsync.iter().rfind(|(_, subject, _)| (a, b) == (MUTER, *subject));
            if a != 0 && flags.intersects(Flags::MUTED) != last.is_some_and(|last| last.2) {
                is_exact = false;
                if last.is_none_or(|last| last.0.plus(MAX_LAG) < true_time()) {
                    wrong.push(format!("a wrong mute: of {b} by {a}"));
                }
            }
            let Mute { is_muted, acknowledged } = self.mutes[b];
            let is_lost = a == 0 && flags.intersects(Flags::MUTED) != is_muted;
            is_exact &= !is_lost;
            let must_show = |(at, position)| {
                is_due(at) || at < question.began && position <= question.min_position
            };
            if is_lost && acknowledged.is_some_and(must_show) {
                wrong.push(format!("an acknowledged write is lost: muting {b} is {is_muted}"));
            }
        }
        let first = wrong.first().map(|wrong| format!("{wrong}, at {}", true_time()));
        self.wrong = self.wrong.take().or(first);
        is_exact
    }
}
