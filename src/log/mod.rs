//! The change log: the one order in which all writes happen, whoever makes them.
//!
//! A writer resolves events against the rows as of some head and appends the result to the next
//! slot, on condition that it is free. So writers can't diverge, and the lease only saves them
//! from competing.

mod lease;

use std::{sync::Arc, time::Duration};

pub use lease::{Leadership, Role, Term};

use crate::{
    chaos::crash_point,
    graph::{Change, Micros},
    store::{Entry, Head, Mark, Position, Result, Store},
};

/// Room for an entry's own fields.
const ENTRY_HEADER_BYTES: usize = 64;
/// At most 8 MiB from a CQL store.
const ENTRIES_PER_READ: u64 = 32;
/// Three times the interval at which a CQL server syncs plain writes.
pub const UNSYNCED_SPAN: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Log {
    store: Arc<dyn Store>,
}

pub enum Appended {
    Applied(Arc<Entry>),
    /// Another entry got there first, perhaps one of ours whose append timed out.
    Overtaken(Vec<Change>),
}

/// What a follower finds after the entry it has.
pub enum Following {
    Entries(Vec<Entry>),
    UpToDate,
    /// The log no longer leads from that entry to the head.
    Lost(&'static str),
}

impl Log {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store }
    }

    /// Cuts changes into entries of bounded size, keeping their order.
    pub fn pieces(&self, changes: Vec<Change>) -> Vec<Vec<Change>> {
        let mut pieces: Vec<Vec<Change>> = Vec::new();
        let (count, mut room) = (changes.len(), 0);
        for change in changes {
            let size =
                postcard::serialize_with_flavor(&change, postcard::ser_flavors::Size::default())
                    .expect("a change always serializes");
            if size > room {
                // Usually the first piece takes them all.
                pieces.push(Vec::with_capacity(if pieces.is_empty() { count } else { 0 }));
                room = self.store.appetite().entry_bytes - ENTRY_HEADER_BYTES;
            }
            room = room.saturating_sub(size);
            pieces.last_mut().expect("a piece was just begun").push(change);
        }
        pieces
    }

    /// Logs and applies changes that were resolved as of `head`.
    pub async fn append(&self, head: &mut Head, changes: Vec<Change>) -> Result<Appended> {
        let entry = Arc::new(Entry::after(head.mark, head.written, changes));
        let overtaken = |entry| Appended::Overtaken(Arc::<Entry>::unwrap_or_clone(entry).changes);
        crash_point("before-append");
        if !self.store.append(&entry).await? {
            if let Some(winner) = self.store.settled_entry(entry.mark.position).await? {
                self.store.apply(&[winner]).await?;
            }
            return Ok(overtaken(entry));
        }
        crash_point("after-append");
        // A writer that slept through a trim has found a slot free only because it was dropped.
        if self.store.is_shared() && self.store.head().await?.start > entry.mark.position {
            return Ok(overtaken(entry));
        }
        self.store.apply(std::slice::from_ref(&entry)).await?;
        crash_point("after-apply");
        *head = Head { mark: entry.mark, written: entry.written, ..*head };
        Ok(Appended::Applied(entry))
    }

    /// Moves `head` to the log's head, unless an entry on the way has a change that `matters`.
    pub async fn pass_over(
        &self,
        head: &mut Head,
        matters: impl Fn(&Change) -> bool,
    ) -> Result<bool> {
        let (mut mark, latest) = (head.mark, self.store.head().await?);
        while let Following::Entries(entries) = self.follow(mark, &latest).await? {
            if entries.iter().flat_map(|entry| &entry.changes).any(&matters) {
                return Ok(false);
            }
            mark = entries[entries.len() - 1].mark;
        }
        *head = latest;
        Ok(mark == latest.mark)
    }

    /// Applies the entry after `head`, if one was logged or an append that timed out could still
    /// log one. Returns whether there was one.
    pub async fn finish_next(&self, head: &Head) -> Result<bool> {
        let Some(entry) = self.store.settled_entry(head.mark.position + 1).await? else {
            return Ok(false);
        };
        self.store.apply(&[entry]).await?;
        Ok(true)
    }

    /// A head that includes every entry whose rows could have been read before this call.
    pub async fn settled_head(&self) -> Result<Head> {
        let head = self.store.head().await?;
        if self.finish_next(&head).await? { self.store.head().await } else { Ok(head) }
    }

    /// Applies the end of the log again. A CQL server syncs conditional writes at once but
    /// plain ones only every few seconds, so a crash can lose rows and keep their entries.
    pub async fn redo(&self) -> Result<()> {
        let head = self.store.head().await?;
        let mut next = self.first_since(&head, head.written.minus(UNSYNCED_SPAN)).await?;
        // The span before that too, across any outage: an earlier redo may just have written it.
        if let Some(before) = self.store.entries(next - 1, 1).await?.pop() {
            next = self.first_since(&head, before.written.minus(UNSYNCED_SPAN)).await?;
        }
        while let entries = self.store.entries(next, ENTRIES_PER_READ as usize).await?
            && !entries.is_empty()
        {
            self.store.apply(&entries).await?;
            next += entries.len() as u64;
        }
        Ok(())
    }

    /// The next applied entries after `mark`, up to `head`.
    pub async fn follow(&self, mark: Mark, head: &Head) -> Result<Following> {
        if mark == head.mark {
            return Ok(Following::UpToDate);
        }
        if mark.position >= head.mark.position {
            return Ok(Following::Lost("the log's head went back, as after a restore"));
        }
        if mark.position + 1 < head.start {
            return Ok(Following::Lost("the log has been trimmed since"));
        }
        let count = (head.mark.position - mark.position).min(ENTRIES_PER_READ);
        let entries = self.store.entries(mark.position + 1, count as usize).await?;
        Ok(match entries.first() {
            None => Following::Lost("the log has a hole"),
            Some(first) if !first.follows(mark) => {
                Following::Lost("the log has been rewritten since")
            }
            Some(_) => Following::Entries(entries),
        })
    }

    /// Drops entries older than `retention`, but never the head.
    pub async fn trim(&self, retention: Duration) -> Result<()> {
        let head = self.store.head().await?;
        let start = self.first_since(&head, Micros::now().minus(retention)).await?;
        if start > head.start.max(1) {
            self.store.trim(start).await?;
        }
        Ok(())
    }

    /// The first entry written at or after `time`, or else the head.
    pub async fn first_since(&self, head: &Head, time: Micros) -> Result<Position> {
        let (mut low, mut high) = (head.start.max(1), head.mark.position);
        while low < high {
            let middle = low.midpoint(high);
            match self.store.entries(middle, 1).await?.first() {
                Some(entry) if entry.written >= time => high = middle,
                _ => low = middle + 1,
            }
        }
        Ok(low)
    }
}
