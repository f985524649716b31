//! A ready filter is declared to hold its whole set, so a guard may pass on its "absent".

use super::{Family, GuardError, Result, require_complete};
use crate::keyspace::{FilterChange, Key, Txn};

pub fn declare(txn: &mut Txn, key: Key) -> Result {
    if require_complete(Family::Any.existing(txn, key)?)?.lacks_items() {
        return Err(GuardError::LacksItems);
    }
    Ok(txn.change_filter(key, FilterChange::Ready(true))?)
}

/// For when the set has gained items that were never added. A rebuild in progress may have read its
/// source too early to have them, and its commit would make the filter ready again, so it goes too.
pub fn end(txn: &mut Txn, key: Key) -> Result {
    let stored = Family::Any.existing(txn, key)?;
    let is_ready = stored.is_ready();
    if stored.rebuild().is_some() {
        txn.change_filter(key, FilterChange::AbortRebuild)?;
    }
    if is_ready {
        txn.change_filter(key, FilterChange::Ready(false))?;
    }
    Ok(())
}

/// Empties the filter, which is then as new: not ready, not being rebuilt, and lacking nothing.
pub fn clear(txn: &mut Txn, key: Key) -> Result {
    // The old arrays are freed at once, unless a snapshot still needs them.
    let shared = Family::Any.whole(txn, key)?.filter().bytes_shared_with_images();
    if shared > 0 {
        txn.make_room(shared, &[key])?;
    }
    Ok(txn.change_filter(key, FilterChange::Clear)?)
}

/// Keeps the filter from being ready until it is rebuilt or cleared. Clients do not raise on an
/// error inside an array, so the application may think that the refused item is in.
#[cold]
pub fn note_refusal(txn: &mut Txn, key: Key) -> Result {
    let stored = Family::Any.existing(txn, key)?;
    if stored.is_ready() {
        log::warn!(
            "{key} lacks an item that had to be refused, so it is no longer ready: BF.GUARD lets every lookup through until it is rebuilt"
        );
    }
    if !stored.lacks_items() {
        txn.change_filter(key, FilterChange::LacksItems)?;
    }
    Ok(())
}
