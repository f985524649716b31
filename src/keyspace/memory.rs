//! The memory budget, and the eviction of strings to stay within it. Filters are never evicted.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::change::{Change, KeyChange};
use super::entry::Entry;
use super::stripe::Stripe;
use super::txn::{Access, Authority, Guard, SHORT_WAIT, Txn};
use super::usage::Counter;
use super::{Key, Keyspace, STRIPES, WriteError, off_worker};
use crate::config::EvictionPolicy::{self, *};
use crate::filter::FilterError;

/// Larger allocations are promised their memory first, so that two cannot both take the last of it.
const RESERVED_BYTES: usize = 64 << 10;
/// Each victim is the worst of at least this many strings, taken in runs from random stripes.
const SAMPLES: usize = 16;
const SAMPLES_PER_STRIPE: usize = 8;
/// A new string's use count, so that it has a chance to be read before it is evicted.
const FIRST_USES: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    pub max_bytes: usize,
    pub policy: EvictionPolicy,
}

impl Default for Budget {
    fn default() -> Self {
        Self { max_bytes: usize::MAX, policy: NoEviction }
    }
}

/// A string's stamp is the time of its last use or, under the LFU policies, the minute of its last
/// use above a logarithmic count of uses, which drops by one for each idle minute.
impl Budget {
    pub(super) fn counts_uses(self) -> bool {
        matches!(self.policy, AllKeysLfu | VolatileLfu)
    }

    fn minute(now: u64) -> u32 {
        (now / 60_000) as u32 & 0xff_ffff
    }

    fn tick(now: u64) -> u32 {
        (now / 2) as u32
    }

    fn uses(stamp: u32, now: u64) -> u32 {
        (stamp & 0xff).saturating_sub(Self::minute(now).wrapping_sub(stamp >> 8) & 0xff_ffff)
    }

    #[inline]
    pub(super) fn first_use(self, now: u64) -> u32 {
        if self.counts_uses() { Self::minute(now) << 8 | FIRST_USES } else { Self::tick(now) }
    }

    #[inline]
    pub(super) fn note_use(self, entry: &Entry, now: u64) {
        let old = entry.stamp.load(Relaxed);
        let new = match self.policy {
            AllKeysLru | VolatileLru => Self::tick(now),
            AllKeysLfu | VolatileLfu => {
                let uses = Self::uses(old, now);
                let rises =
                    uses < 255 && fastrand::u32(..=uses.saturating_sub(FIRST_USES) * 10) == 0;
                Self::minute(now) << 8 | (uses + u32::from(rises))
            }
            _ => old,
        };
        // A hot string is read on every core, so its line is written only when it must be.
        if new != old {
            entry.stamp.store(new, Relaxed);
        }
    }

    fn only_expiring(self) -> bool {
        matches!(self.policy, VolatileLru | VolatileLfu | VolatileRandom | VolatileTtl)
    }

    /// How good a victim the entry is, if it may be evicted at all.
    fn score(self, entry: &Entry, now: u64) -> Option<u64> {
        if self.only_expiring() && entry.expires_at == 0 || entry.as_filter().is_some() {
            return None;
        }
        let stamp = entry.stamp.load(Relaxed);
        Some(match self.policy {
            _ if entry.has_expired(now) => u64::MAX,
            // Another thread's clock may be a little ahead of ours.
            AllKeysLru | VolatileLru => {
                Self::tick(now).wrapping_add(1 << 16).wrapping_sub(stamp).into()
            }
            AllKeysLfu | VolatileLfu => (255 - Self::uses(stamp, now)).into(),
            VolatileTtl => u64::MAX - entry.expires_at,
            NoEviction | AllKeysRandom | VolatileRandom => 0,
        })
    }
}

struct Victim {
    score: u64,
    db: u8,
    name: smallvec::SmallVec<[u8; 64]>,
}

impl Keyspace {
    /// The memory that the data takes.
    #[inline]
    pub fn used_bytes(&self) -> usize {
        self.totals.get(Counter::Bytes)
    }

    fn evictable_bytes(&self, budget: Budget) -> usize {
        match budget.policy {
            NoEviction => 0,
            _ if budget.only_expiring() => self.totals.get(Counter::ExpiringTextBytes),
            _ => self.used_bytes().saturating_sub(self.totals.get(Counter::FilterBytes)),
        }
    }

    /// Evicts some strings if the data is over budget, as it is when the budget has been lowered.
    pub fn evict_excess(&self) {
        let mut scratch = Vec::new();
        let mut txn = self.txn(Authority::Primary, &mut scratch);
        let started = std::time::Instant::now();
        let can_evict = |txn: &Txn| txn.excess(0) > 0 && self.evictable_bytes(txn.budget) > 0;
        while can_evict(&txn) && started.elapsed() < Duration::from_millis(50) && txn.evict_one(&[])
        {
        }
    }
}

