//! The OpenAPI document, generated from the handlers and the table of routes.

use axum::{Json, response::IntoResponse};
use serde_json::json;
use utoipa::OpenApi;

use super::{
    Api, Reply, admin, check,
    error::ApiError,
    explain, feed, history, labels, listings, lists, metrics, mutes, page,
    routes::{Needs, ROUTES},
    status,
};

#[derive(OpenApi)]
#[openapi(
    paths(
        check::check,
        feed::feed,
        mutes::mutes,
        lists::lists,
        lists::members,
        lists::subscribers,
        lists::resolve,
        history::close_segment,
        history::segment,
        check::blocked,
        check::muted,
        mutes::mute,
        mutes::unmute,
        explain::explain,
        explain::relationships,
        listings::blocks,
        listings::counts,
        history::changes,
        history::summary,
        labels::query_labels,
        status::status,
        status::health,
        status::ready,
        metrics::metrics,
        page::page,
        document,
        admin::rebuild,
        admin::events,
        admin::notes,
        admin::settle,
        admin::export,
    ),
    components(schemas(ApiError))
)]
struct Document;

/// This document.
#[utoipa::path(get, path = "/openapi.json", responses((status = 200, body = Object)))]
pub fn document(api: &Api) -> Reply {
    let mut document = json!(Document::openapi());
    document["info"] = json!({"title": "blocksieve", "version": env!("CARGO_PKG_VERSION"), "description": env!("CARGO_PKG_DESCRIPTION")});
    document["components"]["securitySchemes"] =
        json!({"token": {"type": "http", "scheme": "bearer"}});
    let error = json!({"application/json": {"schema": {"$ref": "#/components/schemas/ApiError"}}});
    for route in ROUTES {
        let operation = &mut document["paths"][route.path][route.method.as_str().to_lowercase()];
        operation["responses"]["200"]["description"] = json!("Done");
        operation["responses"]["4XX"] = json!({"description": "Refused: the message names the field, scope or limit", "content": error});
        operation["responses"]["503"] = json!({"description": "No answer can be given now. Never read this as a no", "content": error});
        match route.needs {
            _ if api.access.is_open() => {}
            Needs::Nothing => {}
            Needs::AnyToken => operation["security"] = json!([{"token": []}]),
            Needs::OneOf(scopes) => {
                operation["security"] =
                    scopes.iter().map(|scope| json!({"token": [scope.name()]})).collect()
            }
        }
    }
    Ok(Json(document).into_response())
}
