//! Parsers for the values that several commands take.

use std::ffi::{OsStr, OsString};

use anyhow::Result;
use clap::builder::TypedValueParser;
use url::Url;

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

/// The settings that some flags stand for, whatever the environment holds.
pub fn from_flags<T: clap::Args>(
    flags: impl IntoIterator<Item = impl Into<OsString> + Clone>,
) -> Result<T> {
    let command = T::augment_args(clap::Command::new("serve").no_binary_name(true));
    Ok(T::from_arg_matches(&command.try_get_matches_from(flags)?)?)
}
