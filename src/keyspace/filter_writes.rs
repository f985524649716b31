//! The writes to filters whose change is known only once it has been made: which items were new,
//! which were there to remove, what a payload held. They make it, and then record it.

use smallvec::SmallVec;

use super::change::{FilterChange, Generation, KeyChange, OpenInsert};
use super::entry::Entry;
use super::stored_filter::StoredFilter;
use super::txn::Txn;
use super::{Expiry, Key, WriteError};
use crate::filter::{
    AddOptions, Added, BATCH, Blueprint, Digest, Edit, Filter, FilterError, Search, is_all_zero,
    positions,
};

const RECORDED_CHUNK_BYTES: usize = 64 << 10;
/// The most that a chunk's change takes besides its bytes.
const CHUNK_OVERHEAD_BYTES: usize = 300;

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
        self.record(key, KeyChange::CreateFilter { header: &filter.header() });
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
        let mut recorded = key.name.len();
        for_each_nonzero_chunk(&filter, |_, bytes| recorded += bytes.len() + CHUNK_OVERHEAD_BYTES);
        // Until the log has taken it, the record stands both here and in the journal.
        if recorded > 2 * received.max(RECORDED_CHUNK_BYTES) {
            self.make_room(filter.bytes() + 2 * recorded, &[])?;
        }
        self.changes.try_reserve(recorded).map_err(|_| FilterError::NoMemory(recorded))?;
        self.record(key, KeyChange::CreateFilter { header: &filter.header() });
        for_each_nonzero_chunk(&filter, |offset, bytes| {
            self.record(key, KeyChange::Filter(FilterChange::Chunk { offset, bytes }));
        });
        self.put(key, Entry::new(key.name, StoredFilter::new(filter), Expiry::NEVER));
        if lacks_items {
            self.change_filter(key, FilterChange::LacksItems)?;
        }
        Ok(())
    }

    /// Lets `work` add any number of batches to one generation of a filter. The key is looked up
    /// once and the adds are recorded as one change, so the length of its name counts once.
    #[inline]
    pub fn insert_into<T>(
        &mut self,
        key: Key,
        generation: Generation,
        work: impl FnOnce(&mut Inserter) -> T,
    ) -> Result<T, WriteError> {
        // The record steps out of the transaction, all of which the entry borrows.
        let mut record = std::mem::take(self.changes);
        let mut long_key_at = self.long_key_at;
        let stripe = self.stripe_mut(key);
        let insert = || {
            let entry = stripe.get_mut(key).ok_or(WriteError::Inapplicable)?;
            let stored = entry.as_filter_mut().ok_or(WriteError::Inapplicable)?;
            let mut inserter = Inserter {
                key,
                generation,
                filter: stored.generation_mut(generation)?,
                record: &mut record,
                long_key_at: &mut long_key_at,
                change: None,
                taken: 0,
            };
            let outcome = work(&mut inserter);
            let Inserter { change, taken, .. } = inserter;
            if generation == Generation::Current {
                stored.count_adds(taken);
            }
            if change.is_some() {
                let change = FilterChange::Edit(generation, Edit::Insert(&[]));
                let spoils_dumps = change.spoils_dumps_of(stored.filter());
                entry.spoil_dumps_if(spoils_dumps);
                stripe.touch(key);
            }
            Ok(outcome)
        };
        let outcome = insert();
        *self.changes = record;
        self.long_key_at = long_key_at;
        outcome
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
        let mut record = |held: &[Digest]| {
            let change = FilterChange::Edit(Generation::Current, Edit::Remove(held));
            self.record(key, KeyChange::Filter(change));
        };
        if removed.count_ones() as usize == digests.len() {
            record(digests);
        } else if removed != 0 {
            record(&positions(removed).map(|at| digests[at]).collect::<SmallVec<[_; BATCH]>>());
        }
        Ok(removed)
    }
}

/// One generation of a filter, open for adds that are recorded as they are made.
pub struct Inserter<'t> {
    key: Key<'t>,
    generation: Generation,
    filter: &'t mut Filter,
    record: &'t mut Vec<u8>,
    long_key_at: &'t mut usize,
    /// `None` until an add changes the filter.
    change: Option<OpenInsert>,
    taken: usize,
}

impl Inserter<'_> {
    #[inline]
    pub fn filter(&self) -> &Filter {
        self.filter
    }

    /// Adds a batch, up to where the filter needs to grow. With a `Brief` search that may be sooner.
    #[inline]
    pub fn add(&mut self, digests: &[Digest], options: AddOptions, search: Search) -> Added {
        let added = self.filter.add_searching(digests, options, search);
        self.taken += added.taken;
        if added.changed != 0 {
            let change = match self.change {
                Some(change) if change.has_room(self.record) => change,
                _ => self.open_change(),
            };
            change.extend(self.record, digests, added.changed);
        }
        added
    }

    #[inline]
    fn open_change(&mut self) -> OpenInsert {
        let insert = FilterChange::Edit(self.generation, Edit::Insert(&[]));
        KeyChange::Filter(insert).record(self.key, self.record, self.long_key_at);
        *self.change.insert(OpenInsert::at_end_of(self.record))
    }
}
