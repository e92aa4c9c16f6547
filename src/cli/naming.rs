//! Prints rows with a handle beside each account.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use reqwest::Method;
use serde_json::Value;

use super::{
    client::Client,
    table::{Columns, Format, print_header, print_rows, text},
};
use crate::server::http::types::{Named, Names};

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

/// How a reply's rows are shown.
#[derive(Clone, Copy)]
pub struct Layout {
    /// The reply's field that holds them.
    pub field: &'static str,
    pub columns: Columns<'static>,
    /// The columns that may hold a DID.
    pub accounts: &'static [&'static str],
}

pub struct Table<'a> {
    client: &'a Client,
    format: Format,
    layout: Layout,
    has_begun: bool,
    has_warned: bool,
}

impl Printing {
    pub fn table(self, client: &Client, mut layout: Layout) -> Table<'_> {
        if self.no_handles {
            layout.accounts = &[];
        }
        Table { client, format: self.format, layout, has_begun: false, has_warned: false }
    }
}

impl Table<'_> {
    /// Prints more rows. In CSV the new columns come last, so that the others keep their places.
    pub async fn print(&mut self, rows: &[Value]) -> Result<()> {
        let (names, mut rows) = (self.names(rows).await?, rows.to_vec());
        if !self.has_warned && names.values().any(|named| named.lookup_failed) {
            eprintln!(
                "warning: some handles are blank because the directory did not answer; try again later"
            );
            self.has_warned = true;
        }
        let field = |column: &str, what: &str| {
            if column == "did" { what.to_lowercase() } else { format!("{column}{what}") }
        };
        let added = self
            .layout
            .accounts
            .iter()
            .map(|column| (*column, field(column, "Handle"), field(column, "Status")));
        let (added, mut columns) = (Vec::from_iter(added), self.layout.columns.to_vec());
        let is_table = self.format == Format::Table;
        for (column, handle, status) in &added {
            for row in &mut rows {
                let Some(named) = names.get(text(&row[column])) else { continue };
                row[handle] = named.handle.clone().into();
                row[status] = named.status.clone().into();
                if is_table && named.status != "active" {
                    row[handle] =
                        format!("{} ({})", text(&row[handle]), named.status).trim_start().into();
                }
            }
            match columns.iter().position(|known| known.0 == *column) {
                Some(at) if is_table => {
                    // The last column has no width of its own.
                    let width = std::mem::replace(&mut columns[at].1, 32);
                    columns.insert(at + 1, (handle, if width == 0 { 0 } else { HANDLE_WIDTH }));
                }
                _ => columns.extend([(&**handle, 0), (&**status, 0)]),
            }
        }
        if !std::mem::replace(&mut self.has_begun, true) {
            print_header(self.format, &columns)?;
        }
        print_rows(self.format, &columns, &rows)
    }

    async fn names(&self, rows: &[Value]) -> Result<HashMap<String, Named>> {
        let cells = rows
            .iter()
            .flat_map(|row| self.layout.accounts.iter().map(|column| text(&row[column])));
        names_of(self.client, cells.filter(|name| name.starts_with("did:")).collect()).await
    }
}

/// By DID.
pub async fn names_of(client: &Client, dids: BTreeSet<&str>) -> Result<HashMap<String, Named>> {
    let mut names = HashMap::new();
    for query in Vec::from_iter(dids.into_iter().map(|did| ("did", did))).chunks(AT_ONCE) {
        let reply: Names =
            client.reply(client.request(Method::GET, "/v1/names").query(query)).await?;
        names.extend(reply.accounts.into_iter().map(|named| (named.did.clone(), named)));
    }
    Ok(names)
}
