//! Why there is no answer.

use crate::{coverage::Caveats, store::StoreError};

/// There is no answer. Never read this as "not blocked".
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What a caller can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument or a setting is wrong. Asking again will not help.
    InvalidInput,
    /// The answer would have had these caveats, which were not allowed. The message says what mends them.
    Incomplete(Caveats),
    /// An account has not been fetched yet, or its server cannot be reached. Ask again soon.
    NotKnown,
    /// The store is down, slow or busy. Ask again soon.
    Unavailable,
    /// The sieve was closed, or one of its tasks failed. Open another.
    Stopped,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, cause: impl std::fmt::Display) -> Self {
        Self { kind, message: format!("{cause:#}") }
    }

    /// What went wrong, apart from the words.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

#[doc(hidden)]
impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::new(ErrorKind::Unavailable, error)
    }
}
