//! Carries out changes. Commands, recovery and replicas all come through here.

use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::change::{Change, FilterChange, Generation, KeyChange};
use super::entry::Entry;
use super::stored_filter::StoredFilter;
use super::txn::{Access, Authority, Txn};
use super::usage::Counter;
use super::{Key, Keyspace, WriteError};
use crate::filter::{
    AddOptions, Added, BATCH, Blueprint, Digest, Edit, Filter, FilterError, is_all_zero, positions,
};

/// Freeing more keys than this is left to a thread.
const QUICKLY_FREED_KEYS: usize = 10_000;
const RECORDED_CHUNK_BYTES: usize = 64 << 10;

fn for_each_nonzero_chunk(filter: &Filter, mut visit: impl FnMut(u64, &[u8])) {
    let (mut bytes, mut offset) = (Vec::new(), 0);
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

impl Entry {
    /// Changes whenever this filter stops being a superset of what it was, so that a dump in
    /// several calls can tell. The lowest bit says whether a dump has begun since.
    pub fn dump_stamp(&self) -> u32 {
        self.stamp.load(Relaxed)
    }

    pub fn begin_dump(&self) -> u32 {
        self.stamp.fetch_or(1, Relaxed) | 1
    }

    #[inline]
    fn spoil_dumps(&mut self) {
        let stamp = self.stamp.get_mut();
        *stamp = (*stamp | 1).wrapping_add(1);
    }
}

impl Keyspace {
    /// Applies one record of the stream, atomically. With `pass_on`, it joins our own stream.
    pub fn replay(&self, mut payload: &[u8], pass_on: bool) -> Result<(), WriteError> {
        let (whole, mut changes) = (payload, SmallVec::<[Change; 2]>::new());
        while !payload.is_empty() {
            changes.push(Change::decode(&mut payload)?);
        }
        let mut scratch = Vec::new();
        let mut txn = self.txn(Authority::Replay, &mut scratch);
        if changes.iter().all(|change| change.keys().is_some()) {
            txn.lock(changes.iter().filter_map(|change| change.keys()).flatten(), Access::Write);
        } else {
            txn.lock_all(Access::Write);
        }
        changes.into_iter().try_for_each(|change| txn.perform(change))?;
        if pass_on {
            self.journal.append(whole);
        }
        Ok(())
    }

    /// Stores an entry that a snapshot holds.
    pub fn load(&self, db: u8, entry: Entry) {
        let name = SmallVec::<[u8; 64]>::from_slice(entry.name());
        let (key, mut scratch) = (Key::new(db, &name), Vec::new());
        let mut txn = self.txn(Authority::Replay, &mut scratch);
        txn.lock([key], Access::Write);
        txn.put(key, entry);
    }
}

impl Txn<'_> {
    /// Makes a change and records it. If it fails, nothing has changed.
    #[inline]
    pub fn apply(&mut self, key: Key, change: KeyChange) -> Result<(), WriteError> {
        self.perform_on(key, change)?;
        Change::Key(key, change).encode(self.changes);
        Ok(())
    }

    pub fn change_filter(&mut self, key: Key, change: FilterChange) -> Result<(), WriteError> {
        self.apply(key, KeyChange::Filter(change))
    }

    /// Every stripe must be held.
    pub fn flush_database(&mut self, db: u8) {
        if self.keyspace.totals.keys_in(db).0 > 0 {
            self.empty_database(db);
            Change::FlushDatabase(db).encode(self.changes);
        }
    }

    /// Returns whether the key was there to be seen.
    pub fn delete(&mut self, key: Key) -> bool {
        let totals = &self.keyspace.totals;
        let Some(entry) = self.stripe_mut(key).remove(key, totals) else { return false };
        Change::Key(key, KeyChange::Delete).encode(self.changes);
        self.can_see(&entry)
    }

    /// Replaces the key with an empty filter, if there is memory for it.
    pub fn create_filter(&mut self, key: Key, blueprint: Blueprint) -> Result<(), WriteError> {
        self.make_room(
            Entry::bytes_for(key.name, blueprint.bytes() + size_of::<StoredFilter>()),
            &[key],
        )?;
        let filter = blueprint.build()?;
        Change::Key(key, KeyChange::CreateFilter { header: &filter.header() }).encode(self.changes);
        self.put(key, Entry::filter(key.name, StoredFilter::new(filter), 0));
        Ok(())
    }

    /// Replaces the key with a filter that already has contents, and records them in chunks.
    /// `received` is the size of the client's payload, which may have been compressed.
    pub fn restore_filter(
        &mut self,
        key: Key,
        filter: Filter,
        received: usize,
    ) -> Result<(), WriteError> {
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
        self.put(key, Entry::filter(key.name, StoredFilter::new(filter), 0));
        Ok(())
    }

    /// Adds a batch to one generation of a filter, up to where that needs to grow.
    #[inline]
    pub fn add(
        &mut self,
        key: Key,
        generation: Generation,
        digests: &[Digest],
        only_new: bool,
    ) -> Result<Added, WriteError> {
        let options = AddOptions { now: self.now, only_new };
        let stripe = self.stripe_mut(key);
        let entry = stripe.get_mut(key).ok_or(WriteError::Inapplicable)?;
        let stored = entry.as_filter_mut().ok_or(WriteError::Inapplicable)?;
        let filter = stored.generation_mut(generation)?;
        let (added, moves_bits) = (filter.add(digests, options), filter.can_remove());
        if generation == Generation::Current {
            stored.count_adds(added.taken);
        }
        if added.changed != 0 {
            if moves_bits {
                entry.spoil_dumps();
            }
            stripe.touch(key);
            self.record_digests(key, digests, added.changed, |digests| {
                FilterChange::Edit(generation, Edit::Insert(digests))
            });
        }
        Ok(added)
    }

    /// Removes one copy of each digest from a filter, and returns the mask of those it held.
    pub fn remove(&mut self, key: Key, digests: &[Digest]) -> Result<u64, WriteError> {
        let removed = self.modify_filter(key, true, |stored| {
            let filter = stored.generation_mut(Generation::Current)?;
            digests.iter().for_each(|&digest| filter.prefetch(digest));
            (0..).zip(digests).try_fold(0, |mask, (at, &digest)| {
                Ok(mask | u64::from(filter.remove(digest)?) << at)
            })
        })?;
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

    /// Gets a filter ready to be the source of a copy or a merge.
    ///
    /// A snapshot may catch adds that come after its cut. Replaying a copy of such a source would
    /// copy those too, so the source moves to fresh memory that the snapshot does not follow.
    pub fn settle_source(&mut self, key: Key) -> Result<(), WriteError> {
        self.stripe_mut(key).preserve(key);
        let stored = self.stripe(key).get(key).and_then(Entry::as_filter);
        match stored.map_or(0, |stored| stored.filter().bytes_shared_with_images()) {
            0 => Ok(()),
            bytes => {
                self.make_room(bytes, &[key])?;
                let stored = self
                    .stripe_mut(key)
                    .get_mut(key)
                    .and_then(Entry::as_filter_mut)
                    .ok_or(WriteError::Inapplicable)?;
                Ok(stored.generation_mut(Generation::Current)?.detach_images()?)
            }
        }
    }

    fn perform(&mut self, change: Change) -> Result<(), WriteError> {
        match change {
            Change::Key(key, change) => self.perform_on(key, change),
            Change::FlushDatabase(db) => {
                self.empty_database(db);
                Ok(())
            }
        }
    }

    #[inline]
    fn perform_on(&mut self, key: Key, change: KeyChange) -> Result<(), WriteError> {
        let totals = &self.keyspace.totals;
        match change {
            KeyChange::SetText { text, expires_at } => self.set_text(key, text, expires_at),
            KeyChange::Delete => drop(self.stripe_mut(key).remove(key, totals)),
            KeyChange::Expire(at) => self.modify(key, |entry| entry.expires_at = at)?,
            KeyChange::Rename(to) => {
                let entry =
                    self.stripe_mut(key).remove(key, totals).ok_or(WriteError::Inapplicable)?;
                self.put(to, entry.renamed(to.name));
            }
            KeyChange::Copy(to) => self.copy(key, to)?,
            KeyChange::Splice { offset, text } => {
                let needed = (offset as usize).saturating_add(text.len());
                self.modify(key, |entry| entry.splice(offset as usize, text))?
                    .ok_or(FilterError::NoMemory(needed))?;
            }
            KeyChange::CreateFilter { header } => {
                self.put(
                    key,
                    Entry::filter(
                        key.name,
                        StoredFilter::new(Blueprint::decode(header)?.build()?),
                        0,
                    ),
                );
            }
            KeyChange::Merge { source, counts } => self.merge(key, source, counts)?,
            KeyChange::Filter(change) => {
                let can_remove = self
                    .stripe(key)
                    .get(key)
                    .and_then(Entry::as_filter)
                    .is_some_and(|stored| stored.filter().can_remove());
                let spoils_dumps = match change {
                    FilterChange::Edit(Generation::Next, _) => false,
                    FilterChange::Edit(_, Edit::Insert(_)) => can_remove,
                    // A window's growth may drop its oldest generation, which moves the others.
                    FilterChange::Edit(_, Edit::Grow(_)) => can_remove || self.is_window(key),
                    FilterChange::Edit(..)
                    | FilterChange::Chunk { .. }
                    | FilterChange::Clear
                    | FilterChange::CommitRebuild => true,
                    _ => false,
                };
                self.modify_filter(key, spoils_dumps, |stored| stored.perform(change))?;
            }
        }
        Ok(())
    }

    fn is_window(&self, key: Key) -> bool {
        self.stripe(key)
            .get(key)
            .and_then(Entry::as_filter)
            .is_some_and(|stored| stored.filter().next_forgetting().is_some())
    }

    #[inline]
    fn set_text(&mut self, key: Key, text: &[u8], expires_at: u64) {
        let (budget, now) = (self.budget, self.now);
        let note_use = |entry: &Entry| budget.note_use(entry, now);
        if !self.stripe_mut(key).overwrite(key, text, expires_at, note_use) {
            self.put(key, Entry::text(key.name, text, expires_at));
        }
    }

    #[inline]
    fn put(&mut self, key: Key, mut entry: Entry) {
        let is_text = entry.as_filter().is_none();
        *entry.stamp.get_mut() =
            if is_text { self.budget.first_use(self.now) } else { fastrand::u32(..) & !1 };
        if is_text
            && self.budget.counts_uses()
            && let Some(old) = self.stripe(key).get(key)
        {
            *entry.stamp.get_mut() = old.stamp.load(Relaxed);
            self.budget.note_use(&entry, self.now);
        }
        let totals = &self.keyspace.totals;
        self.stripe_mut(key).put(key, totals, entry);
    }

    fn modify<T>(
        &mut self,
        key: Key,
        change: impl FnOnce(&mut Entry) -> T,
    ) -> Result<T, WriteError> {
        let totals = &self.keyspace.totals;
        self.stripe_mut(key).modify(key, totals, change).ok_or(WriteError::Inapplicable)
    }

    fn modify_filter<T>(
        &mut self,
        key: Key,
        spoils_dumps: bool,
        change: impl FnOnce(&mut StoredFilter) -> Result<T, FilterError>,
    ) -> Result<T, WriteError> {
        self.modify(key, |entry| {
            let outcome = change(entry.as_filter_mut().ok_or(WriteError::Inapplicable)?)?;
            if spoils_dumps {
                entry.spoil_dumps();
            }
            Ok(outcome)
        })?
    }

    /// A filter's copy is not ready and is not being rebuilt: it will not get the source's adds.
    fn copy(&mut self, from: Key, to: Key) -> Result<(), WriteError> {
        self.settle_source(from)?;
        let source = self.stripe(from).get(from).ok_or(WriteError::Inapplicable)?;
        let copy = match source.as_filter() {
            Some(stored) => Entry::filter(
                to.name,
                StoredFilter::new(stored.filter().duplicate()?),
                source.expires_at,
            ),
            None => source.copy_of_text(to.name).ok_or(WriteError::Inapplicable)?,
        };
        self.put(to, copy);
        Ok(())
    }

    fn merge(&mut self, key: Key, source: Key, counts: &[u8]) -> Result<(), WriteError> {
        let counts: Vec<u64> =
            counts.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        self.settle_source(source)?;
        // The two may share a stripe, so the destination steps out of it while it is written.
        let stand_in = Filter::bloom(crate::filter::BloomParams::new(1, 0.25))?;
        let swap = |txn: &mut Self, filter| {
            txn.modify_filter(key, false, |stored| {
                Ok(std::mem::replace(stored.generation_mut(Generation::Current)?, filter))
            })
        };
        let mut destination = swap(self, stand_in)?;
        let merged = match self.stripe(source).get(source).and_then(Entry::as_filter) {
            Some(stored) => destination.merge(stored.filter(), &counts).map_err(WriteError::from),
            None => Err(WriteError::Inapplicable),
        };
        swap(self, destination)?;
        merged
    }

    fn empty_database(&mut self, db: u8) {
        let totals = &self.keyspace.totals;
        let stripes = self.held.iter_mut().filter_map(|(_, guard)| match guard {
            super::txn::Guard::Write(stripe) => Some(stripe),
            super::txn::Guard::Read(_) => None,
        });
        let tables: Vec<_> = stripes.filter_map(|stripe| stripe.flush(db, totals)).collect();
        if tables.iter().map(|table| table.usage.get(Counter::Keys)).sum::<usize>()
            > QUICKLY_FREED_KEYS
        {
            // If the thread cannot start, its closure is dropped here, which frees the tables too.
            let _ = std::thread::Builder::new().name("free".into()).spawn(move || {
                drop(tables);
                mimalloc::collect(true);
            });
        }
    }
}
