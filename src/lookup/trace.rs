//! Finds in the store alone what connects pairs of accounts. Lists are joined here, when asked.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Pair, Result,
    confirm::{Finding, Witness},
    reads::Reads,
};
use crate::{
    error::{Error, ErrorKind},
    graph::{Edge, EdgeKind, Flags, Link, ListUri},
    store::StoreError,
};

/// Membership reads for one request.
const MAX_MEMBER_READS: usize = 100_000;
/// Records shown for one edge of an explanation.
const EXPLAINED_LINKS: usize = 100;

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
    pub fn into_finding(self) -> Finding {
        let record = || Witness::Record(self.links.first().map(|link| link.rkey.clone()));
        Finding {
            pair: self.pair,
            flags: self.flags,
            witness: self.list.clone().map_or_else(record, Witness::List),
        }
    }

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
    /// Whether every record is wanted, void ones too, rather than one that settles the question.
    pub is_explaining: bool,
}

impl Tracer<'_> {
    fn links_wanted(&self) -> usize {
        if self.is_explaining { EXPLAINED_LINKS } else { 1 }
    }

    /// The paths for the flags in question, in order of pair.
    pub async fn trace(
        &self,
        pairs: &[Pair<'_>],
        questions: &[(usize, Flags)],
    ) -> Result<Vec<Path>> {
        let (mut direct, mut by_list) = (Vec::new(), Vec::new());
        for &(pair, flags) in questions {
            for flag in flags - Flags::SCOPED_MUTES {
                let (kind, from, to) = flag.way(pairs[pair]);
                let question = Question { pair, flag, kind, from, to };
                if kind.ends_at_list() { &mut by_list } else { &mut direct }.push(question);
            }
        }
        let (mutes, blocks): (Vec<_>, Vec<_>) =
            direct.into_iter().partition(|question| question.kind == EdgeKind::Mute);
        let (blocks, mutes, by_list) = tokio::try_join!(
            self.trace_direct(&blocks, self.links_wanted()),
            self.trace_direct(&mutes, Reads::MUTE_LINKS),
            self.trace_lists(&by_list)
        )?;
        let mut paths: Vec<_> = [blocks, mutes, by_list].into_iter().flatten().collect();
        paths.sort_by_key(|path| path.pair);
        for path in paths.iter_mut().filter(|path| pairs[path.pair].0 == pairs[path.pair].1) {
            path.void = Some("nobody blocks or mutes themselves");
        }
        Ok(paths)
    }

    async fn trace_direct(&self, questions: &[Question<'_>], limit: usize) -> Result<Vec<Path>> {
        let edges: Vec<_> =
            questions.iter().map(|asked| Edge::new(asked.kind, asked.from, asked.to)).collect();
        let found = self.reads.links(&edges, limit).await?;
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
        let sweeps = self.reads.coverage.mirror.sweeps();
        let found = self
            .reads
            .each(&subscribers, |store, dids| store.subscriptions(dids, MAX_MEMBER_READS + 1))
            .await?;
        let mut subscriptions = BTreeMap::new();
        for (subscriber, links) in subscribers.iter().zip(found) {
            if links.len() > MAX_MEMBER_READS {
                return Err(too_many_reads());
            }
            subscriptions.insert(&**subscriber, self.reads.without_void(links, &sweeps).await?);
        }

        let item_kinds = if self.is_explaining {
            &[EdgeKind::Member, EdgeKind::Stray][..]
        } else {
            &[EdgeKind::Member]
        };
        let (mut candidates, mut memberships) = (Vec::new(), Vec::new());
        for question in questions {
            for subscription in subscriptions[question.from].chunk_by(|a, b| a.edge == b.edge) {
                let Edge { kind, target: list, .. } = &subscription[0].edge;
                if *kind == question.kind {
                    for &kind in item_kinds {
                        candidates.push((question, subscription));
                        memberships.push(Edge::new(kind, list.clone(), question.to));
                    }
                }
            }
            if memberships.len() > MAX_MEMBER_READS {
                return Err(too_many_reads());
            }
        }

        let found = self.reads.links(&memberships, self.links_wanted()).await?;
        let mut paths = Vec::new();
        for ((question, subscription), items) in candidates.into_iter().zip(found) {
            let Some(Link { edge, .. }) = items.first() else { continue };
            paths.push(Path {
                pair: question.pair,
                flags: question.flag,
                list: Some(edge.source.parse().map_err(StoreError::from)?),
                void: (edge.kind == EdgeKind::Stray)
                    .then_some("the item is not from the list's owner"),
                links: [&subscription[..subscription.len().min(self.links_wanted())], &items]
                    .concat(),
            });
        }

        let lists = distinct(paths.iter().filter_map(|path| path.list.clone()));
        let states: BTreeMap<_, _> =
            lists.iter().zip(self.reads.list_states(&lists).await?.0).collect();
        for path in &mut paths {
            path.void = path.void.or(path.list.as_ref().and_then(|list| states[list].reason()));
        }
        Ok(paths)
    }
}

fn too_many_reads() -> Error {
    let cause = "without the gate this would take over 100,000 reads of lists; send fewer items, or try again";
    Error::new(ErrorKind::Unavailable, cause)
}

pub fn distinct<T: Ord>(values: impl Iterator<Item = T>) -> Vec<T> {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values.dedup();
    values
}
