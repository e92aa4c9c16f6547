//! Tells the repositories that an archive crawled from the commits that it heard.
//!
//! A crawled repository is whole, so what it lacks has been deleted. But its rows are plain creates,
//! and to take a lone commit for one would erase all of its author's older blocks. An archive begins
//! with its crawl, so rows count only until the first sign that the crawl is over. The first commit
//! after it gives no such sign, so a row that could be a commit only casts doubt on what we hold.

use std::time::Duration;

use foldhash::HashMap;

use crate::{
    graph::{Event, Micros, Replacement, Rev},
    source::file::segment::Row,
};

/// A row whose revision is this fresh looks just like a commit.
const FRESH: Duration = Duration::from_secs(600);
/// The commits that were heard during a crawl follow it, with their earlier times.
const STEP_BACK: Duration = Duration::from_secs(3600);
/// A repository is written in one go, among those of the other workers. So once this many others have begun
/// since its last row, it has ended, and the store need not hold a resync open for every account there is.
const MOST_AUTHORS: usize = 50_000;

#[derive(Default)]
pub struct Crawl {
    pub is_over: bool,
    /// The authors met lately, and those last met before that.
    authors: HashMap<Box<[u8]>, (Rev, Micros)>,
    earlier: HashMap<Box<[u8]>, (Rev, Micros)>,
    ended: Vec<Event>,
    latest: Micros,
}

impl Crawl {
    pub fn resumed(is_over: bool) -> Self {
        Self { is_over, ..Self::default() }
    }

    /// The resync that a row begins, if it is the first of a crawled repository. The row's
    /// collection does not matter: an account may have no blocks left.
    pub fn begins(&mut self, row: &Row) -> Option<Event> {
        if self.is_over {
            return None;
        }
        let rev = str::from_utf8(row.rev).ok().and_then(Rev::from_tid);
        self.authors.extend(self.earlier.remove_entry(row.did));
        let known = self.authors.get(row.did).map(|begun| begun.0);
        self.latest = self.latest.max(row.time);
        self.is_over = !row.is_create()
            || known.is_some() && known != rev
            || row.time.plus(STEP_BACK) < self.latest;
        let rev = rev.filter(|_| !self.is_over && known.is_none())?;
        if self.authors.len() >= MOST_AUTHORS {
            let over = std::mem::replace(&mut self.earlier, std::mem::take(&mut self.authors));
            let to_end = |(did, (rev, time)): (Box<[u8]>, _)| {
                Some(Event::End {
                    did: str::from_utf8(&did).ok()?.parse().ok()?,
                    replacement: Replacement::Archive(rev, time),
                })
            };
            self.ended.extend(over.into_iter().filter_map(to_end));
        }
        // Its host's clock may be slow, but a commit's key is still made at the time of its revision.
        let made = str::from_utf8(row.rkey).ok().and_then(Rev::from_tid).map(Rev::time);
        let may_be_a_commit = rev.time().plus(FRESH) > row.time
            || made.is_some_and(|made| made.plus(FRESH) > rev.time());
        let did = str::from_utf8(row.did).ok()?.parse().ok()?;
        self.authors.insert(row.did.into(), (rev, row.time));
        if may_be_a_commit {
            return Some(Event::MaybeWhole { did, rev });
        }
        Some(Event::Begin { did, replacement: Replacement::Archive(rev, row.time) })
    }

    /// The end of a repository that was left behind long ago. One at a time spreads their sweeps out.
    pub fn next_end(&mut self) -> Option<Event> {
        self.ended.pop()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3_600_000_000;

    /// Which of these rows (kind, author, hour of the revision, hour of the row) begin a repository.
    fn beginnings(mut crawl: Crawl, rows: &[(u8, &str, i64, i64)]) -> Vec<usize> {
        let begins = |&(_, &(kind, author, rev, time)): &(usize, &(u8, &str, i64, i64))| {
            let (did, rev) = (format!("did:web:{author}"), Rev(((rev * HOUR) as u64) << 10).tid());
            let (did, time) = (did.as_bytes(), Micros(time * HOUR));
            let row = Row {
                seq: 1,
                time,
                kind,
                collection: b"",
                did,
                rkey: b"",
                rev: &rev,
                payload: b"",
            };
            matches!(crawl.begins(&row), Some(Event::Begin { .. }))
        };
        rows.iter().enumerate().filter(begins).map(|(at, _)| at).collect()
    }

    #[test]
    fn a_repository_ends_only_when_many_others_have_begun_since_its_last_row() {
        let (mut crawl, rev, mut ended) = (Crawl::default(), Rev(1 << 40).tid(), Vec::new());
        for at in 0..4 * MOST_AUTHORS {
            let did = if at % 1000 == 0 { "did:web:long".into() } else { format!("did:web:a{at}") };
            let (did, time) = (did.as_bytes(), Micros(9 * HOUR));
            crawl.begins(&Row {
                seq: 1,
                time,
                kind: 1,
                collection: b"",
                did,
                rkey: b"",
                rev: &rev,
                payload: b"",
            });
            ended.extend(crawl.next_end().map(|end| (at, end.author().unwrap().to_string())));
        }
        assert!(ended.len() > MOST_AUTHORS);
        for (at, did) in ended {
            let began: usize = did.strip_prefix("did:web:a").unwrap().parse().unwrap();
            assert!(at >= began + MOST_AUTHORS, "{did} at {at}");
        }
    }

    #[test]
    fn only_rows_before_the_first_sign_of_a_stream_are_whole_repositories() {
        let crawled = [(1, "a", 1, 9), (1, "b", 9, 9), (1, "a", 1, 9)];
        for sign in [(3, "c", 9, 9), (5, "c", 0, 9), (1, "a", 9, 9), (1, "c", 7, 7)] {
            let rows = [&crawled[..], &[sign, (1, "d", 1, 9)]].concat();
            assert_eq!(beginnings(Crawl::default(), &rows), [0], "{sign:?}");
        }
        assert_eq!(beginnings(Crawl::resumed(false), &crawled), [0]);
    }
}
