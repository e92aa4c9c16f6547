//! Who an account blocks, and who blocks it.

use super::{Lookup, Result};
use crate::{
    graph::{Did, Link},
    store::Direction,
};

/// What one page costs a CQL store: a query for each bucket.
const QUERIES_PER_PAGE: usize = 16;

pub struct Listing {
    /// One for each account, however many records it has.
    pub blocks: Vec<Link>,
    /// The last account listed, if there are more.
    pub cursor: Option<String>,
}

impl Lookup {
    /// Direct blocks, in order of the other account's DID, so a cursor holds whatever changes.
    pub async fn list_blocks(
        &self,
        did: &Did,
        direction: Direction,
        after: &str,
        limit: usize,
    ) -> Result<Listing> {
        let other = |link: &Link| match direction {
            Direction::Outgoing => link.edge.target.to_string(),
            Direction::Incoming => link.edge.source.to_string(),
        };
        let (mut blocks, mut after) = (Vec::new(), after.to_owned());
        while blocks.len() <= limit {
            let wanted = limit + 1 - blocks.len();
            let mut links = self
                .reads
                .run(QUERIES_PER_PAGE, |store| store.blocks(did, direction, &after, wanted))
                .await?;
            let is_last_page = links.len() < wanted;
            after = links.last().map(other).unwrap_or_default();
            links.dedup_by(|a, b| a.edge == b.edge);
            blocks.extend(links.into_iter().filter(|link| link.edge.source != link.edge.target));
            if is_last_page {
                break;
            }
        }
        let cursor = (blocks.len() > limit).then(|| other(&blocks[limit - 1]));
        blocks.truncate(limit);
        Ok(Listing { blocks, cursor })
    }
}
