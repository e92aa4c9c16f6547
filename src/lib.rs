//! Block and mute lookups for the AT Protocol.
//!
//! blocksieve is chiefly a service: see the README for its commands and routes. As a library it
//! offers the same checks with no socket in between, as a [`Sieve`], and the [`filter`]s that make
//! them fast. With `default-features = false` that is all that is built.

// Much of the core serves only the commands. The build that has them still finds dead code.
#![cfg_attr(not(feature = "server"), allow(dead_code, unused_imports))]

pub mod filter;

mod backoff;
mod blocking;
mod chaos;
mod checked_file;
#[cfg(feature = "server")]
mod cli;
mod coverage;
#[cfg(feature = "server")]
mod dump;
mod error;
mod format;
mod gate;
mod graph;
mod holdings;
mod ingest;
#[cfg(feature = "server")]
mod insight;
mod log;
mod lookup;
mod node;
mod private;
#[cfg(feature = "server")]
mod server;
mod sieve;
#[cfg(feature = "server")]
mod sim;
mod sorter;
mod source;
#[cfg(feature = "server")]
mod spreadsheet;
mod store;
#[cfg(feature = "server")]
mod typed;

pub use error::{Cause, Error, ErrorKind, Missing};
pub use graph::{Caveats, Flags};
pub use node::Builder;
pub use sieve::{Ask, Checked, Match, Sieve};
pub use store::{ScyllaOptions, Tls};

/// For this package's own binary, tests and benchmarks. Any release may change any of it.
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod unstable {
    pub use crate::{
        cli::{ServeArgs, from_flags, main},
        filter::{
            cpu::prefetch,
            quotient::QuotientFilter,
            range::{RangeFilter, Suffix},
            ribbon::RibbonBuilder,
            spill::Spill,
        },
    };

    pub mod app {
        pub use crate::{
            node::{Node, NodeOptions, Settings, Sources},
            server::Service,
            sieve::Extent,
        };
    }

    #[cfg(debug_assertions)]
    pub mod chaos {
        pub use crate::chaos::SIMULATED;
    }

    pub mod counts {
        pub use crate::insight::counts::FINGERPRINT_BITS;
    }

    pub mod gate {
        pub use crate::gate::{GateOptions, Seal, View, parts};
    }

    pub mod graph {
        pub use crate::graph::{
            About, Account, Body, Change, Collection, Did, Edge, EdgeKind, Event, Flags, Label,
            LabelKey, Link, ListUri, Load, Micros, MuteScope, Note, Notes, Record, RecordKey,
            Replacement, Rev, Status, Subject,
        };
    }

    pub mod history {
        pub use crate::insight::history::{
            Action, Cascade, Cursor, Filter, Kind, Party, Row, Shelf,
        };
    }

    pub mod ingest {
        pub use crate::ingest::{Ingest, LocalSink, backfill::declare_complete, bulk};
    }

    pub mod log {
        pub use crate::log::{Appended, Destination, Following, Log, Recovery};
    }

    pub mod search {
        pub use crate::insight::search::{Index, Search};
    }

    pub mod sim {
        pub use crate::sim::{Network, Op, Oracle, Page};
    }

    pub mod source {
        pub use crate::source::{
            Endpoint, Health, Protocol, Resume, Sink, accounts, bsync, cursors, file, socket, wire,
            xrpc,
        };
    }

    pub mod store {
        pub use crate::store::{
            BatchSizes, Bulk, Chunks, Direction, EdgeHasher, Embedded, Entry, Filling, Head,
            Identity, Lease, LogStore, Mark, Nodes, Page, Position, RecoveryRecord, Result, Row,
            Rows, ScanCursor, Scans, Scylla, ScyllaOptions, Staged, Store, StoreError, Table,
            is_empty, scan_pages,
        };
    }
}
