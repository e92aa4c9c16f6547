//! A segment's bytes. A download that breaks goes on where it was, since a segment is large and the
//! archive is metered.

use std::io;

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::{Stream, stream};
use reqwest::{Method, RequestBuilder, Response, StatusCode, header};

use crate::source::xrpc::Remote;

struct Download<'a> {
    service: &'a Remote,
    name: &'a str,
    reply: Response,
    /// Names the version of the file, which compaction may rewrite.
    tag: Option<header::HeaderValue>,
    received: u64,
    /// How much had been received when it last broke.
    broke_at: Option<u64>,
}

fn request(service: &Remote, name: &str) -> RequestBuilder {
    service.request(Method::GET, "/xrpc/network.bsky.jetstream.getSegment").query(&[("name", name)])
}

pub async fn segment<'a>(
    service: &'a Remote,
    name: &'a str,
) -> Result<impl Stream<Item = io::Result<Bytes>> + 'a> {
    let reply = service.send(request(service, name)).await?;
    let tag = reply.headers().get(header::ETAG).cloned();
    let download = Download { service, name, reply, tag, received: 0, broke_at: None };
    Ok(stream::try_unfold(download, |mut download| async {
        let chunk = download.next().await.map_err(io::Error::other)?;
        Ok(chunk.map(|chunk| (chunk, download)))
    }))
}

impl Download<'_> {
    async fn next(&mut self) -> Result<Option<Bytes>> {
        loop {
            let error = match self.reply.chunk().await {
                Ok(chunk) => return Ok(chunk.inspect(|chunk| self.received += chunk.len() as u64)),
                Err(error) => error.without_url(),
            };
            let has_advanced = self.broke_at.replace(self.received) != Some(self.received);
            let Some(tag) = self.tag.as_ref().filter(|_| has_advanced) else {
                return Err(error.into());
            };
            let rest = request(self.service, self.name)
                .header(header::RANGE, format!("bytes={}-", self.received));
            self.reply = self.service.send(rest.header(header::IF_RANGE, tag)).await?;
            ensure!(
                self.reply.status() == StatusCode::PARTIAL_CONTENT,
                "it changed during the download"
            );
        }
    }
}
