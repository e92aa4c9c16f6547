//! Prints the objects of a reply as a table, JSON Lines or CSV. Strangers' text stays text.

use std::io::{Write, stdout};

use anyhow::Result;
use serde_json::Value;

use crate::spreadsheet::{self, is_active};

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
    match format {
        Format::Json => Ok(()),
        Format::Csv => Ok(write!(stdout(), "{}", spreadsheet::header(&names(columns)))?),
        Format::Table => print_rows(
            format,
            columns,
            &[Value::from_iter(columns.iter().map(|(name, _)| (*name, *name)))],
        ),
    }
}

pub fn print_rows(format: Format, columns: Columns, rows: &[Value]) -> Result<()> {
    let mut out = stdout().lock();
    match format {
        Format::Json => rows.iter().try_for_each(|row| writeln!(out, "{}", inert(row)))?,
        Format::Csv => write!(out, "{}", spreadsheet::rows(&names(columns), rows))?,
        Format::Table => {
            for row in rows {
                let padded =
                    columns.iter().map(|(name, width)| format!("{:width$}  ", cell(&row[name])));
                writeln!(out, "{}", String::from_iter(padded).trim_end())?;
            }
        }
    }
    Ok(())
}

fn names<'a>(columns: Columns<'a>) -> Vec<&'a str> {
    columns.iter().map(|(name, _)| *name).collect()
}

/// One line, with letters that a terminal would act on written as JSON would escape them. A line of JSON keeps its meaning.
pub fn inert(text: impl ToString) -> String {
    let escaped = |letter| {
        if is_active(letter) { format!("\\u{:04x}", letter as u32) } else { letter.into() }
    };
    text.to_string().chars().map(escaped).collect()
}

fn cell(value: &Value) -> String {
    match value {
        Value::String(text) => text.replace(is_active, " "),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}
