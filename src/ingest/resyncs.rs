//! Finishes resyncs: on a stream once enough of it has passed unbroken, and else by a fetch.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::Result;
use futures_util::{TryStreamExt, future::OptionFuture};
use tokio::sync::watch;

use super::{fetcher::Fetcher, pending::Pending, upgrade::reopen_first_resyncs};
use crate::{
    graph::{Account, Did, Event, Micros, Repair, Resync, Status},
    log::Recovery,
    source::{Health, Sink, cursors, repos::Fetched},
    store::{self, Row, Scans, Table, scan_pages},
};

/// Few, since each may sweep many records.
pub const SWEEPS_PER_BATCH: usize = 128;
const INTERVAL: Duration = Duration::from_secs(2);

pub async fn pending(store: &dyn Scans) -> store::Result<Vec<(Did, Resync)>> {
    let rows = scan_pages(|resume| store.scan(Table::Resyncs, 0, resume)).try_concat().await?;
    let to_resync = |row| match row {
        Row::Resync(did, resync) => Some((did, resync)),
        _ => None,
    };
    Ok(rows.into_iter().filter_map(to_resync).collect())
}

/// The events that end a resync with what a fetch brought. The resync must have been stored before
/// the fetch began, so that only what we held by then can be erased.
pub fn outcome(did: &Did, begun: Resync, fetched: Fetched, has_mutes: bool) -> Vec<Event> {
    let (did, asked) = (did.clone(), begun.time);
    let Fetched::Whole(repo) = fetched else { return vec![Event::Unserved { did, asked }] };
    // Being served shows that the account is active. `asked` follows the stream's clock when that is
    // ahead of ours, and would then outrank the statuses to come.
    let account = Account::with_status(Status::Active, Some(Micros::now()), asked);
    let mut events = vec![Event::Account { did: did.clone(), account }];
    events.extend(
        repo.decoded.events.into_iter().filter(|event| has_mutes || !event.is_published_mute()),
    );
    events.push(Event::Resynced { did, resync: Resync { rev: repo.rev, ..begun } });
    events
}

pub struct Repairer {
    pub recovery: Arc<Recovery>,
    pub sink: Arc<dyn Sink>,
    pub stream: Arc<Health>,
    /// How much of the stream must pass after a resync before its replacements count as complete.
    pub grace: Duration,
    /// `None` where there is nowhere to fetch from.
    pub fetcher: Option<Fetcher>,
    /// Given where pages wait for fetches, which must then begin as soon as they are logged.
    pub positions: Option<watch::Receiver<store::Position>>,
}

impl Repairer {
    /// Returns only if the sink gives up.
    pub async fn run(mut self) -> Result<()> {
        // How much of the stream had passed when each of its resyncs was first met.
        let (mut met, mut pending) = (HashMap::new(), Pending::default());
        while reopen_first_resyncs(&self.recovery, &*self.sink).await.is_err() {
            tokio::time::sleep(INTERVAL).await;
        }
        let mut tick = tokio::time::interval(INTERVAL.min(self.grace).max(INTERVAL / 20));
        tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let is_tick = tokio::select! {
                _ = tick.tick() => true,
                Some(Ok(())) = OptionFuture::from(self.positions.as_mut().map(watch::Receiver::changed)) => false,
                Some(progress) = OptionFuture::from(self.fetcher.as_mut().map(|fetcher| fetcher.progress(&mut pending.touched))) => progress.map(|()| false)?,
            };
            if self.look(&mut pending).await.is_err() {
                tokio::time::sleep(INTERVAL / 4).await;
            } else if is_tick {
                self.stream.pending_resyncs.store(pending.open.len() as u64, Relaxed);
                self.finish_streamed(&pending, &mut met).await?;
            }
        }
    }

    async fn look(&mut self, pending: &mut Pending) -> store::Result<()> {
        pending.catch_up(&self.recovery).await?;
        match &mut self.fetcher {
            // What is fetched on demand stays right only if the stream has begun by then.
            Some(_) if self.positions.is_some() && !self.stream.has_begun() => {}
            Some(fetcher) => fetcher.look(pending).await?,
            None => pending.touched.clear(),
        }
        Ok(())
    }

    async fn finish_streamed(
        &self,
        pending: &Pending,
        met: &mut HashMap<(Did, i64), Duration>,
    ) -> Result<()> {
        let (passed, before) = (self.stream.passed(), std::mem::take(met));
        let mut due = Vec::new();
        for ((did, _), resync) in
            pending.open.iter().filter(|(_, resync)| resync.repair == Repair::Stream)
        {
            let key = (did.clone(), resync.time.0);
            let since = before.get(&key).copied().unwrap_or(passed);
            met.insert(key, since);
            due.extend((passed >= since + self.grace).then(|| (did.clone(), *resync)));
        }
        if due.is_empty() {
            return Ok(());
        }
        // Read after `passed`, so that they hold any gap in that much of the stream.
        let notes = self.sink.notes().await?;
        let to_event = |(did, resync): &(Did, Resync)| {
            let (did, resync) = (did.clone(), *resync);
            match cursors::stream_gaps(&notes).any(|gap| gap.after >= resync.time) {
                // Its replacements may have been in the gap.
                true => Event::Resync { did, resync: Resync { repair: Repair::Refetch, ..resync } },
                false => Event::Resynced { did, resync },
            }
        };
        for due in due.chunks(SWEEPS_PER_BATCH) {
            self.sink.commit(due.iter().map(to_event).collect()).await?;
        }
        Ok(())
    }
}
