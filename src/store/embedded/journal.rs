//! The change log, in files of a few megabytes that are named by their first position. A frame is
//! an entry's length (u32), its xxh3 checksum (u64), and the entry. Every call here blocks.
//!
//! A torn last write and a damaged frame look alike. What tells them apart is the position of the
//! last acknowledged entry, which has a file to itself.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard},
};

use xxhash_rust::xxh3::xxh3_64;

use super::failure::{damaged, failed, unread};
use crate::store::{Position, Result};

const SEGMENT_BYTES: u64 = 8 << 20;
const FRAME_HEADER_BYTES: usize = 12;
/// One read stops once it has this much.
const READ_BYTES: u64 = 2 << 20;

/// Where each sound frame of a segment starts, and the last one ends. `None` until it is read.
type Offsets = Option<Vec<u64>>;

pub struct Journal {
    folder: PathBuf,
    acknowledged: File,
    segments: Mutex<BTreeMap<Position, Offsets>>,
    /// The segment being written. Each start begins a new one, so that none is ever cut back.
    open: Mutex<Option<(File, Position, u64)>>,
}

fn frame(payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_le_bytes()[..], &xxh3_64(payload).to_le_bytes(), payload].concat()
}

/// The payloads of the frames before the first unsound one.
fn frames(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = bytes.split_first_chunk()?;
        let (sum, rest) = rest.split_first_chunk()?;
        let (payload, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        bytes = rest;
        (xxh3_64(payload) == u64::from_le_bytes(*sum)).then_some(payload)
    })
}

impl Journal {
    pub fn create(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder).map_err(failed)?;
        fs::write(folder.join("acknowledged"), frame(&0u64.to_le_bytes())).map_err(failed)?;
        Self::open(folder)
    }

    pub fn open(folder: &Path) -> Result<Self> {
        let open = || {
            let names = fs::read_dir(folder)?.map(|file| Ok(file?.file_name()));
            let names = names.collect::<io::Result<Vec<_>>>()?;
            let firsts =
                names.iter().filter_map(|name| name.to_str()?.strip_suffix(".log")?.parse().ok());
            io::Result::Ok(Self {
                acknowledged: File::options()
                    .read(true)
                    .write(true)
                    .open(folder.join("acknowledged"))?,
                segments: Mutex::new(firsts.map(|first| (first, None)).collect()),
                folder: folder.into(),
                open: Mutex::default(),
            })
        };
        let journal = open().map_err(|error| unread("its log cannot be opened", &error))?;
        // An entry that a killed process left unsynced is about to be built upon.
        if let Some(last) = journal.last_segment() {
            File::open(journal.path(last)).and_then(|file| file.sync_data()).map_err(failed)?;
        }
        Ok(journal)
    }

    fn path(&self, first: Position) -> PathBuf {
        self.folder.join(format!("{first:020}.log"))
    }

    fn segments(&self) -> MutexGuard<'_, BTreeMap<Position, Offsets>> {
        self.segments.lock().expect("never held across a panic")
    }

    fn last_segment(&self) -> Option<Position> {
        self.segments().keys().next_back().copied()
    }

    /// A position that the log must reach. After a power cut it may be a second out of date.
    pub fn acknowledged(&self) -> Result<Position> {
        let bytes = fs::read(self.folder.join("acknowledged")).map_err(failed)?;
        let noted = frames(&bytes).next().and_then(|payload| payload.try_into().ok());
        let noted = noted.ok_or_else(|| damaged("its last position is unreadable"))?;
        Ok(Position::from_le_bytes(noted).max(self.last_segment().map_or(0, |first| first - 1)))
    }

    /// Writes to files that have been deleted succeed, and are lost.
    pub fn check_in_place(&self) -> Result<()> {
        let is_linked = |file: &File| file.metadata().is_ok_and(|file| file.nlink() > 0);
        // A write in progress makes this check itself.
        let open = self.open.try_lock();
        match is_linked(&self.acknowledged)
            && open.iter().flat_map(|open| open.iter()).all(|open| is_linked(&open.0))
        {
            true => Ok(()),
            false => Err(damaged("its files were removed while it ran")),
        }
    }

    /// Adds an entry. It is not durable until [`Journal::commit`].
    pub fn write(&self, position: Position, entry: &[u8]) -> Result<()> {
        let mut open = self.open.lock().expect("never held across a panic");
        let mut write = || {
            if let Some((full, ..)) = open.take_if(|(_, _, length)| *length >= SEGMENT_BYTES) {
                full.sync_data()?;
            }
            let (file, first, length) = match &mut *open {
                Some(open) => open,
                None => {
                    let file = File::create(self.path(position))?;
                    File::open(&self.folder)?.sync_all()?;
                    self.segments().insert(position, Some(vec![0]));
                    open.insert((file, position, 0))
                }
            };
            file.write_all(&frame(entry))?;
            *length += (FRAME_HEADER_BYTES + entry.len()) as u64;
            self.segments().entry(*first).or_default().get_or_insert_default().push(*length);
            io::Result::Ok(())
        };
        write().map_err(failed)
    }

    pub fn commit(&self, position: Position) -> Result<()> {
        if let Some((file, ..)) = &*self.open.lock().expect("never held across a panic") {
            file.sync_data().map_err(failed)?;
        }
        self.check_in_place()?;
        // Synced later: being out of date only hides damage, and a second sync would halve the rate.
        self.acknowledged.write_all_at(&frame(&position.to_le_bytes()), 0).map_err(failed)
    }

    pub fn sync_acknowledged(&self) -> Result<()> {
        self.acknowledged.sync_data().map_err(failed)
    }

    /// Up to `limit` entries from `from` on, stopping at any that is missing or damaged.
    pub fn read<T>(
        &self,
        from: Position,
        limit: usize,
        decode: impl Fn(&[u8]) -> Result<T>,
    ) -> Result<Vec<T>> {
        match self.read_frames(from, limit) {
            Ok(bytes) => frames(&bytes).map(decode).collect(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(unread("its log cannot be read", &error)),
        }
    }

    fn read_frames(&self, from: Position, limit: usize) -> io::Result<Vec<u8>> {
        let mut segments = self.segments();
        let Some((&first, offsets)) = segments.range_mut(..=from).next_back() else {
            return Ok(Vec::new());
        };
        let offsets = match offsets {
            Some(offsets) => offsets,
            None => {
                let mut ends = vec![0];
                for payload in frames(&fs::read(self.path(first))?) {
                    ends.push(ends[ends.len() - 1] + (FRAME_HEADER_BYTES + payload.len()) as u64);
                }
                offsets.insert(ends)
            }
        };
        let Some([start, ends @ ..]) = offsets.get((from - first) as usize..) else {
            return Ok(Vec::new());
        };
        let count = ends.partition_point(|end| end - start < READ_BYTES) + 1;
        let (start, end) =
            (*start, *ends[..count.min(limit).min(ends.len())].last().unwrap_or(start));
        drop(segments);
        let mut bytes = vec![0; (end - start) as usize];
        if end > start {
            File::open(self.path(first))?.read_exact_at(&mut bytes, start)?;
        }
        Ok(bytes)
    }

    /// Deletes the segments that lie wholly before `start`.
    pub fn trim(&self, start: Position) -> Result<()> {
        let mut segments = self.segments();
        while segments.keys().nth(1).is_some_and(|&next| next <= start)
            && let Some((first, _)) = segments.pop_first()
        {
            fs::remove_file(self.path(first)).map_err(failed)?;
        }
        Ok(())
    }
}
