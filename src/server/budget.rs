//! The memory that all large requests and replies may take together, on every port.

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::{HeaderMap, body::Body};
use tokio::sync::{Semaphore, SemaphorePermit};

/// Each may have this much, so that large ones cannot crowd out the usual pages.
const FREE_BYTES: usize = 64 << 10;
/// What all together may take beyond that.
const SHARED_BYTES: usize = 128 << 20;

static SHARED: Semaphore = Semaphore::const_new(SHARED_BYTES);

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("over the limit of {} MiB for a body", .0 >> 20)]
    TooLarge(usize),
    #[error("over {} MiB of large bodies are in flight", SHARED_BYTES >> 20)]
    Crowded,
    #[error("{0}")]
    Broken(String),
}

/// Given back when it is dropped.
#[derive(Default)]
pub struct Share(Option<SemaphorePermit<'static>>);

impl Share {
    pub fn grow_to(&mut self, bytes: usize) -> Result<(), Refusal> {
        let held = self.0.as_ref().map_or(0, SemaphorePermit::num_permits);
        if let more @ 1.. = bytes.saturating_sub(FREE_BYTES + held) {
            let more = SHARED
                .try_acquire_many(more.min(SHARED_BYTES + 1) as u32)
                .map_err(|_| Refusal::Crowded)?;
            match &mut self.0 {
                Some(held) => held.merge(more),
                none => *none = Some(more),
            }
        }
        Ok(())
    }

    /// Lasts as long as the bytes do.
    pub fn holding(self, bytes: Vec<u8>) -> Bytes {
        struct Held(Vec<u8>, #[expect(dead_code, reason = "kept to be dropped")] Share);
        impl AsRef<[u8]> for Held {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        Bytes::from_owner(Held(bytes, self))
    }
}

/// A body and its trailers. Bytes are charged as they arrive, so merely announcing a length reserves nothing.
pub async fn receive<B>(
    mut body: B,
    max_bytes: usize,
) -> Result<(Bytes, Option<HeaderMap>), Refusal>
where
    B: Body<Data = Bytes, Error: ToString> + Unpin,
{
    let broken = |error: B::Error| Refusal::Broken(error.to_string());
    match body.size_hint().exact() {
        Some(length) if length > max_bytes as u64 => return Err(Refusal::TooLarge(max_bytes)),
        // Spares the usual page a copy.
        Some(length) if length <= FREE_BYTES as u64 => {
            let whole = body.collect().await.map_err(broken)?;
            let trailers = whole.trailers().cloned();
            return Ok((whole.to_bytes(), trailers));
        }
        _ => {}
    }
    let (mut bytes, mut share, mut trailers) = (Vec::new(), Share::default(), None);
    while let Some(frame) = body.frame().await {
        match frame.map_err(broken)?.into_data() {
            Ok(data) if bytes.len() + data.len() > max_bytes => {
                return Err(Refusal::TooLarge(max_bytes));
            }
            Ok(data) => {
                share.grow_to(bytes.len() + data.len())?;
                bytes.extend_from_slice(&data);
            }
            Err(frame) => trailers = frame.into_trailers().ok(),
        }
    }
    Ok((share.holding(bytes), trailers))
}
