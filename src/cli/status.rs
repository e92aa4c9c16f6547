//! `blocksieve status`.

use std::io::{Write, stdout};

use anyhow::Result;
use indicatif::HumanCount;
use reqwest::Method;

use super::{client::ServerArgs, table::inert};
use crate::{graph::Caveats, server::http::types::Status};

#[derive(clap::Args)]
pub struct StatusArgs {
    /// Print the instance's reply as it is, which has more
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: ServerArgs,
}

pub async fn status(args: StatusArgs) -> Result<()> {
    let client = args.server.client()?;
    let lines = if args.json {
        let status = client.json(client.request(Method::GET, "/v1/status")).await?;
        format!("{status:#}").lines().map(Into::into).collect()
    } else {
        in_words(&client.status().await?)
    };
    Ok(lines.iter().try_for_each(|line| writeln!(stdout(), "{}", inert(line)))?)
}

fn in_words(status: &Status) -> Vec<String> {
    let mut lines = Vec::new();
    let mut say = |topic: &str, words: String| lines.push(format!("{topic:9} {words}"));
    say("ready", status.not_ready.as_ref().map_or("yes".into(), |cause| format!("no: {cause}")));
    let (accounts, coverage) = (&status.accounts, &status.coverage);
    if let Some(known) = accounts.known {
        say("holds", format!("the {} accounts that were asked about", HumanCount(known)));
    } else if let Some((how, as_of)) = coverage.established_by.as_ref().zip(coverage.as_of.as_ref())
    {
        let host = coverage.host.as_ref().map(|host| format!(" of {host}")).unwrap_or_default();
        say(
            "holds",
            format!("all that was loaded at {as_of} ({how}{host}), and what has come since"),
        );
    }
    if accounts.wanted + accounts.unreachable > 0 {
        let (wanted, unreachable) = (HumanCount(accounts.wanted), HumanCount(accounts.unreachable));
        say("accounts", format!("{wanted} being fetched, {unreachable} unreachable"));
    }
    if accounts.directory_down {
        say("directory", "not answering, so no new account can be fetched".into());
    }
    for (cause, &count) in &accounts.failures {
        say("failures", format!("{} {cause}", HumanCount(count)));
    }
    if status.role != "writer" {
        say("role", "reader: another instance reads the sources".into());
    }
    say("checked", format!("{} pairs", HumanCount(status.lookups.pairs)));
    for source in &status.sources {
        let state = match (source.connected, source.lag_seconds) {
            (true, Some(lag)) => format!("connected, {lag:.1} s behind"),
            (true, None) => "connected".into(),
            (false, _) => {
                format!("not connected ({})", source.last_error.as_deref().unwrap_or("connecting"))
            }
        };
        say("source", format!("{}: {state}", source.url));
        for gap in &source.gap_details {
            say("gap", format!("{}: {}; {}", gap.noticed, gap.cause, gap.remedy));
        }
    }
    for (outcome, &calls) in status.dataplane.iter().flatten() {
        say("dataplane", format!("{} {outcome}", HumanCount(calls)));
    }
    for (cause, &count) in status.dropped.iter().filter(|(_, count)| **count > 0) {
        say("dropped", format!("{} {cause}", HumanCount(count)));
    }
    let expects_mutes = status.sources.iter().any(|source| source.has_mutes);
    for name in &status.caveats {
        let is_said =
            status.not_ready.as_ref().is_some_and(|cause| cause.contains(&format!("{name}:")));
        if !is_said && (expects_mutes || Caveats::named(name) != Some(Caveats::NO_MUTES)) {
            say("caveat", Caveats::meaning(name).into());
        }
    }
    lines
}
