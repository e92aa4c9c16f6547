//! The shapes of the replies that the hot routes write by hand, for the OpenAPI document.
#![expect(dead_code, reason = "these types are only described, never built")]

use utoipa::ToSchema;

#[derive(ToSchema)]
pub struct Blocked {
    blocked: bool,
}

#[derive(ToSchema)]
pub struct Muted {
    muted: bool,
}

#[derive(ToSchema)]
pub struct CheckReply {
    /// The answer is at least as fresh as this entry of the change log.
    position: u64,
    #[schema(inline)]
    matches: Vec<Match>,
    /// Why the answer may be incomplete.
    caveats: Option<Vec<String>>,
}

/// Flags are from the actor's side, and absent when false.
#[derive(ToSchema)]
#[schema(rename_all = "camelCase")]
struct Match {
    index: usize,
    did: Option<String>,
    /// `InvalidDid`, or `NotKnown` for an account that has yet to be fetched.
    error: Option<String>,
    blocking: Option<bool>,
    blocked_by: Option<bool>,
    blocking_by_list: Option<bool>,
    blocked_by_list: Option<bool>,
    muted: Option<bool>,
    muted_by_list: Option<bool>,
    muted_reposts: Option<bool>,
    muted_quoteposts: Option<bool>,
    /// For each flag, the block's URI or the list's.
    records: Option<std::collections::BTreeMap<String, String>>,
    /// In force on the item's account and, for a URI, its record.
    #[schema(value_type = Option<Vec<Object>>)]
    labels: (),
}

#[derive(ToSchema)]
pub struct FeedReply {
    position: u64,
    #[schema(inline)]
    hidden: Vec<Hidden>,
    caveats: Option<Vec<String>>,
}

#[derive(ToSchema)]
struct Hidden {
    index: usize,
    /// `authorBlocked`, `authorMuted`, `quotepostsMuted`, `reposterBlocked`, `reposterMuted`,
    /// `repostsMuted`, `parentBlocked`, `grandparentBlocked`, `notKnown` or `invalid`.
    reasons: Vec<String>,
    /// For each reason, the block's URI or the list's.
    records: Option<std::collections::BTreeMap<String, String>>,
}
