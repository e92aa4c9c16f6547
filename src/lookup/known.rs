//! Whether the accounts that an answer needs are known, by the gate or else by their rows; and for
//! those that are not, what is missing.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Lookup, Result, trace::distinct};
use crate::{
    error::{Cause, Missing},
    gate::{MOST_SUBSCRIPTIONS, Remark},
    graph::{
        Account, Conditions, Did, EdgeKind, Failure, ListUri, Need, Needs, Outlook, Parts, Purpose,
        Standing, is_resolvable,
    },
    store::StoreError,
};

/// Read of each subscriber at first, so that only the few with more are read one at a time.
const USUAL_SUBSCRIPTIONS: usize = 100;
const NEEDS_AT_ONCE: usize = 64;
/// Of the accounts that a reply is not sure of, so many are explained.
const MOST_EXPLAINED: usize = 256;
const MOST_NAMED: usize = 1000;

/// An account that a need rests on: its own, or the owner of one of its lists.
pub struct Dependency {
    /// Of the need.
    pub index: usize,
    pub did: Did,
    pub parts: Parts,
    pub purpose: Purpose,
    pub list: Option<ListUri>,
    pub account: Account,
}

impl Dependency {
    pub fn remark(&self, conditions: &Conditions) -> Remark {
        Remark::on(self.index, Standing::of(&self.account), self.parts, self.purpose, conditions)
    }
}

#[derive(Default)]
pub struct Dependencies {
    pub accounts: Vec<Dependency>,
    /// The needs whose accounts subscribe to more lists than are fetched on demand.
    too_large: Vec<usize>,
}

