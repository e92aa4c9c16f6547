//! Finds in the store what connects pairs of accounts. Lists are joined here, when asked.

use std::{collections::BTreeMap, sync::Arc};

use super::{LookupError, Pair, Result, reads::Reads};
use crate::{
    gate::View,
    graph::{Did, Edge, EdgeKind, Flags, Label, Link, ListState, ListUri, Micros, RecordKey},
    store::StoreError,
};

/// Membership reads for one request. Only reached without a gate to prune them.
const MAX_MEMBER_READS: usize = 100_000;

/// One way in which an account blocks or mutes another.
#[derive(Debug)]
pub struct Path {
    pub pair: usize,
    pub flags: Flags,
    pub list: Option<ListUri>,
    /// A direct path's records; or a list path's subscriptions and then its items.
    pub links: Vec<Link>,
    /// Why the path does not count.
    pub void: Option<&'static str>,
}

impl Path {
    /// What the paths of one pair add up to.
    pub fn answer(paths: &[Self]) -> Flags {
        let in_force = paths.iter().filter(|path| path.void.is_none());
        in_force.fold(Flags::NONE, |flags, path| flags | path.flags).without_overridden()
    }
}

/// Does `from` block or mute `to`, by an edge or a subscription of this kind?
struct Question<'a> {
    pair: usize,
    flag: Flags,
    kind: EdgeKind,
    from: &'a str,
    to: &'a str,
}

pub struct Tracer<'a> {
    pub reads: &'a Reads,
    /// Spares reading the lists that it rules out.
    pub view: Option<&'a View>,
    pub authorities: &'a [Did],
    pub with_strays: bool,
}

