//! Bloomgate is a Redis-compatible server for Bloom filters and their relatives that never answers
//! a false "absent".
//!
//! As a library it offers [`filter`]: the filters themselves, with no server. The other modules
//! are the server's, public only for its tests, benchmarks and fuzzers, and may change at any time.
//! Each imports only from those after it in this list.

#[doc(hidden)]
pub mod cli;

#[doc(hidden)]
pub mod server;

#[doc(hidden)]
pub mod replication;

#[doc(hidden)]
pub mod command;

#[doc(hidden)]
pub mod node;

#[doc(hidden)]
pub mod persist;

#[doc(hidden)]
pub mod keyspace;

pub mod filter;

#[doc(hidden)]
pub mod config;

#[doc(hidden)]
pub mod resp;
