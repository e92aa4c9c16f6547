//! How far an AppView has indexed. It stores no cursor, and `indexedAt` may be the time of indexing and
//! not of the event. But most keys hold the time at which their records were made.

use std::time::Duration;

use foldhash::HashMap;

use crate::graph::{Did, Event, Micros, date_of_key};

/// An indexer takes accounts side by side, so some may be behind its latest row.
const MARGIN: Duration = Duration::from_secs(3600);
/// An author chooses their keys, so each counts once and the median decides.
const AUTHORS: usize = 101;

pub struct NewestRows {
    began: Micros,
    latest: Option<Micros>,
    /// For each author's newest row: when it was indexed, and how long after it was made.
    by_author: HashMap<Did, (Micros, Duration)>,
    /// An older row is not among the newest.
    floor: Micros,
}

impl NewestRows {
    pub fn new(began: Micros) -> Self {
        Self { began, latest: None, by_author: HashMap::default(), floor: Micros::default() }
    }

    pub fn hear(&mut self, event: &Event) {
        let Event::Record { key, record } = event else { return };
        if record.seen >= self.began || record.seen < self.floor {
            return;
        }
        self.latest = self.latest.max(Some(record.seen));
        let Some(made) = date_of_key(&key.rkey) else { return };
        let newest = self.by_author.entry(key.author.clone()).or_default();
        *newest = (*newest).max((record.seen, record.seen.since(made)));
        if self.by_author.len() > 10 * AUTHORS {
            let kept = self.newest();
            self.floor = kept[AUTHORS - 1].0;
            self.by_author.retain(|_, row| row.0 > self.floor);
        }
    }

    fn newest(&self) -> Vec<(Micros, Duration)> {
        let mut rows = Vec::from_iter(self.by_author.values().copied());
        rows.sort_unstable_by(|a, b| b.cmp(a));
        rows.truncate(AUTHORS);
        rows
    }

    /// The time from which the stream must be read.
    pub fn indexed_until(&self) -> Micros {
        let latest = self.latest.unwrap_or(self.began);
        let recent = self.newest().into_iter().filter(|row| row.0.plus(MARGIN) >= latest);
        let mut lags = Vec::from_iter(recent.map(|row| row.1));
        lags.sort_unstable();
        latest.minus(lags.get(lags.len() / 2).copied().unwrap_or_default()).minus(MARGIN)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::{Collection, Record, RecordKey, Rev};

    #[test]
    fn an_indexer_that_writes_the_present_is_judged_by_its_keys() {
        let (now, hours) = (Micros::now(), |count: u64| Duration::from_secs(3600 * count));
        let row = |author: u64, indexed: Micros, made: Micros| Event::Record {
            key: RecordKey::new(
                format!("did:web:a{author}").parse().unwrap(),
                Collection::Block,
                Rev((made.0 as u64) << 10).to_string().parse().unwrap(),
            ),
            record: Record::new(Rev::default(), indexed, None),
        };
        for behind in [0, 5] {
            let mut newest = NewestRows::new(now.next());
            for author in (0..5000).rev() {
                let indexed = now.minus(Duration::from_secs(author));
                newest.hear(&row(author, indexed, indexed.minus(hours(behind))));
                // One account dates its keys as it likes.
                newest.hear(&row(9999, indexed, indexed.minus(hours(5 - behind))));
            }
            assert_eq!(newest.indexed_until(), now.minus(hours(behind + 1)));
        }
    }
}
