//! A page whose accounts subscribe to very many lists, as anyone can.
//!
//! One list in force settles a pair. So each distinct pair is asked once, and its lists are tried a
//! few at a time: work grows with the lists of the pairs that are clear, and memory with neither.

use super::{Lookup, Pair, Result, confirm::Finding};
use crate::{
    error::{Error, ErrorKind},
    gate::View,
    graph::Flags,
};

const MOST_MAYBES_AT_ONCE: usize = 16_384;
/// About a second's work.
const MOST_PROBES: usize = 50_000_000;

impl Lookup {
    pub(super) async fn check_crowded(
        &self,
        view: &View,
        pairs: &[Pair<'_>],
        asked: Flags,
    ) -> Result<Vec<Finding>> {
        let distinct = Distinct::of(pairs, 0..pairs.len());
        let (pairs, by_list) = (&distinct.pairs[..], asked & Flags::BY_LIST);
        let mut maybes =
            view.screen(pairs, asked - by_list).expect("only lists make a page crowded");
        // For each flag of each pair that is not settled, how far its subscriptions have been tried.
        let mut open = Vec::from_iter(
            (0..pairs.len()).flat_map(|pair| by_list.iter().map(move |flag| (pair, flag, 0))),
        );
        let (mut findings, mut doubtful, mut width, mut room) =
            (Vec::new(), Vec::new(), 1, MOST_PROBES);
        while !open.is_empty() || !maybes.is_empty() {
            for (pair, flag, mut place) in std::mem::take(&mut open) {
                let looked_at =
                    view.screen_further((pair, pairs[pair], flag), &mut place, width, &mut maybes);
                open.extend((looked_at > 0).then_some((pair, flag, place)));
                room = room.checked_sub(looked_at).ok_or_else(|| {
                    Error::new(ErrorKind::Unavailable, "these accounts subscribe to too many lists to check at once; send fewer items")
                })?;
                tokio::task::consume_budget().await;
            }
            maybes.sort_unstable();
            let (found, in_doubt) = self.confirm(view, pairs, &std::mem::take(&mut maybes)).await?;
            let mut settled = vec![Flags::NONE; pairs.len()];
            found.iter().for_each(|finding| settled[finding.pair] |= finding.flags);
            in_doubt.iter().for_each(|&pair| settled[pair] = Flags::ALL);
            open.retain(|&(pair, flag, _)| !settled[pair].contains(flag));
            findings.extend(found);
            doubtful.extend(in_doubt);
            width = (4 * width).min(MOST_MAYBES_AT_ONCE / open.len().max(1)).max(1);
        }
        Ok(distinct.spread(self.trace_doubtful(pairs, findings, doubtful, asked).await?))
    }
}

/// Some of a page's pairs, each once, and without those of an account with itself.
pub struct Distinct<'a> {
    pub pairs: Vec<Pair<'a>>,
    /// Where each is on the page.
    places: Vec<Vec<usize>>,
}

impl<'a> Distinct<'a> {
    pub fn of(page: &[Pair<'a>], indexes: impl IntoIterator<Item = usize>) -> Self {
        let mut places = indexmap::IndexMap::<_, Vec<_>, foldhash::fast::RandomState>::default();
        for at in indexes.into_iter().filter(|&at| page[at].0 != page[at].1) {
            places.entry(page[at]).or_default().push(at);
        }
        let (pairs, places) = places.into_iter().unzip();
        Self { pairs, places }
    }

    /// From findings about these pairs to one for each flag at each place on the page.
    pub fn spread(&self, mut findings: Vec<Finding>) -> Vec<Finding> {
        findings.sort_by_key(|finding| (finding.pair, finding.flags));
        findings.dedup_by_key(|finding| (finding.pair, finding.flags));
        let at_each_place = |finding: Finding| {
            self.places[finding.pair].iter().map(move |&pair| Finding {
                pair,
                may_have_rivals: true,
                ..finding.clone()
            })
        };
        findings.into_iter().flat_map(at_each_place).collect()
    }
}
