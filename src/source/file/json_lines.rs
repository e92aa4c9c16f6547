//! JSON Lines: a capture of Jetstream v1 or v2, an export of our own, or saved replies.

use std::{
    io::{self, BufRead, Read},
    sync::mpsc,
};

use anyhow::{Result, anyhow, ensure};
use serde_json::{Value, value::RawValue};

use super::{
    OnRow,
    export::{FORMAT_VERSION, Footer, Header},
    replies,
};
use crate::{
    format::{json, third},
    graph::{Did, Event, Replacement},
    source::{
        MAX_MESSAGE_BYTES,
        wire::{Decoded, jetstream},
    },
};

const CUT_SHORT: &str =
    "the export is incomplete: it lacks some rows, or the last line that counts them";

/// A reply of a hundred records is far smaller.
const MAX_DOCUMENT_BYTES: u64 = 32 << 20;

const CHUNK_BYTES: usize = 128 << 10;
const CHUNKS_AHEAD: usize = 4;

/// What [`OnRow`] is to be given.
type Rows = Vec<(u64, Result<Option<Event>>)>;

/// For JSON that was printed over several lines.
pub fn read_documents(
    input: impl Read,
    mutes_of: Option<&Did>,
    mut on_row: impl OnRow,
) -> Result<()> {
    let mut bytes = Vec::new();
    input.take(MAX_DOCUMENT_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_DOCUMENT_BYTES,
        "JSON over several lines has a limit of 32 MiB; pass it through `jq -c`"
    );
    let (mut documents, mut line, mut counted) =
        (serde_json::Deserializer::from_slice(&bytes).into_iter::<&RawValue>(), 1, 0);
    while let Some(document) = documents.next() {
        let document = document?.get().as_bytes();
        let start = documents.byte_offset() - document.len();
        (line, counted) =
            (line + memchr::memchr_iter(b'\n', &bytes[counted..start]).count() as u64, start);
        offer(document, mutes_of, |row| on_row(line, row))?;
    }
    Ok(())
}

/// Parsing is most of the work, so another thread does that while this one reads, and hands rows on.
pub fn read(mut input: impl BufRead, mutes_of: Option<&Did>, mut on_row: impl OnRow) -> Result<()> {
    std::thread::scope(|scope| {
        let ((to_parse, chunks), (parsed, all_rows)) = (mpsc::channel(), mpsc::channel());
        let parser = scope.spawn(move || parse_chunks(chunks, mutes_of, parsed));
        let mut hand_on =
            |rows: Rows| rows.into_iter().try_for_each(|(number, row)| on_row(number, row));
        let mut reading = Ok(());
        for sent in 1.. {
            let mut chunk = Vec::with_capacity(2 * CHUNK_BYTES);
            reading = read_chunk(&mut input, &mut chunk);
            if reading.is_err() {
                chunk.truncate(memchr::memrchr(b'\n', &chunk).unwrap_or(0));
            }
            if chunk.is_empty() || to_parse.send(chunk).is_err() || reading.is_err() {
                break;
            }
            if sent > CHUNKS_AHEAD {
                hand_on(all_rows.recv().unwrap_or_default())?;
            }
        }
        drop(to_parse);
        all_rows.into_iter().try_for_each(hand_on)?;
        reading?;
        parser.join().expect("the parser panicked")
    })
}

/// Whole lines, except that one which is over the limit is cut just past it.
fn read_chunk(input: &mut impl BufRead, chunk: &mut Vec<u8>) -> io::Result<()> {
    input.take(CHUNK_BYTES as u64).read_to_end(chunk)?;
    let rest = input.take(MAX_MESSAGE_BYTES as u64 + 1).read_until(b'\n', chunk)?;
    if rest > MAX_MESSAGE_BYTES && !chunk.ends_with(b"\n") {
        input.skip_until(b'\n')?;
    }
    Ok(())
}

fn parse_chunks(
    chunks: mpsc::Receiver<Vec<u8>>,
    mutes_of: Option<&Did>,
    parsed: mpsc::Sender<Rows>,
) -> Result<()> {
    let mut parser = Parser { mutes_of, number: 0, exported: None, version: 0 };
    for chunk in chunks {
        let (mut rows, mut rest, mut outcome) = (Rows::new(), &chunk[..], Ok(()));
        while !rest.is_empty() && outcome.is_ok() {
            let line;
            (line, rest) =
                rest.split_at(memchr::memchr(b'\n', rest).map_or(rest.len(), |at| at + 1));
            outcome = parser.parse(line, &mut rows);
        }
        let _ = parsed.send(rows);
        outcome?;
    }
    ensure!(parser.exported.is_none(), CUT_SHORT);
    Ok(())
}

