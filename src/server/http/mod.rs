//! The HTTP edge: parse, call, print.

mod access;
mod accounts;
mod admin;
mod api;
mod body;
mod check;
mod csv;
mod dump;
mod error;
mod explain;
mod feed;
mod history;
mod labels;
mod listings;
mod lists;
mod metrics;
mod mutes;
mod names;
mod openapi;
mod page;
mod page_body;
mod request;
mod routes;
mod schemas;
mod server;
mod status;
mod terms;
mod watched;

pub use access::{Access, Tokens};
pub use api::{Api, Limits};
use api::{Call, Reply};
pub use metrics::Latencies;
pub use server::{SPARE_CONNECTIONS, serve};

/// The routes' parameters and replies, for the commands that call them.
pub mod types {
    pub use super::{
        explain::{ExplainQuery, Explanation},
        history::{Filters, SummaryQuery},
        listings::{BlocksQuery, CountsQuery},
        lists::{ListQuery, Lists, ListsQuery},
        names::{Named, Names, ResolveQuery, Resolved},
        request::Paging,
        schemas::CheckReply,
        status::Status,
    };
}
