//! The shapes of the replies that the hot routes write by hand.
#![expect(dead_code, reason = "most are only described, for the OpenAPI document")]

use serde::Deserialize;
use utoipa::ToSchema;

use crate::graph::Flags;

#[derive(ToSchema)]
pub struct Blocked {
    blocked: bool,
    /// The accounts that were needed and are not known.
    #[schema(inline, rename = "notKnown")]
    not_known: Option<Vec<crate::Missing>>,
}

#[derive(ToSchema)]
pub struct Muted {
    muted: bool,
    /// The accounts that were needed and are not known.
    #[schema(inline, rename = "notKnown")]
    not_known: Option<Vec<crate::Missing>>,
}

#[derive(Deserialize, ToSchema)]
pub struct CheckReply {
    /// The answer is at least as fresh as this entry of the change log.
    position: u64,
    #[schema(inline)]
    pub matches: Vec<Match>,
    /// The accounts that were needed and are not known.
    #[serde(rename = "notKnown")]
    #[schema(inline)]
    pub not_known: Option<Vec<crate::Missing>>,
    /// Why the answer may be incomplete.
    caveats: Option<Vec<String>>,
}

/// Flags are from the actor's side, and absent when false.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Match {
    pub index: usize,
    did: Option<String>,
    /// `InvalidDid`, or `NotKnown` if we hold no block and one of the accounts is not known.
    pub error: Option<String>,
    blocking: Option<bool>,
    blocked_by: Option<bool>,
    blocking_by_list: Option<bool>,
    blocked_by_list: Option<bool>,
    muted: Option<bool>,
    muted_by_list: Option<bool>,
    muted_reposts: Option<bool>,
    muted_quoteposts: Option<bool>,
    /// Those of the request's `lists` that hold the item's account.
    on_lists: Option<Vec<String>>,
    /// For each flag, the block's URI or the list's.
    records: Option<std::collections::BTreeMap<String, String>>,
    /// In force on the item's account and, for a URI, its record.
    #[schema(value_type = Option<Vec<Object>>)]
    labels: Option<serde_json::Value>,
}

impl Match {
    pub fn flags(&self) -> Flags {
        let all = [
            (self.blocking, Flags::BLOCKING),
            (self.blocked_by, Flags::BLOCKED_BY),
            (self.blocking_by_list, Flags::BLOCKING_BY_LIST),
            (self.blocked_by_list, Flags::BLOCKED_BY_LIST),
            (self.muted, Flags::MUTED),
            (self.muted_by_list, Flags::MUTED_BY_LIST),
            (self.muted_reposts, Flags::MUTED_REPOSTS),
            (self.muted_quoteposts, Flags::MUTED_QUOTEPOSTS),
        ];
        all.into_iter().filter(|(is_set, _)| *is_set == Some(true)).map(|(_, flag)| flag).collect()
    }
}

#[derive(ToSchema)]
pub struct FeedReply {
    position: u64,
    #[schema(inline)]
    hidden: Vec<Hidden>,
    /// The accounts that were needed and are not known.
    #[schema(inline, rename = "notKnown")]
    not_known: Option<Vec<crate::Missing>>,
    caveats: Option<Vec<String>>,
}

#[derive(ToSchema)]
struct Hidden {
    index: usize,
    /// `authorBlocked`, `authorMuted`, `quotepostsMuted`, `reposterBlocked`, `reposterMuted`,
    /// `repostsMuted`, `parentBlocked`, `grandparentBlocked`, `authorListed`, `reposterListed`,
    /// `notKnown` or `invalid`.
    reasons: Vec<String>,
    /// For each reason, the block's URI or the list's.
    records: Option<std::collections::BTreeMap<String, String>>,
}
