//! Carries out changes. Commands, recovery and replicas all come through here.

use smallvec::SmallVec;

use super::change::{Change, FilterChange, KeyChange};
use super::entry::Entry;
use super::expiry::Expiry;
use super::memory::free_in_background;
use super::stored_filter::StoredFilter;
use super::txn::{Access, Authority, Txn};
use super::usage::Counter;
use super::value::{OwnedValue, Variant};
use super::{Generation, Key, Keyspace, WriteError};
use crate::filter::{Blueprint, Filter, FilterError};

/// Freeing more keys than this is left to a thread.
const QUICKLY_FREED_KEYS: usize = 10_000;

impl Keyspace {
    /// Applies one record of the stream, atomically. With `pass_on`, it joins our own stream.
    pub fn replay(&self, mut payload: &[u8], pass_on: bool) -> Result<(), WriteError> {
        let whole = payload;
        let mut changes = SmallVec::<[Change; 2]>::new();
        while !payload.is_empty() {
            changes.push(Change::decode(whole, &mut payload)?);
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

    /// Stores entries that a snapshot holds, each with its database, and leaves `entries` empty.
    pub fn load(&self, entries: &mut Vec<(u8, Entry)>) {
        self.prefetch(entries.iter().map(|(db, entry)| (Key::new(*db, entry.name()), None)));
        let mut scratch = Vec::new();
        let mut txn = self.txn(Authority::Replay, &mut scratch);
        for (db, entry) in entries.drain(..) {
            let name = SmallVec::<[u8; 64]>::from_slice(entry.name());
            let key = Key::new(db, &name);
            txn.lock_one(key, Access::Write);
            txn.put(key, entry);
            txn.commit();
        }
    }
}

impl Txn<'_> {
    /// Makes a change and records it. If it fails, nothing has changed.
    #[inline]
    pub fn apply(&mut self, key: Key, change: KeyChange) -> Result<(), WriteError> {
        self.perform_on(key, change)?;
        self.record(key, change);
        Ok(())
    }

    #[inline]
    pub(super) fn record(&mut self, key: Key, change: KeyChange) {
        change.record(key, self.changes, &mut self.long_key_at);
    }

    pub fn change_filter(&mut self, key: Key, change: FilterChange) -> Result<(), WriteError> {
        self.apply(key, KeyChange::Filter(change))
    }

    /// Replaces the key with a whole value, and records that. Room has been made for the value.
    /// `received` is the size of the client's payload, which may have been compressed.
    pub fn restore(
        &mut self,
        key: Key,
        value: OwnedValue,
        received: usize,
    ) -> Result<(), WriteError> {
        match value {
            OwnedValue::Filter(stored) => self.restore_filter(key, stored, received),
            OwnedValue::Bitmap(bitmap) => self.restore_bitmap(key, bitmap),
            OwnedValue::Hash(hash) => self.store_collection(key, hash.0),
            OwnedValue::Set(set) => self.store_collection(key, set.0),
            OwnedValue::Sketch(sketch) => self.store_sketch(key, sketch, Expiry::NEVER),
            OwnedValue::Text(text) => {
                self.check_text_fits(text.len())?;
                self.apply(key, KeyChange::SetText { text: &text, expiry: Expiry::NEVER })
            }
        }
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

    /// Gets a filter ready to be the source of a copy or a merge.
    ///
    /// A snapshot may catch adds that come after its cut. Replaying a copy of such a source would
    /// copy those too, so the source moves to fresh memory that the snapshot does not follow.
    /// The change does this itself; a command does it first so that its own reservation comes last.
    pub fn settle_source(&mut self, key: Key) -> Result<(), WriteError> {
        self.stripe_mut(key).preserve(key);
        let stored = self.stripe(key).get(key).and_then(Entry::as_filter);
        match stored.map_or(0, |stored| stored.filter().bytes_shared_with_images()) {
            0 => Ok(()),
            bytes => {
                self.make_room(bytes, &[key])?;
                let entry = self.stripe_mut(key).get_mut(key).ok_or(WriteError::Inapplicable)?;
                Ok(entry.current_filter_mut()?.detach_images()?)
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
            KeyChange::SetText { text, expiry } => self.set_text(key, text, expiry),
            KeyChange::Delete => drop(self.stripe_mut(key).remove(key, totals)),
            KeyChange::Expire(expiry) => self.modify(key, |entry| entry.expiry = expiry)?,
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
            KeyChange::Bitmap(change) => self.perform_on_bitmap(key, change)?,
            KeyChange::Sketch(change) => self.perform_on_sketch(key, change)?,
            KeyChange::CreateFilter { header } => {
                let stored = StoredFilter::new(Blueprint::decode(header)?.build()?);
                self.put(key, Entry::new(key.name, stored, Expiry::NEVER));
            }
            KeyChange::Collection(change) => self.perform_on_collection(key, change)?,
            KeyChange::Merge { source, counts } => self.merge(key, source, counts)?,
            KeyChange::Filter(change) => self.modify(key, |entry| {
                let stored = entry.as_filter_mut().ok_or(WriteError::Inapplicable)?;
                let spoils_dumps = change.spoils_dumps_of(stored.filter());
                stored.perform(change)?;
                entry.spoil_dumps_if(spoils_dumps);
                Ok::<_, WriteError>(())
            })??,
        }
        Ok(())
    }

    #[inline]
    fn set_text(&mut self, key: Key, text: &[u8], expiry: Expiry) {
        let budget = self.budget;
        let now = self.now;
        let note_use = |entry: &Entry| budget.note_use(entry, now);
        if !self.stripe_mut(key).overwrite(key, text, expiry, note_use) {
            self.put(key, Entry::text(key.name, text, expiry));
        }
    }

    #[inline]
    pub(super) fn put(&mut self, key: Key, mut entry: Entry) {
        entry.stamp = self.budget.first_use(self.now);
        if self.budget.counts_uses()
            && let Some(old) = self.stripe(key).get(key)
            && !old.stamp.has_dump()
        {
            entry.stamp = old.stamp.clone();
            self.budget.note_use(&entry, self.now);
        }
        let totals = &self.keyspace.totals;
        let bytes = self.stripe_mut(key).put(key, totals, entry);
        self.redeem(bytes);
    }

    pub(super) fn modify<T>(
        &mut self,
        key: Key,
        change: impl FnOnce(&mut Entry) -> T,
    ) -> Result<T, WriteError> {
        let totals = &self.keyspace.totals;
        let (outcome, growth) =
            self.stripe_mut(key).modify(key, totals, change).ok_or(WriteError::Inapplicable)?;
        self.redeem(growth);
        Ok(outcome)
    }

    /// Changes a value of a known type. The caller has made room, and records the change.
    pub(super) fn modify_as<V: Variant, T>(
        &mut self,
        key: Key,
        change: impl FnOnce(&mut V) -> Result<T, WriteError>,
    ) -> Result<T, WriteError> {
        self.modify(key, |entry| change(entry.value_mut().ok_or(WriteError::Inapplicable)?))?
    }

    fn copy(&mut self, from: Key, to: Key) -> Result<(), WriteError> {
        self.settle_source(from)?;
        let source = self.stripe(from).get(from).ok_or(WriteError::Inapplicable)?;
        let copy = source.copy(to.name)?;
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
            txn.modify_as(key, |stored: &mut StoredFilter| {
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
            free_in_background(tables);
        }
    }
}
