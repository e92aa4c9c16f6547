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

const FORMAT: Format = Format { magic: b"BSIEVEHX", version: 2 };
/// With 720 segments, a month of hourly ones, this opens fewer than one in vain.
const FALSE_POSITIVE_RATE: f64 = 0.001;
const TERMS_PER_PAGE: usize = 256;

/// The parts that stay in memory. The frames are the bitmaps, then a projection for each block of
/// rows, then the pages of posting lists.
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

/// All that a summary needs of one block of rows. Names are hashes.
#[derive(Default, Serialize, Deserialize)]
pub struct Projection {
    /// Each from the one before, which keeps them short.
    time_steps: Vec<i64>,
    actions: Vec<Action>,
    actors: Vec<[u8; 8]>,
    subjects: Vec<[u8; 8]>,
    kinds: Vec<Kind>,
    /// Only for the rows that have one.
    lists: Vec<[u8; 8]>,
}

#[derive(Clone, Copy)]
pub struct Projected {
    pub time: Micros,
    pub action: Action,
    pub actor: u64,
    pub subject: u64,
    pub kind: Kind,
    pub list: Option<u64>,
}

impl Projected {
    pub fn of(row: &Row, seed: u64) -> Self {
        let (actor, subject) =
            (Party::Actor.hash(&row.actor, seed), Party::Subject.hash(&row.subject, seed));
        let list = row.name(Party::List).map(|list| Party::List.hash(list, seed));
        Self { time: row.time, action: row.action, actor, subject, kind: row.kind, list }
    }
}

/// A name, and the rows in which it is this party.
#[derive(Serialize, Deserialize)]
pub struct Postings<Name> {
    pub party: Party,
    pub name: Name,
    pub rows: Vec<u32>,
}

impl Sidecars {
    pub fn build(path: &Path, header: &Header, rows: &[Row]) -> Result<Self> {
        let mut postings: HashMap<(Party, &str), Vec<u32>> = HashMap::default();
        let (mut bitmaps, mut projections) = (Bitmaps::default(), Vec::new());
        let mut numbers = 0..;
        for block in rows.chunks(BLOCK_ROWS) {
            let (mut projection, mut previous) = (Projection::default(), 0i64);
            for (row, number) in block.iter().zip(&mut numbers) {
                for party in Party::ALL {
                    row.name(party)
                        .inspect(|name| postings.entry((party, name)).or_default().push(number));
                }
                bitmaps.kinds[row.kind as usize].insert(number);
                bitmaps.actions[row.action as usize].insert(number);
                let Projected { time, action, actor, subject, kind, list } =
                    Projected::of(row, header.seed);
                projection
                    .time_steps
                    .push(time.0.wrapping_sub(std::mem::replace(&mut previous, time.0)));
                projection.kinds.push(kind);
                projection
                    .lists
                    .extend((kind != Kind::Block).then(|| list.unwrap_or(0).to_le_bytes()));
                projection.actions.push(action);
                projection.actors.push(actor.to_le_bytes());
                projection.subjects.push(subject.to_le_bytes());
            }
            projections.push(projection);
        }

        let mut pages: Vec<Vec<_>> =
            (0..=postings.len() / TERMS_PER_PAGE).map(|_| Vec::new()).collect();
        let (mut hashes, page_count) = (Vec::with_capacity(postings.len()), pages.len());
        for ((party, name), rows) in postings {
            let hash = party.hash(name, header.seed);
            hashes.push(hash);
            pages[reduce(hash, page_count)].push(Postings { party, name, rows });
        }
        let mut frames = FrameWriter::new()?;
        frames.push(&bitmaps)?;
        projections.iter().try_for_each(|projection| frames.push(projection))?;
        pages.iter().try_for_each(|page| frames.push(page))?;

        let layout = Layout {
            segment_id: header.id,
            blocks: projections.len(),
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
        let Projection { time_steps, actions, actors, subjects, kinds, lists } =
            self.layout.directory.read(file, 1 + block)?;
        let (mut time, mut lists) = (0i64, lists.into_iter().map(u64::from_le_bytes));
        let to_row = |((((step, action), actor), subject), kind)| {
            time = time.wrapping_add(step);
            Projected {
                time: Micros(time),
                action,
                actor: u64::from_le_bytes(actor),
                subject: u64::from_le_bytes(subject),
                kind,
                list: if kind == Kind::Block { None } else { lists.next() },
            }
        };
        Ok(time_steps
            .into_iter()
            .zip(actions)
            .zip(actors)
            .zip(subjects)
            .zip(kinds)
            .map(to_row)
            .collect())
    }

    /// The page of posting lists on which a name with this hash would be.
    pub fn postings(&self, file: &File, hash: u64) -> Result<Vec<Postings<String>>> {
        self.layout.directory.read(file, 1 + self.layout.blocks + reduce(hash, self.layout.pages))
    }
}
