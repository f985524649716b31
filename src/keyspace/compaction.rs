//! Gives back the memory that eviction, expiry and deletion leave stranded.
//!
//! The allocator returns a page to the system only when nothing in it is alive, so a few survivors
//! can keep most of a heap resident. It fills the gaps in its pages before it takes new ones.
//! Allocating every survivor anew therefore packs them into some of the pages, and empties the rest.

use std::time::{Duration, Instant};

use super::txn::SHORT_WAIT;
use super::{DATABASES, Keyspace, STRIPES};

/// A larger allocation has its pages to itself, so nothing is gained by moving it.
pub(super) const LARGEST_MOVED: usize = 512 << 10;
/// A stripe is held for as long as it takes to move about this much.
const STEP_BYTES: usize = 128 << 10;
/// After working for this long, it pauses for as long.
const WORK_TIME: Duration = Duration::from_millis(2);

impl Keyspace {
    /// Moves every entry, except in stripes that stay busy. It blocks, and takes half a core.
    pub fn compact(&self) {
        let mut working_since = Instant::now();
        let floor = self.headroom.floor_for_compaction();
        for index in 0..STRIPES {
            for db in 0..DATABASES {
                let mut next = (self.totals.keys_in(db).0 > 0).then_some(0);
                while let Some(from) = next
                    && self.headroom.left() >= floor
                    && let Some(mut stripe) = self.lock(index).try_write_for(SHORT_WAIT)
                {
                    next = stripe.relocate(db, from, STEP_BYTES);
                    parking_lot::RwLockWriteGuard::unlock_fair(stripe);
                    if working_since.elapsed() > WORK_TIME {
                        std::thread::sleep(WORK_TIME);
                        working_since = Instant::now();
                    }
                }
            }
        }
    }
}
