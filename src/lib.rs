//! Block and mute lookups for the AT Protocol.
//!
//! blocksieve is chiefly a service: see the README for its commands and routes. As a library it
//! offers the [`filter`]s that make it fast.

pub mod filter;

mod app;
mod backoff;
mod chaos;
mod checked_file;
mod cli;
mod counts;
mod gate;
mod graph;
mod history;
mod http;
mod ingest;
mod log;
mod lookup;
mod sim;
mod source;
mod store;

/// For this package's own binary, tests and benchmarks. Any release may change any of it.
#[doc(hidden)]
pub mod unstable {
    pub use crate::{
        cli::{ServeArgs, main},
        filter::{
            cpu::{pipeline, prefetch},
            quotient::QuotientFilter,
            range::{RangeFilter, Suffix},
            ribbon::RibbonBuilder,
            spill::Spill,
        },
    };

    macro_rules! expose {
        ($($module:ident),*) => { $(pub mod $module { pub use crate::$module::*; })* };
    }
    expose!(app, counts, history, gate, graph, ingest, log, lookup, sim, source, store);
}
