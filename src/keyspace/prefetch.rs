//! Overlaps the cache misses of looking up many keys.
//!
//! One lookup is a chain of misses: index, page, entry, value, a filter's block. Each link is followed
//! for all keys in a loop of its own, short enough for the processor to run far ahead.

use smallvec::SmallVec;

use super::stripe::Stripe;
use super::{Contents, Entry, Key, Keyspace, Txn};

type Batch<T> = SmallVec<[T; 64]>;

/// Returns the entries that are probably the keys'.
#[inline]
fn prefetch_values<'s, 'k>(
    lookups: impl Iterator<Item = (&'s Stripe, Key<'k>)> + Clone,
) -> Batch<Option<&'s Entry>> {
    let tables = lookups.map(|(stripe, key)| Some((stripe.table(key.db)?, key)));
    tables.clone().flatten().for_each(|(table, key)| table.prefetch_index(key.short_hash()));
    let guesses: Batch<_> =
        tables.map(|lookup| lookup.map(|(table, key)| (table, table.guess(key)))).collect();
    let entries: Batch<_> = guesses
        .iter()
        .map(|guess| guess.and_then(|(table, at)| table.prefetch_entry(at)))
        .collect();
    entries.iter().flatten().for_each(|entry| entry.prefetch_body());
    entries
}

impl Keyspace {
    /// For keys that are about to be used, each with the item that will be sought in it, if any.
    /// A busy stripe is skipped.
    #[inline]
    pub fn prefetch<'k>(&self, wanted: impl Iterator<Item = (Key<'k>, Option<&'k [u8]>)>) {
        // Locking waits for every load before it, so all of it is done first.
        let held: Batch<_> = wanted
            .filter_map(|(key, item)| Some((self.lock(key.stripe()).try_read()?, key, item)))
            .collect();
        let entries = prefetch_values(held.iter().map(|(stripe, key, _)| (&**stripe, *key)));
        for ((.., item), entry) in held.iter().zip(&entries) {
            if let Some(item) = item
                && let Some(stored) = entry.and_then(Entry::as_filter)
            {
                stored.filter().prefetch(stored.filter().hasher().digest(item));
            }
        }
        Contents::prefetch_across(held.iter().zip(&entries).filter_map(|((.., item), entry)| {
            item.and_then(|field| Some(((*entry)?.value().contents()?, field)))
        }));
    }
}

impl Txn<'_> {
    /// For keys whose stripes are held.
    #[inline]
    pub fn prefetch<'k>(&self, keys: impl Iterator<Item = Key<'k>>) {
        let lookups: Batch<_> = keys.map(|key| (self.stripe(key), key)).collect();
        prefetch_values(lookups.iter().copied());
    }
}
