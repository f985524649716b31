//! A consistent view of the keyspace at one position of the change stream, without `fork`.
//!
//! The cut holds every stripe only long enough to mark it. From then on, whoever first changes a
//! key in a marked stripe sets its old state aside, and the saver takes the stripes one by one.

use std::time::Duration;

use hashbrown::HashTable;
use smallvec::SmallVec;

use super::entry::Entry;
use super::expiry::Expiry;
use super::value::ValueImage;
use super::{Key, Keyspace, STRIPES, hash_name};

const PREFETCHED_ENTRIES: usize = 16;

/// A key as it was at the cut.
pub struct Saved {
    pub db: u8,
    pub name: SmallVec<[u8; 40]>,
    pub expiry: Expiry,
    pub image: ValueImage,
}

impl Saved {
    fn of(db: u8, entry: &Entry) -> Self {
        let name = SmallVec::from_slice(entry.name());
        Self { db, name, expiry: entry.expiry, image: entry.image() }
    }
}

/// The keys of one stripe that have changed since the cut.
#[derive(Default)]
pub(super) struct Unsaved {
    changed: HashTable<(u8, Box<[u8]>)>,
    old: Vec<Saved>,
}

impl Unsaved {
    fn has_changed(&self, key: Key) -> bool {
        self.changed.find(key.hash, |(db, name)| (*db, &**name) == (key.db, key.name)).is_some()
    }

    pub fn preserve(&mut self, key: Key, entry: Option<&Entry>) {
        if !self.has_changed(key) {
            self.changed
                .insert_unique(key.hash, (key.db, key.name.into()), |(_, name)| hash_name(name));
            self.old.extend(entry.map(|entry| Saved::of(key.db, entry)));
        }
    }
}

/// Yields the keys a stripe at a time. Only one may exist at a time.
pub struct Snapshot<'a> {
    keyspace: &'a Keyspace,
    next_stripe: usize,
    /// It holds exactly the changes before this position of the stream.
    pub position: u64,
}

impl Keyspace {
    /// Afterwards, every change that had been made before the call is in the journal.
    pub fn wait_for_running_writes(&self) {
        (0..STRIPES).for_each(|index| drop(self.lock(index).read()));
    }

    /// Whether a change may have to set the key's old state aside. The last stripe is saved last.
    pub(super) fn may_be_saving(&self) -> bool {
        self.lock(STRIPES - 1).try_read().is_none_or(|stripe| stripe.unsaved.is_some())
    }

    /// Blocks until no command holds a stripe for long.
    pub fn snapshot(&self) -> Snapshot<'_> {
        let mut guards = Vec::with_capacity(STRIPES);
        let mut patience = Duration::from_millis(2);
        while guards.len() < STRIPES {
            let lock = self.lock(guards.len());
            match lock.try_write_for(patience) {
                Some(guard) => guards.push(guard),
                None => {
                    // Waiting for a script with the other stripes in hand would stall their keys,
                    // but never waiting could put the cut off for ever.
                    guards.clear();
                    patience = patience.saturating_mul(2);
                    drop(lock.write());
                }
            }
        }
        guards.iter_mut().for_each(|stripe| stripe.unsaved = Some(Box::default()));
        Snapshot { keyspace: self, next_stripe: 0, position: self.journal.end() }
    }
}

impl Iterator for Snapshot<'_> {
    type Item = Vec<Saved>;

    fn next(&mut self) -> Option<Vec<Saved>> {
        let index = Some(self.next_stripe).filter(|&index| index < STRIPES)?;
        self.next_stripe += 1;
        let mut stripe = self.keyspace.lock(index).write();
        let mut unsaved = stripe.unsaved.take()?;
        let stripe = parking_lot::RwLockWriteGuard::downgrade(stripe);
        let mut saved = std::mem::take(&mut unsaved.old);
        // Growing step by step takes and frees pages of several sizes for each stripe. Close to
        // `ulimit -v` the allocator maps each such page anew, and loses address space every time.
        let entries: usize = stripe.tables().map(|(_, table)| table.len()).sum();
        saved.reserve_exact(entries.next_power_of_two());
        let mut ahead = stripe.entries().skip(PREFETCHED_ENTRIES);
        for (db, entry) in stripe.entries() {
            ahead.next().into_iter().for_each(|(_, later)| later.prefetch_body());
            if unsaved.changed.is_empty() || !unsaved.has_changed(Key::new(db, entry.name())) {
                saved.push(Saved::of(db, entry));
            }
        }
        Some(saved)
    }
}

impl Drop for Snapshot<'_> {
    fn drop(&mut self) {
        for index in self.next_stripe..STRIPES {
            let unsaved = self.keyspace.lock(index).write().unsaved.take();
            drop(unsaved);
        }
    }
}
