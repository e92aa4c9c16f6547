//! The gate as of one log position, and the questions it can dismiss.

use super::{
    keys::{Hasher, KeyKind, NameHash},
    layers::{Base, Live},
    lists::Lists,
    prefixes::Prefixes,
};
use crate::{graph::Flags, store::Mark};

/// Bounds the memory of one screening, whatever the accounts subscribe to.
const PROBES_PER_BATCH: usize = 4096;

/// For each pair of a page, how many lists may be probed, and how many maybes found, before the page
/// counts as crowded.
const PROBES_PER_PAIR: usize = 200;
const MAYBES_PER_PAIR: usize = 8;

/// Holds every edge up to `mark`. Immutable, except that later keys may appear in its live layers.
#[derive(Clone)]
pub struct View {
    pub(super) mark: Mark,
    pub hasher: Hasher,
    pub(super) base: Base,
    pub(super) base_keys: usize,
    pub(super) live: Live,
    pub(super) lists: Lists,
    /// `None` if labels are not gated.
    pub(super) label_prefixes: Option<Prefixes>,
}

/// What the gate holds, for status and metrics.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
pub struct FilterSize {
    pub keys: usize,
    pub bytes: usize,
    pub sealed_keys: usize,
    pub sealed_bytes: usize,
    pub subscriptions: usize,
    /// Subscriptions and list validity; not part of `bytes`.
    pub list_bytes: usize,
}

/// One way in which a pair may be related.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Maybe {
    pub pair: usize,
    /// One flag, or those of a direct mute.
    pub flags: Flags,
    /// The list that it goes through, to which the subscription is certain.
    pub list: Option<NameHash>,
    /// Of the block, mute or membership that has to be there.
    pub key: u64,
}

/// A question about a list: is `member` on it?
#[derive(Clone, Copy)]
struct ListProbe {
    list: NameHash,
    member: NameHash,
    pair: u32,
    flag: Flags,
}

impl View {
    pub fn position(&self) -> u64 {
        self.mark.position
    }

    /// Keys added and removed since the base was built.
    pub(super) fn churn(&self) -> usize {
        self.live.tally.keys + self.live.tally.stale_keys
    }

    /// What the gate cannot dismiss, in order. Nobody blocks or mutes themselves, which is left to the
    /// caller. `None` if their lists are too many to take all at once: see [`View::screen_further`].
    pub fn screen(&self, pairs: &[(&str, &str)], asked: Flags) -> Option<Vec<Maybe>> {
        let mut maybes = Vec::new();
        let mut nodes = Vec::with_capacity(pairs.len());
        for page in pairs.chunk_by(|a, b| std::ptr::eq(a.0, b.0)) {
            let actor = self.hasher.node(page[0].0);
            nodes.extend(page.iter().map(|(_, other)| (actor, self.hasher.node(other))));
        }
        let mut keys = Vec::with_capacity(3 * nodes.len());
        self.screen_direct(&nodes, asked, &mut keys, &mut maybes);
        self.screen_lists(&nodes, asked, &mut keys, &mut maybes)?;

        maybes.sort_unstable();
        maybes.dedup();
        Some(maybes)
    }

    /// Goes on through the subscriptions behind one flag of one pair, from `place`, until it has added
    /// `wanted` maybes. Returns how many it looked at, which is none once there are no more.
    pub fn screen_further(
        &self,
        (pair, names, flag): (usize, (&str, &str), Flags),
        place: &mut usize,
        wanted: usize,
        maybes: &mut Vec<Maybe>,
    ) -> usize {
        let (_, subscriber, member) = flag.way(names);
        let (member, first, enough) = (self.hasher.node(member), *place, maybes.len() + wanted);
        let mut rest =
            self.lists.subscriptions_from(self.hasher.node(subscriber), first).peekable();
        let (mut lists, mut keys, mut hits) = (Vec::new(), Vec::new(), Vec::new());
        while rest.peek().is_some() && maybes.len() < enough {
            lists.splice(.., rest.by_ref().take(256));
            keys.splice(.., lists.iter().map(|&(list, _)| KeyKind::Member.key(list, member)));
            self.find(&keys, |at| hits.push(at));
            hits.sort_unstable();
            let mut passed = lists.len();
            for at in hits.drain(..) {
                let (list, is_mute) = lists[at];
                let maybe = Maybe { pair, flags: flag, list: Some(list), key: keys[at] };
                if is_mute == (flag == Flags::MUTED_BY_LIST)
                    && maybes.last() != Some(&maybe)
                    && self.passes_second_look(list, member)
                {
                    maybes.push(maybe);
                }
                if maybes.len() == enough {
                    passed = at + 1;
                    break;
                }
            }
            *place += passed;
        }
        *place - first
    }

    /// The indexes of the subjects that may have labels, some perhaps twice.
    pub fn screen_labelled(&self, subjects: &[&str]) -> Vec<usize> {
        if self.label_prefixes.is_none() {
            return (0..subjects.len()).collect();
        }
        let keys: Vec<_> = subjects.iter().map(|subject| self.hasher.labelled(subject)).collect();
        let mut maybes = Vec::new();
        self.find(&keys, |at| maybes.push(at));
        maybes
    }

    pub fn may_have_label_under(&self, prefix: &str) -> bool {
        self.label_prefixes.as_ref().is_none_or(|prefixes| prefixes.may_contain(prefix))
    }

