//! The HTTP port of the real binary.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod client;
mod limits;
mod metrics;
mod page;
