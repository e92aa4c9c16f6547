//! Prints the objects of a reply as a table, JSON Lines or CSV. Strangers' text stays text.

use std::io::{Write, stdout};

use anyhow::Result;
use serde_json::Value;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    /// One object to a line
    #[value(alias = "jsonl")]
    Json,
    Csv,
}

/// Field names, with their widths in a table.
pub type Columns<'a> = &'a [(&'a str, usize)];

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn print_header(format: Format, columns: Columns) -> Result<()> {
    let names = columns.iter().map(|(name, _)| (*name, *name));
    if format == Format::Json {
        Ok(())
    } else {
        print_rows(format, columns, &[Value::from_iter(names)])
    }
}

pub fn print_rows(format: Format, columns: Columns, rows: &[Value]) -> Result<()> {
    let mut out = stdout().lock();
    let cells =
        |row: &Value| Vec::from_iter(columns.iter().map(|(name, _)| cell(&row[name], format)));
    match format {
        Format::Json => rows.iter().try_for_each(|row| writeln!(out, "{}", inert(row)))?,
        Format::Csv => {
            let mut out = csv::Writer::from_writer(out);
            rows.iter().try_for_each(|row| out.write_record(cells(row)))?;
            out.flush()?;
        }
        Format::Table => {
            for row in rows {
                let padded = cells(row)
                    .into_iter()
                    .zip(columns)
                    .map(|(cell, (_, width))| format!("{cell:width$}  "));
                writeln!(out, "{}", String::from_iter(padded).trim_end())?;
            }
        }
    }
    Ok(())
}

/// Whether it would move a terminal's cursor, or turn the rest of the line around.
fn is_active(letter: char) -> bool {
    letter.is_control()
        || matches!(letter, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line, with such letters written as JSON would escape them. A line of JSON keeps its meaning.
pub fn inert(text: impl ToString) -> String {
    let escaped = |letter| {
        if is_active(letter) { format!("\\u{:04x}", letter as u32) } else { letter.into() }
    };
    text.to_string().chars().map(escaped).collect()
}

fn cell(value: &Value, format: Format) -> String {
    let text = match value {
        Value::String(text) => text,
        Value::Null => return String::new(),
        other => return other.to_string(),
    };
    let text = text.replace(is_active, " ");
    let is_formula = format == Format::Csv && text.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula { format!("'{text}") } else { text }
}
