//! Writes the page's CSV files, so that they are the same as the commands'.

use axum::{http::header, response::IntoResponse};
use serde::Deserialize;
use serde_json::Value;

use super::{Call, Reply, body::read_body, error::ApiError, request::parse_json};
use crate::spreadsheet;

const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_COLUMNS: usize = 32;
const MAX_ROWS: usize = 1000;

#[derive(Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
struct Sheet {
    columns: Vec<String>,
    /// Without them, the reply is the header.
    #[schema(value_type = Option<Vec<Object>>)]
    rows: Option<Vec<Value>>,
}

/// For the page: rows of other replies, as CSV. It may change with any release.
#[utoipa::path(post, path = "/v1/csv", request_body = inline(Sheet),
    responses((status = 200, content_type = "text/csv", body = String)),
    security(("token" = ["check"]), ("token" = ["investigate"])))]
pub async fn csv(Call { api, body, .. }: Call) -> Reply {
    let Sheet { columns, rows } =
        parse_json(&read_body(body, MAX_BODY_BYTES, api.limits.client_timeout).await?)?;
    if !(1..=MAX_COLUMNS).contains(&columns.len())
        || rows.as_ref().is_some_and(|rows| rows.len() > MAX_ROWS)
    {
        return Err(ApiError::too_large("1 to 32 columns, and 1,000 rows"));
    }
    let text = match rows {
        Some(rows) => spreadsheet::rows(&columns, &rows),
        None => spreadsheet::header(&columns),
    };
    Ok(([(header::CONTENT_TYPE, "text/csv; charset=utf-8")], text).into_response())
}
