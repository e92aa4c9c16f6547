//! A seeded synthetic network, for the demo, load tests and benchmarks.

mod archive;
mod meter;
mod network;
mod oracle;
mod server;

pub use network::{Network, Op};
pub use oracle::{Oracle, Page};
pub use server::serve;
