//! JSON Lines: a capture of Jetstream v1 or v2, or an export of our own.

use std::io::{BufRead, Read};

use anyhow::{Result, anyhow, ensure};

use super::{
    OnRow,
    export::{FORMAT_VERSION, Footer, Header},
};
use crate::{
    graph::{Event, Repair},
    source::{
        MAX_MESSAGE_BYTES,
        wire::{Decoded, jetstream},
    },
};

const CUT_SHORT: &str = "the export is incomplete: its last line should count the rows before it";

pub fn read(mut input: impl BufRead, mut on_row: impl OnRow) -> Result<()> {
    let mut buffer = Vec::new();
    // Within an export, the rows so far.
    let mut exported = None;
    for number in 1.. {
        buffer.clear();
        if input.by_ref().take(MAX_MESSAGE_BYTES as u64 + 1).read_until(b'\n', &mut buffer)? == 0 {
            break;
        }
        let line = buffer.trim_ascii();
        if buffer.len() > MAX_MESSAGE_BYTES {
            if !buffer.ends_with(b"\n") {
                input.skip_until(b'\n')?;
            }
            on_row(number, Err(anyhow!("the line is over the limit of 5 MiB")))?;
        } else if line.is_empty() {
        } else if let Some(Header { blocksieve_export: version }) = short_line(line) {
            ensure!(exported.replace(0).is_none(), CUT_SHORT);
            ensure!(
                version <= FORMAT_VERSION,
                "the export has format {version} and this release reads {FORMAT_VERSION}; upgrade blocksieve"
            );
        } else if let Some(Footer { end_of_export }) = short_line(line) {
            ensure!(exported.take() == Some(end_of_export), CUT_SHORT);
        } else if let Some(rows) = &mut exported {
            *rows += 1;
            on_row(number, exported_event(line))?;
        } else {
            on_row(number, jetstream_event(line))?;
        }
    }
    ensure!(exported.is_none(), CUT_SHORT);
    Ok(())
}

/// Tries to read a header or footer, without parsing every event twice.
fn short_line<T: serde::de::DeserializeOwned>(line: &[u8]) -> Option<T> {
    (line.len() < 48).then(|| serde_json::from_slice(line).ok())?
}

fn exported_event(line: &[u8]) -> Result<Option<Event>> {
    let event: Event = serde_json::from_slice(line)?;
    event.validate().map_err(anyhow::Error::msg)?;
    Ok(Some(event))
}

fn jetstream_event(line: &[u8]) -> Result<Option<Event>> {
    let mut decoded = Decoded::default();
    if let Err(error) = jetstream::decode_v1(line, &mut decoded) {
        jetstream::decode_v2(line, &mut decoded)
            .map_err(|_| error.context("not a Jetstream event"))?;
    }
    if let [Event::Resync { resync, .. }] = &mut decoded.events[..] {
        // The replacements are in this file, so a live stream's clock says nothing about them.
        resync.repair = Repair::File;
    }
    decoded.refused.pop().map_or(Ok(decoded.events.pop()), |cause| Err(anyhow!(cause)))
}
