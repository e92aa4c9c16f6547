//! What is known of an account apart from its records.
//!
//! Our copy of an account is good, or it is in doubt. A copy in doubt is fetched and replaced whole,
//! and until then it gives no "no".
//!
//! ```text
//!           any doubt               a fetch begins: epoch + 1
//!     good -----------> in doubt -----------------------------> being fetched
//!       ^                   ^----- it fails, or a new doubt comes ----+ |
//!       +------------ the whole reply is in: older epochs are void -----+
//! ```

use std::sync::Arc;

use super::{Collection, Did, Event, Micros, Rev};

/// Counts the times that an account's copy has been replaced. Each record has the epoch in which it
/// was stored.
pub type Epoch = u32;

/// A value that changes with every gap in the stream. An account that was fetched under another
/// value may have missed something.
pub type Gaps = u64;

/// Tells one fetch of an account from any other. It is random.
pub type Ticket = u64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Status {
    Deactivated,
    Suspended,
    Takendown,
    Deleted,
    #[default]
    Active,
}

impl Status {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// Places a status among the others of its account, as a revision places a record.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stamp {
    pub time: Micros,
    /// Tap sends no times, but numbers its events. Zero from any other source.
    pub number: u64,
}

impl Stamp {
    pub fn at(time: Micros) -> Self {
        Self { time, number: 0 }
    }

    pub fn compare(self, other: Self) -> std::cmp::Ordering {
        if self.number > 0 && other.number > 0 {
            return self.number.cmp(&other.number);
        }
        self.time.cmp(&other.time)
    }
}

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Background,
    /// A request is waiting for it.
    Awaited,
}

/// Where the records come from that are replacing an account's. Those of a `Stream`, an `Archive` or
/// a `File` are the repository as of a revision.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Replacement {
    Fetch(Ticket),
    /// On Jetstream v2 they follow a `#sync` of this time, and nothing marks their end.
    Stream(Rev, Micros),
    /// As the archive had it at this time.
    Archive(Rev, Micros),
    File(Rev),
}

/// Why an account has not been fetched.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    /// An error, a reply that cannot be read, or calls that disagree.
    Unreachable,
    NotRegistered,
    TooLarge,
    /// Its server calls it inactive, so its lists are void and its blocks cannot be read.
    Inactive,
    /// Its server has no such repository, so it has no blocks but those that we hold.
    NoRepository,
    /// The doubt arose where nothing could be asked. Only an instance that can ask heeds it.
    NobodyToAsk,
}

/// How a fetch ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    /// All the records of these parts have come.
    Served(Parts, Rev),
    /// With the account's status, if the server is one that may speak for it.
    Failed(Failure, Option<Status>),
    /// The directory says that the DID is gone for good.
    Tombstone,
}

/// The circumstances of an account's last fetch.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Visit {
    /// When it began.
    pub time: Micros,
    pub gaps: Gaps,
    pub server: Option<Arc<str>>,
    /// No stream tells of the account's changes, so the copy soon expires.
    pub is_uncarried: bool,
}

/// The default is an account with no row. It is active. A whole instance takes its copy to be good,
/// and one on demand has not fetched it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Account {
    pub status: Status,
    /// Of the last status that a source told of.
    pub stamp: Stamp,
    /// The relay has said that it is dropping the account's commits.
    pub is_throttled: bool,
    /// History hides what the account did before this time.
    pub deleted_at: Micros,

    pub epoch: Epoch,
    /// The copy includes every commit up to this revision.
    pub rev: Rev,
    pub doubted: Parts,
    /// Set while it is to be fetched. A good copy is queued too, to be read again.
    pub queued: Option<Priority>,
    pub replacement: Option<Replacement>,
    pub failure: Option<Failure>,
    /// Fetches in a row that have failed.
    pub attempts: u8,
    pub visit: Visit,

    /// On demand, the parts that were asked about. The stream's events are kept only for those.
    pub wanted: Parts,
    /// Its lists are wanted only because somebody mutes one, which must not show.
    pub is_wanted_privately: bool,
    /// Until its lists have been fetched, a hash of the subscriber that they are wanted for; else zero.
    /// The owners that one account names share its turns.
    pub sponsor: u32,
    /// When it was last asked about, to within a day.
    pub asked: Micros,
}

impl Account {
    /// Also disowns any replacement that is under way, since that may be from before the cause.
    pub fn doubt(&mut self) {
        self.doubted = Parts::all();
        self.queued = self.queued.max(Some(Priority::Background));
        self.replacement = None;
        self.rev = Rev::default();
        // It is asked for again at once, unless that would only fill the disk.
        if self.failure != Some(Failure::TooLarge) {
            self.failure = None;
            self.attempts = 0;
        }
    }

    /// A doubt where nothing can be asked. It is kept for an instance that can.
    pub fn doubt_unasked(&mut self) {
        let was_good = self.doubted.is_empty() || self.failure == Some(Failure::NobodyToAsk);
        self.doubt();
        if was_good {
            self.failure = Some(Failure::NobodyToAsk);
        }
    }

    /// The events that tell another store what a copy of the records would not.
    pub fn as_events(&self, did: &Did) -> Vec<Event> {
        let mut events = Vec::new();
        if self.status != Status::Active || self.stamp != Stamp::default() {
            events.push(Event::Status { did: did.clone(), status: self.status, stamp: self.stamp });
        }
        if matches!(self.failure, Some(Failure::NobodyToAsk | Failure::NoRepository)) {
            events.push(Event::Doubt { did: did.clone() });
        } else if !self.doubted.is_empty() || self.visit.is_uncarried {
            events.push(Event::InDoubt { did: did.clone() });
        }
        events
    }

    pub fn is_being_fetched(&self) -> bool {
        matches!(self.replacement, Some(Replacement::Fetch(_)))
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some_and(|failure| failure != Failure::NobodyToAsk)
    }
}
