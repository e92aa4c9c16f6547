//! Prints rows with a handle beside each account.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use reqwest::Method;
use serde_json::Value;

use super::{
    client::Client,
    query::{items, text},
    table::{Columns, Format, print_rows},
};

const AT_ONCE: usize = 100;
const HANDLE_WIDTH: usize = 28;

#[derive(clap::Args, Clone, Copy)]
pub struct Printing {
    /// How the rows are printed
    #[arg(long, default_value = "table")]
    pub format: Format,
    /// Leave out handles and statuses, which take a lookup for each account
    #[arg(long)]
    no_handles: bool,
}

impl Printing {
    /// `accounts` are the columns that may hold a DID. In CSV the new columns come last, so that the others keep their places.
    pub async fn print(
        self,
        client: &Client,
        (columns, accounts): (Columns<'_>, &[&str]),
        rows: &[Value],
        with_header: bool,
    ) -> Result<()> {
        let (accounts, mut rows, mut names) =
            (if self.no_handles { &[] } else { accounts }, rows.to_vec(), HashMap::new());
        let dids = rows.iter().flat_map(|row| accounts.iter().map(|column| text(&row[column])));
        let dids = Vec::from_iter(BTreeSet::from_iter(
            dids.filter(|name| name.starts_with("did:")).map(|did| ("did", did)),
        ));
        for dids in dids.chunks(AT_ONCE) {
            let reply = client.json(client.request(Method::GET, "/v1/names").query(dids)).await?;
            names.extend(
                items(&reply["accounts"])
                    .iter()
                    .map(|named| (text(&named["did"]).to_owned(), named.clone())),
            );
        }

        let field = |column: &str, what: &str| {
            if column == "did" { what.to_lowercase() } else { format!("{column}{what}") }
        };
        let added = Vec::from_iter(
            accounts
                .iter()
                .map(|column| (*column, field(column, "Handle"), field(column, "Status"))),
        );
        let mut columns = columns.to_vec();
        for (column, handle, status) in &added {
            for row in &mut rows {
                let Some(named) = names.get(text(&row[column])) else { continue };
                (row[handle], row[status]) = (named["handle"].clone(), named["status"].clone());
                if self.format == Format::Table && named["status"] != "active" {
                    row[handle] =
                        format!("{} ({})", text(&named["handle"]), text(&named["status"]))
                            .trim_start()
                            .into();
                }
            }
            match columns
                .iter()
                .position(|known| known.0 == *column)
                .filter(|_| self.format == Format::Table)
            {
                Some(at) => {
                    // The last column has no width of its own.
                    let width = std::mem::replace(&mut columns[at].1, 32);
                    columns.insert(at + 1, (handle, if width == 0 { 0 } else { HANDLE_WIDTH }));
                }
                None => columns.extend([(&**handle, 0), (&**status, 0)]),
            }
        }
        print_rows(self.format, &columns, &rows, with_header)
    }
}
