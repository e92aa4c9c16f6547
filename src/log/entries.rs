//! Appending to the log, following it and trimming it.

use std::{sync::Arc, time::Duration};

use crate::{
    chaos::crash_point,
    format::binary::put_change,
    graph::{Change, Micros, Note, Notes},
    store::{Entry, Head, LogStore, Mark, Position, Result, Store, StoreError},
};

/// Room for an entry's own fields.
const ENTRY_HEADER_BYTES: usize = 64;
/// At most 4 MiB from a CQL store.
pub(super) const ENTRIES_PER_READ: u64 = 16;
/// How long a reader waits for the writer to apply an entry that it has logged.
const APPLY_DEADLINE: Duration = Duration::from_secs(15);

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

#[derive(PartialEq)]
pub enum Replayed {
    All,
    Paused,
    Lost(&'static str),
}

impl Log {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store }
    }

    /// The part of the store that holds no rows of the graph. For those, ask [`super::Recovery`].
    pub fn store(&self) -> &dyn LogStore {
        &*self.store
    }

    pub async fn notes(&self) -> Result<Notes> {
        self.store.notes().await
    }

    /// Cuts changes into entries of bounded size, keeping their order.
    pub fn pieces(&self, changes: Vec<Change>) -> Vec<Vec<Change>> {
        let mut pieces: Vec<Vec<Change>> = Vec::new();
        let (count, mut room, mut encoded) = (changes.len(), 0, Vec::new());
        for change in changes {
            encoded.clear();
            put_change(&mut encoded, &change);
            let size = encoded.len();
            if size > room {
                // Usually the first piece takes them all.
                pieces.push(Vec::with_capacity(if pieces.is_empty() { count } else { 0 }));
                room = self.store.batch_sizes().entry_bytes - ENTRY_HEADER_BYTES;
            }
            room = room.saturating_sub(size);
            pieces.last_mut().expect("a piece was just begun").push(change);
        }
        pieces
    }

    /// Logs and applies changes that were resolved as of `head`.
    pub async fn append(&self, head: &mut Head, changes: Vec<Change>) -> Result<Appended> {
        let entry = Arc::new(Entry::after(head, self.store.now(), changes));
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
        if self.store.head().await?.start > entry.mark.position {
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
        let is_passable = |entry: &Entry| !entry.changes.iter().any(&matters);
        if self.replay(&mut mark, &latest, is_passable).await? == Replayed::Paused {
            return Ok(false);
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

    /// A position that includes every entry whose rows could have been read before this call.
    pub async fn reach_of_rows(&self) -> Result<Position> {
        let head = self.store.head().await?.mark.position;
        Ok(head + self.store.entries(head + 1, 1).await?.len() as u64)
    }

    /// A head that has reached [`Log::reach_of_rows`]. It writes nothing, so any instance may ask.
    pub async fn settled_head(&self) -> Result<Head> {
        let (reach, began) = (self.reach_of_rows().await?, tokio::time::Instant::now());
        while began.elapsed() < APPLY_DEADLINE {
            match self.store.head().await? {
                head if head.mark.position >= reach => return Ok(head),
                _ => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
        Err(StoreError::Unavailable("no writer has applied the last entry of its log".into()))
    }

    /// Whether these notes include one of the entry after `mark`, whose rows go before its head.
    pub async fn has_written_ahead(&self, mark: Mark, notes: &Notes) -> Result<bool> {
        let next = self.store.entries(mark.position + 1, 1).await?;
        Ok(next.iter().flat_map(|entry| &entry.changes).any(|change| {
            // That there are mutes says nothing of any one record, and is repeated with each.
            matches!(change, Change::Note { name, note }
                if *note != Note::Mutes && notes.get(name) == Some(note))
        }))
    }

    /// Whether the log holds this very entry.
    pub async fn holds(&self, mark: Mark) -> Result<bool> {
        Ok(self.store.entries(mark.position, 1).await?.pop().is_some_and(|held| held.mark == mark))
    }

    /// The next applied entries after `mark`, up to `head`.
    pub async fn follow(&self, mark: Mark, head: &Head) -> Result<Following> {
        if mark == head.mark {
            return Ok(Following::UpToDate);
        }
        if mark.position >= head.mark.position {
            // A crash takes the head back and leaves the entries, which will be applied again.
            return Ok(match self.holds(mark).await? {
                true => Following::UpToDate,
                false => Following::Lost("the log's head went back, as after a restore"),
            });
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

    /// The one loop by which the log is followed: hands each entry from after `mark` up to `head` to
    /// `take_in`, which says whether to go on. `mark` keeps the progress even if the store fails.
    pub async fn replay(
        &self,
        mark: &mut Mark,
        head: &Head,
        mut take_in: impl FnMut(&Entry) -> bool,
    ) -> Result<Replayed> {
        loop {
            let entries = match self.follow(*mark, head).await? {
                Following::Entries(entries) => entries,
                Following::UpToDate => return Ok(Replayed::All),
                Following::Lost(reason) => return Ok(Replayed::Lost(reason)),
            };
            for entry in &entries {
                *mark = entry.mark;
                if !take_in(entry) {
                    return Ok(Replayed::Paused);
                }
            }
        }
    }

    /// For a follower that mirrors rows. False if it must start over: the log does not lead to `head`,
    /// a bulk load has added rows that are in no entry, or `take_in` said so.
    pub async fn replay_rows(
        &self,
        mark: &mut Mark,
        head: &Head,
        mut take_in: impl FnMut(&Entry) -> bool,
    ) -> Result<bool> {
        let take_in = |entry: &Entry| !entry.ends_a_load() && take_in(entry);
        Ok(self.replay(mark, head, take_in).await? == Replayed::All)
    }

    /// Drops entries older than `retention`, but never the head, nor any from `needed` on.
    pub async fn trim(&self, retention: Duration, needed: Position) -> Result<()> {
        let head = self.store.head().await?;
        let start = self.first_since(&head, self.store.now().minus(retention)).await?.min(needed);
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Embedded;

    fn note(name: impl ToString) -> Change {
        Change::Note { name: name.to_string(), note: Note::Mutes }
    }

    /// A log with an entry for each name, and the head after each.
    async fn log_of(names: &[&str]) -> (tempfile::TempDir, Log, Vec<Head>) {
        let folder = tempfile::tempdir().unwrap();
        let log = Log::new(Arc::new(Embedded::open(folder.path()).unwrap()));
        let mut heads = vec![Head::default()];
        for name in names {
            let mut head = heads[heads.len() - 1];
            assert!(matches!(
                log.append(&mut head, vec![note(name)]).await,
                Ok(Appended::Applied(_))
            ));
            heads.push(head);
        }
        (folder, log, heads)
    }

    async fn verdict(log: &Log, mark: Mark, head: &Head) -> String {
        match log.follow(mark, head).await.unwrap() {
            Following::Entries(entries) => format!("{} entries", entries.len()),
            Following::UpToDate => "up to date".into(),
            Following::Lost(reason) => reason.into(),
        }
    }

    #[tokio::test]
    async fn a_head_that_went_back_is_a_crash_if_the_entry_is_there_and_a_restore_if_not() {
        let (_folder, log, heads) = log_of(&["a", "b", "c"]).await;
        assert_eq!(verdict(&log, heads[1].mark, &heads[3]).await, "2 entries");
        assert_eq!(verdict(&log, heads[3].mark, &heads[1]).await, "up to date");
        let other = |position| Mark { position, id: 0 };
        assert!(verdict(&log, other(3), &heads[1]).await.contains("restore"));
        assert!(verdict(&log, other(1), &heads[3]).await.contains("rewritten"));
    }

    #[tokio::test]
    async fn a_trim_spares_the_head_and_what_a_redo_needs() {
        let (_folder, log, heads) = log_of(&["a", "b", "c", "d"]).await;
        for (needed, start) in [(2, 2), (Position::MAX, 4)] {
            log.trim(Duration::ZERO, needed).await.unwrap();
            let head = log.store.head().await.unwrap();
            assert_eq!(head.start, start);
            assert!(verdict(&log, heads[start as usize - 2].mark, &head).await.contains("trimmed"));
            assert!(verdict(&log, heads[start as usize - 1].mark, &head).await.contains("entries"));
        }
    }

    #[tokio::test]
    async fn a_writer_passes_over_only_entries_that_do_not_matter_to_it() {
        let (_folder, log, heads) = log_of(&["a", "b", "c"]).await;
        for (name, passes) in [("a", true), ("c", false)] {
            let mut head = heads[1];
            assert_eq!(
                log.pass_over(&mut head, |change| *change == note(name)).await.unwrap(),
                passes
            );
            assert_eq!(head, heads[if passes { 3 } else { 1 }]);
        }
    }

    #[tokio::test]
    async fn pieces_keep_their_order_and_fit_an_entry() {
        let (_folder, log, _) = log_of(&[]).await;
        let changes: Vec<_> = (0..2000).map(|number| note(format!("{number:5000}"))).collect();
        let pieces = log.pieces(changes.clone());
        assert_eq!((pieces.len(), pieces.concat()), (3, changes));
        for piece in pieces {
            let entry = Entry::after(&Head::default(), Micros(1), piece);
            assert!(entry.encode().len() <= log.store.batch_sizes().entry_bytes);
            assert_eq!(Entry::decode(&entry.encode()).unwrap(), entry);
        }
    }
}
