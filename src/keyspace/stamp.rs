//! The four bytes that an entry has for bookkeeping. They hold one of three things.
//!
//! | The entry | Its stamp |
//! |---|---|
//! | A cache entry, under an LFU policy | The minute of its last use, above 8 bits that count uses |
//! | A cache entry, otherwise | The time of its last use |
//! | A protected value | The version that a dump in several calls compares |

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// A new entry's count of uses, so that it has a chance to be read before it is evicted.
const FIRST_USES: u32 = 5;
const MINUTE_MASK: u32 = 0xff_ffff;
/// Another thread's clock may be this many ticks ahead of ours.
const CLOCK_SKEW: u32 = 1 << 16;
/// Set in a version once a dump has begun at it.
const DUMP_BEGUN: u32 = 1;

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
    (now / 2) as u32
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
        tick(now).wrapping_add(CLOCK_SKEW).wrapping_sub(self.get())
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
    /// Random, so that a dump of a value that this one has replaced does not go on with this one.
    pub fn first_dump_version() -> Self {
        Self((fastrand::u32(..) & !DUMP_BEGUN).into())
    }

    pub fn dump_version(&self) -> u32 {
        self.get()
    }

    pub fn begin_dump(&self) -> u32 {
        self.0.fetch_or(DUMP_BEGUN, Relaxed) | DUMP_BEGUN
    }

    #[inline]
    pub fn spoil_dumps(&mut self) {
        let version = self.0.get_mut();
        *version = (*version | DUMP_BEGUN).wrapping_add(1);
    }
}
