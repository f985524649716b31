//! Chooses entries to evict, and evicts them. A protected value is spared, unless it has an expiry
//! and the operator has allowed it.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use smallvec::SmallVec;

use super::change::{Change, KeyChange};
use super::entry::Entry;
use super::stamp::Stamp;
use super::stripe::Stripe;
use super::txn::{Access, Guard, Txn};
use super::usage::Counter;
use super::{Key, STRIPES};
use crate::config::EvictionPolicy::{self, *};
use crate::filter::prefetch;

/// For each victim at least this many keys are compared, taken in runs from random stripes.
const SAMPLES: usize = 16;
/// Where few entries may be evicted, the search ends after this many if it has found any.
const MOST_WALKED: usize = 512;
/// Choosing several victims at once overlaps their cache misses. It is done for one key in this
/// many, so that a small cache loses nothing early.
const KEYS_PER_VICTIM: usize = 8192;
const MOST_VICTIMS: usize = 8;
/// Evicting ahead of need stops once this share of the budget is free.
const HEADROOM_DIVISOR: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    pub max_bytes: usize,
    pub policy: EvictionPolicy,
    /// Whether protected values that have an expiry may be evicted.
    pub evicts_protected: bool,
}

impl Budget {
    pub(super) fn counts_uses(self) -> bool {
        matches!(self.policy, AllKeysLfu | VolatileLfu)
    }

    #[inline]
    pub(super) fn first_use(self, now: u64) -> Stamp {
        if self.counts_uses() { Stamp::first_counted_at(now) } else { Stamp::last_used_at(now) }
    }

    #[inline]
    pub(super) fn note_use(self, entry: &Entry, now: u64) {
        if !entry.is_protected() {
            self.stamp_use(&entry.stamp, now);
        } else if self.evicts_protected {
            self.note_protected_use(entry, now);
        }
    }

    #[cold]
    fn note_protected_use(self, entry: &Entry, now: u64) {
        if entry.expiry.is_set() {
            entry.stamp.note_beside_dumps(|stamp| self.stamp_use(stamp, now));
        }
    }

    #[inline]
    fn stamp_use(self, stamp: &Stamp, now: u64) {
        match self.policy {
            AllKeysLru | VolatileLru => stamp.set_last_use(now),
            AllKeysLfu | VolatileLfu => stamp.count_use(now),
            NoEviction | AllKeysRandom | VolatileRandom | VolatileTtl => {}
        }
    }

    fn only_expiring(self) -> bool {
        matches!(self.policy, VolatileLru | VolatileLfu | VolatileRandom | VolatileTtl)
    }

    /// How many of the bytes that `amount` counts may be evicted.
    pub(super) fn evictable_bytes(self, amount: impl Fn(Counter) -> usize) -> usize {
        let of_cache = match self.policy {
            NoEviction => return 0,
            _ if self.only_expiring() => amount(Counter::ExpiringCacheBytes),
            _ => amount(Counter::Bytes).saturating_sub(amount(Counter::ProtectedBytes)),
        };
        of_cache + if self.evicts_protected { amount(Counter::ExpiringProtectedBytes) } else { 0 }
    }

    /// How good a victim the entry is, if it may be evicted at all.
    pub(super) fn score(self, entry: &Entry, now: u64) -> Option<u64> {
        let may_go = if entry.is_protected() {
            self.evicts_protected && entry.expiry.is_set()
        } else {
            entry.expiry.is_set() || !self.only_expiring()
        };
        if !may_go {
            return None;
        }
        Some(match self.policy {
            _ if entry.expiry.has_passed(now) => u64::MAX,
            // Its uses are not known, so it goes last.
            AllKeysLru | VolatileLru | AllKeysLfu | VolatileLfu if entry.stamp.has_dump() => 0,
            AllKeysLru | VolatileLru => entry.stamp.idleness(now).into(),
            AllKeysLfu | VolatileLfu => (Stamp::MOST_USES - entry.stamp.uses(now)).into(),
            VolatileTtl => u64::MAX - entry.expiry.unix_millis()?,
            NoEviction | AllKeysRandom | VolatileRandom => 0,
        })
    }
}

struct Victim {
    score: u64,
    db: u8,
    name: SmallVec<[u8; 40]>,
}

/// What came of an attempt to evict.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Evicted {
    Some,
    /// There is nothing to evict.
    Nothing,
    /// There may be, but only in stripes that other commands hold.
    NotNow,
}

struct Search<'a> {
    spared: &'a [Key<'a>],
    wanted: usize,
    /// The worst first.
    victims: SmallVec<[Victim; 2 * MOST_VICTIMS]>,
    compared: usize,
    walked: usize,
    met_busy_stripe: bool,
}

impl Search<'_> {
    fn is_done(&self) -> bool {
        self.compared >= self.wanted * SAMPLES || self.compared > 0 && self.walked >= MOST_WALKED
    }
}

