//! The part of a token range that a scan's next page covers.
//!
//! Cassandra fails a page that passes too many tombstones, and anyone can make those. So a window
//! is halved until its page goes through, and then grows again. ScyllaDB cuts such a page short
//! instead, so there a window stays the whole range.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::store::{Result, ScanCursor, StoreError};

#[derive(Serialize, Deserialize)]
pub struct Window {
    range: RangeInclusive<i64>,
    /// Every row of an earlier token has been returned.
    reached: i64,
    width: u64,
    /// The server's own note of the last row that it returned.
    pub paging: ScanCursor,
}

impl Window {
    pub fn resume(range: RangeInclusive<i64>, resume: ScanCursor) -> Result<Self> {
        match resume {
            Some(bytes) => postcard::from_bytes(&bytes).map_err(StoreError::damaged),
            None => Ok(Self { reached: *range.start(), range, width: u64::MAX, paging: None }),
        }
    }

    fn saved(self) -> ScanCursor {
        Some(postcard::to_stdvec(&self).expect("numbers and bytes can be written"))
    }

    fn end(&self) -> i64 {
        self.reached.saturating_add_unsigned(self.width).min(*self.range.end())
    }

    /// The first and last token to ask for. Pages of one query keep their values, since ScyllaDB
    /// reuses its reader only then.
    pub fn tokens(&self) -> (i64, i64) {
        (if self.paging.is_some() { *self.range.start() } else { self.reached }, self.end())
    }

    /// Where the scan goes on after a page whose last row has this token.
    pub fn after(self, last: Option<i64>, paging: ScanCursor) -> ScanCursor {
        let reached = match paging {
            Some(_) => last.unwrap_or(self.reached),
            None if self.end() == *self.range.end() => return None,
            None => self.end() + 1,
        };
        Self { reached, width: self.width.saturating_mul(2) | 1, paging, ..self }.saved()
    }

    /// Where to try again after this error. One partition cannot be split, so its error stands.
    pub fn narrowed(self, error: StoreError) -> Result<ScanCursor> {
        let width = self.end().abs_diff(self.reached);
        match width > 0 && error.to_string().contains("READ_TOO_MANY_TOMBSTONES") {
            true => Ok(Self { width: width / 2, ..self }.saved()),
            false => Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOMBSTONE_LIMIT: usize = 10;
    const PAGE_ROWS: usize = 3;

    /// Scans rows, each a token and whether it is live, on a model of Cassandra. Returns the
    /// positions of those that it was given.
    fn scan(rows: &[(i64, bool)]) -> Result<Vec<usize>> {
        let (mut found, mut resume) = (Vec::new(), None);
        for _ in 0..10_000 {
            let window = Window::resume(i64::MIN..=i64::MAX, resume)?;
            let (first, last) = window.tokens();
            let after = window.paging.as_ref().map(|position| usize::from(position[0]));
            assert!(after.is_none_or(|after| rows[after].0 <= last), "the range would wrap");
            let (mut page, mut tombstones) = (Vec::new(), 0);
            for (at, &(token, is_live)) in rows.iter().enumerate() {
                if (first..=last).contains(&token) && Some(at) > after && page.len() < PAGE_ROWS {
                    page.extend(is_live.then_some(at));
                    tombstones += usize::from(!is_live);
                }
            }
            resume = if tombstones > TOMBSTONE_LIMIT {
                window.narrowed(StoreError::Unavailable("READ_TOO_MANY_TOMBSTONES".into()))?
            } else {
                found.extend(&page);
                let paging = page.get(PAGE_ROWS - 1).map(|&at| vec![at as u8]);
                window.after(page.last().map(|&at| rows[at].0), paging)
            };
            if resume.is_none() {
                return Ok(found);
            }
        }
        panic!("the scan does not end");
    }

    #[test]
    fn every_live_row_comes_once() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut tokens = vec![i64::MIN, -1, 0, 1, i64::MAX - 1, i64::MAX];
            tokens.extend((0..10).map(|_| random.i64(..)));
            tokens.sort_unstable();
            let mut rows = Vec::new();
            for token in tokens {
                let live_share = random.f32().powi(2);
                let length = random.usize(..=TOMBSTONE_LIMIT);
                rows.extend((0..length).map(|_| (token, random.f32() < live_share)));
            }
            let live = Vec::from_iter((0..rows.len()).filter(|&at| rows[at].1));
            assert_eq!(scan(&rows).unwrap(), live, "seed {seed}");
        }
    }

    #[test]
    fn one_partition_over_the_limit_fails_the_scan() {
        assert!(scan(&[(12_345, false); TOMBSTONE_LIMIT + 1]).is_err());
    }
}
