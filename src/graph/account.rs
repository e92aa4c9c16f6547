//! What is known of an account apart from its records.

use std::time::Duration;

use super::{Awaiting, Holding, Micros, Record, Rev, Turn};

/// How far clocks are taken to disagree at the worst.
pub const DAY: Duration = Duration::from_secs(86_400);

/// Of two statuses with one time the later variant wins, so that a tie keeps lists in force.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::EnumString,
    strum::IntoStaticStr,
)]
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

/// The default is an account we know nothing of, which is active.
///
/// Its cutoffs each need two witnesses, a revision and a time, or else move back when the stream
/// says otherwise. So no single wrong clock or revision outranks the truth for good.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Account {
    pub status: Status,
    /// When `status` was set, by the earlier of its host's clock and the stream's.
    pub status_time: Micros,
    /// Tap's number for that event, since it sends no times. Zero from any other source.
    pub status_seq: u64,
    /// Public records seen before this time, by the stream's clock, went with a deletion.
    pub erased_before: Micros,
    /// Public records below this revision are the repository's past, if they were also seen before
    /// `floor_time`.
    pub floor: Rev,
    /// When the whole repository was announced or asked for. `None` for one from a file.
    pub floor_time: Option<Micros>,
    pub awaiting: Awaiting,
    pub held: Holding,
}

impl Account {
    /// What a status event alone says of an account. `claimed` is its host's time for it.
    pub fn with_status(status: Status, claimed: Option<Micros>, seen: Micros) -> Self {
        let erased_before = if status == Status::Deleted { seen } else { Micros::default() };
        let status_time = claimed.map_or(seen, |claimed| claimed.min(seen));
        Self { status, status_time, erased_before, ..Self::default() }
    }

    pub fn turn(&mut self, turn: Turn) {
        self.awaiting = self.awaiting.after(turn);
    }

    /// Whether a resync found too many records to read, so that their revisions are not known.
    pub fn has_unread_past(&self) -> bool {
        self.floor == Rev::MAX
    }

    /// Only an active account commits. Whether this record shows that it did after its last status.
    pub fn is_outlived_by(&self, record: &Record) -> bool {
        self.status_seq == 0 && record.rev.time().min(record.seen) > self.status_time
    }

    /// What a whole repository in a file says of an account.
    pub fn with_floor(floor: Rev) -> Self {
        Self { floor, ..Self::default() }
    }

    /// Takes in news of a status or a deletion, and returns whether it was the latest.
    ///
    /// News goes by its time, so order and repetition don't matter. But on a live stream the order
    /// is evidence too, and it is believed whenever it brings lists back into force.
    pub fn hear(&mut self, news: &Self, is_live: bool) -> bool {
        let is_resent = (1..self.status_seq).contains(&news.status_seq)
            && news.status_time < self.status_time.plus(DAY);
        let is_return = news.status == Status::Active && self.status != Status::Active;
        if is_resent && !is_return {
            return false;
        }
        let has_wrong_time = self.status_time > Micros::now().plus(DAY);
        let is_latest = (news.status_time, news.status) > (self.status_time, self.status)
            || is_live
                && (is_return || has_wrong_time || (1..news.status_seq).contains(&self.status_seq));
        self.erased_before = self.erased_before.max(match news.status {
            // One that is sent again, much later, spares what has been made since.
            Status::Deleted if !is_latest && news.status_time != self.status_time => {
                news.erased_before.min(news.status_time)
            }
            _ => news.erased_before,
        });
        if is_latest {
            // What it makes from here on must not count as erased, by whichever clock it is dated.
            if is_return && (!is_live || news.status_time < self.status_time) {
                self.erased_before = self.erased_before.min(news.status_time);
            }
            (self.status, self.status_time, self.status_seq) =
                (news.status, news.status_time, news.status_seq);
        }
        is_latest
    }

    pub fn is_past(&self, record: &Record) -> bool {
        // Most accounts have no floor, and need no look at the clock.
        let until = || {
            self.floor_time.unwrap_or_else(|| match self.floor.is_ahead_of(Micros::now()) {
                true => Micros(i64::MIN),
                false => self.floor.time().plus(DAY),
            })
        };
        record.rev < self.floor && record.seen < until()
    }

    /// Whether a deletion takes a record that we hold. A date that cannot be right does not save it,
    /// nor does the deletion's own, which its sweep gives to a record that is replayed meanwhile.
    pub fn erases(&self, record: &Record) -> bool {
        record.seen.max(Micros::default()) < self.erased_before
            || self.status == Status::Deleted
                && (record.seen == self.erased_before || record.seen > Micros::now().plus(DAY))
    }

    /// Whether a record that comes now is from before a deletion, by its host's clock too.
    pub fn predates_deletion(&self, record: &Record) -> bool {
        record.seen.max(Micros::default()) < self.erased_before
            && (record.rev.time() < self.erased_before || record.is_ahead())
    }

    /// Whether `new` is a later version of one of this account's records than `held`.
    pub fn supersedes(&self, new: &Record, held: &Record) -> bool {
        match (self.is_past(new), self.is_past(held)) {
            (true, false) => false,
            // Revisions may have fallen between the two.
            (true, true) => new.seen >= held.seen && new.supersedes(held),
            // A replayed revision from the future is above any floor.
            (false, true) => new.seen >= held.seen || new.supersedes(held),
            // Revisions fell while a fetch was under way, so it has brought the past.
            (false, false)
                if self.awaiting == Awaiting::Replacements
                    && held.rev < self.floor.min(new.rev)
                    && new.seen < held.seen =>
            {
                false
            }
            (false, false) => new.supersedes(held),
        }
    }
}

/// A repository was replaced as of `rev`. Its past stays in force until the replacements are in, so
/// a surviving block never reads as absent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Resync {
    pub rev: Rev,
    pub time: Micros,
    pub repair: Repair,
}

impl Resync {
    /// To store before a repository is asked for. Its revision only keeps it apart from others.
    pub fn fetching(asked: Micros) -> Self {
        Self { rev: Rev(1), time: asked, repair: Repair::Fetching }
    }
}

/// Where a resync's replacement records come from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Repair {
    /// They follow on Jetstream v2, with no end marker.
    Stream,
    /// They follow in the archive that a backfill is reading.
    Archive,
    /// Likewise, but nothing was announced: the archive holds the repository as it crawled it.
    Crawl,
    /// An archive's row or Tap's may be of a whole repository, or not. If we hold anything older, this
    /// becomes a refetch, and is never pending itself.
    Doubt,
    /// They follow in a file that is being imported.
    File,
    /// We have to fetch the repository.
    Refetch,
    /// It has just been asked for, so everything that we hold is older than the answer.
    Fetching,
}

impl Repair {
    pub fn is_fetch(self) -> bool {
        matches!(self, Self::Refetch | Self::Fetching)
    }
}
