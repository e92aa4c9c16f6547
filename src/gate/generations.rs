//! The generation being served and the one being built.
//!
//! "Catch up, then swap" would lose a key inserted between the two steps. So from the moment a
//! scan is decided on, every entry goes to both generations, and one owner inserts and swaps.

use super::{
    build::Scanned,
    keys::{Hasher, KeyKind},
    layers::Live,
    lists::ListEdits,
    prefixes::{Stem, stem},
    view::View,
};
use crate::{
    chaos,
    graph::Change,
    store::{Entry, Mark},
};

pub struct Generations {
    hasher: Hasher,
    /// The last entry taken in.
    pub mark: Mark,
    pub current: Option<View>,
    /// What has happened since the running scan began.
    draft: Option<(Live, ListEdits, Vec<Stem>)>,
}

impl Generations {
    pub fn new(hasher: Hasher, mark: Mark, current: Option<View>) -> Self {
        Self { hasher, mark, current, draft: None }
    }

    /// Takes in the entry that follows `self.mark`.
    pub fn insert(&mut self, entry: &Entry) {
        let (mut keys, mut stale_keys, mut edits) = (Vec::new(), 0, ListEdits::default());
        let mut stems = Vec::new();
        for change in &entry.changes {
            let (added, removed) = change.links();
            if let Some(link) = added {
                self.hasher.add_keys(link.edge.borrowed(), &mut keys);
                edits.link(self.hasher, &link, true);
            }
            if let Some(link) = removed {
                stale_keys += KeyKind::of(link.edge.kind).len();
                edits.link(self.hasher, &link, false);
            }
            match change {
                Change::Account { did, account } => edits.account(self.hasher, did, account),
                Change::Label(label) if label.neg => stale_keys += 1,
                Change::Label(label) => {
                    keys.push(self.hasher.labelled(&label.uri));
                    stems.push(stem(&label.uri).0);
                }
                _ => {}
            }
        }
        let take_in = |live: &mut Live| {
            live.insert(&keys);
            live.tally.stale_keys += stale_keys;
        };
        self.mark = entry.mark;
        if let Some((live, draft_edits, draft_stems)) = &mut self.draft
            && !chaos::is_sabotaged("keys-during-scan")
        {
            take_in(live);
            draft_edits.append(&edits);
            draft_stems.extend(&stems);
        }
        if let Some(view) = &mut self.current {
            take_in(&mut view.live);
            view.lists.edit(edits);
            view.label_prefixes.iter().for_each(|prefixes| prefixes.insert(&stems));
            view.mark = entry.mark;
        }
    }

    /// Call before a scan reads its first row.
    pub fn begin_scan(&mut self, live: Live) {
        self.draft = Some((live, ListEdits::default(), Vec::new()));
    }

    pub fn abandon_scan(&mut self) {
        self.draft = None;
    }

    pub fn finish_scan(&mut self, scanned: Scanned) {
        let Scanned { base, base_keys, mut lists, label_prefixes, rate } = scanned;
        let (mut live, edits, stems) = self.draft.take().expect("a scan was begun");
        if live.layers.is_empty() {
            // Now that the base's size is known, the first layer can be sized for it.
            let stale_keys = live.tally.stale_keys;
            live = Live::new(base_keys, rate);
            live.tally.stale_keys = stale_keys;
        }
        lists.edit(edits);
        label_prefixes.iter().for_each(|prefixes| prefixes.insert(&stems));
        self.current = Some(View {
            mark: self.mark,
            hasher: self.hasher,
            base,
            base_keys,
            live,
            lists,
            label_prefixes,
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use shuttle::{
        sync::{Mutex, mpsc},
        thread,
    };

    use super::*;
    use crate::{
        filter::OneHashFilter,
        gate::{layers::Base, lists::Lists},
        graph::{Body, Collection, Flags, Micros, Record, RecordKey, Rev},
    };

    const HASHER: Hasher = Hasher { seed: 1 };
    const ACTOR: &str = "did:web:actor";

    enum Message {
        Applied(Entry),
        Rebuild,
        Built(Scanned),
    }

    fn subject(position: u64) -> String {
        format!("did:web:subject{position}")
    }

    fn block_after(mark: Mark) -> Entry {
        let key = RecordKey::new(ACTOR.parse().unwrap(), Collection::Block, "key".parse().unwrap());
        let body = Some(Body::Block { subject: subject(mark.position + 1).parse().unwrap() });
        let new = Some(Record { rev: Rev(1), seen: Micros(0), body });
        Entry::after(
            mark,
            Micros(0),
            vec![Change::Record { key, old: None, passed: Vec::new(), new, time: Micros(0) }],
        )
    }

    fn scan(rows: u64, lists: Lists) -> Scanned {
        let filter = OneHashFilter::new(10, 1e-6);
        for position in 1..=rows {
            filter.insert(KeyKind::Block.key(HASHER.node(ACTOR), HASHER.node(subject(position))));
        }
        Scanned {
            base: Base::Open(Arc::new(filter)),
            base_keys: rows as usize,
            lists,
            label_prefixes: None,
            rate: 1e-6,
        }
    }

    /// A writer, a scan, the keeper and a reader, in many interleavings.
    #[test]
    fn an_insert_racing_a_swap_is_never_lost() {
        let no_lists = Lists::new(ListEdits::default());
        let scenario = move || {
            let (mail, inbox) = mpsc::channel();
            let stored_rows = Arc::new(Mutex::new(0));
            let published = Arc::new(Mutex::new(None::<View>));
            let check = |view: &View| {
                for position in 1..=view.position() {
                    let maybes = view.screen(&[(ACTOR, &subject(position))], Flags::BLOCKING);
                    assert_eq!(maybes.len(), 1, "block {position} is missing");
                }
            };

            let (to_keeper, rows) = (mail.clone(), stored_rows.clone());
            thread::spawn(move || {
                let mut mark = Mark::default();
                for _ in 0..4 {
                    let entry = block_after(mark);
                    mark = entry.mark;
                    *rows.lock().unwrap() = mark.position;
                    to_keeper.send(Message::Applied(entry)).unwrap();
                }
            });
            let to_keeper = mail.clone();
            thread::spawn(move || to_keeper.send(Message::Rebuild).unwrap());
            let seen = published.clone();
            thread::spawn(move || {
                for _ in 0..3 {
                    let view = seen.lock().unwrap().clone();
                    view.inspect(check);
                }
            });

            let mut generations = Generations::new(HASHER, Mark::default(), None);
            generations.begin_scan(Live::new(0, 1e-6));
            generations.finish_scan(scan(0, no_lists.clone()));
            for message in inbox.iter().take(6) {
                match message {
                    Message::Applied(entry) => generations.insert(&entry),
                    Message::Built(scanned) => generations.finish_scan(scanned),
                    Message::Rebuild => {
                        generations.begin_scan(Live::new(0, 1e-6));
                        let (to_keeper, rows, lists) =
                            (mail.clone(), stored_rows.clone(), no_lists.clone());
                        thread::spawn(move || {
                            let rows = *rows.lock().unwrap();
                            to_keeper.send(Message::Built(scan(rows, lists))).unwrap();
                        });
                    }
                }
                *published.lock().unwrap() = generations.current.clone();
            }
            assert_eq!(generations.mark.position, 4);
            check(&generations.current.unwrap());
        };
        let mut config = shuttle::Config::new();
        config.stack_size = 1 << 20;
        shuttle::Runner::new(shuttle::scheduler::RandomScheduler::new_from_seed(1, 1000), config)
            .run(scenario);
    }
}
