//! What every source decodes to.

use super::{
    About, Body, Collection, Did, Epoch, Label, Micros, MuteScope, Note, Outcome, Parts, Record,
    RecordKey, Replacement, Rev, Rkey, Stamp, Status, Subject, Ticket, Visit, Void,
};

const MAX_NOTE_BYTES: usize = 8192;

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// A record was created, edited or deleted.
    Record {
        key: RecordKey,
        record: Record,
    },
    /// A record of a CAR or an export. Unlike a commit, it does not show that its account is active.
    Copied {
        key: RecordKey,
        record: Record,
    },
    /// A record that a fetch has brought.
    Fetched {
        ticket: Ticket,
        key: RecordKey,
        record: Record,
    },
    /// A second record that says what another of its author's does, as an AppView keeps them.
    Spare {
        key: RecordKey,
        of: RecordKey,
    },
    Status {
        did: Did,
        status: Status,
        stamp: Stamp,
    },
    /// The relay has stopped passing on an account's commits, or has given it a status that we lack.
    Throttled {
        did: Did,
    },
    /// An account's DID document may have changed.
    Identity {
        did: Did,
    },
    /// Our copy of an account may be wrong.
    Doubt {
        did: Did,
    },
    /// The store that an export or a dump came from gave no "no" for this account.
    InDoubt {
        did: Did,
    },
    /// The records at this revision that follow may be a whole repository, or one commit.
    MaybeWhole {
        did: Did,
        rev: Rev,
    },
    /// All of an account's records follow. The older ones stay in force meanwhile.
    Begin {
        did: Did,
        replacement: Replacement,
    },
    /// The replacements from a stream, an archive or a file are in.
    End {
        did: Did,
        replacement: Replacement,
    },
    FetchEnded {
        did: Did,
        ticket: Ticket,
        outcome: Outcome,
        visit: Visit,
    },
    /// Parts of an account have been asked about on demand.
    Want {
        did: Did,
        parts: Parts,
        asked: Micros,
        is_private: bool,
        sponsor: u32,
    },
    /// Has a good copy read again, unless its epoch shows that a fetch has begun since this was decided.
    Queue {
        did: Did,
        epoch: Epoch,
    },
    /// A request is waiting for an account, so it goes first if it is queued.
    Hurry {
        did: Did,
    },
    /// Drops an account that was fetched on demand, unless it has been asked about after this time.
    Forget {
        did: Did,
        asked: Micros,
    },
    /// Removes a record's rows, if a sweep has made it void.
    Sweep {
        key: RecordKey,
    },
    /// No row is left that these cover.
    Swept {
        did: Did,
        voids: Vec<Void>,
        slow_until: Micros,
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
            | Self::Fetched { key, .. }
            | Self::Spare { key, .. }
            | Self::Sweep { key } => Some(&key.author),
            Self::Status { did, .. }
            | Self::Throttled { did }
            | Self::Identity { did }
            | Self::Doubt { did }
            | Self::InDoubt { did }
            | Self::MaybeWhole { did, .. }
            | Self::Begin { did, .. }
            | Self::End { did, .. }
            | Self::FetchEnded { did, .. }
            | Self::Want { did, .. }
            | Self::Queue { did, .. }
            | Self::Hurry { did }
            | Self::Forget { did, .. }
            | Self::Swept { did, .. }
            | Self::Mute { actor: did, .. }
            | Self::ClearMutes { actor: did } => Some(did),
            Self::Note { .. } | Self::InitialNote { .. } | Self::Label(_) => None,
        }
    }

    /// A stream's `#sync` that was met elsewhere, where the stream's time says nothing of its end.
    pub fn replacing_by(self, source: fn(Rev, Micros) -> Replacement) -> Self {
        match self {
            Self::Begin { did, replacement: Replacement::Stream(rev, time) } => {
                Self::Begin { did, replacement: source(rev, time) }
            }
            other => other,
        }
    }

    /// Whether it makes a mute record. Anyone can publish one, so it counts only from a private stream.
    pub fn is_published_mute(&self) -> bool {
        matches!(self, Self::Record { record, .. } | Self::Copied { record, .. } if matches!(record.body, Some(Body::Mute { .. })))
    }

    /// Checks what the types alone don't, for an event that was read as JSON.
    pub fn validate(&self) -> Result<(), String> {
        match self {
            Self::Record { key, record }
            | Self::Copied { key, record }
            | Self::Fetched { key, record, .. } => {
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
            Self::Want { .. } | Self::Queue { .. } | Self::Hurry { .. } | Self::Forget { .. } => {
                Err("only an instance itself says which accounts it wants".into())
            }
            Self::Label(label) => label.validate(),
            _ => Ok(()),
        }
    }
}
