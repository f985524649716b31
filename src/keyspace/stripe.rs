//! What one lock guards: a slice of every database, with its watchers and its part of a snapshot.

use std::sync::Weak;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Key;
use super::entry::Entry;
use super::expiry::Expiry;
use super::snapshot::Unsaved;
use super::table::Table;
use super::usage::{Counter, Totals, Usage};

/// In this order, a lookup in database 0 needs only the lock's own cache line.
#[repr(C)]
pub(super) struct Stripe {
    /// Present from a snapshot's cut until the saver has taken this stripe.
    pub unsaved: Option<Box<Unsaved>>,
    /// No entry expires or forgets before this time.
    pub next_deadline: u64,
    first: Table,
    watchers: Vec<Watcher>,
    /// Made when they are first used.
    others: Vec<Table>,
}

struct Watcher {
    db: u8,
    hash: u64,
    /// Dropping the flag is how a client stops watching.
    changed: Weak<AtomicBool>,
}

impl Default for Stripe {
    fn default() -> Self {
        Self {
            first: Table::default(),
            others: Vec::new(),
            next_deadline: u64::MAX,
            watchers: Vec::new(),
            unsaved: None,
        }
    }
}

impl Stripe {
    #[inline]
    pub fn table(&self, db: u8) -> Option<&Table> {
        let Some(at) = usize::from(db).checked_sub(1) else { return Some(&self.first) };
        std::hint::cold_path();
        self.others.get(at)
    }

    #[inline]
    fn table_mut(&mut self, db: u8) -> &mut Table {
        let Some(at) = usize::from(db).checked_sub(1) else { return &mut self.first };
        if at >= self.others.len() {
            self.others.resize_with(at + 1, Table::default);
        }
        &mut self.others[at]
    }

    pub fn tables(&self) -> impl Iterator<Item = (u8, &Table)> {
        (0..).zip(std::iter::once(&self.first).chain(&self.others))
    }

    pub fn entries(&self) -> impl Iterator<Item = (u8, &Entry)> {
        self.tables().flat_map(|(db, table)| table.entries().map(move |entry| (db, entry)))
    }

    /// The entry, expired or not.
    #[inline]
    pub fn get(&self, key: Key) -> Option<&Entry> {
        self.table(key.db)?.get(key)
    }

    pub fn watch(&mut self, key: Key, changed: Weak<AtomicBool>) {
        if self.watchers.len() == self.watchers.capacity() {
            self.watchers.retain(|watcher| watcher.changed.strong_count() > 0);
        }
        self.watchers.push(Watcher { db: key.db, hash: key.hash, changed });
    }

    /// Tells the key's watchers that it has changed.
    #[inline]
    pub fn touch(&mut self, key: Key) {
        if !self.watchers.is_empty() {
            self.watchers.retain(|watcher| match watcher.changed.upgrade() {
                Some(changed) if (watcher.db, watcher.hash) == (key.db, key.hash) => {
                    changed.store(true, Relaxed);
                    false
                }
                flag => flag.is_some(),
            });
        }
    }

    /// Before a key changes for the first time since a snapshot's cut, sets its old state aside.
    #[inline]
    pub fn preserve(&mut self, key: Key) {
        if let Some(mut unsaved) = self.unsaved.take() {
            unsaved.preserve(key, self.get(key));
            self.unsaved = Some(unsaved);
        }
    }

    /// The entry, for a change that alters neither its memory nor its deadlines.
    #[inline]
    pub fn get_mut(&mut self, key: Key) -> Option<&mut Entry> {
        self.preserve(key);
        self.table_mut(key.db).get_mut(key)
    }

    /// Changes an entry in any way but its name. Also returns by how many bytes it grew.
    pub fn modify<T>(
        &mut self,
        key: Key,
        totals: &Totals,
        change: impl FnOnce(&mut Entry) -> T,
    ) -> Option<(T, usize)> {
        let entry = self.get_mut(key)?;
        let before = entry.usage();
        let outcome = change(entry);
        let after = entry.usage();
        let deadline = entry.next_deadline();
        self.account(key, totals, after.minus(before), deadline);
        Some((outcome, after.get(Counter::Bytes).saturating_sub(before.get(Counter::Bytes))))
    }

    /// As [`modify`](Self::modify), for a change that no client can see, so watchers are not told.
    pub fn modify_unnoticed<T>(
        &mut self,
        key: Key,
        totals: &Totals,
        change: impl FnOnce(&mut Entry) -> T,
    ) -> Option<T> {
        let watchers = std::mem::take(&mut self.watchers);
        let outcome = self.modify(key, totals, change);
        self.watchers = watchers;
        outcome.map(|(outcome, _)| outcome)
    }

    /// Gives a string new contents where it lies, if that alters none of the totals.
    #[inline]
    pub fn overwrite(
        &mut self,
        key: Key,
        text: &[u8],
        expiry: Expiry,
        note_use: impl FnOnce(&Entry),
    ) -> bool {
        let Some(entry) = self.get_mut(key) else { return false };
        if entry.expiry.is_set() != expiry.is_set() || !entry.overwrite(text) {
            return false;
        }
        entry.expiry = expiry;
        note_use(entry);
        self.next_deadline = entry.next_deadline().min(self.next_deadline);
        self.touch(key);
        true
    }

    /// Replaces whatever the key holds, and returns the new entry's bytes.
    #[inline]
    pub fn put(&mut self, key: Key, totals: &Totals, mut entry: Entry) -> usize {
        entry.hash = key.short_hash();
        let usage = entry.usage();
        let deadline = entry.next_deadline();
        let difference = match self.get_mut(key) {
            Some(old) => usage.minus(std::mem::replace(old, entry).usage()),
            None => {
                self.table_mut(key.db).push(entry);
                usage
            }
        };
        self.account(key, totals, difference, deadline);
        usage.get(Counter::Bytes)
    }

    pub fn remove(&mut self, key: Key, totals: &Totals) -> Option<Entry> {
        self.preserve(key);
        let entry = self.table_mut(key.db).remove(key)?;
        self.account(key, totals, Usage::default().minus(entry.usage()), u64::MAX);
        Some(entry)
    }

    /// See [`Table::relocate`]. No watcher or snapshot can tell.
    pub fn relocate(&mut self, db: u8, from: usize, most_bytes: usize) -> Option<usize> {
        self.table(db)?;
        self.table_mut(db).relocate(from, most_bytes)
    }

    /// Empties one database and returns what it held, for the caller to free at leisure.
    pub fn flush(&mut self, db: u8, totals: &Totals) -> Option<Table> {
        self.table(db).filter(|table| table.len() > 0)?;
        let table = std::mem::take(self.table_mut(db));
        totals.add(db, Usage::default().minus(table.usage));
        if self.unsaved.is_some() || !self.watchers.is_empty() {
            for entry in table.entries() {
                let key = Key::new(db, entry.name());
                self.touch(key);
                if let Some(unsaved) = &mut self.unsaved {
                    unsaved.preserve(key, Some(entry));
                }
            }
        }
        Some(table)
    }

    #[inline]
    fn account(&mut self, key: Key, totals: &Totals, difference: Usage, deadline: u64) {
        let table = self.table_mut(key.db);
        table.usage = table.usage.plus(difference);
        totals.add(key.db, difference);
        self.next_deadline = self.next_deadline.min(deadline);
        self.touch(key);
    }
}
