//! The gate as of one log position, and the questions it can dismiss.

use std::sync::Arc;

use super::{
    accounts::Held,
    keys::{Hasher, KeyKind, NameHash},
    layers::{Base, Live, twin, twins},
    lists::Lists,
    prefixes::Prefixes,
};
use crate::{
    filter::{cpu::Instructions, members::MemberFilter},
    graph::{Flags, ListUri},
    store::Mark,
};

/// Bounds the memory of one screening, whatever the accounts subscribe to.
const PROBES_PER_BATCH: usize = 4096;

/// For each pair of a page, how many lists may be probed, and how many maybes found, before the page
/// counts as crowded.
const PROBES_PER_PAIR: usize = 200;
const MAYBES_PER_PAIR: usize = 8;

/// Holds every edge up to `mark`. Immutable, except that later keys may appear in its filters.
#[derive(Clone)]
pub struct View {
    pub(super) mark: Mark,
    pub hasher: Hasher,
    pub(super) base: Base,
    pub(super) base_keys: usize,
    pub(super) live: Live,
    pub(super) members: Arc<MemberFilter>,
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
        self.screen_hashed(&self.hash(pairs), asked, |_| {}, |_| {})
    }

    #[inline]
    pub(super) fn hash(&self, pairs: &[(&str, &str)]) -> Vec<(NameHash, NameHash)> {
        let mut nodes = Vec::with_capacity(pairs.len());
        for page in pairs.chunk_by(|a, b| std::ptr::eq(a.0, b.0)) {
            let actor = self.hasher.node(page[0].0);
            nodes.extend(page.iter().map(|(_, other)| (actor, self.hasher.node(other))));
        }
        nodes
    }

    /// With `BLOCKED_BY_LIST`, `on_other` hears of each pair's other account if anything may be held
    /// for it, and `on_list` of each list that it blocks by.
    pub(super) fn screen_hashed(
        &self,
        nodes: &[(NameHash, NameHash)],
        asked: Flags,
        on_other: impl FnMut(Held),
        on_list: impl FnMut(NameHash),
    ) -> Option<Vec<Maybe>> {
        let (mut maybes, mut keys) = (Vec::new(), Vec::with_capacity(nodes.len()));
        // What the lists will need arrives while the blocks are probed.
        if let Some(&(actor, _)) = nodes.first() {
            self.members.line(actor).prefetch();
            self.lists.accounts.prefetch(nodes.iter().take(128).map(|node| node.1).chain([actor]));
        }
        self.screen_direct(nodes, asked, &mut keys, &mut maybes);
        self.screen_lists(nodes, asked, &mut keys, &mut maybes, on_other, on_list)?;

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
        let line = self.members.line(member);
        for (list, is_mute) in self.lists.subscriptions_from(self.hasher.node(subscriber), first) {
            if maybes.len() == enough {
                break;
            }
            *place += 1;
            if is_mute == (flag == Flags::MUTED_BY_LIST) && line.may_be_on(list) {
                let maybe = Maybe {
                    pair,
                    flags: flag,
                    list: Some(list),
                    key: KeyKind::Member.key(list, member),
                };
                if maybes.last() != Some(&maybe)
                    && self.contains(maybe.key)
                    && self.lists.may_be_in_force(list)
                {
                    maybes.push(maybe);
                }
            }
        }
        *place - first
    }

    /// The index of an account and that of a list, wherever the one may be on the other.
    pub fn screen_members(&self, accounts: &[&str], lists: &[ListUri]) -> Vec<(usize, usize)> {
        let lists = Vec::from_iter(lists.iter().map(|list| self.hasher.node(&**list)));
        let mut maybes = Vec::new();
        for (index, account) in accounts.iter().enumerate() {
            let member = self.hasher.node(account);
            let line = self.members.line(member);
            for (at, &list) in lists.iter().enumerate() {
                if line.may_be_on(list) && self.contains(KeyKind::Member.key(list, member)) {
                    maybes.push((index, at));
                }
            }
        }
        maybes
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
                + self.members.bytes()
                + self.label_prefixes.as_ref().map_or(0, Prefixes::bytes),
            sealed_keys: is_sealed * self.base_keys,
            sealed_bytes: is_sealed * self.base.bytes(),
            subscriptions: self.lists.accounts.subscription_count(),
            list_bytes: self.lists.bytes(),
        }
    }

    /// Probes a page's blocks in one batch, and its mutes in another.
    fn screen_direct(
        &self,
        nodes: &[(NameHash, NameHash)],
        asked: Flags,
        keys: &mut Vec<u64>,
        maybes: &mut Vec<Maybe>,
    ) {
        if asked.intersects(Flags::BLOCKING | Flags::BLOCKED_BY) {
            keys.extend(nodes.iter().map(|&(actor, other)| KeyKind::Block.key(actor, other)));
            let mut on_maybe = |at: usize| {
                let (pair, key) = (at / 2, twin(keys, at));
                let flags = if key == keys[pair] { Flags::BLOCKING } else { Flags::BLOCKED_BY };
                maybes.extend(asked.intersects(flags).then_some(Maybe {
                    pair,
                    flags,
                    list: None,
                    key,
                }));
            };
            self.base.find_twins(keys, &mut on_maybe);
            self.live.layers.iter().for_each(|layer| layer.find(twins(keys), &mut on_maybe));
        }
        let flags = Flags::MUTED | Flags::SCOPED_MUTES;
        if asked.intersects(flags) {
            keys.splice(.., nodes.iter().map(|&(actor, other)| KeyKind::Mute.key(actor, other)));
            self.find(keys, |pair| maybes.push(Maybe { pair, flags, list: None, key: keys[pair] }));
        }
    }

    /// Starts from each side's subscriptions, so neither a list's size nor the number of lists
    /// that someone is on costs anything.
    fn screen_lists(
        &self,
        nodes: &[(NameHash, NameHash)],
        asked: Flags,
        keys: &mut Vec<u64>,
        maybes: &mut Vec<Maybe>,
        on_other: impl FnMut(Held),
        mut on_list: impl FnMut(NameHash),
    ) -> Option<()> {
        // Takes the second look, at what has passed the filter of members.
        let mut run = |probes: &mut Vec<ListProbe>| {
            keys.clear();
            keys.extend(probes.iter().map(|probe| KeyKind::Member.key(probe.list, probe.member)));
            self.find(keys, |at| {
                let ListProbe { list, pair, flag, .. } = probes[at];
                if self.lists.may_be_in_force(list) {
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
        let (mut probes, mut lists) = (Vec::new(), Vec::new());
        let (mut start, mut room) = (0, PROBES_PER_BATCH + PROBES_PER_PAIR * nodes.len());
        let is_asked = asked.intersects(Flags::BLOCKING_BY_LIST | Flags::MUTED_BY_LIST);
        for page in nodes.chunk_by(|a, b| a.0 == b.0).filter(|_| is_asked) {
            let subscriptions = || self.lists.subscriptions_from(page[0].0, 0);
            room = room.checked_sub(subscriptions().len())?;
            for (flag, mutes) in [(Flags::BLOCKING_BY_LIST, false), (Flags::MUTED_BY_LIST, true)] {
                let is_wanted = |&(_, is_mute): &_| is_mute == mutes && asked.intersects(flag);
                lists.splice(.., subscriptions().filter(is_wanted).map(|(list, _)| list));
                // A subscription may have any number of records, and they lie together.
                lists.dedup();
                room = room.checked_sub(lists.len() * page.len())?;
                for (members, at) in
                    page.chunks(128).zip((start..).step_by(128)).filter(|_| !lists.is_empty())
                {
                    self.look_at_members(&lists, members, at, flag, &mut probes);
                    if probes.len() >= PROBES_PER_BATCH {
                        run(&mut probes)?;
                    }
                }
            }
            start += page.len() as u32;
        }
        let flag = Flags::BLOCKED_BY_LIST;
        if asked.intersects(flag) {
            self.lists.for_each_blocked_list(
                nodes.iter().map(|&(_, other)| other),
                on_other,
                |pair, list| {
                    room = room.checked_sub(1)?;
                    on_list(list);
                    let (member, pair) = (nodes[pair].0, pair as u32);
                    probes.extend(self.members.line(member).may_be_on(list).then_some(ListProbe {
                        list,
                        member,
                        pair,
                        flag,
                    }));
                    if probes.len() >= PROBES_PER_BATCH { run(&mut probes) } else { Some(()) }
                },
            )?;
        }
        run(&mut probes)
    }

    /// Adds a probe wherever the other account of a pair may be on one of the lists. The pairs count from `first`.
    fn look_at_members(
        &self,
        lists: &[NameHash],
        pairs: &[(NameHash, NameHash)],
        first: u32,
        flag: Flags,
        probes: &mut Vec<ListProbe>,
    ) {
        pairs.iter().for_each(|&(_, member)| self.members.line(member).prefetch());
        Instructions::best().run(
            #[inline(always)]
            || {
                for (&(_, member), pair) in pairs.iter().zip(first..) {
                    let line = self.members.line(member);
                    for &list in lists.iter().filter(|&&list| line.may_be_on(list)) {
                        probes.push(ListProbe { list, member, pair, flag });
                    }
                }
            },
        );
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
