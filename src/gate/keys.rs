//! From edges to filter keys. Each DID or list URI is hashed once; a key mixes two such hashes.
//! Snapshots hold these keys, so any change here needs a new snapshot version.

use crate::{
    filter::{
        self,
        members::{self, OF_MEMBER},
        ribbon::TWIN,
    },
    graph::{EdgeKind, EdgeRef},
};

/// The hash of a DID or a list URI.
pub type NameHash = u64;

#[derive(Clone, Copy)]
pub struct Hasher {
    pub seed: u64,
}

#[derive(Clone, Copy)]
#[repr(u64)]
pub enum KeyKind {
    Block = 0x2d35_8dcc_aa6c_78a5,
    Mute = 0x8bb8_4b93_962e_acc9,
    Member = 0x4b33_a62e_d433_d4a3,
    Labelled = 0xa076_1d64_78bd_642f,
}

impl KeyKind {
    /// The two directions between two accounts are twins, so that one probe serves both.
    #[inline]
    pub fn key(self, source: NameHash, target: NameHash) -> u64 {
        let of_pair = filter::mix(source.min(target) ^ self as u64, source.max(target));
        of_pair & !(TWIN | OF_MEMBER) | (u64::from(source > target) * TWIN)
    }

    pub fn of(kind: EdgeKind) -> Option<Self> {
        match kind {
            EdgeKind::Block => Some(Self::Block),
            EdgeKind::Mute => Some(Self::Mute),
            EdgeKind::Member => Some(Self::Member),
            EdgeKind::Stray | EdgeKind::ListBlock | EdgeKind::ListMute | EdgeKind::ModList => None,
        }
    }
}

impl Hasher {
    #[inline]
    pub fn node(self, name: impl AsRef<[u8]>) -> NameHash {
        let name = name.as_ref();
        // Nearly every DID has this length, and a known length lets the hash unroll.
        match <&[u8; 32]>::try_from(name) {
            Ok(name) => filter::hash(name, self.seed),
            Err(_) => filter::hash(name, self.seed),
        }
    }

    pub fn labelled(self, subject: &str) -> u64 {
        KeyKind::Labelled.key(self.node(subject), 0xe703_7ed1_a0b4_28db)
    }

    /// The key of the fact that a list, or an account that owns lists, is in good standing.
    #[inline]
    pub fn standing(self, subject: &str) -> u64 {
        KeyKind::Labelled.key(self.node(subject), 0x5899_65cc_7537_4cc3)
    }

    /// A membership has a second key, for the filter of members.
    pub fn add_keys(self, edge: EdgeRef, keys: &mut Vec<u64>) {
        let (source, target) = (self.node(edge.source), self.node(edge.target));
        keys.extend(KeyKind::of(edge.kind).map(|kind| kind.key(source, target)));
        keys.extend((edge.kind == EdgeKind::Member).then(|| members::key(source, target)));
    }
}

/// The keys for the main filters, and those for the filter of members.
pub fn sort_out(keys: &[u64]) -> (Vec<u64>, Vec<u64>) {
    keys.iter().partition(|&key| key & OF_MEMBER == 0)
}
