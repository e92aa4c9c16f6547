//! What every source decodes to.

use super::{
    About, Account, Body, Collection, Cutoff, Did, Label, Micros, MuteScope, Note, Record,
    RecordKey, Resync, Rkey, Step, Subject,
};

const MAX_NOTE_BYTES: usize = 8192;

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// A record was created, edited or deleted.
    Record {
        key: RecordKey,
        record: Record,
    },
    /// A record of a whole repository in a file, which may be from before a deletion or from after
    /// the account was restored.
    Copied {
        key: RecordKey,
        record: Record,
    },
    /// A second record that says what another of its author's does, as an AppView keeps them.
    Spare {
        key: RecordKey,
        of: RecordKey,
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
    /// The host would not serve the repository that a resync asked it for at this time.
    Unserved {
        did: Did,
        asked: Micros,
    },
    /// An account that is fetched on demand moves on.
    Hold {
        did: Did,
        step: Step,
    },
    /// Removes a record's rows, if a sweep has made it void.
    Sweep {
        key: RecordKey,
    },
    /// No row is left that these cutoffs cover.
    Swept {
        did: Did,
        cutoffs: Vec<Cutoff>,
        /// Whether there are enough tombstones to slow a read of the account.
        left_many: bool,
    },
    /// Sets a direct mute, or with no scope removes it. These are ordered by arrival.
    Mute {
        actor: Did,
        subject: Subject,
        scope: Option<MuteScope>,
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
    /// The account whose rows it changes. Labels and notes have none.
    pub fn author(&self) -> Option<&Did> {
        match self {
            Self::Record { key, .. }
            | Self::Copied { key, .. }
            | Self::Spare { key, .. }
            | Self::Sweep { key } => Some(&key.author),
            Self::Account { did, .. }
            | Self::Swept { did, .. }
            | Self::Hold { did, .. }
            | Self::Resync { did, .. }
            | Self::Resynced { did, .. }
            | Self::Unserved { did, .. }
            | Self::Mute { actor: did, .. }
            | Self::ClearMutes { actor: did } => Some(did),
            Self::Note { .. } | Self::InitialNote { .. } | Self::Label(_) => None,
        }
    }

    /// Whether it makes a mute record. Anyone can publish one, so it counts only from a private stream.
    pub fn is_published_mute(&self) -> bool {
        matches!(self, Self::Record { record: Record { body: Some(Body::Mute { .. }), .. }, .. })
    }

    /// Checks what the types alone don't, for an event that was read as JSON.
    pub fn validate(&self) -> Result<(), String> {
        match self {
            Self::Record { key, record } | Self::Copied { key, record } => {
                key.rkey.parse::<Rkey>().map_err(|error| error.to_string())?;
                if let Some(Body::List { about: Some(about), .. }) = &record.body
                    && **about != About::new(&about.name, &about.description, &about.purpose)
                {
                    return Err("the list's name or description is too long".into());
                }
                let fits = key.collection != Collection::DirectMute
                    && record.body.as_ref().is_none_or(|body| body.belongs_in(key.collection));
                fits.then_some(())
                    .ok_or_else(|| "the record does not belong in its collection".into())
            }
            Self::Spare { key, of } => {
                key.rkey.parse::<Rkey>().map_err(|error| error.to_string())?;
                let fits = key.collection.is_public()
                    && (&key.author, key.collection) == (&of.author, of.collection);
                fits.then_some(()).ok_or_else(|| {
                    "a duplicate has the author and the collection of its original".into()
                })
            }
            Self::Note { name, note } | Self::InitialNote { name, note } => {
                if note.is_internal() || Note::INTERNAL.contains(&&**name) {
                    return Err("only the store itself keeps this note".into());
                }
                // A survey names every server that it could not reach.
                let most =
                    if matches!(note, Note::Survey(_)) { usize::MAX } else { MAX_NOTE_BYTES };
                let fits = !name.is_empty() && format!("{name}{note:?}").len() <= most;
                fits.then_some(()).ok_or_else(|| "a note needs a name and at most 8 KiB".into())
            }
            Self::Sweep { .. } | Self::Swept { .. } => Err("only the store itself sweeps".into()),
            Self::Hold { .. } => Err("only an instance's own fetcher says what is held".into()),
            Self::Label(label) => label.validate(),
            _ => Ok(()),
        }
    }
}
