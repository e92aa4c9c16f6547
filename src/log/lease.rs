//! Which instance reads the streams.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::store::{Lease, Store};

/// How long the store keeps an unrenewed lease, and so about how long a takeover takes.
const LEASE_TERM: Duration = Duration::from_secs(8);
/// How long the holder relies on it: less, as the store rounds to seconds and clocks drift.
const RELIED_ON: Duration = Duration::from_secs(6);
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
    /// With the writer's address, if there is a writer and it gave one.
    Reader(Option<String>),
}

/// Competes for the lease, and publishes the outcome.
pub struct Leadership {
    store: Arc<dyn Store>,
    claim: Lease,
    role: watch::Sender<Role>,
}

impl Leadership {
    pub fn new(store: Arc<dyn Store>, address: String) -> Self {
        let claim = Lease { holder: fastrand::u64(..), address };
        Self { store, claim, role: watch::Sender::new(Role::Reader(None)) }
    }

    pub fn role(&self) -> watch::Receiver<Role> {
        self.role.subscribe()
    }

    pub async fn run(&self) -> anyhow::Result<()> {
        loop {
            tokio::time::sleep(CLAIM_INTERVAL).await;
            self.claim().await;
        }
    }

    /// Makes one attempt to take or renew the lease.
    pub async fn claim(&self) {
        let deadline = self.store.is_shared().then(|| Instant::now() + RELIED_ON);
        let outcome = self.store.claim_lease(&self.claim, LEASE_TERM).await;
        let term = match &*self.role.borrow() {
            Role::Writer(term) if term.is_current() => Some(term.clone()),
            _ => None,
        };
        match (outcome, term) {
            (Ok(Some(lease)), Some(term)) if lease == self.claim => {
                *term.deadline.lock().expect("never held across a panic") = deadline;
            }
            (Ok(Some(lease)), None) if lease == self.claim => {
                let deadline = Arc::new(Mutex::new(deadline));
                self.assume(Role::Writer(Term { deadline, ended: CancellationToken::new() }));
            }
            (Ok(lease), _) => {
                // Our own address on another's lease is this instance before a crash.
                let address = lease.map(|lease| lease.address);
                self.assume(Role::Reader(
                    address.filter(|at| !at.is_empty() && *at != self.claim.address),
                ));
            }
            (Err(_), Some(_)) => {}
            (Err(_), None) => self.assume(Role::Reader(None)),
        }
    }

    /// Lets another instance take over at once.
    pub async fn resign(&self) {
        let was_writer = matches!(*self.role.borrow(), Role::Writer(_));
        self.assume(Role::Reader(None));
        if was_writer && let Err(error) = self.store.release_lease(self.claim.holder).await {
            tracing::warn!(%error, "could not release the lease; it will expire");
        }
    }

    fn assume(&self, role: Role) {
        let is_writer = matches!(role, Role::Writer(_));
        let previous = self.role.send_replace(role);
        if let Role::Writer(term) = &previous {
            term.ended.cancel();
        }
        if self.store.is_shared() && is_writer != matches!(previous, Role::Writer(_)) {
            tracing::info!(
                "this instance is now {}",
                if is_writer { "the writer" } else { "a reader" }
            );
        }
    }
}
