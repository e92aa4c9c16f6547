//! One open store: appends to the log, applies entries to the trees, and flushes and merges those in
//! the background. Every call here blocks.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, MutexGuard, OnceLock,
        atomic::{
            AtomicBool, AtomicU64,
            Ordering::{Relaxed, SeqCst},
        },
        mpsc,
    },
    thread::JoinHandle,
    time::Duration,
};

use super::{
    Buffers,
    failure::{damaged, failed},
    journal::Journal,
    keys::{self, Tree, Write},
    manifest::Manifest,
    trees::Trees,
};
use crate::{
    chaos::crash_point,
    graph::Change,
    store::{Entry, Head, Identity, Position, Result, StoreError},
};

/// Writes wait while a tree has this many runs to merge.
const MOST_RUNS: usize = 24;
/// More than this between two calls of [`Engine::tidy`] is a load.
const LOAD_BYTES: u64 = 1 << 20;
/// Read with each call of [`Engine::tidy`], until every row has been read once since the start.
const SCRUBBED_ROWS: usize = 10_000;

pub struct Engine {
    shared: Arc<Shared>,
    /// Held for the whole of a write, which makes "append if the slot is free" atomic.
    writing: Mutex<Writing>,
    head: Mutex<Head>,
    /// The position of the last append, from before it is logged.
    appending: AtomicU64,
    flush_bytes: u64,
    bytes_since_tidy: AtomicU64,
    /// The tree that is being read for damage, and the last key read.
    scrubbed: Mutex<(usize, Option<Vec<u8>>)>,
    merging: Option<JoinHandle<()>>,
}

/// What the background threads work on too.
struct Shared {
    folder: PathBuf,
    trees: Trees,
    journal: Journal,
    manifest: Mutex<Manifest>,
    /// After a failed write nothing more is written: the log may end in half an entry.
    failure: OnceLock<StoreError>,
    damage: OnceLock<StoreError>,
    /// Wakes the merging thread, with whether writes are quiet.
    merges: mpsc::SyncSender<bool>,
    is_closing: AtomicBool,
}

#[derive(Default)]
struct Writing {
    unflushed_bytes: u64,
    flushing: Option<JoinHandle<()>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a write panicked")
}

/// Does two things, on two threads if they are about enough rows to repay starting one.
pub fn both<A, B: Send>(
    rows: usize,
    first: impl FnOnce() -> A,
    second: impl FnOnce() -> B + Send,
) -> (A, B) {
    if rows < 1000 {
        return (first(), second());
    }
    std::thread::scope(|scope| {
        let second = scope.spawn(second);
        (first(), second.join().expect("a helping thread panicked"))
    })
}

impl Engine {
    pub fn create(folder: &Path, identity: Identity) -> Result<Self> {
        let journal = Journal::create(&folder.join("log"))?;
        // 0.1.0 takes a folder without this file for an empty store; with it, it refuses to start.
        fs::write(folder.join("version"), "blocksieve store 2\n").map_err(failed)?;
        let trees = Trees::open(&folder.join("tables"), None, Buffers::USUAL.cache)?;
        let manifest = Manifest {
            identity,
            flushed: Default::default(),
            flushes: Default::default(),
            log_start: 0,
        };
        Ok(Self::start(folder, trees, journal, manifest, Buffers::USUAL))
    }

    /// Refuses a store that lacks anything that was acknowledged, and then leaves it as it was.
    pub(super) fn open(folder: &Path, buffers: Buffers) -> Result<Self> {
        let manifest = Manifest::load(folder)?;
        let journal = Journal::open(&folder.join("log"))?;
        let acknowledged = journal.acknowledged()?;
        let trees = Trees::open(&folder.join("tables"), Some(&manifest.flushes), buffers.cache)?;
        // So that an earlier release refuses what this one is about to write.
        manifest.upgrade(folder)?;
        let engine = Self::start(folder, trees, journal, manifest, buffers);
        while let entries = engine.entries(engine.head().mark.position + 1, usize::MAX)?
            && entries.first().is_some_and(|first| first.follows(engine.head().mark))
        {
            entries.iter().for_each(|entry| engine.apply(entry, &mut lock(&engine.writing)));
        }
        match engine.head().mark.position {
            reached if reached >= acknowledged => Ok(engine),
            reached => Err(damaged(format_args!(
                "its log is readable up to entry {reached}, but {acknowledged} were acknowledged"
            ))),
        }
    }

