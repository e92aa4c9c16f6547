//! The vocabulary of the social graph and the rules of what blocks whom. No I/O.

mod account;
mod caveats;
mod change;
mod event;
mod flags;
mod label;
mod link;
mod note;
mod record;
mod standing;
mod sweep;
mod syntax;
mod time;

pub use account::{
    Account, Epoch, Failure, Gaps, Outcome, Parts, Priority, Replacement, Stamp, Status, Ticket,
    Visit,
};
pub use caveats::Caveats;
pub use change::Change;
pub use event::Event;
pub use flags::Flags;
pub use label::{Label, LabelKey};
pub use link::{Edge, EdgeKind, EdgeRef, Link, ListState};
pub use note::{
    Backfill, Edition, Gap, GapReason, Load, Note, Notes, Offer, Progress, Publication, Shard,
    SourceState, Stage, Survey,
};
pub use record::{About, Body, Collection, MuteScope, Record, RecordKey, Subject};
pub use standing::{Conditions, Need, Needs, Outlook, Purpose, Standing};
pub use sweep::{Sweep, Void};
pub use syntax::{
    Did, ListUri, Rev, Rkey, SyntaxError, account_of, date_of_key, is_did, is_handle,
    is_mistyped_plc, is_resolvable, split_record_uri,
};
pub use time::{DAY, Micros, parse_duration, parse_span};