impl Lookup {
    /// As of the gate that a check would now use, or of the rows.
    pub(crate) async fn remarks(
        &self,
        needs: &[Need<'_>],
        conditions: &Conditions,
    ) -> Result<Vec<Remark>> {
        match self.reads.coverage.trusted_view().await? {
            Some(view) if view.knows_everyone(conditions) => Ok(Vec::new()),
            Some(view) => Ok(view.remarks(needs, conditions)),
            None => Box::pin(self.remarks_by_rows(needs, conditions)).await,
        }
    }

    pub(super) async fn remarks_by_rows(
        &self,
        needs: &[Need<'_>],
        conditions: &Conditions,
    ) -> Result<Vec<Remark>> {
        // A page may name one account thousands of times.
        let mut places = HashMap::<_, Vec<usize>>::default();
        let mut unique = Vec::new();
        for (index, need) in needs.iter().enumerate() {
            let indexes = places.entry((need.did, need.needs.bits())).or_default();
            if indexes.is_empty() {
                unique.push(*need);
            }
            indexes.push(index);
        }
        let mut remarks = Vec::new();
        for needs in unique.chunks(NEEDS_AT_ONCE) {
            let Dependencies { accounts, too_large } = self.dependencies(needs, conditions).await?;
            let mut merged = Vec::from_iter((0..needs.len()).map(|index| Remark {
                index,
                outlook: if too_large.contains(&index) { Outlook::Failed } else { Outlook::Known },
                needs_request: false,
            }));
            for remark in accounts.iter().map(|dependency| dependency.remark(conditions)) {
                let all = &mut merged[remark.index];
                all.outlook = all.outlook.max(remark.outlook);
                all.needs_request |= remark.needs_request;
            }
            for (need, remark) in needs.iter().zip(merged).filter(|(_, remark)| !remark.is_blank())
            {
                let indexes = &places[&(need.did, need.needs.bits())];
                remarks.extend(indexes.iter().map(|&index| Remark { index, ..remark }));
            }
        }
        Ok(remarks)
    }

    /// The rows of the accounts that these needs rest on. Give it only a few at a time.
    pub(crate) async fn dependencies(
        &self,
        needs: &[Need<'_>],
        conditions: &Conditions,
    ) -> Result<Dependencies> {
        let mut found = Dependencies::default();
        let mut add = |index, did: Did, parts, purpose, list| {
            if is_resolvable(&did) {
                let account = Account::default();
                found.accounts.push(Dependency { index, did, parts, purpose, list, account });
            }
        };
        for (index, (need, lists)) in
            needs.iter().zip(self.subscribed_lists(needs).await?).enumerate()
        {
            if !need.needs.parts().is_empty() {
                let did = need.did.parse().map_err(StoreError::from)?;
                add(index, did, need.needs.parts(), Purpose::Public, None);
            }
            if lists.len() > MOST_SUBSCRIPTIONS && conditions.on_demand.is_some() {
                found.too_large.push(index);
                continue;
            }
            for (list, purpose) in lists {
                add(index, list.owner(), Parts::LISTS, purpose, Some(list));
            }
        }
        let dids = distinct(found.accounts.iter().map(|dependency| dependency.did.clone()));
        let accounts = self.reads.each(&dids, |store, dids| store.accounts(dids)).await?;
        for dependency in &mut found.accounts {
            dependency.account =
                accounts[dids.partition_point(|did| *did < dependency.did)].clone();
        }
        Ok(found)
    }

    /// For each need, up to one more than [`MOST_SUBSCRIPTIONS`] of the lists that it rests on.
    async fn subscribed_lists(&self, needs: &[Need<'_>]) -> Result<Vec<Vec<(ListUri, Purpose)>>> {
        let dids = Vec::from_iter(needs.iter().map(|need| Arc::<str>::from(need.did)));
        let found = self
            .reads
            .each(&dids, |store, dids| store.subscriptions(dids, USUAL_SUBSCRIPTIONS))
            .await?;
        let mut all = Vec::with_capacity(needs.len());
        for ((need, did), mut links) in needs.iter().zip(&dids).zip(found) {
            if links.len() >= USUAL_SUBSCRIPTIONS
                && need.needs.intersects(Needs::BLOCKED_LISTS | Needs::MUTED_LISTS)
            {
                let one = std::slice::from_ref(did);
                links = self
                    .reads
                    .each(one, |store, dids| store.subscriptions(dids, MOST_SUBSCRIPTIONS + 1))
                    .await?
                    .concat();
            }
            let mut lists = Vec::new();
            for link in links {
                let purpose = if link.edge.kind == EdgeKind::ListMute {
                    Purpose::Mute
                } else {
                    Purpose::Public
                };
                if need.needs.has_lists_for(purpose) {
                    lists.push((link.edge.target.parse().map_err(StoreError::from)?, purpose));
                }
            }
            all.push(lists);
        }
        Ok(all)
    }

    /// What these needs, which were found not to be known, are waiting for.
    pub(crate) async fn missing(
        &self,
        needs: &[Need<'_>],
        conditions: &Conditions,
    ) -> Result<Vec<Missing>> {
        let mut missing = Vec::new();
        for needs in needs[..needs.len().min(MOST_EXPLAINED)].chunks(NEEDS_AT_ONCE) {
            let Dependencies { mut accounts, too_large } =
                self.dependencies(needs, conditions).await?;
            accounts.retain(|dependency| dependency.remark(conditions).outlook != Outlook::Known);
            for (index, need) in needs.iter().enumerate() {
                // It may have come since.
                if accounts.iter().all(|dependency| dependency.index != index) {
                    let cause =
                        if too_large.contains(&index) { Cause::TooLarge } else { Cause::Fetching };
                    missing.push(Missing { did: need.did.into(), cause, server: None, list: None });
                }
            }
            missing.extend(accounts.into_iter().map(
                |Dependency { did, list, account, .. }| Missing {
                    did: did.to_string(),
                    cause: match account.failure {
                        None | Some(Failure::NobodyToAsk | Failure::NoRepository) => {
                            Cause::Fetching
                        }
                        Some(Failure::Unreachable) => Cause::Unreachable,
                        Some(Failure::Inactive) => Cause::Inactive,
                        Some(Failure::NotRegistered) => Cause::NotRegistered,
                        Some(Failure::TooLarge) => Cause::TooLarge,
                    },
                    server: account.visit.server.as_deref().map(Into::into),
                    list: list.map(|list| list.to_string()),
                },
            ));
            if missing.len() >= MOST_NAMED {
                break;
            }
        }
        let mut missing = distinct(missing.into_iter());
        missing.truncate(MOST_NAMED);
        Ok(missing)
    }
}
