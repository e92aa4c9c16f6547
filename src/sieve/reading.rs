//! Getting through the door: what a reader asks for, and what it is then lent.

use std::time::Duration;

use super::Sieve;
use crate::{
    coverage::{Caveats, Coverage},
    error::{Error, ErrorKind},
    graph::{Flags, Parts},
    lookup::{Answer, Lookup, Pair, Path},
    store::Position,
};

/// What to report, and on which terms. Make one from [`Flags`].
#[derive(Clone, Copy, Debug)]
pub struct Ask {
    flags: Flags,
    pub(crate) labels: bool,
    allowed: Caveats,
    min_position: Position,
    wait: Duration,
}

impl From<Flags> for Ask {
    fn from(flags: Flags) -> Self {
        Self {
            flags,
            labels: false,
            allowed: Caveats::empty(),
            min_position: 0,
            wait: Duration::from_secs(2),
        }
    }
}

impl Ask {
    /// Accepts an answer that has these caveats.
    pub fn allow(self, caveats: Caveats) -> Self {
        Self { allowed: self.allowed | caveats, ..self }
    }

    /// How long to wait for accounts that are being fetched on demand: two seconds by default, and 30 at most.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait: wait.min(Duration::from_secs(30)), ..self }
    }

    /// Waits up to two seconds for this entry of the change log, which a write has named.
    pub fn min_position(self, position: u64) -> Self {
        Self { min_position: self.min_position.max(position), ..self }
    }
}

/// Leave to read, for one request.
pub struct Reading<'a> {
    lookup: &'a Lookup,
    coverage: &'a Coverage,
    wait: Duration,
    pub flags: Flags,
    /// To be given with the answer.
    pub caveats: Caveats,
}

impl Sieve {
    #[doc(hidden)]
    #[inline]
    pub async fn enter(&self, ask: Ask) -> Result<Reading<'_>, Error> {
        if ask.min_position > 0 {
            Box::pin(self.lookup.wait_for(ask.min_position)).await?;
        }
        let caveats = self.coverage.admit(ask.flags, ask.labels, ask.allowed).await?;
        Ok(Reading {
            lookup: &self.lookup,
            coverage: &self.coverage,
            wait: ask.wait,
            flags: ask.flags,
            caveats,
        })
    }

    /// For a listing of what one account has published in these parts, or with `None` of what anyone has.
    #[doc(hidden)]
    pub async fn enter_to_list(
        &self,
        ask: Ask,
        author: Option<(&str, Parts)>,
    ) -> Result<Reading<'_>, Error> {
        let mut reading = self.enter(ask).await?;
        match author {
            Some(author) => reading.knowing_all(&[author], async || Ok(())).await?,
            None => reading.caveats |= self.coverage.admit_network(ask.allowed)?,
        }
        Ok(reading)
    }

    /// Those of the flags whose sources are connected and only seconds behind. `None` if the stream is not.
    #[doc(hidden)]
    pub fn fresh(&self, flags: Flags) -> Option<Flags> {
        Some(self.coverage.verdict().fresh)
            .filter(|fresh| !fresh.is_empty())
            .map(|fresh| fresh & flags)
    }

    /// For a reader that would overrule another answer with ours. It takes no caveat, whatever the
    /// settings, and is told of mutes only while we have them all.
    #[doc(hidden)]
    pub async fn enter_to_overrule(&self, flags: Flags) -> Result<Reading<'_>, Error> {
        self.coverage.readiness()?;
        let flags =
            if self.coverage.verdict().has_all_mutes { flags } else { flags & Flags::BLOCKS };
        let reading = self.enter(Ask::from(flags).wait(Duration::ZERO)).await?;
        match reading.caveats.names().next() {
            Some(name) => Err(Error::new(
                ErrorKind::Incomplete(reading.caveats),
                format!("answers may be incomplete ({name})"),
            )),
            None => Ok(reading),
        }
    }
}

fn not_known(did: &str) -> Error {
    let cause = "is not known yet: it, or a list that it subscribes to, is being fetched or cannot be reached";
    Error::new(ErrorKind::NotKnown, format!("{did} {cause}"))
}

impl Reading<'_> {
    /// Fails unless every pair is known.
    pub async fn check(&self, pairs: &[Pair<'_>]) -> Result<Answer, Error> {
        let answer = self.check_page(pairs, None).await?;
        match answer.unknown.first().map(|&index| pairs[index]) {
            Some((actor, other)) => Err(not_known(&format!("{actor} or {other}"))),
            None => Ok(answer),
        }
    }

    /// Answers for the pairs that are known, and names the rest. Fails if their `viewer` is not known.
    #[inline]
    pub async fn check_page(
        &self,
        pairs: &[Pair<'_>],
        viewer: Option<&str>,
    ) -> Result<Answer, Error> {
        match self.coverage.verdict().by_account.is_some() && !self.flags.is_empty() {
            true => Box::pin(self.check_by_account(pairs, viewer)).await,
            false => self.lookup.check(pairs, self.flags).await,
        }
    }

    async fn check_by_account(
        &self,
        pairs: &[Pair<'_>],
        viewer: Option<&str>,
    ) -> Result<Answer, Error> {
        let needs_others = self.flags.intersects(Flags::BLOCKED_BY | Flags::BLOCKED_BY_LIST);
        let (mut needs, mut last) = (Vec::with_capacity(1 + pairs.len()), "");
        for &(actor, other) in pairs.iter().filter(|pair| !pair.1.is_empty()) {
            let previous: &str = std::mem::replace(&mut last, actor);
            needs.extend((!std::ptr::eq(previous, actor)).then_some((actor, Parts::BLOCKS)));
            needs.extend(needs_others.then_some((other, Parts::BLOCKS)));
        }
        let (mut answer, unknown) = self
            .coverage
            .knowing(&needs, self.wait, || self.lookup.check(pairs, self.flags))
            .await?;
        if !unknown.is_empty() {
            let unknown =
                foldhash::HashSet::from_iter(unknown.into_iter().map(|index| needs[index].0));
            viewer
                .filter(|viewer| unknown.contains(viewer))
                .map_or(Ok(()), |viewer| Err(not_known(viewer)))?;
            let is_unknown = |&index: &usize| {
                unknown.contains(pairs[index].0) || needs_others && unknown.contains(pairs[index].1)
            };
            answer.unknown.extend((0..pairs.len()).filter(is_unknown));
            answer.matches.retain(|(index, _)| !is_unknown(index));
        }
        Ok(answer)
    }

    /// Every path between two accounts, void ones too.
    pub async fn explain(
        &self,
        pair: Pair<'_>,
        asked: Flags,
    ) -> Result<(Position, Vec<Path>), Error> {
        self.knowing_all(&[(pair.0, Parts::BLOCKS), (pair.1, Parts::BLOCKS)], || {
            self.lookup.explain(pair, asked)
        })
        .await
    }

    async fn knowing_all<T, F: Future<Output = Result<T, Error>>>(
        &self,
        needs: &[(&str, Parts)],
        read: impl Fn() -> F,
    ) -> Result<T, Error> {
        let (found, unknown) = self.coverage.knowing(needs, self.wait, read).await?;
        unknown.first().map_or(Ok(found), |&index| Err(not_known(needs[index].0)))
    }
}

/// Listings and labels.
impl std::ops::Deref for Reading<'_> {
    type Target = Lookup;

    fn deref(&self) -> &Lookup {
        self.lookup
    }
}
