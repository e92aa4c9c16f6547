//! Records: the unit of storage. One pair of accounts may have several, and an edit may move one
//! to another pair.

use std::{str::FromStr, sync::Arc};

use super::{Did, Edge, EdgeKind, Epoch, Link, ListUri, Micros, Rev, Rkey, SyntaxError};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Collection {
    Block,
    List,
    ListItem,
    ListBlock,
    /// Our convention for private streams; the public network carries no mutes.
    Mute,
    /// Mutes from the API, bsync or CSV. They are in no repository, and are named by subject.
    DirectMute,
}

impl Collection {
    /// The collections of public repositories. Deletion and resync concern only these.
    pub const PUBLIC: [Self; 4] = [Self::Block, Self::List, Self::ListItem, Self::ListBlock];
    /// The collections asked of a stream.
    pub const STREAMED: [Self; 5] =
        [Self::Block, Self::List, Self::ListItem, Self::ListBlock, Self::Mute];

    pub fn nsid(self) -> &'static str {
        match self {
            Self::Block => "app.bsky.graph.block",
            Self::List => "app.bsky.graph.list",
            Self::ListItem => "app.bsky.graph.listitem",
            Self::ListBlock => "app.bsky.graph.listblock",
            Self::Mute => "app.bsky.graph.mute",
            Self::DirectMute => "app.bsky.graph.directmute",
        }
    }

    pub fn from_nsid(nsid: &str) -> Option<Self> {
        Self::STREAMED.into_iter().find(|collection| collection.nsid() == nsid)
    }

    /// The last part of the NSID, which is how the stores spell a collection.
    pub fn name(self) -> &'static str {
        &self.nsid()["app.bsky.graph.".len()..]
    }

    pub fn from_name(name: &str) -> Option<Self> {
        let mut all = Self::STREAMED.into_iter().chain([Self::DirectMute]);
        all.find(|collection| collection.name() == name)
    }

    pub fn is_public(self) -> bool {
        Self::PUBLIC.contains(&self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RecordKey {
    pub author: Did,
    pub collection: Collection,
    /// A record key, or for a direct mute the subject.
    pub rkey: Arc<str>,
}

impl RecordKey {
    /// Begins the key that is made for a record that was imported without one.
    pub const DERIVED: &str = "csv:";

    /// Whether no delete on a stream will ever name it.
    pub fn is_derived(&self) -> bool {
        self.rkey.starts_with(Self::DERIVED)
    }
    pub fn new(author: Did, collection: Collection, rkey: Rkey) -> Self {
        Self { author, collection, rkey: rkey.into() }
    }

    pub fn of_list(list: &ListUri) -> Self {
        Self::new(list.owner(), Collection::List, list.rkey())
    }

    pub fn of_direct_mute(actor: Did, subject: Subject) -> Self {
        Self { author: actor, collection: Collection::DirectMute, rkey: subject.into() }
    }

    pub fn uri(&self) -> String {
        format!("at://{}/{}/{}", self.author, self.collection.nsid(), self.rkey)
    }
}

/// Whom a mute names.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Subject {
    Account(Did),
    List(ListUri),
}

impl FromStr for Subject {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        text.parse()
            .map(Self::Account)
            .or_else(|_| text.parse().map(Self::List))
            .map_err(|_| SyntaxError::new(text, "a DID or a list URI"))
    }
}

impl From<Subject> for Arc<str> {
    fn from(subject: Subject) -> Self {
        match subject {
            Subject::Account(did) => did.into(),
            Subject::List(list) => list.into(),
        }
    }
}

/// How much of an account a mute covers. With either flag set the account as a whole is not muted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MuteScope {
    pub only_reposts: bool,
    pub only_quoteposts: bool,
}

impl MuteScope {
    pub const FULL: Self = Self { only_reposts: false, only_quoteposts: false };

    pub fn bits(self) -> u8 {
        u8::from(self.only_reposts) | u8::from(self.only_quoteposts) << 1
    }

