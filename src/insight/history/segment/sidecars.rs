//! What lets a query avoid a segment's rows. All of it is built in one pass over them, and can be
//! built again from them.

use std::{fs::File, path::Path};

use anyhow::{Result, ensure};
use foldhash::HashMap;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::{
    BLOCK_ROWS, Header,
    frames::{Directory, FrameWriter},
};
use crate::{
    checked_file::Format,
    filter::{RibbonFilter, reduce},
    graph::Micros,
    insight::history::row::{Action, Kind, Party, Row},
};

const FORMAT: Format = Format { magic: b"BSIEVEHX", version: 3 };
/// With 720 segments, a month of hourly ones, this opens fewer than one in vain.
const FALSE_POSITIVE_RATE: f64 = 0.001;
const TERMS_PER_PAGE: usize = 256;
/// A name with this many rows has a projection of its own, since they may lie in as many blocks.
const MANY_ROWS: usize = 32;

/// The parts that stay in memory. The frames are the bitmaps, then a projection for each block of
/// rows, then the pages of posting lists, then the projections of single names.
pub struct Sidecars {
    pub filter: RibbonFilter,
    layout: Layout,
}

#[derive(Serialize, Deserialize)]
struct Layout {
    /// Of the rows that this was built from.
    segment_id: u64,
    blocks: usize,
    pages: usize,
    directory: Directory,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Bitmaps {
    kinds: [RoaringBitmap; 3],
    actions: [RoaringBitmap; 2],
}

impl Bitmaps {
    pub fn of_kind(&self, kind: Kind) -> &RoaringBitmap {
        &self.kinds[kind as usize]
    }

    pub fn of_action(&self, action: Action) -> &RoaringBitmap {
        &self.actions[action as usize]
    }
}

/// All that a summary needs of some rows. Names are hashes.
#[derive(Default, Serialize, Deserialize)]
struct Projection {
    /// Each from the one before, which keeps them short.
    time_steps: Vec<i64>,
    actions: Vec<Action>,
    kinds: Vec<Kind>,
    are_learned: Vec<bool>,
    #[serde(with = "serde_bytes")]
    actors: Vec<u8>,
    #[serde(with = "serde_bytes")]
    subjects: Vec<u8>,
    /// Only for the rows that have one.
    #[serde(with = "serde_bytes")]
    lists: Vec<u8>,
}

impl Projection {
    fn of<'a>(rows: impl IntoIterator<Item = &'a Projected>) -> Self {
        let (mut projection, mut previous) = (Self::default(), 0i64);
        for row in rows {
            projection.time_steps.push(row.time.0.wrapping_sub(previous));
            previous = row.time.0;
            projection.actions.push(row.action);
            projection.kinds.push(row.kind);
            projection.are_learned.push(row.is_learned);
            projection.actors.extend(row.actor.to_le_bytes());
            projection.subjects.extend(row.subject.to_le_bytes());
            if row.kind != Kind::Block {
                projection.lists.extend(row.list.unwrap_or(0).to_le_bytes());
            }
        }
        projection
    }

    fn rows(&self) -> Vec<Projected> {
        fn hashes(bytes: &[u8]) -> impl Iterator<Item = u64> {
            bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes)
        }
        let (mut time, mut lists) = (0i64, hashes(&self.lists));
        let mut rows = Vec::with_capacity(self.kinds.len());
        for (at, (actor, subject)) in hashes(&self.actors).zip(hashes(&self.subjects)).enumerate() {
            time = time.wrapping_add(self.time_steps[at]);
            let (action, kind) = (self.actions[at], self.kinds[at]);
            let list = if kind == Kind::Block { None } else { lists.next() };
            rows.push(Projected {
                time: Micros(time),
                action,
                actor,
                subject,
                kind,
                list,
                is_learned: self.are_learned[at],
            });
        }
        rows
    }
}

#[derive(Clone, Copy)]
pub struct Projected {
    pub time: Micros,
    pub action: Action,
    pub actor: u64,
    pub subject: u64,
    pub kind: Kind,
    pub list: Option<u64>,
    pub is_learned: bool,
}

