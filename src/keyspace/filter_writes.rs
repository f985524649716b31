//! The writes to filters whose change is known only once it has been made: which items were new,
//! which were there to remove, what a payload held. They make it, and then record it.

use smallvec::SmallVec;

use super::change::{Change, FilterChange, Generation, KeyChange};
use super::entry::Entry;
use super::stored_filter::StoredFilter;
use super::txn::Txn;
use super::{Expiry, Key, WriteError};
use crate::filter::{
    AddOptions, Added, BATCH, Blueprint, Digest, Edit, Filter, FilterError, is_all_zero, positions,
};

const RECORDED_CHUNK_BYTES: usize = 64 << 10;

fn for_each_nonzero_chunk(filter: &Filter, mut visit: impl FnMut(u64, &[u8])) {
    let mut bytes = Vec::new();
    let mut offset = 0;
    for mut array in filter.image(false).arrays {
        while array.read_next(RECORDED_CHUNK_BYTES, &mut bytes) > 0 {
            if !is_all_zero(&bytes) {
                visit(offset, &bytes);
            }
            offset += bytes.len() as u64;
            bytes.clear();
        }
    }
}

impl Txn<'_> {
    /// Replaces the key with an empty filter, if there is memory for it.
    pub fn create_filter(&mut self, key: Key, blueprint: Blueprint) -> Result<(), WriteError> {
        self.make_room(
            Entry::bytes_for(key.name, blueprint.bytes() + size_of::<StoredFilter>()),
            &[key],
        )?;
        let filter = blueprint.build()?;
        Change::Key(key, KeyChange::CreateFilter { header: &filter.header() }).encode(self.changes);
        self.put(key, Entry::new(key.name, StoredFilter::new(filter), Expiry::NEVER));
        Ok(())
    }

    /// Replaces the key with a filter that already has contents, and records them in chunks.
    /// `received` is the size of the client's payload, which may have been compressed.
    pub fn restore_filter(
        &mut self,
        key: Key,
        stored: StoredFilter,
        received: usize,
    ) -> Result<(), WriteError> {
        let lacks_items = stored.lacks_items();
        let filter = stored.into_filter();
        let mut recorded = 0;
        for_each_nonzero_chunk(&filter, |_, bytes| recorded += bytes.len() + key.name.len() + 32);
        // Until the log has taken it, the record stands both here and in the journal.
        if recorded > 2 * received.max(RECORDED_CHUNK_BYTES) {
            self.make_room(filter.bytes() + 2 * recorded, &[])?;
        }
        self.changes.try_reserve(recorded).map_err(|_| FilterError::NoMemory(recorded))?;
        Change::Key(key, KeyChange::CreateFilter { header: &filter.header() }).encode(self.changes);
        for_each_nonzero_chunk(&filter, |offset, bytes| {
            Change::Key(key, KeyChange::Filter(FilterChange::Chunk { offset, bytes }))
                .encode(self.changes);
        });
        self.put(key, Entry::new(key.name, StoredFilter::new(filter), Expiry::NEVER));
        if lacks_items {
            self.change_filter(key, FilterChange::LacksItems)?;
        }
        Ok(())
    }

    /// Adds a batch to one generation of a filter, up to where that needs to grow.
    #[inline]
    pub fn add(
        &mut self,
        key: Key,
        generation: Generation,
        digests: &[Digest],
        options: AddOptions,
    ) -> Result<Added, WriteError> {
        let stripe = self.stripe_mut(key);
        let entry = stripe.get_mut(key).ok_or(WriteError::Inapplicable)?;
        let stored = entry.as_filter_mut().ok_or(WriteError::Inapplicable)?;
        let added = stored.generation_mut(generation)?.add(digests, options);
        let change = FilterChange::Edit(generation, Edit::Insert(digests));
        let spoils_dumps = change.spoils_dumps_of(stored.filter());
        if generation == Generation::Current {
            stored.count_adds(added.taken);
        }
        if added.changed != 0 {
            entry.spoil_dumps_if(spoils_dumps);
            stripe.touch(key);
            self.record_digests(key, digests, added.changed, |digests| {
                FilterChange::Edit(generation, Edit::Insert(digests))
            });
        }
        Ok(added)
    }

    /// Removes one copy of each digest from a filter, and returns the mask of those it held.
    pub fn remove(&mut self, key: Key, digests: &[Digest]) -> Result<u64, WriteError> {
        let removed = self.modify(key, |entry| {
            entry.spoil_dumps_if(true);
            let filter = entry.current_filter_mut()?;
            digests.iter().for_each(|&digest| filter.prefetch(digest));
            (0..).zip(digests).try_fold(0, |mask, (at, &digest)| {
                Ok::<_, WriteError>(mask | u64::from(filter.remove(digest)?) << at)
            })
        })??;
        if removed != 0 {
            self.record_digests(key, digests, removed, |digests| {
                FilterChange::Edit(Generation::Current, Edit::Remove(digests))
            });
        }
        Ok(removed)
    }

    #[inline]
    fn record_digests(
        &mut self,
        key: Key,
        digests: &[Digest],
        mask: u64,
        change: impl Fn(&[Digest]) -> FilterChange,
    ) {
        let mut record = |digests: &[Digest]| {
            Change::Key(key, KeyChange::Filter(change(digests))).encode(self.changes)
        };
        if mask.count_ones() as usize == digests.len() {
            record(digests);
        } else {
            record(&positions(mask).map(|at| digests[at]).collect::<SmallVec<[Digest; BATCH]>>());
        }
    }
}
