//! Hashing items a batch at a time, and checking and removing them.

use smallvec::SmallVec;

use super::Result;
use crate::filter::{BATCH, Digest, Hasher, all};
use crate::keyspace::{Key, StoredFilter, Txn};

/// A list of items, wherever their bytes lie.
pub trait Items: Copy {
    fn count(&self) -> usize;

    fn at(&self, index: usize) -> &[u8];
}

impl<T: AsRef<[u8]>> Items for &[T] {
    fn count(&self) -> usize {
        self.len()
    }

    fn at(&self, index: usize) -> &[u8] {
        self[index].as_ref()
    }
}

/// The digests of a list of items, made a batch at a time.
pub struct Digests<I> {
    items: I,
    hasher: Hasher,
    /// How many items have been hashed.
    hashed: usize,
    /// How many of those have been dealt with.
    done: usize,
    batch: SmallVec<[Digest; BATCH]>,
}

impl<I: Items> Digests<I> {
    #[inline(always)]
    pub fn new(items: I, hasher: Hasher) -> Self {
        Self { items, hasher, hashed: 0, done: 0, batch: SmallVec::new() }
    }

    /// The next few that have not been dealt with, or `None` at the end.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<&[Digest]> {
        if self.done == self.hashed {
            let len = Some(self.left().min(BATCH)).filter(|&len| len > 0)?;
            self.batch.resize(len, Digest::default());
            let items = self.items;
            let hasher = self.hasher;
            for (digest, index) in self.batch.iter_mut().zip(self.hashed..) {
                *digest = hasher.digest(items.at(index));
            }
            self.hashed += len;
        }
        Some(&self.batch[self.batch.len() - (self.hashed - self.done)..])
    }

    #[inline]
    pub fn advance(&mut self, count: usize) {
        self.done += count;
    }

    #[inline]
    pub fn left(&self) -> usize {
        self.items.count() - self.done
    }

    #[inline(always)]
    pub fn next_batch(&mut self) -> Option<&[Digest]> {
        let len = self.peek()?.len();
        self.advance(len);
        Some(&self.batch[self.batch.len() - len..])
    }
}

/// Gives `answer` the mask of the items that may be present, a batch at a time, with the index of
/// the batch's first item and its length. Returns how many are absent.
#[inline]
pub fn check(
    stored: &StoredFilter,
    items: impl Items,
    now: u64,
    mut answer: impl FnMut(usize, u64, usize),
) -> usize {
    let mut present = 0;
    let mut start = 0;
    let mut digests = Digests::new(items, stored.filter().hasher());
    while let Some(batch) = digests.next_batch() {
        let mask = stored.check(batch, now) & all(batch.len());
        present += mask.count_ones() as usize;
        answer(start, mask, batch.len());
        start += batch.len();
    }
    let absent = items.count() - present;
    stored.count_checks(items.count(), absent);
    absent
}

/// Removes one copy of each item from the filter, whose hasher this is. Returns for each batch the
/// mask of the items that were there, and its length.
#[inline]
pub fn remove(
    txn: &mut Txn,
    key: Key,
    hasher: Hasher,
    items: impl Items,
) -> Result<SmallVec<[(u64, usize); 2]>> {
    let mut removed = SmallVec::new();
    let mut digests = Digests::new(items, hasher);
    while let Some(batch) = digests.next_batch() {
        removed.push((txn.remove(key, batch)?, batch.len()));
    }
    Ok(removed)
}
