//! Whether an account's copy may be answered from: the little of its row that every lookup needs.

use std::time::Duration;

use super::{Account, DAY, Failure, Flags, Gaps, Micros, Parts, Priority};

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq)]
    struct Marks: u16 {
        /// The lowest four bits are two sets of [`Parts`]: those wanted, and those in doubt.
        const _ = 0b1111;
        const QUEUED = 1 << 4;
        /// A request has already put it first.
        const HURRIED = 1 << 5;
        const FAILED = 1 << 6;
        const NOBODY_TO_ASK = 1 << 7;
        const UNCARRIED = 1 << 8;
        const PRIVATE = 1 << 9;
        const NO_ACCOUNT = 1 << 10;
    }
}

/// Twelve bytes, so that the gate can hold one for every account that is fetched or in doubt.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Standing {
    marks: Marks,
    asked_day: u16,
    gaps: u32,
    fetched_second: u32,
}

/// What a copy is judged by. A lookup takes these before it reads.
#[derive(Clone, Copy, Debug)]
pub struct Conditions {
    /// The stream's gaps so far, where an account must have been fetched to be known.
    pub on_demand: Option<Gaps>,
    /// Whether this instance can have accounts fetched.
    pub can_ask: bool,
    /// How long a copy that no stream keeps current stays good.
    pub max_lag: Duration,
    pub now: Micros,
}

/// Where several accounts are needed, the greatest holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outlook {
    Known,
    /// Not known, and its last fetch failed, so it is not worth waiting for.
    Failed,
    Coming,
}

/// Why an account is needed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Public,
    /// For a list that somebody mutes.
    Mute,
}

bitflags::bitflags! {
    /// What an answer needs of an account.
    #[derive(Clone, Copy, Debug, Default, PartialEq)]
    pub struct Needs: u8 {
        /// Its own blocks and subscriptions.
        const BLOCKS = Parts::BLOCKS.bits();
        /// The lists that it owns.
        const LISTS = Parts::LISTS.bits();
        const BLOCKED_LISTS = 1 << 2;
        const MUTED_LISTS = 1 << 3;
    }
}

impl Needs {
    /// What these flags need of a pair's actor, and of its other account.
    pub fn of(flags: Flags) -> (Self, Self) {
        let (mut actor, mut other) = (Self::empty(), Self::empty());
        actor.set(Self::BLOCKS, flags.intersects(Flags::BLOCKING | Flags::BLOCKING_BY_LIST));
        actor.set(Self::BLOCKED_LISTS, flags.contains(Flags::BLOCKING_BY_LIST));
        // A mute by a list overrides a scoped one.
        actor.set(Self::MUTED_LISTS, flags.intersects(Flags::MUTED_BY_LIST | Flags::SCOPED_MUTES));
        other.set(Self::BLOCKS, flags.intersects(Flags::BLOCKED_BY | Flags::BLOCKED_BY_LIST));
        other.set(Self::BLOCKED_LISTS, flags.contains(Flags::BLOCKED_BY_LIST));
        (actor, other)
    }

    #[inline]
    pub fn parts(self) -> Parts {
        Parts::from_bits_truncate(self.bits())
    }

