//! The router. A route is declared once, on its handler: who may call it and which parameters it
//! takes are read from that declaration.

use std::{sync::Arc, time::Instant};

use axum::{
    Router,
    extract::{Request, State},
    http::{StatusCode, request::Parts},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use prometheus_client::metrics::histogram::Histogram;
use serde_json::{Value, json};
use utoipa::openapi::path::Paths;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    Api, Call,
    access::{Grants, Scope},
    accounts, admin, check, csv, dump,
    error::ApiError,
    explain, feed, history, labels, listings, lists, metrics, mutes, names, openapi, page, status,
};

pub struct Routes {
    router: TowerToHyperService<Router>,
}

/// What stands before one route's handler.
struct Guard {
    api: Arc<Api>,
    path: String,
    /// `None` where no token is needed, and empty where any will do.
    scopes: Option<Vec<Scope>>,
    /// Each one's name, and whether it may be repeated.
    parameters: Vec<(String, bool)>,
    latency: Histogram,
}

impl Routes {
    pub fn new(api: Arc<Api>) -> Self {
        let declared = [
            routes!(check::check),
            routes!(feed::feed),
            routes!(accounts::announce),
            routes!(check::blocked),
            routes!(check::muted),
            routes!(mutes::mute),
            routes!(mutes::unmute),
            routes!(mutes::mutes),
            routes!(explain::explain),
            routes!(explain::relationships),
            routes!(labels::query_labels),
            routes!(listings::blocks),
            routes!(listings::counts),
            routes!(lists::lists),
            routes!(lists::members),
            routes!(lists::subscribers),
            routes!(names::resolve),
            routes!(names::names),
            routes!(history::changes),
            routes!(history::summary),
            routes!(history::close_segment),
            routes!(history::segment),
            routes!(dump::dump),
            routes!(page::page),
            routes!(csv::csv),
            routes!(openapi::document),
            routes!(status::status),
            routes!(status::health),
            routes!(status::ready),
            routes!(metrics::metrics),
            routes!(admin::rebuild),
            routes!(admin::events),
            routes!(admin::notes),
            routes!(admin::settle),
            routes!(admin::export),
        ];
        let mut router = OpenApiRouter::new();
        for (schemas, paths, handler) in declared {
            let guard = from_fn_with_state(Arc::new(Guard::new(&api, &paths)), guarded);
            router = router.routes((schemas, paths, handler.route_layer(guard)));
        }
        let (router, document) = router.split_for_parts();
        api.document.get_or_init(|| openapi::complete(document, api.access.is_open()));
        let router = router.fallback(unrouted).method_not_allowed_fallback(unrouted);
        Self { router: TowerToHyperService::new(router.with_state(api)) }
    }

    pub async fn respond(&self, request: Request) -> Response {
        let Ok(response) = self.router.call(request).await;
        response
    }
}

async fn guarded(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let (began, (mut head, body)) = (Instant::now(), request.into_parts());
    let response = match guard.admit(&head) {
        Ok(grants) => {
            head.extensions.insert(grants);
            next.run(Request::from_parts(head, body)).await
        }
        Err(refusal) => refusal.into_response(),
    };
    guard.latency.observe(began.elapsed().as_secs_f64());
    if response.status() == StatusCode::SERVICE_UNAVAILABLE && guard.path != "/readyz" {
        guard.api.latencies.unavailable.inc();
    }
    response
}

async fn unrouted(Call { api, head, .. }: Call) -> ApiError {
    let Some(methods) =
        api.document.get().and_then(|all| all["paths"][head.uri.path()].as_object())
    else {
        return ApiError::new(
            StatusCode::NOT_FOUND,
            "NotFound",
            "no such route; see /openapi.json",
        );
    };
    let methods = Vec::from_iter(methods.keys().map(|method| method.to_uppercase())).join(", ");
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", format!("use {methods}"))
}

impl Guard {
    fn new(api: &Arc<Api>, declared: &Paths) -> Self {
        let (path, item) = declared.paths.first_key_value().expect("a route has a path");
        let item = json!(item);
        let operation =
            item.as_object().and_then(|methods| methods.values().next()).expect("and a method");
        let all = |name: &str| operation[name].as_array().map(|items| items.iter());
        let scope =
            |needed: &Value| Some(needed["token"][0].as_str()?.parse().expect("a scope's name"));
        Self {
            api: api.clone(),
            path: path.clone(),
            scopes: all("security").map(|choices| choices.filter_map(scope).collect()),
            parameters: all("parameters")
                .into_iter()
                .flatten()
                .filter_map(|known| {
                    Some((known["name"].as_str()?.into(), known["schema"].get("items").is_some()))
                })
                .collect(),
            latency: api.latencies.by_route.get_or_create_owned(&[("route", path.clone())]),
        }
    }

    fn admit(&self, head: &Parts) -> Result<Grants, ApiError> {
        let Some(scopes) = &self.scopes else { return Ok(Grants::NONE) };
        let grants = self.api.access.grants(&head.headers)?;
        if let Some(&first) =
            scopes.first().filter(|_| !scopes.iter().any(|&scope| grants.allows(scope)))
        {
            grants.require(first)?;
        }
        self.check_names(head.uri.query().unwrap_or_default())?;
        Ok(grants)
    }

    fn check_names(&self, query: &str) -> Result<(), ApiError> {
        let mut met = Vec::new();
        for (name, _) in form_urlencoded::parse(query.as_bytes()) {
            match self.parameters.iter().find(|(known, _)| *known == name) {
                Some((_, true)) => {}
                Some(_) if met.contains(&name) => {
                    return Err(ApiError::invalid(&name, "given more than once"));
                }
                Some(_) => met.push(name),
                // To ignore `onlyRepost` would store a full mute. The lexicon's routes follow its own rules.
                None if self.path.starts_with("/v1/") => {
                    let known = Vec::from_iter(self.parameters.iter().map(|(known, _)| &**known));
                    let known = if known.is_empty() { "none".into() } else { known.join(", ") };
                    let cause = format!("no such parameter; this route takes {known}");
                    return Err(ApiError::invalid(&format!("{name:.100}"), cause));
                }
                None => {}
            }
        }
        Ok(())
    }
}
