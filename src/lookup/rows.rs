//! Rows as lookups see them: each read once, and without those that a sweep has made void.

use std::sync::Arc;

use super::{Result, reads::Reads, trace::distinct};
use crate::graph::{Did, Edge, Label, Link, ListState, ListUri, Micros, Record, RecordKey, Sweep};

/// How far a swept account's records for one edge are searched for one that stands.
const SWEPT_LINKS: usize = 256;

type StatesAndRecords = (Vec<ListState>, Vec<Option<Record>>);

impl Reads {
    /// Enough to meet each scope, unless the operator's own stream repeats a mute this often.
    pub const MUTE_LINKS: usize = 256;

    /// Up to about `limit` links for each edge.
    pub async fn links(&self, edges: &[Edge], limit: usize) -> Result<Vec<Vec<Link>>> {
        let (sweeps, wanted) = (self.holdings.mirror.sweeps(), distinct(edges.iter().cloned()));
        let mut found = self.each(&wanted, |store, edges| store.links(edges, limit)).await?;
        for links in &mut found {
            let Some(first) =
                links.first().filter(|link| !Sweep::voids(&sweeps, link.author()).is_empty())
            else {
                continue;
            };
            let (edge, most) = ([first.edge.clone()], SWEPT_LINKS.max(limit));
            let all = self.each(&edge, |store, edges| store.links(edges, most)).await?.concat();
            let standing = self.without_void(all.clone(), &sweeps).await?;
            // With more of them unread, doubt keeps the block until the sweep has been there.
            *links = if standing.is_empty() && all.len() == most { all } else { standing };
            links.truncate(limit);
        }
        Ok(edges
            .iter()
            .map(|edge| found[wanted.partition_point(|known| known < edge)].clone())
            .collect())
    }

    /// `sweeps` are from before the links were read: one may have ended since, and taken their rows.
    pub async fn without_void(&self, mut links: Vec<Link>, sweeps: &[Sweep]) -> Result<Vec<Link>> {
        let swept_key =
            |link: &Link| (!Sweep::voids(sweeps, link.author()).is_empty()).then(|| link.key())?;
        let keys: Vec<_> = links.iter().filter_map(swept_key).collect();
        let mut records = self.records(&keys).await?.into_iter();
        links.retain(|link| swept_key(link).is_none() || records.next().flatten().is_some());
        Ok(links)
    }

    pub async fn records(&self, keys: &[RecordKey]) -> Result<Vec<Option<Record>>> {
        let (sweeps, found) = (
            self.holdings.mirror.sweeps(),
            self.each(keys, |store, keys| store.records(keys)).await?,
        );
        let standing = |(key, record): (_, Option<Record>)| {
            record.filter(|record| !Sweep::is_void(&sweeps, key, record))
        };
        Ok(keys.iter().zip(found).map(standing).collect())
    }

    /// Each list's state as far as it alone goes, and its record.
    pub async fn list_records(&self, lists: &[ListUri]) -> Result<StatesAndRecords> {
        let keys: Vec<_> = lists.iter().map(RecordKey::of_list).collect();
        let mut records = Vec::new();
        let states = async {
            records = self.records(&keys).await?;
            Ok(records.iter().map(|record| ListState::of_record(record.as_ref())).collect())
        };
        let subjects = lists.iter().cloned().map(Into::into).collect();
        Ok((self.unless_taken_down(states, subjects).await?, records))
    }

    /// The state of each owner's lists as far as the owner goes.
    pub async fn owner_states(&self, owners: &[Did]) -> Result<Vec<ListState>> {
        let states = async {
            Ok(self
                .each(owners, |store, dids| store.accounts(dids))
                .await?
                .iter()
                .map(ListState::of_owner)
                .collect())
        };
        self.unless_taken_down(states, owners.iter().cloned().map(Into::into).collect()).await
    }

    /// Each list's state with its owner counted in, and its record.
    pub async fn list_states(&self, lists: &[ListUri]) -> Result<StatesAndRecords> {
        let owners: Vec<_> = lists.iter().map(ListUri::owner).collect();
        let (by_owner, (by_record, records)) =
            tokio::try_join!(self.owner_states(&owners), self.list_records(lists))?;
        let both = by_owner.into_iter().zip(by_record);
        Ok((both.map(|(by_owner, by_record)| by_owner.and(by_record)).collect(), records))
    }

    async fn unless_taken_down(
        &self,
        states: impl Future<Output = Result<Vec<ListState>>>,
        mut subjects: Vec<Arc<str>>,
    ) -> Result<Vec<ListState>> {
        subjects.retain(|_| !self.authorities.is_empty());
        let (mut states, labels) =
            tokio::try_join!(states, self.each(&subjects, |store, uris| store.labels_on(uris)))?;
        let voids = |label: &Label| {
            label.is_takedown()
                && label.is_in_force(Micros::now())
                && self.authorities.contains(&label.src)
        };
        for (state, labels) in states.iter_mut().zip(labels) {
            if *state == ListState::InForce && labels.iter().any(voids) {
                *state = ListState::TakenDown;
            }
        }
        Ok(states)
    }
}
