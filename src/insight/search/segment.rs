//! An immutable run of lists, with a posting list for each term and a filter of the terms.

use crate::{
    filter::RibbonFilter,
    format::{bytes::Reader, ids::put_list},
    graph::ListUri,
};

/// With a hundred segments, one search in a hundred opens one in vain.
const FALSE_POSITIVE_RATE: f64 = 0.0001;

/// One version of a moderation list.
#[derive(Clone)]
pub struct Document {
    /// The hash of its URI. Results come in this order, which is the same on every replica.
    pub id: u64,
    packed_uri: Box<[u8]>,
    /// Sorted.
    pub terms: Box<[u64]>,
}

impl Document {
    pub fn new(id: u64, uri: &ListUri, terms: Vec<u64>) -> Self {
        let mut packed = Vec::new();
        put_list(&mut packed, uri);
        Self { id, packed_uri: packed.into(), terms: terms.into() }
    }

    pub fn packed_uri(&self) -> &[u8] {
        &self.packed_uri
    }
}

pub fn unpack(uri: &[u8]) -> ListUri {
    let (input, checked) = (&mut Reader(uri), "it was packed from a valid URI");
    ListUri::new(&input.did().expect(checked), &input.string(Reader::rkey_into).expect(checked))
}

/// Slices that lie end to end.
struct Runs<T> {
    items: Vec<T>,
    starts: Vec<u32>,
}

impl<T> Runs<T> {
    fn new<I: IntoIterator<Item = T>>(runs: impl Iterator<Item = I>) -> Self {
        let mut all = Self { items: Vec::new(), starts: vec![0] };
        for run in runs {
            all.items.extend(run);
            all.starts.push(all.items.len() as u32);
        }
        all.items.shrink_to_fit();
        all
    }

    fn get(&self, at: usize) -> &[T] {
        &self.items[self.starts[at] as usize..self.starts[at + 1] as usize]
    }
}

pub struct Segment {
    /// Sorted; a document's number is its place here.
    ids: Vec<u64>,
    uris: Runs<u8>,
    filter: RibbonFilter,
    terms: Vec<u64>,
    postings: Runs<u32>,
}

impl Segment {
    /// `documents` are in order of id.
    pub fn new(documents: &[Document]) -> Self {
        let numbered = documents.iter().zip(0u32..);
        let mut uses: Vec<_> = numbered
            .flat_map(|(document, number)| document.terms.iter().map(move |&term| (term, number)))
            .collect();
        uses.sort_unstable();
        let by_term = || uses.chunk_by(|a, b| a.0 == b.0);
        let terms: Vec<_> = by_term().map(|uses| uses[0].0).collect();
        Self {
            ids: documents.iter().map(|document| document.id).collect(),
            uris: Runs::new(documents.iter().map(|document| document.packed_uri.iter().copied())),
            filter: RibbonFilter::new(terms.clone(), FALSE_POSITIVE_RATE),
            postings: Runs::new(by_term().map(|uses| uses.iter().map(|&(_, number)| number))),
            terms,
        }
    }

    /// Whether it may have a document with all the terms, and an id within these bounds.
    pub fn may_have(&self, terms: &[u64], least: u64, most: u64) -> bool {
        self.ids.first().is_some_and(|&first| first <= most)
            && self.ids.last() >= Some(&least)
            && terms.iter().all(|&term| self.filter.contains(term))
    }

    /// The ids and packed URIs of the documents with all the terms, from `least` on.
    pub fn matches(&self, terms: &[u64], least: u64) -> impl Iterator<Item = (u64, &[u8])> {
        let postings_of =
            |term| self.terms.binary_search(term).map_or(&[][..], |at| self.postings.get(at));
        let mut postings: Vec<_> = terms.iter().map(postings_of).collect();
        postings.sort_unstable_by_key(|numbers| std::cmp::Reverse(numbers.len()));
        let (rarest, first) =
            (postings.pop().unwrap_or_default(), self.ids.partition_point(|&id| id < least) as u32);
        let in_all = move |number: &&u32| {
            postings.iter_mut().rev().all(|rest| {
                *rest = &rest[rest.partition_point(|other| other < *number)..];
                rest.first() == Some(*number)
            })
        };
        let numbers =
            rarest[rarest.partition_point(|&number| number < first)..].iter().filter(in_all);
        numbers.map(|&number| (self.ids[number as usize], self.uris.get(number as usize)))
    }
}
