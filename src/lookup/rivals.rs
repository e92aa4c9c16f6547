//! Where several lists give one flag, an answer names the first that it finds. A caller that would
//! discard some can choose another.

use foldhash::HashMap;

use super::{Answer, Lookup, Pair, Result, confirm::Witness, trace::Tracer};
use crate::graph::{Flags, ListUri};

/// By pair and flag.
pub type Rivals = HashMap<(usize, Flags), Vec<ListUri>>;

impl Lookup {
    /// All the lists in force, wherever there are several.
    pub(crate) async fn rivals(&self, pairs: &[Pair<'_>], answer: &Answer) -> Result<Rivals> {
        let contested = answer
            .findings
            .iter()
            .filter(|finding| finding.may_have_rivals && Flags::BY_LIST.contains(finding.flags));
        let questions =
            super::trace::distinct(contested.map(|finding| (finding.pair, finding.flags)));
        let mut rivals = Rivals::default();
        if questions.is_empty() {
            return Ok(rivals);
        }
        let (_, paths) =
            Tracer { reads: &self.reads, is_explaining: false }.trace(pairs, &questions).await?;
        for path in paths.into_iter().filter(|path| path.void.is_none()) {
            rivals.entry((path.pair, path.flags)).or_default().extend(path.list);
        }
        rivals.retain(|_, lists| lists.len() > 1);
        Ok(rivals)
    }
}

impl Answer {
    /// Names the first of each flag's rivals that is acceptable, if any is.
    pub fn prefer(&mut self, rivals: &Rivals, is_acceptable: impl Fn(&ListUri) -> bool) {
        for finding in &mut self.findings {
            let mut lists = rivals.get(&(finding.pair, finding.flags)).into_iter().flatten();
            if let Some(list) = lists.find(|list| is_acceptable(list)) {
                finding.witness = Witness::List(list.clone());
            }
        }
    }
}
