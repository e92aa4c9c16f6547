//! The routes. Each is declared once, on its handler: its path, who may call it and which parameters
//! it takes are read from that declaration. No path has a variable part, so finding one is a lookup.

use std::{sync::Arc, time::Instant};

use axum::{
    extract::Request,
    http::{Method, StatusCode, Uri, header, request::Parts},
    response::{IntoResponse, Response},
};
use foldhash::HashMap;
use futures_util::future::BoxFuture;
use prometheus_client::metrics::histogram::Histogram;
use serde_json::{Value, json};
use utoipa::OpenApi;

use super::{
    Api, Call, Reply,
    access::{Grants, Scope},
    accounts, admin, check, csv, dump,
    error::ApiError,
    explain, feed, history, labels, listings, lists, metrics, mutes, names, openapi, page, status,
};

pub struct Routes {
    api: Arc<Api>,
    by_path: HashMap<String, Vec<Route>>,
}

type Handler = fn(Call) -> BoxFuture<'static, Reply>;

struct Route {
    method: Method,
    handler: Handler,
    /// `None` where no token is needed, and empty where any will do.
    scopes: Option<Vec<Scope>>,
    /// Each one's name, and whether it may be repeated.
    parameters: Vec<(String, bool)>,
    latency: Histogram,
}

/// The OpenAPI document of these handlers, and each handler with the name that it has there.
macro_rules! declared {
    ($($module:ident::$handler:ident,)*) => {{
        #[derive(OpenApi)]
        #[openapi(paths($($module::$handler),*))]
        struct Document;
        let handlers = [$((stringify!($handler), (|call| Box::pin($module::$handler(call))) as Handler)),*];
        (Document::openapi(), HashMap::from_iter(handlers))
    }};
}

impl Routes {
    pub fn new(api: Arc<Api>) -> Self {
        let (document, handlers) = declared![
            check::check,
            feed::feed,
            accounts::announce,
            check::blocked,
            check::muted,
            mutes::mute,
            mutes::unmute,
            mutes::mutes,
            explain::explain,
            explain::relationships,
            labels::query_labels,
            listings::blocks,
            listings::counts,
            lists::lists,
            lists::members,
            lists::subscribers,
            names::resolve,
            names::names,
            history::changes,
            history::summary,
            history::close_segment,
            history::segment,
            dump::dump,
            page::page,
            csv::csv,
            openapi::document,
            status::status,
            status::health,
            status::ready,
            metrics::metrics,
            admin::rebuild,
            admin::events,
            admin::notes,
            admin::settle,
            admin::export,
        ];
        let mut by_path = HashMap::<_, Vec<_>>::default();
        for (path, item) in &document.paths.paths {
            for (method, operation) in json!(item).as_object().into_iter().flatten() {
                let handler = handlers[operation["operationId"].as_str().expect("it has a name")];
                let latency =
                    api.latencies.by_route.get_or_create_owned(&[("route", path.clone())]);
                by_path
                    .entry(path.clone())
                    .or_default()
                    .push(Route::new(method, operation, handler, latency));
            }
        }
        api.document.get_or_init(|| openapi::complete(document, api.access.is_open()));
        Self { api, by_path }
    }

    pub async fn respond(&self, request: Request) -> Response {
        let (began, (head, body)) = (Instant::now(), request.into_parts());
        let Some(routes) = self.by_path.get(head.uri.path()) else {
            let cause = "no such route; see /openapi.json";
            return ApiError::new(StatusCode::NOT_FOUND, "NotFound", cause).into_response();
        };
        let method = if head.method == Method::HEAD { &Method::GET } else { &head.method };
        let Some(route) = routes.iter().find(|route| route.method == method) else {
            return wrong_method(routes);
        };
        let is_counted = head.uri.path() != "/readyz";
        let reply = match route.admit(&self.api, &head) {
            Ok(grants) => (route.handler)(Call { api: self.api.clone(), grants, head, body }).await,
            Err(refusal) => Err(refusal),
        };
        let response = reply.into_response();
        route.latency.observe(began.elapsed().as_secs_f64());
        if response.status() == StatusCode::SERVICE_UNAVAILABLE && is_counted {
            self.api.latencies.unavailable.inc();
        }
        response
    }
}

fn wrong_method(routes: &[Route]) -> Response {
    let methods = Vec::from_iter(routes.iter().map(|route| route.method.as_str())).join(", ");
    let allowed = methods.replace("GET", "GET, HEAD");
    let refusal =
        ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", format!("use {methods}"));
    ([(header::ALLOW, allowed)], refusal).into_response()
}

impl Route {
    fn new(method: &str, operation: &Value, handler: Handler, latency: Histogram) -> Self {
        let all = |name: &str| operation[name].as_array().map(|items| items.iter());
        let scope =
            |needed: &Value| Some(needed["token"][0].as_str()?.parse().expect("a scope's name"));
        Self {
            method: method.to_uppercase().parse().expect("a method's name"),
            handler,
            scopes: all("security").map(|choices| choices.filter_map(scope).collect()),
            parameters: all("parameters")
                .into_iter()
                .flatten()
                .filter_map(|known| {
                    Some((known["name"].as_str()?.into(), known["schema"].get("items").is_some()))
                })
                .collect(),
            latency,
        }
    }

    fn admit(&self, api: &Api, head: &Parts) -> Result<Grants, ApiError> {
        let Some(scopes) = &self.scopes else { return Ok(Grants::NONE) };
        let grants = api.access.grants(&head.headers)?;
        if let Some(&first) =
            scopes.first().filter(|_| !scopes.iter().any(|&scope| grants.allows(scope)))
        {
            grants.require(first)?;
        }
        self.check_names(&head.uri)?;
        Ok(grants)
    }

    fn check_names(&self, uri: &Uri) -> Result<(), ApiError> {
        let mut met = Vec::new();
        for (name, _) in form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
            match self.parameters.iter().find(|(known, _)| *known == name) {
                Some((_, true)) => {}
                Some(_) if met.contains(&name) => {
                    return Err(ApiError::invalid(&name, "given more than once"));
                }
                Some(_) => met.push(name),
                // To ignore `onlyRepost` would store a full mute. The lexicon's routes follow its own rules.
                None if uri.path().starts_with("/v1/") => {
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
