//! HTTP calls to a service that the operator named, with patience for rate limits.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use backon::Retryable;
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use reqwest::{Method, RequestBuilder, Response, StatusCode, header, header::HeaderMap, redirect};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use url::{Position, Url};

use super::address;
use crate::backoff;

const MAX_REPLY_BYTES: usize = 64 << 20;
const MOST_REDIRECTS: usize = 5;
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

/// Any reply but a success.
#[derive(Debug, thiserror::Error)]
#[error("{status}: {body:.300}")]
pub struct Refusal {
    pub status: StatusCode,
    pub body: String,
    /// How long a host that limits our rate wants us to wait.
    pub wait: Option<Duration>,
}

/// A redirect that was not followed.
#[derive(Debug, thiserror::Error)]
#[error("the host redirects elsewhere, to {}. Only a download's redirects are followed, over HTTPS", .0.origin().ascii_serialization())]
pub struct Elsewhere(pub Url);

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
        let client = client(redirects != Redirects::Nowhere || url.scheme() != "http")
            .read_timeout(SILENCE)
            .build()?;
        let shown = format!("{}://{}{}", url.scheme(), host_of(&url), url.path()).parse()?;
        Ok(Self { client, url: shown, given: url, key, redirects, waits: Arc::default() })
    }

    pub fn waits(&self) -> watch::Receiver<Option<Duration>> {
        self.waits.subscribe()
    }

    /// One attempt. Redirects are followed here and not by the client, so that no chain of them can
    /// bring the key to another origin. An error never names the URL.
    pub async fn send_once(&self, request: RequestBuilder) -> Result<Response> {
        let mut request = request.build().map_err(reqwest::Error::without_url)?;
        for _ in 0..MOST_REDIRECTS {
            let again = request.try_clone().context("a request cannot be repeated")?;
            let reply = self.client.execute(again).await.map_err(reqwest::Error::without_url)?;
            let Some(to) = redirection(&reply) else { return check(reply).await };
            if to.origin() != self.url.origin() {
                let is_allowed = match (self.redirects, to.scheme()) {
                    (Redirects::ToDownloads, "https") => true,
                    (Redirects::ToDownloads, "http") => {
                        self.url.scheme() == "http" && address::is_private(&self.url).await
                    }
                    _ => false,
                };
                ensure!(is_allowed, Elsewhere(to));
                request.headers_mut().remove(header::AUTHORIZATION);
            }
            *request.url_mut() = to;
        }
        bail!("the host redirects more than {MOST_REDIRECTS} times")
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

/// A client that names us and follows no redirects. A slim container may have no certificate
/// authorities to load, and plain HTTP must work there.
pub fn client(needs_tls: bool) -> reqwest::ClientBuilder {
    let authorities =
        if needs_tls { rustls_native_certs::load_native_certs().certs } else { Vec::new() };
    reqwest::Client::builder()
        .user_agent(concat!("blocksieve/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .connect_timeout(Duration::from_secs(10))
        .tls_certs_only(
            authorities.iter().filter_map(|der| reqwest::Certificate::from_der(der).ok()),
        )
}

/// Where a reply sends us, if it does.
pub fn redirection(reply: &Response) -> Option<Url> {
    let to = reply.headers().get(header::LOCATION).filter(|_| reply.status().is_redirection())?;
    reply.url().join(to.to_str().ok()?).ok()
}

/// Turns any reply but a success into a [`Refusal`].
pub async fn check(reply: Response) -> Result<Response> {
    let status = reply.status();
    if status.is_success() {
        return Ok(reply);
    }
    let wait = (status == StatusCode::TOO_MANY_REQUESTS).then(|| {
        retry_after(reply.headers()).unwrap_or(LONGEST_BACKOFF).max(Duration::from_millis(100))
    });
    let body = String::from_utf8_lossy(&body(reply).await.unwrap_or_default()).into_owned();
    Err(Refusal { status, body, wait }.into())
}

pub async fn body(reply: Response) -> Result<Bytes> {
    let body = Limited::new(reqwest::Body::from(reply), MAX_REPLY_BYTES).collect().await;
    Ok(body
        .map_err(anyhow::Error::from_boxed)
        .context("could not read a reply of up to 64 MiB")?
        .to_bytes())
}

pub async fn json<T: DeserializeOwned>(reply: Response) -> Result<T> {
    serde_json::from_slice(&body(reply).await?).context("the reply is not what was expected")
}

/// `Retry-After` is a number of seconds or a date. A PDS sends `RateLimit-Reset` instead, as a Unix
/// time; by the draft standard that is a number of seconds too.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name: &str| headers.get(name)?.to_str().ok();
    let date = |name| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text(name)?).ok();
    // By the host's own clock, if it tells it.
    let now = date("date").unwrap_or_else(jiff::Timestamp::now).as_second();
    let seconds = |name| text(name)?.parse::<i64>().ok();
    let reset = seconds("ratelimit-reset")
        .map(|reset| if reset > 1_000_000_000 { reset - now } else { reset });
    let seconds = seconds("retry-after")
        .or_else(|| Some(date("retry-after")?.as_second() - now))
        .or(reset)?;
    Some(Duration::from_secs(seconds.max(0) as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_limit_is_waited_out_by_the_hosts_clock() {
        for (name, value, seconds) in [
            ("retry-after", "7", 7),
            ("retry-after", "Sun, 09 Sep 2001 01:47:00 GMT", 20),
            ("ratelimit-reset", "1000000090", 90),
            ("ratelimit-reset", "12", 12),
        ] {
            let headers = [("date", "Sun, 09 Sep 2001 01:46:40 GMT"), (name, value)];
            let headers =
                headers.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            assert_eq!(
                retry_after(&HeaderMap::from_iter(headers)),
                Some(Duration::from_secs(seconds))
            );
        }
    }
}
