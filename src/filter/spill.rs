//! Collects hashes by shard in a temporary file, so that a filter can be sized exactly and built
//! without holding every hash in memory.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    path::PathBuf,
};

use super::{SHARDS, shard_of};

/// 32 KiB a write, and 8 MiB of buffers in all: up to about a million keys never touch the disk.
const RUN_HASHES: usize = 4096;

pub struct Spill {
    folder: PathBuf,
    /// Has no name, so a crash leaves nothing behind.
    file: Option<File>,
    shards: Vec<Shard>,
    len: usize,
}

#[derive(Clone, Default)]
struct Shard {
    buffer: Vec<u64>,
    run_offsets: Vec<u64>,
}

impl Spill {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, file: None, shards: vec![Shard::default(); SHARDS], len: 0 }
    }

    pub fn keys(&self) -> usize {
        self.len
    }

    pub fn extend(&mut self, hashes: &[u64]) -> io::Result<()> {
        for &hash in hashes {
            let shard = &mut self.shards[shard_of(hash)];
            shard.buffer.push(hash);
            if shard.buffer.len() == RUN_HASHES {
                let file = match &mut self.file {
                    Some(file) => file,
                    none => none.insert(tempfile::tempfile_in(&self.folder)?),
                };
                shard.run_offsets.push(file.stream_position()?);
                file.write_all(bytemuck::cast_slice(&shard.buffer))?;
                shard.buffer.clear();
            }
        }
        self.len += hashes.len();
        Ok(())
    }

    /// Hands over each shard's hashes, in shard order.
    pub fn drain(mut self, mut take: impl FnMut(&[u64])) -> io::Result<()> {
        let mut hashes = Vec::new();
        for shard in self.shards {
            hashes.resize(shard.run_offsets.len() * RUN_HASHES, 0);
            if let Some(file) = &mut self.file {
                for (run, offset) in hashes.chunks_mut(RUN_HASHES).zip(shard.run_offsets) {
                    file.seek(SeekFrom::Start(offset))?;
                    file.read_exact(bytemuck::cast_slice_mut(run))?;
                }
            }
            hashes.extend(shard.buffer);
            take(&hashes);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::filter::test_hashes;

    #[test]
    fn returns_every_hash_in_its_shard_after_going_to_disk() {
        // Four shards only, so that a small test fills their buffers.
        let mut hashes: Vec<_> = test_hashes(0..50_000).map(|hash| hash >> 6).collect();
        let mut spill = Spill::new(std::env::temp_dir());
        spill.extend(&hashes).unwrap();
        assert!(spill.file.is_some());
        let mut shards = Vec::new();
        spill.drain(|shard| shards.push(shard.to_vec())).unwrap();
        shards.iter_mut().for_each(|shard| shard.sort());
        hashes.sort();
        assert_eq!(shards.len(), SHARDS);
        assert_eq!(shards.concat(), hashes);
    }
}
