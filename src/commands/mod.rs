//! The commands, a file for each family: parse, call, reply.
//!
//! To add a command, add a row to its family's `COMMANDS` and write its handler beside it.
//! Dispatch, key locking, `COMMAND` and the docs all follow from the row.

mod acl;
mod admin;
mod bitmaps;
mod client;
mod collections;
mod conditions;
mod connection;
mod expiry;
mod filters;
mod glob;
mod info;
mod introspection;
mod keys;
mod pubsub;
mod replication;
mod script;
mod sketches;
mod strings;
mod syntax;
mod transaction;

use std::sync::{LazyLock, OnceLock};

use anyhow::bail;

pub use acl::load_users;
pub use replication::LINK_VERSION;

use crate::config::Rename;
use crate::engine::table::{Command, Table};
use crate::resp::quote;

/// The Redis whose replies these are.
pub const REDIS_VERSION: &str = "8.8.0";

const FAMILIES: &[(&str, &[Command])] = &[
    ("bf", filters::bloom::COMMANDS),
    ("guard", filters::guard::COMMANDS),
    ("cf", filters::cuckoo::COMMANDS),
    ("cms", sketches::count_min::COMMANDS),
    ("topk", sketches::top_k::COMMANDS),
    ("tdigest", sketches::tdigest::COMMANDS),
    ("hyperloglog", sketches::hyperloglog::COMMANDS),
    ("generic", keys::COMMANDS),
    ("generic", expiry::COMMANDS),
    ("string", strings::COMMANDS),
    ("string", conditions::COMMANDS),
    ("bitmap", bitmaps::COMMANDS),
    ("hash", collections::hashes::COMMANDS),
    ("hash", collections::field_lists::COMMANDS),
    ("set", collections::sets::COMMANDS),
    ("set", collections::algebra::COMMANDS),
    ("transactions", transaction::COMMANDS),
    ("scripting", script::COMMANDS),
    ("pubsub", pubsub::COMMANDS),
    ("connection", connection::COMMANDS),
    ("connection", client::COMMANDS),
    ("replication", replication::COMMANDS),
    ("server", acl::COMMANDS),
    ("server", admin::COMMANDS),
    ("server", info::COMMANDS),
    ("server", introspection::COMMANDS),
];

/// The commands under their own names.
pub static STOCK_TABLE: LazyLock<Table> = LazyLock::new(|| Table::of(FAMILIES));
/// The commands as clients and scripts call them, after `rename-command`.
pub static TABLE: LazyLock<&Table> = LazyLock::new(|| RENAMED.get_or_init(|| STOCK_TABLE.clone()));
static RENAMED: OnceLock<Table> = OnceLock::new();

/// Call it before anything uses [`TABLE`].
pub fn rename(renames: Vec<Rename>) -> anyhow::Result<()> {
    let mut table = STOCK_TABLE.clone();
    for Rename { from, to } in renames {
        let shown = quote(from.as_bytes());
        match table.withdraw(from.as_bytes()) {
            None => log::warn!("rename-command is ignored for {shown}: there is no such command"),
            Some(_) if to.is_empty() => {}
            Some(_) if table.find_group(to.as_bytes()).is_some() => {
                bail!("rename-command gives {shown} the name of another command")
            }
            Some(group) => table.enter(to.as_bytes(), group),
        }
    }
    RENAMED.set(table).or_else(|_| bail!("the commands are in use already"))
}

#[cfg(test)]
#[test]
fn every_row_has_counters_and_a_name_of_its_own() {
    assert!(TABLE.rows.len() <= crate::node::MAX_COMMANDS);
    let names: std::collections::BTreeSet<_> =
        TABLE.rows.iter().map(|row| row.name.to_lowercase()).collect();
    assert!(
        TABLE.rows.iter().all(|row| names.contains(row.name)) && names.len() == TABLE.rows.len()
    );
}
