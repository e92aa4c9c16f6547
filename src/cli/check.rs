//! `blocksieve check`.

use std::{
    io::{Write, stdout},
    process::ExitCode,
};

use anyhow::{Context, Result, anyhow, bail};
use futures_util::{StreamExt, TryStreamExt, future::try_join_all, stream};
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::{
    client::{Client, ServerArgs, Unreachable},
    direct::with_instance,
    sentences,
    table::inert,
};
use crate::{
    graph::{Caveats, Flags},
    node::Network,
    server::http::types::{CheckReply, ExplainQuery, Explanation},
};

const MATCHED: u8 = 3;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  blocksieve check --direct --explain alice.bsky.social bob.bsky.social\n  blocksieve check did:plc:ewvi7nxzyoun6zhxrhs64oiz did:web:example.com"
)]
pub struct CheckArgs {
    /// The viewer: a handle, a DID or a link
    actor: String,
    /// Accounts or posts to check against the viewer
    #[arg(required = true)]
    others: Vec<String>,
    /// Say why, in a sentence. With --json, show every record behind the answer
    #[arg(long)]
    explain: bool,
    /// Ask the accounts' own servers, with no instance
    #[arg(long, conflicts_with = "mutes")]
    pub direct: bool,
    #[command(flatten)]
    network: Network,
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

pub async fn check(args: CheckArgs) -> Result<ExitCode> {
    if args.direct {
        let network = args.network.clone();
        return with_instance(&network, async |client| {
            check_by(args.server.terms_for(client), args).await
        })
        .await;
    }
    check_by(args.server.client()?, args).await.map_err(|error| {
        if error.is::<Unreachable>() {
            anyhow!("{error:#}. With --direct, no instance is needed")
        } else {
            error
        }
    })
}

async fn check_by(mut client: Client, mut args: CheckArgs) -> Result<ExitCode> {
    let accounts = args.others.iter().chain([&args.actor]);
    args.others = try_join_all(accounts.map(|typed| client.account(typed))).await?;
    args.actor = args.others.pop().expect("it was last");
    if !args.mutes {
        client.keep_quiet_about(Caveats::NO_MUTES);
    }
    let verdicts =
        if args.explain { explain(&client, &args).await? } else { ask(&client, &args).await? };
    let mut has_matched = false;
    for verdict in verdicts {
        match verdict {
            Verdict::Related(flags) => has_matched |= !flags.is_empty(),
            Verdict::NoAnswer(_) => bail!("some accounts are not known"),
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
    let CheckReply { matches, not_known, .. } = CheckReply::deserialize(&reply)?;
    not_known.iter().flatten().for_each(|missing| eprintln!("note: {}", inert(missing)));
    for found in matches {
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
    let ask = |other: &String| {
        let query = ExplainQuery { actor: args.actor.clone(), other: other.clone() };
        client.answer(client.read(Method::GET, "/v1/explain").query(&query))
    };
    let mut replies = stream::iter(&args.others).map(ask).buffered(8);
    while let Some(reply) = replies.try_next().await? {
        let explanation = Explanation::deserialize(&reply)?;
        let verdict = Verdict::Related(
            explanation.flags.keys().filter_map(|name| Flags::named(name)).collect(),
        );
        if args.json {
            writeln!(out, "{}", inert(reply))?;
        } else {
            for sentence in sentences::of(client, &explanation).await? {
                writeln!(out, "{}", inert(sentence))?;
            }
        }
        let lacks_one = !explanation.not_found.is_empty() && explanation.flags.is_empty();
        verdicts.push(if lacks_one { Verdict::NoAnswer("NotFound".into()) } else { verdict });
    }
    Ok(verdicts)
}
