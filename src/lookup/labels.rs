//! Labels in force, behind the same gate as edges.

use std::{collections::BTreeMap, sync::Arc};

use super::{Lookup, Result, trace::distinct};
use crate::graph::{Did, Label, Micros};

/// Labels read for one reply, in force or not. Past it the reply is short and has a cursor.
const MAX_EXAMINED: usize = 5_000;
const READ_LABELS: usize = 250;

/// Sorts so that a prefix comes just before what it covers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pattern {
    text: String,
    is_exact: bool,
}

impl std::str::FromStr for Pattern {
    type Err = &'static str;

    fn from_str(pattern: &str) -> std::result::Result<Self, Self::Err> {
        let text = pattern.strip_suffix('*').unwrap_or(pattern);
        if text.contains('*') {
            return Err("a * may only come last");
        }
        if pattern.is_empty()
            || text.len() > 8192
            || !text.bytes().all(|byte| byte.is_ascii_graphic())
        {
            return Err("not the start of a DID or an AT-URI");
        }
        Ok(Self { text: text.into(), is_exact: text.len() == pattern.len() })
    }
}

/// The key of the last label examined.
pub type LabelCursor = (String, String, String);

pub struct LabelPage {
    pub labels: Vec<Label>,
    pub cursor: Option<LabelCursor>,
}

impl Lookup {
    /// The labels in force on each subject that has any.
    pub async fn labels_on(&self, subjects: &[&str]) -> Result<BTreeMap<Arc<str>, Vec<Label>>> {
        let maybes = match self.reads.coverage.trusted_view().await? {
            Some(view) => view.screen_labelled(subjects),
            None => (0..subjects.len()).collect(),
        };
        let subjects = distinct(maybes.into_iter().map(|at| Arc::<str>::from(subjects[at])));
        let (mut found, now) =
            (self.reads.each(&subjects, |store, uris| store.labels_on(uris)).await?, Micros::now());
        found.iter_mut().for_each(|labels| labels.retain(|label| label.is_in_force(now)));
        Ok(subjects.into_iter().zip(found).filter(|(_, labels)| !labels.is_empty()).collect())
    }

    /// Labels in force that match any pattern, in order of subject, source and value.
    pub async fn query_labels(
        &self,
        mut patterns: Vec<Pattern>,
        sources: &[Did],
        mut cursor: LabelCursor,
        limit: usize,
    ) -> Result<LabelPage> {
        patterns.sort();
        patterns.dedup_by(|later, kept| {
            later == kept || !kept.is_exact && later.text.starts_with(&kept.text)
        });
        let exact: Vec<_> = patterns
            .iter()
            .filter(|pattern| pattern.is_exact)
            .map(|pattern| &*pattern.text)
            .collect();
        let mut on_exact = self.labels_on(&exact).await?;
        let (view, now) = (self.reads.coverage.trusted_view().await?, Micros::now());
        let (mut labels, mut examined) = (Vec::new(), 0);

        for Pattern { text, is_exact } in &patterns {
            let mut has_more =
                *is_exact || view.as_ref().is_none_or(|view| view.may_have_label_under(text));
            while has_more {
                let after = (&*cursor.0, &*cursor.1, &*cursor.2);
                let mut page = match is_exact {
                    true => on_exact.remove(&**text).unwrap_or_default(),
                    false => {
                        self.reads
                            .run(1, |store| store.labels_under(text, after, READ_LABELS))
                            .await?
                    }
                };
                let is_full = !is_exact && page.len() == READ_LABELS;
                page.retain(|label| label.key() > after);
                // A made-up cursor may sort differently here and in the store, and must not loop.
                has_more = is_full && !page.is_empty();
                for label in page {
                    let is_wanted = label.is_in_force(now)
                        && (sources.is_empty() || sources.contains(&label.src));
                    if is_wanted && labels.len() == limit || examined == MAX_EXAMINED {
                        return Ok(LabelPage { labels, cursor: Some(cursor) });
                    }
                    examined += 1;
                    cursor = (label.uri.to_string(), label.src.to_string(), label.val.clone());
                    labels.extend(is_wanted.then_some(label));
                }
            }
        }
        Ok(LabelPage { labels, cursor: None })
    }
}
