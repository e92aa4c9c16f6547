//! The part of reading a block that needs no other block, so that every core can have one. About one row
//! in fifty is ours.

use std::time::Duration;

use anyhow::Result;

use crate::{
    graph::{Event, Micros},
    source::file::segment::{Row, for_each_row},
};

/// The rows of a crawled repository differ in nothing that matters but their times.
const SAME_MOMENT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Sifted {
    pub kept: Vec<Kept>,
    /// The number and time of the last row.
    pub end: Option<(u64, Micros)>,
}

pub enum Kept {
    /// A row that may begin a crawled repository, or end the crawl.
    Turn(Turn),
    Ours(Result<Option<Event>>),
}

pub struct Turn {
    time: Micros,
    kind: u8,
    texts: [Box<[u8]>; 3],
}

impl Turn {
    pub fn row(&self) -> Row<'_> {
        let [did, rkey, rev] = &self.texts;
        Row {
            seq: 0,
            time: self.time,
            kind: self.kind,
            collection: b"",
            did,
            rkey,
            rev,
            payload: b"",
        }
    }

    fn is_like(&self, row: &Row) -> bool {
        let is_close = self.time.since(row.time).max(row.time.since(self.time)) < SAME_MOMENT;
        self.kind == row.kind
            && *self.texts[0] == *row.did
            && *self.texts[2] == *row.rev
            && is_close
    }
}

/// Of the rows after a number. Blocks.
pub fn sift(frame: &[u8], after: u64, is_in_crawl: bool) -> Result<Sifted> {
    let (mut sifted, mut last_turn) = (Sifted::default(), None);
    for_each_row(frame, |row| {
        if row.seq <= sifted.end.map_or(after, |(seq, _)| seq) {
            return;
        }
        sifted.end = Some((row.seq, row.time));
        if is_in_crawl
            && !matches!(last_turn.map(|at| &sifted.kept[at]), Some(Kept::Turn(turn)) if turn.is_like(&row))
        {
            last_turn = Some(sifted.kept.len());
            sifted.kept.push(Kept::Turn(Turn {
                time: row.time,
                kind: row.kind,
                texts: [row.did, row.rkey, row.rev].map(Into::into),
            }));
        }
        if !row.is_foreign() {
            sifted.kept.push(Kept::Ours(row.event()));
        }
    })?;
    Ok(sifted)
}
