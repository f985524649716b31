//! The commands on filters. `BF.` commands work on every kind of Bloom filter, `CF.` commands on
//! cuckoo filters, and the guard's on all.

pub mod bloom;
pub mod cuckoo;
pub mod guard;
mod items;
mod options;
mod transfer;

use crate::engine::context::Context;
use crate::engine::error::{HALF_LOADED, NOT_FOUND, Result, WRONG_TYPE, error};
use crate::engine::table::{Flags, flags};
use crate::filter::{Blueprint, FilterKind};
use crate::keyspace::{Key, StoredFilter, Txn};

const READ: Flags = flags!(READ | FILTER);
const WRITE: Flags = flags!(WRITE | FILTER);
const CHECKS_ITEMS: Flags = flags!(READ | FILTER | CHECK | ITEMS);
const WRITES_ITEMS: Flags = flags!(WRITE | FILTER | ITEMS);

/// The filters that a command works on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Family {
    Bloom,
    Cuckoo,
    Any,
}

impl Family {
    #[inline]
    fn find<'t>(self, txn: &'t Txn, key: Key) -> Result<Option<&'t StoredFilter>> {
        let Some(entry) = txn.get(key) else { return Ok(None) };
        let belongs = |stored: &&StoredFilter| {
            self == Self::Any
                || (self == Self::Cuckoo) == (stored.filter().kind() == FilterKind::Cuckoo)
        };
        entry.as_filter().filter(belongs).map(Some).ok_or(WRONG_TYPE)
    }

    fn existing<'t>(self, txn: &'t Txn, key: Key) -> Result<&'t StoredFilter> {
        self.find(txn, key)?.ok_or(NOT_FOUND)
    }

    fn whole<'t>(self, txn: &'t Txn, key: Key) -> Result<&'t StoredFilter> {
        require_whole(self.existing(txn, key)?)
    }

    /// Creates the filter, which must not exist, and replies `OK`.
    fn reserve(
        self,
        ctx: &mut Context,
        key: Key,
        plan: impl FnOnce() -> Result<Blueprint>,
    ) -> Result {
        if self.find(&ctx.txn, key)?.is_some() {
            return Err(error("ERR item exists"));
        }
        ctx.txn.create_filter(key, plan()?)?;
        ctx.reply.ok();
        Ok(())
    }
}

#[inline]
fn require_whole(stored: &StoredFilter) -> Result<&StoredFilter> {
    match stored.loading() {
        None => Ok(stored),
        Some(_) => Err(HALF_LOADED),
    }
}

/// For what passes on a filter's "absent" answers, which an incomplete one does not give.
pub(super) fn require_complete(stored: &StoredFilter) -> Result<&StoredFilter> {
    if require_whole(stored)?.is_incomplete() {
        return Err(error(
            "ERR the filter is incomplete: BF.REBUILD is filling it, and its COMMIT makes it ready",
        ));
    }
    Ok(stored)
}
