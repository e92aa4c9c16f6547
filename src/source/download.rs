//! A large file's bytes. A download that breaks goes on where it was, since an archive is metered and a
//! dump takes long.

use std::{io, time::Duration};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::{Stream, stream};
use reqwest::{RequestBuilder, Response, StatusCode, header};

use super::xrpc::Remote;

/// Cuts in a row that may bring nothing new.
const ATTEMPTS: u32 = 6;

/// How to know that a file is still the one whose start we have.
#[derive(Clone, Copy, PartialEq)]
pub enum Version {
    /// By its `ETag`. Without one it is not resumed.
    Tagged,
    /// The caller has its checksum.
    CheckedLater,
}

pub struct Download<'a> {
    service: &'a Remote,
    request: RequestBuilder,
    version: Version,
    tag: Option<header::HeaderValue>,
    reply: Option<Response>,
    /// How many of the file's bytes the caller has.
    held: u64,
    /// How many of the reply's bytes it has too, since not every host knows ranges.
    repeated: u64,
    cuts: u32,
}

impl<'a> Download<'a> {
    /// Of all that follows the first `held` bytes.
    pub async fn begin(
        service: &'a Remote,
        request: RequestBuilder,
        version: Version,
        held: u64,
    ) -> Result<Self> {
        let mut download =
            Self { service, request, version, tag: None, reply: None, held, repeated: 0, cuts: 0 };
        download.ask().await?;
        Ok(download)
    }

    /// The whole file's, if the host has said. Ask before reading.
    pub fn length(&self) -> Option<u64> {
        Some(self.reply.as_ref()?.content_length()? + self.held - self.repeated)
    }

    async fn ask(&mut self) -> Result<()> {
        let mut request = self.request.try_clone().expect("it has no body");
        if self.held > 0 {
            request = request.header(header::RANGE, format!("bytes={}-", self.held));
        }
        if let Some(tag) = &self.tag {
            request = request.header(header::IF_RANGE, tag);
        }
        let reply = self.service.send(request).await?;
        let is_whole = reply.status() != StatusCode::PARTIAL_CONTENT;
        if self.version == Version::Tagged {
            ensure!(!is_whole || self.held == 0, "it changed during the download");
            self.tag = self.tag.take().or(reply.headers().get(header::ETAG).cloned());
        }
        self.repeated = if is_whole { self.held } else { 0 };
        self.reply = Some(reply);
        Ok(())
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        while let Some(reply) = &mut self.reply {
            match reply.chunk().await {
                Ok(None) => self.reply = None,
                Ok(Some(mut chunk)) => {
                    let known = chunk.split_to(self.repeated.min(chunk.len() as u64) as usize);
                    self.repeated -= known.len() as u64;
                    if !chunk.is_empty() {
                        self.held += chunk.len() as u64;
                        self.cuts = 0;
                        return Ok(Some(chunk));
                    }
                }
                Err(error) => {
                    self.cuts += 1;
                    if self.cuts == ATTEMPTS
                        || self.version == Version::Tagged && self.tag.is_none()
                    {
                        return Err(anyhow::Error::from(error.without_url())
                            .context("it keeps being cut short"));
                    }
                    tokio::time::sleep(Duration::from_millis(50) * ((1 << self.cuts) - 2)).await;
                    self.ask().await?;
                }
            }
        }
        Ok(None)
    }

    pub fn into_stream(self) -> impl Stream<Item = io::Result<Bytes>> + 'a {
        stream::try_unfold(self, |mut download| async {
            let chunk = download.next().await.map_err(io::Error::other)?;
            Ok(chunk.map(|chunk| (chunk, download)))
        })
    }
}