struct Parser<'a> {
    mutes_of: Option<&'a Did>,
    /// Of the last line.
    number: u64,
    /// Within an export, the rows so far.
    exported: Option<u64>,
    version: u32,
}

impl Parser<'_> {
    fn parse(&mut self, untrimmed: &[u8], rows: &mut Rows) -> Result<()> {
        self.number += 1;
        let line = untrimmed.trim_ascii();
        let mut add = |row| {
            rows.push((self.number, row));
            Ok(())
        };
        if untrimmed.len() > MAX_MESSAGE_BYTES {
            add(Err(anyhow!("the line is over the limit of 5 MiB")))?;
        } else if line.is_empty() {
        } else if let Some(Header { blocksieve_export: version }) = short_line(line) {
            ensure!(self.exported.replace(0).is_none(), CUT_SHORT);
            ensure!(
                version <= FORMAT_VERSION,
                "the export has format {version} and this release reads {FORMAT_VERSION}; upgrade blocksieve"
            );
            self.version = version;
        } else if let Some(Footer { end_of_export }) = short_line(line) {
            ensure!(self.exported.take() == Some(end_of_export), CUT_SHORT);
        } else if let Some(count) = &mut self.exported {
            *count += 1;
            match exported_events(line, self.version) {
                Ok(events) if events.is_empty() => add(Ok(None))?,
                Ok(events) => events.into_iter().try_for_each(|event| add(Ok(Some(event))))?,
                Err(error) => add(Err(error))?,
            }
        } else {
            offer(line, self.mutes_of, add)?;
        }
        Ok(())
    }
}

/// Tries to read a header or footer, without parsing every event twice.
fn short_line<T: serde::de::DeserializeOwned>(line: &[u8]) -> Option<T> {
    (line.len() < 48).then(|| serde_json::from_slice(line).ok())?
}

fn exported_events(line: &[u8], version: u32) -> Result<Vec<Event>> {
    let events = if version < 4 { third::events(line)? } else { vec![json::read(line)?] };
    let check = |event: Event| {
        event.validate().map_err(anyhow::Error::msg)?;
        Ok(match event {
            Event::Record { key, record } => Event::Copied { key, record },
            other => other,
        })
    };
    events.into_iter().map(check).collect()
}

fn offer(
    json: &[u8],
    mutes_of: Option<&Did>,
    mut on_row: impl FnMut(Result<Option<Event>>) -> Result<()>,
) -> Result<()> {
    let mut decoded = Decoded::default();
    if let Err(v1_error) = jetstream::decode_v1(json, &mut decoded) {
        let v2 = jetstream::decode_v2(json, &mut decoded);
        if decoded.events.is_empty() && decoded.refused.is_empty() {
            // A stream may pass over what it does not know, but a file must not.
            let value: Value = match serde_json::from_slice(json) {
                Ok(value) => value,
                Err(error) => {
                    return on_row(Err(anyhow!("not a Jetstream event, nor any JSON: {error}")));
                }
            };
            let kind = value["payload"]["$type"].as_str().and_then(|kind| kind.rsplit('#').next());
            return match (v2, kind) {
                (Ok(_), Some("commit" | "account" | "identity" | "info")) => on_row(Ok(None)),
                (Ok(_), Some(kind)) => {
                    on_row(Err(anyhow!("a Jetstream event of the unknown kind {kind:.100?}")))
                }
                (Err(error), _) if value.get("payload").is_some() => on_row(Err(error)),
                _ if value.get("did").and(value.get("kind")).is_some() => on_row(Err(v1_error)),
                _ => replies::rows(&value, mutes_of).into_iter().try_for_each(on_row),
            };
        }
    }
    on_row(decoded.refused.pop().map_or(
        Ok(decoded.events.pop().map(|event| event.replacing_by(|rev, _| Replacement::File(rev)))),
        |cause| Err(anyhow!(cause)),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Broken;

    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("the disk failed"))
        }
    }

    #[test]
    fn every_whole_line_before_a_failure_is_reported_in_order() {
        let line = format!("{:>500}\n", r#"{"did":"did:web:a","time_us":1,"kind":"identity"}"#);
        let long = "x".repeat(2 * MAX_MESSAGE_BYTES) + "\n";
        let text = [line.repeat(3000), long, line.repeat(3000), "{cut".into()].concat();
        let mut seen = Vec::new();
        let outcome = read(
            io::BufReader::new(text.as_bytes().chain(Broken)),
            None,
            |number, row: Result<_>| {
                seen.push((number, row.is_ok()));
                Ok(())
            },
        );
        assert_eq!(outcome.unwrap_err().to_string(), "the disk failed");
        assert_eq!(seen, Vec::from_iter((1..=6001).map(|number| (number, number != 3001))));
    }
}
