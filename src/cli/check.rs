//! `blocksieve check`.

use std::{
    io::{Write, stdout},
    process::ExitCode,
};

use anyhow::{Context, Result, bail};
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::{
    client::{Client, ServerArgs},
    table::inert,
};
use crate::{
    graph::{Caveats, Flags},
    server::http::types::{CheckReply, ExplainQuery, Explanation},
};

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

/// What a command has to say of one account.
enum Verdict {
    Related(Flags),
    NoAnswer(String),
}

pub async fn check(mut args: CheckArgs) -> Result<ExitCode> {
    for account in args.others.iter_mut().chain([&mut args.actor]) {
        *account = args.server.account(account).await?;
    }
    let mut client = args.server.client()?;
    if !args.mutes {
        client.keep_quiet_about(Caveats::NO_MUTES);
    }
    let verdicts =
        if args.explain { explain(&client, &args).await? } else { ask(&client, &args).await? };
    let mut has_matched = false;
    for verdict in verdicts {
        match verdict {
            Verdict::Related(flags) => has_matched |= !flags.is_empty(),
            Verdict::NoAnswer(_) => bail!("some accounts are not known yet; ask again"),
        }
    }
    Ok(if has_matched && args.exit_code { MATCHED.into() } else { ExitCode::SUCCESS })
}

fn line(other: &str, verdict: &Verdict, args: &CheckArgs) -> String {
    match verdict {
        Verdict::NoAnswer(error) => format!("{other}  no answer: {error}"),
        Verdict::Related(flags) if !flags.is_empty() => {
            format!("{other}  {}", Vec::from_iter(flags.names()).join(", "))
        }
        Verdict::Related(_) if args.mutes => format!("{other}  no block or mute"),
        Verdict::Related(_) => format!("{other}  no block"),
    }
}

async fn ask(client: &Client, args: &CheckArgs) -> Result<Vec<Verdict>> {
    let include = if args.mutes { &["blocks", "mutes", "scopedMutes"][..] } else { &["blocks"] };
    let body = json!({"actor": args.actor, "others": args.others, "include": include});
    let reply = client.answer(client.read(Method::POST, "/v1/check").json(&body)).await?;
    let mut verdicts = Vec::from_iter(args.others.iter().map(|_| Verdict::Related(Flags::NONE)));
    for found in CheckReply::deserialize(&reply)?.matches {
        let verdict =
            verdicts.get_mut(found.index).context("the reply does not fit the question")?;
        *verdict = found.error.clone().map_or(Verdict::Related(found.flags()), Verdict::NoAnswer);
    }
    if args.json {
        writeln!(stdout(), "{}", inert(reply))?;
        return Ok(verdicts);
    }
    for (other, verdict) in args.others.iter().zip(&verdicts) {
        writeln!(stdout(), "{}", line(other, verdict, args))?;
    }
    Ok(verdicts)
}

async fn explain(client: &Client, args: &CheckArgs) -> Result<Vec<Verdict>> {
    let (mut verdicts, out) = (Vec::new(), &mut stdout());
    for other in &args.others {
        let query = ExplainQuery { actor: args.actor.clone(), other: other.clone() };
        let reply = client.answer(client.read(Method::GET, "/v1/explain").query(&query)).await?;
        let explanation = Explanation::deserialize(&reply)?;
        let verdict = Verdict::Related(
            explanation.flags.keys().filter_map(|name| Flags::named(name)).collect(),
        );
        if args.json {
            writeln!(out, "{}", inert(reply))?;
        } else {
            writeln!(out, "{}", line(other, &verdict, args))?;
            for path in &explanation.paths {
                match &path.reason {
                    Some(reason) => writeln!(out, "  {} is void: {reason}", path.flag)?,
                    None => writeln!(out, "  {}", path.flag)?,
                }
                path.list.iter().try_for_each(|list| writeln!(out, "    list    {list}"))?;
                path.records.iter().try_for_each(|uri| writeln!(out, "    record  {uri}"))?;
            }
            for stuck in &explanation.stuck {
                writeln!(out, "  {} is stuck: {}", stuck.did, stuck.reason)?;
            }
        }
        verdicts.push(verdict);
    }
    Ok(verdicts)
}
