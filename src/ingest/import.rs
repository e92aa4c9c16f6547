//! Loads a file of any supported format, which is told from its first bytes.

use std::io::{BufReader, Cursor, Read};

use anyhow::{Result, anyhow, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    sync::mpsc,
};
use tokio_util::io::SyncIoBridge;

use super::{Tally, resyncs::ENDS_PER_BATCH};
use crate::{
    graph::{Did, Event, Micros, Record, Replacement, Rev},
    source::{
        Sink,
        file::{
            OnRow,
            columns::{has_derived_key, impossible_account},
            csv, json_lines, repo,
        },
    },
};

const SNIFF_BYTES: u64 = 4096;
/// Few enough to stay in the processor's cache.
const DIRECT_BATCH_EVENTS: usize = 256;

/// `mutes_of` is the account whose `getMutes` replies these are, if any are.
///
/// A bad row is counted and skipped. An error means that the rest of the file was not read.
pub async fn import(
    mut input: impl AsyncRead + Unpin + Send + 'static,
    sink: &dyn Sink,
    mutes_of: Option<Did>,
    tally: &mut Tally,
) -> Result<()> {
    let mut start = Vec::new();
    (&mut input).take(SNIFF_BYTES).read_to_end(&mut start).await?;
    let is_car = repo::is_car(&start);
    let input = AsyncReadExt::chain(Cursor::new(start), input);
    if is_car {
        let mut repo = repo::read(input).await?;
        // A revision from the future would outrank all that is to come.
        let rev = if repo.rev.is_ahead_of(Micros::now()) { Rev::default() } else { repo.rev };
        let replacement = Replacement::File(rev);
        let mut events = vec![Event::Begin { did: repo.did.clone(), replacement }];
        while let Some(decoded) = repo.next().await? {
            decoded.refused.into_iter().for_each(|cause| tally.refuse(cause));
            if events.len() >= sink.batch_events() {
                sink.commit(std::mem::take(&mut events)).await?;
            }
            for event in decoded.events {
                if let Event::Record { key, record } = event {
                    events.push(Event::Copied { key, record: Record { rev, ..record } });
                    tally.loaded += 1;
                }
            }
        }
        events.push(Event::End { did: repo.did, replacement });
        sink.commit(events).await?;
        return Ok(());
    }

    // The file is read and parsed on its own thread while the previous batch is stored.
    let (batches, mut received) = mpsc::channel(1);
    let (input, direct) = (SyncIoBridge::new(input), sink.direct());
    let batch_events = if direct.is_some() { DIRECT_BATCH_EVENTS } else { sink.batch_events() };
    let reading = tokio::task::spawn_blocking(move || {
        let send =
            |events| batches.blocking_send(events).map_err(|_| anyhow!("the import was stopped"));
        let mut rows = Rows { tally: Tally::default(), events: Vec::new(), resynced: Vec::new() };
        let hand_over = |rows: &mut Rows| {
            let events = std::mem::replace(&mut rows.events, Vec::with_capacity(batch_events));
            let Some(direct) = &direct else { return send(events) };
            rows.tally.loaded += events.len() as u64;
            direct(events)
        };
        let outcome = read_text(input, mutes_of.as_ref(), |line, row| {
            rows.take(line, row);
            if rows.events.len() < batch_events { Ok(()) } else { hand_over(&mut rows) }
        });
        (hand_over(&mut rows).and(outcome), rows)
    });
    while let Some(events) = received.recv().await {
        let count = events.len() as u64;
        sink.commit(events).await?;
        tally.loaded += count;
    }
    let (outcome, rows) = reading.await?;
    *tally = Tally { loaded: tally.loaded + rows.tally.loaded, ..rows.tally };
    outcome?;
    // Only this file's, since another import may not have loaded its replacements yet; and none if a
    // replacement may be among the rows that were refused.
    for events in rows.resynced.chunks(ENDS_PER_BATCH).filter(|_| tally.refused == 0) {
        sink.commit(events.to_vec()).await?;
    }
    Ok(())
}

struct Rows {
    tally: Tally,
    events: Vec<Event>,
    /// The ends of the resyncs that the file has begun.
    resynced: Vec<Event>,
}

impl Rows {
    fn take(&mut self, line: u64, row: Result<Option<Event>>) {
        let event = match row {
            Ok(Some(claim @ (Event::Note { .. } | Event::InitialNote { .. }))) => {
                return self.tally.claims.push(claim);
            }
            Ok(Some(spare @ Event::Spare { .. })) => return self.tally.spares.push(spare),
            Ok(Some(event)) => event,
            Ok(None) => return self.tally.irrelevant += 1,
            Err(error) => return self.tally.refuse(format!("line {line}: {error:#}")),
        };
        self.tally.keyless += u64::from(has_derived_key(&event));
        if let Some(cause) = impossible_account(&event) {
            self.tally.warn(format!("line {line}: {cause}"));
        }
        if let Event::Begin { did, replacement: replacement @ Replacement::File(_) } = &event {
            self.resynced.push(Event::End { did: did.clone(), replacement: *replacement });
        }
        self.events.push(event);
    }
}

fn read_text(input: impl Read, mutes_of: Option<&Did>, on_row: impl OnRow) -> Result<()> {
    let mut text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    let mut start = Vec::new();
    text.by_ref().take(SNIFF_BYTES).read_to_end(&mut start)?;
    let text = BufReader::with_capacity(1 << 16, Read::chain(&start[..], text));
    let first_line = start
        .trim_ascii_start()
        .split(|byte| b"\r\n".contains(byte))
        .next()
        .unwrap_or_default()
        .trim_ascii();

    match start.trim_ascii_start() {
        [] if start.len() < SNIFF_BYTES as usize => bail!("the file is empty"),
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            bail!("the file is compressed; unpack it into `blocksieve import -`")
        }
        [b'P', b'K', 3, 4, ..] => bail!("this is a workbook or a zip file; save the sheet as CSV"),
        [b'[', ..] => {
            bail!("this is a JSON array; give one event to a line, as `jq -c '.[]'` does")
        }
        [b'{', ..]
            if first_line == b"{" || first_line.ends_with(b"[") && first_line.len() < 100 =>
        {
            json_lines::read_documents(text, mutes_of, on_row)
        }
        // By any line, since a capture may begin in the middle of one.
        start if start.split(|&byte| byte == b'\n').any(|line| line.starts_with(b"{")) => {
            json_lines::read(text, mutes_of, on_row)
        }
        _ => csv::read(text, on_row),
    }
}
