//! Getting through the door: what a reader asks for, and what it is then lent.

use super::Sieve;
use crate::{
    coverage::Caveats,
    error::{Error, ErrorKind},
    graph::Flags,
    lookup::{Answer, Lookup, Pair},
    store::Position,
};

/// What to report, and on which terms. Make one from [`Flags`].
#[derive(Clone, Copy, Debug)]
pub struct Ask {
    flags: Flags,
    pub(crate) labels: bool,
    allowed: Caveats,
    min_position: Position,
}

impl From<Flags> for Ask {
    fn from(flags: Flags) -> Self {
        Self { flags, labels: false, allowed: Caveats::empty(), min_position: 0 }
    }
}

impl Ask {
    /// Accepts an answer that has these caveats.
    pub fn allow(self, caveats: Caveats) -> Self {
        Self { allowed: self.allowed | caveats, ..self }
    }

    /// Waits up to two seconds for this entry of the change log, which a write has named.
    pub fn min_position(self, position: u64) -> Self {
        Self { min_position: self.min_position.max(position), ..self }
    }
}

/// Leave to read, for one request.
pub struct Reading<'a> {
    lookup: &'a Lookup,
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
        Ok(Reading { lookup: &self.lookup, flags: ask.flags, caveats })
    }

    /// For a reader that would overrule another answer with ours. It takes no caveat, whatever the
    /// settings, and is told of mutes only while we have them all.
    #[doc(hidden)]
    pub async fn enter_to_overrule(&self, flags: Flags) -> Result<Reading<'_>, Error> {
        self.coverage.readiness()?;
        let flags =
            if self.coverage.verdict().has_all_mutes { flags } else { flags & Flags::BLOCKS };
        let reading = self.enter(flags.into()).await?;
        match reading.caveats.names().next() {
            Some(name) => Err(Error::new(
                ErrorKind::Incomplete(reading.caveats),
                format!("answers may be incomplete ({name})"),
            )),
            None => Ok(reading),
        }
    }
}

impl Reading<'_> {
    #[inline]
    pub async fn check(&self, pairs: &[Pair<'_>]) -> Result<Answer, Error> {
        self.lookup.check(pairs, self.flags).await
    }
}

/// Listings, explanations and labels.
impl std::ops::Deref for Reading<'_> {
    type Target = Lookup;

    fn deref(&self) -> &Lookup {
        self.lookup
    }
}
