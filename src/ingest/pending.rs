//! The resyncs that are open. They are scanned once and then followed in the log, because on CQL their
//! table is mostly tombstones.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    graph::{Change, Did, Micros, Repair, Resync, Rev},
    log::Recovery,
    store::{Entry, Mark, Result},
};

#[derive(Default)]
pub struct Pending {
    mark: Option<Mark>,
    pub open: BTreeMap<(Did, Rev), Resync>,
    /// Accounts that may be newly wanted, or more urgently.
    pub touched: BTreeSet<Did>,
}

impl Pending {
    pub async fn catch_up(&mut self, recovery: &Recovery) -> Result<()> {
        let (log, whole) = (&recovery.log, recovery.whole().await?);
        let Self { mark, open, touched } = self;
        let head = log.store().head().await?;
        let take_in = |entry: &Entry| {
            for change in &entry.changes {
                match change {
                    Change::Resync { did, resync, pending: true } => {
                        open.insert((did.clone(), resync.rev), *resync);
                        touched.extend((resync.repair == Repair::Refetch).then(|| did.clone()));
                    }
                    Change::Resync { did, resync, .. } => {
                        _ = open.remove(&(did.clone(), resync.rev))
                    }
                    Change::Account { did, account } if account.held.is_wanted() => {
                        _ = touched.insert(did.clone())
                    }
                    _ => {}
                }
            }
            true
        };
        if let Some(mark) = mark
            && log.replay_rows(mark, &head, take_in).await?
        {
            return Ok(());
        }
        *mark = None;
        let scanned = super::resyncs::pending(&**whole.rows).await?;
        whole.confirm().await?;
        touched.extend(scanned.iter().map(|(did, _)| did.clone()));
        *open = scanned.into_iter().map(|(did, resync)| ((did, resync.rev), resync)).collect();
        *mark = Some(head.mark);
        Ok(())
    }

    /// If the account is to be fetched, the earliest date at which that answers all its resyncs.
    pub fn fetch_after(&self, did: &Did) -> Option<Micros> {
        let its = self
            .open
            .range((did.clone(), Rev::default())..=(did.clone(), Rev::MAX))
            .map(|(_, resync)| resync);
        let is_wanted = its.clone().any(|resync| resync.repair.is_fetch());
        its.map(|resync| resync.time.next()).max().filter(|_| is_wanted)
    }
}
