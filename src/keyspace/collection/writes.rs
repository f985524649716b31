//! Reads and writes hashes and sets under their keys, and records the writes by their effects.

use smallvec::SmallVec;

use super::change::{CollectionChange, Edit};
use super::{BATCH, Collection, Contents, Holder, Item, Kind, Record};
use crate::filter::FilterError;
use crate::keyspace::{Entry, Expiry, Key, KeyChange, Txn, WriteError, WrongType};

/// A long write is recorded in changes of about this size.
const CHANGE_BYTES: usize = 1 << 20;
/// What a record takes in a table besides its packed form.
const SLOT_BYTES: usize = 6;

impl Txn<'_> {
    /// A missing key reads as an empty collection.
    #[inline]
    pub fn collection(&self, key: Key, kind: Kind) -> Result<Contents<'_>, WrongType> {
        match self.read(key) {
            None => Ok(Contents::empty(kind)),
            Some(value) => value.contents().filter(|found| found.kind() == kind).ok_or(WrongType),
        }
    }

    /// Call it before [`put_records`](Self::put_records). It evicts none of `spared`, whose first
    /// is the key to write.
    #[inline]
    pub fn make_room_for_records<'r>(
        &mut self,
        records: impl Iterator<Item = Record<'r>>,
        spared: &[Key],
    ) -> Result<(), WriteError> {
        let bytes = records.map(|record| record.packed_len(true) + SLOT_BYTES).sum();
        self.check_text_fits(bytes)?;
        self.make_room(Entry::bytes_for(spared[0].name, bytes), spared)
    }

    /// Tells `report` whether each field is new. The key must be missing or of this kind.
    #[inline]
    pub fn put_records<'r>(
        &mut self,
        key: Key,
        kind: Kind,
        records: impl Iterator<Item = Record<'r>>,
        report: impl FnMut(bool),
    ) -> Result<(), WriteError> {
        self.edit_and_record(key, kind, Edit::Put, records, report)
    }

    /// Returns how many were there. The key must hold a collection of this kind.
    pub fn remove_fields<'r>(
        &mut self,
        key: Key,
        kind: Kind,
        fields: impl Iterator<Item = Item<'r>>,
    ) -> Result<usize, WriteError> {
        let mut removed = 0;
        let count = |was_there| removed += usize::from(was_there);
        self.edit_and_record(key, kind, Edit::Remove, fields.map(Record::member), count)?;
        Ok(removed)
    }

    /// Replaces whatever the key holds, with nothing if the collection is empty.
    pub fn store_collection(&mut self, key: Key, collection: Collection) -> Result<(), WriteError> {
        let contents = collection.contents();
        let kind = contents.kind();
        self.check_text_fits(contents.bytes())?;
        self.changes
            .try_reserve(contents.bytes())
            .map_err(|_| FilterError::NoMemory(contents.bytes()))?;
        self.delete(key);
        if contents.is_empty() {
            return Ok(());
        }
        let mut packed = Vec::new();
        for record in contents.iter() {
            if packed.len() >= CHANGE_BYTES {
                self.record_packed(key, kind, Edit::Put, &mut packed);
            }
            record.pack(kind.has_values(), &mut packed);
        }
        self.record_packed(key, kind, Edit::Put, &mut packed);
        self.put(key, Entry::new(key.name, collection, Expiry::NEVER));
        Ok(())
    }

    pub(in crate::keyspace) fn perform_on_collection(
        &mut self,
        key: Key,
        change: CollectionChange,
    ) -> Result<(), WriteError> {
        self.edit(key, change.kind, |collection| {
            edit_each(collection, change.edit, &mut change.iter(), usize::MAX, |_, _| {});
        })
    }

    #[inline]
    fn edit_and_record<'r>(
        &mut self,
        key: Key,
        kind: Kind,
        edit: Edit,
        records: impl Iterator<Item = Record<'r>>,
        mut report: impl FnMut(bool),
    ) -> Result<(), WriteError> {
        let logs_values = edit.logs_values(kind);
        let mut records = records.peekable();
        let mut packed = Vec::with_capacity(256);
        while records.peek().is_some() {
            self.edit(key, kind, |collection| {
                edit_each(collection, edit, &mut records, CHANGE_BYTES, |record, changed_len| {
                    if changed_len || logs_values {
                        record.pack(logs_values, &mut packed);
                    }
                    report(changed_len);
                });
            })?;
            self.record_packed(key, kind, edit, &mut packed);
        }
        Ok(())
    }

    /// Leaves `packed` empty.
    #[inline]
    fn record_packed(&mut self, key: Key, kind: Kind, edit: Edit, packed: &mut Vec<u8>) {
        if !packed.is_empty() {
            self.record(
                key,
                KeyChange::Collection(CollectionChange { kind, edit, records: packed }),
            );
            packed.clear();
        }
    }

    /// A missing key starts as an empty collection, and one that ends up empty goes.
    #[inline]
    fn edit(
        &mut self,
        key: Key,
        kind: Kind,
        change: impl FnOnce(&mut Collection),
    ) -> Result<(), WriteError> {
        if self.get(key).is_none() {
            // A replica or a replay may still see an expired value, unless it is told.
            self.delete(key);
            let mut collection = Collection::new(kind);
            change(&mut collection);
            if !collection.contents().is_empty() {
                self.put(key, Entry::new(key.name, collection, Expiry::NEVER));
            }
            return Ok(());
        }
        let is_empty = self.modify(key, |entry| {
            entry.change_collection(key.name, kind, |collection| {
                change(collection);
                collection.contents().is_empty()
            })
        })?;
        if is_empty.ok_or(WriteError::Inapplicable)? {
            let totals = &self.keyspace.totals;
            self.stripe_mut(key).remove(key, totals);
        }
        Ok(())
    }
}

/// Takes records until there are none or about `most_bytes` of them are done. Tells `report` whether
/// each one changed the collection's length.
#[inline]
fn edit_each<'r>(
    collection: &mut Collection,
    edit: Edit,
    records: &mut impl Iterator<Item = Record<'r>>,
    most_bytes: usize,
    mut report: impl FnMut(Record, bool),
) {
    let mut bytes = 0;
    let mut batch = SmallVec::<[Record; BATCH]>::new();
    while bytes < most_bytes {
        batch.extend(records.take(BATCH));
        collection.contents().prefetch(batch.iter().map(|record| record.field));
        for &record in &batch {
            let changed_len = match edit {
                Edit::Put => collection.put(record),
                Edit::Remove => collection.remove(record.field),
            };
            bytes += record.packed_len(true);
            report(record, changed_len);
        }
        if batch.len() < BATCH {
            return;
        }
        batch.clear();
    }
}
