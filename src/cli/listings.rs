//! `blocksieve blockers`, `blocks`, `lists`, `members`, `subscribers` and `counts`.

use anyhow::Result;
use reqwest::Method;
use serde::Serialize;

use super::{
    client::ServerArgs,
    naming::{Layout, Printing},
    table::{Columns, items},
};
use crate::server::http::types::{BlocksQuery, CountsQuery, ListQuery, ListsQuery, Paging};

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

const BLOCK_COLUMNS: Columns = &[("actor", 32), ("subject", 32), ("createdAt", 27), ("uri", 0)];

pub async fn blocks(AccountArgs { account, output }: AccountArgs) -> Result<()> {
    let query = BlocksQuery {
        actor: Some(output.server.client()?.account(&account).await?),
        subject: None,
    };
    let layout = Layout { field: "blocks", columns: BLOCK_COLUMNS, accounts: &["subject"] };
    print_pages(output, "/v1/blocks", query, layout).await
}

pub async fn blockers(AccountArgs { account, output }: AccountArgs) -> Result<()> {
    let query = BlocksQuery {
        actor: None,
        subject: Some(output.server.client()?.account(&account).await?),
    };
    let layout = Layout { field: "blocks", columns: BLOCK_COLUMNS, accounts: &["actor"] };
    print_pages(output, "/v1/blocks", query, layout).await
}

pub async fn lists(
    ListsArgs { member, subscriber, owner, search, output }: ListsArgs,
) -> Result<()> {
    let mut query = ListsQuery { member, subscriber, owner, q: search, list: None };
    for account in
        [&mut query.member, &mut query.subscriber, &mut query.owner].into_iter().flatten()
    {
        *account = output.server.client()?.account(account).await?;
    }
    let columns = &[
        ("uri", 71),
        ("inForce", 7),
        ("members", 8),
        ("subscribers", 11),
        ("purpose", 33),
        ("name", 0),
    ];
    print_pages(output, "/v1/lists", query, Layout { field: "lists", columns, accounts: &[] }).await
}

/// `field` is `members` or `subscribers`.
pub async fn of_list(ListArgs { list, output }: ListArgs, field: &'static str) -> Result<()> {
    let columns = &[("did", 32), ("createdAt", 27), ("uri", 0)];
    let layout = Layout { field, columns, accounts: &["did"] };
    print_pages(output, &format!("/v1/lists/{field}"), ListQuery { list }, layout).await
}

pub async fn counts(CountsArgs { accounts, printing, server }: CountsArgs) -> Result<()> {
    let client = server.client()?;
    let mut rows = Vec::new();
    for account in &accounts {
        let did = client.account(account).await?;
        let query = CountsQuery { did: did.clone() };
        let mut row = client.answer(client.read(Method::GET, "/v1/counts").query(&query)).await?;
        if row["capped"] == true {
            eprintln!("note: {did} is on over 100,000 lists, and only those are counted");
        }
        row["did"] = did.into();
        rows.push(row);
    }
    let columns = &[("did", 32), ("blocking", 9), ("blockedBy", 9), ("blockedByList", 0)];
    printing.table(&client, Layout { field: "", columns, accounts: &["did"] }).print(&rows).await
}

async fn print_pages(
    output: OutputArgs,
    path: &str,
    query: impl Serialize,
    layout: Layout,
) -> Result<()> {
    let client = output.server.client()?;
    let mut table = output.printing.table(&client, layout);
    let (mut left, mut cursor) = (output.limit.unwrap_or(usize::MAX), None);
    while left > 0 {
        let paging = Paging { limit: Some(left.min(Paging::MOST)), cursor };
        let reply =
            client.answer(client.read(Method::GET, path).query(&query).query(&paging)).await?;
        let rows = items(&reply[layout.field]);
        table.print(rows).await?;
        cursor = reply["cursor"].as_str().map(Into::into);
        left = if cursor.is_some() { left.saturating_sub(rows.len()) } else { 0 };
    }
    Ok(())
}
