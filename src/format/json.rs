//! Values as JSON: the lines of an export, the bodies of the admin routes, and the CQL store's
//! notes and labels. A field that is added later needs a default.
//!
//! Format 1 held many of these same types as postcard, which goes by order and not by name. Before
//! changing one that [`super::first`] uses, give that file a copy.

use std::sync::Arc;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::bytes::{Malformed, Result};
use crate::graph::{self, Did, ListUri, Micros, Rev};

/// Pairs a graph value with the type that spells it.
pub trait Spelt: Sized {
    type Form: Serialize + DeserializeOwned;
    fn spell(self) -> Self::Form;
    fn from_form(form: Self::Form) -> Self;
}

pub fn write<T: Spelt + Clone>(value: &T) -> String {
    serde_json::to_string(&value.clone().spell()).expect("a stored form always serializes")
}

pub fn read<T: Spelt>(text: &[u8]) -> Result<T> {
    serde_json::from_slice(text).map(T::from_form).map_err(Malformed::because)
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Declares a stored type, and converts to and from its namesake in `graph` by the names of its
/// fields and variants. So a change to either stops the build until the other has been considered.
macro_rules! stored {
    ($(#[$meta:meta])* struct $name:ident { $($(#[$field_meta:meta])* $field:ident: $kind:ty,)* }) => {
        #[derive(Serialize, Deserialize)]
        #[serde(rename_all = "camelCase")]
        $(#[$meta])*
        pub struct $name { $($(#[$field_meta])* $field: $kind,)* }

        impl Spelt for graph::$name {
            type Form = $name;
            fn spell(self) -> $name {
                $name { $($field: self.$field.spell(),)* }
            }
            fn from_form(form: $name) -> Self {
                Self { $($field: Spelt::from_form(form.$field),)* }
            }
        }
    };
    ($(#[$meta:meta])* enum $name:ident {
        $($(#[$variant_meta:meta])* $variant:ident $(($($value:ident: $inner:ty),*))? $({ $($(#[$field_meta:meta])* $field:ident: $kind:ty),* })?,)*
    }) => {
        #[derive(Serialize, Deserialize)]
        $(#[$meta])*
        pub enum $name { $($(#[$variant_meta])* $variant $(($($inner),*))? $({ $($(#[$field_meta])* $field: $kind),* })?,)* }

        impl Spelt for graph::$name {
            type Form = $name;
            fn spell(self) -> $name {
                match self {
                    $(Self::$variant $(($($value),*))? $({ $($field),* })? =>
                        $name::$variant $(($($value.spell()),*))? $({ $($field: $field.spell()),* })?,)*
                }
            }
            fn from_form(form: $name) -> Self {
                match form {
                    $($name::$variant $(($($value),*))? $({ $($field),* })? =>
                        Self::$variant $(($(Spelt::from_form($value)),*))?
                            $({ $($field: Spelt::from_form($field)),* })?,)*
                }
            }
        }
    };
}

stored! {
    #[serde(rename_all = "camelCase")]
    enum Event {
        Record { key: RecordKey, record: Record },
        Copied { key: RecordKey, record: Record },
        Fetched { ticket: u64, key: RecordKey, record: Record },
        Spare { key: RecordKey, of: RecordKey },
        Status { did: Did, status: Status, stamp: Stamp },
        Throttled { did: Did },
        Identity { did: Did },
        Doubt { did: Did },
        InDoubt { did: Did },
        MaybeWhole { did: Did, rev: Rev },
        Begin { did: Did, replacement: Replacement },
        End { did: Did, replacement: Replacement },
        FetchEnded { did: Did, ticket: u64, outcome: Outcome, visit: Visit },
        Want { did: Did, parts: u8, asked: Micros, is_private: bool, sponsor: u32 },
        Queue { did: Did, epoch: u32 },
        Hurry { did: Did },
        Forget { did: Did, asked: Micros },
        Sweep { key: RecordKey },
        Swept { did: Did, voids: Vec<Void>, slow_until: Micros },
        Mute { actor: Did, subject: Subject, scope: Option<MuteScope> },
        ClearMutes { actor: Did },
        Note { name: String, note: Note },
        InitialNote { name: String, note: Note },
        Label(label: Box<Label>),
    }
}

stored! {
    #[serde(rename_all = "lowercase")]
    enum Collection { Block, List, ListItem, ListBlock, Mute, DirectMute, }
}

stored! { struct About { name: String, description: String, purpose: String, } }
stored! { struct RecordKey { author: Did, collection: Collection, rkey: Arc<str>, } }

/// Without its epoch, which means nothing in another store.
#[derive(Serialize, Deserialize)]
pub struct Record {
    rev: Rev,
    seen: Micros,
    body: Option<Body>,
}

impl Spelt for graph::Record {
    type Form = Record;
    fn spell(self) -> Record {
        Record { rev: self.rev, seen: self.seen, body: self.body.spell() }
    }
    fn from_form(form: Record) -> Self {
        Self::new(form.rev, form.seen, Spelt::from_form(form.body))
    }
}

stored! {
    #[serde(rename_all = "lowercase")]
    enum Body {
        Block { subject: Did },
        List { modlist: bool, #[serde(default, skip_serializing_if = "Option::is_none")] about: Option<About> },
        ListItem { list: ListUri, subject: Did },
        ListBlock { list: ListUri },
        Mute { subject: Subject, scope: MuteScope },
    }
}

stored! {
    #[serde(rename_all = "camelCase")]
    enum Subject { Account(did: Did), List(list: ListUri), }
}

stored! {
    #[derive(Default)]
    #[serde(default)]
    struct MuteScope { only_reposts: bool, only_quoteposts: bool, }
}

stored! {
    #[serde(rename_all = "lowercase")]
    enum Status { Deactivated, Suspended, Takendown, Deleted, Active, }
}

stored! { struct Stamp { time: Micros, #[serde(default, skip_serializing_if = "is_default")] number: u64, } }
stored! { struct Visit { time: Micros, gaps: u64, server: Option<Arc<str>>, is_uncarried: bool, } }
stored! {
    #[serde(rename_all = "camelCase")]
    enum Replacement { Fetch(ticket: u64), Stream(rev: Rev, time: Micros), Archive(rev: Rev, time: Micros), File(rev: Rev), }
}
stored! {
    #[serde(rename_all = "camelCase")]
    enum Failure { Unreachable, NotRegistered, TooLarge, Inactive, NoRepository, NobodyToAsk, }
}
stored! {
    #[serde(rename_all = "camelCase")]
    enum Outcome { Served(parts: u8, rev: Rev), Failed(failure: Failure, status: Option<Status>), Tombstone, }
}

stored! {
    #[serde(rename_all = "camelCase")]
    enum Note {
        Source(progress: Progress),
        Backfill(backfill: Backfill),
        Mutes,
        Skipped(until: Micros),
        Survey(survey: Survey),
        Load(load: Load),
        #[serde(rename = "voids")]
        Sweeps(sweeps: Vec<Sweep>),
        #[serde(rename = "sweeps")]
        EarlierSweeps(sweeps: serde_json::Value),
    }
}
stored! { struct Sweep { did: Did, voids: Vec<Void>, slow_until: Micros, } }
stored! { struct Void { before: u32, up_to: Option<Rev>, } }
stored! { struct Load { source: String, shards: Vec<Shard>, notes: Notes, } }
stored! { struct Shard { stage: Stage, loader: u64, heard: Micros, #[serde(default, skip_serializing_if = "is_default")] input: Option<u64>, progress: String, } }
stored! {
    #[serde(rename_all = "lowercase")]
    enum Stage { Reading, Writing, Done, }
}

stored! {
    struct Progress {
        cursor: Option<u64>,
        #[serde(default, skip_serializing_if = "is_default")]
        replay_from: Option<u64>,
        time: Micros,
        #[serde(default, skip_serializing_if = "is_default")]
        went_back_from: Option<Micros>,
        #[serde(default, skip_serializing_if = "is_default")]
        reached: Option<Micros>,
        updated: Micros,
        gaps: Vec<Gap>,
    }
}

stored! {
    struct Gap {
        reason: GapReason,
        cursor: Option<u64>,
        after: Micros,
        #[serde(default, skip_serializing_if = "is_default")]
        until: Option<Micros>,
        noticed: Micros,
    }
}

stored! {
    #[serde(rename_all = "camelCase")]
    enum GapReason { CursorTooOld, FutureCursor, OtherHost, Oversized, }
}

stored! {
    struct Backfill {
        host: String,
        archive: bool,
        running: Option<(Micros, String)>,
        whole_as_of: Option<Micros>,
        #[serde(default, skip_serializing_if = "is_default")]
        reached: Option<(u64, Micros)>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        edition: Option<Edition>,
    }
}

stored! { struct Survey { after: String, is_done: bool, unreached: Vec<String>, } }
stored! { struct Edition { checksum: String, events: u64, earliest: Micros, latest: Micros, } }

stored! {
    /// Also how a labeler sends one.
    struct Label {
        uri: Arc<str>,
        src: Did,
        val: String,
        ver: Option<i64>,
        cid: Option<String>,
        #[serde(default)]
        neg: bool,
        cts: String,
        exp: Option<String>,
        #[serde(default, with = "serde_bytes")]
        sig: Option<Vec<u8>>,
    }
}

stored! {
    struct SourceState {
        name: String,
        url: String,
        #[serde(default)]
        has_mutes: bool,
        connected: bool,
        lag_millis: Option<u64>,
        last_error: Option<String>,
    }
}

stored! { struct Publication { id: u64, chunks: u64, position: u64, churn: u64, } }

stored! { struct Offer { settings: u64, publication: Option<Publication>, } }

/// These have one spelling, which the protocol or JSON itself fixes.
macro_rules! as_they_are {
    ($($kind:ty),*) => { $(impl Spelt for $kind {
        type Form = Self;
        fn spell(self) -> Self {
            self
        }
        fn from_form(form: Self) -> Self {
            form
        }
    })* };
}
as_they_are!(
    bool,
    u8,
    u32,
    u64,
    serde_json::Value,
    i64,
    String,
    Arc<str>,
    Did,
    ListUri,
    Rev,
    Micros,
    (Micros, String),
    (u64, Micros)
);

impl Spelt for graph::Parts {
    type Form = u8;
    fn spell(self) -> u8 {
        self.bits()
    }
    fn from_form(bits: u8) -> Self {
        Self::from_bits_truncate(bits)
    }
}

impl<T: Spelt> Spelt for Option<T> {
    type Form = Option<T::Form>;
    fn spell(self) -> Self::Form {
        self.map(T::spell)
    }
    fn from_form(form: Self::Form) -> Self {
        form.map(T::from_form)
    }
}

impl<T: Spelt> Spelt for Box<T> {
    type Form = Box<T::Form>;
    fn spell(self) -> Self::Form {
        Box::new(T::spell(*self))
    }
    fn from_form(form: Self::Form) -> Self {
        Self::new(T::from_form(*form))
    }
}

impl Spelt for Arc<graph::About> {
    type Form = About;

    fn spell(self) -> About {
        Self::unwrap_or_clone(self).spell()
    }

    fn from_form(form: About) -> Self {
        Self::new(Spelt::from_form(form))
    }
}

impl<T: Spelt> Spelt for Vec<T> {
    type Form = Vec<T::Form>;
    fn spell(self) -> Self::Form {
        self.into_iter().map(T::spell).collect()
    }
    fn from_form(form: Self::Form) -> Self {
        form.into_iter().map(T::from_form).collect()
    }
}

type Notes = std::collections::BTreeMap<String, Note>;

impl Spelt for graph::Notes {
    type Form = Notes;
    fn spell(self) -> Self::Form {
        self.into_iter().map(|(name, note)| (name, note.spell())).collect()
    }
    fn from_form(form: Self::Form) -> Self {
        form.into_iter().map(|(name, note)| (name, Spelt::from_form(note))).collect()
    }
}
