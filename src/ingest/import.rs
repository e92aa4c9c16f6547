//! Loads a file of any supported format, which is told from its first bytes.

use std::io::{BufReader, Cursor, Read};

use anyhow::{Result, anyhow, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    sync::mpsc,
};
use tokio_util::io::SyncIoBridge;

use super::{backfill::repos::commit_repo, resyncs::SWEEPS_PER_BATCH};
use crate::{
    graph::{Event, Repair},
    source::{
        Sink,
        file::{csv, json_lines, repo},
    },
};

const SNIFF_BYTES: u64 = 4096;
const CAUSES_KEPT: usize = 50;

#[derive(Debug, Default)]
pub struct Tally {
    /// Durable in the store.
    pub loaded: u64,
    /// Valid, but nothing to do with blocks or mutes.
    pub irrelevant: u64,
    pub refused: u64,
    /// For the first few refusals.
    pub causes: Vec<String>,
    /// Blocks that came without a record key.
    pub keyless: u64,
}

impl Tally {
    pub fn refuse(&mut self, cause: String) {
        self.refused += 1;
        if self.causes.len() < CAUSES_KEPT {
            self.causes.push(cause);
        }
    }
}

/// A bad row is counted and skipped. An error means that the rest of the file was not read.
pub async fn import(
    mut input: impl AsyncRead + Unpin + Send + 'static,
    sink: &dyn Sink,
    tally: &mut Tally,
) -> Result<()> {
    let mut start = Vec::new();
    (&mut input).take(SNIFF_BYTES).read_to_end(&mut start).await?;
    let is_car = repo::is_car(&start);
    let input = AsyncReadExt::chain(Cursor::new(start), input);
    if is_car {
        let mut repo = repo::read(input).await?;
        repo.decoded.refused.drain(..).for_each(|cause| tally.refuse(cause));
        tally.loaded += commit_repo(sink, repo).await?;
        return Ok(());
    }

    // The file is read and parsed on its own thread while the previous batch is stored.
    let (batches, mut received) = mpsc::channel(1);
    let (input, batch_events) = (SyncIoBridge::new(input), sink.batch_events());
    let reading = tokio::task::spawn_blocking(move || read_text(input, batch_events, &batches));
    let mut resynced = Vec::new();
    while let Some(rows) = received.recv().await {
        let mut events = Vec::with_capacity(rows.len());
        for (line, row) in rows {
            match row {
                Ok(Some(event)) => events.push(event),
                Ok(None) => tally.irrelevant += 1,
                Err(error) => tally.refuse(format!("line {line}: {error:#}")),
            }
        }
        for event in &events {
            tally.keyless += u64::from(csv::has_derived_key(event));
            if let Event::Resync { did, resync } = event
                && resync.repair == Repair::File
            {
                resynced.push(Event::Resynced { did: did.clone(), resync: *resync });
            }
        }
        let count = events.len() as u64;
        sink.commit(events).await?;
        tally.loaded += count;
    }
    reading.await??;
    // Only this file's: another import may not have loaded its replacements yet.
    for events in resynced.chunks(SWEEPS_PER_BATCH) {
        sink.commit(events.to_vec()).await?;
    }
    Ok(())
}

type Rows = Vec<(u64, Result<Option<Event>>)>;

fn read_text(input: impl Read, batch_events: usize, batches: &mpsc::Sender<Rows>) -> Result<()> {
    let mut text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    let mut start = Vec::new();
    text.by_ref().take(SNIFF_BYTES).read_to_end(&mut start)?;
    let text = BufReader::with_capacity(1 << 16, Read::chain(&start[..], text));

    let mut rows = Rows::with_capacity(batch_events);
    let send =
        |rows: Rows| batches.blocking_send(rows).map_err(|_| anyhow!("the import was stopped"));
    let on_row = |line, row| {
        rows.push((line, row));
        if rows.len() < batch_events {
            Ok(())
        } else {
            send(std::mem::replace(&mut rows, Rows::with_capacity(batch_events)))
        }
    };
    let outcome = match start.trim_ascii_start() {
        [] if start.len() < SNIFF_BYTES as usize => bail!("the file is empty"),
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            bail!("the file is compressed; unpack it into `blocksieve import -`")
        }
        [b'P', b'K', 3, 4, ..] => bail!("this is a workbook or a zip file; save the sheet as CSV"),
        [b'[', ..] => {
            bail!("this is a JSON array; give one event to a line, as `jq -c '.[]'` does")
        }
        // By any line, since a capture may begin in the middle of one.
        start if start.split(|&byte| byte == b'\n').any(|line| line.starts_with(b"{")) => {
            json_lines::read(text, on_row)
        }
        _ => csv::read(text, on_row),
    };
    send(rows).and(outcome)
}
