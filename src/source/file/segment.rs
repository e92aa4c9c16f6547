//! Jetstream v2's archive: a segment file is a header and then blocks, each a zstd frame of
//! columns. Numbers are little-endian.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::{
    graph::{Collection, Event, Micros, Replacement},
    source::wire::{
        jetstream::Sync,
        record::{AccountStatus, Operation, Payload},
    },
};

const HEADER_BYTES: usize = 256;
const FORMAT_VERSION: u16 = 1;
const MAX_FRAME_BYTES: u64 = 64 << 20;
/// Usual blocks unpack to a few megabytes.
const MAX_BLOCK_BYTES: u64 = 256 << 20;

/// Reads a sealed segment's blocks in order.
pub struct Segment<R> {
    input: R,
    blocks_left: u32,
}

impl<R: AsyncRead + Unpin> Segment<R> {
    pub async fn open(mut input: R) -> Result<Self> {
        let mut header = [0; HEADER_BYTES];
        input.read_exact(&mut header).await.context("the segment has no header")?;
        ensure!(
            header.starts_with(b"jss0") && header[4..12] != [0; 8],
            "this is not a sealed segment"
        );
        let version = u16::from_le_bytes([header[12], header[13]]);
        ensure!(version <= FORMAT_VERSION, "the segment has format {version}; upgrade blocksieve");
        Ok(Self { input, blocks_left: u32::from_le_bytes(header[14..18].try_into()?) })
    }

    pub fn frames<'a>(self) -> BoxStream<'a, Result<bytes::Bytes>>
    where
        R: Send + 'a,
    {
        stream::try_unfold(self, |mut file| async move {
            Ok(file.next_frame().await?.map(|frame| (frame.into(), file)))
        })
        .boxed()
    }

    /// The next block, still compressed.
    pub async fn next_frame(&mut self) -> Result<Option<Vec<u8>>> {
        let Some(left) = self.blocks_left.checked_sub(1) else { return Ok(None) };
        self.blocks_left = left;
        let length = self.input.read_u64_le().await.context("the segment is cut short")?;
        ensure!(length <= MAX_FRAME_BYTES, "a compressed block is over the limit of 64 MiB");
        let mut frame = vec![0; length as usize];
        self.input.read_exact(&mut frame).await.context("the segment is cut short")?;
        Ok(Some(frame))
    }
}

/// One event of the archive.
pub struct Row<'a> {
    pub seq: u64,
    pub time: Micros,
    pub kind: u8,
    pub collection: &'a [u8],
    pub did: &'a [u8],
    pub rkey: &'a [u8],
    pub rev: &'a [u8],
    pub payload: &'a [u8],
}

pub fn for_each_row(frame: &[u8], mut visit: impl FnMut(Row)) -> Result<()> {
    let block = match zstd::zstd_safe::get_frame_content_size(frame) {
        // In one pass, with no window to copy through.
        Ok(Some(size @ 1..=MAX_BLOCK_BYTES)) => zstd::bulk::decompress(frame, size as usize)?,
        _ => {
            let mut block = Vec::new();
            zstd::Decoder::with_buffer(frame)?.take(MAX_BLOCK_BYTES + 1).read_to_end(&mut block)?;
            block
        }
    };
    ensure!(block.len() as u64 <= MAX_BLOCK_BYTES, "a block unpacks to over the limit of 256 MiB");

    let rest = &mut &block[..];
    let rows = Numbers::take(rest, 1, 4)?.at(0) as usize;
    let mut column = |width| Numbers::take(rest, rows, width);
    let (seqs, witnessed, _indexed, kinds) = (column(8)?, column(8)?, column(8)?, column(1)?);
    let lengths = [column(1)?, column(2)?, column(1)?, column(1)?, column(4)?];
    let mut texts = [&block[..0]; 5];
    for (text, lengths) in texts.iter_mut().zip(&lengths) {
        *text = take(rest, (0..rows).map(|row| lengths.at(row) as usize).sum())?;
    }
    for row in 0..rows {
        let [collection, did, rkey, rev, payload] = std::array::from_fn(|column| {
            take(&mut texts[column], lengths[column].at(row) as usize).unwrap_or_default()
        });
        let (seq, time, kind) =
            (seqs.at(row), Micros(witnessed.at(row) as i64), kinds.at(row) as u8);
        visit(Row { seq, time, kind, collection, did, rkey, rev, payload });
    }
    Ok(())
}

impl Row<'_> {
    pub fn is_create(&self) -> bool {
        matches!(self.kind, 1 | 7)
    }

    /// A commit to a collection that is none of ours, as its columns alone show.
    pub fn is_foreign(&self) -> bool {
        let is_named = |ours: &Collection| ours.nsid().as_bytes() == self.collection;
        matches!(self.kind, 1..=3 | 7) && !Collection::STREAMED.iter().any(is_named)
    }

    pub fn event(&self) -> Result<Option<Event>> {
        let (author, seen) = (str::from_utf8(self.did)?, self.time);
        let action = match self.kind {
            // 7 is a create that follows a resync.
            1 | 2 | 7 => "create",
            3 => "delete",
            4 => return Ok(None),
            5 => {
                return serde_ipld_dagcbor::from_slice::<AccountStatus>(self.payload)?
                    .event(author, seen);
            }
            6 => {
                let sync = serde_ipld_dagcbor::from_slice::<Sync>(self.payload)?;
                return Ok(sync
                    .event(author, seen)?
                    .map(|event| event.replacing_by(Replacement::Archive)));
            }
            other => bail!("an archive row of unknown kind {other}"),
        };
        let [collection, rkey, rev] = [self.collection, self.rkey, self.rev]
            .map(|text| str::from_utf8(text).unwrap_or("\u{fffd}"));
        Operation {
            author,
            collection,
            rkey,
            rev,
            action,
            payload: Some(Payload::Cbor(self.payload)),
            seen,
        }
        .event()
    }
}

fn take<'a>(rest: &mut &'a [u8], length: usize) -> Result<&'a [u8]> {
    rest.split_off(..length).context("a block is shorter than its columns")
}

/// A column of unsigned numbers.
struct Numbers<'a> {
    bytes: &'a [u8],
    width: usize,
}

impl<'a> Numbers<'a> {
    fn take(rest: &mut &'a [u8], rows: usize, width: usize) -> Result<Self> {
        Ok(Self { bytes: take(rest, rows * width)?, width })
    }

    #[inline]
    fn at(&self, row: usize) -> u64 {
        match self.bytes[row * self.width..][..self.width] {
            [a] => a.into(),
            [a, b] => u16::from_le_bytes([a, b]).into(),
            [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
            ref eight => u64::from_le_bytes(eight.try_into().unwrap_or_default()),
        }
    }
}
