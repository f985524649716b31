//! Chooses strings to evict, and evicts them. Filters are never evicted.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use smallvec::SmallVec;

use super::change::{Change, KeyChange};
use super::entry::Entry;
use super::stripe::Stripe;
use super::txn::{Access, Guard, SHORT_WAIT, Txn};
use super::usage::Counter;
use super::{Key, STRIPES};
use crate::config::EvictionPolicy::{self, *};
use crate::filter::prefetch;

/// For each victim at least this many strings are compared, taken in runs from random stripes.
const SAMPLES: usize = 16;
/// Choosing several victims at once overlaps their cache misses. It is done for one key in this
/// many, so that a small cache loses nothing early.
const KEYS_PER_VICTIM: usize = 8192;
const MOST_VICTIMS: usize = 8;
/// Evicting ahead of need stops once this share of the budget is free.
const HEADROOM_DIVISOR: usize = 1024;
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

    pub(super) fn only_expiring(self) -> bool {
        matches!(self.policy, VolatileLru | VolatileLfu | VolatileRandom | VolatileTtl)
    }

    /// How good a victim the entry is, if it may be evicted at all.
    pub(super) fn score(self, entry: &Entry, now: u64) -> Option<u64> {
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
    name: SmallVec<[u8; 40]>,
}

type Victims = SmallVec<[Victim; 2 * MOST_VICTIMS]>;

impl Txn<'_> {
    /// Evicts a few strings, or returns false if there is none. It never waits long for a stripe,
    /// since it may hold others, and takes from those it holds only as a last resort.
    pub(super) fn evict_some(&mut self, spared: &[Key]) -> bool {
        [Duration::ZERO, SHORT_WAIT, SHORT_WAIT * 20].into_iter().any(|wait| {
            let mut has_progressed = false;
            for victim in &self.choose_victims(spared, wait) {
                if has_progressed && self.excess(self.budget.max_bytes / HEADROOM_DIVISOR) == 0 {
                    break;
                }
                has_progressed |= self.evict(Key::new(victim.db, &victim.name), wait);
            }
            has_progressed
        })
    }

    /// Returns false if the key's stripe was busy.
    fn evict(&mut self, key: Key, wait: Duration) -> bool {
        if self.place_of(key.stripe()).is_ok() {
            self.delete(key);
        } else {
            let Some(Guard::Write(mut stripe)) = self.try_stripe(key.stripe(), Access::Write, wait)
            else {
                return false;
            };
            // The key may have become a filter, or gone, since it was sampled.
            if stripe.get(key).is_none_or(|entry| self.budget.score(entry, self.now).is_none()) {
                return true;
            }
            stripe.remove(key, &self.keyspace.totals);
            // A group of its own, since it must reach the stream before this stripe is released.
            let start = self.changes.len();
            Change::Key(key, KeyChange::Delete).encode(self.changes);
            self.keyspace.journal.append(&self.changes[start..]);
            self.changes.truncate(start);
        }
        self.keyspace.evicted_keys.fetch_add(1, Relaxed);
        true
    }

    /// The worst first.
    fn choose_victims(&self, spared: &[Key], wait: Duration) -> Victims {
        let keys = self.keyspace.totals.get(Counter::Keys);
        let wanted = (keys / KEYS_PER_VICTIM).clamp(1, MOST_VICTIMS);
        let (mut victims, mut sampled) = (Victims::new(), 0);
        // An odd step visits every stripe once, in a different order each time.
        let (first, step) = (fastrand::usize(..STRIPES), fastrand::usize(..STRIPES) | 1);
        for index in (0..STRIPES).map(|n| (first + n * step) % STRIPES) {
            if self.place_of(index).is_err()
                && let Some(guard) = self.try_stripe(index, Access::Read, wait)
            {
                sampled += self.sample(guard.stripe(), spared, wanted, &mut victims);
                if sampled >= wanted * SAMPLES {
                    break;
                }
            }
        }
        for (_, guard) in
            self.held.iter().cycle().skip(first % self.held.len().max(1)).take(self.held.len())
        {
            if !victims.is_empty() {
                break;
            }
            sampled += self.sample(guard.stripe(), spared, wanted, &mut victims);
        }
        victims.truncate((sampled / SAMPLES).max(1));
        victims
    }

    /// Keeps the `wanted` worst in `victims`, and returns how many strings it looked at.
    fn sample(
        &self,
        stripe: &Stripe,
        spared: &[Key],
        wanted: usize,
        victims: &mut Victims,
    ) -> usize {
        let mut sampled = 0;
        for (db, table) in stripe.tables() {
            let of = |counter| table.usage.get(counter);
            if of(Counter::Keys) == of(Counter::Filters)
                || self.budget.only_expiring() && of(Counter::ExpiringTextBytes) == 0
            {
                continue;
            }
            let (start, most) = (fastrand::usize(..table.len()), wanted * SAMPLES / 2);
            let run = || table.range(start..table.len()).chain(table.range(0..start));
            run().take(most).step_by(2).for_each(|entry| prefetch(entry));
            let is_spared =
                |entry: &Entry| spared.iter().any(|key| key.db == db && key.name == entry.name());
            let mut worst = SmallVec::<[(u64, &Entry); MOST_VICTIMS * SAMPLES / 2]>::new();
            worst.extend(
                run()
                    .filter_map(|entry| Some((self.budget.score(entry, self.now)?, entry)))
                    .filter(|(_, entry)| !is_spared(entry))
                    .take(most),
            );
            sampled += worst.len();
            if worst.len() > wanted {
                worst.select_nth_unstable_by_key(wanted, |&(score, _)| Reverse(score));
                worst.truncate(wanted);
            }
            for (_, entry) in &worst {
                entry.prefetch_body();
                table.prefetch_index(entry.hash);
            }
            victims.extend(worst.iter().map(|&(score, entry)| Victim {
                score,
                db,
                name: SmallVec::from_slice(entry.name()),
            }));
            victims.sort_unstable_by_key(|victim| Reverse(victim.score));
            victims.truncate(wanted);
        }
        sampled
    }
}
