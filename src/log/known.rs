//! Exactly which accounts are known, for an instance that fetches them on demand. An account is known
//! when its own blocks and subscriptions are held, and the lists of everyone that it subscribes to.
//!
//! The keeper changes it with the gate. Each account notes the position at which it last changed, so a
//! look after a lookup shows whether it was known all through that lookup.

use std::{
    borrow::Borrow,
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, Hash, Hasher},
    sync::{
        RwLock, RwLockReadGuard, RwLockWriteGuard,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::{HashMap, HashSet};
use futures_util::TryStreamExt;

use super::Recovery;
use crate::{
    filter::cpu::prefetch,
    graph::{Change, DAY, Did, EdgeKind, Fetch, Gaps, Holding, Link, ListUri, Micros, Parts},
    store::{self, Entry, Position, Row, Table, scan_table},
};

/// Ten times the most that any real account has. One with more is never known.
pub const MOST_SUBSCRIPTIONS: usize = 10_000;
/// A time of asking is rewritten no more often, so that pages do not contend for its cache line.
const ASKED_WITHIN: Duration = Duration::from_secs(60);

/// A DID. One of the usual length lies in the table itself, which saves a cache miss.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Name {
    Usual([u8; 32]),
    Other(Box<str>),
}

impl Name {
    #[inline]
    fn of(did: &str) -> Self {
        did.as_bytes().try_into().map_or_else(|_| Self::Other(did.into()), Self::Usual)
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Usual(bytes) => bytes,
            Self::Other(text) => text.as_bytes(),
        }
    }
}

/// The table is asked with a DID's bytes, as they lie in the request.
impl Borrow<[u8]> for Name {
    fn borrow(&self) -> &[u8] {
        self.bytes()
    }
}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.bytes().hash(state);
    }
}

fn did_of(name: &[u8]) -> Option<Did> {
    str::from_utf8(name).ok()?.parse().ok()
}

#[derive(Default)]
struct Standing {
    held: Holding,
    since: Position,
    /// When this instance was last asked about it.
    asked: AtomicI64,
    /// For each subscription, the list's owner and a hash of the record.
    owners: BTreeSet<(Name, u64)>,
}

#[derive(Default)]
pub struct Accounts {
    by_name: hashbrown::HashMap<Name, Standing>,
    /// The scan may have read rows of entries up to here.
    floor: Position,
    /// How many wanted accounts wait for each kind of fetch, and after which gaps they were answered in full.
    tally: BTreeMap<(Fetch, Option<Gaps>), usize>,
    hasher: foldhash::quality::FixedState,
}

#[derive(Default)]
enum State {
    #[default]
    Off,
    /// With what has changed since the scan began.
    Scanning(u64, Vec<Change>),
    Ready(Accounts),
}

#[derive(Default)]
pub struct Known(RwLock<State>);

/// What is asked, and of which moment.
#[derive(Clone, Copy)]
pub struct Inquiry {
    /// The lookup began at this position.
    pub position: Position,
    pub gaps: Gaps,
    pub now: Micros,
    pub fetch: Fetch,
}

#[derive(Default)]
pub struct Lacks {
    /// The indexes of the accounts that are not known.
    pub unknown: Vec<usize>,
    /// Whether any of them may be, soon.
    pub is_coming: bool,
    /// What the store has yet to be told is wanted.
    pub wishes: Vec<(Did, Parts)>,
}

/// From best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outlook {
    Known,
    Coming,
    Hopeless,
}

