//! Why there is no answer.

use crate::{graph::Caveats, store::StoreError};

/// There is no answer. Never read this as "not blocked".
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    missing: Vec<Missing>,
}

/// An account that an answer needs, and that is not known.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Missing {
    /// The account itself, which may be the owner of a list.
    pub did: String,
    /// Why it is not known.
    #[cfg_attr(feature = "server", schema(inline))]
    pub cause: Cause,
    /// Its server, if that has been found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// The list for which it is needed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub list: Option<String>,
}

/// Why an account is [`Missing`].
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Cause {
    /// It is being fetched. Ask again soon.
    Fetching,
    /// Its server or the directory failed. It is tried again, less and less often.
    Unreachable,
    /// Its server says that it is inactive, and will not serve its records.
    Inactive,
    /// The directory does not know the DID.
    NotRegistered,
    /// It is over the limit on one account's size.
    TooLarge,
}

impl std::fmt::Display for Missing {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.did)?;
        if let Some(list) = &self.list {
            write!(f, ", the owner of the list {list},")?;
        }
        match (self.cause, &self.server) {
            (Cause::Fetching, _) => write!(f, " is being fetched; ask again in a moment"),
            (Cause::Unreachable, Some(server)) => write!(f, " could not be fetched from {server}"),
            (Cause::Unreachable, None) => write!(f, " could not be looked up in the directory"),
            (Cause::Inactive, _) => {
                write!(f, " is inactive, so its server will not give its records")
            }
            (Cause::NotRegistered, _) => write!(f, " is not in the directory"),
            (Cause::TooLarge, _) => write!(f, " is over the limit on one account's size"),
        }
    }
}

/// What a caller can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument or a setting is wrong. Asking again will not help.
    InvalidInput,
    /// The answer would have had these caveats, which were not allowed. The message says what mends them.
    Incomplete(Caveats),
    /// An account has not been fetched yet, or is in doubt. [`Error::missing`] says which, and why.
    NotKnown,
    /// The store is down, slow or busy. Ask again soon.
    Unavailable,
    /// The sieve was closed, or one of its tasks failed. Open another.
    Stopped,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, cause: impl std::fmt::Display) -> Self {
        Self { kind, message: format!("{cause:#}"), missing: Vec::new() }
    }

    pub(crate) fn not_known(missing: Vec<Missing>) -> Self {
        let mut message = missing.first().map(Missing::to_string).unwrap_or_default();
        if missing.len() > 1 {
            message += &format!(" (and {} more not known)", missing.len() - 1);
        }
        message += ". Allow notKnown to be answered from what is held";
        Self { kind: ErrorKind::NotKnown, message, missing }
    }

    /// For [`ErrorKind::NotKnown`], the accounts that the answer needed.
    pub fn missing(&self) -> &[Missing] {
        &self.missing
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
