//! One fetch of one account: finding its server, and storing what that says.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::mpsc;
use url::Url;

use crate::{
    graph::{
        Did, Event, Failure, Gaps, Micros, Outcome, Parts, Replacement, Status, Ticket, Visit,
    },
    source::{
        Sink,
        accounts::{Directory, Host, Reading, Reply, Resolved, Trouble, name_of, size_of_event},
        wire::Decoded,
    },
};

/// Records are stored once they decode to this much.
const BATCH_BYTES: usize = 256 << 10;

/// What all fetches share.
pub struct Fetching {
    pub directory: Directory,
    pub sink: Arc<dyn Sink>,
    /// Whether repositories' mute records count.
    pub has_mutes: bool,
    /// Hears why each bad record was skipped.
    pub on_refusal: Box<dyn Fn(&str) + Send + Sync>,
}

#[derive(Clone)]
pub struct Fetch {
    pub did: Did,
    ticket: Ticket,
    parts: Parts,
    pub visit: Visit,
    /// Whether the lists that it subscribes to are wanted next. Only an account's first fetch says so, or
    /// it could name new ones without end and never be asked about again.
    pub brings_its_lists: bool,
}

/// What a server's turn came to.
pub struct Ended {
    pub outcome: Outcome,
    pub records: u64,
}

impl Fetch {
    /// `gaps` are the stream's so far.
    pub fn new(did: Did, parts: Parts, gaps: Gaps) -> Self {
        let visit = Visit { time: Micros::now(), gaps, ..Visit::default() };
        Self { did, ticket: fastrand::u64(..), parts, visit, brings_its_lists: false }
    }

    /// Store this before the directory is asked. Then a move at any later moment disowns the fetch.
    pub fn begin(&self) -> Event {
        Event::Begin { did: self.did.clone(), replacement: Replacement::Fetch(self.ticket) }
    }

    pub fn end(&self, outcome: Outcome) -> Event {
        Event::FetchEnded {
            did: self.did.clone(),
            ticket: self.ticket,
            outcome,
            visit: self.visit.clone(),
        }
    }

    /// The end of a fetch that an error has stopped.
    pub fn fail(&self, error: &anyhow::Error) -> Event {
        let is_too_large = Trouble::of(error) == Trouble::TooLarge;
        self.end(Outcome::Failed(
            if is_too_large { Failure::TooLarge } else { Failure::Unreachable },
            None,
        ))
    }
}

impl Fetching {
    /// The account's server; or how the fetch has ended, which is stored.
    pub async fn locate(
        &self,
        directory: &Host,
        fetch: &mut Fetch,
    ) -> Result<Result<Url, Outcome>> {
        let outcome = match self.directory.resolve(directory, &fetch.did).await? {
            Resolved::At(server) => {
                fetch.visit.server = Some(name_of(&server).into());
                return Ok(Ok(server));
            }
            Resolved::NotRegistered => Outcome::Failed(Failure::NotRegistered, None),
            Resolved::Tombstone => Outcome::Tombstone,
        };
        self.sink.commit(vec![fetch.end(outcome)]).await?;
        Ok(Err(outcome))
    }

    /// Stores the records as they come, and then the end of the fetch. After an error it has not ended.
    pub async fn read(&self, server: &Host, fetch: &Fetch) -> Result<Ended> {
        let (pages, mut received) = mpsc::channel::<Decoded>(1);
        let mut reading = Reading::new(server, &fetch.did, fetch.parts, pages);
        if self.has_mutes {
            reading = reading.with_mutes();
        }
        let storing = async {
            let (mut batch, mut bytes, mut records) = (Vec::new(), 0, 0);
            while let Some(page) = received.recv().await {
                page.refused.iter().for_each(|cause| (self.on_refusal)(cause));
                for event in page.events {
                    bytes += size_of_event(&event);
                    if let Event::Record { key, record } = event {
                        batch.push(Event::Fetched { ticket: fetch.ticket, key, record });
                        records += 1;
                    }
                    if bytes >= BATCH_BYTES {
                        self.sink.commit(std::mem::take(&mut batch)).await?;
                        bytes = 0;
                    }
                }
            }
            anyhow::Ok((batch, records))
        };
        let (reply, (mut batch, records)) = tokio::try_join!(reading.run(), storing)?;
        // Without a directory, the account may long have been on another server.
        let may_speak = matches!(self.directory, Directory::Plc { .. });
        let outcome = match reply {
            Reply::Served(rev) => Outcome::Served(fetch.parts, rev),
            Reply::Inactive(status) => {
                Outcome::Failed(Failure::Inactive, may_speak.then_some(status))
            }
            Reply::NoRepository => {
                Outcome::Failed(Failure::NoRepository, may_speak.then_some(Status::Deactivated))
            }
        };
        batch.push(fetch.end(outcome));
        self.sink.commit(batch).await?;
        Ok(Ended { outcome, records })
    }
}
