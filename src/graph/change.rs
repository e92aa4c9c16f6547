//! The net effect of events on stored rows: what the change log records.

use super::{Account, Did, Label, Link, Micros, Note, Record, RecordKey};

/// The new state of one row.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Record {
        key: RecordKey,
        old: Option<Record>,
        /// Versions that came and went within one batch. No row holds them, but history does.
        passed: Vec<Record>,
        new: Option<Record>,
        time: Micros,
    },
    Account {
        did: Did,
        account: Account,
    },
    Note {
        name: String,
        note: Note,
    },
    Label(Box<Label>),
}

impl Change {
    /// The link that this change writes, and the one that it removes.
    pub fn links(&self) -> (Option<Link>, Option<Link>) {
        let Self::Record { key, old, new, .. } = self else {
            return (None, None);
        };
        let link_of = |record: &Option<Record>| record.as_ref()?.link(key);
        let (added, removed) = (link_of(new), link_of(old));
        // A changed scope overwrites its row; deleting the row too would lose the mute.
        let is_overwritten =
            |removed: &Link| added.as_ref().is_some_and(|added| added.edge == removed.edge);
        let removed = removed.filter(|removed| !is_overwritten(removed));
        (added, removed)
    }
}
