//! The reference AppView's database: a snapshot of its graph, and its follows.

mod database;
mod follows;
mod lag;
mod snapshot;

use anyhow::{Context, Result};
pub use database::Database;
pub use follows::Follows;
pub use snapshot::read;

use crate::graph::{Collection, Event, Micros, RecordKey, Stamp, Status, split_record_uri};

/// `None` for a record of some other collection.
fn key_of(uri: &str) -> Result<Option<RecordKey>> {
    let (author, nsid, rkey) = split_record_uri(uri)?;
    let collection = Collection::from_nsid(nsid).filter(|known| known.is_public());
    Ok(collection.map(|collection| RecordKey::new(author, collection, rkey)))
}

/// A row of `duplicate_record`. The AppView puts it in its original's place when that is deleted.
pub fn spare(uri: &str, original: &str) -> Result<Option<Event>> {
    let Some(key) = key_of(uri).context("uri")? else { return Ok(None) };
    let of = key_of(original)
        .context("duplicateOf")?
        .context("duplicateOf: it is of another collection")?;
    let spare = Event::Spare { key, of };
    spare.validate().map_err(anyhow::Error::msg)?;
    Ok(Some(spare))
}

/// A row of `actor`. `None` for an account that is active, as one that we know nothing of is.
///
/// The AppView's own takedowns are left to it. It voids such lists itself, and no stream would tell us
/// of a reversal.
pub fn standing(did: &str, status: Option<&str>, time: Micros) -> Result<Option<Event>> {
    let did = did.parse().context("did")?;
    let status = match status.map(|text| text.to_lowercase().parse()) {
        Some(Ok(Status::Active)) | None => return Ok(None),
        // The AppView keeps no row of a deleted account, so this is no reason to erase anything.
        Some(Ok(Status::Deleted)) => Status::Deactivated,
        Some(parsed) => {
            parsed.ok().context("upstreamStatus: expected deactivated, suspended or takendown")?
        }
    };
    Ok(Some(Event::Status { did, status, stamp: Stamp::at(time) }))
}
