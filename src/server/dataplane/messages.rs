//! The fields that we use of the two calls that we read, numbered as in the AppView's `bsky.proto`.

use bytes::Bytes;
use prost::Message;

#[derive(Message)]
pub struct BlockExistenceRequest {
    #[prost(message, repeated, tag = 1)]
    pub pairs: Vec<Pair>,
}

/// Bytes, which share the request's memory where strings would each be copied.
#[derive(Message)]
pub struct Pair {
    #[prost(bytes = "bytes", tag = 1)]
    pub a: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    pub b: Bytes,
}

#[derive(Message)]
pub struct BlockExistenceReply {
    #[prost(bool, repeated, tag = 1)]
    pub exists: Vec<bool>,
    #[prost(message, repeated, tag = 2)]
    pub blocks: Vec<Blocks>,
}

/// Each is a block's URI or a list's, or empty.
#[derive(Clone, Message)]
pub struct Blocks {
    #[prost(string, tag = 1)]
    pub blocked_by: String,
    #[prost(string, tag = 2)]
    pub blocking: String,
    #[prost(string, tag = 3)]
    pub blocked_by_list: String,
    #[prost(string, tag = 4)]
    pub blocking_by_list: String,
}

#[derive(Clone, Message)]
pub struct RelationshipsRequest {
    #[prost(string, tag = 1)]
    pub actor: String,
    #[prost(string, repeated, tag = 2)]
    pub targets: Vec<String>,
}

/// Each relationship stays encoded, so that follows and any later fields pass as they are.
#[derive(Message)]
pub struct RelationshipsReply {
    #[prost(bytes = "vec", repeated, tag = 1)]
    pub relationships: Vec<Vec<u8>>,
}

/// Our part of a relationship. The last value of a field wins, so appended to upstream's, those that
/// are `Some` replace it, even with an empty one.
#[derive(Message)]
pub struct Relationship {
    #[prost(bool, optional, tag = 1)]
    pub muted: Option<bool>,
    #[prost(string, optional, tag = 2)]
    pub muted_by_list: Option<String>,
    #[prost(string, optional, tag = 3)]
    pub blocked_by: Option<String>,
    #[prost(string, optional, tag = 4)]
    pub blocking: Option<String>,
    #[prost(string, optional, tag = 5)]
    pub blocked_by_list: Option<String>,
    #[prost(string, optional, tag = 6)]
    pub blocking_by_list: Option<String>,
    #[prost(string, optional, tag = 7)]
    pub following: Option<String>,
    #[prost(string, optional, tag = 8)]
    pub followed_by: Option<String>,
    #[prost(bool, optional, tag = 9)]
    pub muted_only_reposts: Option<bool>,
    #[prost(bool, optional, tag = 10)]
    pub muted_only_quoteposts: Option<bool>,
}
