//! Parsers for the values that several commands take.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use url::Url;

/// A length of time above zero, such as `5s` or `30d`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    match duration.as_millis() {
        0 => Err("must be at least 1ms".into()),
        _ if duration.as_secs() > 100 * 365 * 86_400 => Err("must be under 100 years".into()),
        _ => Ok(duration),
    }
}

pub fn http_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("expected http://… or https://…")
}

/// A secret from its flag or variable, or else from a file.
pub fn secret(value: Option<String>, file: Option<&Path>) -> Result<Option<String>> {
    let read = |file| {
        std::fs::read_to_string(file)
            .with_context(|| format!("could not read {}", Path::display(file)))
    };
    Ok(value
        .or(file.map(read).transpose()?)
        .map(|text| text.trim_start_matches('\u{feff}').trim_end().to_owned()))
}
