//! End-to-end tests, a file for each behaviour. Those that need a CQL server are ignored unless
//! `scripts/test` runs them.

mod access;
mod account_states;
mod adoption;
mod api;
mod archives;
mod backfill;
mod bad_servers;
mod bulk;
mod cases;
mod caveats;
mod chaos;
mod clients;
mod cluster;
mod commands;
mod damage;
mod dataplane;
mod decoders;
mod doubts;
mod dumps;
mod feed;
mod following;
mod gaps;
mod history;
mod hosts;
mod import_cases;
mod import_export;
mod labels;
mod lag;
mod large_accounts;
mod library;
mod list_routes;
mod listings;
mod lists;
mod memory;
mod model;
mod moving_blocks;
mod mute_sources;
mod names;
mod on_demand;
mod records;
mod recovery;
mod redirects;
mod reference;
mod released_formats;
mod replicas;
mod restart;
mod resyncs;
#[cfg(feature = "chaos")]
mod simulation;
mod socket;
mod store_faults;
mod store_suite;
#[path = "../support/mod.rs"]
mod support;
mod tombstones;
