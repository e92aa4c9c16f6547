//! The life of an account's repository, as far as we can vouch for our copy of it.
//!
//! ```text
//!                 a resync, a doubt or a return
//!      Nothing ----------------------------------> Replacements
//!        |   ^ <---------------------------------   |       ^
//!        |            the replacements are in       |       | a sign of life
//!        | deleted                  the host refuses v       |
//!        +------------------------------------------> Return -+
//! ```

/// What our copy of a repository waits for. Until that comes, what we hold stays in force.
#[derive(Clone, Copy, Debug, Default, PartialEq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Awaiting {
    #[default]
    #[strum(serialize = "")]
    Nothing,
    /// The records that replace it.
    Replacements,
    /// A sign of life from an account whose repository cannot be had now.
    Return,
}

/// What moves an account from one state to the next.
#[derive(Clone, Copy, Debug)]
pub enum Turn {
    /// A resync has begun, or a fetch is wanted.
    Replacing,
    /// The whole repository is in.
    Replaced,
    /// Its host would not serve it, and nothing else is pending.
    Refused,
    /// It was deleted, and we may have kept records that the deletion took.
    DeletedInDoubt,
}

impl Awaiting {
    pub fn after(self, turn: Turn) -> Self {
        match (self, turn) {
            (_, Turn::Replacing) | (Self::Replacements, Turn::DeletedInDoubt) => Self::Replacements,
            (_, Turn::Replaced) => Self::Nothing,
            (_, Turn::Refused | Turn::DeletedInDoubt) => Self::Return,
        }
    }
}
