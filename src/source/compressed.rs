//! Jetstream v2's socket with zstd. Each message is then a frame
//! that needs the host's dictionary.

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures_util::StreamExt;
use reqwest::Method;
use tokio_tungstenite::tungstenite::{self, Message};
use zstd::bulk::Decompressor;

use super::{
    Endpoint, MAX_MESSAGE_BYTES, Protocol,
    socket::{Dialer, Socket, Websockets},
    xrpc::{self, Remote},
};
use crate::source::xrpc::Redirects;

/// Dials without compression where the host offers none.
pub struct Compressed;

/// Fetched for each connection: it is small, and the host refuses one that is out of date.
async fn dictionary(endpoint: &Endpoint) -> Result<(u32, Decompressor<'static>)> {
    let service = Remote::new(endpoint.service(), None, Redirects::Nowhere)?;
    let request = service.request(Method::GET, "/xrpc/network.bsky.jetstream.getZstdDictionary");
    let bytes = xrpc::body(service.send_once(request).await?).await?;
    let id =
        zstd::zstd_safe::get_dict_id_from_dict(&bytes).context("it is not a zstd dictionary")?;
    Ok((id.get(), Decompressor::with_dictionary(&bytes)?))
}

#[async_trait]
impl Dialer for Compressed {
    async fn dial(&self, endpoint: &Endpoint, cursor: Option<u64>) -> tungstenite::Result<Socket> {
        if endpoint.protocol != Protocol::JetstreamV2 {
            return Websockets.dial(endpoint, cursor).await;
        }
        let (id, mut decompressor) = match dictionary(endpoint).await {
            Ok(dictionary) => dictionary,
            Err(error) => {
                tracing::info!(source = %endpoint, "going without compression: {error:#}");
                return Websockets.dial(endpoint, cursor).await;
            }
        };
        let socket = Websockets.dial(&endpoint.with_dictionary(id), cursor).await?;
        let mut text = Vec::with_capacity(MAX_MESSAGE_BYTES);
        Ok(Box::new(socket.map(move |message| match message? {
            // One that is damaged or too large stays as it is, and is counted as a bad event.
            Message::Binary(frame)
                if decompressor.decompress_to_buffer(&frame, &mut text).is_ok() =>
            {
                Ok(Message::binary(text.clone()))
            }
            message => Ok(message),
        })))
    }
}
