//! The one door for every read. HTTP, the data plane and other Rust programs all come through it.

mod checked;
mod reading;

use std::{sync::Arc, time::Duration};

pub use checked::{Checked, Match, pairs_of};
pub use reading::{Ask, Extent, Lister, Reading};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use crate::{
    coverage::Coverage,
    error::{Error, ErrorKind},
    graph::account_of,
    lookup::Lookup,
};

/// Answers "does a block or mute stand between these accounts?" inside your own process.
///
/// It is what `blocksieve serve` runs, less the socket: it opens a store, follows it, and reads any
/// stream that it is given. Clones are cheap, and share all of that.
///
/// ```
/// use blocksieve::{Ask, Caveats, ErrorKind, Flags, Match, Sieve};
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// let sieve = Sieve::builder().data_dir(folder.path()).open().await?;
/// let posts = ["at://did:web:bob.example/app.bsky.feed.post/3l3qo2vutsw2b", "not a post"];
///
/// // Nothing has been loaded, so there is no answer.
/// let refusal = sieve.check("did:web:alice.example", &posts, Flags::BLOCKS).await.unwrap_err();
/// assert_eq!(refusal.kind(), ErrorKind::Incomplete(Caveats::NO_BACKFILL));
///
/// let anyway = Ask::from(Flags::BLOCKS).allow(Caveats::NO_BACKFILL);
/// let page = sieve.check("did:web:alice.example", &posts, anyway).await?;
/// assert_eq!(page.matches, [(1, Match::Invalid)]);
/// assert_eq!(page.caveats, Caveats::NO_BACKFILL);
///
/// sieve.close().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Sieve {
    pub(crate) lookup: Arc<Lookup>,
    coverage: Arc<Coverage>,
    /// `None` where something else runs the node.
    running: Option<Arc<Running>>,
}

/// The tasks behind a sieve that was opened by itself, which stop when this is dropped.
struct Running {
    stop: DropGuard,
    tasks: TaskTracker,
    failure: Arc<std::sync::OnceLock<Error>>,
}

impl Sieve {
    pub(crate) fn new(lookup: Lookup, coverage: Arc<Coverage>) -> Self {
        Self { lookup: lookup.into(), coverage, running: None }
    }

    /// Spawns what runs behind it, which is to end when the token is cancelled.
    pub(crate) fn run_by<F>(self, run: impl FnOnce(CancellationToken) -> F) -> Self
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let (stop, tasks) = (CancellationToken::new(), TaskTracker::new());
        let failure = Arc::<std::sync::OnceLock<Error>>::default();
        let (running, failed) = (run(stop.clone()), failure.clone());
        tasks.spawn(async move {
            if let Err(cause) = running.await {
                let _ = failed.set(Error::new(ErrorKind::Stopped, cause));
            }
        });
        tasks.close();
        Self { running: Some(Running { stop: stop.drop_guard(), tasks, failure }.into()), ..self }
    }

    /// Checks a viewer against accounts, given as DIDs or as the `at://` URIs of their records. `ask`
    /// is the [`Flags`](crate::Flags) to report, or an [`Ask`].
    pub async fn check(
        &self,
        viewer: &str,
        others: &[impl AsRef<str>],
        ask: impl Into<Ask>,
    ) -> Result<Checked, Error> {
        let not_a_did = || {
            Error::new(ErrorKind::InvalidInput, format!("the viewer {viewer:.100?} is not a DID"))
        };
        let viewer = account_of(viewer).ok_or_else(not_a_did)?;
        let (pairs, invalid) =
            pairs_of(others.iter().map(|other| Some((viewer, account_of(other.as_ref())?))));
        let reading = self.enter(ask.into()).await?;
        Ok(Checked::new(
            &reading.check_page(&pairs, Some(viewer)).await?,
            &invalid,
            reading.caveats,
        ))
    }

    /// Has these accounts fetched ahead of need, if the sieve fetches on demand. Returns how many of them
    /// are not known yet. They are given as for [`Sieve::check`].
    pub fn announce(&self, accounts: &[impl AsRef<str>]) -> Result<usize, Error> {
        let did_of = |(index, text)| {
            account_of(text).ok_or_else(|| {
                Error::new(ErrorKind::InvalidInput, format!("item {index} is not a DID"))
            })
        };
        let dids: Result<Vec<_>, _> =
            accounts.iter().map(AsRef::as_ref).enumerate().map(did_of).collect();
        self.coverage.announce(&dids?)
    }

    /// Waits until checks of blocks are answered, and from memory. Fails if the sieve has stopped.
    ///
    /// A load or a stream that is catching up can take long, and a store that nothing loads never
    /// gets there. To see why, check something.
    pub async fn ready(&self) -> Result<(), Error> {
        loop {
            match self.coverage.readiness() {
                Err(error) if error.kind() != ErrorKind::Stopped => {
                    tokio::time::sleep(Duration::from_millis(10)).await
                }
                outcome => return outcome,
            }
        }
    }

    /// Stops this sieve and its clones, and saves what makes the next start quick. Dropping them all
    /// does the same without waiting. Fails with the cause if it had stopped by itself.
    pub async fn close(self) -> Result<(), Error> {
        let Some(running) = self.running else { return Ok(()) };
        running.stop.token().cancel();
        running.tasks.wait().await;
        running.failure.get().cloned().map_or(Ok(()), Err)
    }
}
