//! From a request to its handler.

use std::time::Instant;

use axum::{
    http::{HeaderValue, Method, StatusCode, header},
    response::{IntoResponse, Response},
};

use super::{
    Api, Reply, Request,
    access::Grants,
    admin, check,
    error::ApiError,
    explain, feed, history, labels, listings, lists, metrics, mutes, openapi, page,
    request::refuse_near_misses,
    routes::{Handler, Needs, ROUTES, Route},
    status,
};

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
    refuse_near_misses(request.uri(), route.handler.parameters())?;
    // The rarer handlers are boxed, to keep the state that every request carries small.
    match route.handler {
        Handler::Check => check::check(api, request, grants).await,
        Handler::Feed => Box::pin(feed::feed(api, request, grants)).await,
        Handler::Blocked => check::blocked(api, &request).await,
        Handler::Muted => check::muted(api, &request).await,
        Handler::Mute => Box::pin(mutes::mute(api, &request)).await,
        Handler::Unmute => Box::pin(mutes::unmute(api, &request)).await,
        Handler::Explain => Box::pin(explain::explain(api, &request, grants)).await,
        Handler::Relationships => Box::pin(explain::relationships(api, &request)).await,
        Handler::Labels => Box::pin(labels::query_labels(api, &request)).await,
        Handler::Blocks => Box::pin(listings::blocks(api, &request, grants)).await,
        Handler::Counts => Box::pin(listings::counts(api, &request)).await,
        Handler::Mutes => Box::pin(mutes::mutes(api, &request)).await,
        Handler::Lists => Box::pin(lists::lists(api, &request, grants)).await,
        Handler::Members => Box::pin(lists::members(api, &request)).await,
        Handler::Subscribers => Box::pin(lists::subscribers(api, &request)).await,
        Handler::Resolve => Box::pin(lists::resolve(api, &request)).await,
        Handler::CloseSegment => Box::pin(history::close_segment(api, grants)).await,
        Handler::Segment => Box::pin(history::segment(api, &request, grants)).await,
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
