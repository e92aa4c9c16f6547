//! Edges, and the index rows that tie each to the records behind it.

use std::sync::Arc;

use super::{Account, Body, Collection, MuteScope, Record, RecordKey, Status};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[strum(serialize_all = "lowercase")]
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
    pub fn name(self) -> &'static str {
        self.into()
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
    pub scope: MuteScope,
}

impl Link {
    /// The account that made it. A stray item is taken for its list's owner's.
    pub fn author(&self) -> &str {
        self.edge.source.split('/').nth(2).unwrap_or(&self.edge.source)
    }

    fn collection(&self) -> Collection {
        match self.edge.kind {
            EdgeKind::Member | EdgeKind::Stray => Collection::ListItem,
            EdgeKind::Block => Collection::Block,
            EdgeKind::Mute | EdgeKind::ListMute => Collection::Mute,
            EdgeKind::ListBlock => Collection::ListBlock,
            EdgeKind::ModList => Collection::List,
        }
    }

    /// The key of the public record behind a link that is in force.
    pub fn key(&self) -> Option<RecordKey> {
        let (author, collection) = (self.author().parse().ok()?, self.collection());
        (collection.is_public() && self.edge.kind != EdgeKind::Stray).then(|| RecordKey {
            author,
            collection,
            rkey: self.rkey.clone(),
        })
    }

    /// The URI of the record behind this link. A direct mute has none.
    pub fn uri(&self) -> Option<String> {
        match self.edge.kind {
            _ if self.rkey.is_empty() => None,
            EdgeKind::Stray => Some(self.rkey.to_string()),
            _ => Some(format!("at://{}/{}/{}", self.author(), self.collection().nsid(), self.rkey)),
        }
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
    /// As far as its own record goes.
    pub fn of_record(list: Option<&Record>) -> Self {
        match list.map(|record| &record.body) {
            None => Self::Unknown,
            Some(None) => Self::Deleted,
            Some(Some(Body::List { modlist: true, .. })) => Self::InForce,
            Some(Some(_)) => Self::NotModList,
        }
    }

    /// As far as its owner goes.
    pub fn of_owner(owner: &Account) -> Self {
        if owner.status == Status::Active {
            Self::InForce
        } else {
            Self::OwnerInactive(owner.status)
        }
    }

    /// A list's state by its owner and by its record. The owner's status is named first.
    pub fn and(self, by_record: Self) -> Self {
        match (self, by_record) {
            (Self::OwnerInactive(_), _) | (_, Self::InForce) => self,
            _ => by_record,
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
