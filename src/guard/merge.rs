//! The union of stored Bloom filters.

use super::{Family, GuardError, Result, require_complete, require_whole};
use crate::filter::Filter;
use crate::keyspace::{Key, KeyChange, Txn};

/// Adds the items of `sources` to the filter under `key`, which is created if it is missing.
/// The sources are distinct, and `key` is not among them.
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
    sources.iter().try_for_each(|&source| txn.settle_source(source))?;
    txn.make_room(plan.bytes + blank.as_ref().map_or(0, |(_, bytes)| *bytes), &[key])?;
    if let Some((blank, _)) = blank {
        txn.create_filter(key, blank)?;
    }
    let counts: Vec<u8> = plan.counts.iter().flat_map(|count| count.to_le_bytes()).collect();
    for &source in sources {
        txn.apply(key, KeyChange::Merge { source, counts: &counts })?;
    }
    Ok(())
}
