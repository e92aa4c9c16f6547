//! CSV with the columns `kind,actor,subject` and optionally `rkey,rev`, as spreadsheets save it.

use std::io::{self, Read};

use anyhow::{Context, Result, bail, ensure};
use csv::{ByteRecord, ReaderBuilder};

use super::OnRow;
use crate::graph::{Body, Collection, Did, Event, Micros, Record, RecordKey, Rev, Scope, Subject};

const COLUMNS: [&str; 5] = ["kind", "actor", "subject", "rkey", "rev"];
const REQUIRED: usize = 3;
const DELIMITERS: [u8; 4] = *b",;\t|";
/// The header must begin this early; title rows may come before it.
const HEADER_WITHIN_BYTES: u64 = 64 << 10;
const MAX_ROW_BYTES: usize = 1 << 20;
/// Begins the key made for a block that came without one.
const DERIVED_KEY: &str = "csv:";

/// Where each of [`COLUMNS`] is.
type Layout = [Option<usize>; COLUMNS.len()];

/// Whether no live delete will ever name this event's record.
pub fn has_derived_key(event: &Event) -> bool {
    matches!(event, Event::Record { key, .. } if key.rkey.starts_with(DERIVED_KEY))
}

pub fn read(mut input: impl Read, mut on_row: impl OnRow) -> Result<()> {
    let mut start = Vec::new();
    input.by_ref().take(HEADER_WITHIN_BYTES).read_to_end(&mut start)?;
    let has_header = |&delimiter: &u8| {
        reader(delimiter, &start[..]).byte_records().flatten().any(|row| layout(&row).is_some())
    };
    let delimiter = DELIMITERS.into_iter().find(has_header).context(
        "line 1: this is not JSON Lines or a CAR, and as CSV it has no header with the columns kind, actor and subject",
    )?;

    let mut rows = reader(delimiter, Counted::new(start.as_slice().chain(input)));
    let (mut row, mut columns) = (ByteRecord::new(), None);
    while rows
        .read_byte_record(&mut row)
        .with_context(|| format!("after line {}", rows.get_ref().line))?
    {
        let end = rows.position().byte();
        let line = rows.get_mut().finish_row(end);
        if let Some(found) = layout(&row) {
            let repeated = COLUMNS
                .iter()
                .find(|name| row.iter().filter(|cell| is_named(cell, name)).count() > 1);
            ensure!(
                repeated.is_none(),
                "line {line}: two columns are named {}",
                repeated.unwrap_or(&"")
            );
            columns = Some(found);
        } else if let Some(columns) = &columns {
            if !row.iter().all(|cell| trimmed(cell).is_empty()) {
                on_row(line, event(&row, columns).map(Some))?;
            }
        } else if row.iter().filter(|cell| trimmed(cell).starts_with("did:")).count() >= 2 {
            on_row(line, Err(anyhow::anyhow!("this row comes before the header")))?;
        }
    }
    Ok(())
}

fn reader<R: Read>(delimiter: u8, input: R) -> csv::Reader<R> {
    ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(input)
}

/// A cell without stray spaces, invisible marks, or the quotes that follow a space.
fn trimmed(cell: &[u8]) -> &str {
    let is_padding = |c: char| c.is_whitespace() || matches!(c, '"' | '\u{feff}' | '\u{200b}');
    str::from_utf8(cell).unwrap_or("\u{fffd}").trim_matches(is_padding)
}

fn is_named(cell: &[u8], name: &str) -> bool {
    cell.len() < 32 && trimmed(cell).eq_ignore_ascii_case(name)
}

fn layout(row: &ByteRecord) -> Option<Layout> {
    let find = |name| row.iter().position(|cell| is_named(cell, name));
    COLUMNS[..REQUIRED].iter().all(|name| find(name).is_some()).then(|| COLUMNS.map(find))
}

fn event(row: &ByteRecord, columns: &Layout) -> Result<Event> {
    let swallows_rows = |cell: &[u8]| {
        cell.split(|byte| b"\r\n".contains(byte))
            .skip(1)
            .any(|line| memchr::memmem::find_iter(line, b"did:").count() >= 2)
    };
    ensure!(
        !row.iter().any(swallows_rows),
        "a quote is not closed, and has swallowed the rows after it"
    );
    let [kind, actor, subject, rkey, rev] =
        columns.map(|at| at.and_then(|at| row.get(at)).map_or("", trimmed));
    let is_mute = match kind.to_ascii_lowercase().as_str() {
        "block" => false,
        "mute" => true,
        _ => bail!("kind: {kind:.100?} is neither block nor mute"),
    };
    let actor: Did = actor.parse().context("actor")?;
    let target: Subject = subject.parse().context("subject")?;
    let rev = if rev.is_empty() { Rev::default() } else { rev.parse().context("rev")? };
    let (collection, body) = match (is_mute, target) {
        (true, subject) if rkey.is_empty() => {
            return Ok(Event::Mute { actor, subject, scope: Some(Scope::FULL) });
        }
        (true, subject) => (Collection::Mute, Body::mute(subject, Scope::FULL)),
        (false, Subject::Account(subject)) => (Collection::Block, Body::Block { subject }),
        (false, Subject::List(list)) => (Collection::ListBlock, Body::ListBlock { list }),
    };
    let rkey = match rkey {
        "" => {
            format!("{DERIVED_KEY}{:032x}", xxhash_rust::xxh3::xxh3_128(subject.as_bytes())).parse()
        }
        given => given.parse(),
    };
    let key = RecordKey::new(actor, collection, rkey.context("rkey")?);
    let seen = if rev == Rev::default() { Micros::now() } else { rev.time() };
    Ok(Event::Record { key, record: Record { rev, seen, body: Some(body) } })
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
