//! What a pass over the rows has found, and the base of a generation that is made from it.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result};

use super::{
    keys::{Hasher, sort_out},
    layers::{BASE_SHARE, Base, Live},
    lists::{ListEdits, Lists},
    options::{GateOptions, Seal},
    prefixes::{Prefixes, Stem, stem},
    view::View,
};
use crate::{
    chaos::crash_point,
    filter::{OneHashFilter, members::MemberFilter, ribbon::RibbonBuilder, spill::Spill},
    graph::{Change, Standing, Status},
    store::{Mark, Row},
};

/// Below this, sealing would save less than a megabyte.
const SEAL_FROM_KEYS: usize = 1_000_000;

pub struct Found {
    hasher: Hasher,
    lists: ListEdits,
    stems: Vec<Stem>,
    spill: Spill,
    members: Spill,
}

pub struct Scanned {
    pub base: Base,
    pub base_keys: usize,
    pub members: Arc<MemberFilter>,
    pub lists: Lists,
    pub label_prefixes: Option<Prefixes>,
    /// The false-positive budget of the whole generation.
    pub rate: f64,
}

impl Found {
    /// Hashes are spilled to `folder`.
    pub fn new(hasher: Hasher, folder: PathBuf) -> Self {
        Self {
            hasher,
            lists: ListEdits::default(),
            stems: Vec::new(),
            spill: Spill::new(folder.clone()),
            members: Spill::new(folder),
        }
    }

    pub fn add_keys(&mut self, keys: &[u64]) -> Result<()> {
        let (keys, members) = sort_out(keys);
        self.spill
            .extend(&keys)
            .and_then(|()| self.members.extend(&members))
            .context("could not spill hashes to the data directory")
    }

    pub fn add_rows(&mut self, rows: impl IntoIterator<Item = Row>) -> Result<()> {
        let (hasher, mut keys) = (self.hasher, Vec::new());
        for row in rows {
            match row {
                Row::Link(link) => {
                    hasher.add_keys(link.edge.borrowed(), &mut keys);
                    self.lists.link(hasher, &link, true);
                }
                Row::Account(did, account)
                    if account.status != Status::Active
                        || Standing::of(&account) != Standing::default() =>
                {
                    self.lists.account(hasher, &did, &account);
                }
                Row::Label(label) if !label.neg => {
                    keys.push(hasher.labelled(&label.uri));
                    let stem = stem(&label.uri).0;
                    self.stems.extend((self.stems.last() != Some(&stem)).then_some(stem));
                }
                _ => {}
            }
        }
        self.add_keys(&keys)
    }

    /// Takes in the rows that a bulk load writes.
    pub fn add_changes(&mut self, changes: &[Change]) -> Result<()> {
        self.add_rows(changes.iter().filter_map(|change| match change {
            Change::Record { key, new, .. } => new.as_ref()?.link(key).map(Row::Link),
            Change::Account { did, account } => Some(Row::Account(did.clone(), account.clone())),
            Change::Label(label) => Some(Row::Label(label.clone())),
            Change::Note { .. } => None,
        }))
    }

    /// With `force_seal` the base is sealed however small it is. Blocks.
    pub fn assemble(self, options: &GateOptions, force_seal: bool) -> Result<Scanned> {
        let Self { lists, stems, spill, members: memberships, .. } = self;
        // First, since it takes more memory while it is made than afterwards.
        let lists = Lists::new(lists);
        let base_keys = spill.keys();
        let seal = options.seal == Seal::Auto && (force_seal || base_keys >= SEAL_FROM_KEYS);
        let rate = options.rate(seal);
        let base = if seal {
            let mut builder = RibbonBuilder::new(base_keys, rate * BASE_SHARE).for_twins();
            spill.drain(|shard| builder.add_shard(shard))?;
            Base::Sealed(Arc::new(builder.finish()))
        } else {
            let mut filter = OneHashFilter::new(base_keys, rate * BASE_SHARE);
            spill.drain(|shard| filter.fill(shard.iter().copied()))?;
            Base::Open(Arc::new(filter))
        };
        let members = Arc::new(MemberFilter::new(memberships.keys()));
        memberships.drain(|shard| members.insert(shard))?;
        crash_point("before-swap");
        let label_prefixes = options.labels.then(|| Prefixes::new(stems));
        Ok(Scanned { base, base_keys, members, lists, label_prefixes, rate })
    }
}

impl Scanned {
    /// The gate of a store that held just these rows at `mark`.
    pub fn into_view(self, hasher: Hasher, mark: Mark) -> View {
        let Self { base, base_keys, members, lists, label_prefixes, rate } = self;
        View {
            mark,
            hasher,
            base,
            base_keys,
            live: Live::new(base_keys, rate),
            members,
            lists,
            label_prefixes,
        }
    }
}
