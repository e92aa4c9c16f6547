//! What the embedded store says when it cannot go on.

use std::{fmt::Display, io};

use crate::store::StoreError;

/// A write failed. What was acknowledged is in the log.
pub fn failed(error: impl Display) -> StoreError {
    StoreError::Unusable(format!(
        "the embedded store failed: {error}; check the disk, then restart"
    ))
}

/// Something that was stored is gone, so a "not blocked" from here could be wrong.
pub fn damaged(what: impl Display) -> StoreError {
    StoreError::Damaged(format!(
        "the embedded store is damaged: {what}. Restore the data directory from a copy; or move \
         it away, import an export and run a backfill"
    ))
}

/// A read failed. Only a file that is missing, short or garbled is damage: a lack of descriptors or
/// of memory passes.
pub fn unread(what: impl Display, error: &io::Error) -> StoreError {
    use io::ErrorKind::{InvalidData, IsADirectory, NotADirectory, NotFound, UnexpectedEof};
    match error.kind() {
        kind if error.raw_os_error().is_none()
            || matches!(
                kind,
                NotFound | UnexpectedEof | InvalidData | IsADirectory | NotADirectory
            ) =>
        {
            damaged(format_args!("{what}: {error}"))
        }
        _ => StoreError::Unavailable(format!("the embedded store failed for now: {what}: {error}")),
    }
}

pub fn in_use() -> StoreError {
    StoreError::Unusable(
        "the data directory is in use by another blocksieve; stop it, or go through it with --server"
            .into(),
    )
}

#[cfg(test)]
mod tests {
    use rustix::io::Errno;

    use super::*;

    #[test]
    fn only_a_loss_is_damage() {
        let is_damage =
            |error: io::Error| matches!(unread("a table", &error), StoreError::Damaged(_));
        for passing in
            [Errno::MFILE, Errno::NFILE, Errno::NOMEM, Errno::INTR, Errno::IO, Errno::ACCESS]
        {
            assert!(!is_damage(passing.into()), "{passing}");
        }
        assert!(is_damage(Errno::NOENT.into()) && is_damage(io::ErrorKind::UnexpectedEof.into()));
    }
}
