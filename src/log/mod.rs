//! The change log: the one order in which all writes happen, whoever makes them.
//!
//! A writer resolves events against the rows as of some head and appends the result to the next
//! slot, on condition that it is free. So writers can't diverge, and the lease only saves them
//! from competing.

pub use mirror::Mirror;
mod entries;
mod fence;
mod lease;
mod mirror;
mod recovery;

pub use entries::{Appended, Following, Log, Replayed};
pub use fence::{Fence, refusal};
pub use lease::{Destination, Leadership, Role, Term};
pub use recovery::{Epoch, Recovery};
