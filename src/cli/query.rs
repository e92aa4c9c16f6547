//! `blocksieve check` and `status`.

use std::{
    io::{Write, stdout},
    process::ExitCode,
};

use anyhow::Result;
use indicatif::{HumanBytes, HumanCount};
use reqwest::Method;
use serde_json::{Value, json};

use super::{client::ServerArgs, table::inert};
use crate::{coverage::Caveats, graph::Flags};

const MATCHED: u8 = 3;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  blocksieve check --explain did:plc:ewvi7nxzyoun6zhxrhs64oiz did:web:example.com"
)]
pub struct CheckArgs {
    /// The viewer: a handle, a DID or a link
    actor: String,
    /// Accounts or posts to check against the viewer
    #[arg(required = true)]
    others: Vec<String>,
    /// Show the records behind each answer, and the paths that are void
    #[arg(long)]
    explain: bool,
    /// Check mutes too, which needs the `mutes` scope
    #[arg(long)]
    mutes: bool,
    /// Print the instance's replies as they are
    #[arg(long)]
    json: bool,
    /// Exit with status 3 if anything matched
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    server: ServerArgs,
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The flags that are set in one of a reply's objects.
pub fn flags(object: &Value) -> Flags {
    let names = Flags::ALL.names().filter(|name| object[name] == true);
    names.filter_map(Flags::named).fold(Flags::NONE, |all, flag| all | flag)
}

pub async fn check(mut args: CheckArgs) -> Result<ExitCode> {
    for account in args.others.iter_mut().chain([&mut args.actor]) {
        *account = args.server.account(account).await?;
    }
    let (client, mut out, mut has_matched) = (args.server.client()?, String::new(), false);
    let mut is_unanswered = false;
    let mut verdict = |other: &str, flags: Flags, with_mutes: bool| {
        has_matched |= !flags.is_empty();
        match flags.names().collect::<Vec<_>>().join(", ") {
            names if !names.is_empty() => format!("{other}  {names}\n"),
            _ => format!("{other}  {}\n", if with_mutes { "no block or mute" } else { "no block" }),
        }
    };
    if args.explain {
        for other in &args.others {
            let request = client
                .read(Method::GET, "/v1/explain")
                .query(&[("actor", &args.actor), ("other", other)]);
            let reply = client.json(request).await?;
            client.tell_caveats(&reply);
            let line = verdict(other, flags(&reply["flags"]), reply["includesMutes"] == true);
            out += &if args.json { inert(&reply) + "\n" } else { line + &paths_in_words(&reply) };
        }
    } else {
        let include =
            if args.mutes { &["blocks", "mutes", "scopedMutes"][..] } else { &["blocks"] };
        let body = json!({"actor": args.actor, "others": args.others, "include": include});
        let reply = client.json(client.read(Method::POST, "/v1/check").json(&body)).await?;
        let lines = args.others.iter().enumerate().map(|(index, other)| {
            let found = items(&reply["matches"]).iter().find(|found| found["index"] == index);
            match found.and_then(|found| found["error"].as_str()) {
                Some(error) => {
                    is_unanswered = true;
                    format!("{other}  no answer: {error}\n")
                }
                None => verdict(other, found.map_or(Flags::NONE, flags), args.mutes),
            }
        });
        let lines = lines.collect();
        client.tell_caveats(&reply);
        out = if args.json { inert(&reply) + "\n" } else { lines };
    }
    stdout().write_all(out.as_bytes())?;
    anyhow::ensure!(!is_unanswered, "some accounts are not known yet; ask again");
    Ok(if has_matched && args.exit_code { MATCHED.into() } else { ExitCode::SUCCESS })
}

fn paths_in_words(explanation: &Value) -> String {
    let mut out = String::new();
    for path in items(&explanation["paths"]) {
        out += &match path["reason"].as_str() {
            Some(reason) => format!("  {} is void: {reason}\n", text(&path["flag"])),
            None => format!("  {}\n", text(&path["flag"])),
        };
        out.extend(path["list"].as_str().map(|list| format!("    list    {list}\n")));
        out.extend(
            items(&path["records"]).iter().map(|uri| format!("    record  {}\n", text(uri))),
        );
    }
    for stuck in items(&explanation["stuck"]) {
        out += &format!("  {} is stuck: {}\n", text(&stuck["did"]), text(&stuck["reason"]));
    }
    out
}

#[derive(clap::Args)]
pub struct StatusArgs {
    /// Print the instance's reply as it is
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: ServerArgs,
}

pub async fn status(args: StatusArgs) -> Result<()> {
    let status = args.server.client()?.status().await?;
    let out = &mut stdout();
    if args.json {
        return Ok(format!("{status:#}")
            .lines()
            .try_for_each(|line| writeln!(out, "{}", inert(line)))?);
    }
    let count = |value: &Value| HumanCount(value.as_u64().unwrap_or(0));
    let number = |value: &Value| value.as_f64().unwrap_or(0.0);
    let (warm_up, filter, lookups) = (&status["warmUp"], &status["filter"], &status["lookups"]);
    let gate = match status["ready"] == true {
        true => format!(
            "ready, from a {} in {:.2} s",
            text(&warm_up["from"]),
            number(&warm_up["seconds"])
        ),
        false => format!(
            "not ready ({:.0}% warm): {}",
            100.0 * number(&warm_up["progress"]),
            text(&status["notReady"])
        ),
    };
    writeln!(out, "gate      {gate}")?;
    let [known, wanted, unreachable] =
        ["known", "wanted", "unreachable"].map(|name| &status["accounts"][name]);
    let known = known.as_u64().map(|_| format!("{} known, ", count(known))).unwrap_or_default();
    writeln!(out, "accounts  {known}{} wanted, {} unreachable", count(wanted), count(unreachable))?;
    writeln!(out, "role      {}, at position {}", text(&status["role"]), status["position"])?;
    if let Some(how) = status["coverage"]["establishedBy"].as_str() {
        let from = status["coverage"]["host"].as_str().map(|host| format!(" of {host}"));
        writeln!(
            out,
            "complete  as of {} ({how}{})",
            text(&status["coverage"]["asOf"]),
            from.unwrap_or_default()
        )?;
    }
    let bytes = HumanBytes(count(&filter["bytes"]).0);
    writeln!(
        out,
        "filter    {} keys in {bytes}, {} sealed",
        count(&filter["keys"]),
        count(&filter["sealedKeys"])
    )?;
    writeln!(
        out,
        "lookups   {} pairs, {} store reads",
        count(&lookups["pairs"]),
        count(&lookups["storeReads"])
    )?;
    for source in items(&status["sources"]) {
        let state = match (source["connected"] == true, source["lastError"].as_str()) {
            (true, _) => "connected".into(),
            (false, cause) => {
                format!("not connected ({})", cause.unwrap_or("connecting").escape_debug())
            }
        };
        let cursor = source["cursor"].as_str().unwrap_or("none");
        writeln!(
            out,
            "source    {}: {state}, cursor {cursor}, {} rejected",
            text(&source["url"]),
            source["rejected"]
        )?;
        for gap in items(&source["gapDetails"]) {
            writeln!(
                out,
                "gap       {}: {}; {}",
                text(&gap["noticed"]),
                text(&gap["cause"]),
                text(&gap["remedy"])
            )?;
        }
    }
    for (outcome, calls) in status["dataplane"].as_object().into_iter().flatten() {
        writeln!(out, "dataplane {} {outcome}", count(calls))?;
    }
    let dropped =
        status["dropped"].as_object().into_iter().flatten().filter(|(_, count)| **count != 0);
    for (cause, number) in dropped {
        writeln!(out, "dropped   {} {cause}", count(number))?;
    }
    for name in items(&status["caveats"]) {
        writeln!(out, "caveat    {}", Caveats::meaning(text(name)))?;
    }
    Ok(())
}
