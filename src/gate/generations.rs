//! The generation being served and the one being built.
//!
//! "Catch up, then swap" would lose a key inserted between the two steps. So from the moment a
//! scan is decided on, every entry goes to both generations, and one owner inserts and swaps.

use super::{
    found::Scanned,
    keys::{Hasher, KeyKind, sort_out},
    layers::Live,
    lists::ListEdits,
    prefixes::{Stem, stem},
    view::View,
};
use crate::{
    graph::Change,
    log::Log,
    store::{self, Entry, Head, Mark},
};

pub struct Generations {
    pub hasher: Hasher,
    /// The last entry taken in.
    pub mark: Mark,
    pub current: Option<View>,
    draft: Option<Draft>,
}

/// What has happened since the running scan began.
struct Draft {
    live: Live,
    members: Vec<u64>,
    edits: ListEdits,
    stems: Vec<Stem>,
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
                stale_keys += usize::from(KeyKind::of(link.edge.kind).is_some());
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
        let (keys, members) = sort_out(&keys);
        let take_in = |live: &mut Live| {
            live.insert(&keys);
            live.tally.stale_keys += stale_keys;
        };
        self.mark = entry.mark;
        if let Some(draft) = &mut self.draft {
            take_in(&mut draft.live);
            draft.members.extend(&members);
            draft.edits.append(&edits);
            draft.stems.extend(&stems);
        }
        if let Some(view) = &mut self.current {
            take_in(&mut view.live);
            view.members.insert(&members);
            view.lists.edit(edits);
            view.label_prefixes.iter().for_each(|prefixes| prefixes.insert(&stems));
            view.mark = entry.mark;
        }
    }

    /// Takes in the entries up to `head`, and returns whether the log leads there from here.
    pub async fn catch_up(&mut self, log: &Log, head: &Head) -> store::Result<bool> {
        let mut mark = self.mark;
        log.replay_rows(&mut mark, head, |entry| {
            self.insert(entry);
            true
        })
        .await
    }

    pub fn begin_scan(&mut self, live: Live) {
        self.draft = Some(Draft {
            live,
            members: Vec::new(),
            edits: ListEdits::default(),
            stems: Vec::new(),
        });
    }

    pub fn abandon_scan(&mut self) {
        self.draft = None;
    }

    pub fn finish_scan(&mut self, scanned: Scanned) {
        let Scanned { base, base_keys, members, mut lists, label_prefixes, rate } = scanned;
        let Draft { mut live, members: joined, edits, stems } =
            self.draft.take().expect("a scan was begun");
        if live.layers.is_empty() {
            // Now that the base's size is known, the first layer can be sized for it.
            let stale_keys = live.tally.stale_keys;
            live = Live::new(base_keys, rate);
            live.tally.stale_keys = stale_keys;
        }
        members.insert(&joined);
        lists.edit(edits);
        label_prefixes.iter().for_each(|prefixes| prefixes.insert(&stems));
        self.current = Some(View {
            mark: self.mark,
            hasher: self.hasher,
            base,
            base_keys,
            live,
            members,
            lists,
            label_prefixes,
        });
    }
}
