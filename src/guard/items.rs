//! Hashing items a batch at a time, and checking and removing them.

use smallvec::SmallVec;

use super::Result;
use crate::filter::{BATCH, Digest, Hasher, all};
use crate::keyspace::{Key, StoredFilter, Txn};

/// A list of items, wherever their bytes lie.
pub trait Items: Copy {
    fn count(&self) -> usize;

    fn at(&self, index: usize) -> &[u8];

    /// Visits the items' digests a batch at a time, each with the index of its first item.
    #[inline]
    fn hash<E>(
        self,
        hasher: Hasher,
        mut visit: impl FnMut(usize, &[Digest]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut room = SmallVec::<[Digest; BATCH]>::new();
        room.resize(self.count().min(BATCH), Digest::default());
        for start in (0..self.count()).step_by(BATCH) {
            let digests = &mut room[..BATCH.min(self.count() - start)];
            for (digest, index) in digests.iter_mut().zip(start..) {
                *digest = hasher.digest(self.at(index));
            }
            visit(start, digests)?;
        }
        Ok(())
    }
}

impl<T: AsRef<[u8]>> Items for &[T] {
    fn count(&self) -> usize {
        self.len()
    }

    fn at(&self, index: usize) -> &[u8] {
        self[index].as_ref()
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
    let Ok(()) =
        items.hash::<std::convert::Infallible>(stored.filter().hasher(), |start, digests| {
            let mask = stored.check(digests, now) & all(digests.len());
            present += mask.count_ones() as usize;
            answer(start, mask, digests.len());
            Ok(())
        });
    let absent = items.count() - present;
    stored.count_checks(items.count(), absent);
    absent
}

/// Removes one copy of each item from the filter, whose hasher this is. Returns for each batch the
/// mask of the items that were there, and its length.
pub fn remove(
    txn: &mut Txn,
    key: Key,
    hasher: Hasher,
    items: impl Items,
) -> Result<SmallVec<[(u64, usize); 2]>> {
    let mut removed = SmallVec::new();
    items.hash(hasher, |_, digests| {
        txn.remove(key, digests).map(|mask| removed.push((mask, digests.len())))
    })?;
    Ok(removed)
}
