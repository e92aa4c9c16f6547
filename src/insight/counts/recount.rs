//! Counts the store's edges while writes go on.
//!
//! A scan may or may not meet a pair that changes under it. So it notes each pair that it counts,
//! and afterwards the pairs that the log touched meanwhile are set right.

use std::{collections::HashMap, path::PathBuf, pin::pin, sync::Arc};

use anyhow::Result;
use futures_util::TryStreamExt;

use super::{
    FINGERPRINT_BITS, Keys, add,
    window::{Pair, Window},
};
use crate::{
    filter::{quotient::QuotientFilter, spill::Spill},
    store::{EdgeHasher, Mark, Row, Store, Table, scan_pages, scan_table},
};

/// `None` if too much was written meanwhile.
pub async fn recount(
    store: Arc<dyn Store>,
    keys: Keys,
    folder: PathBuf,
) -> Result<Option<(QuotientFilter, Mark)>> {
    let start = store.head().await?.mark;
    let to_keys: EdgeHasher =
        Arc::new(move |edge, out| out.extend(keys.of_edge(edge).into_iter().flatten()));
    let (mut filter, mut counted) = (QuotientFilter::new(FINGERPRINT_BITS), Spill::new(folder));
    // A pair's records are adjacent, though perhaps on two pages.
    let mut previous = None;
    let mut count = |page: &[[u64; 3]]| {
        tokio::task::block_in_place(|| {
            for &edge in page.iter().filter(|&&edge| previous.replace(edge) != Some(edge)) {
                add(&mut filter, edge, 1);
                counted.extend(&edge[..1])?;
            }
            std::io::Result::Ok(())
        })
    };
    for range in 0..store.ranges(Table::Edges) {
        let mut pages =
            pin!(scan_pages(|resume| store.scan_hashes(range, resume, to_keys.clone())));
        while let Some(page) = pages.try_next().await? {
            count(page.as_chunks().0)?;
        }
    }
    let mut pages = scan_table(&*store, Table::ListLinks);
    while let Some(rows) = pages.try_next().await? {
        let keys_of = |row: &Row| {
            if let Row::Link(link) = row { keys.of_edge(link.edge.borrowed()) } else { None }
        };
        count(&Vec::from_iter(rows.iter().filter_map(keys_of)))?;
    }

    let Some(window) = Window::read(&store, start).await? else { return Ok(None) };
    let name = |pair: &Pair| keys.of_edge(pair.edge.borrowed()).unwrap_or_default()[0];
    let mut was_counted: HashMap<_, _> =
        window.pairs.iter().map(|pair| (name(pair), false)).collect();
    tokio::task::block_in_place(|| {
        counted.drain(|names| {
            names.iter().for_each(|name| _ = was_counted.get_mut(name).map(|was| *was = true))
        })
    })?;
    for pair in &window.pairs {
        pair.correct(&mut filter, keys, was_counted[&name(pair)]);
    }
    Ok(Some((filter, window.end)))
}
