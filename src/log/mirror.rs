//! How far this instance has followed the log, and the store's notes as of there.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use tokio::{sync::watch, time::Instant};

use crate::{
    graph::{Notes, Sweep},
    store::Position,
};

/// Only the gate's keeper changes it, so that it never runs ahead of the filters.
pub struct Mirror {
    pub(crate) position: watch::Sender<Position>,
    notes: Mutex<Notes>,
    notes_version: AtomicU64,
    /// The part of the notes that lookups need.
    sweeps: ArcSwap<Vec<Sweep>>,
    /// Microseconds after `born` until which the log's head counts as confirmed.
    confirmed_until: AtomicU64,
    born: Instant,
}

impl Default for Mirror {
    fn default() -> Self {
        Self {
            position: watch::Sender::new(0),
            notes: Mutex::default(),
            notes_version: AtomicU64::new(0),
            sweeps: ArcSwap::default(),
            confirmed_until: AtomicU64::new(0),
            born: Instant::now(),
        }
    }
}

impl Mirror {
    /// The last entry known to be applied. The store, and a trusted view got after this call, are
    /// at least this fresh.
    pub fn position(&self) -> Position {
        *self.position.borrow()
    }

    pub fn positions(&self) -> watch::Receiver<Position> {
        self.position.subscribe()
    }

    pub async fn reached(&self, position: Position) {
        let _ = self.positions().wait_for(|known| *known >= position).await;
    }

    pub fn notes(&self) -> Notes {
        self.notes.lock().expect("never held across a panic").clone()
    }

    pub fn sweeps(&self) -> Arc<Vec<Sweep>> {
        self.sweeps.load_full()
    }

    /// Rises whenever the notes change.
    #[inline]
    pub fn notes_version(&self) -> u64 {
        self.notes_version.load(Ordering::Acquire)
    }

    /// Returns whether the sweeps changed.
    pub(crate) fn amend_notes(&self, change: impl FnOnce(&mut Notes)) -> bool {
        let notes = &mut *self.notes.lock().expect("never held across a panic");
        change(notes);
        let has_other_sweeps = **self.sweeps.load() != Sweep::all(notes);
        if has_other_sweeps {
            self.sweeps.store(Sweep::all(notes).to_vec().into());
        }
        self.notes_version.fetch_add(1, Ordering::Release);
        has_other_sweeps
    }

    /// This instance held everything up to the log's head as it was at `asked`.
    pub(crate) fn confirm(&self, asked: Instant, max_staleness: Duration) {
        self.confirmed_until.store(self.micros(asked + max_staleness), Ordering::Release);
    }

    pub(crate) fn revoke(&self) {
        self.confirmed_until.store(0, Ordering::Release);
    }

    /// Vouches only for what was stored before, so ask this first.
    #[inline]
    pub fn is_confirmed(&self) -> bool {
        self.micros(Instant::now()) < self.confirmed_until.load(Ordering::Acquire)
    }

    #[inline]
    fn micros(&self, instant: Instant) -> u64 {
        (instant - self.born).as_micros() as u64
    }
}
