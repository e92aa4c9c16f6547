//! The answer for one pair of accounts, from the actor's side.

use std::ops::{BitAnd, BitOr, BitOrAssign};

use super::Scope;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags(u8);

impl Flags {
    pub const NONE: Self = Self(0);
    pub const BLOCKING: Self = Self(1);
    pub const BLOCKED_BY: Self = Self(1 << 1);
    pub const BLOCKING_BY_LIST: Self = Self(1 << 2);
    pub const BLOCKED_BY_LIST: Self = Self(1 << 3);
    pub const MUTED: Self = Self(1 << 4);
    pub const MUTED_BY_LIST: Self = Self(1 << 5);
    pub const MUTED_REPOSTS: Self = Self(1 << 6);
    pub const MUTED_QUOTEPOSTS: Self = Self(1 << 7);

    pub const BLOCKS: Self = Self(0b0000_1111);
    pub const MUTES: Self = Self(0b0011_0000);
    pub const SCOPED_MUTES: Self = Self(0b1100_0000);
    pub const ALL: Self = Self(u8::MAX);
    /// The ways of blocking, of being blocked, and of muting.
    pub const RELATIONS: [Self; 3] = [Self(0b0101), Self(0b1010), Self(0b1111_0000)];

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

    /// What one direct mute with this scope means.
    pub fn of_mute(scope: Scope) -> Self {
        match scope {
            Scope::FULL => Self::MUTED,
            _ => Self(scope.bits() << 6),
        }
    }

    /// A full mute, direct or by list, overrides the scoped ones.
    pub fn without_overridden(self) -> Self {
        match self.intersects(Self::MUTES) {
            true => Self(self.0 & !Self::SCOPED_MUTES.0),
            false => self,
        }
    }

    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    /// The set flags, as the API spells them.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        (0..8).filter(move |bit| self.0 >> bit & 1 == 1).map(|bit| Self::NAMES[bit])
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::NAMES.iter().position(|known| *known == name).map(|bit| Self(1 << bit))
    }
}

impl BitOr for Flags {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Flags {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl BitAnd for Flags {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}
