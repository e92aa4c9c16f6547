//! CSV as spreadsheets save it and as PostgreSQL copies it. [`super::columns`] says what a row means.

use std::io::{self, Read};

use anyhow::{Context, Result, anyhow};
use csv::{ByteRecord, ReaderBuilder};

use super::{
    OnRow,
    claims::Claims,
    columns::{Columns, trimmed},
};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// The header must begin this early; title rows may come before it.
const HEADER_WITHIN_BYTES: u64 = 64 << 10;
const MAX_ROW_BYTES: usize = 1 << 20;

pub fn read(mut input: impl Read, mut on_row: impl OnRow) -> Result<()> {
    let mut start = Vec::new();
    input.by_ref().take(HEADER_WITHIN_BYTES).read_to_end(&mut start)?;
    let has_header = |&delimiter: &u8| {
        reader(delimiter, &start[..])
            .byte_records()
            .flatten()
            .any(|row| Columns::of(&row).is_some())
    };
    let delimiter = DELIMITERS.into_iter().find(has_header).ok_or_else(|| no_header(&start))?;

    let mut rows = reader(delimiter, Counted::new(start.as_slice().chain(input)));
    let (mut row, mut columns, mut claims) = (ByteRecord::new(), None, Claims::default());
    while rows
        .read_byte_record(&mut row)
        .with_context(|| format!("after line {}", rows.get_ref().line))?
    {
        let end = rows.position().byte();
        let line = rows.get_mut().finish_row(end);
        if let Some(found) = Columns::of(&row) {
            columns = Some(found.with_context(|| format!("line {line}"))?);
        } else if let Some(columns) = &columns {
            if !row.iter().all(|cell| trimmed(cell).is_empty()) {
                let mut event = columns.event(&row);
                if let Ok(Some(claim)) = &event
                    && let Some(first) = claims.rival(claim, line)?
                {
                    event = Err(anyhow!(
                        "line {first} has the same key and says something else; give each record its own rkey, or none"
                    ));
                }
                on_row(line, event)?;
            }
        } else if row.iter().filter(|cell| trimmed(cell).starts_with("did:")).count() >= 2 {
            on_row(line, Err(anyhow!("this row comes before the header")))?;
        }
    }
    Ok(())
}

fn no_header(start: &[u8]) -> anyhow::Error {
    let seems = match start.trim_ascii_start() {
        [b'<', ..] => {
            "this seems to be a web page, perhaps an error that was saved in place of a download"
        }
        start
            if start.starts_with(b"PGDMP")
                || memchr::memmem::find(start, b"PostgreSQL database dump").is_some() =>
        {
            "this seems to be from pg_dump; use COPY table TO STDOUT WITH (FORMAT csv, HEADER)"
        }
        start if start.starts_with(b"at://") || start.starts_with(b"did:") => {
            "this seems to be a table with no header; add one, or use COPY … WITH (FORMAT csv, HEADER)"
        }
        _ => {
            "this is not JSON or a CAR, and as CSV it has no header with the columns kind, actor and subject, nor those of an AppView's table"
        }
    };
    anyhow!("line 1: {seems}")
}

fn reader<R: Read>(delimiter: u8, input: R) -> csv::Reader<R> {
    ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(input)
}

/// Keeps the bytes of the row being read, to bound its size and to number lines as an editor
/// does. The CSV reader's own count is off after blank lines and with CRLF.
struct Counted<R> {
    inner: R,
    unfinished: std::collections::VecDeque<u8>,
    finished_bytes: u64,
    line: u64,
    after_return: bool,
}

impl<R> Counted<R> {
    fn new(inner: R) -> Self {
        Self {
            inner,
            unfinished: Default::default(),
            finished_bytes: 0,
            line: 1,
            after_return: false,
        }
    }

    /// Forgets the bytes up to `end`, and returns the line on which their row began.
    fn finish_row(&mut self, end: u64) -> u64 {
        let mut first_line = None;
        for byte in self.unfinished.drain(..(end - self.finished_bytes) as usize) {
            match byte {
                b'\n' if self.after_return => {}
                b'\n' | b'\r' => self.line += 1,
                _ => _ = first_line.get_or_insert(self.line),
            }
            self.after_return = byte == b'\r';
        }
        self.finished_bytes = end;
        first_line.unwrap_or(self.line)
    }
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unfinished.len() > MAX_ROW_BYTES {
            return Err(io::Error::other(
                "a row is over the limit of 1 MiB; is a quote left open?",
            ));
        }
        self.inner.read(buffer).inspect(|&count| self.unfinished.extend(&buffer[..count]))
    }
}
