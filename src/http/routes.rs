//! Every route and who may call it, in one table.

use std::time::Instant;

use axum::{
    http::{HeaderValue, Method, StatusCode, header},
    response::{IntoResponse, Response},
};

use super::{
    Api, Reply, Request,
    access::{Grants, Scope},
    admin, check,
    error::ApiError,
    explain, history, labels, listings, metrics, mutes, openapi, page, status,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Handler {
    Check,
    Blocked,
    Muted,
    Mute,
    Unmute,
    Explain,
    Relationships,
    Labels,
    Blocks,
    Counts,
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
    handler: Handler,
}

const fn route(method: Method, path: &'static str, needs: Needs, handler: Handler) -> Route {
    Route { method, path, needs, handler }
}

/// Searched in order, so the busiest come first.
#[rustfmt::skip]
pub static ROUTES: &[Route] = &[
    route(Method::POST, "/v1/check", Needs::OneOf(&[Scope::Check]), Handler::Check),
    route(Method::GET, "/v1/blocked", Needs::OneOf(&[Scope::Check]), Handler::Blocked),
    route(Method::GET, "/v1/muted", Needs::OneOf(&[Scope::Mutes]), Handler::Muted),
    route(Method::PUT, "/v1/mutes", Needs::OneOf(&[Scope::Write]), Handler::Mute),
    route(Method::DELETE, "/v1/mutes", Needs::OneOf(&[Scope::Write]), Handler::Unmute),
    route(Method::GET, "/v1/explain", Needs::OneOf(&[Scope::Check]), Handler::Explain),
    route(Method::GET, "/xrpc/app.bsky.graph.getRelationships", Needs::OneOf(&[Scope::Check]), Handler::Relationships),
    route(Method::GET, "/xrpc/com.atproto.label.queryLabels", Needs::OneOf(&[Scope::Check]), Handler::Labels),
    route(Method::GET, "/v1/blocks", Needs::OneOf(&[Scope::Check, Scope::Investigate]), Handler::Blocks),
    route(Method::GET, "/v1/counts", Needs::OneOf(&[Scope::Check, Scope::Investigate]), Handler::Counts),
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
];

pub async fn respond(api: &Api, request: Request) -> Response {
    let method = if request.method() == Method::HEAD { &Method::GET } else { request.method() };
    let path = request.uri().path();
    let Some(index) = ROUTES.iter().position(|route| route.path == path && route.method == method)
    else {
        return not_found(path);
    };
    let (route, began) = (&ROUTES[index], Instant::now());
    let response = call(api, route, request).await.unwrap_or_else(IntoResponse::into_response);
    let was_unavailable =
        response.status() == StatusCode::SERVICE_UNAVAILABLE && route.handler != Handler::Ready;
    api.latencies.record(index, began.elapsed(), was_unavailable);
    response
}

async fn call(api: &Api, route: &Route, request: Request) -> Reply {
    let grants = match route.needs {
        Needs::Nothing => Grants::NONE,
        _ => api.access.grants(request.headers())?,
    };
    if let Needs::OneOf(scopes) = route.needs
        && !scopes.iter().any(|&scope| grants.allows(scope))
    {
        grants.require(scopes[0])?;
    }
    // The rarer handlers are boxed, to keep the state that every request carries small.
    match route.handler {
        Handler::Check => check::check(api, request, grants).await,
        Handler::Blocked => check::blocked(api, &request).await,
        Handler::Muted => check::muted(api, &request).await,
        Handler::Mute => Box::pin(mutes::mute(api, &request)).await,
        Handler::Unmute => Box::pin(mutes::unmute(api, &request)).await,
        Handler::Explain => Box::pin(explain::explain(api, &request, grants)).await,
        Handler::Relationships => Box::pin(explain::relationships(api, &request)).await,
        Handler::Labels => Box::pin(labels::query_labels(api, &request)).await,
        Handler::Blocks => Box::pin(listings::blocks(api, &request, grants)).await,
        Handler::Counts => Box::pin(listings::counts(api, &request)).await,
        Handler::History => Box::pin(history::changes(api, &request)).await,
        Handler::Summary => Box::pin(history::summary(api, &request)).await,
        Handler::Page => page::page(),
        Handler::OpenApi => openapi::document(api),
        Handler::Status => status::status(api),
        Handler::Metrics => metrics::metrics(api),
        Handler::Health => status::health(),
        Handler::Ready => status::ready(api),
        Handler::Rebuild => Box::pin(admin::rebuild(api)).await,
        Handler::Events => Box::pin(admin::events(api, request)).await,
        Handler::Notes => Box::pin(admin::notes(api)).await,
        Handler::Settle => Box::pin(admin::settle(api, request)).await,
        Handler::Export => admin::export(api, grants),
    }
}

fn not_found(path: &str) -> Response {
    let methods: Vec<_> = ROUTES
        .iter()
        .filter(|route| route.path == path)
        .map(|route| route.method.as_str())
        .collect();
    let allowed = methods.join(", ");
    match HeaderValue::from_str(&allowed) {
        Ok(header) if !methods.is_empty() => {
            let error = ApiError::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "MethodNotAllowed",
                format!("use {allowed}"),
            );
            ([(header::ALLOW, header)], error).into_response()
        }
        _ => ApiError::new(StatusCode::NOT_FOUND, "NotFound", "no such route; see /openapi.json")
            .into_response(),
    }
}
