//! A node behind sockets: HTTP, and an AppView's data plane.

mod budget;
pub mod dataplane;
pub mod http;
pub mod listener;
mod service;

pub use service::{Options, Service};
