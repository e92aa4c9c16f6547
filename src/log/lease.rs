//! Which instance reads the sources, and where a write goes.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::{
    graph::{Note, Offer, SourceState},
    store::{Lease, Result, Store},
};

/// The holder relies on its lease for this much less than its term: the store rounds to seconds,
/// and clocks drift.
const MARGIN: Duration = Duration::from_secs(2);
const CLAIM_INTERVAL: Duration = Duration::from_secs(1);

/// One unbroken spell as the writer. Once over, it never resumes.
#[derive(Clone, Debug)]
pub struct Term {
    /// `None` where no other process can take over.
    deadline: Arc<Mutex<Option<Instant>>>,
    ended: CancellationToken,
}

impl Term {
    /// Checked against our own clock, so a writer that was paused knows it as soon as it wakes.
    pub fn is_current(&self) -> bool {
        let deadline = *self.deadline.lock().expect("never held across a panic");
        !self.ended.is_cancelled() && deadline.is_none_or(|deadline| Instant::now() < deadline)
    }

    pub async fn ended(&self) {
        self.ended.cancelled().await;
    }
}

#[derive(Clone, Debug)]
pub enum Role {
    Writer(Term),
    /// With the writer's lease and when it was read, if there is a writer.
    Reader(Option<(Arc<Lease>, Instant)>),
}

/// Who should log a client's write.
pub enum Destination {
    /// With no writer to be reached, the log keeps a reader's write in order just as well.
    Here(Option<Term>),
    /// The writer, at this address.
    Writer(String),
}

impl Role {
    pub fn term(&self) -> Option<&Term> {
        match self {
            Self::Writer(term) if term.is_current() => Some(term),
            _ => None,
        }
    }

    /// `None` for a write that was forwarded to an instance that is no longer the writer.
    pub fn destination(&self, was_forwarded: bool) -> Option<Destination> {
        match (self.term(), self) {
            (Some(term), _) => Some(Destination::Here(Some(term.clone()))),
            _ if was_forwarded => None,
            (_, Self::Reader(Some((lease, _)))) if !lease.address.is_empty() => {
                Some(Destination::Writer(lease.address.clone()))
            }
            _ => Some(Destination::Here(None)),
        }
    }
}

/// Competes for the lease, and publishes the outcome.
pub struct Leadership {
    store: Arc<dyn Store>,
    holder: u64,
    address: String,
    sources: Box<dyn Fn() -> Vec<SourceState> + Send + Sync>,
    offer: Mutex<Option<Offer>>,
    role: watch::Sender<Role>,
    /// Until when an instance whose lease we took may still believe that it has it.
    contested_until: Mutex<Option<Instant>>,
    /// What was last logged, so that a lasting trouble is logged once.
    complaint: Mutex<Option<String>>,
}

/// Whether an instance with our sources should take over from one with theirs. Without this, one
/// that has no stream could hold the lease for ever, and nothing would be read.
fn outranks(ours: &[SourceState], theirs: &[SourceState]) -> bool {
    let has_stream =
        |all: &[SourceState]| all.iter().any(|source| Note::is_of_stream(&source.name));
    let has_more = ours.len() > theirs.len() && unread(theirs, ours).next().is_none();
    has_more || has_stream(ours) && !has_stream(theirs)
}

/// Those of `wanted` that are not among `read`.
fn unread<'a>(
    wanted: &'a [SourceState],
    read: &[SourceState],
) -> impl Iterator<Item = &'a SourceState> {
    wanted.iter().filter(|source| read.iter().all(|other| other.name != source.name))
}

impl Leadership {
    pub fn new(
        store: Arc<dyn Store>,
        address: String,
        sources: impl Fn() -> Vec<SourceState> + Send + Sync + 'static,
    ) -> Self {
        Self {
            store,
            holder: fastrand::u64(..),
            address,
            sources: Box::new(sources),
            offer: Mutex::default(),
            role: watch::Sender::new(Role::Reader(None)),
            contested_until: Mutex::default(),
            complaint: Mutex::default(),
        }
    }

    pub fn role(&self) -> watch::Receiver<Role> {
        self.role.subscribe()
    }

