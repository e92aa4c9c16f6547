//! The vocabulary of the social graph and the rules of what blocks whom. No I/O.

mod account;
mod change;
mod event;
mod flags;
mod holding;
mod label;
mod link;
mod note;
mod record;
mod standing;
mod sweep;
mod syntax;
mod time;

pub use account::{Account, DAY, Repair, Resync, Status};
pub use change::Change;
pub use event::Event;
pub use flags::Flags;
pub use holding::{Fetch, Gaps, Holding, Parts, Step};
pub use label::{Label, LabelKey};
pub use link::{Edge, EdgeKind, EdgeRef, Link, ListState};
pub use note::{
    Backfill, Edition, Gap, GapReason, Load, Note, Notes, Offer, Progress, Publication, Shard,
    SourceState, Stage, Survey,
};
pub use record::{About, Body, Collection, MuteScope, Record, RecordKey, Subject};
pub use standing::{Awaiting, Turn};
pub use sweep::{Cutoff, LONGEST_ARCHIVED_RKEY, Sweep};
pub use syntax::{
    Did, ListUri, Rev, Rkey, SyntaxError, account_of, date_of_key, is_did, is_handle,
    is_mistyped_plc, split_record_uri,
};
pub use time::{Micros, parse_duration};
