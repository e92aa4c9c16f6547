//! `blocksieve history`.

use std::io::{Write, stdout};

use anyhow::Result;
use clap::ValueEnum;
use reqwest::Method;
use serde::Serialize;
use serde_json::Value;

use super::{
    client::ServerArgs,
    query::{items, text},
    values::duration,
};
use crate::{
    graph::Micros,
    history::{Action, Kind},
};

const PAGE: usize = 1000;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  blocksieve history --subject did:plc:… --kind block --from 2026-12-24T02:00:00Z --to 2026-12-24T03:00:00Z
  blocksieve history --from 24h --summary")]
pub struct HistoryArgs {
    #[command(flatten)]
    filters: Filters,
    /// Stop after this many changes [default: all]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Print counts per time bucket and the top subjects instead
    #[arg(long)]
    summary: bool,
    /// The length of a summary's buckets
    #[arg(long, value_name = "TIME", default_value = "1h")]
    bucket: String,
    /// JSON is one object to a line
    #[arg(long, default_value = "table")]
    format: Format,
    #[command(flatten)]
    server: ServerArgs,
}

#[derive(clap::Args, Serialize)]
struct Filters {
    /// Who made the change
    #[arg(long, value_name = "DID")]
    actor: Option<String>,
    /// Whom it was about
    #[arg(long, value_name = "DID")]
    subject: Option<String>,
    /// A list's items and subscriptions
    #[arg(long, value_name = "URI")]
    list: Option<String>,
    /// The kind of record
    #[arg(long)]
    kind: Option<Kind>,
    /// Only adds, or only removes
    #[arg(long)]
    action: Option<Action>,
    /// From this time on: RFC 3339, or a span before now such as 24h
    #[arg(long, value_name = "TIME", value_parser = time)]
    from: Option<String>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    to: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Table,
    Json,
    Csv,
}

fn time(text: &str) -> Result<String, &'static str> {
    let time = text
        .parse::<Micros>()
        .ok()
        .or_else(|| duration(text).ok().map(|span| Micros::now().minus(span)));
    time.map(|time| time.to_string())
        .ok_or("expected a time with a zone, such as 2026-01-31T14:00:00Z, or a span such as 24h")
}

pub async fn history(args: HistoryArgs) -> Result<()> {
    let client = args.server.client()?;
    if args.summary {
        let request = client.request(Method::GET, "/v1/history/summary").query(&args.filters);
        let reply = client.json(request.query(&[("bucket", &args.bucket)])).await?;
        warn_of_missed(&reply);
        if args.format == Format::Json {
            return Ok(writeln!(stdout(), "{reply}")?);
        }
        print_rows(
            args.format,
            &[("time", 27), ("adds", 9), ("removes", 0)],
            items(&reply["buckets"]),
            true,
        )?;
        writeln!(stdout())?;
        return print_rows(
            args.format,
            &[("subject", 32), ("adds", 9), ("removes", 0)],
            items(&reply["topSubjects"]),
            true,
        );
    }

    let columns =
        [("time", 27), ("action", 6), ("kind", 9), ("actor", 32), ("subject", 32), ("list", 0)];
    let (mut left, mut cursor) = (args.limit.unwrap_or(usize::MAX), None::<String>);
    while left > 0 {
        let request = client.request(Method::GET, "/v1/history").query(&args.filters);
        let reply = client
            .json(request.query(&[("limit", left.min(PAGE))]).query(&[("cursor", &cursor)]))
            .await?;
        warn_of_missed(&reply);
        print_rows(args.format, &columns, items(&reply["changes"]), cursor.is_none())?;
        cursor = reply["cursor"].as_str().map(Into::into);
        left = if cursor.is_some() { left.saturating_sub(PAGE) } else { 0 };
    }
    Ok(())
}

fn warn_of_missed(reply: &Value) {
    for span in items(&reply["missed"]) {
        eprintln!(
            "warning: this instance lacks the changes from {} to {}",
            text(&span["from"]),
            text(&span["to"])
        );
    }
}

/// Columns are field names with their widths in a table. Every cell is a time, a number, a fixed
/// word or a checked identifier, so none can begin a spreadsheet formula.
fn print_rows(
    format: Format,
    columns: &[(&str, usize)],
    rows: &[Value],
    with_header: bool,
) -> Result<()> {
    let mut out = stdout().lock();
    let cell = |value: &Value| {
        value.as_u64().map_or_else(|| text(value).to_owned(), |number| number.to_string())
    };
    let header =
        with_header.then(|| columns.iter().map(|(name, _)| name.to_string()).collect::<Vec<_>>());
    let lines = header
        .into_iter()
        .chain(rows.iter().map(|row| columns.iter().map(|(name, _)| cell(&row[name])).collect()));
    match format {
        Format::Json => rows.iter().try_for_each(|row| writeln!(out, "{row}"))?,
        Format::Csv => {
            let mut out = csv::Writer::from_writer(out);
            lines.into_iter().try_for_each(|cells| out.write_record(cells))?;
            out.flush()?;
        }
        Format::Table => {
            for cells in lines {
                let padded: String = cells
                    .iter()
                    .zip(columns)
                    .map(|(cell, (_, width))| format!("{cell:width$}  "))
                    .collect();
                writeln!(out, "{}", padded.trim_end())?;
            }
        }
    }
    Ok(())
}
