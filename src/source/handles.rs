//! Handles to DIDs, by asking the one service that the operator named. The handle's own host is never
//! called.

use anyhow::{Context, Result, ensure};
use reqwest::Method;

use super::xrpc::{self, Remote};
use crate::graph::{Did, is_handle};

const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(10);

pub async fn resolve(resolver: &Remote, handle: &str) -> Result<Did> {
    #[derive(serde::Deserialize)]
    struct Resolved {
        did: Did,
    }
    let handle = handle.trim_start_matches('@').to_ascii_lowercase();
    ensure!(is_handle(&handle), "{handle:.100?} is neither a DID nor a handle");
    let request = resolver
        .request(Method::GET, "/xrpc/com.atproto.identity.resolveHandle")
        .query(&[("handle", &handle)]);
    let asking =
        async { xrpc::json::<Resolved>(resolver.send_once(request.timeout(TIMEOUT)).await?).await };
    Ok(asking.await.with_context(|| format!("could not resolve {handle}"))?.did)
}