impl Txn<'_> {
    #[inline]
    fn excess(&self, bytes: usize) -> usize {
        let promised = self.keyspace.reserved.load(Relaxed);
        (self.keyspace.used_bytes() + promised)
            .saturating_add(bytes)
            .saturating_sub(self.budget.max_bytes)
    }

    /// Call it before allocating `bytes` for a client. It evicts strings other than `spared` if the
    /// policy allows and that can make enough room; otherwise it fails and evicts nothing.
    #[inline]
    pub fn make_room(&mut self, bytes: usize, spared: &[Key]) -> Result<(), WriteError> {
        // What was promised before has been allocated, and so counted, by now.
        self.release_reservation();
        if self.authority == Authority::Replay || bytes < RESERVED_BYTES && self.excess(bytes) == 0
        {
            return Ok(());
        }
        self.reserve(bytes, spared)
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
        self.keyspace.reserved.fetch_add(bytes, Relaxed);
        self.reserved += bytes;
        let needed = self.excess(0);
        let mut evict = || {
            while self.excess(0) > 0 {
                if !self.evict_one(spared) {
                    return false;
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

    #[inline]
    pub(super) fn release_reservation(&mut self) {
        if self.reserved > 0 {
            self.keyspace.reserved.fetch_sub(std::mem::take(&mut self.reserved), Relaxed);
        }
    }

    /// Returns false if there is nothing to evict. It never waits long for a stripe, since it may
    /// hold others, and takes from those it holds only as a last resort.
    fn evict_one(&mut self, spared: &[Key]) -> bool {
        for wait in [Duration::ZERO, SHORT_WAIT, SHORT_WAIT * 20] {
            let Some(victim) = self.choose_victim(spared, wait) else { continue };
            let key = Key::new(victim.db, &victim.name);
            if self.place_of(key.stripe()).is_ok() {
                self.delete(key);
            } else if let Some(Guard::Write(mut stripe)) =
                self.try_stripe(key.stripe(), Access::Write, wait)
            {
                // The key may have become a filter, or gone, since it was sampled.
                if stripe.get(key).is_none_or(|entry| self.budget.score(entry, self.now).is_none())
                {
                    return true;
                }
                stripe.remove(key, &self.keyspace.totals);
                // A group of its own, since it must reach the stream before this stripe is released.
                let start = self.changes.len();
                Change::Key(key, KeyChange::Delete).encode(self.changes);
                self.keyspace.journal.append(&self.changes[start..]);
                self.changes.truncate(start);
            } else {
                continue;
            }
            self.keyspace.evicted_keys.fetch_add(1, Relaxed);
            return true;
        }
        false
    }

    fn choose_victim(&self, spared: &[Key], wait: Duration) -> Option<Victim> {
        let (mut victim, mut sampled) = (None, 0);
        // An odd step visits every stripe once, in a different order each time.
        let (first, step) = (fastrand::usize(..STRIPES), fastrand::usize(..STRIPES) | 1);
        for index in (0..STRIPES).map(|n| (first + n * step) % STRIPES) {
            if self.place_of(index).is_err()
                && let Some(guard) = self.try_stripe(index, Access::Read, wait)
            {
                sampled += self.sample(guard.stripe(), spared, &mut victim);
                if sampled >= SAMPLES {
                    break;
                }
            }
        }
        for (_, guard) in
            self.held.iter().cycle().skip(first % self.held.len().max(1)).take(self.held.len())
        {
            if victim.is_some() {
                break;
            }
            self.sample(guard.stripe(), spared, &mut victim);
        }
        victim
    }

    /// Returns how many strings it looked at.
    fn sample(&self, stripe: &Stripe, spared: &[Key], victim: &mut Option<Victim>) -> usize {
        let mut sampled = 0;
        for (db, table) in stripe.tables() {
            let of = |counter| table.usage.get(counter);
            if of(Counter::Keys) == of(Counter::Filters)
                || self.budget.only_expiring() && of(Counter::ExpiringTextBytes) == 0
            {
                continue;
            }
            let (before, after) = table.entries.split_at(fastrand::usize(..table.entries.len()));
            let scored = after
                .iter()
                .chain(before)
                .filter_map(|entry| Some((self.budget.score(entry, self.now)?, entry)));
            let unspared = scored.filter(|(_, entry)| {
                !spared.iter().any(|key| key.db == db && key.name == entry.name())
            });
            let best = unspared
                .take(SAMPLES_PER_STRIPE)
                .inspect(|_| sampled += 1)
                .max_by_key(|(score, _)| *score);
            if let Some((score, entry)) =
                best.filter(|(score, _)| victim.as_ref().is_none_or(|victim| *score > victim.score))
            {
                *victim = Some(Victim { score, db, name: entry.name().into() });
            }
        }
        sampled
    }
}
