//! Reading a request's query and JSON, with errors that name the field or the limit.

use std::{borrow::Cow, fmt::Display, str::FromStr};

use axum::http::Uri;

use super::error::ApiError;
use crate::graph::account_of;

pub struct Query<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl<'a> Query<'a> {
    pub fn of(uri: &'a Uri) -> Self {
        Self(form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).collect())
    }

    pub fn refuse_unknown(&self, known: &[String]) -> Result<(), ApiError> {
        let Some((name, _)) =
            self.0.iter().find(|(name, _)| known.iter().all(|known| known != name))
        else {
            return Ok(());
        };
        let known = if known.is_empty() { "none".into() } else { known.join(", ") };
        Err(ApiError::invalid(
            &format!("{name:.100}"),
            format_args!("no such parameter; this route takes {known}"),
        ))
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| &**value)
    }

    pub fn text(&self, name: &'static str) -> Result<Option<&str>, ApiError> {
        let mut values = self.all(name);
        match (values.next(), values.next()) {
            (value, None) => Ok(value),
            _ => Err(ApiError::invalid(name, "given more than once")),
        }
    }

    pub fn optional<T: FromStr<Err: Display>>(
        &self,
        name: &'static str,
    ) -> Result<Option<T>, ApiError> {
        self.text(name)?.map(str::parse).transpose().map_err(|cause| ApiError::invalid(name, cause))
    }

    pub fn required<T: FromStr<Err: Display>>(&self, name: &'static str) -> Result<T, ApiError> {
        self.optional(name)?.ok_or_else(|| ApiError::invalid(name, "missing"))
    }

    pub fn list<T: FromStr<Err: Display>>(&self, name: &'static str) -> Result<Vec<T>, ApiError> {
        self.all(name)
            .map(|text| text.parse().map_err(|cause| ApiError::invalid(name, cause)))
            .collect()
    }

    pub fn duration(&self, name: &'static str) -> Result<Option<std::time::Duration>, ApiError> {
        self.text(name)?
            .map(crate::graph::parse_duration)
            .transpose()
            .map_err(|cause| ApiError::invalid(name, cause))
    }

    pub fn limit(
        &self,
        name: &'static str,
        default: usize,
        most: usize,
    ) -> Result<usize, ApiError> {
        let limit = Some(self.optional(name)?.unwrap_or(default))
            .filter(|limit| (1..=most).contains(limit));
        limit.ok_or_else(|| ApiError::invalid(name, format_args!("must be from 1 to {most}")))
    }

    /// A DID, or the author of an `at://` URI.
    pub fn account(&self, name: &'static str) -> Result<&str, ApiError> {
        account(name, self.text(name)?.ok_or_else(|| ApiError::invalid(name, "missing"))?)
    }
}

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
