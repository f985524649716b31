//! The keys of one database in one stripe: a dense list of entries under a hash index.
//!
//! A removal moves the last entry into the gap. A walk from the end to the start therefore meets
//! every key that stays in the table, which is `SCAN`'s guarantee, and sampling is an index.

use hashbrown::HashTable;

use super::entry::Entry;
use super::usage::Usage;
use super::{Key, hash_name};

#[derive(Default)]
pub(super) struct Table {
    index: HashTable<u32>,
    pub entries: Vec<Entry>,
    pub usage: Usage,
}

impl Table {
    #[inline]
    pub fn position(&self, key: Key) -> Option<usize> {
        self.index
            .find(key.hash, |&at| self.entries[at as usize].name() == key.name)
            .map(|&at| at as usize)
    }

    /// The entry that is probably this key's, found without touching it.
    #[inline]
    pub fn guess(&self, key: Key) -> Option<&Entry> {
        self.index.iter_hash(key.hash).next().map(|&at| &self.entries[at as usize])
    }

    /// The key must not be in the table.
    pub fn push(&mut self, key: Key, entry: Entry) {
        let entries = &mut self.entries;
        if entries.len() == entries.capacity() {
            // Doubling would leave up to half of all entries' memory unused.
            entries.reserve_exact(entries.len() / 8 + 4);
        }
        self.index.insert_unique(key.hash, entries.len() as u32, |&at| {
            hash_name(entries[at as usize].name())
        });
        entries.push(entry);
    }

    pub fn remove(&mut self, key: Key) -> Option<Entry> {
        let entries = &mut self.entries;
        let (at, _) = self
            .index
            .find_entry(key.hash, |&at| entries[at as usize].name() == key.name)
            .ok()?
            .remove();
        let removed = entries.swap_remove(at as usize);
        if let Some(moved) = entries.get(at as usize)
            && let Some(slot) =
                self.index.find_mut(hash_name(moved.name()), |&old| old as usize == entries.len())
        {
            *slot = at;
        }
        if entries.len() + 16 < entries.capacity() / 2 {
            entries.shrink_to(entries.len() + entries.len() / 4);
            self.index.shrink_to(entries.capacity(), |&at| hash_name(entries[at as usize].name()));
        }
        Some(removed)
    }
}
