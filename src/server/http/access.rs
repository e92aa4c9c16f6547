//! Who may call what.

use std::{net::IpAddr, str::FromStr};

use arc_swap::ArcSwap;
use axum::http::{HeaderMap, StatusCode, header};
use subtle::ConstantTimeEq;

use super::error::ApiError;
use crate::server::listener::Address;

const LEAST_TOKEN_BYTES: usize = 16;
/// With one of these, a caller on loopback speaks for someone who may be anywhere.
const PROXY_HEADERS: [&str; 8] = [
    "forwarded",
    "via",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-proto",
    "x-real-ip",
    "cf-connecting-ip",
    "true-client-ip",
];

#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Scope {
    Check,
    /// Reading mutes, which are private.
    Mutes,
    Write,
    /// Who blocks an account, and history: these can be used to target people.
    Investigate,
    Admin,
    /// Only what every token may read: status and metrics.
    Metrics,
}

impl Scope {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// The scopes of one request. None implies another.
#[derive(Clone, Copy)]
pub struct Grants(u8);

impl Grants {
    pub const NONE: Self = Self(0);

    pub fn allows(self, scope: Scope) -> bool {
        self.0 >> scope as u8 & 1 == 1
    }

    pub fn require(self, scope: Scope) -> Result<(), ApiError> {
        let missing =
            || ApiError::forbidden(format!("the token lacks the scope `{}`", scope.name()));
        self.allows(scope).then_some(()).ok_or_else(missing)
    }
}

/// Entries of the form `TOKEN:scope,scope`, apart by line breaks or semicolons.
#[derive(Clone, Default)]
pub struct Tokens(Vec<(String, Grants)>);

impl Tokens {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Errors give an entry's place and never its text, which may be a token.
impl FromStr for Tokens {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut tokens = Self::default();
        let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
        for (line, number) in lines.zip(1..) {
            let entries = line.split('#').next().unwrap_or_default().split(';');
            for entry in entries.map(str::trim).filter(|entry| !entry.is_empty()) {
                let (token, grants) =
                    parse_entry(entry).map_err(|cause| format!("line {number}: {cause}"))?;
                if token.starts_with(['"', '\'', '$'])
                    || token.ends_with(['"', '\''])
                    || token.trim_end_matches('=').contains('=')
                {
                    tracing::warn!(
                        "line {number} of the tokens seems pasted with quotes or a variable's name, which count as part of the token"
                    );
                }
                match tokens.0.iter_mut().find(|known| known.0 == token) {
                    Some(known) => known.1.0 |= grants.0,
                    None => tokens.0.push((token.into(), grants)),
                }
            }
        }
        Ok(tokens)
    }
}

fn parse_entry(entry: &str) -> Result<(&str, Grants), &'static str> {
    let (token, scopes) = entry.rsplit_once(':').ok_or("expected TOKEN:scope,scope")?;
    let token = token.trim_end();
    if token.len() < LEAST_TOKEN_BYTES || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(
            "with no quotes or variable's name around it, a token is at least 16 ASCII characters without spaces; try `openssl rand -hex 24`",
        );
    }
    let grant =
        |grants: u8, name: &str| Some(grants | 1 << name.trim().parse::<Scope>().ok()? as u8);
    let grants = scopes.split(',').try_fold(0, grant);
    Ok((
        token,
        Grants(grants.ok_or("with no quotes around them, the scopes are check, mutes, write, investigate, admin and metrics")?),
    ))
}

pub struct Access {
    /// `None` where there are no tokens, and never will be.
    tokens: Option<ArcSwap<Tokens>>,
    /// No browser reaches a Unix socket, and its file's permissions say who may.
    is_on_a_port: bool,
}

impl Access {
    pub fn new(tokens: Tokens, listen: &Address) -> anyhow::Result<Self> {
        if let Address::Tcp(address) = listen {
            anyhow::ensure!(
                address.ip().is_loopback() || !tokens.is_empty(),
                "listening on {} needs tokens, since mutes are private and writes change answers; \
                 set BLOCKSIEVE_TOKENS=\"$(openssl rand -hex 24):check,mutes\", or give --tokens-file",
                address.ip()
            );
        }
        Ok(Self {
            tokens: (!tokens.is_empty()).then(|| ArcSwap::from_pointee(tokens)),
            is_on_a_port: matches!(listen, Address::Tcp(_)),
        })
    }

    pub fn is_open(&self) -> bool {
        self.tokens.is_none()
    }

    pub fn replace(&self, tokens: Tokens) {
        self.tokens.as_ref().inspect(|held| held.store(tokens.into()));
    }

    pub fn grants(&self, headers: &HeaderMap) -> Result<Grants, ApiError> {
        let Some(tokens) = &self.tokens else {
            if headers.keys().any(|name| PROXY_HEADERS.contains(&name.as_str())) {
                return Err(ApiError::forbidden(
                    "this came through a proxy, so it needs a token; start the server with --tokens-file or BLOCKSIEVE_TOKENS",
                ));
            }
            return if self.is_on_a_port { require_local_caller(headers) } else { Ok(()) }
                .map(|()| Grants(u8::MAX));
        };
        let value = headers.get(header::AUTHORIZATION).map_or(&b""[..], |value| value.as_bytes());
        let (scheme, offered) = value.split_at_checked("bearer ".len()).unwrap_or_default();
        // Every token is compared in full, so the time taken says nothing of their content.
        let grant = |grants, (token, granted): &(String, Grants)| {
            grants | (granted.0 * token.as_bytes().ct_eq(offered).unwrap_u8())
        };
        match tokens.load().0.iter().fold(0, grant) {
            grants @ 1.. if scheme.eq_ignore_ascii_case(b"bearer ") => Ok(Grants(grants)),
            _ => Err(ApiError::new(
                StatusCode::UNAUTHORIZED,
                "AuthenticationRequired",
                "send a valid token as `Authorization: Bearer …`",
            )),
        }
    }
}

/// A page in a local browser can reach loopback too. It gives itself away by its `Origin`, or, if
/// it has pointed its own name at loopback, by its `Host`.
fn require_local_caller(headers: &HeaderMap) -> Result<(), ApiError> {
    let host = headers.get(header::HOST).map(|host| host.to_str().unwrap_or_default());
    if !host.is_none_or(is_loopback) {
        return Err(ApiError::forbidden(
            "without tokens, the Host must be localhost or a loopback address",
        ));
    }
    match headers.get(header::ORIGIN) {
        Some(origin)
            if origin.as_bytes().strip_prefix(b"http://")
                != Some(host.unwrap_or("-").as_bytes()) =>
        {
            Err(ApiError::forbidden("without tokens, pages from other origins are refused"))
        }
        _ => Ok(()),
    }
}

fn is_loopback(host: &str) -> bool {
    if host.starts_with("127.0.0.1:") {
        return true;
    }
    let name = match host.strip_prefix('[') {
        Some(bracketed) => bracketed.split(']').next(),
        None => host.split(':').next(),
    };
    name.is_some_and(|name| {
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}
