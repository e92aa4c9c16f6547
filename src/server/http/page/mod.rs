//! The status page. It holds no data itself, so it needs no token: it asks for one if its own
//! requests are refused.

use axum::{
    http::header,
    response::{Html, IntoResponse},
};

use super::{Call, Reply};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; \
    connect-src 'self'; img-src data:; form-action 'none'; frame-ancestors 'none'";
const PAGE: &str = concat!(
    include_str!("page.html"),
    "<script type=\"module\">\n",
    include_str!("shared.js"),
    include_str!("names.js"),
    include_str!("listings.js"),
    include_str!("charts.js"),
    include_str!("look-up.js"),
    include_str!("explain.js"),
    include_str!("views.js"),
    include_str!("traffic.js"),
    include_str!("status.js"),
    "</script>\n"
);

/// A page that shows this instance's state, explains a pair, and looks up accounts and lists.
#[utoipa::path(get, path = "/", responses((status = 200, content_type = "text/html", body = String)))]
pub async fn page(_: Call) -> Reply {
    Ok(([(header::CONTENT_SECURITY_POLICY, POLICY)], Html(PAGE)).into_response())
}