impl Tracer<'_> {
    /// The paths in force behind the gate's maybes, in order of pair.
    ///
    /// The rows may be newer than the view. A block that they deny may have been replaced by one
    /// that the view does not know yet, so a denied relation is traced again without it.
    pub async fn confirm(
        &self,
        pairs: &[Pair<'_>],
        maybes: &[(usize, Flags)],
        asked: Flags,
    ) -> Result<Vec<Path>> {
        let mut paths = self.trace(pairs, maybes).await?;
        paths.retain(|path| path.void.is_none());
        let denied = maybes.iter().filter(|_| self.view.is_some()).flat_map(|&(pair, maybe)| {
            let own = paths[paths.partition_point(|path| path.pair < pair)..].iter();
            let found = own.take_while(|path| path.pair == pair);
            let found = found.fold(Flags::NONE, |all, path| all | path.flags);
            Flags::RELATIONS
                .into_iter()
                .filter(move |&relation| maybe.intersects(relation) && !found.intersects(relation))
                .map(move |relation| (pair, relation & asked))
        });
        let denied: Vec<_> = denied.collect();
        if !denied.is_empty() {
            let moved = Tracer { view: None, ..*self }.trace(pairs, &denied).await?;
            paths.extend(moved.into_iter().filter(|path| path.void.is_none()));
            paths.sort_by_key(|path| path.pair);
        }
        Ok(paths)
    }

    /// The paths for the flags in question, in order of pair.
    pub async fn trace(
        &self,
        pairs: &[Pair<'_>],
        questions: &[(usize, Flags)],
    ) -> Result<Vec<Path>> {
        let (mut direct, mut by_list) = (Vec::new(), Vec::new());
        for &(pair, flags) in questions {
            let (actor, other) = pairs[pair];
            for (flag, kind, from, to) in [
                (Flags::BLOCKING, EdgeKind::Block, actor, other),
                (Flags::BLOCKED_BY, EdgeKind::Block, other, actor),
                (Flags::MUTED, EdgeKind::Mute, actor, other),
                (Flags::BLOCKING_BY_LIST, EdgeKind::ListBlock, actor, other),
                (Flags::BLOCKED_BY_LIST, EdgeKind::ListBlock, other, actor),
                (Flags::MUTED_BY_LIST, EdgeKind::ListMute, actor, other),
            ] {
                if flags.intersects(flag) {
                    let question = Question { pair, flag, kind, from, to };
                    if kind.ends_at_list() { &mut by_list } else { &mut direct }.push(question);
                }
            }
        }
        let (mut paths, list_paths) =
            tokio::try_join!(self.trace_direct(&direct), self.trace_lists(&by_list))?;
        paths.extend(list_paths);
        paths.sort_by_key(|path| path.pair);
        for path in paths.iter_mut().filter(|path| pairs[path.pair].0 == pairs[path.pair].1) {
            path.void = Some("nobody blocks or mutes themselves");
        }
        Ok(paths)
    }

    async fn trace_direct(&self, questions: &[Question<'_>]) -> Result<Vec<Path>> {
        let edges: Vec<_> =
            questions.iter().map(|asked| Edge::new(asked.kind, asked.from, asked.to)).collect();
        let found = self.reads.each(&edges, |store, edges| store.links(edges)).await?;
        let mut paths = Vec::new();
        for (question, mut links) in questions.iter().zip(found) {
            links.sort_by_key(|link| link.scope);
            for links in links.chunk_by(|a, b| a.scope == b.scope) {
                let flags = if question.kind == EdgeKind::Mute {
                    Flags::of_mute(links[0].scope)
                } else {
                    question.flag
                };
                paths.push(Path {
                    pair: question.pair,
                    flags,
                    list: None,
                    links: links.to_vec(),
                    void: None,
                });
            }
        }
        Ok(paths)
    }

    async fn trace_lists(&self, questions: &[Question<'_>]) -> Result<Vec<Path>> {
        let subscribers =
            distinct(questions.iter().map(|question| Arc::<str>::from(question.from)));
        let found = self.reads.each(&subscribers, |store, dids| store.subscriptions(dids)).await?;
        let subscriptions: BTreeMap<&str, _> =
            subscribers.iter().map(|did| &**did).zip(found).collect();

        let item_kinds = if self.with_strays {
            &[EdgeKind::Member, EdgeKind::Stray][..]
        } else {
            &[EdgeKind::Member]
        };
        let (mut candidates, mut memberships) = (Vec::new(), Vec::new());
        for question in questions {
            for subscription in subscriptions[question.from].chunk_by(|a, b| a.edge == b.edge) {
                let Edge { kind, target: list, .. } = &subscription[0].edge;
                if *kind == question.kind
                    && self.view.is_none_or(|view| view.may_list(list, question.to))
                {
                    for &kind in item_kinds {
                        candidates.push((question, subscription));
                        memberships.push(Edge::new(kind, list.clone(), question.to));
                    }
                }
            }
            if memberships.len() > MAX_MEMBER_READS {
                return Err(LookupError::TooManyReads);
            }
        }

        let found = self.reads.each(&memberships, |store, edges| store.links(edges)).await?;
        let mut paths = Vec::new();
        for ((question, subscription), items) in candidates.into_iter().zip(found) {
            let Some(Link { edge, .. }) = items.first() else { continue };
            paths.push(Path {
                pair: question.pair,
                flags: question.flag,
                list: Some(edge.source.parse().map_err(StoreError::from)?),
                void: (edge.kind == EdgeKind::Stray)
                    .then_some("the item is not from the list's owner"),
                links: [subscription, &items].concat(),
            });
        }

        let states =
            self.list_states(distinct(paths.iter().filter_map(|path| path.list.clone()))).await?;
        for path in &mut paths {
            path.void = path.void.or(path.list.as_ref().and_then(|list| states[list].reason()));
        }
        Ok(paths)
    }

    async fn list_states(&self, lists: Vec<ListUri>) -> Result<BTreeMap<ListUri, ListState>> {
        let keys: Vec<_> = lists.iter().map(RecordKey::of_list).collect();
        let owners: Vec<_> = lists.iter().map(ListUri::owner).collect();
        let (records, owners) = tokio::try_join!(
            self.reads.each(&keys, |store, keys| store.records(keys)),
            self.reads.each(&owners, |store, owners| store.accounts(owners)),
        )?;
        let states = records
            .iter()
            .zip(&owners)
            .map(|(record, owner)| ListState::of(record.as_ref(), owner));
        let mut states: BTreeMap<_, _> = lists.into_iter().zip(states).collect();
        if !self.authorities.is_empty() {
            let subjects: Vec<Arc<str>> =
                states.keys().flat_map(|list| [list.clone().into(), list.owner().into()]).collect();
            let (labels, now) = (
                self.reads.each(&subjects, |store, uris| store.labels_on(uris)).await?,
                Micros::now(),
            );
            let voids = |label: &Label| {
                label.is_takedown()
                    && label.is_in_force(now)
                    && self.authorities.contains(&label.src)
            };
            for (state, labels) in states.values_mut().zip(labels.chunks(2)) {
                if *state == ListState::InForce && labels.iter().flatten().any(voids) {
                    *state = ListState::TakenDown;
                }
            }
        }
        Ok(states)
    }
}

pub fn distinct<T: Ord>(values: impl Iterator<Item = T>) -> Vec<T> {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values.dedup();
    values
}
