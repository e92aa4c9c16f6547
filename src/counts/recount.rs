//! Counts the store's blocks while writes go on.
//!
//! A scan may or may not meet a pair that changes under it. So it notes each pair that it counts,
//! and afterwards the pairs that the log touched meanwhile are set right.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use anyhow::Result;
use futures_util::TryStreamExt;

use super::{FINGERPRINT_BITS, Keys, window::Window};
use crate::{
    filter::{mix, quotient::QuotientFilter, spill::Spill},
    graph::{EdgeKind, EdgeRef},
    store::{EdgeHasher, Mark, Store, Table, scan_pages},
};

/// `None` if too much was written meanwhile.
pub async fn recount(
    store: Arc<dyn Store>,
    keys: Keys,
    folder: PathBuf,
) -> Result<Option<(QuotientFilter, Mark)>> {
    let start = store.head().await?.mark;
    let ends = move |edge: EdgeRef| [keys.blocking(edge.source), keys.blocked_by(edge.target)];
    let to_keys: EdgeHasher = Arc::new(move |edge, out| {
        if edge.kind == EdgeKind::Block && edge.source != edge.target {
            out.extend(ends(edge));
        }
    });
    let (mut filter, mut counted) = (QuotientFilter::new(FINGERPRINT_BITS), Spill::new(folder));
    for range in 0..store.ranges(Table::Edges) {
        let mut pages =
            std::pin::pin!(scan_pages(|resume| store.scan_hashes(range, resume, to_keys.clone())));
        // A pair's records are adjacent, though perhaps on two pages.
        let mut previous = None;
        while let Some(page) = pages.try_next().await? {
            tokio::task::block_in_place(|| {
                for &[actor, subject] in page.as_chunks().0 {
                    if previous.replace([actor, subject]) != Some([actor, subject]) {
                        filter.add(actor, 1);
                        filter.add(subject, 1);
                        counted.extend(&[mix(actor, subject)])?;
                    }
                }
                std::io::Result::Ok(())
            })?;
        }
    }

    let Some(window) = Window::read(&store, start).await? else { return Ok(None) };
    let name = |edge: EdgeRef| mix(ends(edge)[0], ends(edge)[1]);
    let mut was_counted: HashMap<_, _> =
        window.pairs.iter().map(|pair| (name(pair.edge.borrowed()), false)).collect();
    tokio::task::block_in_place(|| {
        counted.drain(|names| {
            names.iter().for_each(|name| _ = was_counted.get_mut(name).map(|was| *was = true))
        })
    })?;
    for pair in &window.pairs {
        pair.correct(&mut filter, keys, was_counted[&name(pair.edge.borrowed())]);
    }
    Ok(Some((filter, window.end)))
}