    pub fn size(&self) -> FilterSize {
        let is_sealed = usize::from(matches!(self.base, Base::Sealed(_)));
        FilterSize {
            keys: self.base_keys + self.live.tally.keys,
            bytes: self.base.bytes()
                + self.live.bytes()
                + self.label_prefixes.as_ref().map_or(0, Prefixes::bytes),
            sealed_keys: is_sealed * self.base_keys,
            sealed_bytes: is_sealed * self.base.bytes(),
            subscriptions: self.lists.subscription_count(),
            list_bytes: self.lists.bytes(),
        }
    }

    /// Probes all of a page's direct edges in one batch: a run of keys for each question asked.
    fn screen_direct(
        &self,
        nodes: &[(NameHash, NameHash)],
        asked: Flags,
        keys: &mut Vec<u64>,
        maybes: &mut Vec<Maybe>,
    ) {
        let questions = [
            (Flags::BLOCKING, KeyKind::Block, false),
            (Flags::BLOCKED_BY, KeyKind::Block, true),
            (Flags::MUTED | Flags::SCOPED_MUTES, KeyKind::Mute, false),
        ];
        let mut runs = [Flags::NONE; 3];
        let questions = questions.into_iter().filter(|(flags, ..)| asked.intersects(*flags));
        for (run, (flags, kind, is_reversed)) in runs.iter_mut().zip(questions) {
            *run = flags;
            match is_reversed {
                false => keys.extend(nodes.iter().map(|&(actor, other)| kind.key(actor, other))),
                true => keys.extend(nodes.iter().map(|&(actor, other)| kind.key(other, actor))),
            }
        }
        self.find(keys, |at| {
            maybes.push(Maybe {
                pair: at % nodes.len(),
                flags: runs[at / nodes.len()],
                list: None,
                key: keys[at],
            })
        });
    }

    /// Starts from each side's subscriptions, so neither a list's size nor the number of lists
    /// that someone is on costs anything.
    fn screen_lists(
        &self,
        nodes: &[(NameHash, NameHash)],
        asked: Flags,
        keys: &mut Vec<u64>,
        maybes: &mut Vec<Maybe>,
    ) -> Option<()> {
        let mut room = PROBES_PER_BATCH + PROBES_PER_PAIR * nodes.len();
        let mut run = |probes: &mut Vec<ListProbe>| {
            room = room.checked_sub(probes.len())?;
            keys.clear();
            keys.extend(probes.iter().map(|probe| KeyKind::Member.key(probe.list, probe.member)));
            self.find(keys, |at| {
                let ListProbe { list, member, pair, flag } = probes[at];
                if self.passes_second_look(list, member) {
                    maybes.push(Maybe {
                        pair: pair as usize,
                        flags: flag,
                        list: Some(list),
                        key: keys[at],
                    });
                }
            });
            probes.clear();
            (maybes.len() <= 64 + MAYBES_PER_PAIR * nodes.len()).then_some(())
        };
        let mut probes = Vec::with_capacity(nodes.len());
        // Subscriptions that lead to no probe cost time too.
        let (mut start, mut unlooked) = (0, PROBES_PER_BATCH + PROBES_PER_PAIR * nodes.len());
        let is_asked = asked.intersects(Flags::BLOCKING_BY_LIST | Flags::MUTED_BY_LIST);
        for page in nodes.chunk_by(|a, b| a.0 == b.0).filter(|_| is_asked) {
            let count = self.lists.subscriptions_from(page[0].0, 0).len();
            unlooked = unlooked.checked_sub(count)?;
            // A subscription may have any number of records, and they lie together.
            let mut last = [None; 2];
            for (list, is_mute) in self.lists.subscriptions_from(page[0].0, 0) {
                if last[usize::from(is_mute)].replace(list) == Some(list) {
                    continue;
                }
                let flag = if is_mute { Flags::MUTED_BY_LIST } else { Flags::BLOCKING_BY_LIST };
                if asked.intersects(flag) {
                    probes.extend(page.iter().zip(start..).map(|(&(_, member), pair)| ListProbe {
                        list,
                        member,
                        pair,
                        flag,
                    }));
                }
                if probes.len() >= PROBES_PER_BATCH {
                    run(&mut probes)?;
                }
            }
            start += page.len() as u32;
        }
        let flag = Flags::BLOCKED_BY_LIST;
        if asked.intersects(flag) {
            self.lists.for_each_blocked_list(
                nodes.iter().map(|&(_, other)| other),
                |pair, list| {
                    probes.push(ListProbe { list, member: nodes[pair].0, pair: pair as u32, flag });
                    if probes.len() >= PROBES_PER_BATCH { run(&mut probes) } else { Some(()) }
                },
            )?;
        }
        run(&mut probes)
    }

    fn passes_second_look(&self, list: NameHash, member: NameHash) -> bool {
        self.contains(KeyKind::MemberAgain.key(list, member)) && self.lists.may_be_in_force(list)
    }

    /// May report a key more than once.
    fn find(&self, keys: &[u64], mut on_maybe: impl FnMut(usize)) {
        if let [] | [_] | [_, _] = keys {
            // Too few to repay a pipeline's setting up.
            return (0..keys.len()).filter(|&at| self.contains(keys[at])).for_each(on_maybe);
        }
        self.base.find(keys, &mut on_maybe);
        for layer in &self.live.layers {
            layer.find(keys.iter().copied(), &mut on_maybe);
        }
    }

    pub(super) fn contains(&self, key: u64) -> bool {
        self.base.contains(key) || self.live.layers.iter().any(|layer| layer.contains(key))
    }
}
