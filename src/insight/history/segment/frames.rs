//! The tail of a segment's files: parts that are compressed and checksummed one by one, so that a
//! query reads only those it needs.

use std::{fs::File, os::unix::fs::FileExt};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use xxhash_rust::xxh3::xxh3_64;

/// Where each frame ends, and its checksum. The last one ends where the file does.
#[derive(Default, Serialize, Deserialize)]
pub struct Directory(Vec<(u64, u64)>);

pub struct FrameWriter {
    pub directory: Directory,
    pub bytes: Vec<u8>,
    compressor: zstd::bulk::Compressor<'static>,
}

impl FrameWriter {
    pub fn new() -> Result<Self> {
        Ok(Self {
            directory: Directory::default(),
            bytes: Vec::new(),
            compressor: zstd::bulk::Compressor::new(3)?,
        })
    }

    pub fn push(&mut self, value: &(impl Serialize + ?Sized)) -> Result<()> {
        let frame = self.compressor.compress(&postcard::to_stdvec(value)?)?;
        self.bytes.extend(&frame);
        self.directory.0.push((self.bytes.len() as u64, xxh3_64(&frame)));
        Ok(())
    }
}

impl Directory {
    pub fn read<T: DeserializeOwned>(&self, file: &File, index: usize) -> Result<T> {
        let &(end, checksum) = self.0.get(index).context("a part is missing")?;
        let start = index.checked_sub(1).map_or(0, |previous| self.0[previous].0);
        let base = file
            .metadata()?
            .len()
            .checked_sub(self.0[self.0.len() - 1].0)
            .context("it is cut short")?;
        let mut frame = vec![0; (end - start) as usize];
        file.read_exact_at(&mut frame, base + start)?;
        ensure!(xxh3_64(&frame) == checksum, "the checksum of a part is wrong");
        // In one call, which spares the buffers of a stream.
        let length = zstd::zstd_safe::get_frame_content_size(&frame)
            .ok()
            .flatten()
            .context("a part has no length")?;
        Ok(postcard::from_bytes(&zstd::bulk::decompress(&frame, length as usize)?)?)
    }
}
