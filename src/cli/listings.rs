//! `blocksieve blockers`, `blocks`, `lists`, `members`, `subscribers` and `counts`.

use anyhow::Result;
use reqwest::Method;

use super::{
    client::{Client, ServerArgs},
    naming::Printing,
    query::items,
    table::Columns,
};

const PAGE: usize = 1000;

#[derive(clap::Args)]
pub struct OutputArgs {
    /// Stop after this many rows [default: all]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    printing: Printing,
    #[command(flatten)]
    server: ServerArgs,
}

#[derive(clap::Args)]
pub struct AccountArgs {
    /// A handle, a DID, or a link to a profile or a post
    account: String,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// The list's link, or its at:// URI
    list: String,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("by").required(true))]
#[command(
    after_help = "Examples:\n  blocksieve lists --member alice.bsky.social\n  blocksieve lists --search 'crypto spam' --format csv"
)]
pub struct ListsArgs {
    /// The lists that this account is on
    #[arg(long, value_name = "ACCOUNT", group = "by")]
    member: Option<String>,
    /// The lists that this account blocks by
    #[arg(long, value_name = "ACCOUNT", group = "by")]
    subscriber: Option<String>,
    /// The lists that this account has made
    #[arg(long, value_name = "ACCOUNT", group = "by")]
    owner: Option<String>,
    /// The moderation lists whose name or description has all of these words
    #[arg(long, value_name = "WORDS", group = "by")]
    search: Option<String>,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Args)]
pub struct CountsArgs {
    /// Handles, DIDs or links
    #[arg(required = true)]
    accounts: Vec<String>,
    #[command(flatten)]
    printing: Printing,
    #[command(flatten)]
    server: ServerArgs,
}

/// `end` is the account's part in the blocks: `actor` or `subject`.
pub async fn blocks(AccountArgs { account, output }: AccountArgs, end: &str) -> Result<()> {
    let columns = &[("actor", 32), ("subject", 32), ("createdAt", 27), ("uri", 0)];
    let did = output.server.account(&account).await?;
    print_pages(
        output,
        ("/v1/blocks", end, &did),
        "blocks",
        (columns, &[if end == "actor" { "subject" } else { "actor" }]),
    )
    .await
}

pub async fn lists(
    ListsArgs { member, subscriber, owner, search, output }: ListsArgs,
) -> Result<()> {
    let columns = &[
        ("uri", 71),
        ("inForce", 7),
        ("members", 8),
        ("subscribers", 11),
        ("purpose", 33),
        ("name", 0),
    ];
    let accounts = [("member", member), ("subscriber", subscriber), ("owner", owner)];
    let (selector, value) =
        match accounts.into_iter().find_map(|(selector, account)| Some((selector, account?))) {
            Some((selector, account)) => (selector, output.server.account(&account).await?),
            None => ("q", search.unwrap_or_default()),
        };
    print_pages(output, ("/v1/lists", selector, &value), "lists", (columns, &[])).await
}

/// `name` is `members` or `subscribers`.
pub async fn of_list(ListArgs { list, output }: ListArgs, name: &str) -> Result<()> {
    let columns = &[("did", 32), ("createdAt", 27), ("uri", 0)];
    print_pages(output, (&format!("/v1/lists/{name}"), "list", &list), name, (columns, &["did"]))
        .await
}

pub async fn counts(CountsArgs { accounts, printing, server }: CountsArgs) -> Result<()> {
    let client = server.client()?;
    let mut rows = Vec::new();
    for account in &accounts {
        let did = server.account(account).await?;
        let mut row =
            client.json(client.read(Method::GET, "/v1/counts").query(&[("did", &did)])).await?;
        client.tell_caveats(&row);
        if row["capped"] == true {
            eprintln!("note: {did} is on over 100,000 lists, and only those are counted");
        }
        row["did"] = did.into();
        rows.push(row);
    }
    let columns = &[("did", 32), ("blocking", 9), ("blockedBy", 9), ("blockedByList", 0)];
    printing.print(&client, (columns, &["did"]), &rows, true).await
}

async fn print_pages(
    output: OutputArgs,
    (path, selector, value): (&str, &str, &str),
    field: &str,
    columns: (Columns<'_>, &[&str]),
) -> Result<()> {
    let (client, mut left, mut cursor): (Client, _, Option<String>) =
        (output.server.client()?, output.limit.unwrap_or(usize::MAX), None);
    while left > 0 {
        let request = client.read(Method::GET, path).query(&[(selector, value)]);
        let reply = client
            .json(request.query(&[("limit", left.min(PAGE))]).query(&[("cursor", &cursor)]))
            .await?;
        client.tell_caveats(&reply);
        output.printing.print(&client, columns, items(&reply[field]), cursor.is_none()).await?;
        cursor = reply["cursor"].as_str().map(Into::into);
        left = if cursor.is_some() { left.saturating_sub(items(&reply[field]).len()) } else { 0 };
    }
    Ok(())
}
