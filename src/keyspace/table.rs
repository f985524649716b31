//! The keys of one database in one stripe: a dense list of entries under a hash index.
//!
//! A removal moves the last entry into the gap. A walk from the end to the start therefore meets
//! every key that stays in the table, which is `SCAN`'s guarantee, and sampling is an index.

use std::ops::Range;

use super::Key;
use super::entry::Entry;
use super::index::{Index, ShortHash};
use super::usage::Usage;
use crate::filter::prefetch;

/// The list is kept in pages of this many. If it were one allocation, all stripes' lists would
/// outgrow theirs at about the same time, and leave the allocator as much again in holes.
const PAGE: usize = 64;

#[derive(Default)]
#[repr(C)]
pub(super) struct Table {
    index: Index,
    /// None is empty, and all but the last are full.
    pages: Vec<Vec<Entry>>,
    pub usage: Usage,
}

#[inline]
fn entry_at(pages: &[Vec<Entry>], at: usize) -> &Entry {
    &pages[at / PAGE][at % PAGE]
}

impl Table {
    #[inline]
    pub fn len(&self) -> usize {
        self.pages.last().map_or(0, |last| (self.pages.len() - 1) * PAGE + last.len())
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> + Clone {
        self.pages.iter().flatten()
    }

    #[inline]
    pub fn range(
        &self,
        range: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = &Entry> + ExactSizeIterator {
        range.map(|at| entry_at(&self.pages, at))
    }

    #[inline]
    fn position(&self, key: Key) -> Option<usize> {
        self.index.find(key.short_hash(), |at| entry_at(&self.pages, at).name() == key.name)
    }

    #[inline]
    pub fn get(&self, key: Key) -> Option<&Entry> {
        self.position(key).map(|at| entry_at(&self.pages, at))
    }

    #[inline]
    pub fn get_mut(&mut self, key: Key) -> Option<&mut Entry> {
        self.position(key).map(|at| &mut self.pages[at / PAGE][at % PAGE])
    }

    #[inline]
    pub fn prefetch_index(&self, hash: ShortHash) {
        self.index.prefetch(hash);
    }

    /// Where the key probably is or, failing that, would go. It starts loading that page's address.
    #[inline]
    pub fn guess(&self, key: Key) -> usize {
        let at = self.index.find(key.short_hash(), |_| true).unwrap_or_else(|| self.len());
        prefetch(self.pages.as_ptr().wrapping_add(at / PAGE));
        at
    }

    /// Starts loading a position, and returns its entry if it has one.
    #[inline]
    pub fn prefetch_entry(&self, at: usize) -> Option<&Entry> {
        let page = self.pages.get(at / PAGE)?;
        prefetch(page.as_ptr().wrapping_add(at % PAGE));
        page.get(at % PAGE)
    }

    /// Its key must not be in the table.
    #[inline]
    pub fn push(&mut self, entry: Entry) {
        let at = self.len();
        let hash = entry.hash;
        if at.is_multiple_of(PAGE) {
            // The first page grows as a list does, since most tables of a small data set are tiny.
            self.pages.push(Vec::with_capacity(at.min(PAGE)));
        }
        self.pages[at / PAGE].push(entry);
        if !self.index.insert(hash, at) {
            self.reindex();
        }
    }

    pub fn remove(&mut self, key: Key) -> Option<Entry> {
        let is_key = |at| entry_at(&self.pages, at).name() == key.name;
        let at = self.index.remove(key.short_hash(), is_key)?;
        let mut entry = self.pages.last_mut()?.pop()?;
        self.pages.pop_if(|last| last.is_empty());
        let len = self.len();
        if at < len {
            self.index.repoint(entry.hash, len, at);
            std::mem::swap(&mut entry, &mut self.pages[at / PAGE][at % PAGE]);
        }
        if len + PAGE < self.index.slots() / 3 {
            self.pages.shrink_to_fit();
            self.reindex();
        }
        Some(entry)
    }

    /// Allocates entries anew from position `from` on, until it has moved about `most_bytes`.
    /// Returns the position to go on from, unless it has reached the end.
    pub fn relocate(&mut self, from: usize, most_bytes: usize) -> Option<usize> {
        if from == 0 {
            self.index.relocate();
        }
        let mut moved_bytes = 0;
        for at in from..self.len() {
            if moved_bytes >= most_bytes {
                return Some(at);
            }
            let page = &mut self.pages[at / PAGE];
            if at.is_multiple_of(PAGE) {
                page.iter().for_each(Entry::prefetch_body);
                let mut moved = Vec::with_capacity(page.capacity());
                moved.append(page);
                *page = moved;
            }
            moved_bytes += page[at % PAGE].relocate();
        }
        None
    }

    #[cold]
    fn reindex(&mut self) {
        self.index = Index::of(self.len(), self.entries().map(|entry| entry.hash));
    }
}

#[cfg(test)]
#[test]
fn a_table_holds_what_a_map_would_as_it_grows_churns_and_shrinks() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut table = Table::default();
    let mut model = std::collections::HashSet::new();
    for percent_of_adds in [90, 50, 2] {
        for _ in 0..200_000 {
            let name = rng.u16(..20_000).to_le_bytes();
            let key = Key::new(0, &name);
            assert_eq!(
                table.get(key).map(Entry::name),
                model.get(&name).map(|name: &[u8; 2]| &name[..])
            );
            if rng.u8(..100) >= percent_of_adds {
                assert_eq!(table.remove(key).is_some(), model.remove(&name));
            } else if model.insert(name) {
                let mut entry = Entry::text(&name, b"", super::Expiry::NEVER);
                entry.hash = key.short_hash();
                table.push(entry);
            }
        }
        assert_eq!((table.len(), table.entries().count()), (model.len(), model.len()));
        assert!(table.index.slots() <= 3 * (model.len() + PAGE + 1));
    }
}
