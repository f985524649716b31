//! The memory budget: room is found, by eviction if need be, before anything is allocated.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::entry::Entry;
use super::eviction::{Budget, Evicted};
use super::txn::{Authority, Txn};
use super::usage::Counter;
use super::{Key, Keyspace, WriteError, off_worker};
use crate::filter::FilterError;

/// Larger allocations are promised their memory first, so that two cannot both take the last of it.
const RESERVED_BYTES: usize = 64 << 10;
/// A string that is being stored stands in its entry, in its record and in the journal.
const COPIES_OF_TEXT: usize = 3;

/// A transaction or script may go past `maxmemory` by this share of it, or by the least.
const OVERDRAFT_DIVISOR: usize = 8;
const LEAST_OVERDRAFT: usize = 16 << 20;

/// What a transaction or script may take past `maxmemory`, so as not to end half done.
#[derive(Default)]
pub(super) struct Overdraft {
    bytes_left: usize,
    /// Otherwise it can be drawn on only once something has changed.
    is_admitted: bool,
}

/// Drops what would take a worker too long.
pub(super) fn free_in_background(garbage: impl Send + 'static) {
    // If the thread cannot start, its closure is dropped here, which frees the garbage too.
    let _ = std::thread::Builder::new().name("free".into()).spawn(move || {
        drop(garbage);
        mimalloc::collect(true);
    });
}

impl Keyspace {
    /// The memory that the data takes.
    #[inline]
    pub fn used_bytes(&self) -> usize {
        self.totals.get(Counter::Bytes)
    }

    /// Whether `ulimit` leaves room for `bytes` outside the data.
    pub fn has_address_space_for(&self, bytes: usize) -> bool {
        self.headroom.fits(bytes)
    }

    fn evictable_bytes(&self, budget: Budget) -> usize {
        budget.evictable_bytes(|counter| self.totals.get(counter))
    }

    /// Evicts some keys if the data is over budget, as it is when the budget has been lowered.
    /// While writes are refused for lack of address space, it evicts a hundredth of the data.
    pub fn evict_excess(&self) {
        let mut scratch = Vec::new();
        let mut txn = self.txn(Authority::Primary, &mut scratch);
        let started = std::time::Instant::now();
        let used = self.used_bytes();
        // During a snapshot an evicted key is set aside, which takes memory instead of freeing it.
        let needs_relief = self.headroom.is_used_up() && !self.may_be_saving();
        let relief = if needs_relief { used - used / 100 } else { usize::MAX };
        let target = txn.budget.max_bytes.min(relief);
        let can_evict =
            |txn: &Txn| self.used_bytes() > target && self.evictable_bytes(txn.budget) > 0;
        while can_evict(&txn)
            && started.elapsed() < Duration::from_millis(50)
            && txn.evict_some(&[]) == Evicted::Some
        {}
    }
}

