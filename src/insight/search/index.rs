//! The segments, the lists that have changed since, and a search over both.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::segment::{Document, Segment, unpack};
use crate::graph::ListUri;

const SEGMENT_DOCUMENTS: usize = 65_536;
/// The recent lists are gone through plainly, so they are kept few.
const RECENT_DOCUMENTS: usize = 1024;
/// After this many small segments, the index is built afresh.
const MOST_LATER_SEGMENTS: usize = 64;

#[derive(Default)]
pub struct Index {
    segments: Vec<Segment>,
    later_segments: usize,
    recent: BTreeMap<u64, Document>,
    /// For each list that has changed, the first segment whose version of it is not out of date.
    changed: HashMap<u64, usize>,
}

pub struct Found {
    pub lists: Vec<ListUri>,
    /// Where the next page starts.
    pub cursor: Option<u64>,
    pub segments: usize,
    /// Segments whose postings were read.
    pub opened: usize,
}

impl Index {
    pub fn new(mut documents: Vec<Document>) -> Self {
        documents.sort_unstable_by_key(|document| document.id);
        Self {
            segments: documents.chunks(SEGMENT_DOCUMENTS).map(Segment::new).collect(),
            ..Self::default()
        }
    }

    /// `None` for a list that is gone, or is no moderation list now.
    pub fn set(&mut self, id: u64, document: Option<Document>) {
        self.changed.insert(id, self.segments.len());
        match document {
            Some(document) => self.recent.insert(id, document),
            None => self.recent.remove(&id),
        };
        if self.recent.len() == RECENT_DOCUMENTS {
            self.segments.push(Segment::new(&Vec::from_iter(
                std::mem::take(&mut self.recent).into_values(),
            )));
            self.later_segments += 1;
        }
    }

    pub fn is_worn(&self) -> bool {
        self.later_segments > MOST_LATER_SEGMENTS
            || self.changed.len() > 4 * MOST_LATER_SEGMENTS * RECENT_DOCUMENTS
    }

    /// The first `limit` lists that have all the terms, by id from `least` on.
    pub fn find(&self, terms: &[u64], least: u64, limit: usize) -> Found {
        let has_all = |document: &&Document| {
            terms.iter().all(|term| document.terms.binary_search(term).is_ok())
        };
        let recent = self.recent.range(least..).map(|(_, document)| document).filter(has_all);
        let mut best: Vec<_> =
            recent.take(limit + 1).map(|document| (document.id, document.packed_uri())).collect();
        let mut opened = 0;
        for (number, segment) in self.segments.iter().enumerate() {
            let most = best.get(limit).map_or(u64::MAX, |last| last.0);
            if segment.may_have(terms, least, most) {
                let is_current =
                    |(id, _): &(u64, _)| self.changed.get(id).is_none_or(|&first| first <= number);
                best.extend(
                    segment
                        .matches(terms, least)
                        .take_while(|found| found.0 < most)
                        .filter(is_current)
                        .take(limit + 1),
                );
                best.sort_by_key(|found| found.0);
                best.truncate(limit + 1);
                opened += 1;
            }
        }
        let lists = best.iter().take(limit).map(|found| unpack(found.1)).collect();
        Found {
            lists,
            cursor: best.get(limit).map(|next| next.0),
            segments: self.segments.len(),
            opened,
        }
    }
}
