//! What every HTTP call shares, whether the operator or a stranger named its host.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use reqwest::{Request, Response, StatusCode, header, header::HeaderMap, redirect};
use url::Url;

const MOST_REDIRECTS: usize = 5;
/// An error's text is only ever shown or matched.
const MOST_REFUSAL_BYTES: usize = 64 << 10;
const UNSTATED_PAUSE: Duration = Duration::from_secs(30);
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(86_400);

/// Any reply but a success.
#[derive(Debug, thiserror::Error)]
#[error("{status}: {body:.300}")]
pub struct Refusal {
    pub status: StatusCode,
    pub body: String,
    /// How long a host that limits our rate wants us to wait.
    pub wait: Option<Duration>,
}

#[derive(Debug, thiserror::Error)]
#[error("the reply is over the limit of {} MiB", .0 >> 20)]
pub struct TooLong(usize);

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

/// Follows redirects, each through `send`, which may refuse its address. That is done here and not by
/// the client, so that no chain of them can bring a key to another origin.
pub async fn follow<F>(mut request: Request, send: impl Fn(Request) -> F) -> Result<Response>
where
    F: Future<Output = Result<Response>>,
{
    let origin = request.url().origin();
    for _ in 0..MOST_REDIRECTS {
        let reply = send(request.try_clone().context("a request cannot be repeated")?).await?;
        let Some(to) = redirection(&reply) else { return Ok(reply) };
        if to.origin() != origin {
            request.headers_mut().remove(header::AUTHORIZATION);
        }
        *request.url_mut() = to;
    }
    bail!("the host redirects more than {MOST_REDIRECTS} times")
}

fn redirection(reply: &Response) -> Option<Url> {
    let to = reply.headers().get(header::LOCATION).filter(|_| reply.status().is_redirection())?;
    reply.url().join(to.to_str().ok()?).ok()
}

/// Turns any reply but a success into a [`Refusal`].
pub async fn check(reply: Response) -> Result<Response> {
    let status = reply.status();
    if status.is_success() {
        return Ok(reply);
    }
    let wait = (status == StatusCode::TOO_MANY_REQUESTS).then(|| pause(reply.headers()));
    let body = body(reply, MOST_REFUSAL_BYTES).await.unwrap_or_default();
    Err(Refusal { status, body: String::from_utf8_lossy(&body).into(), wait }.into())
}

pub async fn body(reply: Response, limit: usize) -> Result<Bytes> {
    match Limited::new(reqwest::Body::from(reply), limit).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) => match error.downcast::<reqwest::Error>() {
            Ok(error) => Err(error.without_url().into()),
            Err(_) => Err(TooLong(limit).into()),
        },
    }
}

/// How long a host that limits our rate is to be left alone.
pub fn pause(headers: &HeaderMap) -> Duration {
    retry_after(headers).unwrap_or(UNSTATED_PAUSE).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

/// `Retry-After` is a number of seconds or a date. A PDS sends `RateLimit-Reset` instead, as a Unix
/// time; by the draft standard that is a number of seconds too.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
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
