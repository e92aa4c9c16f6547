//! The vocabulary of the social graph and the rules of what blocks whom. No I/O.

mod account;
mod change;
mod event;
mod flags;
mod label;
mod link;
mod note;
mod record;
mod syntax;
mod time;

pub use account::{Account, Repair, Resync, Status};
pub use change::Change;
pub use event::Event;
pub use flags::Flags;
pub use label::{Label, LabelKey};
pub use link::{Edge, EdgeKind, EdgeRef, Link, ListState};
pub use note::{Backfill, Gap, GapReason, Note, Notes, Progress};
pub use record::{Body, Collection, Record, RecordKey, Scope, Subject};
pub use syntax::{Did, ListUri, Rev, Rkey, SyntaxError, account_of, is_did};
pub use time::Micros;
