//! Writes a dump's folder. Every call here blocks.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    path::Path,
};

use anyhow::Result;
use foldhash::HashSet;

use super::{
    manifest::{self, FORMAT_VERSION, Manifest, Part, UNFINISHED},
    parquet_file::{Cell, Writer},
    tables::Table,
};
use crate::{
    format::{
        binary::put_path,
        ids::put_did,
        json::{self, Spelt},
    },
    graph::{Event, Micros, Stamp, Status},
    ingest::export::Opening,
    sorter::Sorter,
    source::cursors,
};

/// About 250 MB of blocks.
const FILE_ROWS: u64 = 10_000_000;

struct Files<'a> {
    folder: &'a Path,
    /// For each table, the file that is being written and its number.
    open: Vec<(Writer, usize)>,
    done: Vec<Part>,
}

fn path_of(table: Table, number: usize) -> String {
    format!("{}/part-{number:05}.parquet", table.folder())
}

impl<'a> Files<'a> {
    /// An empty table has a file too, so that a query of it works.
    fn create(folder: &'a Path) -> Result<Self> {
        let first = |table: &Table| {
            fs::create_dir(folder.join(table.folder()))?;
            Ok((Writer::create(&folder.join(path_of(*table, 0)), table.columns())?, 0))
        };
        Ok(Self {
            folder,
            open: Table::ALL.iter().map(first).collect::<Result<_>>()?,
            done: Vec::new(),
        })
    }

    fn push(&mut self, table: Table, row: &[Cell]) -> Result<()> {
        let open = &mut self.open[table as usize];
        if open.0.rows == FILE_ROWS {
            let next = (
                Writer::create(&self.folder.join(path_of(table, open.1 + 1)), table.columns())?,
                open.1 + 1,
            );
            let full = std::mem::replace(open, next);
            self.close(table, full)?;
        }
        self.open[table as usize].0.push(row)
    }

    fn close(&mut self, table: Table, (file, number): (Writer, usize)) -> Result<()> {
        let rows = file.rows;
        file.finish()?;
        self.done.push(Part::of(self.folder, path_of(table, number), rows)?);
        Ok(())
    }

    fn finish(mut self) -> Result<Vec<Part>> {
        for (table, open) in Table::ALL.into_iter().zip(std::mem::take(&mut self.open)) {
            self.close(table, open)?;
            File::open(self.folder.join(table.folder()))?.sync_all()?;
        }
        Ok(self.done)
    }
}

/// Fills an empty folder. Returns how many rows and bytes its tables have.
pub fn write(
    folder: &Path,
    opening: Opening,
    pages: impl Iterator<Item = Result<Vec<Event>>>,
) -> Result<(u64, u64)> {
    let Opening { notes, is_sorted } = opening;
    let (began, caveats) = (Micros::now(), super::caveats(&notes));
    let (mut files, mut unfinished) =
        (Files::create(folder)?, BufWriter::new(File::create_new(folder.join(UNFINISHED))?));
    let scratch = tempfile::tempdir_in(folder)?;
    let (mut sorter, mut key, mut lines) =
        (Sorter::new(scratch.path().join("run"), 0), Vec::new(), 0);
    let (mut doubted, mut last_status) = (HashSet::default(), None);
    for page in pages {
        let page = page?;
        let doubts = page
            .iter()
            .filter(|event| matches!(event, Event::Doubt { .. } | Event::InDoubt { .. }));
        doubted.extend(doubts.filter_map(Event::author).cloned());
        for event in page {
            if !matches!(event, Event::Record { .. } | Event::Status { .. }) {
                writeln!(unfinished, "{}", json::write(&event))?;
                lines += 1;
            }
            let event = match event {
                Event::Record { .. } => event,
                Event::Status { ref did, .. } => {
                    last_status = Some(did.clone());
                    event
                }
                // An account in doubt has a row even if it is active.
                Event::Doubt { did } | Event::InDoubt { did }
                    if last_status.as_ref() != Some(&did) =>
                {
                    Event::Status { did, status: Status::Active, stamp: Stamp::default() }
                }
                _ => continue,
            };
            let Some(author) = event.author() else { continue };
            if is_sorted {
                Table::row_of(&event, &doubted, |table, row| files.push(table, row))?;
                continue;
            }
            key.clear();
            put_did(&mut key, author);
            if let Event::Record { key: record, .. } = &event {
                put_path(&mut key, record);
            }
            sorter.push(&key, json::write(&event).as_bytes())?;
        }
    }
    let mut sorted = sorter.merge()?;
    while let Some((_, event)) = sorted.peek() {
        Table::row_of(&json::read(event)?, &doubted, |table, row| files.push(table, row))?;
        sorted.advance()?;
    }
    scratch.close()?;
    unfinished.into_inner()?.sync_all()?;

    let mut files = files.finish()?;
    let size =
        (files.iter().map(|part| part.rows).sum(), files.iter().map(|part| part.bytes).sum());
    files.push(Part::of(folder, UNFINISHED.into(), lines)?);
    files.sort_by(|a, b| a.path.cmp(&b.path));
    let followed = cursors::streams(&notes)
        .filter(|(_, stream)| stream.cursor.is_some())
        .max_by_key(|(_, stream)| stream.updated);
    let as_of =
        followed.and_then(|(_, stream)| stream.stored_until()).or(cursors::backfill_began(&notes));
    let manifest = Manifest {
        digest: 0,
        blocksieve_dump: FORMAT_VERSION,
        created_at: began.to_string(),
        as_of: as_of.map_or(began, |time| time.min(began)).to_string(),
        complete: caveats.is_empty(),
        caveats: caveats.names().map(Into::into).collect(),
        cursors: notes.spell(),
        files,
    };
    let partial = tempfile::NamedTempFile::new_in(folder)?;
    serde_json::to_writer_pretty(&partial, &manifest)?;
    partial.persist(folder.join(manifest::NAME))?.sync_all()?;
    File::open(folder)?.sync_all()?;
    Ok(size)
}
