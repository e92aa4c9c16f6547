//! Turns the gate's maybes into answers, from memory where it can and else in one round of reads.
//!
//! The rows may be newer than the view, and a block that they deny may have moved to where the view
//! does not look. So a denial stands only if no later entry touches it; if one does, the pair is
//! left to be traced without the gate.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::{Pair, Result, reads::Reads};
use crate::{
    gate::{Fact, Maybe, Memory, NameHash, Ticket, View, touched},
    graph::{Did, Edge, EdgeKind, Flags, Link, ListState, ListUri, MuteScope, Sweep},
    store::{Direction, StoreError},
};

/// With more entries than this to look through, every denial is doubted.
const LONGEST_TAIL: usize = 16;
const SUBSCRIPTIONS_AT_ONCE: usize = 1000;
/// How many rows a page may read on its own thread, which other requests are waiting for.
const READS_IN_PLACE: usize = 8;

/// One way in which a pair is related.
#[derive(Clone)]
pub struct Finding {
    pub pair: usize,
    pub flags: Flags,
    pub witness: Witness,
    /// Whether another list may give the same flag.
    pub may_have_rivals: bool,
}

#[derive(Clone)]
pub enum Witness {
    /// The key of a direct record.
    Record(Option<Arc<str>>),
    List(ListUri),
}

impl Finding {
    /// The block's URI, or the list's. A mute from the API has none.
    pub fn uri(&self, pairs: &[Pair]) -> Option<String> {
        let (kind, from, to) = self.flags.way(pairs[self.pair]);
        match &self.witness {
            Witness::List(list) => Some(list.to_string()),
            Witness::Record(rkey) => {
                let link = Link {
                    edge: Edge::new(kind, from, to),
                    rkey: rkey.clone().unwrap_or_default(),
                    scope: MuteScope::FULL,
                };
                // A block that was loaded directly, without a key, must still show.
                link.uri().or((kind == EdgeKind::Block).then(|| format!("at://{from}")))
            }
        }
    }
}

/// What has to be read, by its fact's key.
#[derive(Default)]
struct Wanted<'a> {
    tickets: HashMap<u64, Ticket>,
    edges: Vec<(u64, Edge)>,
    mutes: Vec<(u64, Edge)>,
    lists: Vec<(u64, ListUri)>,
    owners: Vec<(u64, Did)>,
    /// Lists whose names are not known, each with one of its subscribers.
    names: HashMap<NameHash, (EdgeKind, &'a str)>,
}

enum Verdict {
    Yes(Finding),
    No,
    /// The rows and the view disagree in a way that only a trace can settle.
    Doubtful,
    Unread,
}

pub struct Confirmation<'a> {
    reads: &'a Reads,
    memory: &'a Memory,
    view: &'a View,
    pairs: &'a [Pair<'a>],
    sweeps: Arc<Vec<Sweep>>,
    /// What this request has read. `None` is a denial that is in doubt, or a name that was not found.
    facts: HashMap<u64, Option<Fact>>,
    names: HashMap<NameHash, Option<ListUri>>,
    wanted: Wanted<'a>,
    reads_in_place: usize,
    pub findings: Vec<Finding>,
    pub doubtful_pairs: Vec<usize>,
    /// For each flag of each pair, the maybes that are still to be tried.
    open: Vec<&'a [Maybe]>,
}