impl Txn<'_> {
    #[inline]
    pub(super) fn excess(&self, bytes: usize) -> usize {
        let promised = self.keyspace.reserved.load(Relaxed);
        (self.keyspace.used_bytes() + promised)
            .saturating_add(bytes)
            .saturating_sub(self.budget.max_bytes)
    }

    /// Call it before allocating `bytes` for a client. It evicts keys other than `spared` if the
    /// policy allows and that can make enough room; otherwise it fails and evicts nothing.
    #[inline]
    pub fn make_room(&mut self, bytes: usize, spared: &[Key]) -> Result<(), WriteError> {
        // What was promised before has been allocated, and so counted, by now.
        self.release_reservation();
        if self.authority == Authority::Replay {
            Ok(())
        } else if !self.keyspace.headroom.admits(bytes) {
            Err(FilterError::NoMemory(bytes).into())
        } else if bytes < RESERVED_BYTES && self.excess(bytes) == 0 {
            Ok(())
        } else {
            self.reserve(bytes, spared).or_else(|refusal| self.overdraw(bytes, refusal))
        }
    }

    /// Begins a transaction or script. Once it has changed something it is not refused for
    /// `maxmemory`, unless it takes far more than the `known_bytes` that its commands show.
    #[inline]
    pub fn open_overdraft(&mut self, known_bytes: usize) {
        let margin = (self.budget.max_bytes / OVERDRAFT_DIVISOR).max(LEAST_OVERDRAFT);
        self.overdraft = Overdraft { bytes_left: margin + known_bytes, is_admitted: false };
    }

    /// Lets even the first change draw on the overdraft.
    pub fn admit_overdraft(&mut self) {
        self.overdraft.is_admitted = true;
    }

    #[inline]
    pub fn close_overdraft(&mut self) {
        self.overdraft = Overdraft::default();
    }

    /// Fails if the data is past `maxmemory` already, and eviction cannot mend that.
    pub fn check_budget(&mut self) -> Result<(), WriteError> {
        if self.authority == Authority::Replay || self.excess(0) == 0 {
            Ok(())
        } else {
            self.reserve(0, &[])
        }
    }

    #[cold]
    fn overdraw(&mut self, bytes: usize, refusal: WriteError) -> Result<(), WriteError> {
        let is_open = self.overdraft.bytes_left > 0
            && (self.overdraft.is_admitted || !self.changes.is_empty());
        self.overdraft.bytes_left =
            self.overdraft.bytes_left.checked_sub(bytes).filter(|_| is_open).ok_or(refusal)?;
        Ok(())
    }

    /// Call it before storing strings of `bytes` in all, whose allocations cannot fail safely.
    #[inline]
    pub fn check_text_fits(&self, bytes: usize) -> Result<(), WriteError> {
        let needed = bytes * COPIES_OF_TEXT;
        if self.keyspace.headroom.fits(needed) || self.authority == Authority::Replay {
            Ok(())
        } else {
            Err(FilterError::NoMemory(needed).into())
        }
    }

    fn reserve(&mut self, bytes: usize, spared: &[Key]) -> Result<(), WriteError> {
        let refusal = WriteError::OverBudget {
            needed: bytes,
            used: self.keyspace.used_bytes(),
            max: self.budget.max_bytes,
        };
        let spared_entries = spared.iter().filter_map(|&key| self.stripe(key).get(key));
        let spared_bytes: usize = spared_entries
            .filter(|entry| self.budget.score(entry, self.now).is_some())
            .map(Entry::bytes)
            .sum();
        let evictable = self.keyspace.evictable_bytes(self.budget).saturating_sub(spared_bytes);
        // No machine has this much, and the sum of the promises must not overflow.
        if bytes > 1 << 48 {
            return Err(FilterError::NoMemory(bytes).into());
        }
        if self.excess(bytes) > evictable {
            return Err(refusal);
        }
        // Those who hold promises are evicting for them, and from stripes that only they can reach.
        let left_to_others = self.excess(0).min(self.keyspace.reserved.fetch_add(bytes, Relaxed));
        self.reserved += bytes;
        let needed = self.excess(0);
        let mut evict = || {
            while self.excess(0) > left_to_others {
                match self.evict_some(spared) {
                    Evicted::Some => {}
                    Evicted::Nothing => return false,
                    // The victims are there, and will go as soon as their readers have. Refusing
                    // instead would cost a growing filter its readiness.
                    Evicted::NotNow => break,
                }
            }
            true
        };
        let made_room = needed <= evictable
            && if needed > RESERVED_BYTES { off_worker(evict) } else { evict() };
        if !made_room {
            self.release_reservation();
        }
        if made_room { Ok(()) } else { Err(refusal) }
    }

    /// Call it as soon as `bytes` of what was promised are counted as used, lest they count twice.
    #[inline]
    pub(super) fn redeem(&mut self, bytes: usize) {
        if self.reserved > 0 {
            let bytes = bytes.min(self.reserved);
            self.reserved -= bytes;
            self.keyspace.reserved.fetch_sub(bytes, Relaxed);
        }
    }

    #[inline]
    pub(super) fn release_reservation(&mut self) {
        self.redeem(usize::MAX);
    }
}
