//! An account's records, from the server that its DID document names. Anyone can make such a document
//! and run such a server, so every request is guarded, paced and bounded.

mod carriers;
mod directory;
#[cfg(feature = "server")]
pub mod handles;
mod hosts;
mod listing;
mod pace;
mod repository;
mod web;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
pub use carriers::{Carried, Carriers};
pub use directory::{Directory, Resolved};
pub use hosts::Server;
pub use pace::{Pace, Turn};
pub use repository::{Reading, Reply, size_of_event};
use reqwest::Response;
use serde::de::DeserializeOwned;
use url::Url;
pub use web::{Internet, Web};

use super::http::{self, Refusal, TooLong};

/// For a document or a page, from the request to its last byte.
const REPLY_DEADLINE: Duration = Duration::from_secs(15);
/// A hundred lists with the longest descriptions take a tenth of this.
const MAX_REPLY_BYTES: usize = 4 << 20;

/// Why a fetch failed, as status counts it.
#[derive(
    Clone, Copy, Debug, PartialEq, thiserror::Error, strum::IntoStaticStr, strum::VariantNames,
)]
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
    #[error("the address is not a public one with HTTPS; see --private-network")]
    PrivateAddress,
}

impl Trouble {
    pub fn of(error: &anyhow::Error) -> Self {
        if error.is::<super::file::repo::TooLarge>() {
            return Self::TooLarge;
        }
        let otherwise = if error.is::<Refusal>() { Self::Refused } else { Self::Malformed };
        error.downcast_ref().copied().unwrap_or(otherwise)
    }
}

/// Safe to show, and the same for all that share a rate limit.
pub fn name_of(server: &Url) -> String {
    server.origin().ascii_serialization()
}

/// A directory, a relay or an account's server, with the means to call it.
pub struct Host {
    pub url: Url,
    pub web: Arc<dyn Web>,
    pub pace: Arc<Pace>,
}

impl Host {
    /// For a host that is called too seldom to share a pace.
    pub fn new(url: Url, web: Arc<dyn Web>) -> Self {
        Self { url, web, pace: Arc::default() }
    }

    fn url(&self, path: &str, parameters: &[(&str, &str)]) -> Url {
        let mut url = self.url.clone();
        url.set_path(&format!("{}/{path}", self.url.path().trim_end_matches('/')));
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
        let sent = tokio::time::timeout(REPLY_DEADLINE, self.web.get(url));
        let reply = sent.await.context(Trouble::Slow).and_then(|reply| reply);
        self.pace.hear(reply.as_ref());
        let reply = reply?;
        ensure!(reply.status() != reqwest::StatusCode::TOO_MANY_REQUESTS, Trouble::RateLimited);
        tokio::time::timeout(REPLY_DEADLINE, http::check(reply)).await.context(Trouble::Slow)?
    }

    async fn body(&self, reply: Response) -> Result<bytes::Bytes> {
        let reading = tokio::time::timeout(REPLY_DEADLINE, http::body(reply, MAX_REPLY_BYTES));
        reading.await.context(Trouble::Slow)?.map_err(|error| {
            let trouble = if error.is::<TooLong>() { Trouble::TooLarge } else { Trouble::Dead };
            error.context(trouble)
        })
    }

    async fn json<T: DeserializeOwned>(&self, url: Url) -> Result<T> {
        Ok(serde_json::from_slice(&self.body(self.get(url).await?).await?)?)
    }
}
