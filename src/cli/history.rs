//! `blocksieve history`.

use std::{
    io::{Write, stdout},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use reqwest::Method;
use serde_json::Value;

use super::{
    client::{Client, ServerArgs},
    naming::{Layout, Printing},
    table::{Columns, Format, inert, items, text},
};
use crate::{
    graph::Micros,
    server::http::types::{Filters, Paging, SummaryQuery},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  blocksieve history --subject did:plc:… --kind block --from 2026-12-24T02:00:00Z --to 2026-12-24T03:00:00Z
  blocksieve history --from 24h --summary
  blocksieve history --follow --subject did:plc:…")]
pub struct HistoryArgs {
    #[command(flatten)]
    filters: Filters,
    /// Stop after this many changes [default: all]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Then wait for more changes, and print them as they come. Without --from, only those
    #[arg(long, conflicts_with_all = ["summary", "to"])]
    follow: bool,
    /// Print counts per time bucket, the most blocked, who blocks most, and the lists that grew most, instead
    #[arg(long)]
    summary: bool,
    /// Only this table of a summary. A CSV file holds one [default: all; for CSV, buckets]
    #[arg(long, requires = "summary")]
    table: Option<Part>,
    /// Copy all of the instance's history into this folder instead; needs the `admin` scope too
    #[arg(long, value_name = "DIR", conflicts_with_all = ["summary", "follow"])]
    backup: Option<PathBuf>,
    #[command(flatten)]
    summary_query: SummaryQuery,
    #[command(flatten)]
    printing: Printing,
    #[command(flatten)]
    server: ServerArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Buckets,
    Subjects,
    Actors,
    Members,
    Subscribers,
}

impl Part {
    /// Its title, its field in a summary, and its columns.
    fn layout(&self) -> (&'static str, &'static str, Columns<'static>) {
        const SUBJECTS: Columns = &[("subject", 32), ("adds", 9), ("removes", 9), ("people", 0)];
        const ACTORS: Columns = &[("actor", 32), ("adds", 9), ("removes", 9), ("people", 0)];
        const LISTS: Columns = &[("list", 71), ("gained", 0)];
        match self {
            Self::Buckets => ("Changes", "buckets", &[("time", 27), ("adds", 9), ("removes", 0)]),
            Self::Subjects => ("Most blocked", "topSubjects", SUBJECTS),
            Self::Actors => ("Blocks most", "topActors", ACTORS),
            Self::Members => ("Lists that gained members", "listsByMembers", LISTS),
            Self::Subscribers => ("Lists that gained subscribers", "listsBySubscribers", LISTS),
        }
    }
}

pub async fn history(mut args: HistoryArgs) -> Result<()> {
    let client = args.server.client()?;
    if let Some(folder) = &args.backup {
        return back_up(&client, folder).await;
    }
    // Once, so that a handle which changes hands does not change what is followed.
    let Filters { actor, subject, list, .. } = &mut args.filters;
    for (typed, may_be_a_list) in [(actor, false), (subject, true), (list, true)] {
        if let Some(typed) = typed {
            let (did, list) = client.resolve(typed).await?;
            *typed = list.filter(|_| may_be_a_list).unwrap_or(did);
        }
    }
    if args.summary { summarise(&client, &args).await } else { print_changes(&client, &args).await }
}

async fn print_changes(client: &Client, args: &HistoryArgs) -> Result<()> {
    let columns = &[
        ("time", 27),
        ("action", 6),
        ("kind", 9),
        ("actor", 32),
        ("subject", 32),
        ("list", 0),
        ("uri", 0),
    ];
    let request = || client.read(Method::GET, "/v1/history");
    let (mut left, mut cursor, mut warned) =
        (args.limit.unwrap_or(usize::MAX), None::<String>, Value::Null);
    if args.follow && args.filters.from.is_none() {
        // No change is this old, so the reply is its own last page.
        let nothing = client.json(request().query(&[("to", "0001-01-01T00:00:00Z")])).await?;
        cursor = nothing["tail"].as_str().map(Into::into);
    }
    let layout = Layout { field: "changes", columns, accounts: &["actor", "subject"] };
    let (mut table, mut is_following) = (args.printing.table(client, layout), false);
    while left > 0 {
        let paging = Paging { limit: Some(left.min(Paging::MOST)), cursor };
        let page = request().query(&args.filters).query(&paging);
        let reply = if is_following {
            client.json_with_retries(page.query(&[("wait", "30s")])).await?
        } else {
            client.json(page).await?
        };
        is_following = args.follow;
        client.tell_caveats(&reply);
        if reply["missed"] != warned {
            warn_of_missed(&reply);
            warned = reply["missed"].clone();
        }
        table.print(items(&reply["changes"])).await?;
        cursor = reply["cursor"]
            .as_str()
            .or(reply["tail"].as_str().filter(|_| args.follow))
            .map(Into::into);
        left =
            if cursor.is_some() { left.saturating_sub(items(&reply["changes"]).len()) } else { 0 };
    }
    Ok(())
}

async fn summarise(client: &Client, args: &HistoryArgs) -> Result<()> {
    let request = client.read(Method::GET, "/v1/history/summary").query(&args.filters);
    let reply = client.answer(request.query(&args.summary_query)).await?;
    warn_of_missed(&reply);
    let wanted = match (args.table, args.printing.format) {
        (None, Format::Json) => return Ok(writeln!(stdout(), "{}", inert(reply))?),
        (None, Format::Csv) => {
            eprintln!("note: these are the buckets; see --table for the top subjects and actors");
            Some(Part::Buckets)
        }
        (wanted, _) => wanted,
    };
    let parts =
        Part::value_variants().iter().filter(|&&part| wanted.is_none_or(|only| only == part));
    for (at, (title, field, columns)) in parts.map(Part::layout).enumerate() {
        if wanted.is_none() {
            writeln!(stdout(), "{}{title}", if at > 0 { "\n" } else { "" })?;
        }
        let accounts: &[_] = match columns[0].0 {
            "actor" => &["actor"],
            "subject" => &["subject"],
            _ => &[],
        };
        let mut table = args.printing.table(client, Layout { field, columns, accounts });
        table.print(items(&reply[field])).await?;
    }
    Ok(())
}

/// The folder appears only once it is whole. It can stand as a data directory's `history`.
async fn back_up(client: &Client, folder: &Path) -> Result<()> {
    let is_free = std::fs::read_dir(folder).map_or(true, |mut files| files.next().is_none());
    ensure!(is_free, "{} is not empty; a backup needs a folder of its own", folder.display());
    let parent = folder.parent().filter(|parent| *parent != "").unwrap_or(".".as_ref());
    std::fs::create_dir_all(parent)?;
    let partial = tempfile::tempdir_in(parent)
        .with_context(|| format!("could not write in {}", parent.display()))?;
    let closed = client.json(client.request(Method::POST, "/v1/admin/history")).await?;
    for name in items(&closed["segments"]).iter().map(text) {
        ensure!(
            Path::new(name).file_name() == Some(name.as_ref()),
            "the instance named a segment {name:?}"
        );
        let reply = client
            .send(client.request(Method::GET, "/v1/admin/history").query(&[("segment", name)]))
            .await?;
        let mut file = std::fs::File::create(partial.path().join(name))?;
        file.write_all(&reply.bytes().await.map_err(reqwest::Error::without_url)?)?;
        file.sync_all()?;
    }
    std::fs::rename(partial.path(), folder)?;
    Ok(writeln!(
        stdout(),
        "{} segment(s) are in {}",
        items(&closed["segments"]).len(),
        folder.display()
    )?)
}

fn warn_of_missed(reply: &Value) {
    for span in items(&reply["missed"]) {
        match (text(&span["from"]), text(&span["to"])) {
            (from, to) if from.parse().ok() == Some(Micros::default()) => {
                eprintln!("note: changes before {to} are unknown to this instance")
            }
            (from, to) => eprintln!("warning: this instance lacks the changes from {from} to {to}"),
        }
    }
}
