//! The answer for a page.

use crate::{
    error::Missing,
    graph::{Caveats, Flags},
    lookup::{Answer, Pair},
};

/// The answer for a page.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Checked {
    /// The index of each item that is not known to be clear, in order, and why. With
    /// [`Flags::BLOCKS`] or [`Flags::MUTES`], hide them all.
    pub matches: Vec<(usize, Match)>,
    /// Why the answer may be incomplete. These were allowed.
    pub caveats: Caveats,
    /// The accounts that were needed and are not known.
    pub missing: Vec<Missing>,
    /// The answer is at least as fresh as this entry of the change log.
    pub position: u64,
}

/// Why an item is not known to be clear.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Match {
    /// How the viewer and the item's account are related.
    Related(Flags),
    /// The item names no DID.
    Invalid,
    /// We hold no block between them, but one of the two accounts is not known.
    NotKnown,
}

impl Checked {
    #[inline]
    pub(crate) fn new(answer: &Answer, invalid: &[usize], caveats: Caveats) -> Self {
        let related = answer
            .matches
            .iter()
            .filter(|(index, _)| answer.unknown.binary_search(index).is_err())
            .map(|&(index, flags)| (index, Match::Related(flags)));
        let mut matches: Vec<_> =
            related.chain(invalid.iter().map(|&index| (index, Match::Invalid))).collect();
        matches.extend(answer.unknown.iter().map(|&index| (index, Match::NotKnown)));
        matches.sort_by_key(|&(index, _)| index);
        Self {
            matches,
            caveats: caveats | answer.caveats,
            missing: answer.missing.clone(),
            position: answer.position,
        }
    }
}

/// A pair for each item, and the indexes of the invalid ones. Those get a pair of equal names, which
/// never matches, so that every other keeps its index.
#[inline]
pub fn pairs_of<'a>(
    items: impl ExactSizeIterator<Item = Option<Pair<'a>>>,
) -> (Vec<Pair<'a>>, Vec<usize>) {
    let (mut pairs, mut invalid) = (Vec::with_capacity(items.len()), Vec::new());
    for item in items {
        invalid.extend(item.is_none().then_some(pairs.len()));
        pairs.push(item.unwrap_or(("", "")));
    }
    (pairs, invalid)
}
