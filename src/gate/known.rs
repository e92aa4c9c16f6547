//! Which accounts of a page are known, by their standings and those of the lists that they subscribe to.

use foldhash::HashMap;

use super::{
    accounts::Held,
    keys::NameHash,
    multimap::Item,
    view::{Maybe, View},
};
use crate::graph::{
    Conditions, Flags, Need, Needs, Outlook, Parts, Purpose, Standing, is_resolvable,
};

/// Ten times the most that any real account has. On demand, one with more is never known.
pub const MOST_SUBSCRIPTIONS: usize = 10_000;
/// An account with more is judged once for a page, however often the page names it.
const FEW_SUBSCRIPTIONS: usize = 16;

/// A page whose actor has more is not judged in passing.
const MANY_SUBSCRIPTIONS: usize = 256;

/// What there is to say of a need. Nearly always there is nothing, and then none is made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Remark {
    /// Of the need.
    pub index: usize,
    pub outlook: Outlook,
    /// Whether the fetcher should be told of the account, or of the owner of one of its lists.
    pub needs_request: bool,
}

impl Remark {
    #[inline]
    pub fn on(
        index: usize,
        standing: Standing,
        parts: Parts,
        purpose: Purpose,
        conditions: &Conditions,
    ) -> Self {
        Self {
            index,
            outlook: standing.outlook(parts, purpose, conditions),
            needs_request: standing.needs_request(parts, purpose, conditions),
        }
    }

    #[inline]
    pub fn is_blank(&self) -> bool {
        self.outlook == Outlook::Known && !self.needs_request
    }
}

#[inline]
fn is_unremarkable(standing: Standing, needs: Needs, conditions: &Conditions) -> bool {
    needs.parts().is_empty()
        || Remark::on(0, standing, needs.parts(), Purpose::Public, conditions).is_blank()
}

impl View {
    /// A need may get two remarks: one for its account, and one for its lists.
    pub fn remarks(&self, needs: &[Need], conditions: &Conditions) -> Vec<Remark> {
        let hashes = Vec::from_iter(needs.iter().map(|need| self.hasher.node(need.did)));
        let mut remarks = Vec::new();
        self.judge_accounts(needs, &hashes, conditions, &mut remarks);
        if self.judges_lists(conditions) {
            self.judge_subscriptions(needs, &hashes, conditions, &mut remarks);
        }
        remarks
    }

    /// Screens a page, and says whether it would surely get no remark, as nearly every page does. That
    /// spares it a list of needs, a second hashing and a second probe for each account.
    #[inline]
    pub fn screen_and_judge(
        &self,
        pairs: &[(&str, &str)],
        asked: Flags,
        conditions: &Conditions,
    ) -> (Option<Vec<Maybe>>, bool) {
        let (nodes, (of_actor, of_other)) = (self.hash(pairs), Needs::of(asked));
        let (usual, judges_lists) = (Standing::usual(conditions), self.judges_lists(conditions));
        let (mut met, mut knows_met, mut knows_lists) = (0, true, true);
        let on_other = |other: Held| {
            let standing = other.standing();
            met += 1;
            knows_met &= standing.is_as(usual) || is_unremarkable(standing, of_other, conditions);
        };
        let maybes = self.screen_hashed(&nodes, asked, on_other, |list| {
            if judges_lists {
                knows_lists &= self.judge_list(list, Purpose::Public, conditions).is_blank();
            }
        });
        if self.knows_everyone(conditions) {
            return (maybes, true);
        }
        // Only this flag has the screening meet them. On a whole instance, to have no standing is to be good.
        let knows_others = asked.contains(Flags::BLOCKED_BY_LIST)
            && knows_met
            && (conditions.on_demand.is_none() || met == nodes.len());
        let knows_actor = |actor: NameHash| {
            let actor = self.lists.accounts.get(actor);
            is_unremarkable(actor.standing(), of_actor, conditions)
                && actor.subscriptions.len() <= MANY_SUBSCRIPTIONS
                && self.judge_lists(actor.subscriptions, of_actor, conditions).is_blank()
        };
        // A crowded page's screening has not met every list.
        let is_known = maybes.is_some()
            && knows_lists
            && (knows_others || of_other.is_empty())
            && nodes.chunk_by(|a, b| a.0 == b.0).all(|page| knows_actor(page[0].0));
        (maybes, is_known)
    }

