//! The four bytes that an entry has for bookkeeping. They hold one of three things.
//!
//! | The entry | Its stamp |
//! |---|---|
//! | A filter whose present contents a dump in several calls has read | The version that its calls compare |
//! | Any other, under an LFU policy | The minute of its last use, above 8 bits that count uses |
//! | Any other | The time of its last use |

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// A new entry's count of uses, so that it has a chance to be read before it is evicted.
const FIRST_USES: u32 = 5;
const MINUTE_MASK: u32 = 0x7f_ffff;
/// Another thread's clock may be this many ticks ahead of ours.
const CLOCK_SKEW: u32 = 1 << 16;
/// Set in a version, and in nothing else.
const DUMP_BEGUN: u32 = 1 << 31;

#[derive(Default)]
pub(super) struct Stamp(AtomicU32);

impl Clone for Stamp {
    fn clone(&self) -> Self {
        Self(self.get().into())
    }
}

impl Stamp {
    #[inline]
    fn get(&self) -> u32 {
        self.0.load(Relaxed)
    }

    /// A hot entry is read on every core, so its cache line is written only when it must be.
    #[inline]
    fn set(&self, bits: u32) {
        if self.get() != bits {
            self.0.store(bits, Relaxed);
        }
    }
}

fn tick(now: u64) -> u32 {
    (now / 2) as u32 & !DUMP_BEGUN
}

/// The time of last use.
impl Stamp {
    #[inline]
    pub fn last_used_at(now: u64) -> Self {
        Self(tick(now).into())
    }

    #[inline]
    pub fn set_last_use(&self, now: u64) {
        self.set(tick(now));
    }

    /// Larger for an entry that has been idle for longer.
    pub fn idleness(&self, now: u64) -> u32 {
        tick(now).wrapping_add(CLOCK_SKEW).wrapping_sub(self.get()) & !DUMP_BEGUN
    }
}

fn minute(now: u64) -> u32 {
    (now / 60_000) as u32 & MINUTE_MASK
}

/// The count of uses. It is logarithmic, and drops by one for each idle minute.
impl Stamp {
    pub const MOST_USES: u32 = 0xff;

    #[inline]
    pub fn first_counted_at(now: u64) -> Self {
        Self((minute(now) << 8 | FIRST_USES).into())
    }

    pub fn uses(&self, now: u64) -> u32 {
        let bits = self.get();
        let idle_minutes = minute(now).wrapping_sub(bits >> 8) & MINUTE_MASK;
        (bits & Self::MOST_USES).saturating_sub(idle_minutes)
    }

    #[inline]
    pub fn count_use(&self, now: u64) {
        let uses = self.uses(now);
        let odds = uses.saturating_sub(FIRST_USES) * 10;
        let rises = uses < Self::MOST_USES && fastrand::u32(..=odds) == 0;
        self.set(minute(now) << 8 | (uses + u32::from(rises)));
    }
}

/// The version for dumps.
impl Stamp {
    pub fn has_dump(&self) -> bool {
        self.get() & DUMP_BEGUN != 0
    }

    /// Odd if a dump has begun, and otherwise 0.
    pub fn dump_version(&self) -> u32 {
        Some(self.get()).filter(|bits| bits & DUMP_BEGUN != 0).map_or(0, |bits| bits.rotate_left(1))
    }

    /// The version is random, so that a dump of earlier contents does not go on with these.
    pub fn begin_dump(&self) -> u32 {
        let begin = |bits| (bits & DUMP_BEGUN == 0).then(|| fastrand::u32(..) | DUMP_BEGUN);
        let _ = self.0.fetch_update(Relaxed, Relaxed, begin);
        self.dump_version()
    }

    #[inline]
    pub fn spoil_dumps(&mut self) {
        if self.has_dump() {
            *self = Self::default();
        }
    }

    /// Notes a use, unless a dump has begun, which another reader may be doing at this moment.
    pub fn note_beside_dumps(&self, note: impl FnOnce(&Self)) {
        let old = self.get();
        let new = Self(old.into());
        note(&new);
        if old & DUMP_BEGUN == 0 && new.get() != old {
            let _ = self.0.compare_exchange(old, new.get(), Relaxed, Relaxed);
        }
    }
}