    pub fn from_bits(bits: u8) -> Self {
        Self { only_reposts: bits & 1 != 0, only_quoteposts: bits & 2 != 0 }
    }
}

/// What a record says, as far as blocking goes. `createdAt` is not kept: it is whatever the author
/// wrote, and a block with a bad date is still meant.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Body {
    Block { subject: Did },
    List { modlist: bool, about: Option<Arc<About>> },
    ListItem { list: ListUri, subject: Did },
    ListBlock { list: ListUri },
    Mute { subject: Subject, scope: MuteScope },
}

/// What a list says of itself. It is a stranger's text. 0.1.0 kept none of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct About {
    pub name: String,
    pub description: String,
    pub purpose: String,
}

impl About {
    pub const MODLIST: &str = "app.bsky.graph.defs#modlist";

    /// Cuts what is far over the lexicon's limits.
    pub fn new(name: &str, description: &str, purpose: &str) -> Self {
        let cut = |text: &str, bytes| text[..text.floor_char_boundary(bytes)].to_owned();
        Self {
            name: cut(name, 256),
            description: cut(description, 3000),
            purpose: cut(purpose, 128),
        }
    }
}

impl Body {
    pub fn list(about: About) -> Self {
        Self::List { modlist: about.purpose == About::MODLIST, about: Some(about.into()) }
    }

    /// A mute. Scopes apply to accounts only, so a list's is dropped.
    pub fn mute(subject: Subject, scope: MuteScope) -> Self {
        let scope = if matches!(subject, Subject::List(_)) { MuteScope::FULL } else { scope };
        Self::Mute { subject, scope }
    }

    pub fn belongs_in(&self, collection: Collection) -> bool {
        match self {
            Self::Block { .. } => collection == Collection::Block,
            Self::List { .. } => collection == Collection::List,
            Self::ListItem { .. } => collection == Collection::ListItem,
            Self::ListBlock { .. } => collection == Collection::ListBlock,
            Self::Mute { .. } => !collection.is_public(),
        }
    }
}

/// One version of a record.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub rev: Rev,
    /// When its source saw this version. It is kept to be shown.
    pub seen: Micros,
    /// Its account's when it was stored. Zero in an event.
    pub epoch: Epoch,
    /// `None` is a tombstone, which keeps a replayed create from reviving the record.
    pub body: Option<Body>,
}

impl Record {
    pub fn new(rev: Rev, seen: Micros, body: Option<Body>) -> Self {
        Self { rev, seen, epoch: 0, body }
    }

    /// The index row that makes this record findable from the pair it concerns.
    pub fn link(&self, key: &RecordKey) -> Option<Link> {
        let author = || key.author.clone();
        let mut rkey = key.rkey.clone();
        let mut scope = MuteScope::FULL;
        let edge = match self.body.clone()? {
            Body::Block { subject } => Edge::new(EdgeKind::Block, author(), subject),
            Body::List { modlist: false, .. } => return None,
            Body::List { modlist: true, .. } => {
                Edge::new(EdgeKind::ModList, author(), ListUri::new(&key.author, &rkey))
            }
            Body::ListItem { list, subject } if *list.owner_text() == *key.author => {
                Edge::new(EdgeKind::Member, list, subject)
            }
            Body::ListItem { list, subject } => {
                rkey = key.uri().into();
                Edge::new(EdgeKind::Stray, list, subject)
            }
            Body::ListBlock { list } => Edge::new(EdgeKind::ListBlock, author(), list),
            Body::Mute { subject, scope: covered } => {
                scope = covered;
                if key.collection == Collection::DirectMute {
                    rkey = "".into();
                }
                match subject {
                    Subject::Account(did) => Edge::new(EdgeKind::Mute, author(), did),
                    Subject::List(list) => Edge::new(EdgeKind::ListMute, author(), list),
                }
            }
        };
        Some(Link { edge, rkey, scope })
    }
}