impl Projected {
    pub fn of(row: &Row, seed: u64) -> Self {
        let (actor, subject) =
            (Party::Actor.hash(&row.actor, seed), Party::Subject.hash(&row.subject, seed));
        let list = row.name(Party::List).map(|list| Party::List.hash(list, seed));
        Self {
            time: row.happened(),
            action: row.action,
            actor,
            subject,
            kind: row.kind,
            list,
            is_learned: row.is_learned(),
        }
    }
}

/// A name, and the rows in which it is this party.
#[derive(Serialize, Deserialize)]
pub struct Postings<Name> {
    pub party: Party,
    pub name: Name,
    pub rows: Vec<u32>,
    /// The frame that has the projection of just those rows, if they are many.
    pub frame: Option<usize>,
}

impl Sidecars {
    pub fn build(path: &Path, header: &Header, rows: &[Row]) -> Result<Self> {
        let mut postings: HashMap<(Party, &str), Vec<u32>> = HashMap::default();
        let mut bitmaps = Bitmaps::default();
        for (row, number) in rows.iter().zip(0..) {
            for party in Party::ALL {
                if let Some(name) = row.name(party) {
                    postings.entry((party, name)).or_default().push(number);
                }
            }
            bitmaps.kinds[row.kind as usize].insert(number);
            bitmaps.actions[row.action as usize].insert(number);
        }
        let projected = Vec::from_iter(rows.iter().map(|row| Projected::of(row, header.seed)));

        let (blocks, page_count) =
            (rows.len().div_ceil(BLOCK_ROWS), postings.len() / TERMS_PER_PAGE + 1);
        let mut pages = Vec::from_iter((0..page_count).map(|_| Vec::new()));
        let (mut hashes, mut of_names) = (Vec::with_capacity(postings.len()), Vec::new());
        for ((party, name), rows) in postings {
            let frame = (rows.len() >= MANY_ROWS).then(|| 1 + blocks + page_count + of_names.len());
            if frame.is_some() {
                of_names
                    .push(Projection::of(rows.iter().map(|&number| &projected[number as usize])));
            }
            let hash = party.hash(name, header.seed);
            hashes.push(hash);
            pages[reduce(hash, page_count)].push(Postings { party, name, rows, frame });
        }
        let mut frames = FrameWriter::new()?;
        frames.push(&bitmaps)?;
        projected.chunks(BLOCK_ROWS).try_for_each(|block| frames.push(&Projection::of(block)))?;
        pages.iter().try_for_each(|page| frames.push(page))?;
        of_names.iter().try_for_each(|projection| frames.push(projection))?;

        let layout = Layout {
            segment_id: header.id,
            blocks,
            pages: page_count,
            directory: frames.directory,
        };
        let filter = RibbonFilter::new(hashes, FALSE_POSITIVE_RATE);
        FORMAT.save(
            path,
            |out| out.value(&layout).and_then(|()| Ok(filter.write_to(out)?)),
            &frames.bytes,
        )?;
        Ok(Self { filter, layout })
    }

    pub fn load(path: &Path, header: &Header) -> Result<Self> {
        let loaded = FORMAT.load(path, |input, size| {
            Ok(Self { layout: input.value()?, filter: RibbonFilter::read_from(input, size)? })
        })?;
        ensure!(loaded.layout.segment_id == header.id, "it belongs to another segment");
        Ok(loaded)
    }

    pub fn bitmaps(&self, file: &File) -> Result<Bitmaps> {
        self.layout.directory.read(file, 0)
    }

    pub fn projection(&self, file: &File, block: usize) -> Result<Vec<Projected>> {
        self.projection_in(file, 1 + block)
    }

    pub fn projection_in(&self, file: &File, frame: usize) -> Result<Vec<Projected>> {
        Ok(self.layout.directory.read::<Projection>(file, frame)?.rows())
    }

    /// The page of posting lists on which a name with this hash would be.
    pub fn postings(&self, file: &File, hash: u64) -> Result<Vec<Postings<String>>> {
        self.layout.directory.read(file, 1 + self.layout.blocks + reduce(hash, self.layout.pages))
    }
}
