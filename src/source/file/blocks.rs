//! A CAR's blocks by their hashes. They may come in any order, so all must be kept until the last has
//! come. Beyond a megabyte they and their index go to temporary files.

use std::{
    hash::BuildHasher,
    io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write},
};

use foldhash::quality::RandomState;
use tempfile::SpooledTempFile;

const IN_MEMORY: usize = 1 << 20;
/// A digest, a kind and a length.
const HEADER_BYTES: usize = 37;
/// A slot of the index holds one more than a block's offset, and above that some bits of its hash.
const OFFSET_BITS: u32 = 40;

pub type Digest = [u8; 32];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    TreeNode,
    Record,
    /// A record of a collection that is none of ours. Its bytes are not kept.
    Foreign,
}

#[derive(Clone, Copy)]
pub struct Block {
    pub kind: Kind,
    pub length: usize,
    offset: u64,
}

pub struct BlockWriter {
    file: BufWriter<SpooledTempFile>,
    count: u64,
    node_bytes: u64,
}

impl BlockWriter {
    pub fn new() -> Self {
        Self {
            file: BufWriter::with_capacity(1 << 16, SpooledTempFile::new(IN_MEMORY)),
            count: 0,
            node_bytes: 0,
        }
    }

    pub fn add(&mut self, digest: Digest, kind: Kind, bytes: &[u8]) -> io::Result<()> {
        let bytes = if kind == Kind::Foreign { &[] } else { bytes };
        self.count += 1;
        if kind == Kind::TreeNode {
            self.node_bytes += bytes.len() as u64;
        }
        self.file.write_all(&digest)?;
        self.file.write_all(&[kind as u8])?;
        self.file.write_all(&(bytes.len() as u32).to_le_bytes())?;
        self.file.write_all(bytes)
    }

    /// Blocks.
    pub fn finish(self) -> io::Result<Blocks> {
        let mut index = Index {
            file: SpooledTempFile::new(IN_MEMORY),
            slots: 2 * self.count + 1,
            hasher: RandomState::default(),
        };
        index.file.set_len(8 * index.slots)?;
        let mut file = self.file.into_inner()?;
        file.rewind()?;
        let (mut reader, mut offset) = (BufReader::with_capacity(1 << 16, file), 0);
        for _ in 0..self.count {
            let (digest, block) = read_header(&mut reader, offset)?;
            index.insert(&digest, offset, |earlier| {
                // Rare: nearly always the same block again.
                let position = reader.stream_position()?;
                reader.seek(SeekFrom::Start(earlier))?;
                let is_same = read_header(&mut reader, earlier)?.0 == digest;
                reader.seek(SeekFrom::Start(position))?;
                Ok(is_same)
            })?;
            reader.seek_relative(block.length as i64)?;
            offset += (HEADER_BYTES + block.length) as u64;
        }
        Ok(Blocks { file: reader.into_inner(), index, node_bytes: self.node_bytes })
    }
}

fn read_header(file: &mut impl Read, offset: u64) -> io::Result<(Digest, Block)> {
    let mut header = [0; HEADER_BYTES];
    file.read_exact(&mut header)?;
    let [digest @ .., kind, a, b, c, d] = header;
    let kind = [Kind::TreeNode, Kind::Record, Kind::Foreign][usize::from(kind)];
    Ok((digest, Block { kind, length: u32::from_le_bytes([a, b, c, d]) as usize, offset }))
}

/// A hash table with linear probing, never over half full.
struct Index {
    file: SpooledTempFile,
    slots: u64,
    hasher: RandomState,
}

impl Index {
    /// The slot in which the search for a digest ends, and whether it is there. `is_it` is given offsets.
    fn probe(
        &mut self,
        digest: &Digest,
        mut is_it: impl FnMut(u64) -> io::Result<bool>,
    ) -> io::Result<(u64, bool)> {
        let hash = self.hasher.hash_one(digest);
        let mut slot = hash % self.slots;
        loop {
            let mut bytes = [0; 8];
            self.file.seek(SeekFrom::Start(8 * slot))?;
            self.file.read_exact(&mut bytes)?;
            let entry = u64::from_le_bytes(bytes);
            if entry == 0 {
                return Ok((slot, false));
            }
            if entry >> OFFSET_BITS == hash >> OFFSET_BITS && is_it(entry % (1 << OFFSET_BITS) - 1)?
            {
                return Ok((slot, true));
            }
            slot = (slot + 1) % self.slots;
        }
    }

    fn insert(
        &mut self,
        digest: &Digest,
        offset: u64,
        is_it: impl FnMut(u64) -> io::Result<bool>,
    ) -> io::Result<()> {
        let (slot, false) = self.probe(digest, is_it)? else { return Ok(()) };
        let entry = self.hasher.hash_one(digest) >> OFFSET_BITS << OFFSET_BITS | (offset + 1);
        self.file.seek(SeekFrom::Start(8 * slot))?;
        self.file.write_all(&entry.to_le_bytes())
    }
}

/// Every call here blocks.
pub struct Blocks {
    file: SpooledTempFile,
    index: Index,
    /// Of all the tree's nodes together.
    pub node_bytes: u64,
}

impl Blocks {
    pub fn find(&mut self, digest: &Digest) -> io::Result<Option<Block>> {
        let mut found = None;
        self.index.probe(digest, |offset| {
            self.file.seek(SeekFrom::Start(offset))?;
            let (its, block) = read_header(&mut self.file, offset)?;
            found = (its == *digest).then_some(block);
            Ok(found.is_some())
        })?;
        Ok(found)
    }

    pub fn bytes(&mut self, block: Block) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; block.length];
        self.file.seek(SeekFrom::Start(block.offset + HEADER_BYTES as u64))?;
        self.file.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}
