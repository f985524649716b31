//! Bloomgate is a Redis-compatible server for Bloom filters and their relatives that never answers
//! a false "absent".
//!
//! As a library it offers [`filter`]: the filters themselves. With `default-features = false`
//! nothing of the server is built.

pub mod filter;

#[cfg(feature = "server")]
mod access;
#[cfg(feature = "server")]
mod cli;
#[cfg(feature = "server")]
mod commands;
#[cfg(feature = "server")]
mod config;
#[cfg(feature = "server")]
mod engine;
#[cfg(feature = "server")]
mod failover;
#[cfg(feature = "server")]
mod guard;
#[cfg(feature = "server")]
mod keyspace;
#[cfg(feature = "server")]
mod node;
#[cfg(feature = "server")]
mod persist;
#[cfg(feature = "server")]
mod replication;
#[cfg(feature = "server")]
mod resp;
#[cfg(feature = "server")]
mod server;
#[cfg(feature = "server")]
mod sketch;

#[cfg(feature = "server")]
#[doc(hidden)]
pub use cli::run;

/// For this repository's tests, benchmarks and fuzzers. It may change at any time.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub mod commands {
        pub use crate::commands::*;
    }
    pub mod config {
        pub use crate::config::*;
    }
    pub mod engine {
        pub use crate::engine::*;
    }
    pub mod guard {
        pub use crate::guard::*;
    }
    pub mod failover {
        pub use crate::failover::*;
    }
    pub mod keyspace {
        pub use crate::keyspace::*;
    }
    pub mod node {
        pub use crate::node::*;
    }
    pub mod persist {
        pub use crate::persist::*;
    }
    pub mod resp {
        pub use crate::resp::*;
    }
    pub mod server {
        pub use crate::server::*;
    }
    pub mod sketch {
        pub use crate::sketch::*;
    }
}
