//! Every route and who may call it, in one table.

use axum::http::Method;

use super::access::Scope;

#[derive(Clone, Copy, PartialEq)]
pub enum Handler {
    Check,
    Feed,
    Blocked,
    Muted,
    Mute,
    Unmute,
    Mutes,
    Explain,
    Relationships,
    Labels,
    Blocks,
    Counts,
    Lists,
    Members,
    Subscribers,
    Resolve,
    History,
    Summary,
    Page,
    OpenApi,
    Status,
    Metrics,
    Health,
    Ready,
    Rebuild,
    Events,
    Notes,
    Settle,
    Export,
    CloseSegment,
    Segment,
}

impl Handler {
    /// The names that it reads from the query.
    #[inline]
    pub fn parameters(self) -> &'static [&'static str] {
        match self {
            Self::Blocked | Self::Muted => &["subject", "by", "minPosition"],
            Self::Mute => &["actor", "subject", "onlyReposts", "onlyQuoteposts"],
            Self::Unmute => &["actor", "subject"],
            Self::Mutes => &["actor", "limit", "cursor"],
            Self::Explain => &["actor", "other"],
            Self::Relationships => &["actor", "others"],
            Self::Labels => &["uriPatterns", "sources", "limit", "cursor"],
            Self::Blocks => &["actor", "subject", "limit", "cursor"],
            Self::Counts => &["did"],
            Self::Lists => &["member", "subscriber", "owner", "q", "list", "limit", "cursor"],
            Self::Members | Self::Subscribers => &["list", "limit", "cursor"],
            Self::Resolve => &["handle"],
            Self::History => &[
                "actor", "subject", "list", "kind", "action", "from", "to", "limit", "cursor",
                "wait",
            ],
            Self::Summary => {
                &["actor", "subject", "list", "kind", "action", "from", "to", "bucket", "top"]
            }
            Self::Events => &["differences"],
            Self::Segment => &["segment"],
            _ => &[],
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    /// Says nothing about the graph or the deployment.
    Nothing,
    AnyToken,
    OneOf(&'static [Scope]),
}

pub struct Route {
    pub method: Method,
    pub path: &'static str,
    pub needs: Needs,
    pub handler: Handler,
}

const fn route(method: Method, path: &'static str, needs: Needs, handler: Handler) -> Route {
    Route { method, path, needs, handler }
}

/// Searched in order, so the busiest come first.
#[rustfmt::skip]
pub static ROUTES: &[Route] = &[
    route(Method::POST, "/v1/check", Needs::OneOf(&[Scope::Check]), Handler::Check),
    route(Method::GET, "/v1/blocked", Needs::OneOf(&[Scope::Check]), Handler::Blocked),
    route(Method::POST, "/v1/feed", Needs::OneOf(&[Scope::Check]), Handler::Feed),
    route(Method::GET, "/v1/muted", Needs::OneOf(&[Scope::Mutes]), Handler::Muted),
    route(Method::PUT, "/v1/mutes", Needs::OneOf(&[Scope::Write]), Handler::Mute),
    route(Method::DELETE, "/v1/mutes", Needs::OneOf(&[Scope::Write]), Handler::Unmute),
    route(Method::GET, "/v1/explain", Needs::OneOf(&[Scope::Check, Scope::Investigate]), Handler::Explain),
    route(Method::GET, "/xrpc/app.bsky.graph.getRelationships", Needs::OneOf(&[Scope::Check]), Handler::Relationships),
    route(Method::GET, "/xrpc/com.atproto.label.queryLabels", Needs::OneOf(&[Scope::Check]), Handler::Labels),
    route(Method::GET, "/v1/blocks", Needs::OneOf(&[Scope::Check, Scope::Investigate]), Handler::Blocks),
    route(Method::GET, "/v1/counts", Needs::OneOf(&[Scope::Check, Scope::Investigate]), Handler::Counts),
    route(Method::GET, "/v1/mutes", Needs::OneOf(&[Scope::Mutes]), Handler::Mutes),
    route(Method::GET, "/v1/lists", Needs::OneOf(&[Scope::Check, Scope::Investigate]), Handler::Lists),
    route(Method::GET, "/v1/lists/members", Needs::OneOf(&[Scope::Check, Scope::Investigate]), Handler::Members),
    route(Method::GET, "/v1/lists/subscribers", Needs::OneOf(&[Scope::Investigate]), Handler::Subscribers),
    route(Method::GET, "/v1/resolve", Needs::OneOf(&[Scope::Check, Scope::Investigate]), Handler::Resolve),
    route(Method::GET, "/v1/history", Needs::OneOf(&[Scope::Investigate]), Handler::History),
    route(Method::GET, "/v1/history/summary", Needs::OneOf(&[Scope::Investigate]), Handler::Summary),
    route(Method::GET, "/", Needs::Nothing, Handler::Page),
    route(Method::GET, "/openapi.json", Needs::Nothing, Handler::OpenApi),
    route(Method::GET, "/v1/status", Needs::AnyToken, Handler::Status),
    route(Method::GET, "/metrics", Needs::AnyToken, Handler::Metrics),
    route(Method::GET, "/healthz", Needs::Nothing, Handler::Health),
    route(Method::GET, "/readyz", Needs::Nothing, Handler::Ready),
    route(Method::POST, "/v1/admin/rebuild", Needs::OneOf(&[Scope::Admin]), Handler::Rebuild),
    route(Method::POST, "/v1/admin/events", Needs::OneOf(&[Scope::Admin]), Handler::Events),
    route(Method::GET, "/v1/admin/notes", Needs::OneOf(&[Scope::Admin]), Handler::Notes),
    route(Method::POST, "/v1/admin/settle", Needs::OneOf(&[Scope::Admin]), Handler::Settle),
    route(Method::GET, "/v1/admin/export", Needs::OneOf(&[Scope::Admin]), Handler::Export),
    route(Method::POST, "/v1/admin/history", Needs::OneOf(&[Scope::Admin]), Handler::CloseSegment),
    route(Method::GET, "/v1/admin/history", Needs::OneOf(&[Scope::Admin]), Handler::Segment),
];
