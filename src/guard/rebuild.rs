//! Filling a hidden next generation of a Bloom filter and swapping it in.
//!
//! The current generation answers meanwhile, and live adds go to both. A token names the rebuild,
//! so that a loader that has been superseded can neither add nor commit.

use super::add::add_to_next;
use super::{AddReport, Family, GuardError, Items, Result, require_whole};
use crate::filter::{BloomParams, Blueprint, FilterKind, Hasher};
use crate::keyspace::{FilterChange, Key, Rebuild, StoredFilter, Txn};
use crate::persist::random_u64;

/// The shape of the key's filter, or `defaults` if the key is missing.
pub fn present_shape(txn: &Txn, key: Key, defaults: BloomParams) -> Result<BloomParams> {
    let Some(stored) = rebuildable(txn, key)? else { return Ok(defaults) };
    let filter = stored.filter();
    let summary = filter.summary();
    Ok(BloomParams {
        expansion: summary.expansion,
        seed: if let Hasher::Seeded(seed) = filter.hasher() { seed } else { defaults.seed },
        layout: filter.layout(),
        ..BloomParams::new(summary.capacity, summary.error_rate)
    })
}

/// Starts a next generation of this shape, supersedes any other, and returns its token.
pub fn begin(txn: &mut Txn, key: Key, shape: BloomParams, defaults: BloomParams) -> Result<u64> {
    let old = rebuildable(txn, key)?;
    let next = Blueprint::bloom(shape)?;
    let is_missing = old.is_none();
    let superseded = old.and_then(StoredFilter::rebuild);
    let cold = is_missing || superseded.is_some_and(|rebuild| rebuild.cold);
    let freed = superseded.map_or(0, |rebuild| rebuild.next.bytes());
    // It takes the live adds meanwhile, and is what remains if the rebuild is aborted.
    let small =
        BloomParams { capacity: defaults.capacity, expansion: defaults.expansion.max(2), ..shape };
    let stand_in = is_missing.then(|| Blueprint::bloom(small)).transpose()?;
    let needed = (StoredFilter::STATE_BYTES + next.bytes()).saturating_sub(freed)
        + stand_in.as_ref().map_or(0, Blueprint::bytes);
    txn.make_room(needed, &[key])?;
    if let Some(stand_in) = stand_in {
        txn.create_filter(key, stand_in)?;
    }
    // 53 bits, so that clients whose numbers are doubles can hold it.
    let token = (random_u64() >> 11).max(1);
    let begun =
        txn.change_filter(key, FilterChange::BeginRebuild { token, cold, header: &next.header() });
    if begun.is_err() && is_missing {
        txn.delete(key);
    }
    begun?;
    Ok(token)
}

/// Adds to the next generation only.
pub fn add(txn: &mut Txn, key: Key, token: u64, items: impl Items) -> Result<AddReport> {
    with_token(txn, key, token)?;
    add_to_next(txn, key, items)
}

/// Swaps the next generation in, and makes the filter ready.
pub fn commit(txn: &mut Txn, key: Key, token: u64) -> Result {
    if with_token(txn, key, token)?.spoiled {
        return Err(GuardError::Spoiled);
    }
    Ok(txn.change_filter(key, FilterChange::CommitRebuild)?)
}

/// Drops the next generation: with a token, only if it is that rebuild's.
pub fn abort(txn: &mut Txn, key: Key, token: Option<u64>) -> Result {
    match token {
        Some(token) => with_token(txn, key, token)?,
        None => in_progress(txn, key)?.ok_or(GuardError::NoRebuild)?,
    };
    Ok(txn.change_filter(key, FilterChange::AbortRebuild)?)
}

fn rebuildable<'t>(txn: &'t Txn, key: Key) -> Result<Option<&'t StoredFilter>> {
    let stored = Family::Bloom.find(txn, key)?.map(require_whole).transpose()?;
    if stored.is_some_and(|stored| stored.filter().kind() != FilterKind::Bloom) {
        return Err(GuardError::NotRebuildable);
    }
    Ok(stored)
}

fn in_progress<'t>(txn: &'t Txn, key: Key) -> Result<Option<&'t Rebuild>> {
    Ok(Family::Bloom.find(txn, key)?.and_then(StoredFilter::rebuild))
}

fn with_token<'t>(txn: &'t Txn, key: Key, token: u64) -> Result<&'t Rebuild> {
    in_progress(txn, key)?.filter(|rebuild| rebuild.token == token).ok_or(GuardError::StaleToken)
}
