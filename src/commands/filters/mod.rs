//! The commands on filters. `BF.` commands work on every kind of Bloom filter, `CF.` commands on
//! cuckoo filters, and the guard's on all.

pub mod bloom;
pub mod cuckoo;
mod errors;
pub mod guard;
mod items;
mod options;
mod transfer;

use crate::engine::context::Context;
use crate::engine::error::{Result, error};
use crate::engine::table::{Flags, flags};
use crate::filter::{Blueprint, FilterError};
use crate::guard::Family;
use crate::keyspace::Key;

const READ: Flags = flags!(READ | FILTER);
const WRITE: Flags = flags!(WRITE | FILTER);
const CHECKS_ITEMS: Flags = flags!(READ | FILTER | CHECK | ITEMS);
const WRITES_ITEMS: Flags = flags!(WRITE | FILTER | ITEMS);

/// Creates the filter, which must not exist, and replies `OK`.
fn create(
    ctx: &mut Context,
    family: Family,
    key: Key,
    plan: impl FnOnce() -> Result<Blueprint, FilterError>,
) -> Result {
    if family.find(&ctx.txn, key)?.is_some() {
        return Err(error("ERR item exists"));
    }
    create_from(ctx, key, plan()?)?;
    ctx.reply.ok();
    Ok(())
}

#[cold]
fn create_from(ctx: &mut Context, key: Key, plan: Blueprint) -> Result {
    ctx.txn.create_filter(key, plan)?;
    if ctx.session.is_redis_upstream() {
        ctx.session.created_filters.push((key.db, key.name.into()));
    }
    Ok(())
}
