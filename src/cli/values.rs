//! Parsers for the values that several commands take.

use std::{ffi::OsStr, path::Path, time::Duration};

use anyhow::{Context, Result};
use clap::builder::TypedValueParser;
use url::Url;

/// A length of time above zero, such as `5s` or `30d`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let duration = crate::graph::parse_duration(text)?;
    match duration.as_millis() {
        0 => Err("must be at least 1ms".into()),
        _ if duration.as_secs() > 100 * 365 * 86_400 => Err("must be under 100 years".into()),
        _ => Ok(duration),
    }
}

/// A parser whose errors do not repeat the value, which may hold a password.
#[derive(Clone)]
pub struct Quiet<F>(pub F);

impl<F, T, E> TypedValueParser for Quiet<F>
where
    F: Fn(&str) -> Result<T, E> + Clone + Send + Sync + 'static,
    T: Clone + Send + Sync + 'static,
    E: std::fmt::Display,
{
    type Value = T;

    fn parse_ref(
        &self,
        _: &clap::Command,
        arg: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<T, clap::Error> {
        self.0(&value.to_string_lossy()).map_err(|cause| {
            let flag = arg.and_then(clap::Arg::get_long).unwrap_or_default();
            clap::Error::raw(
                clap::error::ErrorKind::ValueValidation,
                format!("--{flag}: {cause}\n"),
            )
        })
    }
}

pub fn http_url() -> impl TypedValueParser<Value = Url> {
    Quiet(crate::source::xrpc::http_url)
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

#[cfg(test)]
mod tests {
    #[test]
    fn a_duration_has_a_fixed_length() {
        for (text, millis) in [
            ("250ms", 250),
            ("5m", 300_000),
            ("1h 30m", 5_400_000),
            ("30d", 2_592_000_000),
            ("2w", 1_209_600_000),
        ] {
            assert_eq!(super::duration(text).unwrap().as_millis(), millis, "{text}");
        }
        for text in ["1M", "1y", "1mo", "-5s", "0s", "5"] {
            assert!(super::duration(text).is_err(), "{text}");
        }
    }
}
