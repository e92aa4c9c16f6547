//! Finds in the store alone what connects pairs of accounts. Lists are joined here, when asked.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Pair, Result,
    confirm::{Finding, Witness},
    reads::Reads,
    since::Since,
};
use crate::{
    error::{Error, ErrorKind},
    graph::{Edge, EdgeKind, Flags, Link, ListState, ListUri},
    store::{Position, StoreError},
};

/// Membership reads for one request.
const MAX_MEMBER_READS: usize = 100_000;
/// A trace that a sweep or a change of status overtakes is begun again, this often.
const ATTEMPTS: usize = 4;
/// Read of each subscriber at first, so that only the few with more are read one at a time.
const USUAL_SUBSCRIPTIONS: usize = 1000;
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
            may_have_rivals: true,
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

impl Question<'_> {
    fn edge(&self) -> Edge {
        Edge::new(self.kind, self.from, self.to)
    }
}

/// By subscriber.
type Subscriptions = BTreeMap<Arc<str>, Vec<Link>>;

pub struct Tracer<'a> {
    pub reads: &'a Reads,
    /// Whether every record is wanted, void ones too, rather than one that settles the question.
    pub is_explaining: bool,
}

impl Tracer<'_> {
    fn links_wanted(&self) -> usize {
        if self.is_explaining { EXPLAINED_LINKS } else { 1 }
    }

    /// The paths for the flags in question, in order of pair. They include all that stood at the position.
    pub async fn trace(
        &self,
        pairs: &[Pair<'_>],
        questions: &[(usize, Flags)],
    ) -> Result<(Position, Vec<Path>)> {
        for _ in 0..ATTEMPTS {
            let mut since = Since::now(self.reads);
            let paths = self.trace_since(&mut since, pairs, questions).await?;
            let is_doubtful = |path: &Path| {
                path.void.is_some()
                    && path.list.as_ref().is_some_and(|list| since.casts_doubt_on(list))
            };
            if !since.has_swept() && !paths.iter().any(is_doubtful) {
                return Ok((since.position, paths));
            }
            self.reads.holdings.gate.catch_up().await;
        }
        Err(Error::new(ErrorKind::Unavailable, "the records kept changing while they were read"))
    }

    async fn trace_since(
        &self,
        since: &mut Since<'_>,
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
        let (block_links, mute_links, subscriptions) = tokio::try_join!(
            self.read_direct(&blocks, self.links_wanted()),
            self.read_direct(&mutes, Reads::MUTE_LINKS),
            self.read_subscriptions(&by_list)
        )?;
        since.catch_up().await?;
        let mut paths = direct_paths(since, &blocks, block_links);
        paths.extend(direct_paths(since, &mutes, mute_links));
        paths.extend(self.trace_lists(since, &by_list, subscriptions).await?);
        paths.sort_by_key(|path| path.pair);
        for path in paths.iter_mut().filter(|path| pairs[path.pair].0 == pairs[path.pair].1) {
            path.void = Some("nobody blocks or mutes themselves");
        }
        Ok(paths)
    }

    async fn read_direct(
        &self,
        questions: &[Question<'_>],
        limit: usize,
    ) -> Result<Vec<Vec<Link>>> {
        self.reads.links(&Vec::from_iter(questions.iter().map(Question::edge)), limit).await
    }

    async fn read_subscriptions(&self, questions: &[Question<'_>]) -> Result<Subscriptions> {
        let subscribers =
            distinct(questions.iter().map(|question| Arc::<str>::from(question.from)));
        let (sweeps, mut all, mut room) =
            (self.reads.holdings.mirror.sweeps(), BTreeMap::new(), MAX_MEMBER_READS);
        for subscribers in subscribers.chunks(MAX_MEMBER_READS / USUAL_SUBSCRIPTIONS) {
            let found = self
                .reads
                .each(subscribers, |store, dids| store.subscriptions(dids, USUAL_SUBSCRIPTIONS))
                .await?;
            for (subscriber, mut links) in subscribers.iter().zip(found) {
                if links.len() >= USUAL_SUBSCRIPTIONS {
                    let (one, most) = (std::slice::from_ref(subscriber), room + 1);
                    links = self
                        .reads
                        .each(one, |store, dids| store.subscriptions(dids, most))
                        .await?
                        .concat();
                }
                room = room.checked_sub(links.len()).ok_or_else(too_many_reads)?;
                all.insert(subscriber.clone(), self.reads.without_void(links, &sweeps).await?);
            }
        }
        Ok(all)
    }

    async fn trace_lists(
        &self,
        since: &mut Since<'_>,
        questions: &[Question<'_>],
        mut subscriptions: Subscriptions,
    ) -> Result<Vec<Path>> {
        for (subscriber, links) in &mut subscriptions {
            for kind in [EdgeKind::ListBlock, EdgeKind::ListMute] {
                let first = Edge::new(kind, subscriber.clone(), "");
                since
                    .restore(links, &first, |edge| edge.kind == kind && edge.source == *subscriber);
            }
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

        if memberships.is_empty() {
            return Ok(Vec::new());
        }
        let found = self.reads.links(&memberships, self.links_wanted()).await?;
        since.catch_up().await?;
        let mut paths = Vec::new();
        for (((question, subscription), mut items), wanted) in
            candidates.into_iter().zip(found).zip(&memberships)
        {
            since.restore(&mut items, wanted, |edge| edge == wanted);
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
        let owners = Vec::from_iter(lists.iter().map(ListUri::owner));
        let (by_owner, (mut by_record, _)) =
            tokio::try_join!(self.reads.owner_states(&owners), self.reads.list_records(&lists))?;
        if by_owner.iter().chain(&by_record).any(|state| *state != ListState::InForce) {
            since.catch_up().await?;
        }
        for (list, state) in lists.iter().zip(&mut by_record) {
            if *state != ListState::TakenDown
                && since.has_removed(&Edge::new(EdgeKind::ModList, list.owner(), list.clone()))
            {
                *state = ListState::InForce;
            }
        }
        for path in &mut paths {
            let at = lists.partition_point(|list| Some(list) < path.list.as_ref());
            path.void = path.void.or(by_owner[at].and(by_record[at]).reason());
        }
        Ok(paths)
    }
}

fn direct_paths(since: &Since, questions: &[Question], found: Vec<Vec<Link>>) -> Vec<Path> {
    let mut paths = Vec::new();
    for (question, mut links) in questions.iter().zip(found) {
        let wanted = question.edge();
        since.restore(&mut links, &wanted, |edge| *edge == wanted);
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
    paths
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