impl<'a> Confirmation<'a> {
    pub fn new(
        reads: &'a Reads,
        view: &'a View,
        pairs: &'a [Pair<'a>],
        maybes: &'a [Maybe],
    ) -> Self {
        Self {
            reads,
            memory: &reads.holdings.gate.memory,
            view,
            pairs,
            sweeps: reads.holdings.mirror.sweeps(),
            facts: HashMap::default(),
            names: HashMap::default(),
            wanted: Wanted::default(),
            reads_in_place: READS_IN_PLACE,
            findings: Vec::with_capacity(maybes.len().min(pairs.len())),
            doubtful_pairs: Vec::new(),
            open: maybes.chunk_by(|a, b| (a.pair, a.flags) == (b.pair, b.flags)).collect(),
        }
    }

    /// Settles what it can without reading, and returns whether that is all. For what is left it wants
    /// up to `width` maybes of each flag read: one list in force is enough, and is usually the first.
    pub fn settle(&mut self, width: usize) -> bool {
        let mut open = std::mem::take(&mut self.open);
        open.retain_mut(|maybes| {
            let mut unread = 0;
            for maybe in *maybes {
                match self.judge(maybe) {
                    Verdict::Yes(finding) => {
                        self.findings
                            .push(Finding { may_have_rivals: maybes.len() > 1, ..finding });
                        return false;
                    }
                    Verdict::Doubtful => {
                        self.doubtful_pairs.push(maybe.pair);
                        return false;
                    }
                    Verdict::No if unread == 0 => *maybes = &maybes[1..],
                    Verdict::No => {}
                    Verdict::Unread => unread += 1,
                }
                if unread == width {
                    break;
                }
            }
            unread > 0
        });
        self.open = open;
        self.open.is_empty()
    }

    pub async fn read_the_rest(&mut self) -> Result<()> {
        let mut width = 1;
        loop {
            let wanted = std::mem::take(&mut self.wanted);
            let has_only_names = wanted.tickets.is_empty();
            self.read(wanted).await?;
            width *= if has_only_names { 1 } else { 4 };
            if self.settle(width) {
                return Ok(());
            }
        }
    }

    fn judge(&mut self, maybe: &Maybe) -> Verdict {
        let (kind, from, to) = maybe.flags.way(self.pairs[maybe.pair]);
        let yes = |flags, witness| {
            Verdict::Yes(Finding { pair: maybe.pair, flags, witness, may_have_rivals: false })
        };
        let Some(list) = maybe.list else {
            return match self.edge(maybe.key, kind, from, to) {
                Ok(fact) if fact.flags.is_empty() => Verdict::No,
                Ok(fact) => yes(fact.flags & maybe.flags, Witness::Record(fact.rkey)),
                Err(verdict) => verdict,
            };
        };

        // The gate does not know which of a swept account's subscriptions are void.
        if !Sweep::voids(&self.sweeps, from).is_empty() {
            return Verdict::Doubtful;
        }
        let uri = match self.names.get(&list).cloned().or_else(|| self.memory.name(list).map(Some))
        {
            Some(Some(uri)) => uri,
            Some(None) => return Verdict::Doubtful,
            None => {
                self.wanted.names.insert(list, (kind, from));
                return Verdict::Unread;
            }
        };
        let hasher = self.view.hasher;
        let [list_key, owner_key] =
            [&*uri, uri.owner_text()].map(|subject| hasher.standing(subject));
        let facts = [
            self.edge(maybe.key, EdgeKind::Member, &uri, to),
            self.fact(list_key, |wanted| wanted.lists.push((list_key, uri.clone()))),
            self.fact(owner_key, |wanted| wanted.owners.push((owner_key, uri.owner()))),
        ];
        if facts.iter().flatten().any(|fact| fact.flags.is_empty()) {
            return Verdict::No;
        }
        facts
            .into_iter()
            .find_map(std::result::Result::err)
            .unwrap_or_else(|| yes(maybe.flags, Witness::List(uri)))
    }

    fn edge(
        &mut self,
        key: u64,
        kind: EdgeKind,
        from: &str,
        to: &str,
    ) -> std::result::Result<Fact, Verdict> {
        self.recall(key).unwrap_or_else(|ticket| {
            // A mute has scopes to add up, and a sweep may have voided a row that is there.
            if kind != EdgeKind::Mute && self.sweeps.is_empty() && self.reads_in_place > 0 {
                self.reads_in_place -= 1;
                if let Some(rkey) = self.reads.rkey_at_once(kind, from, to) {
                    let fact = Fact { flags: Flags::ALL, rkey: Some(rkey) };
                    self.memory.remember(key, ticket, self.view.position(), fact.clone());
                    return Ok(fact);
                }
            }
            self.want(key, ticket, |wanted| {
                let edges =
                    if kind == EdgeKind::Mute { &mut wanted.mutes } else { &mut wanted.edges };
                edges.push((key, Edge::new(kind, from, to)));
            })
        })
    }

    fn fact(
        &mut self,
        key: u64,
        want: impl FnOnce(&mut Wanted),
    ) -> std::result::Result<Fact, Verdict> {
        self.recall(key).unwrap_or_else(|ticket| self.want(key, ticket, want))
    }

    /// What this request has read, or the gate remembers. Otherwise a ticket for reading it.
    fn recall(&self, key: u64) -> std::result::Result<std::result::Result<Fact, Verdict>, Ticket> {
        match self.facts.get(&key) {
            Some(read) => Ok(read.clone().ok_or(Verdict::Doubtful)),
            None => self.memory.recall(key, self.view.position()).map(Ok),
        }
    }

    fn want(
        &mut self,
        key: u64,
        ticket: Ticket,
        want: impl FnOnce(&mut Wanted),
    ) -> std::result::Result<Fact, Verdict> {
        if let std::collections::hash_map::Entry::Vacant(unwanted) = self.wanted.tickets.entry(key)
        {
            unwanted.insert(ticket);
            want(&mut self.wanted);
        }
        Err(Verdict::Unread)
    }

    async fn read(
        &mut self,
        Wanted { tickets, edges, mutes, lists, owners, names }: Wanted<'a>,
    ) -> Result<()> {
        fn split<T>(wanted: Vec<(u64, T)>) -> (Vec<u64>, Vec<T>) {
            wanted.into_iter().unzip()
        }
        let (edges, mutes, lists, owners) =
            (split(edges), split(mutes), split(lists), split(owners));
        let (edge_links, mute_links, (list_states, _), statuses, names) = tokio::try_join!(
            self.reads.links(&edges.1, 1),
            self.reads.links(&mutes.1, Reads::MUTE_LINKS),
            self.reads.list_records(&lists.1),
            self.reads.owner_states(&owners.1),
            self.find_names(names),
        )?;
        self.names.extend(names);

        let when = |holds| if holds { Flags::ALL } else { Flags::NONE };
        let of_links = |flags, links: &[Link]| Fact {
            flags,
            rkey: links.iter().min_by_key(|link| link.scope).map(|link| link.rkey.clone()),
        };
        let of_mutes = |links: &Vec<Link>| {
            of_links(links.iter().map(|link| Flags::of_mute(link.scope)).collect(), links)
        };
        let of_state =
            |state: &ListState| Fact { flags: when(*state == ListState::InForce), rkey: None };
        let facts = edges
            .0
            .into_iter()
            .zip(edge_links.iter().map(|links| of_links(when(!links.is_empty()), links)));
        let facts = facts.chain(mutes.0.into_iter().zip(mute_links.iter().map(of_mutes)));
        let states: Vec<_> = lists
            .0
            .into_iter()
            .zip(list_states)
            .chain(owners.0.into_iter().zip(statuses))
            .collect();
        let facts: Vec<_> =
            facts.chain(states.iter().map(|(key, state)| (*key, of_state(state)))).collect();

        // A scoped mute is the denial of a full one.
        let is_denial = |fact: &Fact| !fact.flags.intersects(Flags::MUTED);
        let later = if facts.iter().any(|(_, fact)| is_denial(fact)) {
            self.touched_since().await?
        } else {
            None
        };
        for (key, fact) in facts {
            let stands =
                !is_denial(&fact) || later.as_ref().is_some_and(|later| !later.contains(&key));
            // A takedown may expire with no entry to say so.
            if stands && !states.contains(&(key, ListState::TakenDown)) {
                self.memory.remember(key, tickets[&key], self.view.position(), fact.clone());
            }
            self.facts.insert(key, stands.then_some(fact));
        }
        Ok(())
    }

    /// The facts that entries after the view touch; `None` for any. An entry is logged before its rows.
    async fn touched_since(&self) -> Result<Option<HashSet<u64>>> {
        let (mut keys, first) = (HashSet::default(), self.view.position() + 1);
        let mut seen = 0;
        while seen < LONGEST_TAIL {
            let entries =
                self.reads.run(1, |store| store.entries(first + seen as u64, LONGEST_TAIL)).await?;
            if entries.is_empty() {
                return Ok(Some(keys));
            }
            for entry in &entries {
                let Some(more) = touched(self.view.hasher, entry) else { return Ok(None) };
                keys.extend(more);
            }
            seen += entries.len();
        }
        Ok(None)
    }

    /// Reads subscriptions until the lists with these hashes have come up, and remembers the others too.
    async fn find_names(
        &self,
        wanted: HashMap<NameHash, (EdgeKind, &str)>,
    ) -> Result<HashMap<NameHash, Option<ListUri>>> {
        let mut by_subscriber = std::collections::BTreeMap::<_, HashSet<_>>::new();
        wanted.iter().for_each(|(&list, &subscriber)| {
            _ = by_subscriber.entry(subscriber).or_default().insert(list)
        });
        let mut searches = Vec::new();
        for ((kind, subscriber), lists) in by_subscriber {
            searches.push(self.find_names_of(kind, subscriber, lists));
        }
        let found = futures_util::future::try_join_all(searches).await?;
        let found = found.into_iter().flatten().map(|(list, uri)| (list, Some(uri)));
        Ok(wanted.into_keys().map(|list| (list, None)).chain(found).collect())
    }

    async fn find_names_of(
        &self,
        kind: EdgeKind,
        subscriber: &str,
        mut lists: HashSet<NameHash>,
    ) -> Result<Vec<(NameHash, ListUri)>> {
        let (mut found, mut after) = (Vec::new(), Arc::<str>::default());
        loop {
            let links = self
                .reads
                .run(1, |store| {
                    store.listing(
                        kind,
                        subscriber,
                        Direction::Outgoing,
                        &after,
                        SUBSCRIPTIONS_AT_ONCE,
                    )
                })
                .await?;
            for link in &links {
                let (list, uri) = (
                    self.view.hasher.node(&*link.edge.target),
                    link.edge.target.parse::<ListUri>().map_err(StoreError::from)?,
                );
                found.extend(lists.remove(&list).then(|| (list, uri.clone())));
                self.memory.learn_name(list, uri);
            }
            match links.last() {
                Some(last) if links.len() == SUBSCRIPTIONS_AT_ONCE && !lists.is_empty() => {
                    after = last.edge.target.clone()
                }
                _ => {
                    // Again, since the others may have pushed them out.
                    found.iter().for_each(|(list, uri)| self.memory.learn_name(*list, uri.clone()));
                    return Ok(found);
                }
            }
        }
    }
}
