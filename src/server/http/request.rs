//! Reading a request's query and JSON, with errors that name the field or the limit.

use std::{fmt::Display, str::FromStr};

use axum::http::Uri;
use serde::{Deserialize, Deserializer, Serialize, de};
use utoipa::IntoParams;

use super::error::ApiError;
use crate::graph::account_of;

/// Reads those of a query's parameters that `T` has.
pub fn parameters<T: de::DeserializeOwned>(uri: &Uri) -> Result<T, ApiError> {
    let query =
        serde_html_form::Deserializer::from_bytes(uri.query().unwrap_or_default().as_bytes());
    serde_path_to_error::deserialize(query).map_err(|error| {
        let cause = error.inner().to_string();
        match cause.strip_prefix("missing field `") {
            Some(field) => ApiError::invalid(field.trim_end_matches('`'), "missing"),
            None => ApiError::invalid(&error.path().to_string(), cause),
        }
    })
}

/// A parameter that its type's `FromStr` reads.
#[derive(Clone, Copy)]
pub struct Parsed<T>(pub T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(de::Error::custom)
    }
}

#[derive(Deserialize, Serialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// 100 by default.
    #[param(minimum = 1, maximum = 1000)]
    pub limit: Option<usize>,
    /// From the page before.
    pub cursor: Option<String>,
}

impl Paging {
    pub const MOST: usize = 1000;

    pub fn limit(&self) -> Result<usize, ApiError> {
        at_most("limit", self.limit.unwrap_or(100), Self::MOST)
    }

    pub fn cursor<T: FromStr<Err: Display>>(&self) -> Result<Option<T>, ApiError> {
        let cursor = self.cursor.as_deref().map(str::parse).transpose();
        cursor.map_err(|cause| ApiError::invalid("cursor", cause))
    }
}

pub fn at_most(field: &str, count: usize, most: usize) -> Result<usize, ApiError> {
    if !(1..=most).contains(&count) {
        return Err(ApiError::invalid(field, format_args!("must be from 1 to {most}")));
    }
    Ok(count)
}

/// A DID, or the author of an `at://` URI.
pub fn account<'a>(field: &str, text: &'a str) -> Result<&'a str, ApiError> {
    account_of(text).ok_or_else(|| {
        ApiError::invalid(field, format_args!("{text:?} is not a DID; handles are not resolved"))
    })
}

pub fn parse_json<'a, T: serde::Deserialize<'a>>(body: &'a [u8]) -> Result<T, ApiError> {
    let text = str::from_utf8(body).map_err(|error| ApiError::invalid("body", error))?;
    serde_json::from_str(text).map_err(|error| {
        // Only now is it worth tracking where in the body we are.
        let tracked =
            serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text));
        let path = tracked.err().map(|error| error.path().to_string());
        let field = path
            .as_deref()
            .filter(|path| path.starts_with(char::is_alphabetic) && path.len() < 100);
        ApiError::invalid(field.unwrap_or("body"), error)
    })
}
