//! What the store knows of itself outside the engine: who it is, and how much the trees must hold.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{
    failure::{failed, unread},
    trees::Flushes,
};
use crate::{
    checked_file::{Format, OtherVersion, remove_partial_files},
    graph::Micros,
    store::{Identity, Mark, Position, Result, StoreError},
};

pub const FILE: &str = "manifest";
const FORMAT: Format = Format { magic: b"BSIEVEST", version: 4 };
/// Their rows are read as they are, so an upgrade is a matter of saying so.
const EARLIER: [Format; 2] = [Format { version: 2, ..FORMAT }, Format { version: 3, ..FORMAT }];

#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub identity: Identity,
    /// The last entry whose rows are all in the trees' files. A start applies those after it.
    pub flushed: (Mark, Micros),
    pub flushes: Flushes,
    pub log_start: Position,
}

impl Manifest {
    pub fn load(folder: &Path) -> Result<Self> {
        remove_partial_files(folder);
        let load = |format: Format| format.load(&folder.join(FILE), |input, _| input.value());
        EARLIER.into_iter().find_map(|format| load(format).ok()).map_or_else(|| load(FORMAT), Ok).map_err(|error| {
            match error.downcast_ref() {
                Some(OtherVersion { found, known }) if found > known => StoreError::Unusable(format!(
                    "the data directory has format {found} and this release reads {known}; upgrade blocksieve"
                )),
                _ => unread("its manifest cannot be read", &error.downcast().unwrap_or_else(std::io::Error::other)),
            }
        })
    }

    pub fn upgrade(&self, folder: &Path) -> Result<()> {
        let has = |format: &Format| {
            format.load(&folder.join(FILE), |input, _| input.value::<Self>()).is_ok()
        };
        if EARLIER.iter().any(has) { self.save(folder) } else { Ok(()) }
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        FORMAT.save(&folder.join(FILE), |out| out.value(self), &[]).map_err(failed)
    }
}
