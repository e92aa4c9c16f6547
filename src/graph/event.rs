//! What every source decodes to. Its JSON form is the line format of `blocksieve export`.

use serde::{Deserialize, Serialize};

use super::{
    Account, Collection, Did, Label, Note, Record, RecordKey, Resync, Rkey, Scope, Subject,
};

const MAX_NOTE_BYTES: usize = 8192;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Event {
    /// A record was created, edited or deleted.
    Record {
        key: RecordKey,
        record: Record,
    },
    /// A status, a deletion or a raised floor, to merge into what is known.
    Account {
        did: Did,
        account: Account,
    },
    /// A repository was replaced; its older records await their replacements.
    Resync {
        did: Did,
        resync: Resync,
    },
    /// The replacements are in: the older records go.
    Resynced {
        did: Did,
        resync: Resync,
    },
    /// Sets a direct mute, or with no scope removes it. These are ordered by arrival.
    Mute {
        actor: Did,
        subject: Subject,
        scope: Option<Scope>,
    },
    /// Removes all of an account's direct mutes.
    ClearMutes {
        actor: Did,
    },
    /// Stores a cursor or the like, with or after the events before it.
    Note {
        name: String,
        note: Note,
    },
    /// The same, unless a note of that name exists: a restored cursor must not displace a live one.
    InitialNote {
        name: String,
        note: Note,
    },
    Label(Box<Label>),
}

impl Event {
    /// Checks what the types alone don't, for an event that was read as JSON.
    pub fn validate(&self) -> Result<(), String> {
        match self {
            Self::Record { key, record } => {
                key.rkey.parse::<Rkey>().map_err(|error| error.to_string())?;
                let fits = key.collection != Collection::DirectMute
                    && record.body.as_ref().is_none_or(|body| body.belongs_in(key.collection));
                fits.then_some(())
                    .ok_or_else(|| "the record does not belong in its collection".into())
            }
            Self::Note { name, note } | Self::InitialNote { name, note } => {
                let fits = !name.is_empty() && format!("{name}{note:?}").len() <= MAX_NOTE_BYTES;
                fits.then_some(()).ok_or_else(|| "a note needs a name and at most 8 KiB".into())
            }
            Self::Label(label) => label.validate(),
            _ => Ok(()),
        }
    }
}