    fn start(
        folder: &Path,
        trees: Trees,
        journal: Journal,
        manifest: Manifest,
        buffers: Buffers,
    ) -> Self {
        let Manifest { flushed: (mark, written), log_start: start, .. } = manifest;
        let (merges, wakings) = mpsc::sync_channel(1);
        let shared = Arc::new(Shared {
            folder: folder.into(),
            trees,
            journal,
            manifest: manifest.into(),
            failure: OnceLock::new(),
            damage: OnceLock::new(),
            merges,
            is_closing: false.into(),
        });
        let merger = shared.clone();
        Self {
            shared,
            writing: Mutex::default(),
            head: Head { mark, written, start }.into(),
            appending: 0.into(),
            flush_bytes: buffers.unflushed,
            bytes_since_tidy: 0.into(),
            scrubbed: Mutex::default(),
            merging: Some(std::thread::spawn(move || merger.merge(&wakings))),
        }
    }

    pub fn identity(&self) -> Identity {
        lock(&self.shared.manifest).identity
    }

    pub fn head(&self) -> Head {
        *lock(&self.head)
    }

    pub fn trees(&self) -> &Trees {
        &self.shared.trees
    }

    /// Whether the log surely ends before this position.
    pub fn ends_before(&self, position: Position) -> bool {
        self.head().mark.position.max(self.appending.load(SeqCst)) < position
    }

    pub fn entries(&self, from: Position, limit: usize) -> Result<Vec<Entry>> {
        self.shared.journal.read(from, limit, Entry::decode)
    }

