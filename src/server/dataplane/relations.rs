//! Our answer in the data plane's terms, and its answer in ours.

use prost::Message;

use super::messages::{BlockExistenceReply, Blocks, Relationship, RelationshipsReply};
use crate::{
    graph::Flags,
    lookup::{Answer, Pair},
};

pub struct Relations<'a> {
    pub pairs: &'a [Pair<'a>],
    pub answer: Answer,
    /// Has no mutes unless a source of them all is current.
    pub asked: Flags,
}

impl Relations<'_> {
    fn flags(&self, at: usize) -> Flags {
        let matches = &self.answer.matches;
        matches
            .binary_search_by_key(&at, |found| found.0)
            .map_or(Flags::NONE, |found| matches[found].1)
    }

    fn uri(&self, at: usize, flag: Flags) -> String {
        self.answer.uri(self.pairs, at, flag).unwrap_or_default()
    }

    pub fn block_existence(&self) -> BlockExistenceReply {
        let mut reply = BlockExistenceReply {
            exists: vec![false; self.pairs.len()],
            blocks: vec![Blocks::default(); self.pairs.len()],
        };
        for &(at, _) in &self.answer.matches {
            reply.exists[at] = true;
            reply.blocks[at] = Blocks {
                blocked_by: self.uri(at, Flags::BLOCKED_BY),
                blocking: self.uri(at, Flags::BLOCKING),
                blocked_by_list: self.uri(at, Flags::BLOCKED_BY_LIST),
                blocking_by_list: self.uri(at, Flags::BLOCKING_BY_LIST),
            };
        }
        reply
    }

    pub fn relationship(&self, at: usize) -> Relationship {
        let uri = |flag| self.asked.contains(flag).then(|| self.uri(at, flag));
        // The data plane reports a scope beside a list mute too.
        let holds = |flag| self.asked.contains(flag).then(|| self.answer.found(at).contains(flag));
        Relationship {
            muted: holds(Flags::MUTED),
            muted_by_list: uri(Flags::MUTED_BY_LIST),
            blocked_by: uri(Flags::BLOCKED_BY),
            blocking: uri(Flags::BLOCKING),
            blocked_by_list: uri(Flags::BLOCKED_BY_LIST),
            blocking_by_list: uri(Flags::BLOCKING_BY_LIST),
            following: None,
            followed_by: None,
            muted_only_reposts: holds(Flags::MUTED_REPOSTS),
            muted_only_quoteposts: holds(Flags::MUTED_QUOTEPOSTS),
        }
    }

    /// The whole reply, given each pair's follows.
    pub fn relationships(&self, follows: Vec<[Option<String>; 2]>) -> RelationshipsReply {
        let whole = |(at, [following, followed_by]): (usize, [_; 2])| {
            Relationship { following, followed_by, ..self.relationship(at) }.encode_to_vec()
        };
        RelationshipsReply { relationships: follows.into_iter().enumerate().map(whole).collect() }
    }

    /// The flags that only we set for some pair, and those that only upstream does.
    pub fn differences(&self, theirs: &[Flags]) -> (Flags, Flags) {
        let both = theirs
            .iter()
            .enumerate()
            .map(|(at, &theirs)| (self.flags(at), theirs.without_overridden() & self.asked));
        both.fold(Default::default(), |(only_ours, only_theirs), (ours, theirs)| {
            (only_ours | (ours - theirs), only_theirs | (theirs - ours))
        })
    }
}

fn flags<const N: usize>(fields: [(Flags, bool); N]) -> Flags {
    fields.into_iter().filter_map(|(flag, is_set)| is_set.then_some(flag)).collect()
}

impl From<&Blocks> for Flags {
    fn from(blocks: &Blocks) -> Self {
        flags([
            (Self::BLOCKED_BY, !blocks.blocked_by.is_empty()),
            (Self::BLOCKING, !blocks.blocking.is_empty()),
            (Self::BLOCKED_BY_LIST, !blocks.blocked_by_list.is_empty()),
            (Self::BLOCKING_BY_LIST, !blocks.blocking_by_list.is_empty()),
        ])
    }
}

impl From<&Relationship> for Flags {
    fn from(relationship: &Relationship) -> Self {
        flags([
            (Self::MUTED, relationship.muted()),
            (Self::MUTED_BY_LIST, !relationship.muted_by_list().is_empty()),
            (Self::BLOCKED_BY, !relationship.blocked_by().is_empty()),
            (Self::BLOCKING, !relationship.blocking().is_empty()),
            (Self::BLOCKED_BY_LIST, !relationship.blocked_by_list().is_empty()),
            (Self::BLOCKING_BY_LIST, !relationship.blocking_by_list().is_empty()),
            (Self::MUTED_REPOSTS, relationship.muted_only_reposts()),
            (Self::MUTED_QUOTEPOSTS, relationship.muted_only_quoteposts()),
        ])
    }
}