impl Known {
    fn state(&self) -> RwLockReadGuard<'_, State> {
        self.0.read().expect("never held across a panic")
    }

    fn state_mut(&self) -> RwLockWriteGuard<'_, State> {
        self.0.write().expect("never held across a panic")
    }

    /// `None` until it has been scanned.
    #[inline]
    pub fn with<T>(&self, read: impl FnOnce(&Accounts) -> T) -> Option<T> {
        match &*self.state() {
            State::Ready(accounts) => Some(read(accounts)),
            _ => None,
        }
    }

    pub fn forget(&self) {
        *self.state_mut() = State::Off;
    }

    /// Call before anything shows the entry.
    pub(crate) fn take_in(&self, entry: &Entry) {
        let matters = |change: &&Change| match change {
            Change::Record { key, .. } => !matches!(
                key.collection,
                crate::graph::Collection::Block | crate::graph::Collection::ListItem
            ),
            change => matches!(change, Change::Account { .. }),
        };
        let changes = entry.changes.iter().filter(matters);
        match &mut *self.state_mut() {
            State::Off => {}
            State::Scanning(_, meanwhile) => meanwhile.extend(changes.cloned()),
            State::Ready(accounts) => {
                changes.for_each(|change| accounts.take_in(change, entry.mark.position))
            }
        }
    }

    pub async fn scan(
        &self,
        recovery: &Recovery,
        position: impl Fn() -> Position,
    ) -> store::Result<()> {
        let (id, mut accounts) = (fastrand::u64(..), Accounts::default());
        accounts.hasher =
            foldhash::quality::FixedState::with_seed(recovery.log.store().identity().hash_seed);
        *self.state_mut() = State::Scanning(id, Vec::new());
        let whole = recovery.whole().await?;
        for table in [Table::Accounts, Table::ListLinks] {
            let mut pages = scan_table(&**whole.rows, table);
            while let Some(rows) = pages.try_next().await? {
                for row in rows {
                    match row {
                        Row::Account(did, account) => accounts.hold(&did, account.held, 0),
                        Row::Link(link) => accounts.subscribe(&link, true, 0),
                        _ => {}
                    }
                }
            }
        }
        accounts.floor = recovery.log.reach_of_rows().await?;
        whole.confirm().await?;
        let state = &mut *self.state_mut();
        if let State::Scanning(begun, meanwhile) = state
            && *begun == id
        {
            // The keeper may have given us one entry that it has yet to show.
            let position = position() + u64::from(!meanwhile.is_empty());
            meanwhile.iter().for_each(|change| accounts.take_in(change, 0));
            accounts.floor = accounts.floor.max(position);
            *state = State::Ready(accounts);
        }
        Ok(())
    }
}

impl Accounts {
    fn take_in(&mut self, change: &Change, position: Position) {
        if let Change::Account { did, account } = change {
            self.hold(did, account.held, position);
        }
        let (added, removed) = change.links();
        added.inspect(|link| self.subscribe(link, true, position));
        removed.inspect(|link| self.subscribe(link, false, position));
    }

    fn edit(&mut self, did: &str, edit: impl FnOnce(&mut Standing)) {
        let standing = self.by_name.entry(Name::of(did)).or_default();
        let mut count = |Standing { held, .. }: &Standing, by: isize| {
            if held.is_wanted() {
                let answered = held.answered.contains(held.wanted).then_some(held.gaps);
                let count = self.tally.entry((held.fetch, answered)).or_default();
                *count = count.strict_add_signed(by);
            }
        };
        count(standing, -1);
        edit(standing);
        count(standing, 1);
        self.tally.retain(|_, count| *count > 0);
        if !standing.held.is_wanted() && standing.owners.is_empty() {
            self.by_name.remove(did.as_bytes());
        }
    }

    fn hold(&mut self, did: &str, held: Holding, position: Position) {
        self.edit(did, |standing| {
            if (Holding { asked: held.asked, ..standing.held }) != held {
                standing.since = position;
            }
            standing.held = held;
        });
    }

    fn subscribe(&mut self, link: &Link, is_present: bool, position: Position) {
        let is_subscription = matches!(link.edge.kind, EdgeKind::ListBlock | EdgeKind::ListMute);
        let Some(list) =
            is_subscription.then(|| link.edge.target.parse::<ListUri>().ok()).flatten()
        else {
            return;
        };
        let owner = (
            Name::of(list.owner_text()),
            self.hasher.hash_one((&link.edge.target, &link.rkey, link.edge.kind as u8)),
        );
        self.edit(&link.edge.source, |standing| match is_present {
            true => _ = standing.owners.insert(owner),
            false => (_, standing.since) = (standing.owners.remove(&owner), position),
        });
    }