    /// Goes with the lease from its next renewal on.
    pub fn offer(&self, offer: Option<Offer>) {
        *self.offer.lock().expect("never held across a panic") = offer;
    }

    pub async fn run(&self) -> anyhow::Result<()> {
        loop {
            tokio::time::sleep(CLAIM_INTERVAL).await;
            self.claim().await;
        }
    }

    /// Makes one attempt to take or renew the lease.
    pub async fn claim(&self) {
        let deadline = self.store.lease_term().map(|term| Instant::now() + term - MARGIN);
        let ours = Lease {
            holder: self.holder,
            address: self.address.clone(),
            sources: (self.sources)(),
            offer: *self.offer.lock().expect("never held across a panic"),
        };
        let outcome = self.compete(&ours).await;
        let term = self.role.borrow().term().cloned();
        self.complain(match &outcome {
            Ok(Some(lease)) => unread(&ours.sources, &lease.sources).next().map(|source| {
                format!("nobody reads {}: the writer was started with other sources", source.url)
            }),
            Ok(None) => None,
            Err(error) => Some(format!("could not take or renew the lease: {error}")),
        });
        let contested_until = *self.contested_until.lock().expect("never held across a panic");
        match (outcome, term) {
            (Ok(Some(lease)), Some(term)) if lease.holder == self.holder => {
                *term.deadline.lock().expect("never held across a panic") = deadline;
            }
            (Ok(Some(lease)), None)
                if lease.holder == self.holder && contested_until < Some(Instant::now()) =>
            {
                let deadline = Arc::new(Mutex::new(deadline));
                self.assume(Role::Writer(Term { deadline, ended: CancellationToken::new() }));
            }
            (Ok(mut lease), _) => {
                // Our own address on another's lease is this instance before a crash.
                lease
                    .iter_mut()
                    .filter(|lease| lease.address == self.address)
                    .for_each(|lease| lease.address.clear());
                self.assume(Role::Reader(lease.map(|lease| (Arc::new(lease), Instant::now()))));
            }
            (Err(_), Some(_)) => {}
            (Err(_), None) => self.assume(Role::Reader(None)),
        }
    }

    /// Returns the lease as it now stands, or `None` if a rival was quicker.
    async fn compete(&self, ours: &Lease) -> Result<Option<Lease>> {
        // Looking first spares the store a round of consensus from each of a hundred readers.
        let held = self.store.lease().await?;
        let Some(rival) = held.as_ref().filter(|lease| lease.holder != self.holder) else {
            let is_ours = self.store.swap_lease(held.map(|lease| lease.holder), ours).await?;
            return Ok(is_ours.then(|| ours.clone()));
        };
        if !outranks(&ours.sources, &rival.sources) {
            return Ok(held);
        }
        let swapped = self.store.swap_lease(Some(rival.holder), ours).await;
        // Even after a timeout, which may have taken it. Two must never read one source at once.
        if !rival.sources.is_empty() {
            *self.contested_until.lock().expect("never held across a panic") =
                self.store.lease_term().map(|term| Instant::now() + term);
        }
        Ok(swapped?.then(|| ours.clone()))
    }

    fn complain(&self, complaint: Option<String>) {
        let last = &mut *self.complaint.lock().expect("never held across a panic");
        if let Some(complaint) = complaint.as_ref().filter(|_| complaint != *last) {
            tracing::warn!("{complaint}");
        }
        *last = complaint;
    }

    /// Lets another instance take over at once.
    pub async fn resign(&self) {
        let was_writer = matches!(*self.role.borrow(), Role::Writer(_));
        self.assume(Role::Reader(None));
        if was_writer && let Err(error) = self.store.release_lease(self.holder).await {
            tracing::warn!(%error, "could not release the lease; it will expire");
        }
    }

    fn assume(&self, role: Role) {
        let is_writer = matches!(role, Role::Writer(_));
        let previous = self.role.send_replace(role);
        if let Role::Writer(term) = &previous {
            term.ended.cancel();
        }
        if self.store.lease_term().is_some() && is_writer != matches!(previous, Role::Writer(_)) {
            tracing::info!(
                "this instance is now {}",
                if is_writer { "the writer" } else { "a reader" }
            );
        }
    }
}
