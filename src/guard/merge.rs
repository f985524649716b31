//! The union of stored Bloom filters.

use super::{Family, GuardError, Result, readiness, require_complete, require_whole};
use crate::filter::Filter;
use crate::keyspace::{Key, KeyChange, StoredFilter, Txn};

/// Adds the items of `sources` to the filter under `key`, which is created if it is missing.
/// The sources are distinct, and `key` is not among them. If it fails, nothing has changed.
pub fn merge(txn: &mut Txn, key: Key, sources: &[Key]) -> Result {
    let filters: Vec<&Filter> = sources
        .iter()
        .map(|&source| Ok(require_complete(Family::Bloom.existing(txn, source)?)?.filter()))
        .collect::<Result<_>>()?;
    let destination = Family::Bloom.find(txn, key)?.map(require_whole).transpose()?;
    if destination.is_some_and(|stored| stored.rebuild().is_some()) {
        return Err(GuardError::MergeIntoRebuild);
    }
    let (plan, blank) = match (destination, filters.split_first()) {
        (Some(stored), _) => (stored.filter().plan_merge(&filters)?, None),
        (None, Some((first, rest))) => {
            (first.plan_merge(rest)?, Some((first.blank()?, first.bytes())))
        }
        (None, None) => return Err(GuardError::NotFound),
    };
    // The source with the most layers goes first. Its merge allocates all that the union needs, so
    // no later one can fail with the work half done.
    let mut in_order = sources.to_vec();
    let deepest = (0..filters.len()).max_by_key(|&at| filters[at].summary().layers);
    deepest.into_iter().for_each(|at| in_order.swap(0, at));
    let lacks_items = sources
        .iter()
        .any(|&source| Family::Bloom.existing(txn, source).is_ok_and(StoredFilter::lacks_items));
    let is_new = blank.is_some();

    sources.iter().try_for_each(|&source| txn.settle_source(source))?;
    txn.make_room(plan.bytes + blank.as_ref().map_or(0, |(_, bytes)| *bytes), &[key])?;
    if let Some((blank, _)) = blank {
        txn.create_filter(key, blank)?;
    }
    let counts: Vec<u8> = plan.counts.iter().flat_map(|count| count.to_le_bytes()).collect();
    let merged = in_order
        .into_iter()
        .try_for_each(|source| txn.apply(key, KeyChange::Merge { source, counts: &counts }));
    if merged.is_err() && is_new {
        txn.delete(key);
    }
    merged?;
    if lacks_items {
        readiness::note_refusal(txn, key)?;
    }
    Ok(())
}
