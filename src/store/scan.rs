//! Reading a whole table, a page at a time.

use futures_util::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};

use super::{Patience, Result, Scans, retry};
use crate::graph::{Account, Did, Label, Link, Record, RecordKey};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Table {
    Records,
    Edges,
    ListLinks,
    Accounts,
    Labels,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Row {
    Record(RecordKey, Record),
    Link(Link),
    Account(Did, Account),
    Label(Box<Label>),
}

/// Where a scan goes on; `None` at its start.
pub type ScanCursor = Option<Vec<u8>>;

/// A page may be empty and yet not the last.
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: ScanCursor,
}

/// Every page of one range. A failed page is asked for again, never skipped; if it keeps failing,
/// so does the scan.
pub fn scan_pages<T, F>(
    fetch: impl Fn(ScanCursor) -> F + Clone,
) -> impl Stream<Item = Result<Vec<T>>>
where
    F: Future<Output = Result<Page<T>>>,
{
    stream::try_unfold(Some(None), move |resume: Option<ScanCursor>| {
        let fetch = fetch.clone();
        async move {
            let Some(resume) = resume else { return Ok(None) };
            let page = retry(Patience::SHORT, || fetch(resume.clone())).await?;
            Ok(Some((page.items, page.next.map(Some))))
        }
    })
}

/// The pages of a whole table, one range after another.
pub fn scan_table(store: &dyn Scans, table: Table) -> BoxStream<'_, Result<Vec<Row>>> {
    stream::iter(0..store.ranges(table))
        .flat_map(move |range| scan_pages(move |resume| store.scan(table, range, resume)))
        .boxed()
}

/// Whether the store holds nothing of the graph.
pub async fn is_empty(store: &dyn Scans) -> Result<bool> {
    for table in [Table::Records, Table::Accounts, Table::Labels, Table::Edges] {
        let mut pages = scan_table(store, table);
        while let Some(rows) = pages.try_next().await? {
            if !rows.is_empty() {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures_util::TryStreamExt;

    use super::*;
    use crate::store::StoreError;

    #[tokio::test]
    async fn goes_past_an_empty_page_and_asks_again_for_a_failed_one() {
        let has_failed = &Cell::new(false);
        let pages = scan_pages(|resume: ScanCursor| async move {
            match resume.as_deref() {
                None => Ok(Page { items: vec![], next: Some(vec![1]) }),
                Some([1]) if !has_failed.replace(true) => {
                    Err(StoreError::Unavailable("down".into()))
                }
                Some([1]) => Ok(Page { items: vec!['a'], next: Some(vec![2]) }),
                _ => Ok(Page { items: vec!['b'], next: None }),
            }
        });
        assert_eq!(pages.try_concat().await.unwrap(), ['a', 'b']);
    }
}
