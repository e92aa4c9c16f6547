//! Labels in order of subject, across partitions.

use super::{Scylla, rows::from_json};
use crate::{
    graph::{Label, LabelKey},
    store::Result,
};

/// Sorts after every byte that a subject may hold.
const AFTER_ALL: char = '\x7f';

/// Three digits of a did:plc for records and two for accounts: 32,768 and 1,024 partitions.
fn page_length(uri: &str) -> usize {
    if uri.starts_with("at://") { 16 } else { 10 }
}

pub fn page_of(uri: &str) -> &str {
    uri.get(..page_length(uri)).unwrap_or(uri)
}

pub fn to_label((json,): (String,)) -> Result<Label> {
    from_json(&json)
}

pub async fn labels_under(
    store: &Scylla,
    prefix: &str,
    after: LabelKey<'_>,
    limit: usize,
) -> Result<Vec<Label>> {
    let (cql, end) = (&store.statements, format!("{prefix}{AFTER_ALL}"));
    let (uri, src, val) = after.max((prefix, "", ""));
    if uri >= &*end {
        return Ok(Vec::new());
    }
    let pages = match prefix.len() >= page_length(prefix) {
        true => vec![page_of(prefix).to_owned()],
        // Each page holds a label, so no more than this many can be needed.
        false => {
            store
                .select(&cql.label_pages, (page_of(uri), &end, limit as i32 + 1), |(page,)| {
                    Ok(page)
                })
                .await?
        }
    };
    let mut labels = Vec::new();
    for page in pages {
        if labels.len() < limit {
            let values = (page, uri, src, val, &end, (limit - labels.len()) as i32);
            labels.extend(store.select(&cql.labels_after, values, to_label).await?);
        }
    }
    Ok(labels)
}
