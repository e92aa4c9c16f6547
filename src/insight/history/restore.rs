//! Keeps a restore from being recorded twice. A restored store logs all its records as new, and its
//! stream repeats what followed the export, while the history beside it has those changes already.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::{
    checked_file::Format,
    graph::{DAY, Micros},
};

const FORMAT: Format = Format { magic: b"BSIEVEHS", version: 1 };
const FILE: &str = "restore";

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Restore {
    /// The time of the latest change that history had.
    known_until: Micros,
    /// When history met the new log. For a day, what is not later than that change is a repeat.
    noticed: Micros,
}

impl Restore {
    /// Blocks.
    pub fn note(folder: &Path, known_until: Micros) -> Result<Self> {
        let restore = Self { known_until, noticed: Micros::now() };
        FORMAT.save(&folder.join(FILE), |out| out.value(&restore), &[]).map(|()| restore)
    }

    pub fn noted(folder: &Path) -> Option<Self> {
        FORMAT.load(&folder.join(FILE), |input, _| input.value()).ok()
    }

    /// Whether a change of this time, in an entry written then, is one that history had.
    pub fn repeats(&self, time: Micros, written: Micros) -> bool {
        time <= self.known_until && written < self.noticed.plus(DAY)
    }
}
