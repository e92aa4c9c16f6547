//! Fetches a dump's files from a static host, going on where a download or an earlier run was cut.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use backon::Retryable;
use indicatif::ProgressBar;
use reqwest::{Method, StatusCode, header};
use tokio::{fs::OpenOptions, io::AsyncWriteExt};

use super::manifest::Part;
use crate::{backoff, source::xrpc::Remote};

/// Cuts in a row that may leave no more than there was.
const ATTEMPTS: u32 = 6;

/// The file's name must change with its content, since what is there already is trusted to be its start.
pub async fn download(host: &Remote, part: &Part, file: &Path, bar: &ProgressBar) -> Result<()> {
    let length = || file.metadata().map_or(0, |file| file.len());
    let (before, mut most, mut failures) = (bar.position(), length(), 0);
    let is_cut = |error: &anyhow::Error| {
        failures = if length() > most { 1 } else { failures + 1 };
        most = most.max(length());
        error.is::<Cut>() && failures < ATTEMPTS
    };
    let attempt = || fetch_rest(host, part, file, |held| bar.set_position(before + held));
    let outcome =
        attempt.retry(backoff::up_to(std::time::Duration::from_secs(10))).when(is_cut).await;
    outcome.with_context(|| format!("could not download {}", part.path))
}

#[derive(Debug, thiserror::Error)]
#[error("it keeps being cut short; the same command resumes it")]
struct Cut;

async fn fetch_rest(host: &Remote, part: &Part, path: &Path, report: impl Fn(u64)) -> Result<()> {
    let mut file = OpenOptions::new().create(true).append(true).open(path).await?;
    let mut held = file.metadata().await?.len();
    report(held);
    if held >= part.bytes {
        return Ok(());
    }
    let mut request = host.request(Method::GET, &format!("/{}", part.path));
    if held > 0 {
        request = request.header(header::RANGE, format!("bytes={held}-"));
    }
    let mut reply = host.send(request).await?;
    // Not every host knows ranges.
    if reply.status() != StatusCode::PARTIAL_CONTENT {
        file.set_len(0).await?;
        held = 0;
    }
    let too_other = |bytes: u64| {
        format!("the host's has {bytes} bytes or more, and the manifest says {}", part.bytes)
    };
    if let Some(length) = reply.content_length() {
        ensure!(
            held + length == part.bytes,
            "the host's has {} bytes, and the manifest says {}",
            held + length,
            part.bytes
        );
    }
    while let Ok(Some(chunk)) = reply.chunk().await {
        held += chunk.len() as u64;
        ensure!(held <= part.bytes, too_other(held));
        file.write_all(&chunk).await?;
        report(held);
    }
    file.flush().await?;
    ensure!(held == part.bytes, Cut);
    Ok(())
}
