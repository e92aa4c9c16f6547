//! An account's records, from the server that its DID document names. Anyone can make such a document
//! and run such a server, so every request is guarded, paced and bounded.

mod directory;
#[cfg(feature = "server")]
pub mod handles;
mod hosts;
mod listing;
mod pace;
mod repository;
mod web;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
pub use directory::{Directory, Resolved};
pub use hosts::Server;
use http_body_util::{BodyExt, Limited};
pub use pace::{Pace, Turn};
pub use repository::{Reading, Reply, size_of_event};
use reqwest::Response;
use serde::de::DeserializeOwned;
use url::Url;
pub use web::{Internet, Web};

use super::xrpc::Refusal;

/// For a document or a page, from the request to its last byte.
const REPLY_DEADLINE: Duration = Duration::from_secs(15);
/// A hundred lists with the longest descriptions take a tenth of this.
const MAX_REPLY_BYTES: usize = 4 << 20;

/// Why a fetch failed, as status counts it.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "camelCase")]
pub enum Trouble {
    #[error("the server cannot be reached")]
    Dead,
    #[error("the server is too slow")]
    Slow,
    #[error("the server is limiting our rate")]
    RateLimited,
    #[error("the server refused")]
    Refused,
    #[error("the reply or the account is over our limits")]
    TooLarge,
    #[error("the reply is not what was asked for")]
    Malformed,
    #[error("the address is not a public one with HTTPS")]
    PrivateAddress,
}

impl Trouble {
    pub fn of(error: &anyhow::Error) -> Self {
        let otherwise = if error.is::<Refusal>() { Self::Refused } else { Self::Malformed };
        error.downcast_ref().copied().unwrap_or(otherwise)
    }
}

/// A directory, or an account's server.
#[derive(Clone, Debug)]
pub struct Place {
    pub url: Url,
    /// Only if the operator named it, or a private directory did.
    pub may_be_private: bool,
}

impl Place {
    /// Safe to show, and the same for all that share a rate limit.
    pub fn name(&self) -> String {
        self.url.origin().ascii_serialization()
    }
}

/// A place, with the means to call it.
pub struct Host {
    pub place: Place,
    pub web: Arc<dyn Web>,
    pub pace: Arc<Pace>,
}

impl Host {
    fn url(&self, path: &str, parameters: &[(&str, &str)]) -> Url {
        let mut url = self.place.url.clone();
        url.set_path(&format!("{}/{path}", self.place.url.path().trim_end_matches('/')));
        if !parameters.is_empty() {
            url.query_pairs_mut().extend_pairs(parameters);
        }
        url
    }

    /// Waits out the server's rate limit.
    pub async fn wait_for_turn(&self) {
        while let Turn::At(turn) = self.pace.turn(false) {
            tokio::time::sleep_until(turn).await;
        }
    }

    /// A successful reply, as far as its headers.
    async fn get(&self, url: Url) -> Result<Response> {
        self.pace.admit()?;
        let sent =
            tokio::time::timeout(REPLY_DEADLINE, self.web.get(url, self.place.may_be_private));
        let reply = sent.await.context(Trouble::Slow).and_then(|reply| reply);
        self.pace.hear(reply.as_ref());
        match reply? {
            reply if reply.status().is_success() => Ok(reply),
            reply if reply.status() == reqwest::StatusCode::TOO_MANY_REQUESTS => {
                bail!(Trouble::RateLimited)
            }
            reply => {
                let (status, body) = (reply.status(), self.body(reply).await?);
                bail!(Refusal { status, body: String::from_utf8_lossy(&body).into(), wait: None })
            }
        }
    }

    async fn body(&self, reply: Response) -> Result<bytes::Bytes> {
        let reading = Limited::new(reqwest::Body::from(reply), MAX_REPLY_BYTES).collect();
        match tokio::time::timeout(REPLY_DEADLINE, reading).await.context(Trouble::Slow)? {
            Ok(body) => Ok(body.to_bytes()),
            Err(error) if error.is::<http_body_util::LengthLimitError>() => {
                bail!(Trouble::TooLarge)
            }
            Err(_) => bail!(Trouble::Dead),
        }
    }

    async fn json<T: DeserializeOwned>(&self, url: Url) -> Result<T> {
        Ok(serde_json::from_slice(&self.body(self.get(url).await?).await?)?)
    }
}
