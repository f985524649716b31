//! Bloomgate against Redis's own programs and stock clients. `.ci/interop` installs and runs them.
//!
//! Programs come from `PATH`, Python with redis-py from `INTEROP_PYTHON`, Node's packages from
//! `NODE_PATH`, and Java's classes from `INTEROP_CLASSPATH`. A test whose program is missing fails.

#[path = "../support/mod.rs"]
mod support;

mod clients;
mod config_files;
mod exporter;
mod following;
mod hidden_defaults;
mod importing;
mod link_certificates;
mod mock_primary;
mod program;
mod redis_server;
mod redis_tools;
mod redisson;
mod sentinel;
