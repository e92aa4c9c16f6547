//! `blocksieve blockers`, `blocks`, `lists`, `members`, `subscribers` and `counts`.

use anyhow::Result;
use reqwest::Method;

use super::{
    client::{Client, ServerArgs},
    query::items,
    table::{Columns, Format, print_rows},
};

const PAGE: usize = 1000;

#[derive(clap::Args)]
pub struct OutputArgs {
    /// Stop after this many rows [default: all]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// How the rows are printed
    #[arg(long, default_value = "table")]
    format: Format,
    #[command(flatten)]
    server: ServerArgs,
}

#[derive(clap::Args)]
pub struct AccountArgs {
    /// A DID, or with --resolver a handle
    account: String,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// The list's at:// URI
    list: String,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("by").required(true))]
#[command(
    after_help = "Examples:\n  blocksieve lists --member did:plc:…\n  blocksieve lists --search 'crypto spam' --format csv"
)]
pub struct ListsArgs {
    /// The lists that this account is on
    #[arg(long, value_name = "DID", group = "by")]
    member: Option<String>,
    /// The lists that this account blocks by
    #[arg(long, value_name = "DID", group = "by")]
    subscriber: Option<String>,
    /// The lists that this account has made
    #[arg(long, value_name = "DID", group = "by")]
    owner: Option<String>,
    /// The moderation lists whose name or description has all of these words
    #[arg(long, value_name = "WORDS", group = "by")]
    search: Option<String>,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Args)]
pub struct CountsArgs {
    /// DIDs, or with --resolver handles
    #[arg(required = true)]
    accounts: Vec<String>,
    /// How the rows are printed
    #[arg(long, default_value = "table")]
    format: Format,
    #[command(flatten)]
    server: ServerArgs,
}

/// `end` is the account's part in the blocks: `actor` or `subject`.
pub async fn blocks(AccountArgs { account, output }: AccountArgs, end: &str) -> Result<()> {
    let columns = &[("actor", 32), ("subject", 32), ("createdAt", 27), ("uri", 0)];
    let did = output.server.account(&account).await?;
    print_pages(output, ("/v1/blocks", end, &did), "blocks", columns).await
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
    print_pages(output, ("/v1/lists", selector, &value), "lists", columns).await
}

/// `name` is `members` or `subscribers`.
pub async fn of_list(ListArgs { list, output }: ListArgs, name: &str) -> Result<()> {
    let columns = &[("did", 32), ("createdAt", 27), ("uri", 0)];
    print_pages(output, (&format!("/v1/lists/{name}"), "list", &list), name, columns).await
}

pub async fn counts(CountsArgs { accounts, format, server }: CountsArgs) -> Result<()> {
    let client = server.client()?;
    for (at, account) in accounts.iter().enumerate() {
        let did = server.account(account).await?;
        let mut row =
            client.json(client.read(Method::GET, "/v1/counts").query(&[("did", &did)])).await?;
        client.tell_caveats(&row);
        row["did"] = did.into();
        print_rows(
            format,
            &[("did", 32), ("blocking", 9), ("blockedBy", 9), ("blockedByList", 0)],
            &[row],
            at == 0,
        )?;
    }
    Ok(())
}

async fn print_pages(
    output: OutputArgs,
    (path, selector, value): (&str, &str, &str),
    field: &str,
    columns: Columns,
) -> Result<()> {
    let (client, mut left, mut cursor): (Client, _, Option<String>) =
        (output.server.client()?, output.limit.unwrap_or(usize::MAX), None);
    while left > 0 {
        let request = client.read(Method::GET, path).query(&[(selector, value)]);
        let reply = client
            .json(request.query(&[("limit", left.min(PAGE))]).query(&[("cursor", &cursor)]))
            .await?;
        client.tell_caveats(&reply);
        print_rows(output.format, columns, items(&reply[field]), cursor.is_none())?;
        cursor = reply["cursor"].as_str().map(Into::into);
        left = if cursor.is_some() { left.saturating_sub(items(&reply[field]).len()) } else { 0 };
    }
    Ok(())
}
