//! Edges, and the index rows that tie each to the records behind it.

use std::sync::Arc;

use super::{Account, Body, Collection, Record, Scope, Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum EdgeKind {
    /// Account to account.
    Block,
    /// Account to account.
    Mute,
    /// List to account.
    Member,
    /// List to account, by someone other than the list's owner. Void; kept to be explained.
    Stray,
    /// Subscriber to list.
    ListBlock,
    /// Subscriber to list.
    ListMute,
    /// Owner to moderation list.
    ModList,
}

impl EdgeKind {
    pub const ALL: [Self; 7] = [
        Self::Block,
        Self::Mute,
        Self::Member,
        Self::Stray,
        Self::ListBlock,
        Self::ListMute,
        Self::ModList,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Block => "block",
            Self::Mute => "mute",
            Self::Member => "member",
            Self::Stray => "stray",
            Self::ListBlock => "listblock",
            Self::ListMute => "listmute",
            Self::ModList => "modlist",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    /// Edges that end at a list are few enough to hold exactly; the rest go in a filter.
    pub fn ends_at_list(self) -> bool {
        matches!(self, Self::ListBlock | Self::ListMute | Self::ModList)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Edge {
    pub kind: EdgeKind,
    pub source: Arc<str>,
    pub target: Arc<str>,
}

impl Edge {
    pub fn new(kind: EdgeKind, source: impl Into<Arc<str>>, target: impl Into<Arc<str>>) -> Self {
        Self { kind, source: source.into(), target: target.into() }
    }

    pub fn borrowed(&self) -> EdgeRef<'_> {
        EdgeRef { kind: self.kind, source: self.source.as_bytes(), target: self.target.as_bytes() }
    }
}

/// An edge as a scan meets it, without allocation.
#[derive(Clone, Copy)]
pub struct EdgeRef<'a> {
    pub kind: EdgeKind,
    pub source: &'a [u8],
    pub target: &'a [u8],
}

/// One record's claim to an edge. The edge holds while any of its links does.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Link {
    pub edge: Edge,
    /// The record's key. Empty for a direct mute, and the record's whole URI for a stray item.
    pub rkey: Arc<str>,
    pub scope: Scope,
}

impl Link {
    /// The URI of the record behind this link. A direct mute has none.
    pub fn uri(&self) -> Option<String> {
        let Edge { kind, source, .. } = &self.edge;
        let (author, collection) = match kind {
            _ if self.rkey.is_empty() => return None,
            EdgeKind::Stray => return Some(self.rkey.to_string()),
            EdgeKind::Member => (source.split('/').nth(2)?, Collection::ListItem),
            EdgeKind::Block => (&**source, Collection::Block),
            EdgeKind::Mute | EdgeKind::ListMute => (&**source, Collection::Mute),
            EdgeKind::ListBlock => (&**source, Collection::ListBlock),
            EdgeKind::ModList => (&**source, Collection::List),
        };
        Some(format!("at://{author}/{}/{}", collection.nsid(), self.rkey))
    }
}

/// Whether subscribing to a list blocks or mutes its members, and if not, why.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ListState {
    InForce,
    Unknown,
    Deleted,
    NotModList,
    OwnerInactive(Status),
    /// An authoritative labeler has taken down the list or its owner.
    TakenDown,
}

impl ListState {
    pub fn of(list: Option<&Record>, owner: &Account) -> Self {
        match list.map(|record| &record.body) {
            _ if owner.status != Status::Active => Self::OwnerInactive(owner.status),
            None => Self::Unknown,
            Some(None) => Self::Deleted,
            Some(Some(Body::List { modlist: true })) => Self::InForce,
            Some(Some(_)) => Self::NotModList,
        }
    }

    /// Why the list is void, if it is.
    pub fn reason(self) -> Option<&'static str> {
        Some(match self {
            Self::InForce | Self::OwnerInactive(Status::Active) => return None,
            Self::Unknown => "the list's record is not known: it was removed, or never loaded",
            Self::Deleted => "the list was deleted",
            Self::TakenDown => "an authoritative labeler took down the list or its owner",
            Self::NotModList => "the list is not a moderation list",
            Self::OwnerInactive(Status::Deactivated) => "the list's owner is deactivated",
            Self::OwnerInactive(Status::Suspended) => "the list's owner is suspended",
            Self::OwnerInactive(Status::Takendown) => "the list's owner was taken down",
            Self::OwnerInactive(Status::Deleted) => "the list's owner deleted their account",
        })
    }
}
