//! A load's events on the local disk, to be read back an account at a time, and its checkpoint.

use std::{
    fs::{self, File},
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::{Context, Result};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{Plan, Share};
use crate::{
    blocking::blocking,
    chaos::crash_point,
    checked_file::{Format, OtherVersion},
    format::{
        binary::{put_path, put_record},
        bytes::{Reader, put_word},
        ids::put_did,
        json,
    },
    graph::{Did, Event, Notes},
    sorter::{Merge, Sorter},
    source::{DirectCommit, Sink},
};

/// Of the checkpoint, and of the runs that it counts.
const FORMAT: Format = Format { magic: b"BSIEVELD", version: 2 };
const FOLDER: &str = "load";
const CHECKPOINT: &str = "checkpoint";
/// Above every packed DID, so that labels come last.
const LABELS: [u8; 16] = [u8::MAX; 16];
const RECORD: u8 = 0;
const OTHER: u8 = 1;
const COPIED: u8 = 2;

#[derive(Default, Serialize, Deserialize)]
struct Checkpoint {
    /// What is loaded, and into what.
    purpose: String,
    id: u64,
    runs: usize,
    /// Events heard, and those of them that are in the runs.
    heard: u64,
    events: u64,
    is_closed: bool,
    /// How many of the events, in sorted order, are safely in the store.
    stored: u64,
    /// As JSON: the notes that the events brought.
    notes: String,
}

struct State {
    checkpoint: Checkpoint,
    sorter: Sorter,
    stored_notes: Notes,
    notes: Notes,
    /// Set once events have been lost, after which no checkpoint may be saved.
    has_failed: bool,
}

#[derive(Clone)]
pub struct Spool {
    pub folder: PathBuf,
    share: Share,
    state: Arc<Mutex<State>>,
    _lock: Arc<File>,
}

/// What a load is for, and the folder that this names.
fn place(plan: &Plan, target: &str) -> (String, PathBuf) {
    let Share { index, of } = plan.share;
    let purpose = format!("{} {index}/{of} {target}", plan.source);
    let name = xxhash_rust::xxh3::xxh3_64(purpose.as_bytes());
    (purpose, plan.data_dir.join(FOLDER).join(format!("{name:016x}")))
}

fn checkpoint_in(folder: &std::path::Path) -> Result<Checkpoint> {
    let load = |format: Format| format.load(&folder.join(CHECKPOINT), |input, _| input.value());
    // Format 1 counted other events, so such a load keeps its place behind the fence and writes every row again.
    let first = load(Format { version: 1, ..FORMAT });
    first.map(|first| Checkpoint { stored: 0, ..first }).or_else(|_| load(FORMAT))
}

/// Removes the folders of loads that will never go on: those that would fill this store and have no
/// place behind its fence, and 0.2.0's comparisons.
pub fn remove_abandoned(
    data_dir: &std::path::Path,
    target: &str,
    fence: Option<&crate::graph::Load>,
) {
    for folder in fs::read_dir(data_dir.join(FOLDER))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
    {
        let Ok(lock) = File::open(folder.join("lock")) else { continue };
        let (Ok(()), Ok(Checkpoint { purpose, id, .. })) =
            (lock.try_lock(), checkpoint_in(&folder))
        else {
            continue;
        };
        let has_place =
            fence.is_some_and(|load| load.shards.iter().any(|shard| shard.loader == id));
        let is_abandoned = purpose.contains("compared with")
            || purpose.ends_with(&format!(" {target}")) && !has_place;
        if is_abandoned && fs::remove_dir_all(&folder).is_ok() {
            tracing::info!("removed {}, which an abandoned load had left", folder.display());
        }
    }
    let _ = fs::remove_dir(data_dir.join(FOLDER));
}

impl Spool {
    /// Takes up the checkpoint of an earlier run, if that had the same plan and target.
    pub fn open(plan: &Plan, target: &str) -> Result<Self> {
        let (purpose, folder) = place(plan, target);
        crate::private::folder(&folder)
            .with_context(|| format!("could not create {}", folder.display()))?;
        let lock = File::create(folder.join("lock"))?;
        lock.try_lock().ok().context("the same load is running already")?;

        let checkpoint: Checkpoint = match checkpoint_in(&folder) {
            Ok(checkpoint) => checkpoint,
            Err(error) if error.is::<OtherVersion>() => {
                return Err(
                    error.context("another release began this load; finish it with that one")
                );
            }
            Err(_) => Checkpoint {
                purpose,
                id: fastrand::u64(1..),
                notes: "{}".into(),
                ..Checkpoint::default()
            },
        };
        if checkpoint.heard > 0 || checkpoint.stored > 0 {
            tracing::info!("resuming the bulk load, with {} events stored", checkpoint.stored);
        }
        // The files may have changed anywhere, so they are sorted afresh.
        let Checkpoint { purpose, id, stored, .. } = checkpoint;
        let checkpoint =
            Checkpoint { purpose, id, stored, notes: "{}".into(), ..Checkpoint::default() };
        let state = State {
            sorter: Sorter::new(folder.join("events"), checkpoint.runs),
            stored_notes: Notes::new(),
            notes: json::read(checkpoint.notes.as_bytes())?,
            has_failed: false,
            checkpoint,
        };
        Ok(Self {
            folder,
            share: plan.share,
            state: Arc::new(Mutex::new(state)),
            _lock: lock.into(),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a sort panicked")
    }

    /// Gives the notes that the load's own lie over, and saves the load's name before it is used.
    pub fn overlay(&self, stored: Notes) -> Result<()> {
        self.state().stored_notes = stored;
        self.save_now()
    }

    pub fn id(&self) -> u64 {
        self.state().checkpoint.id
    }

    pub fn events(&self) -> u64 {
        self.state().checkpoint.events
    }

    pub fn stored(&self) -> u64 {
        self.state().checkpoint.stored
    }

    pub fn own_notes(&self) -> Notes {
        self.state().notes.clone()
    }

    pub async fn save(&self) -> Result<()> {
        let spool = self.clone();
        blocking(move || spool.save_now()).await
    }

    /// No more events will come.
    pub async fn close(&self) -> Result<()> {
        self.state().checkpoint.is_closed = true;
        self.save().await
    }

    pub async fn note_stored(&self, events: u64) -> Result<()> {
        self.state().checkpoint.stored = events;
        self.save().await
    }

    pub fn discard(&self) -> Result<()> {
        fs::remove_dir_all(&self.folder)?;
        self.folder.parent().map(fs::remove_dir);
        Ok(())
    }

    fn save_now(&self) -> Result<()> {
        let State { checkpoint, sorter, notes, has_failed, .. } = &mut *self.state();
        anyhow::ensure!(
            !*has_failed,
            "could not sort events in the data directory; check its disk, then run the same command again"
        );
        checkpoint.runs = sorter.flush().context("could not sort events in the data directory")?;
        checkpoint.notes = json::write(notes);
        FORMAT.save(&self.folder.join(CHECKPOINT), |out| out.value(checkpoint), &[])
    }

    fn take(&self, events: Vec<Event>) -> Result<()> {
        let mut guard = self.state();
        let (state, mut key, mut value) = (&mut *guard, Vec::new(), Vec::new());
        if state.checkpoint.is_closed {
            return Ok(());
        }
        for event in events {
            state.checkpoint.heard += 1;
            key.clear();
            value.clear();
            match event {
                Event::InitialNote { name, .. } if state.stored_notes.contains_key(&name) => {}
                Event::InitialNote { name, note } => _ = state.notes.entry(name).or_insert(note),
                Event::Note { name, note } => _ = state.notes.insert(name, note),
                event => {
                    encode(&event, &mut key, &mut value);
                    let Share { index, of } = self.share;
                    if of == 1 || xxhash_rust::xxh3::xxh3_64(&key) as usize % of == index {
                        state
                            .sorter
                            .push(&key, &value)
                            .context("could not sort events in the data directory")?;
                        state.checkpoint.events += 1;
                    }
                }
            }
        }
        drop(guard);
        crash_point("mid-spool");
        Ok(())
    }

    pub fn accounts(&self) -> Result<Accounts> {
        let merge = self.state().sorter.merge().context(DAMAGED)?;
        Ok(Accounts { merge, passed: 0 })
    }
}

#[async_trait]
impl Sink for Spool {
    fn direct(&self) -> Option<DirectCommit> {
        let spool = self.clone();
        Some(Box::new(move |events| {
            spool.take(events).inspect_err(|_| spool.state().has_failed = true)
        }))
    }

    async fn commit(&self, events: Vec<Event>) -> Result<()> {
        let spool = self.clone();
        blocking(move || spool.take(events)).await.inspect_err(|_| self.state().has_failed = true)
    }

    async fn notes(&self) -> Result<Notes> {
        let state = self.state();
        Ok(state.stored_notes.clone().into_iter().chain(state.notes.clone()).collect())
    }

    async fn settle(&self) -> Result<()> {
        anyhow::bail!("an archive is never loaded in bulk")
    }
}

fn encode(event: &Event, key: &mut Vec<u8>, value: &mut Vec<u8>) {
    match event {
        Event::Label(label) => {
            key.extend(LABELS);
            put_word(key, &label.uri);
        }
        _ => put_did(key, event.author().expect("notes are kept apart")),
    }
    match event {
        Event::Record { key, record } | Event::Copied { key, record } => {
            value.push(if matches!(event, Event::Record { .. }) { RECORD } else { COPIED });
            put_path(value, key);
            put_record(value, &key.author, record);
        }
        _ => {
            value.push(OTHER);
            value.extend(json::write(event).as_bytes());
        }
    }
}

const DAMAGED: &str =
    "the sorted events cannot be read back; delete the folder `load` in the data directory";

/// The events of one account after another. Every call here blocks.
pub struct Accounts {
    merge: Merge,
    /// How many spooled events have been handed over.
    pub passed: u64,
}

impl Accounts {
    /// All the events of the next accounts: `enough`, or more to finish the last. None at the end.
    pub fn next(&mut self, enough: usize) -> Result<Vec<Event>> {
        let mut events = Vec::with_capacity(enough + enough / 8);
        while events.len() < enough
            && let Some((key, _)) = self.merge.peek()
        {
            let (key, first) = (key.to_vec(), events.len());
            self.read_account(&key, &mut events).context(DAMAGED)?;
            self.passed += (events.len() - first) as u64;
        }
        Ok(events)
    }

    fn read_account(&mut self, key: &[u8], events: &mut Vec<Event>) -> Result<()> {
        let author: Option<Did> = Reader(key).did().ok();
        while let Some((_, value)) = self.merge.peek().filter(|(next, _)| *next == key) {
            events.push(match (value, &author) {
                ([tag @ (RECORD | COPIED), record @ ..], Some(author)) => {
                    let input = &mut Reader(record);
                    let (key, record) = (input.path(author.clone())?, input.record(author)?);
                    if *tag == RECORD {
                        Event::Record { key, record }
                    } else {
                        Event::Copied { key, record }
                    }
                }
                _ => json::read(value.get(1..).unwrap_or_default())?,
            });
            self.merge.advance()?;
        }
        Ok(())
    }
}
