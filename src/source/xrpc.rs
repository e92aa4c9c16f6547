//! HTTP calls to a service that the operator named, with patience for rate limits.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use backon::Retryable;
use bytes::Bytes;
use reqwest::{Method, RequestBuilder, Response};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use url::{Position, Url};

pub use super::http::Refusal;
use super::{address, http};
use crate::backoff;

const MAX_REPLY_BYTES: usize = 64 << 20;
const ATTEMPTS: u32 = 8;
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// Longer than bsync holds an empty poll.
const SILENCE: Duration = Duration::from_secs(60);

/// The host, with its port unless that is the default.
pub fn host_of(url: &Url) -> &str {
    &url[Position::BeforeHost..Position::AfterPort]
}

pub fn http_url(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.context("expected http://… or https://…")
}

#[derive(Clone)]
pub struct Remote {
    client: reqwest::Client,
    /// Without the credentials and query that it was given, so that it is safe to show.
    url: Url,
    given: Url,
    key: Option<String>,
    redirects: Redirects,
    /// How long the host has just told us to wait, while we do.
    waits: Arc<watch::Sender<Option<Duration>>>,
}

/// To which other origins a host may send us.
#[derive(Clone, Copy, PartialEq)]
pub enum Redirects {
    Nowhere,
    /// An archive has a CDN. HTTPS, or plain HTTP if the archive itself is private.
    ToDownloads,
}

impl Remote {
    pub fn new(url: Url, key: Option<String>, redirects: Redirects) -> Result<Self> {
        let client = http::client(redirects != Redirects::Nowhere || url.scheme() != "http")
            .read_timeout(SILENCE)
            .build()?;
        let shown = format!("{}://{}{}", url.scheme(), host_of(&url), url.path()).parse()?;
        Ok(Self { client, url: shown, given: url, key, redirects, waits: Arc::default() })
    }

    pub fn waits(&self) -> watch::Receiver<Option<Duration>> {
        self.waits.subscribe()
    }

    /// One attempt. An error never names the URL.
    pub async fn send_once(&self, request: RequestBuilder) -> Result<Response> {
        let send = |request: reqwest::Request| async move {
            ensure!(
                self.may_go_to(request.url()).await,
                "the host redirects elsewhere, to {}. Only a download's redirects are followed, over HTTPS",
                request.url().origin().ascii_serialization()
            );
            Ok(self.client.execute(request).await.map_err(reqwest::Error::without_url)?)
        };
        let request = request.build().map_err(reqwest::Error::without_url)?;
        http::check(http::follow(request, send).await?).await
    }

    async fn may_go_to(&self, to: &Url) -> bool {
        match (self.redirects, to.scheme()) {
            _ if to.origin() == self.url.origin() => true,
            (Redirects::ToDownloads, "https") => true,
            (Redirects::ToDownloads, "http") => {
                self.url.scheme() == "http" && address::is_private(&self.url).await
            }
            _ => false,
        }
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    /// The URL with its secrets, to open the same host's socket with.
    pub fn secret_url(&self) -> &Url {
        &self.given
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let (base, query) =
            (self.given[..Position::AfterPath].trim_end_matches('/'), self.given.query_pairs());
        let request =
            self.client.request(method, format!("{base}{path}")).query(&Vec::from_iter(query));
        match &self.key {
            Some(key) => request.bearer_auth(key),
            None => request,
        }
    }

    /// Sends a request that is safe to repeat. Waits out any number of 429s, and retries other
    /// passing failures a few times.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let (host, mut failures) = (host_of(&self.url), 0);
        let may_pass = |error: &anyhow::Error| match error.downcast_ref::<Refusal>() {
            Some(Refusal { wait: Some(wait), .. }) => {
                tracing::info!("{host} is limiting our rate; waiting {wait:.0?}");
                self.waits.send_replace(Some(*wait));
                true
            }
            Some(Refusal { status, .. }) if !status.is_server_error() => false,
            None if !error.is::<reqwest::Error>() => false,
            _ => {
                failures += 1;
                failures < ATTEMPTS
            }
        };
        let outcome = (|| async {
            self.send_once(request.try_clone().context("a request cannot be repeated")?).await
        })
        .retry(backoff::up_to(LONGEST_BACKOFF))
        .when(may_pass)
        .adjust(|error, pause| {
            error.downcast_ref().and_then(|refusal: &Refusal| refusal.wait).or(pause)
        })
        .await;
        self.waits.send_if_modified(|wait| wait.take().is_some());
        if failures == ATTEMPTS {
            outcome.context(format!("{host} keeps failing"))
        } else {
            outcome
        }
    }

    pub async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        json(self.send(request).await?).await
    }
}

pub async fn body(reply: Response) -> Result<Bytes> {
    http::body(reply, MAX_REPLY_BYTES).await
}

pub async fn json<T: DeserializeOwned>(reply: Response) -> Result<T> {
    serde_json::from_slice(&body(reply).await?).context("the reply is not what was expected")
}
