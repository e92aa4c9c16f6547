//! Carries a generation to and from the store, as the chunks of a snapshot file. The file's own
//! checksums tell a damaged one.

use std::{
    fs::File,
    io::{Read, Write},
};

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{snapshot::SnapshotFile, view::View};
use crate::{
    blocking::blocking,
    chaos::crash_point,
    checked_file::partial_file,
    graph::Publication,
    store::{Chunks, Patience, retry},
};

/// Half the size at which ScyllaDB warns about a cell.
const CHUNK_BYTES: u64 = 512 << 10;
const CHUNKS_IN_FLIGHT: usize = 8;

pub async fn upload(store: &dyn Chunks, file: &SnapshotFile, view: View) -> Result<Publication> {
    let (position, churn) = (view.position(), view.churn() as u64);
    let (file, local) = (file.clone(), partial_file(&file.options.data_dir)?);
    let mut input = blocking(move || {
        file.save_as(local.path(), &view)?;
        anyhow::Ok(File::open(local.path())?)
    })
    .await?;
    let (id, chunks) = (fastrand::u64(..), input.metadata()?.len().div_ceil(CHUNK_BYTES));
    stream::iter(0..chunks)
        .map(|index| {
            let mut bytes = Vec::with_capacity(CHUNK_BYTES as usize);
            let read = Read::take(&mut input, CHUNK_BYTES).read_to_end(&mut bytes);
            async move {
                read?;
                retry(Patience::SHORT, || store.put_chunk(id, index, bytes.clone())).await?;
                crash_point("mid-publish");
                anyhow::Ok(())
            }
        })
        .buffer_unordered(CHUNKS_IN_FLIGHT)
        .try_collect::<()>()
        .await?;
    Ok(Publication { id, chunks, position, churn })
}

pub async fn download(store: &dyn Chunks, file: &SnapshotFile, from: Publication) -> Result<View> {
    let (file, mut local) = (file.clone(), partial_file(&file.options.data_dir)?);
    let mut chunks = stream::iter(0..from.chunks)
        .map(|index| retry(Patience::SHORT, move || store.chunk(from.id, index)))
        .buffered(CHUNKS_IN_FLIGHT);
    while let Some(chunk) = chunks.try_next().await? {
        local.write_all(&chunk.context("a chunk of it is missing")?)?;
    }
    blocking(move || file.load_from(local.path())).await
}

/// What this fails to delete expires.
pub async fn withdraw(store: &dyn Chunks, Publication { id, chunks, .. }: Publication) {
    for index in 0..chunks {
        if store.drop_chunk(id, index).await.is_err() {
            return;
        }
    }
}
