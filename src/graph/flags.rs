//! The answer for one pair of accounts, from the actor's side.

use super::{EdgeKind, MuteScope};

bitflags::bitflags! {
    /// How two accounts are related, from the side of the first: the viewer.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub struct Flags: u8 {
        /// The viewer blocks the other account.
        const BLOCKING = 1;
        /// The other account blocks the viewer.
        const BLOCKED_BY = 1 << 1;
        /// The viewer blocks by a list that the other account is on.
        const BLOCKING_BY_LIST = 1 << 2;
        /// The other account blocks by a list that the viewer is on.
        const BLOCKED_BY_LIST = 1 << 3;
        /// The viewer mutes the other account.
        const MUTED = 1 << 4;
        /// The viewer mutes a list that the other account is on.
        const MUTED_BY_LIST = 1 << 5;
        /// The viewer mutes only the other account's reposts.
        const MUTED_REPOSTS = 1 << 6;
        /// The viewer mutes only the other account's quote posts.
        const MUTED_QUOTEPOSTS = 1 << 7;
    }
}

/// In the order of the bits.
const NAMES: [&str; 8] = [
    "blocking",
    "blockedBy",
    "blockingByList",
    "blockedByList",
    "muted",
    "mutedByList",
    "mutedReposts",
    "mutedQuoteposts",
];

impl Flags {
    /// No relation.
    pub const NONE: Self = Self::empty();
    /// A block either way, direct or by a list.
    pub const BLOCKS: Self = Self::from_bits_retain(0b0000_1111);
    /// A full mute, direct or by a list.
    pub const MUTES: Self = Self::from_bits_retain(0b0011_0000);
    /// A mute of only reposts or quote posts.
    pub const SCOPED_MUTES: Self = Self::from_bits_retain(0b1100_0000);
    pub(crate) const BY_LIST: Self = Self::from_bits_retain(0b0010_1100);
    /// Every relation.
    pub const ALL: Self = Self::all();

    /// The set flags, as the HTTP API spells them.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        self.iter().map(|flag| NAMES[flag.bits().trailing_zeros() as usize])
    }

    /// The flag that the HTTP API spells so.
    pub fn named(name: &str) -> Option<Self> {
        NAMES.iter().position(|known| *known == name).map(|bit| Self::from_bits_retain(1 << bit))
    }

    /// What one direct mute with this scope means.
    pub(crate) fn of_mute(scope: MuteScope) -> Self {
        match scope {
            MuteScope::FULL => Self::MUTED,
            _ => Self::from_bits_retain(scope.bits() << 6),
        }
    }

    /// A full mute, direct or by list, overrides the scoped ones.
    pub(crate) fn without_overridden(self) -> Self {
        if self.intersects(Self::MUTES) { self - Self::SCOPED_MUTES } else { self }
    }

    /// The kind of edge that a flag starts with, and who makes it against whom.
    pub(crate) fn way<T>(self, (actor, other): (T, T)) -> (EdgeKind, T, T) {
        match self {
            Self::BLOCKING => (EdgeKind::Block, actor, other),
            Self::BLOCKED_BY => (EdgeKind::Block, other, actor),
            Self::BLOCKING_BY_LIST => (EdgeKind::ListBlock, actor, other),
            Self::BLOCKED_BY_LIST => (EdgeKind::ListBlock, other, actor),
            Self::MUTED_BY_LIST => (EdgeKind::ListMute, actor, other),
            _ => (EdgeKind::Mute, actor, other),
        }
    }
}
