//! `bloomgate load` and the examples, through the real binary.
//!
//! The ignored tests need `POSTGRES_BIN`, the directory of PostgreSQL's programs. The snippets
//! also need `INTEROP_PYTHON`, a Python with `redis` and `psycopg`, and a `NODE_PATH` with `redis`
//! and `pg`.

#[path = "../support/mod.rs"]
mod support;

mod cluster;
mod connecting;
mod examples;
mod exec;
mod lines;
mod loader;
mod postgres;
mod rebuilding;
mod sign_ups;
mod tables;
