//! Bloomgate against Redis 8 with its Bloom module, "the peer". CI has none, so run these by hand:
//!
//! ```sh
//! BLOOMGATE_PEER='redis-server --loadmodule /path/to/redisbloom.so' cargo test --test peer -- --ignored
//! ```
//!
//! `BLOOMGATE_SEEDS` is the number of random runs, and `BLOOMGATE_MIGRATION_ITEMS` the size of the
//! live migration.

#[path = "../interop/program.rs"]
mod program;
#[path = "../interop/redis_server.rs"]
mod redis_server;
#[path = "../support/mod.rs"]
mod support;

mod acl;
mod bitmaps;
mod collections;
mod following;
mod going_back;
mod live_migration;
mod moving_in;
mod peer;
mod random_commands;
mod replies;
mod sketches;
