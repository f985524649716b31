//! Running totals of what the keyspace holds, so that no question about them needs a lock.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::DATABASES;

#[derive(Clone, Copy)]
pub enum Counter {
    Keys,
    Expiring,
    Bytes,
    /// Of the cache entries that have an expiry.
    ExpiringCacheBytes,
    /// Of the keys that are not evicted by default.
    ProtectedBytes,
    ExpiringProtectedBytes,
    Filters,
    FilterBytes,
    ReadyFilters,
    RebuildingFilters,
}

const COUNTERS: usize = Counter::RebuildingFilters as usize + 1;
/// The first counters are kept for each database.
const PER_DATABASE: usize = Counter::Bytes as usize;

/// An amount of each counter, or a difference of amounts, which wraps.
#[derive(Clone, Copy, Default)]
pub struct Usage([usize; COUNTERS]);

impl Usage {
    #[inline]
    pub fn set(&mut self, counter: Counter, amount: usize) {
        self.0[counter as usize] = amount;
    }

    pub fn get(&self, counter: Counter) -> usize {
        self.0[counter as usize]
    }

    #[inline]
    pub fn minus(self, other: Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at].wrapping_sub(other.0[at])))
    }

    #[inline]
    pub fn plus(self, other: Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at].wrapping_add(other.0[at])))
    }
}

#[derive(Default)]
pub struct Totals {
    overall: [AtomicUsize; COUNTERS - PER_DATABASE],
    databases: [[AtomicUsize; PER_DATABASE]; DATABASES as usize],
}

impl Totals {
    #[inline]
    pub(super) fn add(&self, db: u8, difference: Usage) {
        let counters = self.databases[usize::from(db)].iter().chain(&self.overall);
        for (counter, amount) in counters.zip(difference.0) {
            if amount != 0 {
                counter.fetch_add(amount, Relaxed);
            }
        }
    }

    #[inline]
    pub fn get(&self, counter: Counter) -> usize {
        match (counter as usize).checked_sub(PER_DATABASE) {
            Some(at) => self.overall[at].load(Relaxed),
            None => self.databases.iter().map(|db| db[counter as usize].load(Relaxed)).sum(),
        }
    }

    /// How many keys the database has, and how many of them expire.
    pub fn keys_in(&self, db: u8) -> (usize, usize) {
        let [keys, expiring] = &self.databases[usize::from(db)];
        (keys.load(Relaxed), expiring.load(Relaxed))
    }
}