    /// Notes that these accounts were asked about, and says which are not known.
    pub fn look(&self, needs: &[(&str, Parts)], inquiry: Inquiry) -> Lacks {
        let (mut lacks, mut crowded) = (Lacks::default(), HashMap::default());
        let found = self.find_all(needs.iter().map(|(did, _)| did.as_bytes()));
        let mut wished = HashSet::default();
        let mut weigh = |name, standing, parts: Parts| {
            let (outlook, is_wished) = self.weigh(standing, parts, inquiry);
            if is_wished && wished.insert((name, parts.bits())) {
                lacks.wishes.extend(did_of(name).map(|did| (did, parts)));
            }
            outlook
        };
        for (index, (&(did, parts), standing)) in needs.iter().zip(found).enumerate() {
            let mut outlook = weigh(did.as_bytes(), standing, parts);
            let owners = standing
                .map(|standing| &standing.owners)
                .filter(|owners| !owners.is_empty() && parts.contains(Parts::BLOCKS));
            if let Some(owners) = owners {
                let mut weigh_owners = || {
                    let each = owners.iter().map(|(owner, _)| {
                        weigh(owner.bytes(), self.by_name.get(owner), Parts::LISTS)
                    });
                    each.max().unwrap_or(Outlook::Known)
                };
                outlook = outlook.max(match owners.len() {
                    ..16 => weigh_owners(),
                    // A page may name it thousands of times.
                    16..=MOST_SUBSCRIPTIONS => *crowded.entry(did).or_insert_with(weigh_owners),
                    _ => Outlook::Hopeless,
                });
            }
            lacks.unknown.extend((outlook != Outlook::Known).then_some(index));
            lacks.is_coming |= outlook == Outlook::Coming;
        }
        lacks
    }

    /// Goes in stages, so that the cache misses of each stage overlap.
    fn find_all<'a>(
        &self,
        names: impl Iterator<Item = &'a [u8]> + Clone,
    ) -> Vec<Option<&Standing>> {
        let hashes = Vec::from_iter(names.clone().map(|name| self.by_name.hasher().hash_one(name)));
        for &hash in &hashes {
            // The likeliest entry, which this does not read.
            if let Some((name, standing)) = self.by_name.raw_entry().from_hash(hash, |_| true) {
                prefetch(name);
                prefetch(&standing.held);
                prefetch(&standing.owners);
            }
        }
        let find = |(name, hash)| {
            self.by_name.raw_entry().from_key_hashed_nocheck::<[u8]>(hash, name).map(|row| row.1)
        };
        let found = Vec::from_iter(names.zip(hashes).map(find));
        found.iter().flatten().filter_map(|standing| standing.owners.first()).for_each(prefetch);
        found
    }

    /// Says too whether the store should be told.
    #[inline]
    fn weigh(
        &self,
        standing: Option<&Standing>,
        parts: Parts,
        Inquiry { position, gaps, now, fetch }: Inquiry,
    ) -> (Outlook, bool) {
        let Some(Standing { held, since, asked, .. }) = standing else {
            return (Outlook::Coming, true);
        };
        if Micros(asked.load(Relaxed)).plus(ASKED_WITHIN) < now {
            asked.store(now.0, Relaxed);
        }
        let is_told =
            held.is_current(parts, gaps) || held.wanted.contains(parts) && held.fetch >= fetch;
        let outlook = match held.can_answer(parts, gaps) {
            true if position >= self.floor.max(*since) => Outlook::Known,
            false if held.fetch == Fetch::Unreachable => Outlook::Hopeless,
            _ => Outlook::Coming,
        };
        (outlook, !is_told || held.asked.plus(DAY) < now)
    }

    /// How many are waiting for a fetch that has not failed.
    pub fn queued(&self) -> usize {
        let is_queued = |fetch| matches!(fetch, Fetch::Later | Fetch::Awaited);
        self.tally.iter().filter(|((fetch, _), _)| is_queued(*fetch)).map(|(_, count)| count).sum()
    }

    /// How many are known, how many wanted, and how many unreachable.
    pub fn totals(&self, gaps: Gaps) -> [u64; 3] {
        let [mut known, mut wanted, mut unreachable] = [0; 3];
        for (&(fetch, answered), &count) in &self.tally {
            *match fetch {
                Fetch::Unreachable => &mut unreachable,
                _ if answered == Some(gaps) => &mut known,
                _ => &mut wanted,
            } += count as u64;
        }
        [known, wanted, unreachable]
    }

    pub fn count(&self) -> usize {
        self.by_name.len()
    }

    /// The holdings, each with the last time of asking that this instance knows.
    pub fn holdings(&self) -> impl Iterator<Item = (impl Fn() -> Option<Did>, Holding)> {
        self.by_name.iter().filter(|(_, standing)| standing.held.is_wanted()).map(
            |(name, Standing { held, asked, .. })| {
                (
                    || did_of(name.bytes()),
                    Holding { asked: held.asked.max(Micros(asked.load(Relaxed))), ..*held },
                )
            },
        )
    }
}
