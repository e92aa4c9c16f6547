//! Reading a whole table, a page at a time.

use std::time::Duration;

use futures_util::{Stream, stream};

use super::{Result, StoreError};
use crate::graph::{Account, Did, Label, Link, Record, RecordKey, Resync};

/// With the doubling pause, a page is retried for about 12 seconds.
const ATTEMPTS: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Table {
    Records,
    Edges,
    ListLinks,
    Accounts,
    Resyncs,
    Labels,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Row {
    Record(RecordKey, Record),
    Link(Link),
    Account(Did, Account),
    Resync(Did, Resync),
    Label(Box<Label>),
}

/// Where a scan goes on; `None` at its start.
pub type Resume = Option<Vec<u8>>;

/// A page may be empty and yet not the last.
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Resume,
}

/// Every page of one range. A failed page is asked for again, never skipped; if it keeps failing,
/// so does the scan.
pub fn scan_pages<T, F>(fetch: impl Fn(Resume) -> F + Clone) -> impl Stream<Item = Result<Vec<T>>>
where
    F: Future<Output = Result<Page<T>>>,
{
    stream::try_unfold(Some(None), move |resume: Option<Resume>| {
        let fetch = fetch.clone();
        async move {
            let Some(resume) = resume else { return Ok(None) };
            let page = persistently(|| fetch(resume.clone())).await?;
            Ok(Some((page.items, page.next.map(Some))))
        }
    })
}

/// Tries a step of a scan several times before giving up on the store.
pub async fn persistently<T, F: Future<Output = Result<T>>>(step: impl Fn() -> F) -> Result<T> {
    for attempt in 1..ATTEMPTS {
        match step().await {
            Err(StoreError::Unavailable(cause)) => {
                tracing::warn!(cause, attempt, "a scan page failed; retrying it");
                tokio::time::sleep(Duration::from_millis(50 << attempt)).await;
            }
            outcome => return outcome,
        }
    }
    step().await
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures_util::TryStreamExt;

    use super::*;

    #[tokio::test]
    async fn goes_past_an_empty_page_and_asks_again_for_a_failed_one() {
        let has_failed = &Cell::new(false);
        let pages = scan_pages(|resume: Resume| async move {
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
