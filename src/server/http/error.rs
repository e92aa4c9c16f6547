//! Refusals and failures, as `{"error", "message"}` with a fitting status.

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;

use crate::{
    error::{Error, ErrorKind, Missing},
    ingest::IngestError,
    store::StoreError,
};

#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct ApiError {
    #[serde(skip)]
    status: StatusCode,
    error: &'static str,
    message: String,
    /// Those that refused the answer. `allow` accepts them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    caveats: Vec<&'static str>,
    /// The accounts that the answer needed.
    #[serde(rename = "notKnown", skip_serializing_if = "Vec::is_empty")]
    #[schema(inline)]
    missing: Vec<Missing>,
}

impl ApiError {
    pub fn new(status: StatusCode, error: &'static str, message: impl ToString) -> Self {
        Self {
            status,
            error,
            message: message.to_string(),
            caveats: Vec::new(),
            missing: Vec::new(),
        }
    }

    pub fn invalid(field: &str, cause: impl std::fmt::Display) -> Self {
        Self::new(
            StatusCode::BAD_REQUEST,
            "InvalidRequest",
            format!("{field}: {:.300}", cause.to_string()),
        )
    }

    pub fn too_large(limit: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "PayloadTooLarge", format!("the limit is {limit}"))
    }

    pub fn turned_off(feature: &str, flag: &str) -> Self {
        Self::new(
            StatusCode::BAD_REQUEST,
            "NotEnabled",
            format!("this instance keeps no {feature}; start it with {flag}"),
        )
    }

    /// As the lexicon names a refusal of its `actor`.
    pub fn of_an_actor(self) -> Self {
        if self.status == StatusCode::BAD_REQUEST {
            Self { error: "ActorNotFound", ..self }
        } else {
            self
        }
    }

    pub fn forbidden(message: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, "Forbidden", message)
    }

    pub fn unavailable(cause: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "Unavailable", cause)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(&self)).into_response();
        let (name, value) = match self.status {
            StatusCode::SERVICE_UNAVAILABLE => (header::RETRY_AFTER, "1"),
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}

impl From<IngestError> for ApiError {
    fn from(error: IngestError) -> Self {
        Self::unavailable(error)
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        Self::unavailable(error)
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Incomplete(caveats) => {
                Self { caveats: caveats.names().collect(), ..Self::unavailable(error) }
            }
            ErrorKind::NotKnown => Self {
                missing: error.missing().into(),
                ..Self::new(StatusCode::SERVICE_UNAVAILABLE, "NotKnown", error)
            },
            ErrorKind::InvalidInput => Self::invalid("body", error),
            _ => Self::unavailable(error),
        }
    }
}
