//! A closed run of the log: `N.rows`, which is immutable, and `N.index`, which is derived from it.

mod frames;
mod sidecars;

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use anyhow::Result;
use frames::{Directory, FrameWriter};
use serde::{Deserialize, Serialize};
pub use sidecars::{Projected, Sidecars};

use super::row::{Cursor, FirstRow, Row};
use crate::{chaos::crash_point, checked_file::Format, graph::Micros, store::Mark};

const FORMAT: Format = Format { magic: b"BSIEVEHR", version: 2 };
/// The same, but for its rows.
const FIRST_FORMAT: Format = Format { version: 1, ..FORMAT };
/// A match costs the decompression of this many rows.
pub const BLOCK_ROWS: usize = 1024;

/// A place in the log: an entry, and when it was written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub mark: Mark,
    pub written: Micros,
}

/// A stretch of the log, closed or not yet.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Stretch {
    /// Just before its first entry, and at its last.
    pub start: Place,
    pub end: Place,
    /// Spans in which the stream had a gap, or the log moved on without us.
    pub missed: Vec<(Micros, Micros)>,
    /// Accounts deleted within it, by hash, and when. Kept here so that they outlive the rows that
    /// they hide, which are all in this segment or earlier ones.
    pub deletions: Vec<(u64, Micros)>,
}

#[derive(Serialize, Deserialize)]
pub struct Header {
    pub id: u64,
    pub seed: u64,
    pub stretch: Stretch,
    pub rows: u32,
    /// The earliest and latest row, if there is any.
    pub times: Option<(Micros, Micros)>,
    /// The last row of each block.
    pub block_ends: Vec<Cursor>,
    directory: Directory,
}

pub struct Segment {
    pub header: Header,
    path: PathBuf,
    has_first_format: bool,
    /// Loaded by the first query that gets past the time span.
    sidecars: Mutex<Option<Arc<Sidecars>>>,
}

impl Segment {
    /// The rename of the rows is the moment of closing. Blocks.
    pub fn close(path: PathBuf, seed: u64, stretch: Stretch, rows: &[Row]) -> Result<Self> {
        let mut frames = FrameWriter::new()?;
        rows.chunks(BLOCK_ROWS).try_for_each(|block| frames.push(block))?;
        let times = || rows.iter().map(Row::happened);
        let header = Header {
            id: fastrand::u64(..),
            seed,
            stretch,
            rows: rows.len() as u32,
            times: times().min().zip(times().max()),
            block_ends: rows
                .chunks(BLOCK_ROWS)
                .map(|block| block[block.len() - 1].cursor)
                .collect(),
            directory: frames.directory,
        };
        let sidecars = Sidecars::build(&path.with_extension("index"), &header, rows)?;
        crash_point("mid-close");
        FORMAT.save(&path, |out| out.value(&header), &frames.bytes)?;
        crash_point("after-close");
        Ok(Self {
            header,
            path,
            has_first_format: false,
            sidecars: Mutex::new(Some(Arc::new(sidecars))),
        })
    }

    pub fn open(path: &Path) -> Result<Self> {
        let first = FIRST_FORMAT.load(path, |input, _| input.value());
        Ok(Self {
            has_first_format: first.is_ok(),
            header: first.or_else(|_| FORMAT.load(path, |input, _| input.value()))?,
            path: path.into(),
            sidecars: Mutex::default(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn erase(path: &Path) -> std::io::Result<()> {
        let _ = std::fs::remove_file(path.with_extension("index"));
        std::fs::remove_file(path)
    }

    pub fn block(&self, block: usize) -> Result<Vec<Row>> {
        let (directory, file) = (&self.header.directory, &File::open(&self.path)?);
        match self.has_first_format {
            true => Ok(directory
                .read::<Vec<FirstRow>>(file, block)?
                .into_iter()
                .map(Row::from)
                .collect()),
            false => directory.read(file, block),
        }
    }

    /// Runs `read` on the sidecars. If they prove damaged they are rebuilt from the rows and it is
    /// run again, so damage never reads as "no match".
    pub fn with_sidecars<T>(&self, read: impl Fn(&Sidecars, &Path) -> Result<T>) -> Result<T> {
        let path = self.path.with_extension("index");
        let lock = || self.sidecars.lock().expect("a rebuild panicked");
        let held = lock().clone();
        let sidecars = held.map_or_else(|| Sidecars::load(&path, &self.header).map(Arc::new), Ok);
        let outcome = sidecars.and_then(|sidecars| {
            lock().get_or_insert_with(|| sidecars.clone());
            read(&sidecars, &path)
        });
        outcome.or_else(|error| {
            tracing::warn!(file = %path.display(), "rebuilding a history index from its rows: {error:#}");
            let mut held = lock();
            let blocks = (0..self.header.block_ends.len()).map(|block| self.block(block));
            let rows = blocks.collect::<Result<Vec<_>>>()?.concat();
            read(held.insert(Arc::new(Sidecars::build(&path, &self.header, &rows)?)), &path)
        })
    }
}
