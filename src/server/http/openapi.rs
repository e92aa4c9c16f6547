//! The OpenAPI document: the handlers' declarations, and what all routes have in common.

use axum::{Json, response::IntoResponse};
use serde_json::{Value, json};
use utoipa::{PartialSchema, openapi::OpenApi};

use super::{Call, Reply, error::ApiError};

pub fn complete(declared: OpenApi, is_open: bool) -> Value {
    let mut document = json!(declared);
    document["info"] = json!({"title": "blocksieve", "version": env!("CARGO_PKG_VERSION"), "description": env!("CARGO_PKG_DESCRIPTION")});
    document["components"]["securitySchemes"] =
        json!({"token": {"type": "http", "scheme": "bearer"}});
    document["components"]["schemas"]["ApiError"] = json!(ApiError::schema());
    let error = json!({"application/json": {"schema": {"$ref": "#/components/schemas/ApiError"}}});
    let paths = document["paths"].as_object_mut().into_iter().flat_map(|paths| paths.values_mut());
    for operation in paths.filter_map(Value::as_object_mut).flat_map(|methods| methods.values_mut())
    {
        operation["responses"]["200"]["description"] = json!("Done");
        operation["responses"]["4XX"] = json!({"description": "Refused: the message names the field, scope or limit", "content": error});
        operation["responses"]["503"] = json!({"description": "No answer can be given now. Never read this as a no", "content": error});
        // They are only the names of our modules.
        operation.as_object_mut().map(|fields| fields.remove("tags"));
        operation.as_object_mut().filter(|_| is_open).map(|fields| fields.remove("security"));
    }
    document
}

/// This document.
#[utoipa::path(get, path = "/openapi.json", responses((status = 200, body = Object)))]
pub async fn document(Call { api, .. }: Call) -> Reply {
    Ok(Json(api.document.get()).into_response())
}