impl Txn<'_> {
    /// Evicts a few keys. It never waits for a stripe, whose holder may be waiting for ours.
    pub(super) fn evict_some(&mut self, spared: &[Key]) -> Evicted {
        let keys = self.keyspace.totals.get(Counter::Keys);
        let mut search = Search {
            spared,
            wanted: (keys / KEYS_PER_VICTIM).clamp(1, MOST_VICTIMS),
            victims: SmallVec::new(),
            compared: 0,
            walked: 0,
            met_busy_stripe: false,
        };
        self.choose_victims(&mut search);
        let mut victims = search.victims.iter().take((search.compared / SAMPLES).max(1));
        let Some(worst) = victims.next() else {
            return if search.met_busy_stripe { Evicted::NotNow } else { Evicted::Nothing };
        };
        self.evict(worst);
        while let Some(victim) = victims.next()
            && self.excess(self.budget.max_bytes / HEADROOM_DIVISOR) > 0
        {
            self.evict(victim);
        }
        Evicted::Some
    }

    /// Unless its stripe has been taken, or its key has changed, since it was chosen.
    fn evict(&mut self, victim: &Victim) {
        let key = Key::new(victim.db, &victim.name);
        if self.place_of(key.stripe()).is_ok() {
            self.delete(key);
        } else if let Some(Guard::Write(mut stripe)) =
            self.try_stripe(key.stripe(), Access::Write, Duration::ZERO)
            && stripe.get(key).is_some_and(|entry| self.budget.score(entry, self.now).is_some())
        {
            stripe.remove(key, &self.keyspace.totals);
            // A group of its own, since it must reach the stream before this stripe is released.
            let start = self.changes.len();
            Change::Key(key, KeyChange::Delete).encode(self.changes);
            self.keyspace.journal.append(&self.changes[start..]);
            self.changes.truncate(start);
        } else {
            return;
        }
        self.keyspace.evicted_keys.fetch_add(1, Relaxed);
    }

    fn choose_victims(&self, search: &mut Search) {
        // A command's own stripes hold what it is working on, so they are a last resort, unless
        // they are so many that the others alone would give up even their hottest keys.
        let holds_many = self.held.len() > STRIPES / 4;
        // The command may be in the middle of changing a filter, or about to read one.
        let in_held = Budget { evicts_protected: false, ..self.budget };
        // An odd step visits every stripe once, in a different order each time.
        let first = fastrand::usize(..STRIPES);
        let step = fastrand::usize(..STRIPES) | 1;
        for index in (0..STRIPES).map(|n| (first + n * step) % STRIPES) {
            match self.place_of(index) {
                Ok(at) if holds_many => self.sample(self.held[at].1.stripe(), in_held, search),
                Ok(_) => {}
                // As a writer, since a stripe that others are reading has no victim to give.
                Err(_) => match self.try_stripe(index, Access::Write, Duration::ZERO) {
                    Some(guard) => self.sample(guard.stripe(), self.budget, search),
                    None => search.met_busy_stripe = true,
                },
            }
            if search.is_done() {
                return;
            }
        }
        for (_, guard) in &self.held {
            if search.victims.is_empty() {
                self.sample(guard.stripe(), in_held, search);
            }
        }
    }

    fn sample(&self, stripe: &Stripe, budget: Budget, search: &mut Search) {
        for (db, table) in stripe.tables() {
            if budget.evictable_bytes(|counter| table.usage.get(counter)) == 0 {
                continue;
            }
            let start = fastrand::usize(..table.len());
            let most = search.wanted * SAMPLES / 2;
            let run = || table.range(start..table.len()).chain(table.range(0..start));
            run().take(most).for_each(|entry| prefetch(entry));
            let mut worst = SmallVec::<[(u64, &Entry); MOST_VICTIMS * SAMPLES / 2]>::new();
            for entry in run() {
                search.walked += 1;
                if let Some(score) = budget.score(entry, self.now)
                    && !search.spared.iter().any(|key| key.db == db && key.name == entry.name())
                {
                    worst.push((score, entry));
                    search.compared += 1;
                }
                if worst.len() == most || search.is_done() {
                    break;
                }
            }
            if worst.len() > search.wanted {
                worst.select_nth_unstable_by_key(search.wanted, |&(score, _)| Reverse(score));
                worst.truncate(search.wanted);
            }
            for (_, entry) in &worst {
                entry.prefetch_body();
                table.prefetch_index(entry.hash);
            }
            search.victims.extend(worst.iter().map(|&(score, entry)| Victim {
                score,
                db,
                name: SmallVec::from_slice(entry.name()),
            }));
            search.victims.sort_unstable_by_key(|victim| Reverse(victim.score));
            search.victims.truncate(search.wanted);
        }
    }
}