    /// Remembers the error, if it is one that lasts.
    pub fn noting<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|error| self.shared.note(error))
    }

    /// Fails from the moment that any damage has been met.
    pub fn check_undamaged(&self) -> Result<()> {
        self.noting(self.shared.journal.check_in_place())?;
        self.shared.damage.get().cloned().map_or(Ok(()), Err)
    }

    fn check_writable(&self) -> Result<()> {
        self.shared.failure.get().or(self.shared.damage.get()).cloned().map_or(Ok(()), Err)
    }

    /// Logs an entry durably, and applies it.
    pub fn append(&self, entry: &Entry) -> Result<bool> {
        let writing = &mut *lock(&self.writing);
        if entry.mark.position != self.head().mark.position + 1 {
            return Ok(false);
        }
        self.make_room(writing)?;
        self.appending.store(entry.mark.position, SeqCst);
        let journal = &self.shared.journal;
        let logged = journal.write(entry.mark.position, &entry.encode());
        logged.and_then(|()| journal.commit(entry.mark.position)).inspect_err(|error| {
            let _ = self.shared.failure.set(error.clone());
        })?;
        crash_point("mid-apply");
        self.apply(entry, writing);
        Ok(true)
    }

    fn apply(&self, entry: &Entry, writing: &mut Writing) {
        self.write_rows(&entry.changes, writing);
        let head = &mut *lock(&self.head);
        (head.mark, head.written) = (entry.mark, entry.written);
    }

    /// Adds go first, so that a lookup meanwhile cannot fall between a record and its replacement.
    fn write_rows(&self, changes: &[Change], writing: &mut Writing) {
        let mut phases: [[Vec<Write>; 2]; 2] = Default::default();
        for change in changes {
            keys::writes_of(change, |write, takes_away| {
                let half = usize::from(write.tree >= Tree::Reverse);
                phases[usize::from(takes_away)][half].push(write);
            });
        }
        for [first, second] in phases {
            let trees = self.trees();
            let (first, second) = both(second.len(), || trees.write(first), || trees.write(second));
            writing.unflushed_bytes += first + second;
            self.bytes_since_tidy.fetch_add(first + second, Relaxed);
        }
    }

    fn make_room(&self, writing: &mut Writing) -> Result<()> {
        if writing.unflushed_bytes >= self.flush_bytes {
            while self.trees().backlog() >= MOST_RUNS && self.check_writable().is_ok() {
                let _ = self.shared.merges.try_send(false);
                std::thread::sleep(Duration::from_millis(20));
            }
            self.begin_flush(writing)?;
        }
        self.check_writable()
    }

    fn begin_flush(&self, writing: &mut Writing) -> Result<()> {
        self.await_flush(writing)?;
        let (shared, head) = (self.shared.clone(), self.head());
        let mut flushes = lock(&shared.manifest).flushes;
        shared.trees.set_aside(&mut flushes);
        writing.unflushed_bytes = 0;
        writing.flushing = Some(std::thread::spawn(move || {
            let flushed = shared.trees.flush().and_then(|()| {
                crash_point("mid-flush");
                shared.amend(|manifest| {
                    (manifest.flushed, manifest.flushes) = ((head.mark, head.written), flushes);
                })
            });
            match flushed {
                Ok(()) => _ = shared.merges.try_send(false),
                Err(error) => _ = shared.failure.set(error),
            }
        }));
        Ok(())
    }

    fn await_flush(&self, writing: &mut Writing) -> Result<()> {
        writing.flushing.take().map(JoinHandle::join).transpose().expect("a flush panicked");
        self.check_writable()
    }

    /// Removes every row but the notes, with no log entry.
    pub fn clear(&self) -> Result<()> {
        for (tree, _) in Tree::ALL.into_iter().filter(|&(tree, _)| tree != Tree::Notes) {
            let mut rows = self.trees().range(tree, keys::after(None)).peekable();
            while rows.peek().is_some() {
                let removals = rows
                    .by_ref()
                    .take(100_000)
                    .map(|row| Ok(keys::Write { tree, key: row?.0.to_vec(), value: None }));
                self.trees().write(removals.collect::<Result<_>>()?);
                self.flush()?;
            }
        }
        Ok(())
    }

    /// Leaves the next start nothing to apply.
    pub fn flush(&self) -> Result<()> {
        let writing = &mut *lock(&self.writing);
        self.begin_flush(writing)?;
        self.await_flush(writing)?;
        self.shared.journal.sync_acknowledged()
    }

    pub fn trim(&self, start: Position) -> Result<()> {
        if start > lock(&self.shared.manifest).flushed.0.position + 1 {
            self.flush()?;
        }
        let start = start.max(self.head().start);
        self.shared.amend(|manifest| manifest.log_start = start)?;
        lock(&self.head).start = start;
        self.shared.journal.trim(start)
    }

    pub fn tidy(&self) -> Result<()> {
        self.shared.journal.sync_acknowledged()?;
        if self.bytes_since_tidy.swap(0, Relaxed) > LOAD_BYTES {
            return Ok(());
        }
        let _ = self.shared.merges.try_send(true);
        let (at, resume) = &mut *lock(&self.scrubbed);
        let mut left = SCRUBBED_ROWS;
        while let Some(&(tree, _)) = Tree::ALL.get(*at) {
            for row in self.trees().range(tree, keys::after(resume.take())) {
                let key = row?.0;
                left -= 1;
                if left == 0 {
                    *resume = Some(key.to_vec());
                    return Ok(());
                }
            }
            *at += 1;
        }
        Ok(())
    }

    /// For filling a new store: writes rows that no entry stands behind.
    pub fn adopt_rows(&self, changes: &[Change]) -> Result<()> {
        let writing = &mut *lock(&self.writing);
        self.make_room(writing)?;
        self.write_rows(changes, writing);
        Ok(())
    }

    /// Likewise: logs an entry whose rows are adopted.
    pub fn adopt_entry(&self, position: Position, entry: &[u8]) -> Result<()> {
        self.shared.journal.write(position, entry)
    }

    /// Makes a new store durable and whole, with this as its head.
    pub fn finish(self, head: Head) -> Result<()> {
        self.shared.journal.commit(head.mark.position)?;
        *lock(&self.head) = head;
        lock(&self.shared.manifest).log_start = head.start;
        self.flush()
    }
}

/// The threads must be gone before the folder is renamed or opened again.
impl Drop for Engine {
    fn drop(&mut self) {
        self.shared.is_closing.store(true, Relaxed);
        let _ = self.shared.merges.try_send(false);
        let flushing = self.writing.get_mut().ok().and_then(|writing| writing.flushing.take());
        flushing.into_iter().chain(self.merging.take()).for_each(|thread| _ = thread.join());
    }
}

impl Shared {
    fn amend(&self, change: impl FnOnce(&mut Manifest)) -> Result<()> {
        let manifest = &mut *lock(&self.manifest);
        change(manifest);
        manifest.save(&self.folder)
    }

    fn note(&self, error: &StoreError) {
        if matches!(error, StoreError::Damaged(_)) && self.damage.set(error.clone()).is_ok() {
            tracing::error!("{error}");
        }
    }

    fn merge(&self, wakings: &mpsc::Receiver<bool>) {
        for is_quiet in wakings {
            loop {
                if self.is_closing.load(Relaxed) {
                    return;
                }
                match self.trees.compact(is_quiet) {
                    Ok(true) => {}
                    Ok(false) => break,
                    Err(error @ StoreError::Damaged(_)) => return self.note(&error),
                    Err(error) => return drop(self.failure.set(error)),
                }
            }
        }
    }
}
