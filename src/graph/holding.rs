//! What is held of an account that is fetched on demand.
//!
//! ```text
//!  asked about --> wanted --its server answers--> known --30 days unasked--> forgotten
//!                    ^                              |
//!                    +-- a gap, a resync, a return -+
//! ```

use super::{Collection, Micros};

bitflags::bitflags! {
    /// The parts of a repository that are fetched apart.
    #[derive(Clone, Copy, Debug, Default, PartialEq)]
    pub struct Parts: u8 {
        /// Blocks and subscriptions: what a pair needs of both its accounts.
        const BLOCKS = 1;
        /// Lists and their items: what a subscription needs of the list's owner.
        const LISTS = 1 << 1;
    }
}

impl Parts {
    pub fn of(collection: Collection) -> Self {
        match collection {
            Collection::Block | Collection::ListBlock => Self::BLOCKS,
            Collection::List | Collection::ListItem => Self::LISTS,
            Collection::Mute | Collection::DirectMute => Self::empty(),
        }
    }

    pub fn collections(self) -> impl Iterator<Item = Collection> {
        Collection::PUBLIC
            .into_iter()
            .filter(move |&collection| self.intersects(Self::of(collection)))
    }
}

/// The fetch that an account waits for. Asking for one only ever moves it down this list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fetch {
    #[default]
    None,
    Later,
    /// A page has waited for it, so it goes first.
    Awaited,
    /// It has failed, and is being tried again.
    Unreachable,
}

/// Changes with every gap in the stream. It is no time, so that no wrong clock can hide one.
pub type Gaps = u64;

/// The default is an account that nobody has asked about.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Holding {
    /// The stream's events for these are kept.
    pub wanted: Parts,
    /// Its server has answered for these, and nothing has cast doubt on them since.
    pub answered: Parts,
    /// We have had the records of these, which a refusal does not give.
    pub served: Parts,
    /// The stream's gaps, as they stood when the fetch that was answered began.
    pub gaps: Gaps,
    /// When it was last asked about, to within a day.
    pub asked: Micros,
    pub fetch: Fetch,
}

impl Holding {
    pub fn is_wanted(&self) -> bool {
        !self.wanted.is_empty()
    }

    #[inline]
    pub fn is_current(&self, parts: Parts, gaps: Gaps) -> bool {
        self.answered.contains(parts) && self.gaps == gaps
    }

    /// What we held of an account whose server cannot be reached is the best that anyone has.
    #[inline]
    pub fn can_answer(&self, parts: Parts, gaps: Gaps) -> bool {
        self.is_current(parts, gaps)
            || self.fetch == Fetch::Unreachable && self.served.contains(parts)
    }

    /// The repository may have changed in a way that the stream has not told.
    pub fn doubt(&mut self) {
        if self.is_wanted() {
            (self.answered, self.fetch) = (Parts::empty(), self.fetch.max(Fetch::Later));
        }
    }
}

/// What moves a [`Holding`] on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Want {
        parts: Parts,
        asked: Micros,
        fetch: Fetch,
        gaps: Gaps,
    },
    /// Follows the events that its server's answer made.
    Answered {
        parts: Parts,
        gaps: Gaps,
        is_served: bool,
    },
    Unreachable,
    /// Drops all that is held, unless it has been asked about since.
    Forget {
        idle_since: Micros,
    },
}