    #[inline]
    fn judges_lists(&self, conditions: &Conditions) -> bool {
        conditions.on_demand.is_some() || !self.lists.standings.is_empty()
    }

    /// Whether every account is known, so that no page need be looked at.
    #[inline]
    pub fn knows_everyone(&self, conditions: &Conditions) -> bool {
        conditions.on_demand.is_none() && self.standing_count() == 0
    }

    #[inline]
    pub fn standing_count(&self) -> usize {
        self.lists.accounts.standing_count()
    }

    pub fn standings(&self) -> impl Iterator<Item = Standing> {
        self.lists.accounts.standings()
    }

    fn judge_accounts(
        &self,
        needs: &[Need],
        hashes: &[NameHash],
        conditions: &Conditions,
        remarks: &mut Vec<Remark>,
    ) {
        let mut judge = |index: usize, standing| {
            let Need { did, needs } = needs[index];
            let remark = Remark::on(index, standing, needs.parts(), Purpose::Public, conditions);
            if !remark.is_blank() && !needs.parts().is_empty() && is_resolvable(did) {
                remarks.push(remark);
            }
        };
        let mut next = 0;
        self.lists.accounts.get_each(hashes.iter().copied(), |index, held| {
            // On a whole instance, to have no standing is to be good.
            if conditions.on_demand.is_some() {
                (next..index).for_each(|skipped| judge(skipped, Standing::default()));
            }
            judge(index, held.standing());
            next = index + 1;
        });
        if conditions.on_demand.is_some() {
            (next..needs.len()).for_each(|skipped| judge(skipped, Standing::default()));
        }
    }

    fn judge_subscriptions(
        &self,
        needs: &[Need],
        hashes: &[NameHash],
        conditions: &Conditions,
        remarks: &mut Vec<Remark>,
    ) {
        let mut judged = HashMap::default();
        self.lists.accounts.get_each(
            hashes.iter().copied(),
            |index, Held { subscriptions, .. }| {
                let needs = needs[index].needs;
                let judge = || self.judge_lists(subscriptions, needs, conditions);
                let remark = if subscriptions.len() <= FEW_SUBSCRIPTIONS {
                    judge()
                } else {
                    *judged.entry((hashes[index], needs.bits())).or_insert_with(judge)
                };
                if !remark.is_blank() {
                    remarks.push(Remark { index, ..remark });
                }
            },
        );
    }

    #[inline]
    fn judge_list(&self, list: NameHash, purpose: Purpose, conditions: &Conditions) -> Remark {
        Remark::on(0, self.lists.standings.get(list), Parts::LISTS, purpose, conditions)
    }

    #[inline]
    fn judge_lists(&self, subscriptions: &[Item], needs: Needs, conditions: &Conditions) -> Remark {
        let mut all = Remark { index: 0, outlook: Outlook::Known, needs_request: false };
        let mut count = 0;
        for subscription in subscriptions {
            let purpose = if subscription.tag & 1 == 1 { Purpose::Mute } else { Purpose::Public };
            if !needs.has_lists_for(purpose) {
                continue;
            }
            count += 1;
            let one = self.judge_list(subscription.value, purpose, conditions);
            all.outlook = all.outlook.max(one.outlook);
            all.needs_request |= one.needs_request;
        }
        if count > MOST_SUBSCRIPTIONS && conditions.on_demand.is_some() {
            return Remark { index: 0, outlook: Outlook::Failed, needs_request: false };
        }
        all
    }
}
