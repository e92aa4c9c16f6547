//! Tells the store which accounts this instance's lookups want. A request that is lost is made again by
//! the next lookup.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use foldhash::HashSet;
use xxhash_rust::xxh3::xxh3_64;

use super::patrol::has_missed_a_gap;
use crate::{
    graph::{Conditions, Did, Event, Micros, Need, Needs, Outlook, Priority, Purpose, Standing},
    ingest::Ingest,
    lookup::{Dependency, Lookup},
};

/// Each may rest on thousands of lists.
const NEEDS_AT_ONCE: usize = 256;
const EVENTS_PER_BATCH: usize = 1000;

pub async fn pass_on(lookup: Arc<Lookup>, ingest: Ingest) -> Result<()> {
    loop {
        let (needs, priority) = lookup.coverage().next_requests(NEEDS_AT_ONCE).await;
        // Nobody repeats an announcement, so a store that stumbles gets another try.
        for _ in 0..2 {
            let Err(error) = store(&lookup, &ingest, &needs, priority).await else { break };
            tracing::warn!("could not store which accounts are wanted: {error:#}");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

async fn store(
    lookup: &Lookup,
    ingest: &Ingest,
    needs: &[(Did, Needs)],
    priority: Priority,
) -> Result<()> {
    let conditions = lookup.coverage().conditions();
    let needs = Vec::from_iter(needs.iter().map(|(did, needs)| Need { did, needs: *needs }));
    let is_full = conditions.on_demand.is_some() && lookup.coverage().is_full();
    let (mut events, mut met) = (Vec::new(), HashSet::default());
    for dependency in lookup.dependencies(&needs, &conditions).await?.accounts {
        if is_full && dependency.account.wanted.is_empty() {
            continue;
        }
        if met.insert((dependency.did.clone(), dependency.parts.bits(), dependency.purpose as u8)) {
            let subscriber = dependency.list.as_ref().map(|_| needs[dependency.index].did);
            let sponsor = subscriber.map_or(0, |did| xxh3_64(did.as_bytes()) as u32);
            add_events(dependency, sponsor, priority, &conditions, &mut events);
        }
    }
    for events in events.chunks(EVENTS_PER_BATCH) {
        ingest.submit(events.to_vec().into(), None).await?;
    }
    Ok(())
}

fn add_events(
    dependency: Dependency,
    sponsor: u32,
    priority: Priority,
    conditions: &Conditions,
    events: &mut Vec<Event>,
) {
    let remark = dependency.remark(conditions);
    let Dependency { did, parts, purpose, account, .. } = dependency;
    if !remark.needs_request {
        return;
    }
    let standing = Standing::of(&account);
    if standing.is_unwanted(parts, purpose, conditions) || !standing.was_asked_today(conditions) {
        let is_private = purpose == Purpose::Mute;
        events.push(Event::Want {
            did: did.clone(),
            parts,
            asked: Micros::now(),
            is_private,
            sponsor,
        });
    }
    if has_missed_a_gap(&account, conditions) && !account.wanted.is_empty() {
        events.push(Event::Doubt { did: did.clone() });
    } else if account.queued.is_none() && standing.is_nearly_expired(conditions) {
        events.push(Event::Queue { did: did.clone(), epoch: account.epoch });
    }
    if priority == Priority::Awaited && remark.outlook == Outlook::Coming {
        events.push(Event::Hurry { did });
    }
}