    #[inline]
    pub fn has_lists_for(self, purpose: Purpose) -> bool {
        match purpose {
            Purpose::Public => self.contains(Self::BLOCKED_LISTS),
            Purpose::Mute => self.contains(Self::MUTED_LISTS),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Need<'a> {
    pub did: &'a str,
    pub needs: Needs,
}

fn day_of(time: Micros) -> u16 {
    (time.0 / DAY.as_micros() as i64) as u16
}

impl Standing {
    /// Of a DID that no directory can resolve, and that therefore has no records.
    pub const NO_ACCOUNT: Self =
        Self { marks: Marks::NO_ACCOUNT, asked_day: 0, gaps: 0, fetched_second: 0 };

    /// The default for an account that is good and was never asked about, as nearly all of a whole
    /// instance's are.
    pub fn of(account: &Account) -> Self {
        let Account { wanted, visit, failure, queued, .. } = account;
        if wanted.is_empty() && queued.is_none() && !visit.is_uncarried {
            return Self::default();
        }
        let doubted = match failure {
            Some(Failure::NoRepository) => Parts::empty(),
            Some(Failure::Inactive) => account.doubted - Parts::LISTS,
            _ => account.doubted,
        };
        let mut marks = Marks::from_bits_retain((wanted.bits() | doubted.bits() << 2).into());
        marks.set(Marks::QUEUED, queued.is_some());
        marks.set(Marks::HURRIED, *queued == Some(Priority::Awaited));
        marks.set(Marks::FAILED, account.has_failed());
        marks.set(Marks::NOBODY_TO_ASK, *failure == Some(Failure::NobodyToAsk));
        marks.set(Marks::UNCARRIED, visit.is_uncarried);
        marks.set(Marks::PRIVATE, account.is_wanted_privately);
        Self {
            marks,
            asked_day: day_of(account.asked),
            gaps: visit.gaps as u32,
            fetched_second: (visit.time.0 / 1_000_000) as u32,
        }
    }

    /// On demand, that of an account whose blocks are good and were asked about today.
    #[inline]
    pub fn usual(conditions: &Conditions) -> Self {
        Self {
            marks: Marks::from_bits_retain(Parts::BLOCKS.bits().into()),
            asked_day: day_of(conditions.now),
            gaps: conditions.on_demand.unwrap_or(0) as u32,
            fetched_second: 0,
        }
    }

    /// Whether it is like that, whenever it was fetched.
    #[inline]
    pub fn is_as(self, usual: Self) -> bool {
        Self { fetched_second: 0, ..self } == usual
    }

    #[inline]
    pub fn wanted(self) -> Parts {
        Parts::from_bits_truncate(self.marks.bits() as u8)
    }

    #[inline]
    fn doubted(self) -> Parts {
        Parts::from_bits_truncate(self.marks.bits() as u8 >> 2)
    }

    pub fn is_queued(self) -> bool {
        self.marks.contains(Marks::QUEUED)
    }

    pub fn has_failed(self) -> bool {
        self.marks.contains(Marks::FAILED)
    }

    pub fn is_uncarried(self) -> bool {
        self.marks.contains(Marks::UNCARRIED)
    }

    /// Whether the stream has had a gap since the last fetch began.
    #[inline]
    pub fn predates_a_gap(self, conditions: &Conditions) -> bool {
        conditions.on_demand.is_some_and(|gaps| gaps as u32 != self.gaps)
    }

    /// Whether no stream keeps it current, and this share of its time has passed.
    #[inline]
    fn has_aged(self, share: f64, conditions: &Conditions) -> bool {
        let fetched = Micros(i64::from(self.fetched_second) * 1_000_000);
        // A fetch that is dated ahead of our clock is of no known age.
        let age = || conditions.now.since(fetched).max(fetched.since(conditions.now));
        self.is_uncarried() && age() >= conditions.max_lag.mul_f64(share)
    }

    pub fn is_nearly_expired(self, conditions: &Conditions) -> bool {
        self.has_aged(0.8, conditions)
    }

    /// Whether the store has yet to be told that these parts are wanted.
    #[inline]
    pub fn is_unwanted(self, parts: Parts, purpose: Purpose, conditions: &Conditions) -> bool {
        let is_hidden = self.marks.contains(Marks::PRIVATE)
            && parts.contains(Parts::LISTS)
            && purpose == Purpose::Public;
        conditions.on_demand.is_some() && (!self.wanted().contains(parts) || is_hidden)
    }

    #[inline]
    pub fn was_asked_today(self, conditions: &Conditions) -> bool {
        conditions.on_demand.is_none() || self.asked_day >= day_of(conditions.now)
    }

    #[inline]
    pub fn outlook(self, parts: Parts, purpose: Purpose, conditions: &Conditions) -> Outlook {
        if self.marks.contains(Marks::NO_ACCOUNT) {
            return Outlook::Known;
        }
        if self.is_unwanted(parts, purpose, conditions) || self.predates_a_gap(conditions) {
            return Outlook::Coming;
        }
        let is_heeded = conditions.can_ask || !self.marks.contains(Marks::NOBODY_TO_ASK);
        let is_doubted = is_heeded && self.doubted().intersects(parts);
        if !is_doubted && !self.has_aged(1.0, conditions) {
            return Outlook::Known;
        }
        if self.has_failed() { Outlook::Failed } else { Outlook::Coming }
    }

    /// Whether a lookup that needs these parts has anything to tell the fetcher.
    #[inline]
    pub fn needs_request(self, parts: Parts, purpose: Purpose, conditions: &Conditions) -> bool {
        if self.marks.contains(Marks::NO_ACCOUNT) {
            return false;
        }
        if self.is_unwanted(parts, purpose, conditions) || !self.was_asked_today(conditions) {
            return true;
        }
        if self.has_failed() {
            return self.predates_a_gap(conditions);
        }
        match self.outlook(parts, purpose, conditions) {
            Outlook::Known => !self.is_queued() && self.is_nearly_expired(conditions),
            _ => !self.marks.contains(Marks::HURRIED),
        }
    }

    #[inline]
    pub fn pack(self) -> (u64, u32) {
        (
            u64::from(self.gaps) << 32 | u64::from(self.fetched_second),
            u32::from(self.asked_day) << 16 | u32::from(self.marks.bits()),
        )
    }

    #[inline]
    pub fn unpack(wide: u64, narrow: u32) -> Self {
        Self {
            marks: Marks::from_bits_retain(narrow as u16),
            asked_day: (narrow >> 16) as u16,
            gaps: (wide >> 32) as u32,
            fetched_second: wide as u32,
        }
    }
}
